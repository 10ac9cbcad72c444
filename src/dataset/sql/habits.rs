//! Rewrites what people are used to from DuckDB into what DataFusion knows. It works on the syntax tree, so a
//! user's values are never spliced into text.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    ObjectName, OrderByExpr, OrderByKind, Query, Select, SelectItem, Value, VisitMut, VisitorMut,
    visit_expressions_mut,
};

use super::syntax::{Text, parser};
use super::using::set_apart;
use crate::{Error, Result};

/// Other names for functions, and the function that they stand for.
const SYNONYMS: &[(&[&str], &str)] = &[
    (&["approx_count_distinct"], "approx_distinct"),
    (&["array_dot_product", "list_dot_product", "list_inner_product"], "inner_product"),
    (&["array_cosine_distance", "list_cosine_distance"], "cosine_distance"),
    (&["ceiling"], "ceil"),
    (&["datediff"], "date_diff"),
    (&["dayofmonth"], "day"),
    (&["first", "arbitrary"], "first_value"),
    (&["last"], "last_value"),
    (&["lcase"], "lower"),
    (&["length"], "len"),
    (&["list"], "array_agg"),
    (&["list_value"], "make_array"),
    (&["listagg", "group_concat"], "string_agg"),
    (&["regexp_matches"], "regexp_like"),
    (&["sign"], "signum"),
    (&["split", "string_split", "str_split"], "string_to_array"),
    (&["std", "stdev"], "stddev"),
    (&["strlen"], "octet_length"),
    (&["typeof"], "arrow_typeof"),
    (&["ucase"], "upper"),
    (&["variance"], "var"),
    (&["weekday"], "dayofweek"),
    (&["weekofyear"], "week"),
];

/// Calls that stand for an expression: their names, their number of arguments, and that expression.
const MACROS: &[(&[&str], usize, &str)] = &[
    (&["any_value"], 1, "first_value($1) FILTER (WHERE $1 IS NOT NULL)"),
    (&["arg_max", "max_by"], 2, "first_value($1 ORDER BY $2 DESC) FILTER (WHERE $1 IS NOT NULL AND $2 IS NOT NULL)"),
    (&["arg_min", "min_by"], 2, "first_value($1 ORDER BY $2) FILTER (WHERE $1 IS NOT NULL AND $2 IS NOT NULL)"),
    (&["array_cosine_similarity", "list_cosine_similarity"], 2, "1 - cosine_distance($1, $2)"),
    (&["count"], 0, "count(*)"),
    (&["count_if", "countif"], 1, "count(CASE WHEN $1 THEN 1 END)"),
    (&["date"], 1, "CAST($1 AS DATE)"),
    (&["date_add"], 2, "$1 + $2"),
    (&["dayname"], 1, "strftime($1, '%A')"),
    (&["if", "iff"], 3, "CASE WHEN $1 THEN $2 ELSE $3 END"),
    (&["last_day"], 1, "CAST(date_trunc('month', $1) + INTERVAL '1 month' - INTERVAL '1 day' AS DATE)"),
    (&["monthname"], 1, "strftime($1, '%B')"),
    (&["regexp_extract"], 2, "regexp_extract($1, $2, 0)"),
    (&["string_agg"], 1, "string_agg($1, ',')"),
];

/// `part` was parsed from `text`.
pub(super) fn translate(part: &mut impl VisitMut, text: &Text) -> Result<()> {
    part.visit(&mut Translate(text)).break_value().map_or(Ok(()), Err)
}

struct Translate<'a>(&'a Text);

impl Translate<'_> {
    /// Replaces the names that proved to be no column with the expressions that they are aliases of.
    fn put_in(&self, defined: &[(String, Expr)], part: &mut impl VisitMut) {
        let _ = visit_expressions_mut(part, |expr| {
            if let Expr::Identifier(name) = expr
                && self.0.aliases.contains(&name.span.end)
                && let Some((_, value)) = defined.iter().rfind(|(alias, _)| alias.eq_ignore_ascii_case(&name.value))
            {
                *expr = value.clone();
            }
            ControlFlow::<()>::Continue(())
        });
    }
}

impl VisitorMut for Translate<'_> {
    type Break = Error;

    /// `ORDER BY ALL`.
    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        if let Some(order) = &mut query.order_by
            && let OrderByKind::Expressions(keys) = &order.kind
            && let [key @ OrderByExpr { expr: Expr::Identifier(Ident { value, quote_style: None, .. }), .. }] =
                &keys[..]
            && value.eq_ignore_ascii_case("all")
        {
            let is_single = |item| matches!(item, &SelectItem::UnnamedExpr(_) | &SelectItem::ExprWithAlias { .. });
            let place = |place: usize| Expr::value(Value::Number(place.to_string(), false));
            order.kind = match query.body.as_select().filter(|select| select.projection.iter().all(is_single)) {
                Some(select) => OrderByKind::Expressions(
                    (1..=select.projection.len()).map(|at| OrderByExpr { expr: place(at), ..key.clone() }).collect(),
                ),
                None => OrderByKind::All(key.options),
            };
        }
        ControlFlow::Continue(())
    }

    /// A column with no name is named as it is written, and an alias can be used by later columns and in `WHERE`.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let mut defined = Vec::new();
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = item
                && !matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
            {
                *item = SelectItem::ExprWithAlias { alias: Ident::new(expr.to_string()), expr: expr.clone() };
            }
            self.put_in(&defined, item);
            // A second copy of a random value would be another value.
            if let SelectItem::ExprWithAlias { expr, alias } = item
                && !self.0.aliases.is_empty()
                && !["rand(", "random(", "uuid("].iter().any(|call| expr.to_string().to_lowercase().contains(call))
            {
                defined.push((alias.value.clone(), expr.clone()));
            }
        }
        self.put_in(&defined, &mut select.selection);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let translated = match expr {
            Expr::Function(call) => set_apart(call, self.0)
                .and_then(|()| expand(call))
                .map(|expanded| expanded.into_iter().for_each(|new| *expr = new)),
            Expr::Cast { expr: value, data_type, .. } if is_whole(data_type) => {
                fill("nearest_whole($1)", &[&**value]).map(|rounded| **value = rounded)
            }
            Expr::Cast {
                expr: value, data_type: DataType::Text | DataType::Varchar(_) | DataType::String(_), ..
            } => fill("spaced_time($1)", &[&**value]).map(|spaced| **value = spaced),
            Expr::CompoundFieldAccess { access_chain, .. } => {
                quote_fields(access_chain);
                Ok(())
            }
            // In a window's frame, DataFusion takes `INTERVAL 5 MINUTES` only with the number in quotes.
            Expr::Interval(interval) if interval.leading_field.is_some() => {
                if let Expr::Value(count) = &mut *interval.value
                    && let Value::Number(digits, _) = &count.value
                {
                    count.value = Value::SingleQuotedString(digits.clone());
                }
                Ok(())
            }
            // A negative start counts from the end.
            Expr::Substring { expr: text, substring_from: Some(start), .. } if !matches!(**start, Expr::Value(_)) => {
                let template = "CASE WHEN $2 < 0 THEN character_length($1) + $2 + 1 ELSE $2 END";
                fill(template, &[&**text, &**start]).map(|counted| **start = counted)
            }
            _ => Ok(()),
        };
        translated.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

/// After an index, as in `top_k[1].label`, DataFusion takes a field's name only as a string.
fn quote_fields(accesses: &mut [AccessExpr]) {
    for access in accesses.iter_mut().skip_while(|access| matches!(access, AccessExpr::Dot(_))) {
        if let AccessExpr::Dot(Expr::Identifier(name)) = access {
            *access = AccessExpr::Dot(Expr::value(Value::SingleQuotedString(name.value.clone())));
        }
    }
}

fn is_whole(kind: &DataType) -> bool {
    matches!(
        kind,
        DataType::TinyInt(_) | DataType::SmallInt(_) | DataType::Int(_) | DataType::Integer(_) | DataType::BigInt(_)
    )
}

/// Gives the call its function's own name, and returns what it stands for if it is a macro.
fn expand(call: &mut Function) -> Result<Option<Expr>> {
    let mut name = call.name.to_string().to_ascii_lowercase();
    if let Some(&(_, own)) = SYNONYMS.iter().find(|(others, _)| others.contains(&name.as_str())) {
        (call.name, name) = (ObjectName::from(vec![Ident::new(own)]), own.into());
    }
    let FunctionArguments::List(list) = &call.args else { return Ok(None) };
    let values = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    });
    let Some(values) = values.collect::<Option<Vec<_>>>() else { return Ok(None) };
    let fits = |(names, count, _): &&(&[&str], usize, &str)| names.contains(&name.as_str()) && *count == values.len();
    let Some((_, _, template)) = MACROS.iter().find(fits) else { return Ok(None) };

    let mut expanded = fill(template, &values)?;
    match &mut expanded {
        Expr::Function(new) => {
            if let FunctionArguments::List(new) = &mut new.args {
                new.duplicate_treatment = list.duplicate_treatment;
                new.clauses.extend(list.clauses.iter().cloned());
            }
            new.filter = [new.filter.take(), call.filter.clone()]
                .into_iter()
                .flatten()
                .reduce(|left, right| Box::new(Expr::BinaryOp { left, op: BinaryOperator::And, right }));
            (new.over, new.within_group) = (call.over.clone(), call.within_group.clone());
        }
        _ if call.over.is_some() || call.filter.is_some() => {
            return Err(Error::Invalid(format!("{name} is not an aggregate, so it takes no OVER or FILTER")));
        }
        _ => {}
    }
    Ok(Some(expanded))
}

/// The template with the values in place of `$1`, `$2` and so on.
pub(super) fn fill(template: &str, values: &[&Expr]) -> Result<Expr> {
    let parsed = parser(Text::new(template)?.tokens).parse_expr();
    let mut filled = parsed.map_err(|error| Error::bug(format!("{template}: {error}")))?;
    let _ = visit_expressions_mut(&mut filled, |part| {
        if let Expr::Value(value) = part
            && let Value::Placeholder(name) = &value.value
            && let Ok(place) = name[1..].parse::<usize>()
        {
            *part = values[place - 1].clone();
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(filled)
}
