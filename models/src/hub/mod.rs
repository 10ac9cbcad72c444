//! Finding a model's files: in a folder, in the Hugging Face cache, or on the hub.
//!
//! A name goes in and a folder that holds every file the model needs comes out. The hub is contacted
//! only when the cache lacks one of those files, or when the user asks for a [`ModelFiles::pull`].

mod cache;
mod client;
mod error;
mod fetch;
mod files;
#[cfg(test)]
mod mock;
mod name;
mod pin;
mod settings;
#[cfg(test)]
mod tests;

pub use error::HubError;
pub use files::ModelFiles;
pub use pin::Pin;

/// How far the download of one file has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Download {
    /// The file's name within the model.
    pub file: String,
    /// Bytes on disk so far.
    pub done: u64,
    /// Bytes in the whole file.
    pub total: u64,
}

type Progress<'a> = &'a (dyn Fn(Download) + Sync);
