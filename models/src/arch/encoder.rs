//! The one encoder behind every photo and text transformer. The families differ in what they call its weights.

use candle_core::{DType, Tensor};
use forebay_kernels::{Activation, Backend, NormKind};
use rayon::prelude::*;

use super::encoder_config::{Config, Family};
use super::transformer::{Block, Transformer};
use crate::Result;
use crate::weights::Weights;

/// What a family calls the parts of a block.
struct Names {
    blocks: &'static str,
    qkv: [&'static str; 3],
    attention_output: &'static str,
    /// In the order that a token meets them.
    norms: [&'static str; 2],
    mlp: [&'static str; 2],
    /// The last norm or, in BERT, the first.
    outer_norm: &'static str,
}

impl Names {
    fn of(config: &Config, prefix: &str) -> Self {
        let vit = Self {
            blocks: "encoder.layer",
            qkv: ["attention.attention.query", "attention.attention.key", "attention.attention.value"],
            attention_output: "attention.output.dense",
            norms: ["layernorm_before", "layernorm_after"],
            mlp: ["intermediate.dense", "output.dense"],
            outer_norm: "layernorm",
        };
        match config.family {
            Family::Vit => vit,
            Family::Dinov2 if config.activation == Activation::SwiGlu => {
                Self { norms: ["norm1", "norm2"], mlp: ["mlp.weights_in", "mlp.weights_out"], ..vit }
            }
            Family::Dinov2 => Self { norms: ["norm1", "norm2"], mlp: ["mlp.fc1", "mlp.fc2"], ..vit },
            Family::Clip | Family::Siglip => Self {
                blocks: "encoder.layers",
                qkv: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
                attention_output: "self_attn.out_proj",
                norms: ["layer_norm1", "layer_norm2"],
                mlp: ["mlp.fc1", "mlp.fc2"],
                outer_norm: if prefix == "text_model." { "final_layer_norm" } else { "post_layernorm" },
            },
            Family::Bert | Family::Roberta => Self {
                qkv: ["attention.self.query", "attention.self.key", "attention.self.value"],
                norms: ["attention.output.LayerNorm", "output.LayerNorm"],
                outer_norm: "embeddings.LayerNorm",
                ..vit
            },
            Family::DistilBert => Self {
                blocks: "transformer.layer",
                qkv: ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
                attention_output: "attention.out_lin",
                norms: ["sa_layer_norm", "output_layer_norm"],
                mlp: ["ffn.lin1", "ffn.lin2"],
                outer_norm: "embeddings.LayerNorm",
            },
        }
    }
}

/// One encoder's weights, on their way into a backend. Names are given without the prefix.
pub(super) struct Loader<'a, B> {
    pub(super) backend: &'a B,
    pub(super) weights: &'a Weights,
    pub(super) config: &'a Config,
    pub(super) prefix: &'a str,
}

impl<B: Backend> Loader<'_, B> {
    pub(super) fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        Ok(self.weights.get(&format!("{}{name}", self.prefix), shape)?.to_dtype(DType::F32)?)
    }

    pub(super) fn norm(&self, name: &str) -> Result<B::Norm> {
        let (name, sizes) = (format!("{}{name}", self.prefix), &self.config.sizes);
        self.weights.norm(self.backend, &name, NormKind::Layer, sizes.hidden_size, sizes.layer_norm_eps)
    }

    pub(super) fn linear(
        &self,
        name: &str,
        [outputs, inputs]: [usize; 2],
        activation: Activation,
    ) -> Result<B::Linear> {
        self.weights.linear(self.backend, &[(format!("{}{name}", self.prefix), outputs)], inputs, activation)
    }

    /// A layer whose result is added to the tokens. DINOv2 scales that result first, which is folded in here.
    fn addend(&self, name: &str, inputs: usize, scale: &str) -> Result<B::Linear> {
        let width = self.config.sizes.hidden_size;
        if self.config.family != Family::Dinov2 {
            return self.linear(name, [width, inputs], Activation::None);
        }
        let scale = self.tensor(scale, &[width])?;
        let weight = self.tensor(&format!("{name}.weight"), &[width, inputs])?.broadcast_mul(&scale.unsqueeze(1)?)?;
        let bias = (self.tensor(&format!("{name}.bias"), &[width])? * scale)?;
        Ok(self.backend.pack_linear(&weight, Some(&bias), Activation::None)?)
    }

    pub(super) fn encoder(&self) -> Result<Transformer<B>> {
        let (Config { family, sizes, activation, .. }, names) = (self.config, Names::of(self.config, self.prefix));
        let (width, hidden, count) = (sizes.hidden_size, sizes.intermediate_size, sizes.num_hidden_layers);
        let name = |block: usize, part: &str| format!("{}.{block}.{part}", names.blocks);
        let mut norms = Vec::from_iter((0..count).flat_map(|block| names.norms.map(|norm| name(block, norm))));
        norms.insert(if family.is_bert() { 0 } else { norms.len() }, names.outer_norm.into());

        let block = |number: usize| {
            let name = |part: &str| name(number, part);
            let qkv = names.qkv.map(|part| (format!("{}{}", self.prefix, name(part)), width));
            let gates = if *activation == Activation::SwiGlu { hidden } else { 0 };
            Ok(Block {
                attention_norm: self.norm(&norms[2 * number])?,
                qkv: self.weights.linear(self.backend, &qkv, width, Activation::None)?,
                attention_output: self.addend(&name(names.attention_output), width, &name("layer_scale1.lambda1"))?,
                mlp_norm: self.norm(&norms[2 * number + 1])?,
                up: self.linear(&name(names.mlp[0]), [gates + hidden, width], *activation)?,
                down: self.addend(&name(names.mlp[1]), hidden, &name("layer_scale2.lambda1"))?,
            })
        };
        Ok(Transformer {
            blocks: (0..count).into_par_iter().map(block).collect::<Result<_>>()?,
            norm: self.norm(&norms[2 * count])?,
            keeps_normed: family.is_bert(),
        })
    }
}

/// The first of `prefixes` under which there is a tensor `name`. A checkpoint has one only if it also has a head.
pub(super) fn prefix<'a>(weights: &Weights, prefixes: &[&'a str], name: &str) -> &'a str {
    prefixes.iter().find(|prefix| weights.has(&format!("{prefix}{name}"))).unwrap_or(&"")
}
