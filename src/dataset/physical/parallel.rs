//! Puts a finished plan's filters, projections, sorts and aggregates on all cores.
//!
//! An aggregate's ordered input is cut into [runs] of batches. Each run is aggregated on some thread, and the partial
//! results are merged in the order of their runs: by [`grouping`] for one set of keys, and otherwise by DataFusion. The
//! cuts depend on the rows alone, so `first`, the order of groups and the last digit of a sum are the same on any number
//! of cores. Each thread holds one run.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};

use super::row_wise::RowWise;
use super::{Halves, OrderedExec, Rows, each, grouping, sort};
use crate::Result;
use crate::engine::data_bytes;
use crate::io::try_map_in_order;

/// Rewrites a finished plan. If it `is_paced` by a model or a function, a filter stays as it is, since on all cores it
/// would wait for batches ahead of the one that it could pass on.
pub(in crate::dataset) fn on_all_cores(plan: Arc<dyn ExecutionPlan>, is_paced: bool) -> Result<Arc<dyn ExecutionPlan>> {
    let rewritten = plan.transform_down(|plan| {
        if let Some(halves) = Halves::of(&plan)? {
            return Ok(Transformed::yes(aggregate(halves)?));
        }
        // DataFusion has added this one, for a window or an ordered aggregate.
        if let Some(unstable) = plan.downcast_ref::<SortExec>() {
            return Ok(Transformed::yes(sort::plan(unstable, true)));
        }
        let (steps, input) = RowWise::top_of(&plan);
        if is_paced || !steps.computes() {
            return Ok(Transformed::no(plan));
        }
        let label = format!("OnAllCores: {}", steps.labels.join(" <- "));
        Ok(Transformed::yes(OrderedExec::instead_of(&*plan, label, input, move |input, context| {
            let steps = steps.clone();
            let batches = try_map_in_order(context.read_packed(input)?, move |batch| steps.apply(batch));
            Ok(Box::new(batches.filter(|batch| !matches!(batch, Ok(rows) if rows.num_rows() == 0))))
        })))
    })?;
    Ok(rewritten.data)
}

fn aggregate(halves: Halves) -> Result<Arc<dyn ExecutionPlan>> {
    let (steps, input) = RowWise::top_of(halves.whole.input());
    let whole = displayable(&halves.whole).one_line().to_string();
    let label = steps.labels.iter().fold(format!("OnAllCores: {}", whole.trim()), |label, step| label + " <- " + step);
    if grouping::suits(&halves.whole) {
        return grouping::plan(label, halves, steps, input);
    }
    Ok(OrderedExec::plan(label, vec![input], halves.whole.schema(), move |inputs, _, context| {
        let (steps, partial, schema) = (steps.clone(), Arc::clone(&halves.partial), halves.whole.input().schema());
        // A run bounds what its steps hold, so they take nothing from the share of the operators that spill.
        let task = Arc::new(TaskContext::default().with_session_config(context.task.session_config().clone()));
        // Some aggregates have a result for no rows.
        let mut runs = runs(context.read_packed(&inputs[0])?, context.run_bytes());
        let runs = std::iter::once(runs.next().unwrap_or(Ok(Vec::new()))).chain(runs);
        let results = try_map_in_order(runs, move |run| -> Result<_> {
            let run = run.into_iter().map(|batch| steps.apply(batch)).collect::<Result<_>>()?;
            let rows: Arc<dyn ExecutionPlan> = MemorySourceConfig::try_new_exec(&[run], Arc::clone(&schema), None)?;
            let plan = Arc::clone(&partial).with_new_children(vec![rows])?;
            Ok(futures::executor::block_on(collect(plan, Arc::clone(&task)))?)
        });
        halves.merge(Box::new(results.flat_map(each)), context)
    }))
}

/// The batches that have rows, in runs of about `run_bytes`.
pub(super) fn runs(rows: Rows, run_bytes: usize) -> impl Iterator<Item = Result<Vec<RecordBatch>>> {
    let mut rows = rows.fuse();
    std::iter::from_fn(move || {
        let (mut run, mut bytes) = (Vec::new(), 0);
        while bytes <= run_bytes {
            match rows.next() {
                Some(Ok(batch)) if batch.num_rows() == 0 => {}
                Some(Ok(batch)) => {
                    // What is worked out for a row takes memory too, however narrow the row is.
                    bytes += data_bytes(&batch) + size_of::<RecordBatch>() + 8 * batch.num_rows();
                    run.push(batch);
                }
                Some(Err(error)) => return Some(Err(error)),
                None => break,
            }
        }
        (!run.is_empty()).then_some(Ok(run))
    })
}
