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

use super::ranking::{RANKING_BYTES, rank};
use super::spill::{Spill, data_bytes, owned, reserve, without_spare_text};
use super::{Context, OrderedExec, Rows};
use crate::Result;
use crate::dataset::stage::new_batch;
use crate::io::try_map_in_order;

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

pub(in crate::dataset) struct Sorter {
    keys: Arc<Keys>,
    memory: MemoryReservation,
    context: Context,
}

impl Sorter {
    /// Claims its share of the memory at once, so that sorters which are made together share it evenly.
    pub(in crate::dataset) fn new(keys: Vec<PhysicalSortExpr>, schema: SchemaRef, context: &Context) -> Result<Self> {
        let fields = keys.iter().map(|key| Ok(SortField::new_with_options(key.expr.data_type(&schema)?, key.options)));
        let converter = RowConverter::new(fields.collect::<Result<_>>()?)?;
        let keys = Arc::new(Keys { keys, converter, schema });
        Ok(Self { keys, memory: reserve("sort", context), context: context.clone() })
    }

    /// Reads all of `input`, and gives its rows in order, or only the first `fetch` of them.
    pub(in crate::dataset) fn sort(self, input: Rows, fetch: Option<usize>) -> Result<Rows> {
        let fetch = fetch.unwrap_or(usize::MAX);
        let (mut run, mut spills) = (Run::default(), Vec::<(u32, Spill)>::new());
        let mut batch_bytes = BATCH_BYTES;
        let keys = Arc::clone(&self.keys);
        for keyed in try_map_in_order(input, move |batch| keys.encode(owned(&batch)?)) {
            run.push(keyed?);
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
        Ok(gather(std::iter::from_fn(move || merge.next_pick().transpose()), &self.keys))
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
}

/// Rows in memory.
#[derive(Default)]
struct Run {
    batches: Vec<Keyed>,
    rows: usize,
    bytes: usize,
}

impl Run {
    fn push(&mut self, keyed: Keyed) {
        self.rows += keyed.batch.num_rows();
        self.bytes += keyed.batch.get_array_memory_size() + keyed.keys.size();
        self.bytes += keyed.batch.num_rows() * RANKING_BYTES;
        self.batches.push(keyed);
    }

    fn sorted(self, fetch: usize, batch_bytes: usize, keys: &Keys) -> Rows {
        let mut places = rank(&Vec::from_iter(self.batches.iter().map(|keyed| &keyed.keys)), fetch);
        let (batches, sizes): (Vec<_>, Vec<_>) = self.batches.into_iter().map(|k| (k.batch, k.row_bytes)).unzip();
        let batches = Arc::<[_]>::from(batches);
        let picks = std::iter::from_fn(move || {
            let (mut pick, mut bytes) = (Pick { batches: Arc::clone(&batches), places: Vec::new() }, 0);
            while bytes <= batch_bytes
                && let Some((batch, row)) = places.next()
            {
                pick.places.push((batch, row));
                bytes += sizes[batch];
            }
            (!pick.places.is_empty()).then_some(Ok(pick))
        });
        gather(picks, keys)
    }
}

/// The rows of one batch out.
struct Pick {
    batches: Arc<[RecordBatch]>,
    /// Each is a batch and a row in it.
    places: Vec<(usize, usize)>,
}

/// Copies the rows, on all cores.
fn gather(picks: impl Iterator<Item = Result<Pick>> + Send + 'static, keys: &Keys) -> Rows {
    let schema = Arc::clone(&keys.schema);
    Box::new(try_map_in_order(picks, move |Pick { batches, places }| {
        let columns = (0..schema.fields().len()).map(|index| {
            let pieces = Vec::from_iter(batches.iter().map(|batch| batch.column(index).as_ref()));
            interleave(&pieces, &places).map(without_spare_text)
        });
        new_batch(&schema, columns.collect::<Result<_, _>>()?, places.len())
    }))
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
    fn next_pick(&mut self) -> Result<Option<Pick>> {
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
        Ok((!places.is_empty()).then(|| Pick { batches: batches.into(), places }))
    }
}
