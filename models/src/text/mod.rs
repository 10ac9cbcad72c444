//! From a row's text to the token ids of its prompt, and from ids back to text.
//!
//! Ordinary text gives the ids that transformers gives. Text from a table cell is never read as a
//! special token, and never reaches the chat template's interpreter.

mod chat;
mod conversation;
mod prompter;
mod sentence;
mod tokenizer;

pub use chat::{Chat, Role};
pub use conversation::Conversations;
pub use prompter::Prompter;
pub use sentence::{Sentence, SentenceTokenizer};
pub use tokenizer::Tokenizer;

/// A stretch of a prompt, by who wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    /// Written by the job's author. It may spell special tokens.
    Template(&'a str),
    /// Data. Whatever it spells, the model reads it as plain text.
    Cell(&'a str),
}
