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
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};

use super::{Halves, OrderedExec, Rows};
use crate::io::try_map_in_order;

/// Long enough that merging a run's groups costs little beside finding them.
const RUN_BYTES: usize = 4 << 20;

/// If nearly each of a run's first rows has a group of its own, the others are left to the merge.
const PROBE_ROWS: usize = 16 << 10;

/// Rewrites a finished plan that may use `memory` bytes.
pub(in crate::dataset) fn on_all_cores(plan: Arc<dyn ExecutionPlan>, memory: usize) -> Result<Arc<dyn ExecutionPlan>> {
    let rewritten = plan.transform_up(|plan| match Halves::of(&plan)? {
        Some(halves) => split(&halves, RUN_BYTES.min(memory / 128)).map(Transformed::yes),
        None => Ok(Transformed::no(plan)),
    })?;
    Ok(rewritten.data)
}

fn split(halves: &Halves, run_bytes: usize) -> Result<Arc<dyn ExecutionPlan>> {
    let mut input = Arc::clone(halves.partial.children()[0]);
    // From the top down.
    let mut steps = vec![Arc::clone(&halves.partial)];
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
    halves.merging(partials)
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
