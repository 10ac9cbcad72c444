//! Keeping an answer to a form: one of some [`choices`], or [`json`] that fits a schema.
//!
//! Each constrained row has a [`Guide`]. After every token that the model picks, the guide gives the tokens that
//! then leave no choice, and a mask for the next pick. Forced tokens join the row at once, and run as one chunk.

mod choices;
mod json;
mod schema;
mod vocabulary;

use std::sync::{Arc, OnceLock};

use llguidance::{Matcher, ParserFactory};
use rayon::prelude::*;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_128;

use self::choices::Choices;
use self::json::Grammar;
use super::scheduler::Row;
use crate::{Error, Result, Tokenizer};

/// Makes the [`Constraint`]s of one model.
pub struct Constraints {
    tokenizer: Arc<Tokenizer>,
    tokens: Tokens,
    /// Built for the first schema, since it walks the whole vocabulary several times.
    parsers: OnceLock<Result<ParserFactory, String>>,
}

/// A form that answers must have. Its clones share what was compiled.
#[derive(Clone)]
pub struct Constraint(Arc<(Form, Progress)>);

enum Form {
    Choices(Choices),
    Json(Box<Grammar>),
}

/// What a mask is made of.
#[derive(Clone)]
struct Tokens {
    /// How many the model's weights have.
    count: usize,
    /// Those that end its turn.
    ends: Vec<u32>,
}

/// What a constraint makes of an answer so far.
#[derive(Clone)]
pub(super) struct Progress {
    /// The tokens that must follow,
    pub(super) forced: Vec<u32>,
    /// and what comes after them.
    pub(super) next: Next,
}

#[derive(Clone)]
pub(super) enum Next {
    Pick(Mask),
    /// The answer is complete, and this is its text.
    Done(String),
    Failed(String),
}

/// A set of tokens, as the backends read it.
#[derive(Clone)]
pub(super) struct Mask {
    pub(super) words: Arc<[u32]>,
    /// Most rows of a step have one of a few masks, and this finds them.
    pub(super) hash: u128,
}

/// Where one row stands in its constraint.
pub(super) struct Guide {
    constraint: Constraint,
    pub(super) progress: Progress,
    /// Of the tokens that the model has picked, if the constraint gives a score.
    pub(super) log_probability: Option<f32>,
    /// Rows of one lane share a lexer, so one thread takes them all.
    lane: usize,
    matcher: Option<Matcher>,
}

impl Constraints {
    pub(super) fn new(tokenizer: Arc<Tokenizer>, count: usize, end_tokens: &[u32]) -> Self {
        let ends = end_tokens.iter().copied().filter(|&token| (token as usize) < count).collect();
        Self { tokenizer, tokens: Tokens { count, ends }, parsers: OnceLock::new() }
    }

    /// Answers are one of `choices`, and have a score. `spaced` says that the model would write a space first.
    pub fn choices(&self, choices: &[String], spaced: bool) -> Result<Constraint> {
        let choices = Choices::new(choices, spaced, &self.tokenizer, self.tokens.clone())?;
        let opening = choices.after(&[]);
        Ok(Constraint(Arc::new((Form::Choices(choices), opening))))
    }

    /// Answers are JSON that fits `schema`.
    pub fn json(&self, schema: &Value) -> Result<Constraint> {
        let parsers = self.parsers.get_or_init(|| vocabulary::parsers(&self.tokenizer, &self.tokens));
        let parsers = parsers.as_ref().map_err(|reason| Error::invalid("tokenizer.json", reason))?;
        let (grammar, opening) = Grammar::new(parsers, schema, self.tokens.clone())?;
        Ok(Constraint(Arc::new((Form::Json(Box::new(grammar)), opening))))
    }

    /// Fails if no model could be kept to `schema`.
    pub fn check_schema(schema: &Value) -> Result<()> {
        Grammar::new(&vocabulary::byte_parsers(), schema, Tokens { count: 256, ends: Vec::new() }).map(drop)
    }
}

impl Constraint {
    /// The most tokens in an answer, where the form itself settles that.
    pub(super) fn longest(&self) -> Option<usize> {
        if let Form::Choices(choices) = &self.0.0 { Some(choices.longest()) } else { None }
    }

    /// The guide of an actor's `number`th row.
    pub(super) fn guide(&self, number: usize) -> Guide {
        let (form, opening) = &*self.0;
        let log_probability = matches!(form, Form::Choices(_)).then_some(0.0);
        Guide {
            constraint: self.clone(),
            progress: opening.clone(),
            log_probability,
            lane: number % lanes(),
            matcher: None,
        }
    }
}

impl Tokens {
    /// An empty set.
    fn none(&self) -> Vec<u32> {
        vec![0; self.count.div_ceil(32)]
    }
}

fn allow(words: &mut [u32], tokens: impl IntoIterator<Item = u32>) {
    tokens.into_iter().for_each(|token| words[token as usize / 32] |= 1 << (token % 32));
}

impl Mask {
    fn new(words: Vec<u32>) -> Self {
        Self { hash: xxh3_128(bytemuck::cast_slice(&words)), words: words.into() }
    }
}

fn lanes() -> usize {
    rayon::current_num_threads()
}

/// Tells the guides of `rows` which `tokens` the model has picked, on all cores. The rows do not have them yet.
pub(super) fn follow(rows: Vec<&mut Row>, tokens: &[u32], log_probabilities: &[f32]) {
    let mut lanes = Vec::from_iter((0..lanes()).map(|_| Vec::new()));
    for (index, row) in rows.into_iter().enumerate() {
        let Some(guide) = row.guide.as_deref_mut() else { continue };
        if let Some(sum) = &mut guide.log_probability {
            *sum += log_probabilities[index];
        }
        lanes[guide.lane].push((guide, &row.output[..], tokens[index]));
    }
    lanes.retain(|lane| !lane.is_empty());
    lanes.into_par_iter().with_max_len(1).flatten_iter().for_each(|(guide, before, token)| {
        guide.progress = match &guide.constraint.0.0 {
            Form::Choices(choices) => choices.after(&[before, &[token]].concat()),
            Form::Json(grammar) => grammar.after(&mut guide.matcher, guide.lane, before, token),
        };
    });
}
