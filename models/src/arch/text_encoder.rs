//! Transformers that embed a text: BERT and its kin, and the text towers of CLIP and SigLIP. A pass is one flat list
//! of the tokens of many texts, with no padding.

use forebay_kernels::{Activation, Backend, Heads, Step, Workload};

use super::encoder::{Loader, prefix};
use super::encoder_config::{Config, Family};
use super::transformer::{Buffers, Transformer, Wanted};
use crate::weights::Weights;
use crate::{ModelFiles, Result};

/// Which of a text's final states make its embedding.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pooling {
    First,
    Last,
    Mean,
}

pub(crate) struct TextEncoder<B: Backend> {
    word_embeddings: B::Table,
    /// From the first token's on, with the first token type added to each.
    position_embeddings: B::Table,
    encoder: Transformer<B>,
    pooling: Pooling,
    projection: Option<B::Linear>,
    heads: Heads,
    /// In CLIP, a token sees only those before it.
    is_causal: bool,
}

/// One actor's activations.
pub(crate) struct State<B: Backend> {
    tokens: B::Indices,
    positions: B::Indices,
    buffers: Buffers<B>,
    out: B::Matrix,
    step: B::Step,
    /// A causal encoder's keys and values, which each layer overwrites, and their number of pages.
    cache: Option<(B::Cache, usize)>,
}

impl<B: Backend> Default for State<B> {
    fn default() -> Self {
        let (tokens, positions, buffers, out, step, cache) = Default::default();
        Self { tokens, positions, buffers, out, step, cache }
    }
}

impl<B: Backend> TextEncoder<B> {
    pub(crate) fn load(backend: &B, files: &ModelFiles, config: &Config, pooling: Pooling) -> Result<Self> {
        let (Config { family, sizes, .. }, weights) = (config, &Weights::open(files)?);
        let (prefix, words, positions) = if family.is_paired() {
            ("text_model.", "embeddings.token_embedding.weight", "embeddings.position_embedding.weight")
        } else {
            let words = "embeddings.word_embeddings.weight";
            (
                prefix(weights, &["bert.", "roberta.", "distilbert."], words),
                words,
                "embeddings.position_embeddings.weight",
            )
        };
        let (loader, width) = (Loader { backend, weights, config, prefix }, sizes.hidden_size);
        let positions = loader.tensor(positions, &[sizes.max_position_embeddings, width])?;
        let mut positions = positions.narrow(0, config.first_position(), config.most_tokens())?;
        if matches!(family, Family::Bert | Family::Roberta) {
            let types = loader.tensor("embeddings.token_type_embeddings.weight", &[sizes.type_vocab_size, width])?;
            positions = positions.broadcast_add(&types.get(0)?)?;
        }
        let projection = family.is_paired().then(|| {
            let name = if *family == Family::Clip { "text_projection" } else { "text_model.head" };
            weights.linear(backend, &[(name.into(), config.outputs)], width, Activation::None)
        });
        Ok(Self {
            word_embeddings: backend
                .pack_table(&weights.get(&format!("{prefix}{words}"), &[sizes.vocab_size, width])?)?,
            position_embeddings: backend.pack_table(&positions)?,
            encoder: loader.encoder()?,
            pooling,
            projection: projection.transpose()?,
            heads: config.heads,
            is_causal: *family == Family::Clip,
        })
    }

    pub(crate) fn workloads(&self) -> impl Iterator<Item = Workload> {
        [Workload::TextEncoder(self.heads)].into_iter().chain(self.is_causal.then_some(Workload::Decoder(self.heads)))
    }

    /// The embeddings of `texts`, one after another. Each text has at least one token.
    pub(crate) fn forward(&self, backend: &mut B, state: &mut State<B>, texts: &[&[u32]]) -> Result<Vec<f32>> {
        let State { tokens, positions, buffers, out, step, cache } = state;
        let lengths = Vec::from_iter(texts.iter().map(|text| text.len()));
        let pooled = lengths.iter().scan(0, |end, &length| {
            let start = std::mem::replace(end, *end + length as u32);
            Some(match self.pooling {
                Pooling::First => start,
                Pooling::Last => *end - 1,
                Pooling::Mean => *end,
            })
        });
        backend.load_indices(&Vec::from_iter(pooled), &mut buffers.wanted)?;
        backend.load_indices(&texts.concat(), tokens)?;
        backend.load_indices(&Vec::from_iter(lengths.iter().flat_map(|&length| 0..length as u32)), positions)?;
        if self.is_causal {
            let mut plan = Step::default();
            plan.set_sequences(&lengths, true);
            // With no frequencies, a decoder's attention rotates nothing.
            backend.load_step(&plan, self.heads, &vec![0.0; self.heads.dim / 2], step)?;
            if cache.as_ref().is_none_or(|&(_, pages)| pages < plan.pages.len()) {
                let pages = plan.pages.len().next_power_of_two();
                *cache = Some((backend.new_cache(self.heads, pages)?, pages));
            }
        }

        backend.embed(&self.word_embeddings, tokens, &mut buffers.x)?;
        backend.embed_add(&self.position_embeddings, positions, &mut buffers.x)?;
        let wanted = if self.pooling == Pooling::Mean { Wanted::All } else { Wanted::Listed };
        self.encoder.forward(backend, buffers, wanted, |backend, _, qkv, out| match cache {
            Some((cache, _)) => backend.paged_attention(qkv, self.heads, None, step, cache, out),
            None => backend.attention(qkv, self.heads, &lengths, out),
        })?;
        match &self.projection {
            Some(projection) => backend.linear(&buffers.normed, projection, out)?,
            None if self.pooling == Pooling::Mean => backend.mean_rows(&buffers.normed, &buffers.wanted, out)?,
            None => return Ok(backend.read(&buffers.normed)?),
        }
        Ok(backend.read(out)?)
    }
}
