//! The arguments of a call in `FROM`: an input, then named constants.

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, UnaryOperator};
use serde_json::{Map, Value};

use crate::dataset::named::{Named, fields};
use crate::io::{CsvOptions, Format, Source};
use crate::{Error, Result};

/// DuckDB's names for the options of a reader, and ours.
const SYNONYMS: [(&str, &str); 10] = [
    ("dateformat", "date_format"),
    ("decimal_separator", "decimal"),
    ("delim", "delimiter"),
    ("filename", "include_paths"),
    ("nullstr", "null_values"),
    ("sep", "delimiter"),
    ("skip", "skip_rows"),
    ("timestampformat", "date_format"),
    ("types", "column_types"),
    ("kv_cache", "kv_cache_bytes"),
];

pub(super) struct Arguments<'a> {
    pub(super) input: &'a Expr,
    pub(super) named: Named<'a>,
}

impl<'a> Arguments<'a> {
    pub(super) fn new(function: &'a str, arguments: &'a [FunctionArg]) -> Result<Self> {
        let [FunctionArg::Unnamed(FunctionArgExpr::Expr(input)), rest @ ..] = arguments else {
            return Err(Error::Invalid(format!("{function}(…) takes its input first, as in {function}('data/')")));
        };
        let mut named = Named::new(function, Map::new());
        for argument in rest {
            let (name, value) = match argument {
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => (name, value),
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp { left, op: BinaryOperator::Eq, right }))
                    if let Expr::Identifier(name) = &**left =>
                {
                    (name, &**right)
                }
                _ => return Err(named.refuse(format!("after the input, write name => value, not {argument}"))),
            };
            let name = name.value.to_ascii_lowercase();
            let name = SYNONYMS.iter().find(|(other, _)| *other == name).map_or(&*name, |(_, own)| own);
            let value = constant(value).ok_or_else(|| {
                named.refuse(format!("{name} must be a number, 'text', true, false or a [list], not {value}"))
            })?;
            if named.given.insert(name.into(), value).is_some() {
                return Err(named.refuse(format!("{name} is given twice")));
            }
        }
        Ok(Self { input, named })
    }

    /// The input, if it is a path or a list of them.
    pub(super) fn paths(&self) -> Option<Vec<String>> {
        match constant(self.input)? {
            Value::String(path) => Some(vec![path]),
            list => serde_json::from_value(list).ok(),
        }
    }

    /// What a reader of this format reads. With no format, it reads photos.
    pub(super) fn source(&self, format: Option<Format>, defaults: &CsvOptions) -> Result<Source> {
        let inputs =
            self.paths().ok_or_else(|| self.named.refuse("the input must be a 'path' or a ['list', 'of them']"))?;
        if format.is_none() {
            self.named.settings::<Map<_, _>>(Map::new(), Map::new(), &[])?;
            return Ok(Source::Images { inputs });
        }
        Ok(Source::Table { inputs, format, csv: self.named.settings(fields(defaults), self.named.given.clone(), &[])? })
    }
}

fn constant(expr: &Expr) -> Option<Value> {
    match expr {
        Expr::Value(value) => match &value.value {
            ast::Value::Number(digits, _) => {
                digits.parse::<i64>().map(Value::from).or_else(|_| digits.parse::<f64>().map(Value::from)).ok()
            }
            ast::Value::Boolean(value) => Some((*value).into()),
            ast::Value::Null => Some(Value::Null),
            text => text.clone().into_string().map(Value::from),
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => serde_json::from_str(&format!("-{}", constant(expr)?)).ok(),
        Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } => {
            Some([constant(left)?.as_str()?, constant(right)?.as_str()?].concat().into())
        }
        Expr::Array(list) => list.elem.iter().map(constant).collect(),
        Expr::Dictionary(fields) => {
            fields.iter().map(|it| Some((it.key.value.clone(), constant(&it.value)?))).collect()
        }
        Expr::Nested(inner) => constant(inner),
        _ => None,
    }
}
