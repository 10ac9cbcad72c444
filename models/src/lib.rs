//! The models of forebay: from pixels or text to answers.
//!
//! [`ModelFiles`] finds a model. An [`ImageModel`], a [`TextEmbedder`] or a [`Generator`] loads it onto the device of a
//! [`Runtime`], once, and hands out actors that share its weights. [`Preprocessor`], [`SentenceTokenizer`] and
//! [`Prompter`] turn rows into their input on any thread. Nothing here knows about tables.

mod arch;
mod embed;
mod error;
mod generate;
mod hub;
mod image;
mod image_model;
mod random;
mod runtime;
mod text;
mod weights;

pub use forebay_kernels::{Precision, Scored, Simd};

pub use self::embed::{Examples, Fitted, Head, TextActor, TextEmbedder, image_width};
pub use self::error::{BadRow, Error, Result};
pub use self::generate::{
    Answer, Capacity, Constraint, Constraints, Decoding, Finish, Generator, GeneratorActor, Request,
};
pub use self::hub::{Download, HubError, ModelFiles, Pin};
pub use self::image::{Fidelity, Offload, Offloaded, Photo, Pixels, Preprocessor, upright};
pub use self::image_model::{ImageActor, ImageModel};
pub use self::runtime::{BackendKind, Device, DeviceChoice, Runtime};
pub use self::text::{Chat, Conversations, Piece, Prompter, Role, Sentence, SentenceTokenizer, Tokenizer};
