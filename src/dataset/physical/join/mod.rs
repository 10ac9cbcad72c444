//! A join on equal keys that spills, and gives the same rows in the same order whether it does or not.
//!
//! Rows come in the order of the left input, each with its matches in the order of the right, and then the right's
//! rows that matched none. If the right input fits in memory it is hashed and the left streams past it. Otherwise
//! both are sorted by key and merged, and the result is sorted back into that order.

mod hashed;
mod index;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{SortOptions, concat_batches};
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::{JoinType, NullEquality};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};

use self::hashed::Hashed;
use super::sort::Sorter;
use super::spill::{gather, reserve};
use super::{Context, OrderedExec, Rows};
use crate::Result;
use crate::dataset::ops::number_rows;
use crate::dataset::stage::{new_batch, wider_schema};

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
    let (on, filter) = (hash.on.clone(), hash.filter.clone());
    let join = Arc::new(Join { on, filter, kind: hash.join_type, nulls: hash.null_equality });
    let keys = Vec::from_iter(join.on.iter().map(|(left, right)| format!("{left} = {right}")));
    let label = format!("SpillingJoin: {} on {}", join.kind, keys.join(", "));
    let inputs = vec![Arc::clone(&hash.left), Arc::clone(&hash.right)];
    OrderedExec::plan(label, inputs, hash.schema(), move |inputs, output, context| join.run(inputs, output, context))
}

impl Join {
    fn run(self: &Arc<Self>, inputs: &[Arc<dyn ExecutionPlan>], output: SchemaRef, context: &Context) -> Result<Rows> {
        let (mut right, memory) = (context.read(&inputs[1])?, reserve("join", context));
        // The batches are copied into one, and get an index.
        let cost = |batch: &RecordBatch| 2 * batch.get_array_memory_size() + 36 * batch.num_rows();
        let (held, is_all) = gather(&mut right, &memory, cost)?;
        if !is_all || !make_one_batch(&held) {
            drop(memory);
            let right = Box::new(held.into_iter().map(Ok).chain(right));
            let sides = [(context.read(&inputs[0])?, inputs[0].schema()), (right, inputs[1].schema())];
            return self.merged(sides, output, context);
        }
        let hashed = Hashed::new(self, concat_batches(&inputs[1].schema(), &held)?, output, context)?;
        Ok(Box::new(hashed.rows(context.read(&inputs[0])?).inspect(move |_| {
            let _held_until_the_end = &memory;
        })))
    }

    /// Each side is its rows and their columns.
    fn merged(&self, [left, right]: [(Rows, SchemaRef); 2], output: SchemaRef, context: &Context) -> Result<Rows> {
        let by = |key: &PhysicalExprRef| PhysicalSortExpr::new(Arc::clone(key), NULLS_LAST);
        let (left_keys, right_keys): (Vec<_>, Vec<_>) =
            self.on.iter().map(|(left, right)| (by(left), by(right))).unzip();
        // Both sorters claim their memory before either starts.
        let sorter = |(rows, schema): (Rows, SchemaRef), keys: Vec<PhysicalSortExpr>, name: &str| -> Result<_> {
            let schema = Arc::new(wider_schema(&schema, [Field::new(name, DataType::UInt64, false)]));
            let sorter = Sorter::new(keys.clone(), Arc::clone(&schema), context)?;
            let rows = number_rows(rows, Arc::clone(&schema), |position| position);
            Ok(move || -> Result<_> { Ok(OrderedExec::once(sorter.sort(rows, None)?, schema, keys)) })
        };
        let (left, right) = (sorter(left, left_keys, POSITIONS[0])?, sorter(right, right_keys, POSITIONS[1])?);
        let (right, left) = (right()?, left()?);
        let (on, filter, order) = (self.on.clone(), self.filter.clone(), vec![NULLS_LAST; self.on.len()]);
        let join: Arc<dyn ExecutionPlan> =
            Arc::new(SortMergeJoinExec::try_new(left, right, on, filter, self.kind, order, self.nulls)?);

        let (rows, schema) = (context.read(&join)?, join.schema());
        let kept =
            (0..schema.fields().len()).filter(|&index| !POSITIONS.contains(&schema.field(index).name().as_str()));
        let kept = Vec::from_iter(kept);
        let rows = Sorter::new(positions(&schema), schema, context)?.sort(rows, None)?;
        Ok(Box::new(rows.map(move |batch| {
            let batch = batch?;
            new_batch(&output, kept.iter().map(|&index| Arc::clone(batch.column(index))).collect(), batch.num_rows())
        })))
    }
}

/// Whether 32 bits can count the rows of all the batches, and the bytes of each column that is not of fixed width.
fn make_one_batch(batches: &[RecordBatch]) -> bool {
    let is_small = |size: &dyn Fn(&RecordBatch) -> usize| batches.iter().map(size).sum::<usize>() <= i32::MAX as usize;
    let fields = batches.iter().take(1).flat_map(|batch| batch.schema_ref().fields().iter().enumerate());
    let mut varying = fields.filter(|(_, field)| !field.data_type().is_primitive());
    is_small(&RecordBatch::num_rows)
        && varying.all(|(column, _)| is_small(&|batch| batch.column(column).get_buffer_memory_size()))
}

/// The order of the rows' positions in the inputs, as far as `schema` has them.
fn positions(schema: &SchemaRef) -> Vec<PhysicalSortExpr> {
    let columns = POSITIONS.iter().filter_map(|name| Column::new_with_schema(name, schema).ok());
    columns.map(|column| PhysicalSortExpr::new(Arc::new(column), NULLS_LAST)).collect()
}
