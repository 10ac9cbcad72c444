//! Merges sorted runs of rows, on all cores.
//!
//! The caller's thread only cuts: it finds a key such that the rows up to it, in all the runs together, make about one
//! batch. Another thread puts those in order. Among equal keys, the rows of the earlier run come first.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, BinaryArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take};
use arrow::row::RowConverter;

use super::Rows;
use super::ranking::rank;
use super::spill::{owned, without_spare_text};
use crate::Result;
use crate::dataset::stage::new_batch;
use crate::engine::row_widths;
use crate::io::try_map_in_order;

/// The columns that rows are sorted by.
pub(super) struct Keys {
    pub(super) columns: Vec<usize>,
    pub(super) converter: RowConverter,
}

/// A batch with each row's keys as bytes that compare as the rows should.
pub(super) struct Keyed {
    pub(super) batch: RecordBatch,
    keys: BinaryArray,
    /// Zero, then the bytes of the rows up to each.
    ends: Vec<u64>,
}

impl Keyed {
    /// In bytes.
    pub(super) fn size(&self) -> usize {
        self.batch.get_array_memory_size() + self.keys.get_array_memory_size() + size_of_val(&self.ends[..])
    }
}

impl Keys {
    pub(super) fn encode(&self, batch: RecordBatch) -> Result<Keyed> {
        let (mut ends, mut end) = (vec![0], 0);
        ends.extend(row_widths(&batch).into_iter().map(|width| {
            end += u64::from(width);
            end
        }));
        Ok(Keyed { keys: self.of(&batch)?, batch, ends })
    }

    fn of(&self, batch: &RecordBatch) -> Result<BinaryArray> {
        let columns = Vec::from_iter(self.columns.iter().map(|&column| Arc::clone(batch.column(column))));
        Ok(self.converter.convert_columns(&columns)?.try_into_binary()?)
    }

    /// The first `fetch` rows of one or more batches, in order. Copying them together first is quick, and brings them
    /// into the cache.
    pub(super) fn sorted(&self, batches: &[RecordBatch], fetch: usize) -> Result<RecordBatch> {
        let batch = concat_batches(batches[0].schema_ref(), batches)?;
        let keys = self.of(&batch)?;
        if keys.iter().is_sorted() {
            return owned(&batch.slice(0, fetch.min(batch.num_rows())));
        }
        let order = UInt32Array::from(rank(&keys, fetch));
        let columns = batch.columns().iter().map(|column| take(column, &order, None).map(without_spare_text));
        new_batch(batch.schema_ref(), columns.collect::<Result<_, _>>()?, order.len())
    }
}

/// The unread part of a sorted run.
pub(super) struct Run {
    current: Keyed,
    row: usize,
    /// The batches that follow, if any may.
    rest: Option<Rows>,
}

impl Run {
    pub(super) fn new(first: Keyed, rest: Option<Rows>) -> Self {
        Self { current: first, row: 0, rest }
    }

    fn key(&self, row: usize) -> &[u8] {
        self.current.keys.value(row)
    }

    fn len(&self) -> usize {
        self.current.batch.num_rows()
    }

    /// Of the unread rows before `end`.
    fn bytes_until(&self, end: usize) -> usize {
        (self.current.ends[end] - self.current.ends[self.row]) as usize
    }

    /// The row that lies `bytes` ahead or ends the batch, and so bounds a cut. None if the run ends before it.
    fn horizon(&self, bytes: usize) -> Option<usize> {
        let row = self.end_of(|row| self.bytes_until(row + 1) < bytes);
        (row < self.len() || self.rest.is_some()).then(|| row.min(self.len() - 1))
    }

    /// The end of the unread rows that pass a test. It gallops, since most cuts take few rows from a run.
    fn end_of(&self, passes: impl Fn(usize) -> bool) -> usize {
        let (mut end, mut step, mut is_growing) = (self.row, 1, true);
        while step > 0 {
            let advances = end + step <= self.len() && passes(end + step - 1);
            end += if advances { step } else { 0 };
            is_growing &= advances;
            step = if is_growing { 2 * step } else { step / 2 };
        }
        end
    }
}

/// The first `fetch` rows of all the runs, in batches of about `batch_bytes`.
pub(super) fn merge(runs: Vec<Run>, keys: &Arc<Keys>, fetch: usize, batch_bytes: usize) -> Rows {
    let reach = batch_bytes / runs.len().max(1) + 1;
    let mut cutter = Cutter { runs, keys: Arc::clone(keys), left: fetch, batch_bytes, reach };
    let cuts = std::iter::from_fn(move || cutter.next_cut().transpose());
    let keys = Arc::clone(keys);
    Box::new(try_map_in_order(cuts, move |(slices, fetch)| match &slices[..] {
        [only] => owned(&only.slice(0, fetch)),
        _ => keys.sorted(&slices, fetch),
    }))
}

struct Cutter {
    runs: Vec<Run>,
    keys: Arc<Keys>,
    /// How many more rows are wanted.
    left: usize,
    batch_bytes: usize,
    /// The most bytes that a cut takes from one run. It adapts to how far the runs overlap.
    reach: usize,
}

impl Cutter {
    /// The slices that hold the next rows, and how many of their rows are wanted.
    fn next_cut(&mut self) -> Result<Option<(Vec<RecordBatch>, usize)>> {
        for run in &mut self.runs {
            while run.row == run.len()
                && let Some(batch) = run.rest.as_mut().and_then(Iterator::next)
            {
                *run = Run::new(self.keys.encode(batch?)?, run.rest.take());
            }
        }
        self.runs.retain(|run| run.row < run.len());
        if self.runs.is_empty() || self.left == 0 {
            return Ok(None);
        }
        let ends = loop {
            let ends = self.ends();
            let bytes: usize = self.runs.iter().zip(&ends).map(|(run, &end)| run.bytes_until(end)).sum();
            if bytes > self.batch_bytes * 3 / 2 && self.reach > 1 {
                self.reach /= 2;
                continue;
            }
            if bytes < self.batch_bytes / 2 {
                self.reach = (2 * self.reach).min(self.batch_bytes).max(1);
            }
            break ends;
        };
        let taken = self.runs.iter_mut().zip(ends).filter(|(run, end)| run.row < *end);
        let slices = Vec::from_iter(taken.map(|(run, end)| {
            let start = std::mem::replace(&mut run.row, end);
            run.current.batch.slice(start, end - start)
        }));
        let wanted = self.left.min(slices.iter().map(RecordBatch::num_rows).sum());
        self.left -= wanted;
        Ok(Some((slices, wanted)))
    }

    /// For each run, the end of its rows that come no later than the first of the runs' horizons.
    fn ends(&self) -> Vec<usize> {
        let horizons = self.runs.iter().enumerate().filter_map(|(index, run)| {
            let row = run.horizon(self.reach)?;
            Some((run.key(row), index, row))
        });
        let Some((bound, first, row)) = horizons.min() else { return self.runs.iter().map(Run::len).collect() };
        let end = |(index, run): (usize, &Run)| match index.cmp(&first) {
            Ordering::Less => run.end_of(|row| run.key(row) <= bound),
            Ordering::Equal => row + 1,
            Ordering::Greater => run.end_of(|row| run.key(row) < bound),
        };
        self.runs.iter().enumerate().map(end).collect()
    }
}
