//! From the settings of `generate` to a pool: the model, its conversation and constraint, and its actors.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::DataType;
use forebay_models::{Capacity, Chat, Constraint, Constraints, Decoding, Generator, GeneratorActor, Prompter};
use serde_json::{Value, json};

use super::fields::Fields;
use super::form::{Form, FreeText, OneOfChoices};
use super::prompting::{Prompting, Writer};
use super::{Generate, RESPONSE};
use crate::engine::Actor;
use crate::prompt::{Bound, Template};
use crate::tasks::placement::Placement;
use crate::tasks::{Loaded, Loading, ModelOptions};
use crate::{Error, Result};

impl Generate {
    pub(super) fn pool(&self, loading: &Loading<'_>) -> Result<Loaded> {
        let template = Template::parse(&self.prompt)?;
        let chat = self.chat(&template, loading.side_table.as_ref())?;
        let Self { max_tokens, temperature, top_p, seed, .. } = *self;
        let samples = temperature > 0.0;
        let mut settings = json!({
            "task": "generate",
            "chat": [chat.system, chat.examples, chat.raw],
            "ends": [max_tokens, self.stop],
            "sampling": samples.then_some((temperature, top_p, seed)),
        });

        if !self.choices.is_empty() {
            settings["choices"] = json!(self.choices);
        }
        if let Some(schema) = &self.json_schema {
            settings["json_schema"] = schema.clone();
        }

        let placement = Placement::new(&self.model, &self.options, loading)?;
        let generators = placement.on_each_device(|runtime| Ok(Generator::load(&placement.files, runtime)?))?;
        let constraint = self.constraint(generators[0].constraints())?;
        let ready = Ready {
            prompter: Prompter::new(&placement.files, Arc::clone(generators[0].tokenizer()), chat)?,
            prompt: template.bind(loading.columns)?,
            decoding: Arc::new(Decoding { max_tokens, temperature, top_p, seed, stop: self.stop.clone(), constraint }),
            actors: actors(&generators, &self.options, self.kv_cache_bytes, loading.memory)?,
            placement,
            settings,
        };
        match &self.json_schema {
            Some(schema) => ready.pool(Fields::of(schema)),
            None if self.choices.is_empty() => ready.pool(FreeText),
            None => ready.pool(OneOfChoices),
        }
    }

    fn constraint(&self, constraints: &Constraints) -> Result<Option<Constraint>> {
        // After `Sentiment:` a model expects a space, which a chat template would have written itself.
        let spaced = self.raw && !self.prompt.ends_with(char::is_whitespace);
        Ok(match &self.json_schema {
            Some(schema) => Some(constraints.json(schema)?),
            None if self.choices.is_empty() => None,
            None => Some(constraints.choices(&self.choices, spaced)?),
        })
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

/// The actors of each of `generators` in turn.
pub(in crate::tasks) fn actors(
    generators: &[Generator],
    options: &ModelOptions,
    cache_bytes: Option<usize>,
    memory: usize,
) -> Result<Vec<Box<dyn GeneratorActor>>> {
    let mut all = Vec::new();
    for generator in generators {
        let actors = options.actors.unwrap_or_else(|| generator.default_actors());
        let rows = options.batch_size.unwrap_or_else(|| generator.default_batch_size());
        for _ in 0..actors {
            all.push(generator.actor(Capacity { rows, cache_bytes, actors, memory })?);
        }
    }
    Ok(all)
}

/// All that a pool is made of but the form of its answers.
struct Ready {
    prompter: Prompter,
    prompt: Bound,
    decoding: Arc<Decoding>,
    actors: Vec<Box<dyn GeneratorActor>>,
    placement: Placement,
    settings: Value,
}

impl Ready {
    fn pool(self, form: impl Form) -> Result<Loaded> {
        let Self { prompter, prompt, decoding, actors, placement, settings } = self;
        let actors =
            actors.into_iter().map(|actor| Box::new(Writer(actor, form.clone())) as Box<dyn Actor<_, _>>).collect();
        placement.pool(Prompting { prompt, prompter, decoding, form }, actors, settings)
    }
}
