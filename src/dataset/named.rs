//! Settings as people write them by name, in a query's call or a pipeline's step.
//!
//! The names are the serde fields of the settings that they stand for, so both have whatever setting Rust has.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::engine::MaxErrors;
use crate::io::ColumnType;
use crate::tasks::{Classify, Embed, Generate, Model, ModelOptions};
use crate::{DeviceChoice, Error, Result};

pub(crate) struct Named<'a> {
    /// What they are settings of, such as `classify`.
    function: &'a str,
    pub(super) given: Map<String, Value>,
}

impl<'a> Named<'a> {
    pub(crate) fn new(function: &'a str, given: Map<String, Value>) -> Self {
        Self { function, given }
    }

    /// The defaults of `T`, with those that are given in their place.
    pub(crate) fn parse<T: Default + Serialize + DeserializeOwned>(&self) -> Result<T> {
        self.settings(Map::new(), self.given.clone(), &[])
    }

    /// The files that a model's settings name.
    pub(crate) fn files(&self) -> Vec<String> {
        let texts =
            ["examples", "prompt_file", "json_schema"].into_iter().filter_map(|name| self.given.get(name)?.as_str());
        texts.filter(|text| !text.trim_start().starts_with('{')).map(String::from).collect()
    }

    /// The model, and whether a path as its input is one of photos.
    pub(crate) fn model(&self, defaults: &ModelOptions) -> Result<(Arc<dyn Model>, bool)> {
        let common = fields(defaults);
        let (for_options, mut own): (Map<_, _>, Map<_, _>) =
            self.given.clone().into_iter().partition(|(name, _)| common.contains_key(name));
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
    pub(super) fn settings<T: Default + Serialize + DeserializeOwned>(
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

    pub(super) fn refuse(&self, why: impl std::fmt::Display) -> Error {
        Error::Invalid(format!("{}(…): {why}", self.function))
    }
}

pub(super) fn fields(settings: &impl Serialize) -> Map<String, Value> {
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
