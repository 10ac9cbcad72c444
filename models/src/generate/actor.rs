//! An actor that takes prompts at any time and returns answers as they end.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use forebay_kernels::{Backend, Error::OutOfMemory, PAGE_TOKENS};

use super::constraint;
use super::decoding::{Answer, Decoding, Rules};
use super::scheduler::{LOOKAHEAD, Row, Scheduler};
use crate::arch::decoder::{Batch, Decoder, State};
use crate::{BadRow, Error, Result};

/// A row for a [`GeneratorActor`].
pub struct Request {
    /// The tokens of the whole prompt.
    pub prompt: Vec<u32>,
    /// With the seed, the source of its random numbers.
    pub key: u64,
    /// Greedy rows that share this and have the same prompt are computed once.
    pub decoding: Arc<Decoding>,
}

/// One worker of a [`Generator`](super::Generator), with a KV cache of its own.
pub trait GeneratorActor: Send {
    /// How many more rows it wants. Rows that wait help it to find shared prefixes, so give it all of them.
    fn room(&self) -> usize;

    /// Adds a row. `id` comes back with its answer.
    fn submit(&mut self, id: u64, request: Request);

    /// Runs one forward pass, and returns the rows that have ended since the last.
    fn step(&mut self) -> Result<Vec<(u64, Result<Answer, BadRow>)>>;

    /// Whether every row has come back.
    fn is_idle(&self) -> bool;
}

/// The sizes of an actor's cache and steps.
pub(super) struct Limits {
    pub(super) pages: usize,
    /// Whether the cache may be smaller, if the device has no room for it.
    pub(super) may_shrink: bool,
    pub(super) rows: usize,
    pub(super) step_tokens: usize,
}

pub(super) struct Actor<B: Backend> {
    decoder: Arc<Decoder<B>>,
    backend: B,
    state: State<B>,
    rules: Rules,
    limits: Limits,
    scheduler: Scheduler,
    batch: Batch,
    /// For each greedy prompt that is in the scheduler, the later rows that have the same one and its settings.
    twins: HashMap<(Arc<[u32]>, usize), Vec<u64>>,
    /// How many constrained rows it has had.
    guided: usize,
    ended: Vec<(u64, Result<Answer, BadRow>)>,
}

impl<B: Backend> Actor<B> {
    pub(super) fn new(decoder: Arc<Decoder<B>>, mut backend: B, rules: Rules, mut limits: Limits) -> Result<Self> {
        backend.check(decoder.workload())?;
        let state = loop {
            match decoder.state(&backend, limits.pages) {
                Err(Error::Kernel(OutOfMemory)) if limits.may_shrink && limits.pages > 1 => limits.pages /= 2,
                Err(Error::Kernel(OutOfMemory)) if !limits.may_shrink => {
                    return Err(Error::Settings("the GPU has no room for this --kv-cache for each actor.".into()));
                }
                state => break state?,
            }
        };
        let scheduler = Scheduler::new(limits.pages, limits.rows, limits.step_tokens);
        let (batch, twins, ended) = Default::default();
        Ok(Self { decoder, backend, state, rules, limits, scheduler, batch, twins, guided: 0, ended })
    }

    fn refusal(&self, prompt: &[u32], decoding: &Decoding) -> Option<String> {
        let (len, context, cache) = (prompt.len(), self.rules.context, self.limits.pages * PAGE_TOKENS);
        // The last token of an answer is never stored.
        let stored = len.saturating_add(decoding.limit()).min(context).saturating_sub(1);
        if len == 0 {
            Some("the prompt is empty".into())
        } else if len >= context {
            Some(format!("the prompt is too long: it has {len} tokens, and the model's context is {context}"))
        } else if stored > cache {
            Some(format!(
                "the prompt is too long: with its answer it needs {stored} tokens, and the KV cache holds {cache}. \
                 Raise --kv-cache or lower --max-tokens."
            ))
        } else {
            let unknown = prompt.iter().find(|&&token| token as usize >= self.decoder.vocab_size());
            unknown.map(|token| format!("the prompt has the token {token}, which the model's weights do not know"))
        }
    }
}

/// What rows with the same greedy answer have in common. The settings count by address, which `row` keeps taken.
fn twin_key(row: &Row) -> Option<(Arc<[u32]>, usize)> {
    row.decoding.is_greedy().then(|| (row.prompt.clone(), Arc::as_ptr(&row.decoding).addr()))
}

impl<B: Backend> GeneratorActor for Actor<B> {
    fn room(&self) -> usize {
        self.limits.rows.saturating_add(LOOKAHEAD).saturating_sub(self.scheduler.len() + self.ended.len())
    }

    fn submit(&mut self, id: u64, Request { prompt, key, decoding }: Request) {
        if let Some(reason) = self.refusal(&prompt, &decoding) {
            return self.ended.push((id, Err(BadRow(reason))));
        }
        let mut row = Row::new(id, key, prompt.into(), decoding);
        if let Some(constraint) = &row.decoding.constraint {
            row.guide = Some(Box::new(constraint.guide(self.guided)));
            self.guided += 1;
            if let Some(answer) = self.rules.settle(&mut row) {
                return self.ended.push((id, answer));
            }
        }
        match twin_key(&row).map(|key| self.twins.entry(key)) {
            Some(Entry::Occupied(twins)) => return twins.into_mut().push(id),
            Some(Entry::Vacant(first)) => _ = first.insert(Vec::new()),
            None => {}
        }
        self.scheduler.push(row);
    }

    fn step(&mut self) -> Result<Vec<(u64, Result<Answer, BadRow>)>> {
        if self.scheduler.len() > 0 {
            let choice = self.rules.choice(&Vec::from_iter(self.scheduler.plan(&mut self.batch)));
            let chosen = match self.decoder.forward(&mut self.backend, &mut self.state, &self.batch, &choice) {
                Err(Error::Kernel(OutOfMemory)) if self.batch.tokens.len() > 1 => {
                    self.scheduler.halve(self.batch.tokens.len(), self.limits.pages);
                    self.state.release();
                    self.backend.release_scratch()?;
                    return Ok(Vec::new());
                }
                chosen => chosen?,
            };
            if choice.masks.is_some() {
                constraint::follow(self.scheduler.outputs_mut(), &chosen.tokens, &chosen.log_probabilities);
            }
            for (row, answer) in self.scheduler.advance(&chosen.tokens, |row| self.rules.settle(row)) {
                let twins = twin_key(&row).and_then(|key| self.twins.remove(&key)).unwrap_or_default();
                self.ended.extend(twins.into_iter().map(|id| (id, answer.clone())));
                self.ended.push((row.id, answer));
            }
        }
        Ok(std::mem::take(&mut self.ended))
    }

    fn is_idle(&self) -> bool {
        self.scheduler.len() == 0 && self.ended.is_empty()
    }
}
