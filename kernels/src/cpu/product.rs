//! The matrix product behind linear layers and convolutions: blocked for the cache, and shared out among threads.
//!
//! Rows of the left-hand side are read in place through a list of offsets, which is how a convolution needs no im2col
//! copy. Finished tiles go to a callback while they are still in the first-level cache. Each sum adds its terms in the
//! same order whatever the other rows are.

use std::cell::RefCell;
use std::ops::Range;

use half::bf16;

use super::buffer::Buffer;
use super::pack::Packed;
use super::simd::{Lanes, vectorized};
use super::team::{Team, share};
use super::tile::{Ahead, Format, Operands, TILE_ROWS, Tile, Widened, with_const};

/// The most bytes of weights in use at once. They and the next as many stay in the second-level cache.
const BLOCK_BYTES: usize = 192 << 10;
/// The most rows that meet one block of weights before the next is read.
const BLOCK_ROWS: usize = 384;

thread_local! {
    /// A block's rows × one panel of sums.
    static SUMS: RefCell<Buffer> = RefCell::default();
}

/// What a row's bytes stand for at int8: `byte * step + lowest`.
#[derive(Clone, Copy, Default)]
pub(super) struct Scale {
    pub(super) step: f32,
    pub(super) lowest: f32,
}

/// The left-hand side of a product, in the format of the weights that it meets.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub(super) bytes: &'a [u8],
    /// Where each row's first segment starts in `bytes`.
    pub(super) starts: &'a [usize],
    /// The bytes from one segment of a row to the next.
    pub(super) segment_pitch: usize,
    /// The product is this many side by side: each takes its share of the panels, and its own segments of each row.
    pub(super) groups: usize,
    /// At int8, one for each row.
    pub(super) scales: &'a [Scale],
}

/// A finished tile, with its bias.
pub(super) struct Finished<'a> {
    pub(super) first_row: usize,
    pub(super) first_column: usize,
    /// Rows × one panel.
    pub(super) sums: &'a [f32],
}

/// Receives each tile of a product once, on any thread.
pub(super) type Sink<'a> = &'a (dyn Fn(Finished<'_>) + Sync);

pub(super) fn multiply<S: Lanes>(s: S, team: &mut Team, rows: Rows<'_>, weights: &Packed, sink: Sink<'_>) {
    let product = Product::new(s, team.threads(), rows, weights);
    let units = product.blocks * product.panels * product.tiles;
    team.split(units, weights.depth() * S::PANEL / 4, |units| {
        SUMS.with_borrow_mut(|sums| {
            let sums = sums.reserve(BLOCK_ROWS * S::PANEL);
            match weights.format {
                Format::F32 => product.run::<f32>(units, sums, sink),
                Format::Widened => product.run::<Widened>(units, sums, sink),
                Format::Bf16 => product.run::<bf16>(units, sums, sink),
                Format::Int8 => product.run::<u8>(units, sums, sink),
            }
        });
    });
}

/// A product cut into blocks of rows × panels × tiles, which threads take in that order.
struct Product<'a, S> {
    s: S,
    rows: Rows<'a>,
    weights: &'a Packed,
    blocks: usize,
    panels: usize,
    /// The tiles in each block.
    tiles: usize,
    /// The pieces that a panel's depth is cut into.
    depths: Vec<Depth>,
}

/// The same words of some segments.
struct Depth {
    segments: Range<usize>,
    words: Range<usize>,
}

impl<'a, S: Lanes> Product<'a, S> {
    fn new(s: S, threads: usize, rows: Rows<'a>, weights: &'a Packed) -> Self {
        let (count, panels) = (rows.starts.len(), weights.outputs.div_ceil(S::PANEL));
        let (segments, words) = (weights.segments, weights.segment_words);
        // These checks make every read of `Self::tile` sound.
        let reach = (rows.groups * segments - 1) * rows.segment_pitch + words * weights.format.left_bytes();
        assert!(rows.starts.iter().max().is_none_or(|last| last + reach <= rows.bytes.len()));
        assert!(panels % rows.groups == 0 && panels * S::PANEL * weights.depth() <= weights.words.view::<u32>().len());

        let block_words = BLOCK_BYTES / 4 / 64;
        let depths = if weights.depth() <= block_words {
            vec![Depth { segments: 0..segments, words: 0..words }]
        } else {
            let pieces = words.div_ceil(block_words);
            let piece =
                |i: usize| Depth { segments: i / pieces..i / pieces + 1, words: share(words, pieces, i % pieces) };
            (0..segments * pieces).map(piece).collect()
        };
        let blocks = if panels * S::PANEL * weights.depth() * 4 <= 2 * BLOCK_BYTES {
            // All the weights stay in the cache, so finish whole rows: activations then stream in order.
            count.div_ceil(TILE_ROWS)
        } else if count >= threads * BLOCK_ROWS / 4 {
            // Each thread keeps to rows of its own, which stay in its cache from one op to the next.
            count.div_ceil(BLOCK_ROWS).next_multiple_of(threads)
        } else {
            count.div_ceil(BLOCK_ROWS)
        };
        let tiles = count.div_ceil(blocks.max(1) * TILE_ROWS);
        Self { s, rows, weights, blocks, panels, tiles, depths }
    }

    fn run<F: Operands>(&self, units: Range<usize>, sums: &mut [f32], sink: Sink<'_>) {
        let (s, all_tiles) = (self.s, self.blocks * self.tiles);
        // The first tiles have a row more than the others.
        let (least, taller) = (self.rows.starts.len() / all_tiles, self.rows.starts.len() % all_tiles);
        let first_pass = units.start / self.tiles;
        let (mut block, mut panel) = (first_pass / self.panels, first_pass % self.panels);
        for pass in first_pass..units.end.div_ceil(self.tiles) {
            let first = pass * self.tiles;
            let tiles = units.start.max(first) - first..(units.end - first).min(self.tiles);
            for (piece, depth) in self.depths.iter().enumerate() {
                let last = piece + 1 == self.depths.len();
                let (words, mut ahead) = self.words(panel, depth, tiles.len());
                for tile in tiles.clone() {
                    let number = block * self.tiles + tile;
                    let (first_row, rows) = (number * least + number.min(taller), least + usize::from(number < taller));
                    // Unless they wait for another piece, all tiles can use the same hot memory.
                    let slot = if self.depths.len() == 1 { 0 } else { tile * TILE_ROWS * S::PANEL };
                    let sums = &mut sums[slot..][..rows * S::PANEL];
                    let part = Part { first_row, panel, depth, words, resumes: piece > 0, finishes: last };
                    with_const!(R = rows, [1 2 3 4 5 6], if const { S::TILE_VECTORS == 4 } {
                        vectorized!(s, self.tile::<F, R, 4>(&part, &mut ahead, sums));
                    } else {
                        vectorized!(s, self.tile::<F, R, 2>(&part, &mut ahead, sums));
                    });
                    if last {
                        sink(Finished { first_row, first_column: panel * S::PANEL, sums });
                    }
                }
            }
            (block, panel) = if panel + 1 == self.panels { (block + 1, 0) } else { (block, panel + 1) };
        }
    }

    /// The weights of one piece of a panel, and a fetch of those that follow, paced to last for `tiles` tiles.
    #[inline(always)]
    fn words(&self, panel: usize, depth: &Depth, tiles: usize) -> (&[f32], Ahead) {
        let first =
            panel * self.weights.depth() + depth.segments.start * self.weights.segment_words + depth.words.start;
        let len = depth.segments.len() * depth.words.len() * S::PANEL;
        let words = &self.weights.words.view::<f32>()[first * S::PANEL..][..len];
        let ahead = if tiles > 1 {
            Ahead { address: words.as_ptr_range().end.cast(), step: (S::PANEL * 4).div_ceil(tiles).min(64) }
        } else {
            Ahead { address: words.as_ptr().cast(), step: 0 }
        };
        (words, ahead)
    }

    #[inline(always)]
    fn tile<F: Operands, const R: usize, const V: usize>(&self, part: &Part<'_>, ahead: &mut Ahead, sums: &mut [f32]) {
        let Self { s, rows, weights, .. } = *self;
        let Part { first_row, panel, depth, .. } = *part;
        let group = if rows.groups == 1 { 0 } else { panel * rows.groups / self.panels };
        let starts = &rows.starts[first_row..][..R];
        let mut tile = if part.resumes { Tile::<S, R, V>::load(s, sums, S::PANEL) } else { Tile::zero(s) };
        let (mut right, mut fetch) = (part.words.as_ptr(), *ahead);
        for segment in depth.segments.clone() {
            let offset = (group * weights.segments + segment) * rows.segment_pitch;
            let left = rows.bytes.as_ptr().wrapping_add(offset + depth.words.start * F::FORMAT.left_bytes());
            let left = std::array::from_fn(|r| left.wrapping_add(starts[r]));
            let columns = std::array::from_fn(|v| right.wrapping_add(v * S::LANES));
            // SAFETY: `new` checked each row's reach, and `part.words` holds these words of these segments.
            unsafe { tile.accumulate::<F>(s, left, columns, S::PANEL, depth.words.len(), &mut fetch) };
            right = right.wrapping_add(depth.words.len() * S::PANEL);
        }
        *ahead = fetch;
        if part.finishes {
            let columns = panel * S::PANEL..(panel + 1) * S::PANEL;
            let bias = &weights.bias[columns.clone()][..S::PANEL];
            if F::FORMAT == Format::Int8 {
                let (units, totals) =
                    (&weights.scales[columns.clone()][..S::PANEL], &weights.sums[columns][..S::PANEL]);
                for (sums, scale) in tile.0.iter_mut().zip(&rows.scales[first_row..][..R]) {
                    for (sum, at) in sums.iter_mut().zip((0..S::PANEL).step_by(S::LANES)) {
                        let offset = s.mul_add(s.splat(scale.lowest), s.load(&totals[at..]), s.load(&bias[at..]));
                        let unit = s.mul(s.splat(scale.step), s.load(&units[at..]));
                        *sum = s.mul_add(s.int_to_float(*sum), unit, offset);
                    }
                }
            } else {
                for sums in &mut tile.0 {
                    for (v, sum) in sums.iter_mut().enumerate() {
                        *sum = s.add(*sum, s.load(&bias[v * S::LANES..]));
                    }
                }
            }
        }
        tile.store(s, sums, S::PANEL);
    }
}

/// One tile's pass over one piece of a panel.
struct Part<'a> {
    first_row: usize,
    panel: usize,
    depth: &'a Depth,
    words: &'a [f32],
    /// Whether earlier pieces have left sums.
    resumes: bool,
    /// Whether this is the last piece.
    finishes: bool,
}
