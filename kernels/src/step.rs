//! One forward pass of a decoder, as the scheduler describes it to a backend: which tokens run, where their keys and
//! values go, and which stored keys each one attends to.

use std::ops::Range;

/// The tokens in one page of the KV cache.
pub const PAGE_TOKENS: usize = 16;

/// The tokens of many sequences, side by side with no padding.
///
/// A token attends to the keys of every span that lists it, up to and including its own position. Keys are stored
/// before any are read, so a prefix and the rows that continue it can run in the same step.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// Each token's position in its sequence.
    pub positions: Vec<u32>,
    /// Where each token's key and value go: `page * PAGE_TOKENS + offset`. No two are the same.
    pub slots: Vec<u32>,
    /// The runs of keys. Two spans' queries are nested or disjoint, and an outer span comes first.
    pub spans: Vec<Span>,
    /// The page numbers that spans refer to.
    pub pages: Vec<u32>,
}

impl Step {
    /// Becomes consecutive sequences of `lengths`, each on pages of its own. Unless they are `causal`, every token
    /// has its sequence's last position, from which all its keys are visible.
    pub fn set_sequences(&mut self, lengths: &[usize], causal: bool) {
        let Self { positions, slots, spans, pages } = self;
        positions.clear();
        slots.clear();
        spans.clear();
        pages.clear();
        for &len in lengths {
            let (queries, first_page) = (slots.len()..slots.len() + len, pages.len());
            positions.extend((0..len).map(|i| (if causal { i } else { len - 1 }) as u32));
            slots.extend((0..len).map(|i| (first_page * PAGE_TOKENS + i) as u32));
            pages.extend((0..len.div_ceil(PAGE_TOKENS)).map(|i| (first_page + i) as u32));
            spans.push(Span { queries, pages: first_page..pages.len(), first_position: 0, len });
        }
    }
}

/// A run of consecutive keys that starts on a page, and the tokens that attend to it.
///
/// A prefix that many rows share is one span with many queries, so its keys are read once for all of them.
#[derive(Clone, Debug)]
pub struct Span {
    /// The step's tokens that attend to these keys. None has a position before `first_position`.
    pub queries: Range<usize>,
    /// The entries of [`Step::pages`] that hold the keys, in order.
    pub pages: Range<usize>,
    /// The position of the first key.
    pub first_position: usize,
    /// The number of keys, at least one.
    pub len: usize,
}
