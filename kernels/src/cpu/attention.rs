//! Attention over pages, with no matrix of scores in memory.
//!
//! A task is a block of tokens and one key head. It visits each span that its tokens attend to, and keeps a running
//! softmax for each query. Queries that share a span meet its keys as the rows of one product, so a shared prefix is
//! read once for a tile of queries and costs arithmetic rather than memory traffic.

use std::cell::RefCell;
use std::f32::consts::LOG2_E;
use std::ops::Range;

use super::Matrix;
use super::buffer::{Buffer, Disjoint};
use super::cache::{Cache, page_len, value_width};
use super::simd::{Lanes, MAX_LANES, exp2, prefetch, rough_exp2, vectorized};
use super::team::Team;
use super::tile::{Ahead, Float, TILE_ROWS, Tile, with_const};
use crate::{Heads, PAGE_TOKENS, Span, Step};

/// The tokens in a task.
const BLOCK_TOKENS: usize = 4 * TILE_ROWS;
/// The keys that a tile of queries meets between two updates of its softmax.
const CHUNK_KEYS: usize = 20 * PAGE_TOKENS;

/// `MASK[MAX_LANES - n..]` hides all lanes but the first `n`.
const MASK: [[f32; MAX_LANES]; 2] = [[0.0; MAX_LANES], [f32::NEG_INFINITY; MAX_LANES]];

thread_local! {
    static SCRATCH: RefCell<[Buffer; 7]> = RefCell::default();
}

pub(super) fn attend<S: Lanes, E: Float>(
    s: S,
    team: &mut Team,
    qkv: &Matrix,
    heads: Heads,
    step: &Step,
    cache: &Cache,
    out: &mut Matrix,
) {
    let (blocks, width) = (qkv.rows.div_ceil(BLOCK_TOKENS), heads.query * heads.dim);
    let out = out.reshape(qkv.rows, width);
    let (out_address, out) = (out.as_ptr().addr(), Disjoint::new(out));

    team.run(heads.key_value * blocks, &|number| {
        let (head, first) = (number / blocks, number % blocks * BLOCK_TOKENS);
        let tokens = first..qkv.rows.min(first + BLOCK_TOKENS);
        let (rows, columns) = (tokens.len() * heads.group(), heads.group() * heads.dim);
        let all_queries = qkv.values().as_ptr();
        // One head's part of a row lies too far from the next row's for the hardware to foresee. So this task's
        // results and the next one's queries are fetched now.
        for token in tokens.clone() {
            for column in (head * columns..(head + 1) * columns).step_by(16) {
                prefetch(std::ptr::without_provenance(out_address + 4 * (token * width + column)));
                prefetch(all_queries.wrapping_add((token + BLOCK_TOKENS) * qkv.width + column).cast());
            }
        }
        SCRATCH.with_borrow_mut(|[queries, positions, sums, highest, totals, scores, weights]| {
            let pages = &cache.values.view::<E>()[head * page_len(heads)..];
            let spans = step.spans.iter().filter(|span| span.queries.start < tokens.end && span.queries.end > first);
            // Pages that few queries read come from far away, so they are fetched while shared ones are multiplied.
            let mut own = spans.clone().filter(|span| span.queries.len() <= 2).map(|span| span.pages.clone());
            let upcoming = own.next().map(|first| first.start..own.next_back().unwrap_or(first).end);
            let mut task = Task {
                s,
                heads,
                group: heads.group(),
                pages,
                queries: queries.reserve(rows * heads.dim),
                positions: positions.reserve(rows),
                sums: sums.reserve(rows * value_width(heads)),
                highest: highest.reserve(rows),
                totals: totals.reserve(rows * S::LANES),
                scores: scores.reserve(TILE_ROWS * CHUNK_KEYS),
                weights: weights.reserve(TILE_ROWS * CHUNK_KEYS),
                ahead: Ahead::fetch(pages.as_ptr(), 0),
                fetched: pages.as_ptr().cast(),
                upcoming: step.pages.get(upcoming.unwrap_or_default()).unwrap_or_default(),
            };
            vectorized!(s, {
                task.begin(qkv, step, head, tokens.clone());
                for span in spans {
                    task.visit(step, span, tokens.clone());
                }
                for (i, token) in tokens.clone().enumerate() {
                    // SAFETY: these heads of this token belong to this task alone.
                    task.end(i, unsafe { out.part(token * width + head * columns, columns) });
                }
            });
        });
    });
}

/// The running softmax of a task's queries. A row is one query head of one token.
struct Task<'a, S, E> {
    s: S,
    heads: Heads,
    group: usize,
    /// The cache, from the key head's part of the first page on.
    pages: &'a [E],
    /// Scaled so that scores are powers of two.
    queries: &'a mut [E],
    positions: &'a mut [u32],
    /// The weighted sum of each row's values.
    sums: &'a mut [f32],
    /// Each row's highest score, which its weights are relative to.
    highest: &'a mut [f32],
    /// A vector for each row, whose lanes add up to the sum of its weights.
    totals: &'a mut [f32],
    /// A tile's rows × `CHUNK_KEYS`.
    scores: &'a mut [f32],
    weights: &'a mut [E],
    ahead: Ahead,
    /// The end of the page that `ahead` is in.
    fetched: *const u8,
    /// The pages to fetch after that one.
    upcoming: &'a [u32],
}

impl<S: Lanes, E: Float> Task<'_, S, E> {
    #[inline(always)]
    fn begin(&mut self, qkv: &Matrix, step: &Step, head: usize, tokens: Range<usize>) {
        let (columns, scale) = (self.heads.group() * self.heads.dim, LOG2_E / (self.heads.dim as f32).sqrt());
        let rows = self.queries.chunks_exact_mut(columns).zip(self.positions.chunks_exact_mut(self.heads.group()));
        for (token, (queries, positions)) in tokens.zip(rows) {
            positions.fill(step.positions[token]);
            self.s.convert(&qkv.values()[token * qkv.width + head * columns..][..columns], scale, 0.0, queries);
        }
        self.sums.fill(0.0);
        self.totals.fill(0.0);
        self.highest.fill(f32::MIN);
    }

    /// Writes the result of the task's `i`th token.
    #[inline(always)]
    fn end(&self, i: usize, out: &mut [f32]) {
        let Self { s, heads, .. } = *self;
        for (row, out) in (i * heads.group()..).zip(out.chunks_exact_mut(heads.dim)) {
            let total = s.sum(s.load(&self.totals[row * S::LANES..]));
            s.convert(&self.sums[row * value_width(heads)..][..heads.dim], total.recip(), 0.0, out);
        }
    }

    #[inline(always)]
    fn visit(&mut self, step: &Step, span: &Span, tokens: Range<usize>) {
        let Self { s, group, .. } = *self;
        let first = (span.queries.start.max(tokens.start) - tokens.start) * group;
        let rows = (span.queries.end.min(tokens.end) - tokens.start) * group - first;

        for (chunk, pages) in step.pages[span.pages.clone()].chunks(CHUNK_KEYS / PAGE_TOKENS).enumerate() {
            for tile in (0..rows).step_by(TILE_ROWS).map(|row| row..rows.min(row + TILE_ROWS)) {
                let mut visible = [0; TILE_ROWS];
                for (visible, row) in visible.iter_mut().zip(first + tile.start..first + tile.end) {
                    let seen = self.positions[row] as usize + 1 - span.first_position;
                    *visible = seen.min(span.len).saturating_sub(chunk * CHUNK_KEYS).min(CHUNK_KEYS);
                }
                with_const!(R = tile.len(), [1 2 3 4 5 6], vectorized!(s, self.tile::<R>(first + tile.start, pages, visible)));
            }
        }
    }

    /// Adds to `R` rows the keys of `pages` that each can see.
    #[inline(always)]
    fn tile<const R: usize>(&mut self, first: usize, pages: &[u32], visible: [usize; TILE_ROWS]) {
        let keys = visible.into_iter().max().unwrap_or(0);
        if keys == 0 {
            return;
        }
        let vectors = keys.div_ceil(S::LANES);
        let mut start = 0;
        while start < vectors {
            // A tile of one vector cannot hide the latency of its sums, so none is left for last.
            let left = vectors - start;
            let count = if left == S::TILE_VECTORS + 1 { left.div_ceil(2) } else { left.min(S::TILE_VECTORS) };
            with_const!(V = count, [1 2 3 4], if const { V <= S::TILE_VECTORS } {
                           self.score::<R, V>(first, pages, start);
            });
            start += count;
        }
        let factors = self.weigh::<R>(first, visible, vectors);
        let vectors = self.heads.dim.div_ceil(S::LANES);
        for start in (0..vectors).step_by(S::TILE_VECTORS) {
            with_const!(V = S::TILE_VECTORS.min(vectors - start), [1 2 3 4], if const { V <= S::TILE_VECTORS } {
                self.gather::<R, V>(first, pages, keys, start * S::LANES, &factors);
            });
        }
    }

    /// One page's keys and values.
    #[inline(always)]
    fn page(&self, page: u32) -> (*const f32, *const f32) {
        let len = page_len(self.heads);
        let (keys, values) =
            self.pages[page as usize * self.heads.key_value * len..][..len].split_at(PAGE_TOKENS * self.heads.dim);
        (keys.as_ptr().cast(), values.as_ptr().cast())
    }

    /// The fetch to go with the next few words, which moves to the next page when it has finished one.
    #[inline(always)]
    fn fetch(&mut self) -> Ahead {
        if self.ahead.address >= self.fetched {
            self.ahead.step = 0;
            if let Some(&page) = self.upcoming.split_off_first() {
                self.ahead = Ahead::fetch(self.page(page).0, 64);
                self.fetched = self.ahead.address.wrapping_add(page_len(self.heads) * size_of::<E>());
            }
        }
        self.ahead
    }

    /// Scores `V` vectors of keys, from the vector `start` on.
    #[inline(always)]
    fn score<const R: usize, const V: usize>(&mut self, first: usize, pages: &[u32], start: usize) {
        let (s, dim) = (self.s, self.heads.dim);
        let queries = self.queries[first * dim..][..R * dim].as_ptr();
        let left = std::array::from_fn(|r| queries.wrapping_add(r * dim).cast());
        let mut right = [std::ptr::null(); V];
        for (right, key) in right.iter_mut().zip((start * S::LANES..).step_by(S::LANES)) {
            *right = self.page(pages[key / PAGE_TOKENS]).0.wrapping_add(key % PAGE_TOKENS);
        }
        let (mut tile, mut ahead) = (Tile::<S, R, V>::zero(s), self.fetch());
        // SAFETY: a query is `dim` values, and a page's keys are that many values for each of `PAGE_TOKENS` tokens.
        unsafe { tile.accumulate::<E>(s, left, right, PAGE_TOKENS, dim / E::FORMAT.per_word(), &mut ahead) };
        self.ahead = ahead;
        tile.store(s, &mut self.scores[start * S::LANES..], CHUNK_KEYS);
    }

    /// Turns the tile's scores into weights, and returns the factor that each row's earlier sums shrink by.
    ///
    /// The rows advance together, so that their chains of dependent steps overlap.
    #[inline(always)]
    fn weigh<const R: usize>(&mut self, first: usize, visible: [usize; TILE_ROWS], vectors: usize) -> [S::V; R] {
        let (s, keys) = (self.s, (vectors * S::LANES).min(CHUNK_KEYS));
        let scores = &mut self.scores.as_chunks_mut::<CHUNK_KEYS>().0[..R];
        let weights = &mut self.weights.as_chunks_mut::<CHUNK_KEYS>().0[..R];
        let (before, totals) = (&mut self.highest[first..][..R], &mut self.totals[first * S::LANES..][..R * S::LANES]);
        let (mut highest, mut factors, mut sums) = ([s.zero(); R], [s.zero(); R], [s.zero(); R]);
        for r in 0..R {
            for vector in visible[r] / S::LANES..vectors {
                let mask = &MASK.as_flattened()[MAX_LANES - visible[r].saturating_sub(vector * S::LANES)..];
                let scores = &mut scores[r][vector * S::LANES..][..S::LANES];
                s.store(scores, s.add(s.load(scores), s.load(mask)));
            }
            highest[r] = s.splat(before[r]);
        }
        for at in (0..keys / S::LANES).map(|vector| vector * S::LANES) {
            for r in 0..R {
                highest[r] = s.max(highest[r], s.load(&scores[r][at..][..S::LANES]));
            }
        }
        for r in 0..R {
            let largest = s.largest(highest[r]);
            factors[r] = exp2(s, s.splat(before[r] - largest));
            (before[r], highest[r]) = (largest, s.splat(largest));
            sums[r] = s.mul(s.load(&totals[r * S::LANES..]), factors[r]);
        }
        for at in (0..keys / S::LANES).map(|vector| vector * S::LANES) {
            for r in 0..R {
                let exponent = s.sub(s.load(&scores[r][at..][..S::LANES]), highest[r]);
                let weight = if size_of::<E>() == 2 { rough_exp2(s, exponent) } else { exp2(s, exponent) };
                sums[r] = s.add(sums[r], weight);
                s.store(&mut weights[r][at..][..S::LANES], weight);
            }
        }
        for r in 0..R {
            s.store(&mut totals[r * S::LANES..], sums[r]);
        }
        factors
    }

    /// Adds the weighted values of `keys` keys to `V` vectors of each row's sums, from `column` on.
    #[inline(always)]
    fn gather<const R: usize, const V: usize>(
        &mut self,
        first: usize,
        pages: &[u32],
        keys: usize,
        column: usize,
        factors: &[S::V; R],
    ) {
        let (s, width) = (self.s, value_width(self.heads));
        assert!(keys <= CHUNK_KEYS && column + V * S::LANES <= width);
        let mut tile = Tile::<S, R, V>::load(s, &self.sums[first * width + column..], width);
        for (sums, &factor) in tile.0.iter_mut().zip(factors) {
            for sum in sums {
                *sum = s.mul(*sum, factor);
            }
        }
        let weights = self.weights[..R * CHUNK_KEYS].as_ptr();
        for (key, &page) in (0..keys).step_by(PAGE_TOKENS).zip(pages) {
            let left = std::array::from_fn(|r| weights.wrapping_add(r * CHUNK_KEYS + key).cast());
            let values = self.page(page).1;
            let right = std::array::from_fn(|v| values.wrapping_add(column + v * S::LANES));
            let words = PAGE_TOKENS.min(keys - key).div_ceil(E::FORMAT.per_word());
            let mut ahead = self.fetch();
            // SAFETY: the assertion keeps these words within a row of weights and within the page's values.
            unsafe { tile.accumulate::<E>(s, left, right, width, words, &mut ahead) };
            self.ahead = ahead;
        }
        tile.store(s, &mut self.sums[first * width + column..], width);
    }
}
