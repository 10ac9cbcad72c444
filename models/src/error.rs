//! What can go wrong: an [`Error`] stops a job, and a [`BadRow`] fails one row of it.

use std::io;
use std::path::{Path, PathBuf};

use crate::hub::HubError;

/// The result of work whose failure stops a job.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model cannot be found, loaded or run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The model's files ask for something that is not implemented.
    #[error("{model}: {what} is not supported")]
    Unsupported {
        /// The model, as the user named it.
        model: String,
        /// The architecture or setting, by its name in the model's files.
        what: String,
    },
    /// A file of the model is missing or malformed.
    #[error("{}: {reason}", path.display())]
    Invalid {
        /// The file, or the folder that lacks it.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        source: io::Error,
    },
    /// The job's settings do not suit the model or each other. The text says what to change.
    #[error("{0}")]
    Settings(String),
    /// The model could not be found or downloaded.
    #[error(transparent)]
    Hub(#[from] HubError),
    /// An op or a device failed.
    #[error(transparent)]
    Kernel(#[from] forebay_kernels::Error),
    /// candle could not load or convert a tensor.
    #[error(transparent)]
    Candle(#[from] candle_core::Error),
}

impl Error {
    /// For `map_err`: names the file that an I/O error is about.
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }

    pub(crate) fn invalid(path: impl Into<PathBuf>, reason: impl ToString) -> Self {
        Self::Invalid { path: path.into(), reason: reason.to_string() }
    }
}

/// Why one row has no answer. The text goes to the row's `error` column, and the job goes on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadRow(pub String);
