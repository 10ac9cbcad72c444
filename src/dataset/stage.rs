//! A step that DataFusion has no operator for, written as a function from one iterator of batches to another.

use std::cmp::Ordering;
use std::fmt::{self, Debug};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};

use super::frame::Frame;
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

/// A batch that keeps its length even with no columns.
pub(super) fn new_batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

#[derive(Debug)]
pub(super) struct StageNode {
    pub(super) stage: Arc<dyn Stage>,
    input: LogicalPlan,
    schema: DFSchemaRef,
}

impl StageNode {
    fn new(stage: Arc<dyn Stage>, input: LogicalPlan) -> Result<Self> {
        let (before, after) = (input.schema(), stage.schema(input.schema().as_arrow())?);
        // A column that keeps its place keeps its table's name, by which SQL may refer to it.
        let fields = after.fields().iter().enumerate().map(|(index, field)| {
            let old = (index < before.fields().len()).then(|| before.qualified_field(index));
            let table = old.filter(|(_, old)| old.name() == field.name()).and_then(|(table, _)| table.cloned());
            (table, Arc::clone(field))
        });
        let schema = Arc::new(DFSchema::new_with_metadata(fields.collect(), after.metadata().clone())?);
        Ok(Self { stage, input, schema })
    }

    fn identity(&self) -> (*const (), &LogicalPlan) {
        (Arc::as_ptr(&self.stage).cast(), &self.input)
    }
}

impl UserDefinedLogicalNodeCore for StageNode {
    fn name(&self) -> &str {
        "Stage"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stage.fmt(f)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> datafusion::error::Result<Self> {
        Ok(Self::new(Arc::clone(&self.stage), inputs.swap_remove(0))?)
    }

    fn supports_limit_pushdown(&self) -> bool {
        self.stage.row_for_row()
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        let input = self.input.schema().as_arrow();
        let Some(reads) = self.stage.reads() else { return Some(vec![(0..input.fields().len()).collect()]) };
        let mut needed = reads.iter().map(|name| input.index_of(name).ok()).collect::<Option<Vec<_>>>()?;
        needed.extend(output_columns.iter().filter(|&&column| column < input.fields().len()));
        Some(vec![needed])
    }
}

impl PartialEq for StageNode {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for StageNode {}

impl PartialOrd for StageNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.identity().partial_cmp(&other.identity())
    }
}

impl Hash for StageNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// Plans a [`StageNode`].
pub(super) struct Planner;

#[async_trait]
impl ExtensionPlanner for Planner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &SessionState,
    ) -> datafusion::error::Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(node) = node.as_any().downcast_ref::<StageNode>() else { return Ok(None) };
        let stage = Arc::clone(&node.stage);
        let schema = Arc::new(stage.schema(&inputs[0].schema())?);
        Ok(Some(OrderedExec::plan(format!("{stage:?}"), inputs.to_vec(), schema, move |inputs, output, context| {
            stage.run(context.read(&inputs[0])?, output, context)
        })))
    }
}
