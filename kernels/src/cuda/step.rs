//! A decoder's step on the device: copied once, and read by every layer.

use super::buffer::{Buffer, Count, Place};
use super::queue::{Queue, values};
use super::tiles::{NONE, Tiles};
use crate::{Heads, PAGE_TOKENS, Result, Step};

#[derive(Default)]
pub struct Plan {
    /// Each token's position, then each one's slot, then the rotary frequencies.
    words: Buffer,
    /// Tokens × pairs × (cosine, sine).
    pub(super) angles: Buffer,
    pub(super) tiles: Tiles,
    pub(super) tokens: Count,
    pub(super) pairs: usize,
    /// How many pages a cache must have.
    pub(super) pages: usize,
}

impl Plan {
    pub(super) fn load(&mut self, queue: &mut Queue, step: &Step, heads: Heads, frequencies: &[f32]) -> Result<()> {
        assert_eq!(step.positions.len(), step.slots.len(), "each token has a slot");
        let pages = step.slots.iter().map(|&slot| slot / PAGE_TOKENS as u32).chain(step.pages.iter().copied());
        self.pages = pages.max().map_or(0, |page| page as usize + 1);
        (self.tokens, self.pairs) = (Count::new(step.slots.len()), frequencies.len());
        let (tokens, pairs) = (self.tokens.padded, self.pairs);
        self.tiles.load(queue, heads, self.tokens.real, (&step.spans, &step.pages))?;

        let mut words = step.positions.clone();
        words.resize(tokens, 0);
        words.extend(&step.slots);
        words.resize(2 * tokens, NONE);
        words.extend(frequencies.iter().map(|frequency| frequency.to_bits()));
        queue.upload_words(&mut self.words, &words)?;
        queue.reserve(&mut self.angles, 8 * tokens * pairs)?;
        let values = values![self.positions(), self.words.at(4 * 2 * tokens), &self.angles, tokens, pairs];
        queue.launch(queue.kernel("rotary_angles", 8), tokens * pairs, values)
    }

    pub(super) fn positions(&self) -> Option<Place<'_>> {
        self.words.start()
    }

    pub(super) fn slots(&self) -> Option<Place<'_>> {
        self.words.at(4 * self.tokens.padded)
    }
}
