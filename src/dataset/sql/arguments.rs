//! The arguments of a call in `FROM`: an input, then named constants.
//!
//! The names are the serde fields of the settings that the call stands for, so SQL has whatever setting Rust has.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, UnaryOperator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::engine::MaxErrors;
use crate::io::{ColumnType, CsvOptions, Format, Source};
use crate::tasks::{Classify, Embed, Generate, Model, ModelOptions};
use crate::{DeviceChoice, Error, Result};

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
    function: &'a str,
    pub(super) input: &'a Expr,
    named: Map<String, Value>,
}

impl<'a> Arguments<'a> {
    pub(super) fn new(function: &'a str, arguments: &'a [FunctionArg]) -> Result<Self> {
        let [FunctionArg::Unnamed(FunctionArgExpr::Expr(input)), rest @ ..] = arguments else {
            return Err(Error::Invalid(format!("{function}(…) takes its input first, as in {function}('data/')")));
        };
        let mut this = Self { function, input, named: Map::new() };
        for argument in rest {
            let (name, value) = match argument {
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => (name, value),
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp { left, op: BinaryOperator::Eq, right }))
                    if let Expr::Identifier(name) = &**left =>
                {
                    (name, &**right)
                }
                _ => return Err(this.refuse(format!("after the input, write name => value, not {argument}"))),
            };
            let name = name.value.to_ascii_lowercase();
            let name = SYNONYMS.iter().find(|(other, _)| *other == name).map_or(&*name, |(_, own)| own);
            let value = constant(value).ok_or_else(|| {
                this.refuse(format!("{name} must be a number, 'text', true, false or a [list], not {value}"))
            })?;
            if this.named.insert(name.into(), value).is_some() {
                return Err(this.refuse(format!("{name} is given twice")));
            }
        }
        Ok(this)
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
        let inputs = self.paths().ok_or_else(|| self.refuse("the input must be a 'path' or a ['list', 'of them']"))?;
        if format.is_none() {
            self.settings::<Map<_, _>>(Map::new(), Map::new(), &[])?;
            return Ok(Source::Images { inputs });
        }
        Ok(Source::Table { inputs, format, csv: self.settings(fields(defaults), self.named.clone(), &[])? })
    }

    /// The model, and whether a path as its input is one of photos.
    pub(super) fn model(&self, defaults: &ModelOptions) -> Result<(Arc<dyn Model>, bool)> {
        let common = fields(defaults);
        let (for_options, mut own): (Map<_, _>, Map<_, _>) =
            self.named.clone().into_iter().partition(|(name, _)| common.contains_key(name));
        let others = Vec::from_iter(common.keys().cloned());
        let options: ModelOptions = self.settings(common, for_options, &[])?;
        let base = Map::from_iter([("options".into(), json!(options))]);
        let reads_photos = !own.keys().any(|name| name.ends_with("_column"));
        if self.function == "classify" {
            return Ok((Arc::new(self.settings::<Classify>(base, own, &others)?), reads_photos));
        }
        if self.function == "embed" {
            return Ok((Arc::new(self.settings::<Embed>(base, own, &others)?), reads_photos));
        }
        if let Some(Value::String(text)) = own.get("json_schema") {
            let schema = match text.trim_start().starts_with('{') {
                true => serde_json::from_str(text).map_err(|why| self.refuse(format!("json_schema: {why}")))?,
                false => Generate::read_json_schema(text.as_ref())?,
            };
            own.insert("json_schema".into(), schema);
        }
        if let Some(file) = own.remove("prompt_file") {
            let file = file.as_str().ok_or_else(|| self.refuse("prompt_file must be a 'path'"))?;
            if own.insert("prompt".into(), Generate::read_prompt(file.as_ref())?.into()).is_some() {
                return Err(self.refuse("give prompt or prompt_file, not both"));
            }
        }
        if !own.contains_key("prompt") {
            return Err(self.refuse("give a prompt, as in prompt => 'Summarise: {text}'"));
        }
        Ok((Arc::new(self.settings::<Generate>(base, own, &others)?), false))
    }

    /// `base` with the `given` fields set, one at a time so that a refusal can name its argument. `others` are the
    /// further names that the call takes.
    fn settings<T: Default + Serialize + DeserializeOwned>(
        &self,
        mut base: Map<String, Value>,
        given: Map<String, Value>,
        others: &[String],
    ) -> Result<T> {
        let mut known = fields(&T::default());
        known.shift_remove("options");
        let build = |fields: &Map<_, _>| T::deserialize(Value::Object(fields.clone()));
        for (name, value) in given {
            let Some(default) = known.get(&name) else {
                let names = Vec::from_iter(known.keys().chain(others).map(String::as_str));
                let takes = if names.is_empty() { "only its input".into() } else { names.join(", ") };
                return Err(self.refuse(format!("no argument {name}; it takes {takes}")));
            };
            let refuse = |why: String| self.refuse(format!("{name}: {why}"));
            base.insert(name.clone(), as_stored(&name, value, default).map_err(refuse)?);
            build(&base).map_err(|why| refuse(why.to_string()))?;
        }
        build(&base).map_err(|why| self.refuse(why))
    }

    fn refuse(&self, why: impl std::fmt::Display) -> Error {
        Error::Invalid(format!("{}(…): {why}", self.function))
    }
}

fn fields(settings: &impl Serialize) -> Map<String, Value> {
    if let Value::Object(fields) = json!(settings) { fields } else { Map::new() }
}

/// A value in its field's serde form, where people write it otherwise.
fn as_stored(name: &str, value: Value, default: &Value) -> Result<Value, String> {
    Ok(match (name, value) {
        ("device", Value::String(text)) => json!(text.parse::<DeviceChoice>()?),
        ("precision", Value::String(text)) if text == "auto" => Value::Null,
        ("max_errors", Value::String(text)) => json!(text.parse::<MaxErrors>()?),
        ("max_errors", Value::Number(rows)) => json!(rows.to_string().parse::<MaxErrors>()?),
        ("delimiter", Value::String(text)) if text == "\\t" || text == "tab" => json!('\t'),
        ("column_types", Value::Object(types)) => {
            let pair = |(column, kind): (String, Value)| Ok((column, kind.as_str().unwrap_or("").parse()?));
            json!(types.into_iter().map(pair).collect::<Result<Vec<(_, ColumnType)>, String>>()?)
        }
        ("labels" | "choices" | "names", Value::String(text)) => text.split(',').map(str::trim).collect(),
        ("labels", Value::Bool(true)) => json!([]),
        (_, text @ Value::String(_)) if default.is_array() => json!([text]),
        (_, value) => value,
    })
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
