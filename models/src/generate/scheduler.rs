//! Which tokens run in each step: continuous batching with chunked prefill. It holds no tensors.
//!
//! Rows start in the order they came, while there are pages and the step has room. As a row starts, it is compared
//! with those still waiting, and what it shares with them becomes a prefix in the [`Tree`]. When pages run out, the
//! newest row steps back, and is recomputed later with the tokens it already has. The oldest row always advances.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::constraint::Guide;
use super::decoding::Decoding;
use super::tree::{NodeId, ROOT, Tree, pages_for};
use crate::arch::decoder::Batch;

/// How many waiting rows a starting row is compared with.
pub(super) const LOOKAHEAD: usize = 256;
/// Each prefix is one more span for its rows to visit in every step, so it must be this long,
const MIN_PREFIX: usize = 4;
/// and save this many tokens in all.
const MIN_SAVING: usize = 16;

pub(super) struct Row {
    pub(super) id: u64,
    pub(super) key: u64,
    pub(super) prompt: Arc<[u32]>,
    pub(super) output: Vec<u32>,
    pub(super) decoding: Arc<Decoding>,
    pub(super) guide: Option<Box<Guide>>,
    /// False once the part-filled pages of its prefixes have left it no room, even alone.
    shares: bool,
}

impl Row {
    pub(super) fn new(id: u64, key: u64, prompt: Arc<[u32]>, decoding: Arc<Decoding>) -> Self {
        Self { id, key, prompt, output: Vec::new(), decoding, guide: None, shares: true }
    }

    pub(super) fn len(&self) -> usize {
        self.prompt.len() + self.output.len()
    }
}

pub(super) struct Scheduler {
    tree: Tree,
    waiting: VecDeque<Row>,
    running: HashMap<NodeId, Row>,
    /// The leaves of the running rows, oldest first.
    order: Vec<NodeId>,
    /// The prompt that started last, which stands in for the queue when rows arrive one by one.
    previous: Arc<[u32]>,
    max_rows: usize,
    max_tokens: usize,
    /// The leaves that the planned step has outputs for.
    outputs: Vec<NodeId>,
}

impl Scheduler {
    /// At most `max_rows` rows run at once, and a step has at most `max_tokens` tokens.
    pub(super) fn new(pages: usize, max_rows: usize, max_tokens: usize) -> Self {
        let (waiting, running, order, previous, outputs) = Default::default();
        Self { tree: Tree::new(pages), waiting, running, order, previous, max_rows, max_tokens, outputs }
    }

    /// The rows that are waiting or running.
    pub(super) fn len(&self) -> usize {
        self.waiting.len() + self.order.len()
    }

    /// Queues a row. The cache must be able to hold it alone, to its last token.
    pub(super) fn push(&mut self, row: Row) {
        self.waiting.push_back(row);
    }

    /// Fills `batch` with the next step, and returns the rows of its outputs.
    pub(super) fn plan(&mut self, batch: &mut Batch) -> impl Iterator<Item = &Row> {
        while self.has_room() && self.start_next() {}
        let mut budget = self.max_tokens;
        for &leaf in &self.order {
            self.tree.plan(leaf, &mut budget);
        }
        *batch = Batch::default();
        self.outputs.clear();
        self.tree.emit(ROOT, batch, &mut self.outputs);
        self.outputs.iter().map(|leaf| &self.running[leaf])
    }

    /// The rows of the planned outputs, again.
    pub(super) fn outputs_mut(&mut self) -> Vec<&mut Row> {
        let mut rows = Vec::from_iter((0..self.running.keys().max().map_or(0, |last| last + 1)).map(|_| None));
        self.running.iter_mut().for_each(|(&leaf, row)| rows[leaf] = Some(row));
        self.outputs.iter().map(|&leaf| rows[leaf].take().expect("outputs are running")).collect()
    }

    /// Gives the planned outputs their `tokens`, and returns each row that `end` has a result for. `end` may add more
    /// tokens to a row, and they run together.
    pub(super) fn advance<T>(&mut self, tokens: &[u32], mut end: impl FnMut(&mut Row) -> Option<T>) -> Vec<(Row, T)> {
        let mut finished = Vec::new();
        for (leaf, &token) in self.outputs.iter().zip(tokens) {
            let row = self.running.get_mut(leaf).expect("outputs are running");
            row.output.push(token);
            if let Some(result) = end(row) {
                finished.push((self.running.remove(leaf).expect("it was just found"), result));
                self.tree.release(*leaf);
            }
        }
        self.order.retain(|leaf| self.running.contains_key(leaf));

        let mut next = 0;
        while let Some(&leaf) = self.order.get(next) {
            let row = &self.running[&leaf];
            let new = &row.output[self.tree.end(leaf) - row.prompt.len()..];
            if new.iter().all(|&token| self.tree.push(leaf, token)) {
                next += 1;
            } else {
                self.step_back();
            }
        }
        finished
    }

    /// Gives up the planned step of `tokens` tokens, and halves later ones. Every row starts again on an empty cache
    /// of `pages` pages, with the tokens that it has.
    pub(super) fn halve(&mut self, tokens: usize, pages: usize) {
        (self.max_rows, self.max_tokens) = (self.order.len().div_ceil(2), tokens.div_ceil(2));
        for leaf in self.order.drain(..).rev() {
            self.waiting.push_front(self.running.remove(&leaf).expect("it was running"));
        }
        self.tree = Tree::new(pages);
    }

    fn has_room(&self) -> bool {
        self.order.is_empty() || (self.order.len() < self.max_rows && self.tree.pending() < self.max_tokens)
    }

    fn step_back(&mut self) {
        let leaf = self.order.pop().expect("a row needed a page");
        let mut row = self.running.remove(&leaf).expect("it was running");
        self.tree.release(leaf);
        row.shares &= !self.order.is_empty();
        self.waiting.push_front(row);
    }

    /// Starts the first waiting row, if there is one and it fits.
    fn start_next(&mut self) -> bool {
        let Some(row) = self.waiting.front() else { return false };
        let (prompt, len, shares) = (row.prompt.clone(), row.len(), row.shares);
        // The last token stays the row's own, since its output is needed.
        let sharable = if shares { &prompt[..prompt.len() - 1] } else { &[] };
        let mut parent = self.tree.longest_prefix(sharable);
        let others = self.waiting.iter().skip(1).take(LOOKAHEAD).map(|row| &row.prompt).chain([&self.previous]);
        let cuts = cuts(self.tree.end(parent), others.map(|other| common_len(sharable, other)).collect());

        let ends = cuts[1..].iter().chain([&len]);
        let pages: usize = cuts.iter().zip(ends).map(|(start, end)| pages_for(end - start)).sum();
        // A spare page for each running row keeps a newcomer from being sent back at once.
        if !self.tree.make_room(pages + self.order.len(), parent) {
            if self.order.is_empty() {
                assert!(shares, "a row was queued that the cache cannot hold");
                self.waiting[0].shares = false;
                return self.start_next();
            }
            return false;
        }
        let row = self.waiting.pop_front().expect("it was just seen");
        for cut in cuts.windows(2) {
            parent = self.tree.insert(parent, &prompt[cut[0]..cut[1]], false);
        }
        let leaf = self.tree.insert(parent, &[&prompt[self.tree.end(parent)..], &row.output].concat(), true);
        self.running.insert(leaf, row);
        self.order.push(leaf);
        self.previous = prompt;
        true
    }
}

fn common_len(a: &[u32], b: &[u32]) -> usize {
    let whole = 16 * a.chunks_exact(16).zip(b.chunks_exact(16)).take_while(|(a, b)| a == b).count();
    whole + a[whole..].iter().zip(&b[whole..]).take_while(|(a, b)| a == b).count()
}

/// `start`, then where each new prefix of a prompt should end, given how much of it each other prompt has in common.
fn cuts(start: usize, mut common: Vec<usize>) -> Vec<usize> {
    common.retain(|&len| len >= start + MIN_PREFIX);
    common.sort_unstable();
    let mut cuts = vec![start];
    for (i, &len) in common.iter().enumerate() {
        let gain = len - cuts[cuts.len() - 1];
        if gain >= MIN_PREFIX && gain * (common.len() - i) >= MIN_SAVING {
            cuts.push(len);
        }
    }
    cuts
}

#[cfg(test)]
mod tests;
