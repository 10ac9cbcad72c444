//! The models of forebay: from pixels or text to answers.

mod error;
pub mod hub;
pub mod image;
pub mod text;

pub use self::error::{BadRow, Error, Result};
pub use self::hub::{Download, ModelFiles};
pub use self::image::{Fidelity, Pixels, Preprocessor};
pub use self::text::{Chat, Piece, Prompter, Tokenizer};
