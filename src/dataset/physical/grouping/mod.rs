//! An aggregate by keys, on all cores.
//!
//! Each run of rows is summed up on some thread, unless its first rows show that it has nearly as many groups as rows.
//! The results are merged in the order of their runs: in one table while the groups are few, and then in many tables,
//! each with the keys of a share of the hashes. Those are small enough for a core's cache, and fill side by side.
//!
//! If the tables outgrow their share of the memory, DataFusion's aggregate takes over, since it can spill.

mod dense;
mod groups;
mod tables;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;

use self::groups::{Groups, Layout, Piece};
use self::tables::{Dealt, Tables};
use super::parallel::runs;
use super::row_wise::RowWise;
use super::{Context, Halves, OrderedExec, Rows, each, reserve};
use crate::Result;
use crate::dataset::stage::cast_batch;
use crate::engine::slices;
use crate::io::try_map_in_order;

/// The rows after which a run can tell whether summing it up pays.
const PROBE_ROWS: usize = 8 << 10;

/// Whether it has keys, and only one set of them.
pub(super) fn suits(aggregate: &AggregateExec) -> bool {
    aggregate.group_expr().is_single() && !aggregate.group_expr().is_empty()
}

/// `steps` lie between `input` and the aggregate.
pub(super) fn plan(
    label: String,
    halves: Halves,
    mut steps: RowWise,
    input: Arc<dyn ExecutionPlan>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let layout = Arc::new(Layout::of(&halves)?);
    steps.project(&layout.columns, Arc::clone(&layout.rows));
    Ok(OrderedExec::plan(label, vec![input], halves.whole.schema(), move |inputs, _, context| {
        let (steps, shared) = (steps.clone(), Arc::clone(&layout));
        let runs = runs(context.read_packed(&inputs[0])?, context.run_bytes());
        let pieces = try_map_in_order(runs, move |run| sum_up(run, &steps, &shared));
        merge(pieces.flat_map(each), &layout, &halves, context)
    }))
}

/// A run as the states of its groups, and then any rows that were not worth summing up.
fn sum_up(run: Vec<RecordBatch>, steps: &RowWise, layout: &Arc<Layout>) -> Result<Vec<Dealt>> {
    let (mut groups, mut rows) = (Groups::new(layout)?, 0);
    let mut run = run.into_iter().map(|batch| steps.apply_packed(batch));
    while (rows < PROBE_ROWS || groups.len() < rows * 4 / 5)
        && let Some(batch) = run.next().transpose()?
    {
        rows += batch.num_rows();
        groups.add(&Piece::Rows(batch))?;
    }
    let rest = run.map(|batch| cast_batch(&batch?, &layout.rows)).collect::<Result<Vec<_>>>()?;
    let pieces = [Piece::States(groups.states()?), Piece::Rows(concat_batches(&layout.rows, &rest)?)];
    pieces.into_iter().filter(|piece| piece.batch().num_rows() > 0).map(|piece| Dealt::new(piece, layout)).collect()
}

fn merge(
    mut pieces: impl Iterator<Item = Result<Dealt>> + Send + 'static,
    layout: &Arc<Layout>,
    halves: &Halves,
    context: &Context,
) -> Result<Rows> {
    let (mut tables, memory) = (Tables::new(layout, 16 * context.run_bytes())?, reserve("groups", context));
    while let Some(piece) = pieces.next() {
        tables.add(piece?)?;
        // The tables may double with the next piece.
        if memory.try_resize(2 * tables.size()).is_err() {
            drop(memory);
            let layout = Arc::clone(layout);
            let rest = pieces.map(move |piece| piece?.into_states(&layout));
            let states = tables.finish()?.into_iter().map(Groups::states).chain(rest);
            return halves.merge(in_slices(states, context), context);
        }
    }
    let results = try_map_in_order(tables.finish()?.into_iter().map(Ok), Groups::results);
    Ok(in_slices(
        results.inspect(move |_| {
            let _held_until_the_end = &memory;
        }),
        context,
    ))
}

/// The same rows, in batches no longer than DataFusion's own.
fn in_slices(batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static, context: &Context) -> Rows {
    let step = context.task.session_config().batch_size();
    Box::new(batches.flat_map(move |batch| each(batch.map(|batch| slices(batch, step).collect()))))
}
