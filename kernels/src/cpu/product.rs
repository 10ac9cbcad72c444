//! The matrix product behind linear layers and convolutions: blocked for the cache, and shared out among threads.
//!
//! Rows of the left-hand side are read in place through a list of offsets, which is how a convolution needs no im2col
//! copy. Finished tiles go to a callback while they are still in the first-level cache. Each sum adds its terms in the
//! same order whatever the other rows are.

use std::array::from_fn;
use std::cell::RefCell;
use std::ops::Range;

use half::bf16;

use super::buffer::Buffer;
use super::pack::Packed;
use super::simd::{Lanes, prefetch, vectorized};
use super::team::{Team, share};
use super::tile::{Ahead, Format, Operands, TILE_ROWS, Tile, Widened, with_const};

/// The most words of a panel in use at once. They and the next as many stay in the second-level cache.
const BLOCK_WORDS: usize = 768;
/// The most rows that meet one block of weights before the next is read.
const BLOCK_ROWS: usize = 384;
/// Weights up to this size stay in the second-level cache, so few rows at a time can meet all of them.
const RESIDENT_BYTES: usize = 384 << 10;
const RESIDENT_ROWS: usize = 48;
/// From this many tiles on, it is faster for the first to keep the weights that it widens than for each to widen them.
const WIDEN_ONCE_TILES: usize = 4;

thread_local! {
    /// A block's rows × one panel of sums, and a block of widened weights.
    static SCRATCH: RefCell<[Buffer; 2]> = RefCell::default();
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

/// Where a product's tiles go.
#[derive(Clone, Copy)]
pub(super) struct Sink<'a> {
    /// Receives each tile once, on any thread.
    pub(super) take: &'a (dyn Fn(Finished<'_>) + Sync),
    /// The addresses of the matrices that `take` touches, whose lines are fetched while a tile is computed.
    pub(super) touched: &'a [usize],
    /// The bytes in a row of those matrices.
    pub(super) row_bytes: usize,
    /// The bytes of a row that belong to one panel.
    pub(super) panel_bytes: usize,
}

impl Sink<'_> {
    #[inline(always)]
    fn expect(&self, rows: Range<usize>, panel: usize) {
        for &matrix in self.touched {
            for row in rows.clone() {
                for line in (0..self.panel_bytes).step_by(64) {
                    prefetch(std::ptr::without_provenance(
                        matrix + row * self.row_bytes + panel * self.panel_bytes + line,
                    ));
                }
            }
        }
    }
}

pub(super) fn multiply<S: Lanes>(s: S, team: &mut Team, rows: Rows<'_>, weights: &Packed, sink: Sink<'_>) {
    let product = Product::new(s, team.threads(), rows, weights);
    let units = product.blocks * product.panels * product.tiles;
    team.split(units, weights.depth() * S::PANEL / 4, |units| {
        SCRATCH.with_borrow_mut(|[sums, widened]| {
            let sums = sums.reserve(product.tiles * TILE_ROWS * S::PANEL);
            match weights.format {
                Format::F32 => product.run::<f32>(units, sums, widened, sink),
                Format::Widened => product.run::<Widened<false>>(units, sums, widened, sink),
                Format::Bf16 => product.run::<bf16>(units, sums, widened, sink),
                Format::Int8 => product.run::<u8>(units, sums, widened, sink),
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
        // These checks make every read of `Self::sized_tile` sound.
        let reach = (rows.groups * segments - 1) * rows.segment_pitch + words * weights.format.left_bytes();
        assert!(rows.starts.iter().max().is_none_or(|last| last + reach <= rows.bytes.len()));
        assert!(panels % rows.groups == 0 && panels * S::PANEL * weights.depth() <= weights.words.view::<u32>().len());

        let block_words = BLOCK_WORDS * 4 / weights.format.left_bytes();
        let depths = if weights.depth() <= block_words {
            vec![Depth { segments: 0..segments, words: 0..words }]
        } else {
            let pieces = words.div_ceil(block_words);
            let piece =
                |i: usize| Depth { segments: i / pieces..i / pieces + 1, words: share(words, pieces, i % pieces) };
            (0..segments * pieces).map(piece).collect()
        };
        let blocks = if panels * S::PANEL * weights.depth() * 4 <= RESIDENT_BYTES {
            count.div_ceil(RESIDENT_ROWS)
        } else if count >= threads * BLOCK_ROWS / 4 {
            // Each thread keeps to rows of its own, which stay in its cache from one op to the next.
            count.div_ceil(BLOCK_ROWS).next_multiple_of(threads)
        } else {
            count.div_ceil(BLOCK_ROWS)
        };
        // Products of bytes in three instructions need more spare registers than sixteen leave to a whole tile.
        let cramped = weights.format == Format::Int8 && !S::HAS_VNNI && S::TILE_VECTORS == 2;
        let tiles = count.div_ceil(blocks.max(1) * if cramped { 4 } else { TILE_ROWS });
        Self { s, rows, weights, blocks, panels, tiles, depths }
    }

    fn run<F: Operands>(&self, units: Range<usize>, sums: &mut [f32], widened: &mut Buffer, sink: Sink<'_>) {
        // The first tiles have a row more than the others.
        let (count, all_tiles) = (self.rows.starts.len(), self.blocks * self.tiles);
        let (least, taller) = (count / all_tiles, count % all_tiles);
        for pass in units.start / self.tiles..units.end.div_ceil(self.tiles) {
            let (block, panel, first) = (pass / self.panels, pass % self.panels, pass * self.tiles);
            let tiles = units.start.max(first) - first..(units.end - first).min(self.tiles);
            for piece in 0..self.depths.len() {
                let (part, mut ahead) = self.part::<F>(panel, piece, tiles.len());
                for tile in tiles.clone() {
                    let number = block * self.tiles + tile;
                    let (first_row, rows) = (number * least + number.min(taller), least + usize::from(number < taller));
                    // Unless they wait for another piece, all tiles can use the same hot memory.
                    let slot = if self.depths.len() == 1 { 0 } else { tile * TILE_ROWS * S::PANEL };
                    let sums = &mut sums[slot..][..rows * S::PANEL];
                    if part.finishes {
                        sink.expect(first_row..first_row + rows, panel);
                    }
                    if const { !matches!(F::FORMAT, Format::Widened) } || tiles.len() < WIDEN_ONCE_TILES {
                        self.tile::<F>(&part, first_row, &mut ahead, sums);
                    } else if tile == tiles.start {
                        ahead.widened = widened.reserve::<f32>(2 * part.weights.len()).as_mut_ptr();
                        self.tile::<Widened<true>>(&part, first_row, &mut ahead, sums);
                        ahead.step = ahead.step.div_ceil(2);
                    } else {
                        let weights = &widened.view()[..2 * part.weights.len()];
                        self.tile::<f32>(&Part { weights, words: 2 * part.words, ..part }, first_row, &mut ahead, sums);
                    }
                    if part.finishes {
                        (sink.take)(Finished { first_row, first_column: panel * S::PANEL, sums });
                    }
                }
            }
        }
    }

    /// One piece of a panel, and a fetch of the weights that follow it, paced to last for `tiles` tiles.
    fn part<F: Operands>(&self, panel: usize, piece: usize, tiles: usize) -> (Part<'a>, Ahead) {
        let (Depth { segments, words }, packed) = (&self.depths[piece], self.weights);
        let first = panel * packed.depth() + segments.start * packed.segment_words + words.start;
        let weights = &packed.words.view::<f32>()[first * S::PANEL..][..segments.len() * words.len() * S::PANEL];
        let first_segment = panel * self.rows.groups / self.panels * packed.segments + segments.start;
        let part = Part {
            panel,
            offset: first_segment * self.rows.segment_pitch + words.start * F::FORMAT.left_bytes(),
            segments: segments.len(),
            words: words.len(),
            weights,
            resumes: piece > 0,
            finishes: piece + 1 == self.depths.len(),
        };
        let ahead = if tiles > 1 {
            Ahead::fetch(weights.as_ptr_range().end, (S::PANEL * 4).div_ceil(tiles).min(64))
        } else {
            // A lone tile waits on memory. Touching the next page early starts the hardware's own prefetcher there.
            Ahead::fetch(weights.as_ptr().wrapping_add(1024), S::PANEL * 4)
        };
        (part, ahead)
    }

    /// Adds `part` to the tile that `sums` holds.
    #[inline(always)]
    fn tile<F: Operands>(&self, part: &Part<'_>, first_row: usize, ahead: &mut Ahead, sums: &mut [f32]) {
        with_const!(R = sums.len() / S::PANEL, [1 2 3 4 5 6], if const { S::TILE_VECTORS == 4 } {
            vectorized!(self.s, self.sized_tile::<F, R, 4>(part, first_row, ahead, sums));
        } else {
            vectorized!(self.s, self.sized_tile::<F, R, 2>(part, first_row, ahead, sums));
        });
    }

    #[inline(always)]
    fn sized_tile<F: Operands, const R: usize, const V: usize>(
        &self,
        part: &Part<'_>,
        first_row: usize,
        ahead: &mut Ahead,
        sums: &mut [f32],
    ) {
        let Self { s, rows, weights, .. } = *self;
        let starts = &rows.starts[first_row..][..R];
        let mut tile = if part.resumes { Tile::<S, R, V>::load(s, sums, S::PANEL) } else { Tile::zero(s) };
        let mut local = *ahead;
        for segment in 0..part.segments {
            let left = rows.bytes.as_ptr().wrapping_add(part.offset + segment * rows.segment_pitch);
            let right = part.weights.as_ptr().wrapping_add(segment * part.words * S::PANEL);
            let (left, right) =
                (from_fn(|r| left.wrapping_add(starts[r])), from_fn(|v| right.wrapping_add(v * S::LANES)));
            // SAFETY: `new` checked each row's reach, `part.weights` holds these words, and `run` made room for any
            // that are kept.
            unsafe { tile.accumulate::<F>(s, left, right, S::PANEL, part.words, &mut local) };
        }
        *ahead = local;
        if !part.finishes {
            return tile.store(s, sums, S::PANEL);
        }
        let panel = |values: &'a [f32]| &values[part.panel * S::PANEL..][..S::PANEL];
        let (bias, units, totals) = (panel(&weights.bias), panel(&weights.scales), panel(&weights.sums));
        let scales = if F::FORMAT == Format::Int8 { &rows.scales[first_row..][..R] } else { &[] };
        let sums = &mut sums[..R * S::PANEL];
        for v in 0..V {
            let at = v * S::LANES;
            let (bias, unit, total) = (s.load(&bias[at..]), s.load(&units[at..]), s.load(&totals[at..]));
            for r in 0..R {
                let value = if F::FORMAT == Format::Int8 {
                    let offset = s.mul_add(s.splat(scales[r].lowest), total, bias);
                    s.mul_add(s.mul(s.int_to_float(tile.0[r][v]), unit), s.splat(scales[r].step), offset)
                } else {
                    s.add(tile.0[r][v], bias)
                };
                s.store(&mut sums[r * S::PANEL + at..], value);
            }
        }
    }
}

/// One piece of a panel's depth, as a tile sees it.
#[derive(Clone, Copy)]
struct Part<'a> {
    panel: usize,
    /// The bytes from a row's start to this piece.
    offset: usize,
    segments: usize,
    /// The words of each segment.
    words: usize,
    /// Segments × words × one panel.
    weights: &'a [f32],
    /// Whether earlier pieces have left sums.
    resumes: bool,
    /// Whether this is the last piece.
    finishes: bool,
}
