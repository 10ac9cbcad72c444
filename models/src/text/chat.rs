//! The model's chat template, rendered once for the whole job.
//!
//! Each message that holds data is rendered as a stand-in, and the data takes its place afterwards.
//! So a row costs no template run, and nothing in a cell can steer the template. The stand-in also
//! shows whether the template trims a message; one that changes it in any other way is refused.

use std::collections::BTreeMap;
use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};
use serde::Deserialize;

use super::tokenizer::Marked;
use super::{Piece, Tokenizer};
use crate::{Error, ModelFiles, Result};

/// What comes before each row in the conversation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chat {
    /// The system message, in place of the template's own.
    pub system: Option<String>,
    /// A user's turn and the assistant's answer to it, for each example. Both count as data.
    pub examples: Vec<(String, String)>,
    /// Give the model the row's text alone, without the chat template.
    pub raw: bool,
}

/// The text around a row's message.
#[derive(Debug, Default)]
pub(super) struct Frame {
    head: Marked,
    trim: Trim,
    tail: String,
}

/// Which ends of a message lose their white space.
#[derive(Clone, Copy, Debug, Default)]
struct Trim {
    start: bool,
    end: bool,
}

/// Put around a stand-in to see whether it is trimmed. Templates do not write tabs themselves.
const PAD: char = '\t';

/// Holds what escaping, a change of case or a change of line ends would alter.
fn stand_in(turn: usize) -> String {
    format!("\u{FDD0}{turn} <Aa> \"é\"\r\n\n\u{FDD1}")
}

impl Frame {
    pub(super) fn new(files: &ModelFiles, tokenizer: &Tokenizer, chat: &Chat) -> Result<Self> {
        if chat.raw {
            if chat.system.is_some() || !chat.examples.is_empty() {
                let advice = "--raw leaves out the chat template, so it cannot go with --system or --examples.";
                return Err(Error::Settings(format!("{advice} Write them into the prompt.")));
            }
            return Ok(Self::default());
        }
        let earlier: Vec<&str> = chat.examples.iter().flat_map(|(user, answer)| [&**user, &**answer]).collect();
        let system = chat.system.iter().map(|text| context! { role => "system", content => text.as_str() });
        let turns = (0..=earlier.len()).map(|turn| {
            context! { role => ["user", "assistant"][turn % 2], content => format!("{PAD}{}{PAD}", stand_in(turn)) }
        });
        let rendered = render(&source(files)?, system.chain(turns).collect(), tokenizer)
            .map_err(|error| Error::invalid(files.name(), format!("its chat template failed: {error}")))?;

        let rewrites = || files.unsupported("a chat template that drops, repeats or rewrites messages");
        if chat.system.as_ref().is_some_and(|system| !rendered.contains(system.trim())) {
            return Err(rewrites());
        }
        let (mut head, mut rest) = (Marked::default(), rendered.as_str());
        for turn in 0.. {
            let (before, after) = rest.split_once(&stand_in(turn)).ok_or_else(rewrites)?;
            let trim = Trim { start: !before.ends_with(PAD), end: !after.starts_with(PAD) };
            head.text.push_str(before.strip_suffix(PAD).unwrap_or(before));
            rest = after.strip_prefix(PAD).unwrap_or(after);
            match earlier.get(turn) {
                Some(text) => append(&mut head, &[Piece::Cell(text)], trim),
                None if rest.contains(&stand_in(turn)) => break,
                None => return Ok(Self { head, trim, tail: rest.into() }),
            };
        }
        Err(rewrites())
    }

    /// The whole prompt of one row, and how many of its first bytes come before any of the row's cells.
    pub(super) fn around(&self, message: &[Piece]) -> (Marked, usize) {
        let mut prompt = self.head.clone();
        append(&mut prompt, message, self.trim);
        let constant = prompt.cells.get(self.head.cells.len()).map_or(prompt.text.len(), |cell| cell.start);
        prompt.text.push_str(&self.tail);
        (prompt, constant)
    }
}

fn append(prompt: &mut Marked, pieces: &[Piece], trim: Trim) {
    let mut message = Marked::default();
    for piece in pieces {
        let start = message.text.len();
        let (Piece::Template(text) | Piece::Cell(text)) = piece;
        message.text.push_str(text);
        if matches!(piece, Piece::Cell(_)) {
            message.cells.push(start..message.text.len());
        }
    }
    // Python counts the four separator controls as white space.
    let is_space = |letter: char| letter.is_whitespace() || ('\x1c'..='\x1f').contains(&letter);
    let end = if trim.end { message.text.trim_end_matches(is_space).len() } else { message.text.len() };
    let start = if trim.start { end - message.text[..end].trim_start_matches(is_space).len() } else { 0 };
    let place = |at: usize| prompt.text.len() + at.clamp(start, end) - start;
    prompt.cells.extend(message.cells.iter().map(|cell| place(cell.start)..place(cell.end)));
    prompt.text.push_str(&message.text[start..end]);
}

fn source(files: &ModelFiles) -> Result<String> {
    #[derive(Deserialize)]
    struct Config {
        chat_template: Option<Templates>,
    }
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a chat template, or a list of named ones")]
    enum Templates {
        One(String),
        Named(Vec<Named>),
    }
    #[derive(Deserialize)]
    struct Named {
        name: String,
        template: String,
    }
    if let Some(template) = files.optional_text("chat_template.jinja")? {
        return Ok(template);
    }
    let template = match files.optional_json::<Config>("tokenizer_config.json")?.and_then(|c| c.chat_template) {
        Some(Templates::One(template)) => Some(template),
        Some(Templates::Named(all)) => all.into_iter().find(|one| one.name == "default").map(|one| one.template),
        None => None,
    };
    template.ok_or_else(|| {
        let name = files.name();
        Error::Settings(format!("{name} has no chat template. Choose an instruction-tuned model, or pass --raw."))
    })
}

/// Renders with the settings, functions and variables that transformers gives a template.
fn render(source: &str, messages: Vec<Value>, tokenizer: &Tokenizer) -> Result<String, minijinja::Error> {
    let failure = |message: String| minijinja::Error::new(ErrorKind::InvalidOperation, message);
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", move |message: String| Err::<String, _>(failure(message)));
    environment.add_function("strftime_now", move |format: String| {
        let mut date = String::new();
        let written = write!(date, "{}", chrono::Local::now().format(&format));
        written.map(|()| date).map_err(|_| failure(format!("bad date format \"{format}\"")))
    });
    let mut variables = BTreeMap::from([
        ("messages".to_owned(), Value::from(messages)),
        ("add_generation_prompt".to_owned(), true.into()),
        ("enable_thinking".to_owned(), false.into()),
        ("tools".to_owned(), ().into()),
        ("documents".to_owned(), ().into()),
    ]);
    variables.extend(tokenizer.named_tokens().iter().map(|(name, token)| (name.clone(), token.as_str().into())));
    environment.render_str(source, variables)
}
