//! Mends, finds and explains what is wrong with a query.

use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, DFSchema, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

use super::syntax::Text;
use crate::Error;
use crate::dataset::frame::is_hidden;
use crate::dataset::ops::condition::check_comparisons;
use crate::io::TextReason;

/// The column that was not found, and those that were there.
fn missing(error: &DataFusionError) -> Option<(&Column, &[Column])> {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else { return None };
    let SchemaError::FieldNotFound { field, valid_fields } = &**cause else { return None };
    Some((field, valid_fields))
}

/// If the error is a name that may mean something all the same, changes `text` for another try and says so.
pub(super) fn mend(error: &DataFusionError, text: &mut Text) -> bool {
    let Some((wrong, valid)) = missing(error) else { return false };
    let span = wrong.spans().first().or_else(|| error.diagnostic()?.span);
    let end = span.map(|span| Location::new(span.end.line, span.end.column));
    mend_capitals(wrong, end, valid, text) || end.is_some_and(|end| text.aliases.insert(end))
}

/// Respells a column or its table, where it differs from just one in its capitals. With no `end`, every use is meant.
fn mend_capitals(wrong: &Column, end: Option<Location>, valid: &[Column], text: &mut Text) -> bool {
    let table = |column: &Column| column.relation.as_ref().map(|table| table.table().to_owned());
    let is_alike = |column: &&Column| {
        column.name.to_lowercase() == wrong.name.to_lowercase()
            && table(wrong).is_none_or(|name| table(column).is_some_and(|it| it.to_lowercase() == name.to_lowercase()))
    };
    let mut spellings = valid.iter().filter(is_alike).map(|it| (table(wrong).and(table(it)), &it.name));
    let Some((right_table, right)) = spellings.next().filter(|first| spellings.all(|other| other == *first)) else {
        return false;
    };
    let mut mended = false;
    for at in 0..text.tokens.len() {
        if text.is_word(at, &wrong.name) && end.is_none_or(|end| end == text.tokens[at].span.end) {
            match table(wrong).zip(right_table.as_ref()) {
                Some((written, right_table)) if at >= 2 && text.is_word(at - 2, &written) => {
                    mended |= text.respell(at - 2, right_table) | text.respell(at, right);
                }
                Some(_) => {}
                None => mended |= text.respell(at, right),
            }
        }
    }
    mended
}

/// Refuses what is wrong with the types, and comparisons that would be answered wrongly.
pub(super) fn check(plan: &LogicalPlan, session: &SessionState) -> Result<(), DataFusionError> {
    plan.apply_with_subqueries(|node| {
        let mut columns = DFSchema::empty();
        node.inputs().iter().for_each(|input| columns.merge(input.schema()));
        node.apply_expressions(|expr| check_comparisons(expr, &columns).map(|()| TreeNodeRecursion::Continue))
    })?;
    TypeCoercion::new().analyze(plan.clone(), session.config_options()).map(drop)
}

/// `columns` are those of the query's tables.
pub(super) fn explain(error: DataFusionError, text: &Text, columns: &[FieldRef]) -> Error {
    if let Some((wrong, valid)) = missing(&error) {
        let show = |column: &Column| if wrong.relation.is_some() { column.flat_name() } else { column.name.clone() };
        let mut found = Vec::new();
        for name in valid.iter().filter(|column| !is_hidden(&column.name)).map(show) {
            found.extend((!found.contains(&name)).then_some(name));
        }
        let found = if found.is_empty() { String::new() } else { format!("; found {}", found.join(", ")) };
        let advice = "Text goes in 'single quotes', and a name with spaces or dots in \"double\".";
        return Error::Invalid(format!("no column \"{}\"{found}. {advice}", show(wrong)));
    }
    match Error::from(error) {
        Error::Query(error) => {
            let message = error.find_root().message();
            let is_about_text = message.contains("Utf8") || message.contains("String");
            let why = columns.iter().filter(|_| is_about_text).find_map(|column| why_text(column, text));
            // DataFusion goes on to list every signature, and to ask for a report.
            let first_line = message.lines().next().unwrap_or_default();
            Error::Invalid(format!("cannot run the query: {first_line}{}", why.unwrap_or_default()))
        }
        ours => ours,
    }
}

/// Why the column was read as text, if the query computes with it.
fn why_text(column: &FieldRef, text: &Text) -> Option<String> {
    let (TextReason::Misfit(why) | TextReason::Unsettled(why)) = TextReason::of(column)? else { return None };
    let is_operator = |token: &Token| matches!(token, Token::Plus | Token::Minus | Token::Mul | Token::Div);
    let computes = text.tokens.windows(3).any(|near| {
        matches!(&near[1].token, Token::Word(word) if word.value == *column.name())
            && (near[0].token == Token::LParen || is_operator(&near[0].token) || is_operator(&near[2].token))
    });
    computes.then(|| format!("\nColumn {:?} is text: {why}.", column.name()))
}
