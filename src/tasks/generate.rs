//! Has a language model answer a prompt for each row: the prompt's columns in; `response`, any score or
//! typed fields, `finish_reason` and the token counts out.

mod fields;
mod form;
mod loading;
mod prompting;

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::fs;
use std::path::Path;

use arrow::datatypes::{DataType, Field, Schema};
use forebay_models::Constraints;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::fields::Fields;
pub(super) use self::loading::actors;
pub(super) use self::prompting::TOKENIZER_BYTES_PER_BYTE;
use super::{Loaded, Loading, Model, ModelOptions};
use crate::io::{ColumnType, CsvOptions, KEY, Source};
use crate::prompt::Template;
use crate::{Error, Result};

const RESPONSE: &str = "response";

/// Has a language model answer a prompt for each row. It adds `response`, `finish_reason`, `prompt_tokens`,
/// `output_tokens` and `error`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Generate {
    /// A Hugging Face name, `NAME@REVISION`, or a folder.
    pub model: String,
    /// Names columns as Python's `str.format` does: `{state}`, `{amount:.2f}`.
    pub prompt: String,
    /// A table file. Each of its rows becomes a user's turn (the prompt) and an assistant's turn (its `response`
    /// column) before the real row.
    pub examples: Option<String>,
    /// The system message, in place of the chat template's own.
    pub system: Option<String>,
    /// Gives the model the prompt alone, without its chat template.
    pub raw: bool,
    /// The most tokens in an answer.
    pub max_tokens: usize,
    /// Zero takes the likeliest token; more draws tokens at random.
    pub temperature: f32,
    /// Draws only from the likeliest tokens that hold this much of the probability.
    pub top_p: f32,
    /// With a row's key, it decides that row's random numbers.
    pub seed: u64,
    /// An answer ends before the first of these.
    pub stop: Vec<String>,
    /// Each answer is exactly one of these, and the column `score` follows `response` with its probability among them.
    pub choices: Vec<String>,
    /// Each answer is JSON that fits this schema, and a typed column follows `response` for each top-level property.
    pub json_schema: Option<Value>,
    /// Bytes of KV cache for each actor. By default it is sized for the batch and the device.
    pub kv_cache_bytes: Option<usize>,
    /// The settings that every model has.
    pub options: ModelOptions,
}

/// A journal in the cache is named after this text, so a job with free answers says nothing of their form.
impl fmt::Debug for Generate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = f.debug_struct("Generate");
        text.field("model", &self.model).field("prompt", &self.prompt).field("examples", &self.examples);
        text.field("system", &self.system).field("raw", &self.raw).field("max_tokens", &self.max_tokens);
        text.field("temperature", &self.temperature).field("top_p", &self.top_p).field("seed", &self.seed);
        text.field("stop", &self.stop);
        if !self.choices.is_empty() || self.json_schema.is_some() {
            text.field("choices", &self.choices).field("json_schema", &self.json_schema);
        }
        text.field("kv_cache_bytes", &self.kv_cache_bytes).field("options", &self.options).finish()
    }
}

impl Default for Generate {
    fn default() -> Self {
        Self {
            model: "HuggingFaceTB/SmolLM2-360M-Instruct".into(),
            prompt: String::new(),
            examples: None,
            system: None,
            raw: false,
            max_tokens: 256,
            temperature: 0.0,
            top_p: 1.0,
            seed: 0,
            stop: Vec::new(),
            choices: Vec::new(),
            json_schema: None,
            kv_cache_bytes: None,
            options: ModelOptions::default(),
        }
    }
}

impl Generate {
    /// The default model and settings, with this prompt.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), ..Self::default() }
    }

    /// The prompt that a file holds, without its last newline and whichever line ending it was saved with.
    pub fn read_prompt(path: &Path) -> Result<String> {
        Ok(read_text(path, "prompt")?.lines().collect::<Vec<_>>().join("\n"))
    }

    /// The JSON schema that a file holds.
    pub fn read_json_schema(path: &Path) -> Result<Value> {
        let schema = serde_json::from_str(&read_text(path, "schema")?);
        schema.map_err(|error| Error::Invalid(format!("{}: the schema is not JSON: {error}", path.display())))
    }

    fn check(&self) -> Result<()> {
        let (has_choices, has_schema) = (!self.choices.is_empty(), self.json_schema.is_some());
        let rules = [
            (!self.prompt.is_empty(), "the prompt is empty"),
            (self.max_tokens > 0, "--max-tokens must be at least 1"),
            (self.temperature.is_finite() && self.temperature >= 0.0, "--temperature must be 0 or more"),
            (self.top_p > 0.0 && self.top_p <= 1.0, "--top-p must be above 0 and at most 1"),
            (self.stop.iter().all(|stop| !stop.is_empty()), "--stop must not be empty"),
            (!self.raw || self.system.is_none(), "--raw leaves out the chat template, which --system needs"),
            (!self.raw || self.examples.is_none(), "--raw leaves out the chat template, which --examples needs"),
            (!(has_choices && has_schema), "give --choices or --json-schema, not both"),
            (self.stop.is_empty() || !(has_choices || has_schema), "--stop could cut a choice or JSON short"),
            (self.choices.iter().all(|choice| !choice.is_empty()), "--choices has an empty choice"),
            (self.choices.len() != 1, "--choices needs at least two choices"),
        ];
        if let Some((_, rule)) = rules.iter().find(|(holds, _)| !holds) {
            return Err(Error::Invalid((*rule).into()));
        }
        if let Some(choice) = repeated(self.choices.iter()) {
            return Err(Error::Invalid(format!("--choices has {choice:?} twice")));
        }
        let added = self.added_fields();
        if let Some(name) = repeated(added.iter().map(|field| field.name())) {
            let name = name.strip_prefix(&self.options.prefix).unwrap_or(name);
            return Err(Error::Invalid(format!(
                "the JSON schema has a property {name:?}, and generate adds a column of that name itself. Rename the property."
            )));
        }
        Ok(self.json_schema.as_ref().map_or(Ok(()), Constraints::check_schema)?)
    }
}

/// `what` is the file's part in the job.
pub(crate) fn read_text(path: &Path, what: &str) -> Result<String> {
    let refuse = |reason: &dyn Display| Error::Invalid(format!("{}: {reason}", path.display()));
    let bytes = fs::read(path).map_err(|error| refuse(&error))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed { Err(refuse(&format!("the {what} is not UTF-8. Save it as UTF-8."))) } else { Ok(text.into()) }
}

fn repeated<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    let mut seen = HashSet::new();
    names.find(|&name| !seen.insert(name))
}

impl Model for Generate {
    fn name(&self) -> &str {
        "generate"
    }

    fn weights(&self) -> Vec<&str> {
        vec![&self.model]
    }

    fn options(&self) -> &ModelOptions {
        &self.options
    }

    fn answer_fields(&self) -> Vec<Field> {
        let mut fields = vec![Field::new(RESPONSE, DataType::Utf8, true)];
        fields.extend((!self.choices.is_empty()).then(|| Field::new("score", DataType::Float32, true)));
        fields.extend(self.json_schema.iter().flat_map(|schema| Fields::of(schema).arrow()));
        fields.push(Field::new("finish_reason", DataType::Utf8, true));
        fields.extend(["prompt_tokens", "output_tokens"].map(|name| Field::new(name, DataType::Int64, true)));
        fields
    }

    fn reads(&self, input: &Schema) -> Result<Vec<String>> {
        self.check()?;
        let prompt = Template::parse(&self.prompt)?.bind(input)?;
        Ok([&[KEY.into()], prompt.columns()].concat())
    }

    fn side_table(&self) -> Option<Source> {
        // As a number, a response of 8.50 would be shown to the model as 8.5.
        let csv = CsvOptions { column_types: vec![(RESPONSE.into(), ColumnType::Text)], ..CsvOptions::default() };
        Some(Source::Table { inputs: vec![self.examples.clone()?], format: None, csv })
    }

    fn load(&self, loading: Loading<'_>) -> Result<Loaded> {
        self.pool(&loading)
    }
}
