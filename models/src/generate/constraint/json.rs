//! Answers that are JSON of a schema, through llguidance.
//!
//! The JSON is on one line, with a space after each comma and colon, so that everything between two values is forced.
//!
//! llguidance builds its lexer as rows need it, and the clones of a matcher share that work behind a lock. So each
//! lane has a lexer of its own: rows find it warm, and threads do not wait for each other.

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::TokEnv;
use llguidance::{JsonCompileOptions, Matcher, ParserFactory};
use serde_json::Value;

use super::{Mask, Next, Progress, Tokens, allow, lanes, schema};
use crate::{Error, Result};

/// A schema that forces more tokens than this in one run has no answer that a model could hold.
const MAX_FORCED: usize = 1 << 16;

/// The keywords that say what kind of value a schema is about.
const FORMS: [&str; 9] = ["type", "properties", "items", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"];

pub(super) struct Grammar {
    /// A matcher that has taken the opening, and that no row uses.
    opened: Mutex<Matcher>,
    /// How many tokens every answer starts with.
    opening: usize,
    /// For each lane, the copy of `opened` that its rows start from.
    lanes: Vec<Mutex<Option<Matcher>>>,
    vocabulary: TokEnv,
    tokens: Tokens,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// llguidance's message on one line, without the tagged details that follow it.
fn reason(error: impl Display) -> String {
    format!("{error:#}").split("\n<").next().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Grammar {
    /// The grammar, and how each answer opens.
    pub(super) fn new(parsers: &ParserFactory, schema: &Value, tokens: Tokens) -> Result<(Self, Progress)> {
        let refuse = |reason: String| Error::Settings(format!("the JSON schema cannot be used: {reason}"));
        // Unknown keywords mean nothing, so a sample of the wanted JSON would pass for a schema that allows anything.
        if !schema.as_object().is_some_and(|keys| keys.is_empty() || FORMS.iter().any(|&key| keys.contains_key(key))) {
            return Err(refuse(
                "it must be an object that starts like {\"type\": \"object\", \"properties\": …}".into(),
            ));
        }
        let mut schema = schema::without_unlisted_properties(schema);
        let (item_separator, key_separator) = (", ".into(), ": ".into());
        JsonCompileOptions { item_separator, key_separator, whitespace_flexible: false, ..Default::default() }
            .apply_to(&mut schema);
        let parser = parsers.create_parser(TopLevelGrammar::from_json_schema(schema));
        let mut matcher = Matcher::new(Ok(parser.map_err(|error| refuse(reason(error)))?));

        let (vocabulary, lanes) = (parsers.tok_env().clone(), (0..lanes()).map(|_| Mutex::default()).collect());
        let mut grammar = Self { opened: Mutex::new(matcher.clone()), opening: 0, lanes, vocabulary, tokens };
        let opening = grammar.advance(&mut matcher, &[], &[]).map_err(refuse)?;
        (grammar.opened, grammar.opening) = (Mutex::new(matcher), opening.forced.len());
        Ok((grammar, opening))
    }

    /// What follows `token`. `matcher` has taken the tokens `before` it, unless those are only the opening.
    pub(super) fn after(&self, matcher: &mut Option<Matcher>, lane: usize, before: &[u32], token: u32) -> Progress {
        if self.tokens.ends.contains(&token) {
            return self.done(before, Vec::new());
        }
        let fresh = || lock(&self.opened).deep_clone();
        let matcher = matcher.get_or_insert_with(|| lock(&self.lanes[lane]).get_or_insert_with(fresh).clone());
        let progress = self.advance(matcher, before, &[token]).or_else(|_| {
            // A lexer that has outgrown its limits fails every row that shares it. Only a row that fails alone counts.
            (*lock(&self.lanes[lane]), *matcher) = (None, fresh());
            let (opening, rest) = before.split_at(self.opening);
            self.advance(matcher, opening, &[rest, &[token]].concat())
        });
        progress.unwrap_or_else(|reason| Progress {
            forced: Vec::new(),
            next: Next::Failed(format!("the answer cannot be kept to the JSON schema: {reason}")),
        })
    }

    /// Gives `matcher`, which has taken the tokens `before`, the `new` ones and all that they force.
    fn advance(&self, matcher: &mut Matcher, before: &[u32], new: &[u32]) -> Result<Progress, String> {
        let (mut forced, mut more) = (Vec::new(), new.to_vec());
        while forced.len() <= MAX_FORCED {
            matcher.consume_tokens(&more).map_err(reason)?;
            if matcher.is_stopped() {
                return Ok(self.done(&[before, new].concat(), forced));
            }
            more = matcher.compute_ff_tokens();
            if more.is_empty() {
                let (mut allowed, mut words) = (matcher.compute_mask().map_err(reason)?, self.tokens.none());
                allowed.disallow_token(self.vocabulary.eos_token());
                let len = words.len();
                words.copy_from_slice(&allowed.as_slice()[..len]);
                if allowed.is_zero() {
                    return Ok(self.done(&[before, new].concat(), forced));
                }
                // A number that stands alone could always go on, so the model has to end it.
                if matcher.is_accepting().map_err(reason)? {
                    allow(&mut words, self.tokens.ends.iter().copied());
                }
                return Ok(Progress { forced, next: Next::Pick(Mask::new(words)) });
            }
            forced.extend(&more);
        }
        Err("it leaves no way to end an answer".into())
    }

    fn done(&self, output: &[u32], forced: Vec<u32>) -> Progress {
        let trie = self.vocabulary.tok_trie();
        let bytes = output.iter().chain(&forced).flat_map(|&token| trie.token(token)).copied().collect();
        Progress { forced, next: String::from_utf8(bytes).map_or_else(|error| Next::Failed(reason(error)), Next::Done) }
    }
}
