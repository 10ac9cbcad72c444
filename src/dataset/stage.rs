//! A step that DataFusion has no operator for, written as a function from one iterator of batches to another.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::logical_expr::{Extension, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;

use super::Gives;
use super::frame::Frame;
use super::node::{self, Node, Operation};
use super::physical::{Context, OrderedExec, Rows};
use crate::Result;

/// The optimiser moves nothing past a stage unless it is told that it may.
pub(super) trait Stage: Debug + Send + Sync + 'static {
    /// The columns that it gives.
    fn schema(&self, input: &Schema) -> Result<Schema>;

    /// Turns the rows, which come in order, into rows of `output`. It has a thread of its own, and may block.
    fn run(&self, input: Rows, output: SchemaRef, context: &Context) -> Result<Rows>;

    /// The columns that it needs, if it passes on all that it is given and only adds columns after them.
    fn reads(&self) -> Option<Vec<String>> {
        None
    }

    /// Whether each row out depends only on the same row in and on those before it.
    fn row_for_row(&self) -> bool {
        false
    }

    /// An upper bound on its rows, if it makes them from nothing and knows one.
    fn most_rows(&self) -> Option<u64> {
        None
    }

    /// If it calls a user's function: what that gives, and the plan of its rows if they are not the stage's input.
    fn function(&self) -> Option<(&Gives, Option<&LogicalPlan>)> {
        None
    }
}

impl Frame {
    pub(super) fn through(self, stage: impl Stage) -> Result<Self> {
        let node = Arc::new(StageNode::new(Arc::new(stage), self.plan)?);
        Ok(Self { plan: LogicalPlan::Extension(Extension { node }), ..self })
    }
}

/// `schema` with more columns at its end.
pub(super) fn wider_schema(schema: &Schema, more: impl IntoIterator<Item = Field>) -> Schema {
    let fields = Vec::from_iter(schema.fields().iter().cloned().chain(more.into_iter().map(Arc::new)));
    Schema::new_with_metadata(fields, schema.metadata().clone())
}

/// `batch` with more columns at its end, which make it fit `schema`.
pub(super) fn wider_batch(
    batch: &RecordBatch,
    more: impl IntoIterator<Item = ArrayRef>,
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    new_batch(schema, batch.columns().iter().cloned().chain(more).collect(), batch.num_rows())
}

/// `batch` with each column in the type that `schema` has in its place.
pub(super) fn cast_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields()).map(|(rows, field)| cast(rows, field.data_type()));
    new_batch(schema, columns.collect::<Result<_, _>>()?, batch.num_rows())
}

/// A batch that keeps its length even with no columns.
pub(super) fn new_batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

pub(super) type StageNode = Node<dyn Stage>;
pub(super) type Planner = node::Planner<dyn Stage>;

impl Operation for dyn Stage {
    const NAME: &'static str = "Stage";
    const PASSES_FILTERS: bool = false;

    fn passes_limits(&self) -> bool {
        self.row_for_row()
    }

    fn gives(&self, input: &Schema) -> Result<Schema> {
        self.schema(input)
    }

    fn needs(&self) -> Option<Vec<String>> {
        self.reads()
    }

    fn plan(self: &Arc<Self>, input: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let (stage, schema) = (Arc::clone(self), Arc::new(self.gives(&input.schema())?));
        Ok(OrderedExec::plan(format!("{stage:?}"), vec![input], schema, move |inputs, output, context| {
            stage.run(context.read(&inputs[0])?, output, context)
        }))
    }
}
