//! What the engine needs to know about a model's rows.

use arrow::array::{ArrayRef, RecordBatch};
use bytes::Bytes;
use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Scratch;
use crate::{Error, Result};

/// One row of the columns that a task reads.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// The columns that the task asked for, in the order it named them.
    pub batch: &'a RecordBatch,
    /// The row's place in `batch`.
    pub index: usize,
    /// The bytes of a row that the task [located](Task::locate).
    pub fetched: Option<&'a [u8]>,
}

/// A row's data, found far away.
pub struct Remote {
    /// In place of what [`Task::identify`] appends. With none, that is called once the bytes have come.
    pub identity: Option<Vec<u8>>,
    /// The number of bytes, if it is known.
    pub size: Option<usize>,
    /// It is not awaited if the journal has the row's answer.
    pub bytes: BoxFuture<'static, Result<Bytes, RowError>>,
}

/// The search for a [`Remote`].
pub type Locating = BoxFuture<'static, Result<Remote, RowError>>;

/// Why a row has no input for the model.
#[derive(Debug)]
pub enum RowError {
    /// The row is at fault. It gets nulls and this reason, and the job goes on.
    Bad(String),
    /// The storage or the device is at fault. The job stops.
    Fatal(Error),
}

impl From<Error> for RowError {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

/// The CPU work on both sides of a model: rows to inputs, and answers to columns.
pub trait Task: Send + Sync + 'static {
    /// What an actor takes.
    type Input: Send + 'static;
    /// What an actor gives, and the journal stores.
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    /// For a row whose data lies in a bucket or on the web, the search for it. Many of them run at once, ahead of
    /// [`prepare`](Self::prepare). It must not block. `may_be_finished` is false when the journal is empty.
    fn locate(&self, _row: Row<'_>, _may_be_finished: bool) -> Option<Locating> {
        None
    }

    /// Appends everything about the row that its answer depends on. Rows that append the same bytes share a
    /// journal entry. This runs for finished rows too, so it should fetch nothing large.
    fn identify(&self, row: Row<'_>, identity: &mut Vec<u8>) -> Result<(), RowError>;

    /// Fetches, decodes or tokenizes one row, reserving large buffers from `scratch` first.
    fn prepare(&self, row: Row<'_>, scratch: &Scratch) -> Result<Self::Input, RowError>;

    /// The heap bytes that an input holds.
    fn input_bytes(&self, input: &Self::Input) -> usize;

    /// The heap bytes to set aside for each answer.
    fn answer_bytes(&self) -> usize;

    /// How many times longer than a typical row the slowest may take. That many batches can overtake a row
    /// before the actors have to wait for it.
    fn spread(&self) -> usize {
        8
    }

    /// Whether a length limit ended this answer. Such answers are counted for the summary.
    fn is_cut_off(&self, _answer: &Self::Answer) -> bool {
        false
    }

    /// The added columns, without the error column. A failed row is `None` and gets nulls.
    fn columns(&self, answers: &[Option<Self::Answer>]) -> Result<Vec<ArrayRef>>;
}
