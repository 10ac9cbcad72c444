//! Embedding texts: a loaded encoder, and the actors that share it.
//!
//! An actor sorts its batch by length and runs it in passes of a bounded number of tokens, so its memory does not
//! depend on the texts. If a pass does not fit its device, that bound is halved.

use std::sync::Arc;

use forebay_kernels::{Backend, Error as KernelError};

use super::{Recipe, unit_rows};
use crate::arch::encoder_config::{Config, Tower};
use crate::arch::text_encoder::{State, TextEncoder};
use crate::runtime::with_backend;
use crate::text::SentenceTokenizer;
use crate::{Device, Error, ModelFiles, Result, Runtime};

/// Enough tokens for each weight that a core reads to be used many times, and few enough to stay in its cache.
const CPU_PASS_TOKENS: usize = 192;
/// Past this, a longer pass buys a GPU no speed.
const GPU_PASS_TOKENS: usize = 32_768;

/// A model that embeds texts, on one device.
pub struct TextEmbedder {
    tokenizer: Arc<SentenceTokenizer>,
    width: usize,
    runtime: Runtime,
    spawn: Spawn,
}

/// Makes an actor with a number of CPU threads.
type Spawn = Box<dyn Fn(usize) -> Result<Box<dyn TextActor>> + Send + Sync>;

/// One worker of a [`TextEmbedder`], with buffers of its own.
pub trait TextActor: Send {
    /// The embedding of each text, from the ids of its [`Sentence`](crate::Sentence).
    fn embed(&mut self, texts: &[&[u32]]) -> Result<Vec<Vec<f32>>>;
}

impl TextEmbedder {
    /// Loads the model in `files`, or its text tower, onto the runtime's device.
    pub fn load(files: &ModelFiles, runtime: &Runtime) -> Result<Self> {
        with_backend!(runtime, backend => Self::load_on(backend, files, runtime))
    }

    /// The same, with `backend` in place of the runtime's own.
    pub fn load_on(backend: impl Backend, files: &ModelFiles, runtime: &Runtime) -> Result<Self> {
        let config = Config::read(files, Tower::Text)?;
        let recipe = Recipe::read(files, config.family)?;
        let (tokenizer, network) = rayon::join(
            || SentenceTokenizer::load(files, &config, &recipe),
            || TextEncoder::load(&backend, files, &config, recipe.pooling),
        );
        let (network, device) = (Arc::new(network?), runtime.device);
        let spawn = move |threads| {
            let mut backend = backend.fork(threads)?;
            network.workloads().try_for_each(|workload| backend.check(workload))?;
            let fits = if device == Device::Cpu { CPU_PASS_TOKENS * threads } else { GPU_PASS_TOKENS };
            Ok(Box::new(Actor { network: network.clone(), backend, state: State::default(), fits })
                as Box<dyn TextActor>)
        };
        Ok(Self { tokenizer: Arc::new(tokenizer?), width: config.outputs, runtime: *runtime, spawn: Box::new(spawn) })
    }

    /// What turns a text into this model's input.
    pub fn tokenizer(&self) -> &Arc<SentenceTokenizer> {
        &self.tokenizer
    }

    /// The width of an embedding.
    pub fn width(&self) -> usize {
        self.width
    }

    /// On a CPU each core is an actor. On a GPU, one actor's pass runs while another's is laid out and copied.
    pub fn default_actors(&self) -> usize {
        if self.runtime.device == Device::Cpu { self.runtime.cores } else { 2 }
    }

    /// The texts that an actor should be given at once. A GPU needs many, to fill its passes with texts of like length.
    pub fn default_batch_size(&self) -> usize {
        if self.runtime.device == Device::Cpu { 32 } else { 2048 }
    }

    /// One of the device's `actors` actors.
    pub fn actor(&self, actors: usize) -> Result<Box<dyn TextActor>> {
        (self.spawn)(self.runtime.threads(actors))
    }
}

struct Actor<B: Backend> {
    network: Arc<TextEncoder<B>>,
    backend: B,
    state: State<B>,
    /// The most tokens in a pass of several texts.
    fits: usize,
}

impl<B: Backend> TextActor for Actor<B> {
    fn embed(&mut self, texts: &[&[u32]]) -> Result<Vec<Vec<f32>>> {
        let mut order = Vec::from_iter(0..texts.len());
        order.sort_by_key(|&text| std::cmp::Reverse(texts[text].len()));
        let (mut embeddings, mut waiting) = (vec![Vec::new(); texts.len()], &order[..]);
        while !waiting.is_empty() {
            let (mut pass, mut tokens) = (Vec::new(), 0);
            for &text in waiting {
                if tokens > 0 && tokens + texts[text].len() > self.fits {
                    break;
                }
                tokens += texts[text].len();
                pass.push(texts[text]);
            }
            match self.network.forward(&mut self.backend, &mut self.state, &pass) {
                Err(Error::Kernel(KernelError::OutOfMemory)) if pass.len() > 1 => {
                    (self.fits, self.state) = (tokens / 2, State::default());
                    self.backend.release_scratch()?;
                }
                values => {
                    for (&text, embedding) in waiting.iter().zip(unit_rows(&values?, pass.len())?) {
                        embeddings[text] = embedding;
                    }
                    waiting = &waiting[pass.len()..];
                }
            }
        }
        Ok(embeddings)
    }
}
