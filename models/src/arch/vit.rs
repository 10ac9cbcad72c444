//! The vision transformer, which labels a photo from its class token.

use candle_core::{DType, Tensor};
use forebay_kernels::{Activation, Backend, ConvSpec, Heads, ImageSpec, NormKind, Workload};
use rayon::prelude::*;
use serde::Deserialize;

use super::ImageNetwork;
use super::transformer::{Block, Buffers, Transformer};
use crate::weights::Weights;
use crate::{ModelFiles, Result};

#[derive(Deserialize)]
#[serde(default)]
struct Config {
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    hidden_act: String,
    layer_norm_eps: f32,
    patch_size: usize,
}

/// What transformers assumes for a setting that config.json leaves out.
impl Default for Config {
    fn default() -> Self {
        Self {
            hidden_size: 768,
            intermediate_size: 3072,
            num_hidden_layers: 12,
            num_attention_heads: 12,
            hidden_act: "gelu".into(),
            layer_norm_eps: 1e-12,
            patch_size: 16,
        }
    }
}

pub(crate) struct Vit<B: Backend> {
    patch_embeddings: B::Conv,
    /// With the class token added to the first.
    position_embeddings: B::Table,
    encoder: Transformer<B>,
    classifier: B::Linear,
    heads: Heads,
    /// The tokens of one image.
    tokens: usize,
}

impl<B: Backend> Vit<B> {
    pub(crate) fn load(backend: &B, files: &ModelFiles, image: &ImageSpec, labels: usize) -> Result<Self> {
        let config: Config = files.json("config.json")?;
        let Config { hidden_size: width, intermediate_size, patch_size: patch, num_attention_heads: heads, .. } =
            config;
        let activation = match config.hidden_act.as_str() {
            "gelu" => Activation::Gelu,
            "relu" => Activation::Relu,
            other => return Err(files.unsupported(format!("hidden_act \"{other}\""))),
        };
        let weights = &Weights::open(files)?;
        if [patch, heads, config.num_hidden_layers].contains(&0) || !width.is_multiple_of(heads) {
            return Err(weights.invalid("the sizes in config.json do not make a model".into()));
        }
        let norm = |name: &str| weights.norm(backend, name, NormKind::Layer, width, config.layer_norm_eps);
        let block = |number: usize| {
            let name = |part: &str| format!("vit.encoder.layer.{number}.{part}");
            let qkv = ["query", "key", "value"].map(|part| (name(&format!("attention.attention.{part}")), width));
            let narrow = |part: &str, inputs| weights.linear(backend, &[(name(part), width)], inputs, Activation::None);
            Ok(Block {
                attention_norm: norm(&name("layernorm_before"))?,
                qkv: weights.linear(backend, &qkv, width, Activation::None)?,
                attention_output: narrow("attention.output.dense", width)?,
                mlp_norm: norm(&name("layernorm_after"))?,
                up: weights.linear(backend, &[(name("intermediate.dense"), intermediate_size)], width, activation)?,
                down: narrow("output.dense", intermediate_size)?,
            })
        };

        let embedding = |name: &str, shape: &[usize]| weights.get(&format!("vit.embeddings.{name}"), shape);
        let tokens = 1 + (image.height / patch) * (image.width / patch);
        let positions = embedding("position_embeddings", &[1, tokens, width])?.squeeze(0)?.to_dtype(DType::F32)?;
        let class_token: Tensor = embedding("cls_token", &[1, 1, width])?.squeeze(0)?.to_dtype(DType::F32)?;
        Ok(Self {
            patch_embeddings: backend.pack_conv(
                &embedding("patch_embeddings.projection.weight", &[width, 3, patch, patch])?,
                &embedding("patch_embeddings.projection.bias", &[width])?,
                ConvSpec { stride: patch, padding: 0, relu: false },
            )?,
            position_embeddings: backend.pack_table(&(positions + class_token.pad_with_zeros(0, 0, tokens - 1)?)?)?,
            encoder: Transformer {
                blocks: (0..config.num_hidden_layers).into_par_iter().map(block).collect::<Result<_>>()?,
                norm: norm("vit.layernorm")?,
            },
            classifier: weights.linear(backend, &[("classifier".into(), labels)], width, Activation::None)?,
            heads: Heads { query: heads, key_value: heads, dim: width / heads },
            tokens,
        })
    }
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
        logits: &mut B::Matrix,
    ) -> Result<()> {
        let class_tokens = Vec::from_iter((0..count).map(|image| (image * self.tokens) as u32));
        let lengths = vec![self.tokens; count];
        backend.load_indices(&class_tokens, &mut buffers.wanted)?;
        backend.conv(images, &self.patch_embeddings, None, patches)?;
        backend.patch_tokens(patches, &self.position_embeddings, &mut buffers.x)?;
        self.encoder.forward(backend, buffers, true, |backend, _, qkv, out| {
            backend.attention(qkv, self.heads, &lengths, out)
        })?;
        Ok(backend.linear(&buffers.normed, &self.classifier, logits)?)
    }
}
