//! Generating text: a loaded decoder, and the actors that share it.
//!
//! An [`actor`] owns a [`scheduler`], which plans each step from the [`tree`] of cached tokens, and runs the decoder
//! on that plan. [`decoding`] picks tokens and ends answers.

mod actor;
mod decoding;
mod scheduler;
mod tree;

use std::sync::Arc;

use forebay_kernels::Backend;

pub use self::actor::GeneratorActor;
use self::actor::{Actor, Limits};
use self::decoding::Rules;
pub use self::decoding::{Answer, Decoding, Finish};
use self::tree::pages_for;
use crate::arch::decoder::Decoder;
use crate::runtime::with_backend;
use crate::{Device, Error, ModelFiles, Result, Runtime, Tokenizer};

/// The default KV cache of a device, which its actors share out.
const DEFAULT_CACHE_BYTES: usize = 2 << 30;
/// By default, each actor's cache holds at least one row of this many tokens, if the model can.
const DEFAULT_ROW_TOKENS: usize = 8192;

/// A text model on one device.
pub struct Generator {
    model: Box<dyn Spawn>,
    tokenizer: Arc<Tokenizer>,
    end_tokens: Vec<u32>,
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
}

impl Generator {
    /// Loads the model in `files` onto the runtime's device.
    pub fn load(files: &ModelFiles, runtime: &Runtime) -> Result<Self> {
        let model = || -> Result<Box<dyn Spawn>> {
            Ok(with_backend!(runtime, backend => Box::new((Arc::new(Decoder::load(&backend, files)?), backend))))
        };
        let (model, tokenizer) = rayon::join(model, || Tokenizer::from_files(files));
        let (model, tokenizer) = (model?, Arc::new(tokenizer?));
        Ok(Self { model, end_tokens: decoding::end_tokens(files, &tokenizer)?, tokenizer, runtime: *runtime })
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Arc<Tokenizer> {
        &self.tokenizer
    }

    /// One actor uses the whole device, so that each weight is read once for all its rows.
    pub fn default_actors(&self) -> usize {
        1
    }

    /// The rows that an actor should run at once.
    pub fn default_batch_size(&self) -> usize {
        // On a CPU, more rows than keep its cores busy only take more memory.
        if self.runtime.device == Device::Cpu { (64 * self.runtime.cores).clamp(96, 512) } else { 256 }
    }

    /// A new actor.
    pub fn actor(&self, decoding: &Decoding, capacity: Capacity) -> Result<Box<dyn GeneratorActor>> {
        self.model.spawn(self, decoding, capacity)
    }
}

/// A decoder with its backend's type hidden.
trait Spawn: Send + Sync {
    fn spawn(&self, generator: &Generator, decoding: &Decoding, capacity: Capacity) -> Result<Box<dyn GeneratorActor>>;
}

impl<B: Backend> Spawn for (Arc<Decoder<B>>, B) {
    fn spawn(&self, generator: &Generator, decoding: &Decoding, capacity: Capacity) -> Result<Box<dyn GeneratorActor>> {
        let ((decoder, backend), runtime) = (self, &generator.runtime);
        let rules = Rules::new(decoding, decoder.context(), generator.tokenizer.clone(), generator.end_tokens.clone())?;
        let (page_bytes, threads) = (decoder.page_bytes(backend), runtime.threads(capacity.actors));
        let (rows, one_row) = (capacity.rows.max(1), pages_for(decoder.context().min(DEFAULT_ROW_TOKENS)));
        let default_pages = (DEFAULT_CACHE_BYTES / capacity.actors.max(1) / page_bytes).max(one_row);
        let pages = capacity.cache_bytes.map_or(default_pages, |bytes| bytes / page_bytes);
        if pages == 0 {
            return Err(Error::Settings(format!("--kv-cache is too small: one page takes {page_bytes} bytes.")));
        }
        // No job can fill more than a whole context for each row, and another for prefixes.
        let pages = pages.min(rows.saturating_add(1).saturating_mul(pages_for(decoder.context())));
        let prefill = if runtime.device == Device::Cpu { (256 * threads).min(2048) } else { 4096 };
        let limits = Limits { pages, rows, step_tokens: rows.saturating_add(prefill) };
        Ok(Box::new(Actor::new(decoder.clone(), backend.fork(threads)?, rules, limits)?))
    }
}
