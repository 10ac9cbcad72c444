//! Spreads an aggregate, with the filters and projections that feed it, over the cores.
//!
//! The ordered input is cut into runs of batches. Each run is aggregated on some thread, and the partial results are
//! merged in the order of their runs. The cuts depend on the rows alone, so `first`, the order of groups and the last
//! digit of a sum are the same on any number of cores. Each thread holds one run.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, collect, displayable};

use super::{OrderedExec, Rows};
use crate::io::try_map_in_order;

/// Long enough that merging a run's groups costs little beside finding them.
const RUN_BYTES: usize = 4 << 20;

/// If nearly each of a run's first rows has a group of its own, the others are left to the merge.
const PROBE_ROWS: usize = 16 << 10;

/// Rewrites a finished plan that may use `memory` bytes.
pub(in crate::dataset) fn on_all_cores(plan: Arc<dyn ExecutionPlan>, memory: usize) -> Result<Arc<dyn ExecutionPlan>> {
    let rewritten =
        plan.transform_up(|plan| match plan.downcast_ref::<AggregateExec>().filter(|it| can_split(it)) {
            Some(whole) => split(whole, RUN_BYTES.min(memory / 128)).map(Transformed::yes),
            None => Ok(Transformed::no(plan)),
        })?;
    Ok(rewritten.data)
}

/// One that streams through sorted groups, stops at a limit or needs its input sorted is left as it is. So is one
/// that picks a row by its place from the end, since DataFusion merges such partial results wrongly.
fn can_split(aggregate: &AggregateExec) -> bool {
    *aggregate.mode() == AggregateMode::Single
        && *aggregate.input_order_mode() == InputOrderMode::Linear
        && aggregate.limit_options().is_none()
        && aggregate.aggr_expr().iter().all(|function| {
            function.order_bys().is_empty() && !matches!(function.fun().name(), "last_value" | "nth_value")
        })
}

fn split(whole: &AggregateExec, run_bytes: usize) -> Result<Arc<dyn ExecutionPlan>> {
    let half = |mode, groups, filters, input| {
        let half =
            AggregateExec::try_new(mode, groups, whole.aggr_expr().to_vec(), filters, input, whole.input_schema());
        half.map(|half| Arc::new(half) as Arc<dyn ExecutionPlan>)
    };
    let (groups, filters) = (whole.group_expr(), whole.filter_expr());
    let mut input = Arc::clone(whole.input());
    // From the top down.
    let mut steps = vec![half(AggregateMode::Partial, groups.clone(), filters.to_vec(), Arc::clone(&input))?];
    while input.is::<ProjectionExec>() || (input.is::<FilterExec>() && input.fetch().is_none()) {
        let below = Arc::clone(input.children()[0]);
        steps.push(std::mem::replace(&mut input, below));
    }

    let names = Vec::from_iter(steps.iter().map(|step| displayable(&**step).one_line().to_string().trim().to_owned()));
    let (label, schema) = (format!("OnAllCores: {}", names.join(" <- ")), steps[0].schema());
    let partials = OrderedExec::plan(label, vec![input], schema, move |inputs, _, context| {
        let (steps, schema) = (steps.clone(), inputs[0].schema());
        // A run bounds what its steps hold, so they take nothing from the share of the operators that spill.
        let mut config = context.task.session_config().clone();
        config.options_mut().execution.skip_partial_aggregation_probe_rows_threshold = PROBE_ROWS;
        let task = Arc::new(TaskContext::default().with_session_config(config));
        let results = try_map_in_order(runs(context.read(&inputs[0])?, run_bytes), move |run| -> crate::Result<_> {
            let rows: Arc<dyn ExecutionPlan> = MemorySourceConfig::try_new_exec(&[run], Arc::clone(&schema), None)?;
            let plan = steps.iter().rev().try_fold(rows, |below, step| Arc::clone(step).with_new_children(vec![below]));
            Ok(futures::executor::block_on(collect(plan?, Arc::clone(&task)))?)
        });
        Ok(Box::new(results.flat_map(|result| match result {
            Ok(batches) => batches.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })))
    });
    half(AggregateMode::Final, groups.as_final(), vec![None; filters.len()], partials)
}

/// There is at least one, since some aggregates have a result for no rows.
fn runs(mut rows: Rows, run_bytes: usize) -> impl Iterator<Item = crate::Result<Vec<RecordBatch>>> {
    let mut ended = false;
    std::iter::from_fn(move || {
        if std::mem::replace(&mut ended, true) {
            return None;
        }
        let (mut run, mut bytes) = (Vec::new(), 0);
        for batch in rows.by_ref() {
            let batch = match batch {
                Ok(batch) => batch,
                Err(error) => return Some(Err(error)),
            };
            // A batch with no columns still takes memory.
            bytes += batch.get_array_memory_size() + size_of::<RecordBatch>() + batch.num_rows();
            run.push(batch);
            if bytes >= run_bytes {
                ended = false;
                break;
            }
        }
        Some(Ok(run))
    })
}
