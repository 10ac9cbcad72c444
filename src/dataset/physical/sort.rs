//! A stable sort of any number of rows.
//!
//! As the rows arrive, they are sorted on all cores in runs that fit a core's cache, and at the end the runs are
//! merged. Whenever they fill the sort's share of the memory, they are merged into one run on disk. It always takes one
//! run, so it never fails for want of memory, and its own batches are bounded in bytes.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::merge::{Keyed, Keys, Run, merge};
use super::parallel::runs;
use super::spill::{Spill, reserve};
use super::{Context, OrderedExec, Rows};
use crate::Result;
use crate::dataset::stage::{new_batch, wider_batch, wider_schema};
use crate::io::try_map_in_order;

/// How many runs on disk are merged into one.
const FAN_IN: usize = 48;

/// The size of a batch out, where memory is plentiful.
const BATCH_BYTES: usize = 1 << 20;

/// Its order is known to the optimiser only once that `is_finished`, lest it be taken for one that nothing needs.
pub(super) fn plan(unstable: &SortExec, is_finished: bool) -> Arc<dyn ExecutionPlan> {
    let (keys, fetch, input) = (unstable.expr().to_vec(), unstable.fetch(), Arc::clone(unstable.input()));
    let label = format!("StableSort: {}{}", unstable.expr(), fetch.map_or(String::new(), |n| format!(", first {n}")));
    let run = move |input: &Arc<dyn ExecutionPlan>, context: &Context| {
        Sorter::new(keys.clone(), input.schema(), context)?.sort(context.read(input)?, fetch)
    };
    match is_finished {
        true => OrderedExec::instead_of(unstable, label, input, run),
        false => {
            OrderedExec::plan(label, vec![input], unstable.schema(), move |inputs, _, context| run(&inputs[0], context))
        }
    }
}

pub(in crate::dataset) struct Sorter {
    schema: SchemaRef,
    /// The keys that are not columns. Each is computed once, since it may be random, and rides along as one.
    computed: Vec<PhysicalExprRef>,
    /// The columns, then those.
    wide: SchemaRef,
    keys: Arc<Keys>,
    memory: MemoryReservation,
    context: Context,
}

impl Sorter {
    /// Claims its share of the memory at once, so that sorters which are made together share it evenly.
    pub(in crate::dataset) fn new(keys: Vec<PhysicalSortExpr>, schema: SchemaRef, context: &Context) -> Result<Self> {
        let (mut computed, mut added, mut columns, mut fields) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for key in keys {
            let kind = key.expr.data_type(&schema)?;
            fields.push(SortField::new_with_options(kind.clone(), key.options));
            match key.expr.downcast_ref::<Column>() {
                Some(column) => columns.push(column.index()),
                None => {
                    columns.push(schema.fields().len() + added.len());
                    added.push(Field::new("key", kind, true));
                    computed.push(key.expr);
                }
            }
        }
        let keys = Arc::new(Keys { columns, converter: RowConverter::new(fields)? });
        let wide = Arc::new(wider_schema(&schema, added));
        Ok(Self { schema, computed, wide, keys, memory: reserve("sort", context), context: context.clone() })
    }

    /// Reads all of `input`, and gives its rows in order, or only the first `fetch` of them.
    pub(in crate::dataset) fn sort(self, input: Rows, fetch: Option<usize>) -> Result<Rows> {
        let fetch = fetch.unwrap_or(usize::MAX);
        let (mut held, mut spills) = (InMemory::default(), Vec::<(u32, Spill)>::new());
        let mut batch_bytes = BATCH_BYTES;
        for run in self.sorted_runs(input, fetch) {
            held.push(run?);
            if held.rows / 4 > fetch.max(1 << 14) {
                for batch in std::mem::take(&mut held).merge(&self.keys, fetch, batch_bytes) {
                    held.push(self.keys.encode(batch?)?);
                }
            }
            if self.memory.try_resize(held.bytes).is_err() {
                // A merge holds a batch of each run, with its keys, and the batches that its next ones draw on.
                batch_bytes = batch_bytes.min(held.bytes / FAN_IN / 4);
                spills.push((0, self.spill(std::mem::take(&mut held).merge(&self.keys, fetch, batch_bytes))?));
                // Runs that have been merged equally often are merged again, so few files are ever open.
                while let Some(first) = spills.len().checked_sub(FAN_IN)
                    && let level = spills[first].0
                    && level == spills[spills.len() - 1].0
                {
                    let merged = self.merge_spills(spills.drain(first..), fetch, batch_bytes)?;
                    spills.push((level + 1, self.spill(merged)?));
                }
            }
        }
        let mut sorted = held.merge(&self.keys, fetch, batch_bytes);
        if !spills.is_empty() {
            spills.push((0, self.spill(sorted)?));
            sorted = self.merge_spills(spills.into_iter(), fetch, batch_bytes)?;
        }
        let Self { schema, memory, .. } = self;
        Ok(Box::new(sorted.map(move |batch| {
            let _held_until_the_end = &memory;
            let batch = batch?;
            new_batch(&schema, batch.columns()[..schema.fields().len()].into(), batch.num_rows())
        })))
    }

    fn sorted_runs(&self, input: Rows, fetch: usize) -> impl Iterator<Item = Result<Keyed>> + use<> {
        let (computed, wide, keys) = (self.computed.clone(), Arc::clone(&self.wide), Arc::clone(&self.keys));
        try_map_in_order(runs(input, self.context.run_bytes()), move |run| {
            let widened = |batch: &RecordBatch| {
                let added = computed.iter().map(|key| key.evaluate(batch)?.into_array(batch.num_rows()));
                wider_batch(batch, added.collect::<Result<Vec<_>, _>>()?, &wide)
            };
            keys.encode(keys.sorted(&run.iter().map(widened).collect::<Result<Vec<_>>>()?, fetch)?)
        })
    }

    fn spill(&self, rows: Rows) -> Result<Spill> {
        Spill::write(rows, &self.wide, &self.context)
    }

    fn merge_spills(
        &self,
        spills: impl Iterator<Item = (u32, Spill)>,
        fetch: usize,
        batch_bytes: usize,
    ) -> Result<Rows> {
        let nothing = || self.keys.encode(RecordBatch::new_empty(Arc::clone(&self.wide)));
        let runs = spills.map(|(_, spill)| Ok(Run::new(nothing()?, Some(spill.read()?))));
        Ok(merge(runs.collect::<Result<_>>()?, &self.keys, fetch, batch_bytes))
    }
}

/// Sorted runs of one batch each.
#[derive(Default)]
struct InMemory {
    runs: Vec<Run>,
    rows: usize,
    bytes: usize,
}

impl InMemory {
    fn push(&mut self, run: Keyed) {
        self.rows += run.batch.num_rows();
        self.bytes += run.size();
        self.runs.push(Run::new(run, None));
    }

    fn merge(self, keys: &Arc<Keys>, fetch: usize, batch_bytes: usize) -> Rows {
        merge(self.runs, keys, fetch, batch_bytes)
    }
}
