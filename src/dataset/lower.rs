//! From a dataset's steps to a logical plan. Every mistake that the columns alone reveal is found here.
//!
//! Hidden columns ride along through every step, and the last projection drops them.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::SchemaError;
use datafusion::datasource::provider_as_source;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, LogicalPlanBuilder, SortExpr, UNNAMED_TABLE, ident};

use super::inference::{InferenceNode, Operator};
use super::{SortKey, Step};
use crate::io::HIDDEN;
use crate::tasks::Model;
use crate::{Error, Result};

/// The plan, and its models in the order that rows meet them.
pub(super) fn lower(
    table: Arc<dyn TableProvider>,
    steps: &[Step],
    session: &SessionState,
) -> Result<(LogicalPlan, Vec<Arc<Operator>>)> {
    let mut plan = LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(table), None)?;
    let (mut operators, mut order) = (Vec::new(), Vec::new());
    for step in filters_before_sorts(steps) {
        let mut infer = |plan, model| infer(plan, model, &mut operators);
        plan = match step {
            Step::Filter(condition) => filter(plan, condition, session)?,
            Step::Select(columns) => select(plan, columns)?,
            Step::Limit(rows) => plan.limit(0, Some((*rows).min(i64::MAX as usize)))?,
            Step::Sort(keys) => sort(plan, keys, &mut order)?,
            Step::Classify(task) => infer(plan, task.clone())?,
            Step::Generate(task) => infer(plan, task.clone())?,
            Step::Infer(model) => infer(plan, Arc::clone(model))?,
        };
    }
    let visible = columns(&plan, |name| !name.starts_with(HIDDEN));
    Ok((plan.project(visible)?.build()?, operators))
}

/// A filter gives the same rows on either side of a stable sort, but DataFusion will not move it past the
/// numbering that makes the sort stable.
fn filters_before_sorts(steps: &[Step]) -> Vec<&Step> {
    let commutes = |step: &Step| matches!(step, Step::Filter(_) | Step::Sort(_));
    let mut steps: Vec<_> = steps.iter().collect();
    for run in steps.chunk_by_mut(|a, b| commutes(a) && commutes(b)) {
        run.sort_by_key(|step| matches!(step, Step::Sort(_)));
    }
    steps
}

fn filter(plan: LogicalPlanBuilder, condition: &str, session: &SessionState) -> Result<LogicalPlanBuilder> {
    let schema = Arc::clone(plan.schema());
    let filtered = session.create_logical_expr(condition, &schema).and_then(|expression| {
        super::condition::check(&expression, &schema)?;
        plan.filter(expression)
    });
    filtered.map_err(|error| {
        if let DataFusionError::SchemaError(cause, _) = error.find_root()
            && let SchemaError::FieldNotFound { field, .. } = &**cause
        {
            let advice = "In a condition, text goes in 'single quotes' and a name with spaces or dots in \"double\".";
            let name = field.relation.as_ref().map_or(field.name.clone(), |table| format!("{table}.{}", field.name));
            return Error::no_column(&name, schema.as_arrow(), advice);
        }
        Error::Invalid(format!("cannot filter by `{condition}`: {}", error.find_root().message()))
    })
}

fn select(plan: LogicalPlanBuilder, names: &[String]) -> Result<LogicalPlanBuilder> {
    if names.is_empty() {
        return Err(Error::Invalid("select at least one column".into()));
    }
    let mut kept = Vec::new();
    for (index, name) in names.iter().enumerate() {
        if names[..index].contains(name) {
            return Err(Error::Invalid(format!("the column \"{name}\" is selected twice")));
        }
        kept.push(column(plan.schema().as_arrow(), name, "Select from those.")?);
    }
    kept.extend(columns(&plan, |name| name.starts_with(HIDDEN)));
    Ok(plan.project(kept)?)
}

/// DataFusion's sort is not stable, and it drops a sort that another follows. So `order` spells out the rows'
/// present order in hidden columns (their first position, and copies of earlier keys), and it breaks the ties.
fn sort(mut plan: LogicalPlanBuilder, keys: &[SortKey], order: &mut Vec<SortExpr>) -> Result<LogicalPlanBuilder> {
    if order.is_empty() {
        let position = format!("{HIDDEN}position");
        order.push(ident(&position).sort(true, false));
        plan = plan.window([row_number().alias(position)])?;
    }
    let mut kept = columns(&plan, |_| true);
    for key in keys.iter().rev() {
        let copy = format!("{HIDDEN}order_{}", order.len());
        kept.push(column(plan.schema().as_arrow(), &key.column, "Sort by one of those.")?.alias(&copy));
        order.insert(0, ident(copy).sort(!key.descending, key.nulls_first));
    }
    Ok(plan.project(kept)?.sort(order.clone())?)
}

fn infer(
    plan: LogicalPlanBuilder,
    model: Arc<dyn Model>,
    operators: &mut Vec<Arc<Operator>>,
) -> Result<LogicalPlanBuilder> {
    let operator = Arc::new(Operator::new(model, plan.schema().as_arrow())?);
    operators.push(Arc::clone(&operator));
    let node = Arc::new(InferenceNode::new(operator, plan.build()?)?);
    Ok(LogicalPlanBuilder::from(LogicalPlan::Extension(Extension { node })))
}

fn column(schema: &Schema, name: &str, advice: &str) -> Result<Expr> {
    match schema.column_with_name(name) {
        Some(_) if !name.starts_with(HIDDEN) => Ok(ident(name)),
        _ => Err(Error::no_column(name, schema, advice)),
    }
}

fn columns(plan: &LogicalPlanBuilder, keep: impl Fn(&str) -> bool) -> Vec<Expr> {
    plan.schema().columns().into_iter().filter(|column| keep(&column.name)).map(Expr::Column).collect()
}
