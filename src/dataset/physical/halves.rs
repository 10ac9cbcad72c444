//! An aggregate in two halves: one for any part of the rows, and one that merges the parts' results in their order.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode};

use super::{Context, OrderedExec, Rows};

pub(in crate::dataset) struct Halves {
    pub(super) whole: AggregateExec,
    /// It has the input of the whole.
    pub(in crate::dataset) partial: Arc<dyn ExecutionPlan>,
}

impl Halves {
    /// None unless `plan` is an aggregate that can be split.
    pub(in crate::dataset) fn of(plan: &Arc<dyn ExecutionPlan>) -> Result<Option<Self>> {
        let Some(whole) = plan.downcast_ref::<AggregateExec>().filter(|it| can_split(it)) else { return Ok(None) };
        let (groups, functions, filters) = (whole.group_expr().clone(), whole.aggr_expr(), whole.filter_expr());
        let (input, schema) = (Arc::clone(whole.input()), whole.input_schema());
        let partial = AggregateExec::try_new(
            AggregateMode::Partial,
            groups,
            functions.to_vec(),
            filters.to_vec(),
            input,
            schema,
        )?;
        Ok(Some(Self { whole: whole.clone(), partial: Arc::new(partial) }))
    }

    /// What the whole would give, from the results of [`partial`](Self::partial).
    pub(in crate::dataset) fn merging(&self, partials: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let (groups, functions) = (self.whole.group_expr().as_final(), self.whole.aggr_expr().to_vec());
        let (filters, schema) = (vec![None; functions.len()], self.whole.input_schema());
        Ok(Arc::new(AggregateExec::try_new(AggregateMode::Final, groups, functions, filters, partials, schema)?))
    }

    /// The same, at once.
    pub(super) fn merge(&self, partials: Rows, context: &Context) -> crate::Result<Rows> {
        context.read(&self.merging(OrderedExec::once(partials, self.partial.schema(), Vec::new()))?)
    }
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
