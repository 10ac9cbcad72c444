//! Refuses conditions that DataFusion would answer wrongly, or explain badly.

use chrono::NaiveDate;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};

use crate::io::TextReason;

pub(in crate::dataset) fn check(condition: &Expr, schema: &DFSchema) -> Result<()> {
    if condition.exists(|part| Ok(matches!(part, Expr::AggregateFunction(_) | Expr::WindowFunction(_))))? {
        return Err(DataFusionError::Plan("a condition sees one row at a time".into()));
    }
    check_comparisons(condition, schema)
}

pub(in crate::dataset) fn check_comparisons(condition: &Expr, schema: &DFSchema) -> Result<()> {
    let check_part = |part: &Expr| {
        let fault = match part {
            Expr::BinaryExpr(pair)
                if matches!(pair.op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq) =>
            {
                misordered(&pair.left, &pair.right, schema).or_else(|| misordered(&pair.right, &pair.left, schema))
            }
            Expr::Between(range) => misordered(&range.expr, &range.low, schema),
            _ => None,
        };
        fault.map_or(Ok(TreeNodeRecursion::Continue), |fault| Err(DataFusionError::Plan(fault)))
    };
    condition.apply(check_part).map(drop)
}

/// Why `column` cannot be ordered against `bound`, if it holds numbers or dates that had to be left as text. They
/// would be compared letter by letter.
fn misordered(column: &Expr, bound: &Expr, schema: &DFSchema) -> Option<String> {
    let field = schema.qualified_field_from_column(column.try_as_col()?).ok()?.1;
    let is_date = |text: &str| NaiveDate::parse_and_remainder(text, "%Y-%m-%d").is_ok();
    let is_value = bound.get_type(schema).is_ok_and(|kind| !kind.is_string())
        || bound.as_literal().and_then(|literal| literal.try_as_str()?).is_some_and(is_date);
    match TextReason::of(field)? {
        TextReason::Unsettled(why) => Some(format!("column {:?} is text: {why}", field.name())),
        TextReason::Misfit(why) if is_value => Some(format!(
            "column {:?} is text: {why}. Correct the cell, or give --null-values or --column-types.",
            field.name()
        )),
        _ => None,
    }
}
