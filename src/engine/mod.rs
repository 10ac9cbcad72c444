//! Streams rows through a pool of model actors. The engine knows no model: a [`Task`] says how a row
//! becomes a model's input and how answers become columns, and an [`Actor`] turns inputs into answers.
//!
//! ```text
//! batches ─▶ feed ─────▶ prepare ─────▶ actors ─────▶ collect ─────▶ batches with added columns
//!            tokio task  a thread       a thread      journal, then
//!                        per core       per actor     put in order
//!                           └── failed and reused rows ──▲
//! ```
//!
//! Between the feed and prepare, rows whose data is far away pass through a fetch stage, many at once.
//!
//! **Memory.** A row takes its place in the *window* when it is fed and leaves when the consumer takes it,
//! which bounds the reorder buffer however slow one row is. Prepared inputs wait in a queue bounded in
//! bytes, and what preparing needs is reserved from [`Scratch`]. Each admits an oversized row when empty.
//!
//! **Stopping.** A worker's error or panic goes to the collector, which saves the journal, wakes every
//! other worker and hands the cause to the consumer. Dropping the stream stops the job in the same way.

mod actor;
mod budget;
mod collect;
mod feed;
mod fetch;
pub(crate) mod journal;
mod metrics;
mod pool;
mod prepare;
mod queue;
mod size;
mod task;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod tolerance;

pub use actor::{Actor, Batcher, Finished};
pub use budget::{Budget, Reservation, Scratch};
pub use metrics::StageStats;
pub(crate) use metrics::{Clock, Meter, Stage};
pub use pool::Pool;
pub(crate) use pool::{Columns, Settings};
pub(crate) use size::{column_bytes, data_bytes, row_widths, slices};
pub use task::{Locating, Remote, Row, RowError, Task};
pub use tolerance::MaxErrors;
pub(crate) use tolerance::Tolerance;

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks past a panic, which has already stopped the job: the other threads only need to find that out.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
