//! The one decoder: Llama, SmolLM2, Mistral, Qwen2 (which adds biases) and Qwen3 (which normalises each head).

use forebay_kernels::{Activation, Backend, Choice, Chosen, NormKind, Step, Workload};
use rayon::prelude::*;

use super::decoder_config::Config;
use super::transformer::{Block, Buffers, Transformer, Wanted};
use crate::weights::Weights;
use crate::{Error, ModelFiles, Result};

pub(crate) struct Decoder<B: Backend> {
    config: Config,
    embed_tokens: B::Table,
    layers: Transformer<B>,
    /// For each layer, its `q_norm` and `k_norm`.
    qk_norms: Vec<Option<[B::Norm; 2]>>,
    lm_head: B::Linear,
}

/// The input of one forward pass.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) step: Step,
    /// The id of each of the step's tokens.
    pub(crate) tokens: Vec<u32>,
    /// The step's tokens that a new token is chosen after.
    pub(crate) outputs: Vec<u32>,
}

/// One actor's KV cache and activations.
pub(crate) struct State<B: Backend> {
    caches: Vec<B::Cache>,
    step: B::Step,
    tokens: B::Indices,
    buffers: Buffers<B>,
}

impl<B: Backend> State<B> {
    /// Frees all but the cache.
    pub(crate) fn release(&mut self) {
        (self.step, self.tokens, self.buffers) = Default::default();
    }
}

impl<B: Backend> Decoder<B> {
    pub(crate) fn load(backend: &B, files: &ModelFiles) -> Result<Self> {
        let config = Config::read(files)?;
        let weights = &Weights::open(files)?;
        let Config { hidden_size: width, intermediate_size, heads, .. } = config;
        let norm = |name: &str, width| weights.norm(backend, name, NormKind::Rms, width, config.rms_norm_eps);
        let layer = |number: usize| {
            let name = |part: &str| format!("model.layers.{number}.{part}");
            let qkv = [("q", heads.query), ("k", heads.key_value), ("v", heads.key_value)]
                .map(|(part, count)| (name(&format!("self_attn.{part}_proj")), count * heads.dim));
            let gate_up = ["mlp.gate_proj", "mlp.up_proj"].map(|part| (name(part), intermediate_size));
            let narrow = |part: &str, inputs| weights.linear(backend, &[(name(part), width)], inputs, Activation::None);
            let head_norm = |part: &str| norm(&name(part), heads.dim);
            let block = Block {
                attention_norm: norm(&name("input_layernorm"), width)?,
                qkv: weights.linear(backend, &qkv, width, Activation::None)?,
                attention_output: narrow("self_attn.o_proj", heads.query * heads.dim)?,
                mlp_norm: norm(&name("post_attention_layernorm"), width)?,
                up: weights.linear(backend, &gate_up, width, Activation::SwiGlu)?,
                down: narrow("mlp.down_proj", intermediate_size)?,
            };
            let qk_norm = if config.qk_norm {
                Some([head_norm("self_attn.q_norm")?, head_norm("self_attn.k_norm")?])
            } else {
                None
            };
            Ok((block, qk_norm))
        };
        let vocabulary = || {
            let shape = [config.vocab_size, width];
            let embeddings = weights.get("model.embed_tokens.weight", &shape)?;
            let head =
                if config.tie_word_embeddings { embeddings.clone() } else { weights.get("lm_head.weight", &shape)? };
            Ok::<_, Error>((backend.pack_table(&embeddings)?, backend.pack_linear(&head, None, Activation::None)?))
        };
        let (vocabulary, layers) = rayon::join(vocabulary, || {
            (0..config.layers).into_par_iter().map(layer).collect::<Result<(Vec<_>, Vec<_>)>>()
        });
        let ((embed_tokens, lm_head), (blocks, qk_norms)) = (vocabulary?, layers?);
        let layers = Transformer { blocks, norm: norm("model.norm", width)?, keeps_normed: false };
        Ok(Self { config, embed_tokens, layers, qk_norms, lm_head })
    }

    /// The most tokens in one sequence.
    pub(crate) fn context(&self) -> usize {
        self.config.context
    }

    pub(crate) fn workload(&self) -> Workload {
        Workload::Decoder(self.config.heads)
    }

    pub(crate) fn vocab_size(&self) -> usize {
        self.config.vocab_size
    }

    /// How many weights each generated token is multiplied by.
    pub(crate) fn multiplied_weights(&self) -> usize {
        let Config { vocab_size, hidden_size, intermediate_size, layers, heads, .. } = self.config;
        hidden_size * (layers * (heads.qkv_width() + heads.query * heads.dim + 3 * intermediate_size) + vocab_size)
    }

    /// The bytes that one page of the cache takes, over all layers.
    pub(crate) fn page_bytes(&self, backend: &B) -> usize {
        self.config.layers * backend.page_bytes(self.config.heads)
    }

    pub(crate) fn state(&self, backend: &B, pages: usize) -> Result<State<B>> {
        let caches = (0..self.config.layers).map(|_| backend.new_cache(self.config.heads, pages));
        let caches = caches.collect::<Result<_, _>>()?;
        Ok(State { caches, step: Default::default(), tokens: Default::default(), buffers: Default::default() })
    }

    /// Runs `batch`, and returns the token that `choice` takes after each of its outputs.
    pub(crate) fn forward(
        &self,
        backend: &mut B,
        state: &mut State<B>,
        batch: &Batch,
        choice: &Choice,
    ) -> Result<Chosen> {
        let picks = &choice.picks;
        let State { caches, step, tokens, buffers } = state;
        backend.load_step(&batch.step, self.config.heads, &self.config.frequencies, step)?;
        backend.load_indices(&batch.tokens, tokens)?;
        if !picks.is_empty() {
            backend.load_indices(&batch.outputs, &mut buffers.wanted)?;
        }
        backend.embed(&self.embed_tokens, tokens, &mut buffers.x)?;
        let wanted = if picks.is_empty() { Wanted::None } else { Wanted::Listed };
        self.layers.forward(backend, buffers, wanted, |backend, layer, qkv, out| {
            backend.paged_attention(
                qkv,
                self.config.heads,
                self.qk_norms[layer].as_ref(),
                step,
                &mut caches[layer],
                out,
            )
        })?;
        Ok(if picks.is_empty() { Chosen::default() } else { backend.choose(&buffers.normed, &self.lm_head, choice)? })
    }
}
