//! Operators that give their rows in a defined order and within the memory limit, in place of DataFusion's.
//!
//! DataFusion's sort is unstable and is dropped wherever SQL promises no order, its union interleaves its inputs, and
//! its hash join cannot spill. [`KeepOrder`] replaces them before any other rule runs, for SQL and for steps alike.

mod exec;
mod grouping;
mod halves;
mod join;
mod merge;
mod parallel;
mod ranking;
mod row_wise;
mod sort;
mod spill;

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;

pub(super) use self::exec::{Context, OrderedExec, Rows, each, or_error};
pub(super) use self::halves::Halves;
pub(super) use self::parallel::on_all_cores;
pub(super) use self::sort::Sorter;
pub(super) use self::spill::{Held, gather, owned, reserve, without_spare_text};
use super::stage::new_batch;

#[derive(Debug)]
pub(super) struct KeepOrder;

impl PhysicalOptimizerRule for KeepOrder {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let rewritten = plan.transform_up(|plan| {
            Ok(if let Some(unstable) = plan.downcast_ref::<SortExec>() {
                Transformed::yes(sort::plan(unstable, false))
            } else if let Some(union) = plan.downcast_ref::<UnionExec>() {
                Transformed::yes(concatenation(union))
            } else if let Some(hash) = plan.downcast_ref::<HashJoinExec>().filter(|hash| join::can_replace(hash)) {
                Transformed::yes(join::plan(hash))
            } else {
                Transformed::no(plan)
            })
        })?;
        Ok(rewritten.data)
    }

    fn name(&self) -> &str {
        "KeepOrder"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Starts each input when the one before it has ended.
fn concatenation(union: &UnionExec) -> Arc<dyn ExecutionPlan> {
    OrderedExec::plan("Concatenate".into(), union.inputs().clone(), union.schema(), |inputs, schema, context| {
        let (inputs, context) = (inputs.to_vec(), context.clone());
        let batches = inputs.into_iter().flat_map(move |input| or_error(context.read(&input)));
        Ok(Box::new(batches.map(move |batch| {
            let batch = batch?;
            new_batch(&schema, batch.columns().to_vec(), batch.num_rows())
        })))
    })
}

/// A hash of each row's keys, which is the same on every run.
fn hashes(keys: &[ArrayRef]) -> Result<Vec<u64>> {
    let mut hashes = vec![0; keys[0].len()];
    create_hashes(keys, &RandomState::with_seed(0x0066_6f72_6562_6179), &mut hashes)?;
    Ok(hashes)
}
