//! Has a language model answer a prompt for each row: the prompt's columns in; `response`, `finish_reason` and
//! the token counts out.

use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use forebay_models::{Capacity, Chat, Decoding, Finish, Generator, GeneratorActor, Piece, Prompter};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::placement::Placement;
use super::{Loaded, Loading, Model, ModelOptions};
use crate::engine::{Actor, Finished, Row, RowError, Scratch, Task};
use crate::io::{ColumnType, CsvOptions, KEY, Source};
use crate::prompt::{Bound, Rendered, Template};
use crate::{Error, Result};

const RESPONSE: &str = "response";

/// Has a language model answer a prompt for each row. It adds `response`, `finish_reason`, `prompt_tokens`,
/// `output_tokens` and `error`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// Bytes of KV cache for each actor. By default it is sized for the batch and the device.
    pub kv_cache_bytes: Option<usize>,
    /// The settings that every model has.
    pub options: ModelOptions,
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
        let refuse = |reason: &dyn Display| Error::Invalid(format!("{}: {reason}", path.display()));
        let bytes = fs::read(path).map_err(|error| refuse(&error))?;
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        if malformed {
            return Err(refuse(&"the prompt is not UTF-8. Save it as UTF-8."));
        }
        Ok(text.lines().collect::<Vec<_>>().join("\n"))
    }

    fn check(&self) -> Result<()> {
        let rules = [
            (!self.prompt.is_empty(), "the prompt is empty"),
            (self.max_tokens > 0, "--max-tokens must be at least 1"),
            (self.temperature.is_finite() && self.temperature >= 0.0, "--temperature must be 0 or more"),
            (self.top_p > 0.0 && self.top_p <= 1.0, "--top-p must be above 0 and at most 1"),
            (self.stop.iter().all(|stop| !stop.is_empty()), "--stop must not be empty"),
            (!self.raw || self.system.is_none(), "--raw leaves out the chat template, which --system needs"),
            (!self.raw || self.examples.is_none(), "--raw leaves out the chat template, which --examples needs"),
        ];
        rules.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(Error::Invalid((*rule).into())))
    }

    fn chat(&self, template: &Template, examples: Option<&RecordBatch>) -> Result<Chat> {
        let turns = examples.map(|table| example_turns(template, table)).transpose().map_err(|error| {
            Error::Invalid(format!("{}: {error}", self.examples.as_deref().unwrap_or("the examples")))
        })?;
        Ok(Chat { system: self.system.clone(), examples: turns.unwrap_or_default(), raw: self.raw })
    }
}

fn example_turns(template: &Template, table: &RecordBatch) -> Result<Vec<(String, String)>> {
    let prompt = template.bind(table.schema_ref())?;
    let responses = table.column_by_name(RESPONSE);
    let responses = responses.ok_or_else(|| Error::no_column(RESPONSE, table.schema_ref(), "It holds the answers."))?;
    let responses = arrow::compute::cast(responses, &DataType::Utf8)?;
    let turn = |(row, response): (usize, Option<&str>)| {
        Ok((prompt.render(table, row)?.text().to_owned(), response.unwrap_or_default().to_owned()))
    };
    responses.as_string::<i32>().iter().enumerate().map(turn).collect()
}

impl Model for Generate {
    fn name(&self) -> &str {
        "generate"
    }

    fn options(&self) -> &ModelOptions {
        &self.options
    }

    fn answer_fields(&self) -> Vec<Field> {
        let text = [RESPONSE, "finish_reason"].map(|name| Field::new(name, DataType::Utf8, true));
        let counts = ["prompt_tokens", "output_tokens"].map(|name| Field::new(name, DataType::Int64, true));
        [text, counts].concat()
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
        let template = Template::parse(&self.prompt)?;
        let chat = self.chat(&template, loading.side_table.as_ref())?;
        let Self { max_tokens, temperature, top_p, seed, .. } = *self;
        let samples = temperature > 0.0;
        let settings = json!({
            "task": "generate",
            "chat": [chat.system, chat.examples, chat.raw],
            "ends": [max_tokens, self.stop],
            "sampling": samples.then_some((temperature, top_p, seed)),
        });

        let placement = Placement::new(&self.model, &self.options, &loading)?;
        let generators = placement.on_each_device(|runtime| Ok(Generator::load(&placement.files, runtime)?))?;
        let prompter = Prompter::new(&placement.files, Arc::clone(generators[0].tokenizer()), chat)?;
        let decoding = Decoding { max_tokens, temperature, top_p, seed, stop: self.stop.clone() };
        let mut actors: Vec<Box<dyn Actor<Tokens, Answer>>> = Vec::new();
        for generator in &generators {
            let count = self.options.actors.unwrap_or_else(|| generator.default_actors());
            let rows = self.options.batch_size.unwrap_or_else(|| generator.default_batch_size());
            for _ in 0..count {
                let capacity =
                    Capacity { rows, cache_bytes: self.kv_cache_bytes, actors: count, memory: loading.memory };
                actors.push(Box::new(Writer(generator.actor(&decoding, capacity)?)));
            }
        }
        let task = Prompting { prompt: template.bind(loading.columns)?, prompter, samples, max_tokens };
        placement.pool(task, actors, settings)
    }
}

struct Tokens {
    prompt: Vec<u32>,
    key: u64,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    text: String,
    cut_off: bool,
    prompt_tokens: usize,
    output_tokens: usize,
}

/// Its rows hold the key, and then the prompt's columns.
struct Prompting {
    prompt: Bound,
    prompter: Prompter,
    samples: bool,
    max_tokens: usize,
}

impl Prompting {
    fn render(&self, row: Row<'_>) -> Result<Rendered, RowError> {
        self.prompt.render(row.batch, row.index).map_err(|error| RowError::Bad(error.to_string()))
    }
}

fn key(row: Row<'_>) -> u64 {
    row.batch.column(0).as_primitive::<UInt64Type>().value(row.index)
}

impl Task for Prompting {
    type Input = Tokens;
    type Answer = Answer;

    /// A greedy answer follows from the prompt alone, so it is reused wherever its row has moved.
    fn identify(&self, row: Row<'_>, identity: &mut Vec<u8>) -> Result<(), RowError> {
        if self.samples {
            identity.extend(key(row).to_le_bytes());
        }
        for piece in self.render(row)?.pieces() {
            let (Piece::Template(text) | Piece::Cell(text)) = piece;
            // Neither of these bytes occurs in UTF-8.
            identity.push(if matches!(piece, Piece::Cell(_)) { 0xfe } else { 0xff });
            identity.extend(text.as_bytes());
        }
        Ok(())
    }

    fn prepare(&self, row: Row<'_>, scratch: &Scratch) -> Result<Tokens, RowError> {
        /// The tokenizer keeps offsets and alignments for every byte.
        const TOKENIZER_BYTES_PER_BYTE: usize = 100;
        let rendered = self.render(row)?;
        let _tokenizing = scratch.decode.reserve(rendered.text().len() * TOKENIZER_BYTES_PER_BYTE);
        Ok(Tokens { prompt: self.prompter.encode(&rendered.pieces())?, key: key(row) })
    }

    fn input_bytes(&self, input: &Tokens) -> usize {
        input.prompt.capacity() * size_of::<u32>()
    }

    fn answer_bytes(&self) -> usize {
        // A token is about four bytes. A limit far above any real answer must not shrink the window to one row.
        self.max_tokens.min(2048) * 4
    }

    /// One answer may run to the limit among answers of a few tokens.
    fn spread(&self) -> usize {
        (self.max_tokens / 4).max(8)
    }

    fn is_cut_off(&self, answer: &Answer) -> bool {
        answer.cut_off
    }

    fn columns(&self, answers: &[Option<Answer>]) -> Result<Vec<ArrayRef>> {
        let answers = || answers.iter().map(Option::as_ref);
        let text =
            |cell: fn(&Answer) -> &str| Arc::new(answers().map(|answer| answer.map(cell)).collect::<StringArray>());
        let count = |cell: fn(&Answer) -> usize| {
            Arc::new(answers().map(|answer| Some(cell(answer?) as i64)).collect::<Int64Array>())
        };
        Ok(vec![
            text(|answer| &answer.text),
            text(|answer| if answer.cut_off { "length" } else { "stop" }),
            count(|answer| answer.prompt_tokens),
            count(|answer| answer.output_tokens),
        ])
    }
}

/// A continuously batching text actor, as the engine sees it.
struct Writer(Box<dyn GeneratorActor>);

impl Actor<Tokens, Answer> for Writer {
    fn room(&self) -> usize {
        self.0.room()
    }

    fn submit(&mut self, id: u64, input: Tokens) {
        self.0.submit(id, input.prompt, input.key);
    }

    fn step(&mut self) -> Result<Vec<Finished<Answer>>> {
        let store = |forebay_models::Answer { text, finish, prompt_tokens, output_tokens }| Answer {
            text,
            cut_off: matches!(finish, Finish::Length),
            prompt_tokens,
            output_tokens,
        };
        Ok(self.0.step()?.into_iter().map(|(id, result)| (id, result.map(store).map_err(|bad| bad.0))).collect())
    }

    fn is_idle(&self) -> bool {
        self.0.is_idle()
    }
}
