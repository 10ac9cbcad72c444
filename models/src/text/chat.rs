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

/// Who says a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Whoever sets the model its task.
    System,
    /// Whoever asks.
    User,
    /// The model.
    Assistant,
}

/// What a template writes around the messages of a conversation.
pub(super) struct Layout {
    /// In the order of the prompt, which may not be that of the conversation.
    slots: Vec<Slot>,
    tail: String,
}

struct Slot {
    before: String,
    /// Which message goes here.
    turn: usize,
    trim: Trim,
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
const STAND_IN: &str = " <Aa> \"é\"\r\n\n\u{FDD1}";
/// A stand-in follows this and its turn's number.
const MARK: char = '\u{FDD0}';

impl Layout {
    /// The layout for messages of `roles` after `system`, unless the template drops, repeats or rewrites one.
    pub(super) fn new(
        template: &str,
        tokenizer: &Tokenizer,
        system: Option<&str>,
        roles: &[Role],
    ) -> Result<Option<Self>, minijinja::Error> {
        let turns = roles.iter().enumerate().map(|(turn, &role)| {
            let content = format!("{PAD}{MARK}{turn}{STAND_IN}{PAD}");
            context! { role => ["system", "user", "assistant"][role as usize], content => content }
        });
        let first = system.map(|text| context! { role => "system", content => text });
        let rendered = render(template, first.into_iter().chain(turns).collect(), tokenizer)?;
        Ok(Self::parse(&rendered, roles.len()).filter(|_| system.is_none_or(|system| rendered.contains(system.trim()))))
    }

    fn parse(rendered: &str, turns: usize) -> Option<Self> {
        let (mut slots, mut seen, mut parts) = (Vec::new(), vec![false; turns], rendered.split(MARK));
        let mut before = parts.next()?;
        for part in parts {
            let (turn, after) = part.split_once(STAND_IN)?;
            let turn: usize = turn.parse().ok()?;
            if std::mem::replace(seen.get_mut(turn)?, true) {
                return None;
            }
            let trim = Trim { start: !before.ends_with(PAD), end: !after.starts_with(PAD) };
            slots.push(Slot { before: before.strip_suffix(PAD).unwrap_or(before).into(), turn, trim });
            before = after.strip_prefix(PAD).unwrap_or(after);
        }
        (slots.len() == turns).then(|| Self { slots, tail: before.into() })
    }

    /// The prompt, with `messages` as data.
    pub(super) fn fill(&self, messages: &[&str]) -> Marked {
        let mut prompt = Marked::default();
        for Slot { before, turn, trim } in &self.slots {
            prompt.text.push_str(before);
            append(&mut prompt, &[Piece::Cell(messages[*turn])], *trim);
        }
        prompt.text.push_str(&self.tail);
        prompt
    }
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
        let roles = Vec::from_iter([Role::User, Role::Assistant].into_iter().cycle().take(earlier.len() + 1));
        let template = source(files, "Choose an instruction-tuned model, or pass --raw.")?;
        let layout = Layout::new(&template, tokenizer, chat.system.as_deref(), &roles)
            .map_err(|error| Error::invalid(files.name(), format!("its chat template failed: {error}")))?;

        let rewrites = || files.unsupported("a chat template that drops, repeats or rewrites messages");
        let Layout { mut slots, tail } = layout.ok_or_else(rewrites)?;
        let Slot { before, trim, .. } = slots.pop_if(|last| last.turn == earlier.len()).ok_or_else(rewrites)?;
        Ok(Self { head: Layout { slots, tail: before }.fill(&earlier), trim, tail })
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

/// The model's template. `advice` is for a model that has none.
pub(super) fn source(files: &ModelFiles, advice: &str) -> Result<String> {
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
    template.ok_or_else(|| Error::Settings(format!("{} has no chat template. {advice}", files.name())))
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
