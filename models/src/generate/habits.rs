//! What a model's generation_config.json says about choosing tokens.
//!
//! Its sampling settings are ignored, since decoding is greedy unless the user asks. Those that change even a greedy
//! answer are applied or refused by name.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Error, ModelFiles, Result, Tokenizer};

/// The rules of decoding that come with a model.
#[derive(Clone, Default)]
pub(super) struct Habits {
    /// The tokens that end its turn.
    pub(super) end_tokens: Vec<u32>,
    pub(super) repetition_penalty: Option<f32>,
}

#[derive(Deserialize)]
struct File {
    eos_token_id: Option<Ids>,
    repetition_penalty: Option<f32>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Ids {
    One(u32),
    Many(Vec<u32>),
}

impl Habits {
    pub(super) fn read(files: &ModelFiles, tokenizer: &Tokenizer) -> Result<Self> {
        if files.has_random_weights() {
            // Every answer then has the same length, which a benchmark needs.
            return Ok(Self::default());
        }
        let config: Value = files.json("config.json")?;
        let settings = files.optional_json("generation_config.json")?.unwrap_or_else(|| config.clone());
        // Each with the value at which it does nothing.
        let unsupported = [
            ("num_beams", json!(1)),
            ("no_repeat_ngram_size", json!(0)),
            ("min_length", json!(0)),
            ("min_new_tokens", json!(0)),
            ("suppress_tokens", json!([])),
            ("begin_suppress_tokens", json!([])),
            ("bad_words_ids", json!([])),
            ("sequence_bias", json!([])),
        ];
        if let Some((name, _)) =
            unsupported.iter().find(|(name, off)| !settings[name].is_null() && settings[name] != *off)
        {
            return Err(files.unsupported(format!("{name} in generation_config.json")));
        }

        let invalid = |reason: String| Error::invalid(files.folder().join("generation_config.json"), reason);
        let parse = |json: &Value| File::deserialize(json).map_err(|error| invalid(error.to_string()));
        let File { eos_token_id, repetition_penalty } = parse(&settings)?;
        if repetition_penalty.is_some_and(|factor| factor <= 0.0) {
            return Err(invalid("repetition_penalty must be above zero".into()));
        }
        let mut end_tokens = match eos_token_id.or(parse(&config)?.eos_token_id) {
            Some(Ids::One(id)) => vec![id],
            Some(Ids::Many(ids)) => ids,
            None => Vec::new(),
        };
        end_tokens.extend(tokenizer.eos_token());
        Ok(Self { end_tokens, repetition_penalty: repetition_penalty.filter(|&factor| factor != 1.0) })
    }
}
