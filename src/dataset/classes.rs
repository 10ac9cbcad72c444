//! The classes of a job's input, which are the labels of a zero-shot job that lists none.
//!
//! The column `class` is traced from the model back to where its values come from, and is computed there for every
//! row. So a filter, a limit or a shard changes no row's answer, and no model or function runs twice.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::frame::Frame;
use super::inference::{InferenceNode, Operator};
use super::input::Input;
use super::node::extension;
use super::plan::Plan;
use super::stage::StageNode;
use super::{Dataset, Gives, RunOptions};
use crate::Result;
use crate::tasks::{Classify, MOST_CLASSES, unusable_classes};

const COLUMN: &str = "class";

/// The distinct classes, sorted. There are none for a model that does not ask for them.
pub(super) fn of(plan: &Plan, operator: &Arc<Operator>, options: &RunOptions) -> Result<Vec<String>> {
    let task = (&*operator.model as &dyn Any).downcast_ref::<Classify>();
    if !task.is_some_and(Classify::takes_classes) {
        return Ok(Vec::new());
    }
    let mut origins = Vec::new();
    plan.lowered.apply_with_subqueries(|step| {
        if let Some(node) = extension::<InferenceNode>(step).filter(|node| Arc::ptr_eq(&node.operator, operator)) {
            find(&node.input, &mut origins)?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;

    // A job with one input may read only a shard of it.
    let only = plan.scans.first().filter(|_| plan.sources.len() == 1);
    let whole = only.map(|scan| Frame::scan(scan.table(1 << 20))).transpose()?;
    let mut classes = BTreeSet::new();
    for (rows, class) in origins {
        let is_its_scan =
            |whole: &&Frame| matches!(rows, LogicalPlan::TableScan(_)) && whole.plan.schema() == rows.schema();
        let frame = whole.as_ref().filter(is_its_scan).cloned().unwrap_or_else(|| Frame::new(rows.clone()));
        let column = Input::Lowered(Arc::new(frame.project(vec![class.alias(COLUMN)])?.plan));
        for batch in Dataset::new(column).stream(&options.aside())? {
            let names = cast(batch?.column(0), &DataType::Utf8)?;
            let names = BTreeSet::from_iter(names.as_string::<i32>().iter().flatten());
            classes.extend(names.into_iter().filter(|name| !name.is_empty()).map(String::from));
            if classes.len() > MOST_CLASSES {
                return Err(unusable_classes(&format!("there are over {MOST_CLASSES}")));
            }
        }
    }
    Ok(classes.into_iter().collect())
}

/// Rows, and the class of each.
type Origins = Vec<(LogicalPlan, Expr)>;

/// Traces the last column of that name, which may since have been dropped.
fn find(plan: &LogicalPlan, origins: &mut Origins) -> Result<()> {
    match plan.schema().columns().into_iter().find(|column| column.name == COLUMN) {
        Some(column) => trace(plan, Expr::Column(column), origins),
        None => inputs(plan).into_iter().try_for_each(|input| find(input, origins)),
    }
}

/// `class` is an expression over the columns of `plan`.
fn trace(plan: &LogicalPlan, class: Expr, origins: &mut Origins) -> Result<()> {
    let in_terms_of = |column: &dyn Fn(usize) -> Expr| {
        let replaced = class.clone().transform_up(|part| match &part {
            Expr::Column(name) => Ok(Transformed::yes(column(plan.schema().index_of_column(name)?))),
            _ => Ok(Transformed::no(part)),
        });
        replaced.map(|replaced| replaced.data)
    };
    let used = class.column_refs();
    let is_made_here = match plan {
        LogicalPlan::Projection(step) => {
            return trace(&step.input, in_terms_of(&|index| step.expr[index].clone().unalias())?, origins);
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            return plan.inputs().into_iter().try_for_each(|input| {
                let column = |index| Expr::Column(input.schema().qualified_field(index).into());
                trace(input, in_terms_of(&column)?, origins)
            });
        }
        // An expression may give a class to the rows that found no match.
        LogicalPlan::Join(_) => !matches!(class, Expr::Column(_)),
        _ => matches!(function(plan), Some((Gives::Column(made), _)) if used.iter().any(|column| column.name == *made)),
    };
    let has_columns = |input: &&LogicalPlan| used.iter().all(|column| input.schema().has_column(column));
    if let Some(input) = inputs(plan).into_iter().find(has_columns).filter(|_| !is_made_here) {
        return trace(input, class.clone(), origins);
    }
    if plan.exists(|step| Ok(extension::<InferenceNode>(step).is_some() || function(step).is_some()))? {
        return Err(unusable_classes(
            "a model or a function makes that column, which has to be written or materialized first",
        ));
    }
    origins.push((plan.clone(), class.clone()));
    Ok(())
}

fn function(plan: &LogicalPlan) -> Option<(&Gives, Option<&LogicalPlan>)> {
    extension::<StageNode>(plan)?.operator.function()
}

fn inputs(plan: &LogicalPlan) -> Vec<&LogicalPlan> {
    function(plan).and_then(|(_, rows)| rows).map_or_else(|| plan.inputs(), |rows| vec![rows])
}
