//! Generating text: a loaded decoder, and the actors that share it.
//!
//! An [`actor`] owns a [`scheduler`], which plans each step from the [`tree`] of cached tokens, and runs the decoder
//! on that plan. [`decoding`] picks tokens and ends answers, and a [`constraint`] keeps them to a form.

mod actor;
mod constraint;
mod decoding;
mod habits;
mod scheduler;
mod tree;

use std::sync::Arc;

use forebay_kernels::{Backend, PAGE_TOKENS};

use self::actor::{Actor, Limits};
pub use self::actor::{GeneratorActor, Request};
pub use self::constraint::{Constraint, Constraints};
use self::decoding::Rules;
pub use self::decoding::{Answer, Decoding, Finish};
use self::habits::Habits;
use self::tree::pages_for;
use crate::arch::decoder::Decoder;
use crate::runtime::with_backend;
use crate::{Device, Error, ModelFiles, Precision, Result, Runtime, Tokenizer};

/// The default KV cache of a device that has no memory of its own to measure. Its actors share it out.
const DEFAULT_CACHE_BYTES: usize = 2 << 30;
/// By default, each actor's cache holds at least one row of this many tokens, if the model can.
const DEFAULT_ROW_TOKENS: usize = 8192;

/// Rows in flight are what a kill loses, so a CPU runs only as many as keep its cores busy. A model with more weights
/// than this takes longer over each, and gets fewer.
const LIGHT_MODEL_BYTES: usize = 600 << 20;

/// A GPU's actor runs as many rows as its cache has this many tokens for, within these bounds.
const GPU_ROW_TOKENS: usize = 128;
const GPU_ROWS: (usize, usize) = (64, 4096);

/// A text model on one device.
pub struct Generator {
    model: Box<dyn Spawn>,
    tokenizer: Arc<Tokenizer>,
    habits: Habits,
    constraints: Arc<Constraints>,
    /// The pages that fit in two thirds of a GPU's free memory. The rest is for activations.
    device_pages: Option<usize>,
    /// The size of the weights at the runtime's precision, which the time for a token goes by.
    weight_bytes: usize,
    runtime: Runtime,
}

/// How much one actor takes on.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// The most rows that it runs at once.
    pub rows: usize,
    /// The size of its KV cache, if not the default.
    pub cache_bytes: Option<usize>,
    /// How many actors share its device.
    pub actors: usize,
    /// The bytes of host memory that the process may use. A CPU's default cache takes a quarter at most.
    pub memory: usize,
}

impl Generator {
    /// Loads the model in `files` onto the runtime's device.
    pub fn load(files: &ModelFiles, runtime: &Runtime) -> Result<Self> {
        with_backend!(runtime, backend => Self::load_on(backend, files, runtime))
    }

    /// The same, with `backend` in place of the runtime's own.
    pub fn load_on(backend: impl Backend, files: &ModelFiles, runtime: &Runtime) -> Result<Self> {
        let (decoder, tokenizer) = rayon::join(|| Decoder::load(&backend, files), || Tokenizer::from_files(files));
        let (decoder, tokenizer) = (Arc::new(decoder?), Arc::new(tokenizer?));
        let device_pages = backend.free_bytes()?.map(|free| (free / 3 * 2 / decoder.page_bytes(&backend)).max(1));
        let weight_bytes = match runtime.precision {
            Precision::F32 => 4,
            Precision::Bf16 => 2,
            Precision::Int8 => 1,
        } * decoder.multiplied_weights();
        let habits = Habits::read(files, &tokenizer)?;
        let constraints = Arc::new(Constraints::new(tokenizer.clone(), decoder.vocab_size(), &habits.end_tokens));
        Ok(Self {
            model: Box::new((decoder, backend)),
            tokenizer,
            habits,
            constraints,
            device_pages,
            weight_bytes,
            runtime: *runtime,
        })
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Arc<Tokenizer> {
        &self.tokenizer
    }

    /// Makes constraints that suit this model, on any device.
    pub fn constraints(&self) -> &Arc<Constraints> {
        &self.constraints
    }

    /// One actor uses a whole CPU, so that each weight is read once for all its rows. A GPU has two, so that it runs
    /// the step of one while the other plans its next.
    pub fn default_actors(&self) -> usize {
        if self.device_pages.is_some() { 2 } else { 1 }
    }

    /// The rows that an actor should run at once.
    pub fn default_batch_size(&self) -> usize {
        match self.device_pages {
            Some(pages) => (pages / self.default_actors() * PAGE_TOKENS / GPU_ROW_TOKENS).clamp(GPU_ROWS.0, GPU_ROWS.1),
            None if self.runtime.device == Device::Cpu => {
                let per_core = if self.weight_bytes <= LIGHT_MODEL_BYTES { 64 } else { 32 };
                (per_core * self.runtime.cores).clamp(48, 512)
            }
            None => 256,
        }
    }

    /// A new actor.
    pub fn actor(&self, capacity: Capacity) -> Result<Box<dyn GeneratorActor>> {
        self.model.spawn(self, capacity)
    }
}

/// A decoder with its backend's type hidden.
trait Spawn: Send + Sync {
    fn spawn(&self, generator: &Generator, capacity: Capacity) -> Result<Box<dyn GeneratorActor>>;
}

impl<B: Backend> Spawn for (Arc<Decoder<B>>, B) {
    fn spawn(&self, generator: &Generator, capacity: Capacity) -> Result<Box<dyn GeneratorActor>> {
        let ((decoder, backend), runtime) = (self, &generator.runtime);
        let rules = Rules::new(decoder.context(), generator.tokenizer.clone(), generator.habits.clone());
        let (page_bytes, threads) = (decoder.page_bytes(backend), runtime.threads(capacity.actors));
        let (rows, one_row) = (capacity.rows.max(1), pages_for(decoder.context().min(DEFAULT_ROW_TOKENS)));
        let share = |pages: usize| pages / capacity.actors.max(1);
        let default_pages = match generator.device_pages {
            Some(pages) => share(pages).max(1),
            None => share(DEFAULT_CACHE_BYTES / page_bytes).max(one_row).min(share(capacity.memory / 4 / page_bytes)),
        };
        let pages = capacity.cache_bytes.map_or(default_pages, |bytes| bytes / page_bytes);
        if pages == 0 {
            return Err(Error::Settings(format!("--kv-cache is too small: one page takes {page_bytes} bytes.")));
        }
        // No job can fill more than a whole context for each row, and another for prefixes.
        let pages = pages.min(rows.saturating_add(1).saturating_mul(pages_for(decoder.context())));
        let prefill =
            if runtime.device == Device::Cpu { (256 * threads).min(2048) } else { (2 * rows).clamp(4096, 8192) };
        let limits = Limits {
            pages,
            may_shrink: capacity.cache_bytes.is_none(),
            rows,
            step_tokens: rows.saturating_add(prefill),
        };
        Ok(Box::new(Actor::new(decoder.clone(), backend.fork(threads)?, rules, limits)?))
    }
}
