//! Why a job stopped. A row that fails is not an error: it has its reason in the `error` column.

use std::path::PathBuf;

use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use datafusion::error::DataFusionError;

use crate::{io, prompt};

/// The result of anything that can stop a job.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job stopped. The message says where, what and, where it can, how to fix it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job cannot run as it is written. No work was done.
    #[error("{0}")]
    Invalid(String),
    /// The input could not be read, or the output written.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The prompt is malformed, or does not suit the input's columns.
    #[error(transparent)]
    Prompt(#[from] prompt::Error),
    /// The model could not be found, loaded or run.
    #[error(transparent)]
    Model(#[from] forebay_models::Error),
    /// A table operation failed.
    #[error("{}", .0.find_root().message())]
    Query(DataFusionError),
    /// A user's function failed, or gave an answer that does not fit.
    #[error("{name}: {source}")]
    Function {
        /// The function's name.
        name: String,
        /// Its own error, or what was wrong with its answer.
        source: crate::Fault,
    },
    /// A step of a pipeline is wrong as it is written, or failed. It published nothing.
    #[error("step {step}: {source}")]
    Step {
        /// Its name.
        step: String,
        /// What went wrong.
        source: Box<Error>,
    },
    /// More rows failed than the job allows.
    #[error("{0}")]
    TooManyFailures(String),
    /// The journal could not be read or written.
    #[error("{}: cannot use the journal: {source}. --journal DIR puts it elsewhere.", path.display())]
    Journal {
        /// The journal's folder, or a file in it.
        path: PathBuf,
        /// What the operating system said.
        source: std::io::Error,
    },
    /// Temporary files could not be written.
    #[error("{}: cannot keep temporary files: {source}. --spill-dir DIR puts them elsewhere.", path.display())]
    Spill {
        /// The folder for them.
        path: PathBuf,
        /// What the operating system said.
        source: std::io::Error,
    },
    /// The statistics could not be written.
    #[error("{}: cannot write the statistics: {source}", path.display())]
    Stats {
        /// The file for them.
        path: PathBuf,
        /// What the operating system said.
        source: std::io::Error,
    },
    /// The system refused another thread.
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    /// The job was told to stop.
    #[error("the job was stopped")]
    Cancelled,
    /// A stage panicked or broke its contract.
    #[error("{0}. This is a bug.")]
    Bug(String),
}

impl Error {
    /// Whether the reader of standard output left, as `head` does.
    pub fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Io(error) if error.is_closed_pipe())
    }

    pub(crate) fn bug(what: impl Into<String>) -> Self {
        Self::Bug(what.into())
    }

    /// `advice` is a whole sentence.
    pub(crate) fn no_column(name: &str, schema: &Schema, advice: &str) -> Self {
        let names = schema.fields().iter().map(|field| field.name().as_str());
        let found: Vec<_> = names.filter(|name| !name.starts_with(io::HIDDEN)).collect();
        Self::Invalid(format!("no column \"{name}\"; found {}. {advice}", found.join(", ")))
    }
}

impl From<DataFusionError> for Error {
    /// Takes back the errors that passed through a plan on their way up from our own operators.
    fn from(error: DataFusionError) -> Self {
        match error {
            DataFusionError::External(cause) => match cause.downcast::<Self>().map_err(|cause| cause.downcast()) {
                Ok(error) => *error,
                Err(Ok(error)) => Self::Io(*error),
                Err(Err(cause)) => Self::Query(DataFusionError::External(cause)),
            },
            error if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => {
                Self::Query(DataFusionError::ResourcesExhausted(format!(
                    "the job needs more memory than it may use; raise --memory-limit. {}",
                    error.find_root().message()
                )))
            }
            error => Self::Query(error),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Query(error.into())
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}
