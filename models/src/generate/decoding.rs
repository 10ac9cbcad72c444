//! How a row's tokens are picked, and when its answer ends.

use std::sync::Arc;

use forebay_kernels::Pick;
use serde::{Deserialize, Serialize};

use super::scheduler::Row;
use crate::{BadRow, Error, ModelFiles, Result, Tokenizer};

/// The settings that decide a prompt's answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decoding {
    /// The most tokens in an answer.
    pub max_tokens: usize,
    /// Zero takes the likeliest token. Above zero, tokens are sampled.
    pub temperature: f32,
    /// Sampling keeps to the likeliest tokens whose probabilities reach this sum.
    pub top_p: f32,
    /// With a row's key, the source of its random numbers.
    pub seed: u64,
    /// An answer ends before the first of these that it contains.
    pub stop: Vec<String>,
}

/// Why an answer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// The model ended it, or it reached a stop string.
    Stop,
    /// It reached `max_tokens`, or the end of the model's context.
    Length,
}

/// A prompt's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// The text, without special tokens or the stop string.
    pub text: String,
    /// Why it ended.
    pub finish: Finish,
    /// The tokens of the prompt, with its template.
    pub prompt_tokens: usize,
    /// The tokens that were generated, not counting the one that ends a turn.
    pub output_tokens: usize,
}

impl Decoding {
    fn check(&self) -> Result<()> {
        let problem = if self.max_tokens == 0 {
            "--max-tokens must be at least 1."
        } else if !(self.temperature >= 0.0 && self.temperature.is_finite()) {
            "--temperature must be zero or more."
        } else if !(0.0..=1.0).contains(&self.top_p) {
            "--top-p must be between 0 and 1."
        } else if self.stop.iter().any(String::is_empty) {
            "--stop must not be empty."
        } else {
            return Ok(());
        };
        Err(Error::Settings(problem.into()))
    }
}

/// The tokens that end a model's turn.
pub(super) fn end_tokens(files: &ModelFiles, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Ids {
        One(u32),
        Many(Vec<u32>),
    }
    #[derive(Deserialize)]
    struct Config {
        eos_token_id: Option<Ids>,
    }
    if files.has_random_weights() {
        // Every answer then has the same length, which a benchmark needs.
        return Ok(Vec::new());
    }
    let listed = |file| Ok::<_, Error>(files.optional_json::<Config>(file)?.and_then(|config| config.eos_token_id));
    let mut tokens = match listed("generation_config.json")?.or(listed("config.json")?) {
        Some(Ids::One(id)) => vec![id],
        Some(Ids::Many(ids)) => ids,
        None => Vec::new(),
    };
    tokens.extend(tokenizer.eos_token());
    Ok(tokens)
}

/// [`Decoding`] for one model.
pub(super) struct Rules {
    pub(super) decoding: Decoding,
    /// The most tokens in a prompt and its answer together.
    pub(super) context: usize,
    tokenizer: Arc<Tokenizer>,
    end_tokens: Vec<u32>,
}

impl Rules {
    pub(super) fn new(
        decoding: &Decoding,
        context: usize,
        tokenizer: Arc<Tokenizer>,
        end_tokens: Vec<u32>,
    ) -> Result<Self> {
        decoding.check()?;
        Ok(Self { decoding: decoding.clone(), context, tokenizer, end_tokens })
    }

    pub(super) fn is_greedy(&self) -> bool {
        self.decoding.temperature == 0.0
    }

    /// How to pick `row`'s next token. The draw depends only on the seed, the row's key and the token's place.
    pub(super) fn pick(&self, row: &Row) -> Pick {
        if self.is_greedy() {
            return Pick::Greedy;
        }
        let Decoding { temperature, top_p, seed, .. } = self.decoding;
        let bits = [seed, row.key, row.output.len() as u64].into_iter().fold(0, |state, word| mix(state ^ word));
        Pick::Sample { temperature, top_p, draw: (bits >> 40) as f32 / (1 << 24) as f32 }
    }

    /// `row`'s answer, if its last token ended it.
    pub(super) fn answer(&self, row: &Row) -> Result<Option<Answer>, BadRow> {
        let (output, finish) = match row.output.split_last() {
            Some((last, before)) if self.end_tokens.contains(last) => (before, Some(Finish::Stop)),
            _ if row.output.len() >= self.decoding.max_tokens || row.len() >= self.context => {
                (&row.output[..], Some(Finish::Length))
            }
            _ => (&row.output[..], None),
        };
        // A token is at least a byte, so a stop string that has just appeared lies within these last tokens.
        let reach = self.decoding.stop.iter().map(|stop| stop.len() + 4).max();
        let recent = reach.map(|reach| self.decode(&output[output.len().saturating_sub(reach)..])).transpose()?;
        if finish.is_none() && recent.and_then(|text| self.first_stop(&text)).is_none() {
            return Ok(None);
        }
        let mut text = self.decode(output)?;
        let stop = self.first_stop(&text);
        text.truncate(stop.unwrap_or(text.len()));
        let finish = stop.map(|_| Finish::Stop).or(finish);
        Ok(finish.map(|finish| Answer { text, finish, prompt_tokens: row.prompt.len(), output_tokens: output.len() }))
    }

    fn decode(&self, tokens: &[u32]) -> Result<String, BadRow> {
        self.tokenizer.decode(tokens).map_err(|error| BadRow(error.to_string()))
    }

    fn first_stop(&self, text: &str) -> Option<usize> {
        self.decoding.stop.iter().filter_map(|stop| text.find(stop)).min()
    }
}

/// One round of the SplitMix64 generator.
fn mix(state: u64) -> u64 {
    let z = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}
