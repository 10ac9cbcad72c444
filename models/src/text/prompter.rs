//! Building each row's prompt. What all rows start with (the system message, the examples, and the
//! instructions before the first cell) is tokenized once.

use std::sync::{Arc, OnceLock};

use serde::Deserialize;

use super::chat::Frame;
use super::tokenizer::Marked;
use super::{Chat, Piece, Tokenizer};
use crate::{BadRow, Error, ModelFiles, Result};

/// Eight times what prose takes. A prompt past this cannot fit the model, and is refused unread.
const MAX_BYTES_PER_TOKEN: usize = 32;

/// The longest sequence that the model takes, if its files say.
#[derive(Deserialize)]
pub(super) struct Context {
    max_position_embeddings: Option<usize>,
}

impl Context {
    pub(super) fn read(files: &ModelFiles) -> Result<Self> {
        files.json("config.json")
    }

    /// Refuses a prompt of so many bytes that it cannot fit.
    pub(super) fn admit(&self, bytes: usize) -> Result<(), BadRow> {
        match self.max_position_embeddings.filter(|&context| bytes / MAX_BYTES_PER_TOKEN > context) {
            Some(context) => {
                Err(BadRow(format!("the prompt is too long: {bytes} bytes, and the model takes {context} tokens")))
            }
            None => Ok(()),
        }
    }
}

/// Turns the user's message of each row into the token ids of a whole prompt.
pub struct Prompter {
    tokenizer: Arc<Tokenizer>,
    frame: Frame,
    /// What the tokenizer puts before a raw prompt. A chat template writes its own start token.
    start_tokens: Vec<u32>,
    context: Context,
    /// Learned from the first row. It saves work and never changes a result.
    shared: OnceLock<Shared>,
}

#[derive(Default)]
struct Shared {
    text: String,
    /// `ids` covers this many bytes of `text`.
    settled: usize,
    ids: Vec<u32>,
}

impl Prompter {
    /// Renders the model's chat template around `chat`, with thinking turned off.
    pub fn new(files: &ModelFiles, tokenizer: Arc<Tokenizer>, chat: Chat) -> Result<Self> {
        let frame = Frame::new(files, &tokenizer, &chat)?;
        let start_tokens = if chat.raw { tokenizer.start_tokens() } else { Ok(Vec::new()) };
        let start_tokens =
            start_tokens.map_err(|error| Error::invalid(files.folder().join("tokenizer.json"), error))?;
        Ok(Self { tokenizer, frame, start_tokens, context: Context::read(files)?, shared: OnceLock::new() })
    }

    /// The ids of the prompt whose last user turn is `message`.
    pub fn encode(&self, message: &[Piece]) -> Result<Vec<u32>, BadRow> {
        self.context.admit(message.iter().map(|(Piece::Template(text) | Piece::Cell(text))| text.len()).sum())?;
        let (prompt, constant) = self.frame.around(message);
        let ids = self.tokenize(&prompt, constant);
        let mut ids = ids.map_err(|error| BadRow(format!("the prompt cannot be tokenized: {error}")))?;
        if !ids.starts_with(&self.start_tokens) {
            ids.splice(..0, self.start_tokens.iter().copied());
        }
        if ids.is_empty() { Err(BadRow("the prompt is empty".into())) } else { Ok(ids) }
    }

    fn tokenize(&self, prompt: &Marked, constant: usize) -> tokenizers::Result<Vec<u32>> {
        let shared = self.shared.get_or_init(|| {
            let start = prompt.slice(0..constant);
            let settled = self.tokenizer.settled(&start);
            settled.map(|(settled, ids)| Shared { text: start.text, settled, ids }).unwrap_or_default()
        });
        if !prompt.text[..constant].starts_with(&shared.text) {
            return self.tokenizer.encode(prompt);
        }
        let rest = self.tokenizer.encode(&prompt.slice(shared.settled..prompt.text.len()))?;
        Ok([&shared.ids[..], &rest].concat())
    }
}
