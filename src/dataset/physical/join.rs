//! A join on equal keys that spills, and gives the same rows in the same order whether it does or not.
//!
//! Rows come in the order of the left input, each with its matches in the order of the right, and then the right's
//! rows that matched none. If the right input fits in memory it is hashed and the left streams past it. Otherwise
//! both are sorted by key and merged, and the result is sorted back into that order.

use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::{JoinType, NullEquality};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode, SortMergeJoinExec};

use super::sort::Sorter;
use super::spill::{gather, reserve};
use super::{Context, OrderedExec, Rows};
use crate::dataset::ops::number_rows;
use crate::dataset::stage::{new_batch, wider_schema};
use crate::engine::lock;
use crate::{Error, Result};

/// The names of the columns that number the rows of the left input and of the right.
const POSITIONS: [&str; 2] = ["__forebay_left_row", "__forebay_right_row"];

const NULLS_LAST: SortOptions = SortOptions { descending: false, nulls_first: false };

struct Join {
    on: Vec<(PhysicalExprRef, PhysicalExprRef)>,
    filter: Option<JoinFilter>,
    kind: JoinType,
    nulls: NullEquality,
}

/// A sorted merge cannot answer `NOT IN`, for which one null anywhere matters.
pub(super) fn can_replace(hash: &HashJoinExec) -> bool {
    !hash.null_aware && !hash.contains_projection()
}

pub(super) fn plan(hash: &HashJoinExec) -> Arc<dyn ExecutionPlan> {
    let join =
        Join { on: hash.on.clone(), filter: hash.filter.clone(), kind: hash.join_type, nulls: hash.null_equality };
    let keys = Vec::from_iter(join.on.iter().map(|(left, right)| format!("{left} = {right}")));
    let label = format!("SpillingJoin: {} on {}", join.kind, keys.join(", "));
    let inputs = vec![Arc::clone(&hash.left), Arc::clone(&hash.right)];
    OrderedExec::plan(label, inputs, hash.schema(), move |inputs, output, context| join.run(inputs, output, context))
}

/// Rows and their columns.
struct Side {
    rows: Rows,
    schema: SchemaRef,
}

impl Side {
    fn numbered(input: &Arc<dyn ExecutionPlan>, name: &str, context: &Context) -> Result<Self> {
        let schema = Arc::new(wider_schema(&input.schema(), [Field::new(name, DataType::UInt64, false)]));
        Ok(Self { rows: number_rows(context.read(input)?, Arc::clone(&schema), |position| position), schema })
    }

    /// The rows as a plan that can be run once, and that is known to be in this order.
    fn plan(self, order: Vec<PhysicalSortExpr>) -> Arc<dyn ExecutionPlan> {
        let rows = Mutex::new(Some(self.rows));
        let columns = EquivalenceProperties::new_with_orderings(self.schema, [order]);
        let take = move |_: &[_], _, _: &Context| lock(&rows).take().ok_or_else(|| Error::bug("a join ran twice"));
        OrderedExec::with_properties("JoinInput".into(), Vec::new(), columns, Arc::new(take))
    }
}

impl Join {
    fn run(&self, inputs: &[Arc<dyn ExecutionPlan>], output: SchemaRef, context: &Context) -> Result<Rows> {
        let memory = reserve("join", context);
        let mut right = Side::numbered(&inputs[1], POSITIONS[1], context)?;
        // The hash join copies its batches into one, and adds a table.
        let cost = |batch: &RecordBatch| 2 * batch.get_array_memory_size() + 48 * batch.num_rows();
        let (held, fits) = gather(&mut right.rows, &memory, cost)?;
        right.rows = Box::new(held.into_iter().map(Ok).chain(right.rows));
        let left = Side::numbered(&inputs[0], POSITIONS[0], context)?;

        let (mut joined, memory) = if fits {
            (self.hashed(left, right, context)?, Some(memory))
        } else {
            drop(memory);
            (self.merged(left, right, context)?, None)
        };
        if !fits || matches!(self.kind, JoinType::Full | JoinType::Right) {
            let sorter = Sorter::new(positions(&joined.schema), joined.schema.clone(), context)?;
            joined.rows = sorter.sort(joined.rows, None)?;
        }

        let kept =
            joined.schema.fields().iter().enumerate().filter(|(_, field)| !POSITIONS.contains(&field.name().as_str()));
        let kept = Vec::from_iter(kept.map(|(index, _)| index));
        Ok(Box::new(joined.rows.map(move |batch| {
            let _held_until_the_end = &memory;
            let batch = batch?;
            new_batch(&output, kept.iter().map(|&index| Arc::clone(batch.column(index))).collect(), batch.num_rows())
        })))
    }

    fn hashed(&self, left: Side, right: Side, context: &Context) -> Result<Side> {
        // Told that its probe side has an order, the hash join leaves rows that match nothing in their places.
        let order = positions(&left.schema);
        let (left, right, mode) = (left.plan(order), right.plan(Vec::new()), PartitionMode::CollectLeft);
        let (on, filter) = (self.on.clone(), self.filter.clone());
        let join = HashJoinExec::try_new(left, right, on, filter, &self.kind, None, mode, self.nulls, false)?;
        let join = join.swap_inputs(mode)?;
        // Its memory has been reserved already.
        let task = TaskContext::default().with_session_config(context.task.session_config().clone());
        Ok(Side { rows: context.with_task(task).read(&join)?, schema: join.schema() })
    }

    fn merged(&self, left: Side, right: Side, context: &Context) -> Result<Side> {
        let by = |key: &PhysicalExprRef| PhysicalSortExpr::new(Arc::clone(key), NULLS_LAST);
        let (left_keys, right_keys): (Vec<_>, Vec<_>) =
            self.on.iter().map(|(left, right)| (by(left), by(right))).unzip();
        let left_sorter = Sorter::new(left_keys.clone(), Arc::clone(&left.schema), context)?;
        let right_sorter = Sorter::new(right_keys.clone(), Arc::clone(&right.schema), context)?;
        let right = Side { rows: right_sorter.sort(right.rows, None)?, ..right }.plan(right_keys);
        let left = Side { rows: left_sorter.sort(left.rows, None)?, ..left }.plan(left_keys);
        let (on, filter, order) = (self.on.clone(), self.filter.clone(), vec![NULLS_LAST; self.on.len()]);
        let join: Arc<dyn ExecutionPlan> =
            Arc::new(SortMergeJoinExec::try_new(left, right, on, filter, self.kind, order, self.nulls)?);
        Ok(Side { rows: context.read(&join)?, schema: join.schema() })
    }
}

/// The order of the rows' positions in the inputs, as far as `schema` has them.
fn positions(schema: &SchemaRef) -> Vec<PhysicalSortExpr> {
    let columns = POSITIONS.iter().filter_map(|name| Column::new_with_schema(name, schema).ok());
    columns.map(|column| PhysicalSortExpr::new(Arc::new(column), NULLS_LAST)).collect()
}
