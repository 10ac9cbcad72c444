//! The logical node, which tells the optimiser what may move below a model: filters on its input, limits, and
//! the dropping of columns that nothing uses.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};

use super::Operator;

#[derive(Debug)]
pub(in crate::dataset) struct InferenceNode {
    pub(in crate::dataset) operator: Arc<Operator>,
    pub(in crate::dataset) input: LogicalPlan,
    schema: DFSchemaRef,
}

impl InferenceNode {
    pub(in crate::dataset) fn new(operator: Arc<Operator>, input: LogicalPlan) -> Result<Self> {
        let added = DFSchema::from_unqualified_fields(operator.adds.clone(), Default::default())?;
        Ok(Self { schema: Arc::new(input.schema().join(&added)?), operator, input })
    }

    fn identity(&self) -> (*const Operator, &LogicalPlan) {
        (Arc::as_ptr(&self.operator), &self.input)
    }
}

impl UserDefinedLogicalNodeCore for InferenceNode {
    fn name(&self) -> &str {
        "Inference"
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
        write!(f, "Inference: {:?}", self.operator)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Self::new(Arc::clone(&self.operator), inputs.swap_remove(0))
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        self.operator.adds.iter().map(|field| field.name().clone()).collect()
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        let input = self.input.schema().as_arrow();
        let mut needed = self.operator.read_indices(input).ok()?;
        needed.extend(output_columns.iter().filter(|&&column| column < input.fields().len()));
        Some(vec![needed])
    }
}

impl PartialEq for InferenceNode {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for InferenceNode {}

impl PartialOrd for InferenceNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.identity().partial_cmp(&other.identity())
    }
}

impl Hash for InferenceNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
