//! Cuts a stream of batches into the pieces that a function is called on.
//!
//! Pieces keep the rows' order, are never empty, and never span two runs of equal keys. It holds less than a piece.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use arrow::array::{ArrayRef, RecordBatch, make_comparator};
use arrow::compute::{SortOptions, concat_batches, partition};

use crate::Result;
use crate::engine::data_bytes;

#[derive(Clone, Debug)]
pub(super) enum Size {
    /// A whole run.
    Run,
    /// This many rows, or what is left of a run.
    Exactly(usize),
    /// A `share` of the rows so far. A short input then still reaches every worker, a long one pays little for each
    /// call, and no worker is left with a long last piece. Rows never wait for a later batch.
    Growing { share: usize, within: RangeInclusive<usize> },
    /// For about so many `rows`, which come quickly. Pieces grow with each round of the workers, and shrink towards the
    /// end so that all finish together. A piece waits for later batches until it has `most_bytes`.
    Planned { rows: usize, workers: usize, within: RangeInclusive<usize>, most_bytes: usize },
}

pub(super) struct Cutter {
    size: Size,
    keys: Vec<usize>,
    /// The keys of the last row so far.
    last: Option<Vec<ArrayRef>>,
    held: Vec<RecordBatch>,
    held_rows: usize,
    held_bytes: usize,
    cut_rows: usize,
}

impl Cutter {
    pub(super) fn new(size: Size, keys: Vec<usize>) -> Self {
        Self { size, keys, last: None, held: Vec::new(), held_rows: 0, held_bytes: 0, cut_rows: 0 }
    }

    /// The pieces that `batch` completes.
    pub(super) fn push(&mut self, batch: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let mut pieces = Vec::new();
        if batch.num_rows() == 0 {
            return Ok(pieces);
        }
        let keys: Vec<_> = self.keys.iter().map(|&key| batch.column(key).clone()).collect();
        let runs = if keys.is_empty() { Vec::from_iter(Some(0..batch.num_rows())) } else { partition(&keys)?.ranges() };
        let (continues, row_bytes) = (self.continues(&keys)?, data_bytes(batch).div_ceil(batch.num_rows()));
        for mut run in runs {
            if run.start > 0 || !continues {
                pieces.extend(self.finish()?);
            }
            while !run.is_empty() {
                let wanted = match &self.size {
                    Size::Run => usize::MAX,
                    Size::Exactly(rows) => rows - self.held_rows,
                    Size::Growing { share, within } => {
                        let most = (self.cut_rows / share).clamp(*within.start(), *within.end());
                        run.len().div_ceil(run.len().div_ceil(most))
                    }
                    Size::Planned { rows, workers, within, .. } => {
                        let for_the_end = rows.saturating_sub(self.cut_rows).max(rows / 16) / (2 * workers);
                        let size = (self.cut_rows / workers).min(for_the_end);
                        size.clamp(*within.start(), *within.end()) - self.held_rows
                    }
                };
                let rows = wanted.min(run.len());
                self.held.push(batch.slice(run.start, rows));
                self.held_rows += rows;
                self.held_bytes += rows * row_bytes;
                run.start += rows;
                let is_full = matches!(self.size, Size::Planned { most_bytes, .. } if self.held_bytes >= most_bytes);
                if rows == wanted || is_full {
                    pieces.extend(self.finish()?);
                }
            }
        }
        self.last = Some(keys.iter().map(|key| key.slice(key.len() - 1, 1)).collect());
        Ok(pieces)
    }

    /// What is held, as a piece.
    pub(super) fn finish(&mut self) -> Result<Option<RecordBatch>> {
        self.cut_rows += std::mem::take(&mut self.held_rows);
        self.held_bytes = 0;
        let mut held = std::mem::take(&mut self.held);
        Ok(if held.len() > 1 { Some(concat_batches(held[0].schema_ref(), &held)?) } else { held.pop() })
    }

    /// Whether the first row of `keys` belongs to the last run.
    fn continues(&self, keys: &[ArrayRef]) -> Result<bool> {
        for (last, key) in self.last.iter().flatten().zip(keys) {
            if make_comparator(last, key, SortOptions::default())?(0, 0) != Ordering::Equal {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{AsArray, Int32Array};
    use arrow::datatypes::Int32Type;
    use rand::prelude::*;

    use super::*;

    fn cut(size: Size, keys: &[Option<i32>], random: &mut StdRng) -> Vec<Vec<Option<i32>>> {
        let all = RecordBatch::try_from_iter([("key", Arc::new(Int32Array::from(keys.to_vec())) as ArrayRef)]).unwrap();
        let (mut cutter, mut pieces, mut start) = (Cutter::new(size, vec![0]), Vec::new(), 0);
        while start < keys.len() {
            let rows = random.random_range(0..9).min(keys.len() - start);
            pieces.extend(cutter.push(&all.slice(start, rows)).unwrap());
            start += rows;
        }
        pieces.extend(cutter.finish().unwrap());
        pieces.iter().map(|piece| piece.column(0).as_primitive::<Int32Type>().iter().collect()).collect()
    }

    #[test]
    fn pieces_follow_the_runs_however_the_rows_arrive() {
        let mut random = StdRng::seed_from_u64(7);
        for rows in 0..60 {
            let mut keys: Vec<_> = (0..rows).map(|_| Some(random.random_range(0..5)).filter(|&key| key > 0)).collect();
            keys.sort();
            let runs = || keys.chunk_by(|a, b| a == b);
            assert_eq!(cut(Size::Run, &keys, &mut random), Vec::from_iter(runs()));
            assert_eq!(cut(Size::Exactly(3), &keys, &mut random), Vec::from_iter(runs().flat_map(|run| run.chunks(3))));

            let grown = cut(Size::Growing { share: 4, within: 1..=5 }, &keys, &mut random);
            assert_eq!(grown.concat(), keys);
            assert!(grown.iter().all(|piece| piece.len() <= 5 && piece.iter().all(|key| *key == piece[0])));

            let (rows, most_bytes) = (random.random_range(0..200), random.random_range(0..40));
            let planned = cut(Size::Planned { rows, workers: 2, within: 1..=5, most_bytes }, &keys, &mut random);
            assert_eq!(planned.concat(), keys);
            assert!(planned.iter().all(|piece| piece.len() <= 5 && piece.iter().all(|key| *key == piece[0])));
        }
    }

    #[test]
    fn planned_pieces_are_few_with_small_ones_at_both_ends_and_none_far_over_its_bytes() {
        let sizes = |most_bytes| {
            let size = Size::Planned { rows: 20_000, workers: 2, within: 32..=65_536, most_bytes };
            Vec::from_iter(cut(size, &[Some(0); 20_000], &mut StdRng::seed_from_u64(7)).iter().map(Vec::len))
        };
        let free = sizes(usize::MAX);
        assert!(free.len() < 30 && free[0] == 32 && free[free.len() - 2] < 400, "{free:?}");
        assert!(sizes(4000).iter().all(|&rows| rows < 1010));
    }
}
