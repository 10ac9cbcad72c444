//! What can go wrong in reading or writing, worded as where, what and how to fix it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::store::shown;

/// The result of reading or writing.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an input could not be read or an output written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A reading option makes no sense, whatever the file holds.
    #[error("{0}")]
    Option(String),
    /// A file, folder or pattern cannot be used as it is.
    #[error("{}: {reason}", shown(path))]
    Invalid {
        /// The input or output, as the user named it.
        path: PathBuf,
        /// What is wrong and how to fix it.
        reason: String,
    },
    /// One line of a text file cannot be read.
    #[error("{}, line {line}: {reason}", shown(path))]
    Line {
        /// The file.
        path: PathBuf,
        /// Counted from one.
        line: u64,
        /// What is wrong and how to fix it.
        reason: String,
    },
    /// The storage failed a read.
    #[error("cannot read {}: {cause}", shown(path))]
    Read {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// The storage failed a write.
    #[error("cannot write {}: {cause}", shown(path))]
    Write {
        /// The output.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
}

impl Error {
    /// Whether the program that reads our standard output has stopped, as `head` does.
    pub fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Write { cause, .. } if cause.kind() == ErrorKind::BrokenPipe)
    }

    pub(super) fn invalid(path: impl AsRef<Path>, reason: impl Into<String>) -> Self {
        Self::Invalid { path: path.as_ref().into(), reason: reason.into() }
    }

    pub(super) fn line(path: &Path, line: u64, reason: impl Into<String>) -> Self {
        Self::Line { path: path.into(), line, reason: reason.into() }
    }

    pub(super) fn reading(path: &Path) -> impl Fn(std::io::Error) -> Self {
        |cause| Self::Read { path: path.into(), cause }
    }

    pub(super) fn writing(path: &Path) -> impl Fn(std::io::Error) -> Self {
        |cause| Self::Write { path: path.into(), cause }
    }
}

/// A user's value for a message: in quotes, with control characters escaped, and cut if it is long.
pub(super) fn quote(value: &str) -> String {
    match value.char_indices().nth(40) {
        Some((end, _)) => format!("{:?}…", &value[..end]),
        None => format!("{value:?}"),
    }
}
