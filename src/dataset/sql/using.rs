//! The keys of an outer join with `USING`.
//!
//! A bare name or `*` should give the key of whichever side has the row. DataFusion picks one side, by its place or by
//! its table's name, and so gives null for the rows that only the other side has.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinConstraint, JoinType, Result};
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::syntax::Text;

/// `plan` was made from `text`. A key that is written with its table, as in `WHERE b.k IS NULL`, stays that side's.
pub(super) fn merge_keys(plan: LogicalPlan, text: &Text) -> Result<LogicalPlan> {
    let is_named = |key: &Column| follows_table(text, key, &|token| is_word(token, &key.name));
    let is_starred = |key: &Column| follows_table(text, key, &|token| *token == Token::Mul);

    // Of a key that is used both ways, only the selected columns can be told apart: those with a table have a span.
    let plan = project(plan, &|node| {
        let LogicalPlan::Projection(projection) = node else { return None };
        let mut keys = match projection.input.as_ref() {
            LogicalPlan::Filter(filter) => padded_keys(&filter.input),
            input => padded_keys(input),
        };
        keys.retain(|(key, _)| is_named(key) && !is_starred(key));
        (!keys.is_empty()).then(|| (merge(projection.expr.clone(), &keys), LogicalPlan::clone(&projection.input)))
    })?;
    project(plan, &|node| {
        let mut keys = padded_keys(node);
        keys.retain(|(key, _)| !is_named(key) && !is_starred(key));
        let columns = || Vec::from_iter(node.schema().columns().into_iter().map(Expr::Column));
        (!keys.is_empty()).then(|| (merge(columns(), &keys), node.clone()))
    })
}

/// The expressions of a projection, and its input.
type Projected = (Vec<Expr>, LogicalPlan);

/// Replaces the operators for which `instead` gives a projection.
fn project(plan: LogicalPlan, instead: &dyn Fn(&LogicalPlan) -> Option<Projected>) -> Result<LogicalPlan> {
    let mut has_changed = false;
    let rewritten = plan.transform_up_with_subqueries(|node| {
        // Keys of two types are merged in the wider one.
        let node = if has_changed { node.recompute_schema()? } else { node };
        let Some((columns, input)) = instead(&node) else { return Ok(Transformed::new_transformed(node, has_changed)) };
        has_changed = true;
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, input.into())?)))
    })?;
    Ok(rewritten.data)
}

/// If `plan` is a join with `USING`, the keys that it may fill with nulls, each with its merged value.
fn padded_keys(plan: &LogicalPlan) -> Vec<(Column, Expr)> {
    let LogicalPlan::Join(join) = plan else { return Vec::new() };
    let mut keys = Vec::new();
    for (left, right) in join.on.iter().filter(|_| join.join_constraint == JoinConstraint::Using) {
        for (own, other, padding) in [(left, right, JoinType::Right), (right, left, JoinType::Left)] {
            let merged = coalesce().call(vec![own.clone(), other.clone()]);
            if let Expr::Column(key) = own
                && [padding, JoinType::Full].contains(&join.join_type)
                && merged.get_type(plan.schema()).is_ok()
            {
                keys.push((key.clone(), merged.alias_qualified(key.relation.clone(), key.name.clone())));
            }
        }
    }
    keys
}

fn merge(mut columns: Vec<Expr>, keys: &[(Column, Expr)]) -> Vec<Expr> {
    for (key, merged) in keys {
        for column in &mut columns {
            if matches!(&*column, Expr::Column(found) if found == key && found.spans().first().is_none()) {
                *column = merged.clone();
            }
        }
    }
    columns
}

/// Whether the text has the table of `key`, a dot, and then a token that `fits`.
fn follows_table(text: &Text, key: &Column, fits: &dyn Fn(&Token) -> bool) -> bool {
    let Some(table) = &key.relation else { return false };
    text.tokens
        .windows(3)
        .any(|near| is_word(&near[0].token, table.table()) && near[1].token == Token::Period && fits(&near[2].token))
}

fn is_word(token: &Token, name: &str) -> bool {
    matches!(token, Token::Word(word) if word.value.to_lowercase() == name.to_lowercase())
}
