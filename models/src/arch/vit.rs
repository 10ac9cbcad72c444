//! Transformers over a photo's patches: ViT, DINOv2, and the image towers of CLIP and SigLIP.

use candle_core::{Device, Tensor};
use forebay_kernels::{Activation, Backend, ConvSpec, Heads, ImageSpec, Workload};

use super::ImageNetwork;
use super::encoder::{Loader, prefix};
use super::encoder_config::{Config, Family, Tower};
use super::transformer::{Buffers, Transformer, Wanted};
use crate::weights::Weights;
use crate::{ModelFiles, Result};

pub(crate) struct Vit<B: Backend> {
    patch_embeddings: B::Conv,
    /// With the class token, if there is one, added to the first.
    position_embeddings: B::Table,
    /// CLIP's.
    pre_layernorm: Option<B::Norm>,
    encoder: Transformer<B>,
    head: Head<B>,
    heads: Heads,
    /// The tokens of one image.
    tokens: usize,
}

/// What makes one row of an image's tokens.
enum Head<B: Backend> {
    /// The class token, as it is.
    Class,
    /// A classifier or a projection of the class token.
    Linear(B::Linear),
    Probe(Probe<B>),
}

/// SigLIP's learned query, which attends to every token.
struct Probe<B: Backend> {
    /// Gives every token the probe's query, so that attention within the image gives each the probe's result.
    qkv: B::Linear,
    out_proj: B::Linear,
    layernorm: B::Norm,
    mlp: [B::Linear; 2],
}

impl<B: Backend> Vit<B> {
    /// With `labels`, the network ends in the checkpoint's classifier. Without, it gives embeddings.
    pub(crate) fn load(backend: &B, files: &ModelFiles, image: &ImageSpec, labels: Option<usize>) -> Result<Self> {
        let (config, weights) = (&Config::read(files, Tower::Image)?, &Weights::open(files)?);
        let (family, width, patch) = (config.family, config.sizes.hidden_size, config.sizes.patch_size);
        let prefix = if family.is_paired() {
            "vision_model."
        } else {
            prefix(weights, &["vit.", "dinov2."], "layernorm.weight")
        };
        let loader = Loader { backend, weights, config, prefix };
        let embedding = |name: &str, shape: &[usize]| loader.tensor(&format!("embeddings.{name}"), shape);

        let grid = [image.height / patch, image.width / patch];
        let tokens = grid[0] * grid[1] + usize::from(family != Family::Siglip);
        let positions = match family {
            Family::Clip | Family::Siglip => embedding("position_embedding.weight", &[tokens, width])?,
            Family::Dinov2 => {
                let size = config.sizes.image_size.as_u64().or(config.sizes.image_size[0].as_u64());
                let side = size.unwrap_or_default() as usize / patch;
                resampled(&embedding("position_embeddings", &[1, 1 + side * side, width])?.squeeze(0)?, side, grid)?
            }
            _ => embedding("position_embeddings", &[1, tokens, width])?.squeeze(0)?,
        };
        let class_token = match family {
            Family::Siglip => positions.get(0)?.zeros_like()?,
            Family::Clip => embedding("class_embedding", &[width])?,
            _ => embedding("cls_token", &[1, 1, width])?,
        };
        let positions = (positions + class_token.reshape((1, width))?.pad_with_zeros(0, 0, tokens - 1)?)?;

        let patches = if family.is_paired() { "patch_embedding" } else { "patch_embeddings.projection" };
        let weight = weights.get(&format!("{prefix}embeddings.{patches}.weight"), &[width, 3, patch, patch])?;
        let bias = match family {
            Family::Clip => class_token.zeros_like()?,
            _ => embedding(&format!("{patches}.bias"), &[width])?,
        };
        let outer = |name: &str, outputs| weights.linear(backend, &[(name.into(), outputs)], width, Activation::None);
        Ok(Self {
            patch_embeddings: backend.pack_conv(&weight, &bias, ConvSpec { stride: patch, padding: 0, relu: false })?,
            position_embeddings: backend.pack_table(&positions)?,
            pre_layernorm: (family == Family::Clip).then(|| loader.norm("pre_layrnorm")).transpose()?,
            encoder: loader.encoder()?,
            head: match (labels, family) {
                (Some(labels), _) => Head::Linear(outer("classifier", labels)?),
                (None, Family::Clip) => Head::Linear(outer("visual_projection", config.outputs)?),
                (None, Family::Siglip) => Head::Probe(Probe::load(&loader)?),
                (None, _) => Head::Class,
            },
            heads: config.heads,
            tokens,
        })
    }
}

impl<B: Backend> Probe<B> {
    fn load(loader: &Loader<'_, B>) -> Result<Self> {
        let (width, hidden) = (loader.config.sizes.hidden_size, loader.config.sizes.intermediate_size);
        let mut weight = loader.tensor("head.attention.in_proj_weight", &[3 * width, width])?.chunk(3, 0)?;
        let mut bias = loader.tensor("head.attention.in_proj_bias", &[3 * width])?.chunk(3, 0)?;
        let probe = loader.tensor("head.probe", &[1, 1, width])?.reshape((width, 1))?;
        bias[0] = (weight[0].matmul(&probe)?.squeeze(1)? + &bias[0])?;
        weight[0] = weight[0].zeros_like()?;
        let (weight, bias) = (Tensor::cat(&weight, 0)?, Tensor::cat(&bias, 0)?);
        Ok(Self {
            qkv: loader.backend.pack_linear(&weight, Some(&bias), Activation::None)?,
            out_proj: loader.linear("head.attention.out_proj", [width, width], Activation::None)?,
            layernorm: loader.norm("head.layernorm")?,
            mlp: [
                loader.linear("head.mlp.fc1", [hidden, width], loader.config.activation)?,
                loader.linear("head.mlp.fc2", [width, hidden], Activation::None)?,
            ],
        })
    }
}

/// A class token's position and a square of `side` × `side` others, with the square resized to `grid`.
fn resampled(positions: &Tensor, side: usize, grid: [usize; 2]) -> Result<Tensor> {
    let width = positions.dim(1)?;
    let square = positions.narrow(0, 1, side * side)?.reshape((side, side * width))?;
    let rows = bicubic(side, grid[0])?.matmul(&square)?.reshape((grid[0], side, width))?;
    let patches = bicubic(side, grid[1])?.broadcast_matmul(&rows)?.flatten_to(1)?;
    Ok(Tensor::cat(&[positions.narrow(0, 0, 1)?, patches], 0)?)
}

/// The matrix that resizes one axis as PyTorch's bicubic mode does: with no antialiasing, and the edge repeated.
fn bicubic(from: usize, to: usize) -> Result<Tensor> {
    const A: f32 = -0.75;
    let mut matrix = vec![0.0; to * from];
    for (output, row) in matrix.chunks_mut(from.max(1)).enumerate() {
        let centre = (output as f32 + 0.5) * from as f32 / to as f32 - 0.5;
        for tap in [-1.0, 0.0, 1.0, 2.0].map(|offset| centre.floor() + offset) {
            row[(tap as usize).min(from - 1)] += match (tap - centre).abs() {
                near @ ..=1.0 => ((A + 2.0) * near - (A + 3.0)) * near * near + 1.0,
                far => A * (((far - 5.0) * far + 8.0) * far - 4.0),
            };
        }
    }
    Ok(Tensor::from_vec(matrix, (to, from), &Device::Cpu)?)
}

impl<B: Backend> ImageNetwork<B> for Vit<B> {
    type Buffers = (B::Maps, Buffers<B>);

    fn workload(&self) -> Workload {
        Workload::Encoder(self.heads)
    }

    fn forward(
        &self,
        backend: &mut B,
        images: &B::Maps,
        count: usize,
        (patches, buffers): &mut Self::Buffers,
        out: &mut B::Matrix,
    ) -> Result<()> {
        let first_tokens = Vec::from_iter((0..count).map(|image| (image * self.tokens) as u32));
        let lengths = vec![self.tokens; count];
        backend.load_indices(&first_tokens, &mut buffers.wanted)?;
        backend.conv(images, &self.patch_embeddings, None, patches)?;
        if let Some(norm) = &self.pre_layernorm {
            backend.patch_tokens(patches, &self.position_embeddings, &mut buffers.normed)?;
            backend.norm(&buffers.normed, norm, &mut buffers.x)?;
        } else {
            backend.patch_tokens(patches, &self.position_embeddings, &mut buffers.x)?;
        }
        let wanted = if matches!(self.head, Head::Probe(_)) { Wanted::All } else { Wanted::Listed };
        self.encoder.forward(backend, buffers, wanted, |backend, _, qkv, out| {
            backend.attention(qkv, self.heads, &lengths, out)
        })?;

        let Buffers { x, wanted, normed, qkv, attended, hidden, .. } = buffers;
        match &self.head {
            Head::Class => std::mem::swap(normed, out),
            Head::Linear(layer) => backend.linear(normed, layer, out)?,
            Head::Probe(probe) => {
                backend.linear(normed, &probe.qkv, qkv)?;
                backend.attention(qkv, self.heads, &lengths, attended)?;
                backend.select_rows(attended, wanted, x)?;
                backend.linear(x, &probe.out_proj, out)?;
                backend.norm(out, &probe.layernorm, normed)?;
                backend.linear(normed, &probe.mlp[0], hidden)?;
                backend.linear_add(hidden, &probe.mlp[1], out)?;
            }
        }
        Ok(())
    }
}
