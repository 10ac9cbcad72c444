//! The execution plan, which hands its one ordered input partition to the engine.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{CardinalityEffect, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryStreamExt};

use super::Operator;
use crate::dataset::node::Operation;
use crate::engine::{Columns, lock};

#[derive(Debug)]
pub(super) struct InferenceExec {
    operator: Arc<Operator>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl InferenceExec {
    pub(super) fn plan(
        operator: &Arc<Operator>,
        input: Arc<dyn ExecutionPlan>,
        schema: SchemaRef,
    ) -> Arc<dyn ExecutionPlan> {
        // The input's columns keep their indices, so its ordering is this plan's too.
        let ordering = EquivalenceProperties::new_with_orderings(schema, input.output_ordering().cloned());
        let partitioning = Partitioning::UnknownPartitioning(1);
        let properties = PlanProperties::new(ordering, partitioning, EmissionType::Incremental, input.boundedness());
        Arc::new(Self { operator: Arc::clone(operator), input, properties: Arc::new(properties) })
    }
}

impl DisplayAs for InferenceExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "InferenceExec: {:?}", self.operator)
    }
}

impl ExecutionPlan for InferenceExec {
    fn name(&self) -> &str {
        "InferenceExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.operator.plan(children.swap_remove(0))?)
    }

    fn required_input_distribution(&self) -> Vec<Distribution> {
        vec![Distribution::SinglePartition]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let loaded = lock(&self.operator.loaded).take();
        let (pool, settings) = loaded.ok_or_else(|| internal_datafusion_err!("{:?} is not loaded", self.operator))?;
        let columns = Columns { reads: self.operator.read_indices(&self.input.schema())?, output: self.schema() };
        let output = pool.run(self.input.execute(0, context)?.err_into().boxed(), columns, settings)?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), output.err_into())))
    }
}
