//! The logical node of an operator of our own: a [stage](super::stage) or a [model](super::inference).
//!
//! It tells the optimiser what may move below the operator: filters, limits, and the dropping of unused columns.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt::{self, Debug};
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::datatypes::Schema;
use async_trait::async_trait;
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};

use crate::Result;

/// What a [`Node`] does to the rows of its one input.
pub(super) trait Operation: Debug + Send + Sync + 'static {
    const NAME: &'static str;
    /// Whether a filter on the input's columns may go first.
    const PASSES_FILTERS: bool;

    /// Whether a limit may go first.
    fn passes_limits(&self) -> bool;

    /// The columns that it gives.
    fn gives(&self, input: &Schema) -> Result<Schema>;

    /// The columns that it needs, if it passes on all that it is given and only adds columns after them.
    fn needs(&self) -> Option<Vec<String>>;

    fn plan(self: &Arc<Self>, input: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>>;
}

/// Nodes are rebuilt as a plan is optimised, and all of them point to the same operator.
#[derive(Debug)]
pub(super) struct Node<T: ?Sized> {
    pub(super) operator: Arc<T>,
    pub(super) input: LogicalPlan,
    schema: DFSchemaRef,
}

impl<T: Operation + ?Sized> Node<T> {
    pub(super) fn new(operator: Arc<T>, input: LogicalPlan) -> Result<Self> {
        let (before, after) = (input.schema(), operator.gives(input.schema().as_arrow())?);
        // A column that keeps its place keeps its table's name, by which SQL may refer to it.
        let fields = after.fields().iter().enumerate().map(|(index, field)| {
            let old = (index < before.fields().len()).then(|| before.qualified_field(index));
            let table = old.filter(|(_, old)| old.name() == field.name()).and_then(|(table, _)| table.cloned());
            (table, Arc::clone(field))
        });
        let schema = Arc::new(DFSchema::new_with_metadata(fields.collect(), after.metadata().clone())?);
        Ok(Self { operator, input, schema })
    }

    fn identity(&self) -> (*const (), &LogicalPlan) {
        (Arc::as_ptr(&self.operator).cast(), &self.input)
    }
}

/// The node of this type at the top of `plan`, if there is one.
pub(super) fn extension<T: 'static>(plan: &LogicalPlan) -> Option<&T> {
    match plan {
        LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
        _ => None,
    }
}

impl<T: Operation + ?Sized> UserDefinedLogicalNodeCore for Node<T> {
    fn name(&self) -> &str {
        T::NAME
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
        write!(f, "{}: {:?}", T::NAME, self.operator)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> datafusion::error::Result<Self> {
        Ok(Self::new(Arc::clone(&self.operator), inputs.swap_remove(0))?)
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        let passed = if T::PASSES_FILTERS { self.input.schema().fields().len() } else { 0 };
        self.schema.fields().iter().skip(passed).map(|field| field.name().clone()).collect()
    }

    fn supports_limit_pushdown(&self) -> bool {
        self.operator.passes_limits()
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        let input = self.input.schema().as_arrow();
        let Some(names) = self.operator.needs() else { return Some(vec![(0..input.fields().len()).collect()]) };
        let mut needed = names.iter().map(|name| input.index_of(name).ok()).collect::<Option<Vec<_>>>()?;
        needed.extend(output_columns.iter().filter(|&&column| column < input.fields().len()));
        Some(vec![needed])
    }
}

impl<T: Operation + ?Sized> PartialEq for Node<T> {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl<T: Operation + ?Sized> Eq for Node<T> {}

impl<T: Operation + ?Sized> PartialOrd for Node<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.identity().partial_cmp(&other.identity())
    }
}

impl<T: Operation + ?Sized> Hash for Node<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// Plans the nodes of one kind of operation.
pub(super) struct Planner<T: ?Sized>(PhantomData<T>);

impl<T: ?Sized> Planner<T> {
    pub(super) fn new() -> Self {
        Self(PhantomData)
    }
}

#[async_trait]
impl<T: Operation + ?Sized> ExtensionPlanner for Planner<T> {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &SessionState,
    ) -> datafusion::error::Result<Option<Arc<dyn ExecutionPlan>>> {
        let node = node.as_any().downcast_ref::<Node<T>>();
        Ok(node.map(|node| node.operator.plan(Arc::clone(&inputs[0]))).transpose()?)
    }
}
