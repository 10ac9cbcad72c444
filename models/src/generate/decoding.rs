//! How a row's tokens are picked, and when its answer ends.

use std::collections::HashMap;
use std::sync::Arc;

use forebay_kernels::{Choice, Masks, Penalty, Pick};

use super::constraint::{Constraint, Guide, Next};
use super::habits::Habits;
use super::scheduler::Row;
use crate::{BadRow, Result, Tokenizer};

/// Below this, sampling is greedy but for near-ties, and the logits that it divides could overflow.
const LEAST_TEMPERATURE: f32 = 1e-6;

/// The settings that decide a prompt's answer.
#[derive(Clone)]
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
    /// The form that an answer must have. `stop` then plays no part, nor does `max_tokens` for choices.
    pub constraint: Option<Constraint>,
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
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    /// The text, without special tokens or the stop string.
    pub text: String,
    /// Why it ended.
    pub finish: Finish,
    /// The tokens of the prompt, with its template.
    pub prompt_tokens: usize,
    /// The tokens that were generated, not counting the one that ends a turn.
    pub output_tokens: usize,
    /// Of one of some choices, its probability among them.
    pub score: Option<f32>,
}

impl Decoding {
    /// Takes the likeliest token each time, with no stop string or constraint.
    pub fn greedy(max_tokens: usize) -> Self {
        Self { max_tokens, temperature: 0.0, top_p: 1.0, seed: 0, stop: Vec::new(), constraint: None }
    }

    pub(super) fn is_greedy(&self) -> bool {
        self.temperature < LEAST_TEMPERATURE
    }

    /// The most tokens in an answer.
    pub(super) fn limit(&self) -> usize {
        self.constraint.as_ref().and_then(Constraint::longest).unwrap_or(self.max_tokens)
    }

    /// How to pick `row`'s next token. The draw depends only on the seed, the row's key and the token's place.
    fn pick(&self, row: &Row) -> Pick {
        if self.is_greedy() {
            return Pick::Greedy;
        }
        let Self { temperature, top_p, seed, .. } = *self;
        let bits = [seed, row.key, row.output.len() as u64].into_iter().fold(0, |state, word| mix(state ^ word));
        Pick::Sample { temperature, top_p, draw: (bits >> 40) as f32 / (1 << 24) as f32 }
    }

    fn first_stop(&self, text: &str) -> Option<usize> {
        self.stop.iter().filter_map(|stop| text.find(stop)).min()
    }
}

/// Applies each row's [`Decoding`] to one model.
pub(super) struct Rules {
    /// The most tokens in a prompt and its answer together.
    pub(super) context: usize,
    tokenizer: Arc<Tokenizer>,
    habits: Habits,
}

impl Rules {
    pub(super) fn new(context: usize, tokenizer: Arc<Tokenizer>, habits: Habits) -> Self {
        Self { context, tokenizer, habits }
    }

    /// How to take the next token of each of `rows`.
    pub(super) fn choice(&self, rows: &[&Row]) -> Choice {
        let picks = rows.iter().map(|row| row.decoding.pick(row)).collect();
        let mut choice = Choice { picks, penalty: self.penalty(rows), masks: None, scored: false };
        let mut numbers = HashMap::new();
        for (index, guide) in rows.iter().enumerate().filter_map(|(index, row)| Some((index, row.guide.as_ref()?))) {
            let Next::Pick(mask) = &guide.progress.next else { unreachable!("a row runs only until its answer ends") };
            let Masks { sets, of_row } =
                choice.masks.get_or_insert_with(|| Masks { sets: Vec::new(), of_row: vec![None; rows.len()] });
            of_row[index] = Some(*numbers.entry(mask.hash).or_insert_with(|| {
                sets.push(mask.words.clone());
                sets.len() as u32 - 1
            }));
            choice.scored |= guide.log_probability.is_some();
        }
        choice
    }

    /// The model's repetition penalty for the next token of `rows`, if it has one.
    fn penalty(&self, rows: &[&Row]) -> Option<Penalty> {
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

    /// Gives `row` the tokens that its constraint forces, and returns its answer if that has ended.
    pub(super) fn settle(&self, row: &mut Row) -> Option<Result<Answer, BadRow>> {
        let Some(guide) = &mut row.guide else { return self.free_answer(row).transpose() };
        row.output.append(&mut guide.progress.forced);
        self.constrained_answer(row, row.guide.as_ref()?)
    }

    /// An answer that a limit cuts off does not have its form, and so is no answer.
    fn constrained_answer(&self, row: &Row, guide: &Guide) -> Option<Result<Answer, BadRow>> {
        let ended = row.output.last().is_some_and(|last| self.habits.end_tokens.contains(last));
        let (output_tokens, limit) = (row.output.len() - usize::from(ended), row.decoding.limit());
        let reason = match &guide.progress.next {
            Next::Failed(reason) => reason.clone(),
            Next::Done(text) if output_tokens <= limit => {
                let (text, score) = (text.clone(), guide.log_probability.map(f32::exp));
                return Some(Ok(Answer {
                    text,
                    finish: Finish::Stop,
                    prompt_tokens: row.prompt.len(),
                    output_tokens,
                    score,
                }));
            }
            _ if output_tokens >= limit => {
                format!(
                    "the JSON was not complete after {limit} tokens. Raise --max-tokens, or limit the schema's strings and arrays."
                )
            }
            _ if row.len() >= self.context => {
                format!("the answer was not complete at the end of the model's context of {} tokens", self.context)
            }
            _ => return None,
        };
        Some(Err(BadRow(reason)))
    }

    fn free_answer(&self, row: &Row) -> Result<Option<Answer>, BadRow> {
        let decoding = &*row.decoding;
        let (output, finish) = match row.output.split_last() {
            Some((last, before)) if self.habits.end_tokens.contains(last) => (before, Some(Finish::Stop)),
            _ if row.output.len() >= decoding.max_tokens || row.len() >= self.context => {
                (&row.output[..], Some(Finish::Length))
            }
            _ => (&row.output[..], None),
        };
        // A token is at least a byte, so a stop string that has just appeared lies within these last tokens.
        let reach = decoding.stop.iter().map(|stop| stop.len() + 4).max();
        let recent = reach.map(|reach| self.decode(&output[output.len().saturating_sub(reach)..])).transpose()?;
        if finish.is_none() && recent.and_then(|text| decoding.first_stop(&text)).is_none() {
            return Ok(None);
        }
        let mut text = self.decode(output)?;
        let stop = decoding.first_stop(&text);
        text.truncate(stop.unwrap_or(text.len()));
        let finish = stop.map(|_| Finish::Stop).or(finish);
        Ok(finish.map(|finish| Answer {
            text,
            finish,
            prompt_tokens: row.prompt.len(),
            output_tokens: output.len(),
            score: None,
        }))
    }

    fn decode(&self, tokens: &[u32]) -> Result<String, BadRow> {
        self.tokenizer.decode(tokens).map_err(|error| BadRow(error.to_string()))
    }
}

/// One round of the SplitMix64 generator.
fn mix(state: u64) -> u64 {
    let z = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}
