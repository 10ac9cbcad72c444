//! A decoder's step on the device: one array of words, copied once and read by every layer.
//!
//! | Words | Hold |
//! | --- | --- |
//! | 3 × tokens | Each token's position, then each one's slot, then the offset of each one's innermost span |
//! | pairs | The rotary frequencies |
//! | 6 × spans | Each `Span` of cache.cu, the shared ones first |
//! | the rest | Page numbers |
//!
//! A command names only padded sizes and the offsets of shared spans, so like steps share a graph.

use super::buffer::{Buffer, Count, padded};
use super::queue::{Queue, values};
use crate::{PAGE_TOKENS, Result, Span, Step};

/// The slot of a padding token, and the span outside the outermost.
const NONE: u32 = u32::MAX;
const SPAN_WORDS: usize = 6;

/// A span with so many queries and keys that matrix products attend to it: a shared prefix, or a long prompt.
pub(super) struct Shared {
    /// Where its words are.
    pub(super) offset: usize,
    pub(super) first_token: usize,
    /// Padded. Tokens that are not its own get results too, which nothing reads.
    pub(super) tokens: usize,
    /// Padded, to a multiple of 8.
    pub(super) keys: usize,
    /// Its first token's place among the results of all shared spans.
    pub(super) first_result: usize,
}

#[derive(Default)]
pub struct Plan {
    pub(super) words: Buffer,
    /// Tokens × pairs × (cosine, sine).
    pub(super) angles: Buffer,
    pub(super) tokens: Count,
    pub(super) pairs: usize,
    pub(super) shared: Vec<Shared>,
    /// The tokens of all shared spans.
    pub(super) result_tokens: usize,
    /// How many pages a cache must have.
    pub(super) pages: usize,
}

impl Plan {
    pub(super) fn load(&mut self, queue: &mut Queue, step: &Step, frequencies: &[f32]) -> Result<()> {
        assert_eq!(step.positions.len(), step.slots.len(), "each token has a slot");
        let pages = step.slots.iter().map(|&slot| slot / PAGE_TOKENS as u32).chain(step.pages.iter().copied());
        self.pages = pages.max().map_or(0, |page| page as usize + 1);
        (self.tokens, self.pairs) = (Count::new(step.slots.len()), frequencies.len());
        let (tokens, pairs) = (self.tokens.padded, self.pairs);

        let words = self.lay_out(step, frequencies, queue.limits.shared_scores);
        // With room to spare, the array seldom moves, and graphs stay valid.
        queue.reserve(&mut self.words, 4 * words.len().next_power_of_two())?;
        queue.upload_words(&mut self.words, &words)?;
        queue.reserve(&mut self.angles, 8 * tokens * pairs)?;
        let values = values![&self.words, self.words.at(4 * 3 * tokens), &self.angles, tokens, pairs];
        queue.launch(queue.kernel("rotary_angles", 8), tokens * pairs, values)
    }

    /// Lists the shared spans, and returns the step's words.
    fn lay_out(&mut self, step: &Step, frequencies: &[f32], shared_scores: usize) -> Vec<u32> {
        let tokens = self.tokens.padded;
        // A product with only a few queries would read its keys twice and leave the tensor cores idle.
        let is_shared = |span: &Span| span.queries.len() * span.len.min(shared_scores.div_ceil(16)) >= shared_scores;
        let first_span = 3 * tokens + frequencies.len();
        let first_page = first_span + SPAN_WORDS * step.spans.len();
        let mut words = vec![NONE; first_page];
        words[..tokens].fill(0);
        words[..step.positions.len()].copy_from_slice(&step.positions);
        words[tokens..][..step.slots.len()].copy_from_slice(&step.slots);
        words[3 * tokens..first_span].copy_from_slice(bytemuck::cast_slice(frequencies));
        words.extend(&step.pages);

        (self.shared, self.result_tokens) = (Vec::new(), 0);
        let mut next_own = step.spans.iter().filter(|span| is_shared(span)).count();
        for span in &step.spans {
            let Span { queries, pages, first_position, len } = span;
            let fits = queries.end <= self.tokens.real && pages.end <= step.pages.len();
            assert!(fits && *len <= pages.len() * PAGE_TOKENS, "a span lies within its step");
            let offset = first_span + SPAN_WORDS * if is_shared(span) { self.shared.len() } else { next_own };
            let result_offset = self.result_tokens.wrapping_sub(queries.start);
            if is_shared(span) {
                let (first_token, first_result) = (queries.start, self.result_tokens);
                let tokens = padded(queries.len()).min(tokens - first_token);
                self.shared.push(Shared { offset, first_token, tokens, keys: padded(*len).max(8), first_result });
                self.result_tokens += tokens;
            } else {
                next_own += 1;
            }
            // Outer spans come first, so the innermost so far is the one just outside this.
            let innermost = &mut words[2 * tokens..][queries.clone()];
            let outer = innermost.first().map_or(NONE, |&outer| outer) as usize;
            innermost.fill(offset as u32);
            let record =
                [outer, first_page + pages.start, *first_position, *len, is_shared(span).into(), result_offset];
            words[offset..][..SPAN_WORDS].copy_from_slice(&record.map(|word| word as u32));
        }
        words
    }
}
