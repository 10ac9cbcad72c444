//! Answers requests in OpenAI's batch format: the text of a line in; the text of its result out.
//!
//! Each [`request`] brings its own conversation and settings, and all of them share one continuous batch.

mod object;
mod request;
mod result;
mod serving;
pub(crate) mod table;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use forebay_models::{Conversations, Generator, TextEmbedder};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::request::{Endpoint, Envelope};
pub(crate) use self::result::failure;
use self::serving::{Chatting, Server, Serving};
use super::placement::Placement;
use super::{Embed, Generate, Loaded, Loading, Model, ModelOptions, embed, generate};
use crate::engine::Actor;
use crate::io::{LINE, Shard};
use crate::{Error, Result};

/// Answers a file of chat completions and embeddings in OpenAI's batch format, and writes its result format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Batch {
    /// Answers every chat completion, whichever model it names; or, in a file that has none, every embedding. By
    /// default, the model that the first such request names answers those that name it.
    pub model: Option<String>,
    /// Answers every embedding.
    pub embedding_model: Option<String>,
    /// The most tokens in the answer to a request that sets no limit.
    pub max_tokens: usize,
    /// With its `custom_id`, it decides the random numbers of a request that has no seed.
    pub seed: u64,
    /// The encoding of a file that is not UTF-8 and has no byte order mark.
    pub encoding: Option<String>,
    /// Answers only this shard of the requests, into a folder that the other shards write too.
    pub shard: Option<Shard>,
    /// Bytes of KV cache for each actor. By default it is sized for the batch and the device.
    pub kv_cache_bytes: Option<usize>,
    /// The settings that every model has.
    pub options: ModelOptions,
}

impl Default for Batch {
    fn default() -> Self {
        let (model, embedding_model, encoding, shard, kv_cache_bytes, options) = Default::default();
        Self { model, embedding_model, max_tokens: 4096, seed: 0, encoding, shard, kv_cache_bytes, options }
    }
}

/// Finds the first request to each endpoint, which says whether to load a model for it, and which.
#[derive(Default)]
pub(crate) struct Census {
    /// For each endpoint that has a request, the model that the first names.
    chat: Option<Option<String>>,
    embeddings: Option<Option<String>>,
    first_problem: Option<String>,
}

impl Census {
    pub(crate) fn look_at(&mut self, line: &str) {
        let may_be_new = self.chat.is_none() && (self.embeddings.is_none() || line.contains("completions"))
            || self.embeddings.is_none() && line.contains("embeddings");
        match may_be_new.then(|| Envelope::parse(line)) {
            Some(Ok(Envelope { endpoint: Endpoint::Chat, model, .. })) => _ = self.chat.get_or_insert(model),
            Some(Ok(Envelope { model, .. })) => _ = self.embeddings.get_or_insert(model),
            Some(Err(refusal)) => _ = self.first_problem.get_or_insert(refusal.message),
            None => {}
        }
    }

    /// The step that answers the requests, or why there are none.
    pub(crate) fn settle(self, batch: &Batch, tables: Tables) -> Result<Requests, String> {
        let choose = |first: Option<Option<String>>, given: Option<&String>, default: &str| {
            let name = given.cloned().or(first.clone()?).unwrap_or_else(|| default.into());
            first.map(|_| Named { name, serves_all: given.is_some() })
        };
        let chat = choose(self.chat, batch.model.as_ref(), &Generate::default().model);
        let given = batch.embedding_model.as_ref().or(batch.model.as_ref().filter(|_| chat.is_none()));
        let embedding = choose(self.embeddings, given, Embed::TEXT_MODEL);
        if chat.is_none() && embedding.is_none() {
            let first = self.first_problem.map(|problem| format!(" In the first, {problem}."));
            return Err(format!("no line is a request in OpenAI's batch format.{}", first.unwrap_or_default()));
        }
        // All the shards of a job have the same settings.
        Ok(Requests { batch: Batch { shard: None, ..batch.clone() }, chat, embedding, tables })
    }
}

/// Which ends of a job are tables, and not lines of JSON.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Tables {
    pub(crate) requests: bool,
    pub(crate) results: bool,
}

/// The model for one endpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Named {
    name: String,
    /// Whether the user chose it, and so it also answers requests that name another.
    serves_all: bool,
}

impl Named {
    fn place(&self, flag: &str, options: &ModelOptions, loading: &Loading<'_>) -> Result<Placement> {
        Placement::new(&self.name, options, loading).map_err(|error| match error {
            Error::Model(forebay_models::Error::Hub(cause)) if !self.serves_all => Error::Invalid(format!(
                "{cause}\nThe requests name the model {:?}. To answer them with another, give {flag} MODEL.",
                self.name
            )),
            error => error,
        })
    }
}

/// A [`Batch`] that knows its models. It adds the column `result`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Requests {
    batch: Batch,
    chat: Option<Named>,
    embedding: Option<Named>,
    pub(crate) tables: Tables,
}

impl Model for Requests {
    fn name(&self) -> &str {
        "batch"
    }

    fn weights(&self) -> Vec<&str> {
        self.chat.iter().chain(&self.embedding).map(|model| model.name.as_str()).collect()
    }

    fn options(&self) -> &ModelOptions {
        &self.batch.options
    }

    fn answer_fields(&self) -> Vec<Field> {
        vec![Field::new("result", DataType::Utf8, true)]
    }

    fn reads(&self, _: &Schema) -> Result<Vec<String>> {
        if self.batch.max_tokens == 0 {
            return Err(Error::Invalid("--max-tokens must be at least 1".into()));
        }
        Ok(vec![LINE.into()])
    }

    fn load(&self, loading: Loading<'_>) -> Result<Loaded> {
        let Batch { max_tokens, seed, kv_cache_bytes, ref options, .. } = self.batch;
        let place = |model: &Option<Named>, flag| {
            model.clone().map(|model| Ok::<_, Error>((model.place(flag, options, &loading)?, model))).transpose()
        };
        let chat = place(&self.chat, "-m")?;
        let embedding = place(&self.embedding, if chat.is_some() { "--embedding-model" } else { "-m" })?;
        let mut serving = Serving { chat: None, embedding: None, as_table: self.tables.results };
        let mut settings = json!({"task": "batch", "max_tokens": max_tokens, "seed": seed});

        // The embedders come first, since a KV cache takes most of what is left on a GPU.
        let mut embedders = Vec::new();
        if let Some((placement, model)) = &embedding {
            embedders = placement.on_each_device(|runtime| Ok(TextEmbedder::load(&placement.files, runtime)?))?;
            serving.embedding = Some((model.clone(), Arc::clone(embedders[0].tokenizer())));
            settings["embedding_model"] = placement.files.fingerprint()?.into();
        }
        let mut writers = Vec::new();
        if let Some((placement, model)) = &chat {
            let generators = placement.on_each_device(|runtime| Ok(Generator::load(&placement.files, runtime)?))?;
            let conversations = Conversations::new(&placement.files, Arc::clone(generators[0].tokenizer()))?;
            let (model, constraints, schemas) =
                (model.clone(), Arc::clone(generators[0].constraints()), Default::default());
            serving.chat = Some(Chatting { model, conversations, constraints, schemas, max_tokens, seed });
            writers = generate::actors(&generators, options, kv_cache_bytes, loading.memory)?;
        }

        // Any actor may take any request, so each writer has an embedder beside it.
        let count = if writers.is_empty() { options.actors } else { writers.len().checked_div(embedders.len()) };
        let helpers = embed::text_actors(&embedders, count, options)?;
        let (mut writers, mut helpers) = (writers.into_iter(), helpers.into_iter());
        let actors = (0..writers.len().max(helpers.len()))
            .map(|_| Box::new(Server::new(writers.next(), helpers.next())) as Box<dyn Actor<_, _>>);
        let (placement, _) = chat.or(embedding).expect("the census found a request");
        placement.pool(serving, actors.collect(), settings)
    }
}
