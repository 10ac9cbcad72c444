//! A stable sort of any number of rows.
//!
//! It gathers batches until its share of the memory is full, sorts them into a run on disk, and at the end merges the
//! runs. It always takes one batch, so it never fails for want of memory, and its own batches are bounded in bytes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave;
use arrow::datatypes::SchemaRef;
use arrow::row::{self, RowConverter, SortField};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::spill::{Spill, data_bytes, owned, reserve, without_spare_text};
use super::{Context, OrderedExec, Rows};
use crate::Result;
use crate::dataset::stage::new_batch;

/// How many runs are merged into one.
const FAN_IN: usize = 48;

/// The size of a batch out, where memory is plentiful.
const BATCH_BYTES: usize = 1 << 20;

pub(super) fn plan(unstable: &SortExec) -> Arc<dyn ExecutionPlan> {
    let (keys, fetch) = (unstable.expr().to_vec(), unstable.fetch());
    let label = format!("StableSort: {}{}", unstable.expr(), fetch.map_or(String::new(), |n| format!(", first {n}")));
    OrderedExec::plan(label, vec![Arc::clone(unstable.input())], unstable.schema(), move |inputs, schema, context| {
        Sorter::new(keys.clone(), schema, context)?.sort(context.read(&inputs[0])?, fetch)
    })
}

pub(super) struct Sorter {
    keys: Arc<Keys>,
    memory: MemoryReservation,
    context: Context,
}

impl Sorter {
    /// Claims its share of the memory at once, so that sorters which are made together share it evenly.
    pub(super) fn new(keys: Vec<PhysicalSortExpr>, schema: SchemaRef, context: &Context) -> Result<Self> {
        let fields = keys.iter().map(|key| Ok(SortField::new_with_options(key.expr.data_type(&schema)?, key.options)));
        let converter = RowConverter::new(fields.collect::<Result<_>>()?)?;
        let keys = Arc::new(Keys { keys, converter, schema });
        Ok(Self { keys, memory: reserve("sort", context), context: context.clone() })
    }

    /// Reads all of `input`, and gives its rows in order, or only the first `fetch` of them.
    pub(super) fn sort(self, input: Rows, fetch: Option<usize>) -> Result<Rows> {
        let fetch = fetch.unwrap_or(usize::MAX);
        let (mut run, mut spills) = (Run::default(), Vec::<(u32, Spill)>::new());
        let mut batch_bytes = BATCH_BYTES;
        for batch in input {
            run.push(self.keys.encode(owned(&batch?)?)?);
            if run.rows / 4 > fetch.max(1 << 14) {
                for batch in std::mem::take(&mut run).sorted(fetch, batch_bytes, &self.keys) {
                    run.push(self.keys.encode(batch?)?);
                }
            }
            if self.memory.try_resize(run.bytes).is_err() {
                // A merge holds a batch of each run, with its keys, and the batches that its next one draws on.
                batch_bytes = batch_bytes.min(run.bytes / FAN_IN / 4);
                spills.push((0, self.spill(std::mem::take(&mut run).sorted(fetch, batch_bytes, &self.keys))?));
                // Runs that have been merged equally often are merged again, so few files are ever open.
                while let Some(first) = spills.len().checked_sub(FAN_IN)
                    && let level = spills[first].0
                    && level == spills[spills.len() - 1].0
                {
                    let merged = self.merge(spills.drain(first..), fetch, batch_bytes)?;
                    spills.push((level + 1, self.spill(merged)?));
                }
            }
        }
        let mut sorted = run.sorted(fetch, batch_bytes, &self.keys);
        if !spills.is_empty() {
            spills.push((0, self.spill(sorted)?));
            sorted = self.merge(spills.into_iter(), fetch, batch_bytes)?;
        }
        let memory = self.memory;
        Ok(Box::new(sorted.inspect(move |_| {
            let _held_until_the_end = &memory;
        })))
    }

    fn spill(&self, rows: Rows) -> Result<Spill> {
        Spill::write(rows, &self.keys.schema, &self.context)
    }

    fn merge(&self, spills: impl Iterator<Item = (u32, Spill)>, fetch: usize, batch_bytes: usize) -> Result<Rows> {
        let keys = Arc::clone(&self.keys);
        let mut merge = Merge { keys, heap: BinaryHeap::new(), runs: Vec::new(), left: fetch, batch_bytes };
        for (index, (_, spill)) in spills.enumerate() {
            let mut rest = spill.read()?;
            let current = rest.next().map(|batch| merge.keys.encode(batch?)).transpose()?;
            merge.heap.extend(current.as_ref().map(|first| Reverse((first.keys.row(0).data().to_vec(), index))));
            merge.runs.push(Cursor { rest, current, row: 0 });
        }
        Ok(Box::new(std::iter::from_fn(move || merge.next_batch().transpose())))
    }
}

struct Keys {
    keys: Vec<PhysicalSortExpr>,
    converter: RowConverter,
    schema: SchemaRef,
}

/// A batch with each row's keys as bytes that compare as the rows should.
struct Keyed {
    batch: RecordBatch,
    keys: row::Rows,
    /// The size of an average row.
    row_bytes: usize,
}

impl Keys {
    fn encode(&self, batch: RecordBatch) -> Result<Keyed> {
        let columns = self.keys.iter().map(|key| key.expr.evaluate(&batch)?.into_array(batch.num_rows()));
        let keys = self.converter.convert_columns(&columns.collect::<Result<Vec<_>, _>>()?)?;
        let row_bytes = data_bytes(&batch) / batch.num_rows().max(1) + 1;
        Ok(Keyed { batch, keys, row_bytes })
    }

    /// The rows at these places, each of which is a batch and a row in it.
    fn gather(&self, batches: &[RecordBatch], places: &[(usize, usize)]) -> Result<RecordBatch> {
        let columns = (0..self.schema.fields().len()).map(|index| {
            let pieces = Vec::from_iter(batches.iter().map(|batch| batch.column(index).as_ref()));
            interleave(&pieces, places).map(without_spare_text)
        });
        new_batch(&self.schema, columns.collect::<Result<_, _>>()?, places.len())
    }
}

/// Rows in memory.
#[derive(Default)]
struct Run {
    batches: Vec<Keyed>,
    rows: usize,
    bytes: usize,
}

/// A row of a run. The start of its key is at hand, since it settles most comparisons.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    start: [u64; 2],
    batch: u32,
    row: u32,
}

impl Entry {
    const START: usize = 16;

    fn start(key: &[u8]) -> [u64; 2] {
        let (mut start, length) = ([0; Self::START], key.len().min(Self::START));
        start[..length].copy_from_slice(&key[..length]);
        let start = u128::from_be_bytes(start);
        [(start >> 64) as u64, start as u64]
    }
}

impl Run {
    fn push(&mut self, keyed: Keyed) {
        self.rows += keyed.batch.num_rows();
        self.bytes += keyed.batch.get_array_memory_size() + keyed.keys.size();
        self.bytes += keyed.batch.num_rows() * size_of::<Entry>();
        self.batches.push(keyed);
    }

    fn sorted(self, fetch: usize, batch_bytes: usize, keys: &Arc<Keys>) -> Rows {
        let key = |entry: &Entry| self.batches[entry.batch as usize].keys.row(entry.row as usize).data();
        let mut entries = Vec::with_capacity(self.rows);
        for (batch, keyed) in (0..).zip(&self.batches) {
            let starts = keyed.keys.iter().map(|key| Entry::start(key.data()));
            entries.extend((0..).zip(starts).map(|(row, start)| Entry { start, batch, row }));
        }
        if fetch < entries.len() {
            let by_key = |a: &Entry, b: &Entry| a.start.cmp(&b.start).then_with(|| key(a).cmp(key(b))).then(a.cmp(b));
            entries.select_nth_unstable_by(fetch, by_key);
            entries.truncate(fetch);
        }
        sort_from(&mut entries, &key);

        let (batches, sizes): (Vec<_>, Vec<_>) = self.batches.into_iter().map(|k| (k.batch, k.row_bytes)).unzip();
        let (keys, mut entries) = (Arc::clone(keys), entries.into_iter());
        Box::new(std::iter::from_fn(move || {
            let (mut places, mut bytes) = (Vec::new(), 0);
            while bytes <= batch_bytes
                && let Some(Entry { batch, row, .. }) = entries.next()
            {
                places.push((batch as usize, row as usize));
                bytes += sizes[batch as usize];
            }
            (!places.is_empty()).then(|| keys.gather(&batches, &places))
        }))
    }
}

/// Sorts by the starts of the keys, and then each run of ties by the bytes that come next. A row's key is thus
/// fetched once for each sixteen bytes, and not once for each comparison.
fn sort_from<'a>(entries: &mut [Entry], key: &impl Fn(&Entry) -> &'a [u8]) {
    let mut unsorted = vec![(entries, Entry::START)];
    while let Some((entries, compared)) = unsorted.pop() {
        entries.sort_unstable();
        // No key is the start of another, so keys that agree this far either all end here or all go on.
        for ties in entries.chunk_by_mut(|a, b| a.start == b.start) {
            if ties.len() > 1 && key(&ties[0]).len() > compared {
                ties.iter_mut().for_each(|entry| entry.start = Entry::start(&key(entry)[compared..]));
                unsorted.push((ties, compared + Entry::START));
            }
        }
    }
}

struct Merge {
    keys: Arc<Keys>,
    /// The next key of each run that has rows left. Among equal keys, the earliest run wins.
    heap: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
    runs: Vec<Cursor>,
    /// How many more rows are wanted.
    left: usize,
    batch_bytes: usize,
}

struct Cursor {
    rest: Rows,
    current: Option<Keyed>,
    row: usize,
}

impl Merge {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (mut batches, mut places, mut bytes) = (Vec::new(), Vec::new(), 0);
        // Where each run's current batch is in `batches`, once a row has been taken from it.
        let mut slots = vec![None; self.runs.len()];
        while bytes <= self.batch_bytes
            && places.len() < self.left
            && let Some(mut least) = self.heap.peek_mut()
        {
            let Reverse((key, index)) = &mut *least;
            let run = &mut self.runs[*index];
            let current = run.current.as_ref().expect("a run in the heap has a batch");
            let slot = *slots[*index].get_or_insert_with(|| {
                batches.push(current.batch.clone());
                batches.len() - 1
            });
            places.push((slot, run.row));
            bytes += current.row_bytes;
            run.row += 1;
            if run.row == current.batch.num_rows() {
                run.current = run.rest.next().map(|batch| self.keys.encode(batch?)).transpose()?;
                (run.row, slots[*index]) = (0, None);
            }
            match &run.current {
                Some(current) => current.keys.row(run.row).data().clone_into(key),
                None => drop(PeekMut::pop(least)),
            }
        }
        self.left -= places.len();
        (!places.is_empty()).then(|| self.keys.gather(&batches, &places)).transpose()
    }
}
