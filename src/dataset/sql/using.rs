//! The keys of a join with `USING`.
//!
//! A bare name or `*` should give the key of whichever side has the row, and `a.k` that side's own. DataFusion takes a
//! bare name for one side's, or refuses it. So each key that an outer join pads is merged right above the join, and its
//! own values ride along for the uses that name its table. Those are known by their spans, which the others lack.

use std::ops::ControlFlow;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinConstraint, JoinType, Result, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection};
use datafusion::sql::sqlparser::ast::{self, FunctionArguments, visit_expressions_mut};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::habits::fill;
use super::syntax::Text;
use crate::io::HIDDEN;

/// If the error is a bare key that was refused, writes the first of its tables before it, with no span.
pub(super) fn mend(error: &DataFusionError, text: &mut Text) -> Option<()> {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else { return None };
    let SchemaError::AmbiguousReference { field } = &**cause else { return None };
    let diagnostic = error.diagnostic()?;
    let end = diagnostic.span.map(|span| Location::new(span.end.line, span.end.column))?;
    let at = text.tokens.iter().position(|token| token.span.end == end)?;
    let notes = diagnostic.notes.iter().filter_map(|note| note.message.strip_prefix("possible column "));
    let tables = Vec::from_iter(notes.filter_map(|column| column.strip_suffix(&field.name)?.strip_suffix('.')));
    // A table that is joined in another way may have such a column too.
    let table = tables.first().filter(|_| tables.len() <= joins_using(text, &field.name) + 1)?;
    let name = [Token::make_word(table, Some('"')), Token::Period, text.tokens[at].token.clone()];
    text.tokens.splice(at..=at, name.map(TokenWithSpan::wrap));
    Some(())
}

/// Makes `count(a.k)` another call than `count(k)`, which DataFusion would compute only once for both.
pub(super) fn set_apart(arguments: &mut FunctionArguments, text: &Text) -> crate::Result<()> {
    let visited = visit_expressions_mut(arguments, |part| {
        if let ast::Expr::CompoundIdentifier(names) = part
            && names.last().is_some_and(|name| name.span.end.line > 0 && joins_using(text, &name.value) > 0)
        {
            *part = fill("coalesce($1)", &[part]).map_or_else(ControlFlow::Break, ControlFlow::Continue)?;
        }
        ControlFlow::Continue(())
    });
    visited.break_value().map_or(Ok(()), Err)
}

/// `plan` was made from `text`.
pub(super) fn merge_keys(plan: LogicalPlan, text: &Text) -> Result<LogicalPlan> {
    // A subquery cannot reach the values that ride along.
    let mut correlated = Vec::new();
    plan.apply_with_subqueries(|node| {
        correlated.extend(node.all_out_ref_exprs().into_iter().filter_map(|outer| match outer {
            Expr::OuterReferenceColumn(_, column) => Some(column),
            _ => None,
        }));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut has_changed = false;
    let rewritten = plan.transform_up_with_subqueries(|node| {
        // Keys of two types are merged in the wider one.
        let node = if has_changed { with_own_keys(node, text)?.recompute_schema()? } else { node };
        let mut keys = padded_keys(&node);
        keys.retain(|(key, _)| !correlated.contains(key));
        if keys.is_empty() {
            return Ok(Transformed::new_transformed(node, has_changed));
        }
        has_changed = true;
        let merged =
            |column: Column| keys.iter().find(|(key, _)| *key == column).map_or(column.into(), |it| it.1.clone());
        let unsaved = keys.iter().map(|(key, _)| key).filter(|key| !node.schema().has_column(&own(key)));
        let saved = unsaved.map(|key| Expr::Column(key.clone()).alias(own(key).name));
        let columns = node.schema().columns().into_iter().map(merged).chain(saved).collect();
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, node.into())?)))
    })?;
    Ok(rewritten.data)
}

/// The column that holds a key's own values.
fn own(key: &Column) -> Column {
    Column::new_unqualified(format!("{HIDDEN}own_{}", key.flat_name()))
}

/// Gives a key its own values where it is written with its table, or comes from `a.*`.
fn with_own_keys(node: LogicalPlan, text: &Text) -> Result<LogicalPlan> {
    let (inputs, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    let is_selection = matches!(node, LogicalPlan::Projection(_));
    let rewritten = node.map_expressions(|whole| {
        let (name, is_selected) = (names.save(&whole), is_selection && matches!(whole, Expr::Column(_)));
        let is_own = |key: &Column| key.spans().first().is_some() || (is_selected && is_starred(key, text));
        let whole = whole.transform_up(|part| match &part {
            Expr::Column(key) if inputs.has_column(&own(key)) && is_own(key) => Ok(Transformed::yes(own(key).into())),
            _ => Ok(Transformed::no(part)),
        })?;
        Ok(whole.update_data(|whole| name.restore(whole)))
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

/// How many joins name this column after `USING`.
fn joins_using(text: &Text, name: &str) -> usize {
    let lists = text.tokens.split(|token| is_word(&token.token, "using")).skip(1);
    let names_it = |list: &&[TokenWithSpan]| {
        list.iter().take_while(|token| token.token != Token::RParen).any(|token| is_word(&token.token, name))
    };
    lists.filter(names_it).count()
}

/// Whether the text has the table of `key`, a dot and a star.
fn is_starred(key: &Column, text: &Text) -> bool {
    let Some(table) = &key.relation else { return false };
    let mut near = text.tokens.windows(3);
    near.any(|near| {
        is_word(&near[0].token, table.table()) && near[1].token == Token::Period && near[2].token == Token::Mul
    })
}

fn is_word(token: &Token, name: &str) -> bool {
    matches!(token, Token::Word(word) if word.value.to_lowercase() == name.to_lowercase())
}
