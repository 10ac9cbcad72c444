//! How attention is dealt to warps: one array of words, copied once and read by every layer.
//!
//! | Words | Hold |
//! | --- | --- |
//! | 3 × tiles | Each `Tile` of attention.cu, then empty ones |
//! | 6 × spans | Each `Span`, by its first row |
//! | the rest | Page numbers |
//!
//! A command names only the padded number of tiles, so like steps share a graph.

use std::ops::Range;

use super::buffer::{Buffer, Matrix, Place, padded};
use super::device::THREADS;
use super::queue::{Queue, WARP, values};
use crate::{Error, Heads, PAGE_TOKENS, Result, Span};

/// The slot of a padding token, and the span outside the outermost.
pub(super) const NONE: u32 = u32::MAX;

/// The widest head that a warp has registers for, and the widest that the quicker kernel takes.
const MAX_DIM: usize = 128;
const NARROW_DIM: usize = 64;

const TILE_ROWS: usize = 16;
const TILE_WORDS: usize = 3;
const SPAN_WORDS: usize = 6;

/// Where keys are. A page's number times `page` is its offset, and all these count elements.
pub(super) struct Keys<'a> {
    pub(super) start: Option<Place<'a>>,
    pub(super) page: usize,
    pub(super) head: usize,
    pub(super) key: usize,
    /// From a key to its value.
    pub(super) value: usize,
}

#[derive(Default)]
pub(super) struct Tiles {
    words: Buffer,
    /// Padded, to whole blocks.
    count: usize,
    group: usize,
}

pub(super) fn check_width(heads: Heads) -> Result<()> {
    if heads.dim <= MAX_DIM {
        return Ok(());
    }
    let limit = format!("the CUDA backend has attention heads of at most {MAX_DIM}, not {}", heads.dim);
    Err(Error::Unsupported(format!("{limit}. Use --backend reference.")))
}

impl Tiles {
    /// Deals out `tokens` tokens, each of which attends to one of `spans` at least.
    pub(super) fn load(
        &mut self,
        queue: &mut Queue,
        heads: Heads,
        tokens: usize,
        (spans, pages): (&[Span], &[u32]),
    ) -> Result<()> {
        check_width(heads)?;
        let group = heads.group();
        let mut spans = Vec::from_iter(spans.iter().filter(|span| !span.queries.is_empty()));
        spans.sort_by_key(|span| span.queries.start);
        assert!(spans.first().is_none_or(|span| span.queries.start == 0), "the first token has a span");
        let tiles = cut(&spans, tokens * group, group, queue.limits.tile_pages);
        let count = padded(tiles.len()).max((padded(tokens) * group).div_ceil(TILE_ROWS));
        (self.count, self.group) = (count.next_multiple_of(THREADS / WARP), group);

        let offset = |span: usize| TILE_WORDS * self.count + SPAN_WORDS * span;
        let mut words = Vec::with_capacity(offset(spans.len()) + pages.len());
        words.extend(tiles.into_iter().flat_map(|(rows, last)| [rows.start, rows.end, offset(last)]).map(word));
        words.resize(offset(0), 0);
        let mut around = Vec::<usize>::new();
        for (number, &span) in spans.iter().enumerate() {
            let Span { queries, pages: own, first_position, len } = span;
            let fits = queries.end <= tokens && own.end <= pages.len();
            assert!(fits && (1..=own.len() * PAGE_TOKENS).contains(len), "a span lies within its step");
            while around.pop_if(|outer| spans[*outer].queries.end <= queries.start).is_some() {}
            let outer = around.last().map_or(NONE as usize, |&outer| offset(outer));
            let (first_row, end_row) = (queries.start * group, queries.end * group);
            words.extend([first_row, end_row, outer, offset(spans.len()) + own.start, *first_position, *len].map(word));
            around.push(number);
        }
        words.extend(pages);
        // With room to spare, the array seldom moves, and graphs stay valid.
        queue.reserve(&mut self.words, 4 * words.len().next_power_of_two())?;
        queue.upload_words(&mut self.words, &words)
    }

    /// Fills `out`, which has its shape already. With `positions`, a token sees no key after its own.
    pub(super) fn attend(
        &self,
        queue: &mut Queue,
        (qkv, heads): (&Matrix, Heads),
        keys: Keys<'_>,
        positions: Option<Place<'_>>,
        out: &Matrix,
    ) -> Result<()> {
        let Heads { key_value, dim, .. } = heads;
        assert_eq!(self.group, heads.group(), "tiles were cut for these heads");
        let name = if dim <= NARROW_DIM && dim.is_multiple_of(8) { "attend_narrow" } else { "attend_wide" };
        #[rustfmt::skip]
        let values = values![
            &qkv.data, keys.start, &self.words, positions, &out.data, keys.page, keys.head, keys.key, keys.value,
            key_value, self.group, dim, (dim as f32).sqrt().recip(),
        ];
        queue.launch(queue.kernel(name, dim), self.count * key_value * WARP, values)
    }
}

fn word(number: usize) -> u32 {
    number as u32
}

/// Each tile's rows, and the last span that starts before their end. One warp reads all of a tile's pages in turn, so
/// a tile ends early where the spans that start in it would pass `most_pages`.
fn cut(spans: &[&Span], rows: usize, group: usize, most_pages: usize) -> Vec<(Range<usize>, usize)> {
    let (mut tiles, mut first, mut next) = (Vec::new(), 0, 0);
    while first < rows {
        let (mut end, mut pages) = (rows.min(first + TILE_ROWS), 0);
        while let Some(span) = spans.get(next).filter(|span| span.queries.start * group < end) {
            let start = span.queries.start * group;
            pages += if start > first { span.pages.len() } else { 0 };
            // Spans that start together stay together.
            if pages > most_pages && spans[next - 1].queries.start < span.queries.start {
                end = start;
            } else {
                next += 1;
            }
        }
        tiles.push((first..end, next - 1));
        first = end;
    }
    tiles
}
