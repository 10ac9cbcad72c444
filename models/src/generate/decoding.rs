//! How a row's tokens are picked, and when its answer ends.

use std::sync::Arc;

use forebay_kernels::{Penalty, Pick};
use serde::{Deserialize, Serialize};

use super::habits::Habits;
use super::scheduler::Row;
use crate::{BadRow, Error, Result, Tokenizer};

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

/// [`Decoding`] for one model.
pub(super) struct Rules {
    pub(super) decoding: Decoding,
    /// The most tokens in a prompt and its answer together.
    pub(super) context: usize,
    tokenizer: Arc<Tokenizer>,
    habits: Habits,
}

impl Rules {
    pub(super) fn new(decoding: &Decoding, context: usize, tokenizer: Arc<Tokenizer>, habits: Habits) -> Result<Self> {
        decoding.check()?;
        Ok(Self { decoding: decoding.clone(), context, tokenizer, habits })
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

    /// The model's repetition penalty for the next token of `rows`, if it has one.
    pub(super) fn penalty(&self, rows: &[&Row]) -> Option<Penalty> {
        let factor = self.habits.repetition_penalty?;
        // For each token, the last row that had it, counted from one.
        let mut marks = Vec::new();
        let distinct = |(row, mark): (&&Row, u32)| {
            let is_new = |&token: &u32| {
                marks.resize(marks.len().max(token as usize + 1), 0);
                std::mem::replace(&mut marks[token as usize], mark) != mark
            };
            row.prompt.iter().chain(&row.output).copied().filter(is_new).collect()
        };
        Some(Penalty { factor, seen: rows.iter().zip(1..).map(distinct).collect() })
    }

    /// `row`'s answer, if its last token ended it.
    pub(super) fn answer(&self, row: &Row) -> Result<Option<Answer>, BadRow> {
        let (output, finish) = match row.output.split_last() {
            Some((last, before)) if self.habits.end_tokens.contains(last) => (before, Some(Finish::Stop)),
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
