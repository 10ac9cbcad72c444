//! The keys of a join with `USING`.
//!
//! A bare name or `*` should give the key of whichever side has the row, and `a.k` that side's own. DataFusion takes a
//! bare name for one side's, or refuses it. So each key that an outer join pads is merged right above the join, and its
//! own values ride along for the uses that name its table. Those are found in the text by their spans.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinConstraint, JoinType, Result, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, Sort};
use datafusion::sql::sqlparser::ast::{self, visit_expressions_mut};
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
pub(super) fn set_apart(call: &mut ast::Function, text: &Text) -> crate::Result<()> {
    let visited = visit_expressions_mut(call, |part| {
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
    if let Some(sorted) = sorted_by_own_keys(&node, text)? {
        return Ok(sorted);
    }
    let (inputs, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    let (is_selection, is_sort) = (matches!(node, LogicalPlan::Projection(_)), matches!(node, LogicalPlan::Sort(_)));
    let rewritten = node.map_expressions(|whole| {
        let (name, is_selected) = (names.save(&whole), is_selection && matches!(whole, Expr::Column(_)));
        let is_own = |key: &Column| {
            has_table(key, text) || (is_selected && is_starred(key, text)) || (is_sort && is_sorted_by(key, text))
        };
        let whole = whole.transform_up(|part| match &part {
            Expr::Column(key) if inputs.has_column(&own(key)) && is_own(key) => Ok(Transformed::yes(own(key).into())),
            _ => Ok(Transformed::no(part)),
        })?;
        Ok(whole.update_data(|whole| name.restore(whole)))
    })?;
    Ok(rewritten.data)
}

/// In `SELECT k … ORDER BY a.k`, the selection has to keep the key's own values until they have been sorted by.
fn sorted_by_own_keys(node: &LogicalPlan, text: &Text) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::Sort(sort) = node else { return Ok(None) };
    let LogicalPlan::Projection(selection) = &*sort.input else { return Ok(None) };
    let keys = sort.expr.iter().flat_map(|key| key.expr.column_refs()).filter(|key| is_sorted_by(key, text));
    let is_dropped = |own: &Column| selection.input.schema().has_column(own) && !selection.schema.has_column(own);
    let dropped = BTreeSet::from_iter(keys.map(own).filter(is_dropped));
    if dropped.is_empty() {
        return Ok(None);
    }
    let wider = selection.expr.iter().cloned().chain(dropped.into_iter().map(Expr::Column)).collect();
    let input = LogicalPlan::Projection(Projection::try_new(wider, selection.input.clone())?).into();
    let sorted = with_own_keys(LogicalPlan::Sort(Sort { input, ..sort.clone() }), text)?;
    Ok(Some(LogicalPlan::Projection(Projection::new_from_schema(sorted.into(), selection.schema.clone()))))
}

/// Whether this use of a column is written with its table.
fn has_table(key: &Column, text: &Text) -> bool {
    let Some(end) = key.spans().first().map(|span| Location::new(span.end.line, span.end.column)) else { return false };
    text.tokens.windows(2).any(|near| near[0].token == Token::Period && near[1].span.end == end)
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

fn is_starred(key: &Column, text: &Text) -> bool {
    follows_table(&text.tokens, key, |token| *token == Token::Mul)
}

/// Whether the last `ORDER BY` has the key with its table. There, a column that is also selected has lost its span.
fn is_sorted_by(key: &Column, text: &Text) -> bool {
    let start = text.tokens.iter().rposition(|token| is_word(&token.token, "order"));
    start.is_some_and(|start| follows_table(&text.tokens[start..], key, |token| is_word(token, &key.name)))
}

/// Whether the table of `key` is written there, with a dot and then a token that `fits`.
fn follows_table(tokens: &[TokenWithSpan], key: &Column, fits: impl Fn(&Token) -> bool) -> bool {
    let Some(table) = &key.relation else { return false };
    let is_written = |near: &&[TokenWithSpan]| near[1].token == Token::Period && near[1].span.end.line > 0;
    tokens.windows(3).filter(is_written).any(|near| is_word(&near[0].token, table.table()) && fits(&near[2].token))
}

fn is_word(token: &Token, name: &str) -> bool {
    matches!(token, Token::Word(word) if word.value.to_lowercase() == name.to_lowercase())
}
