//! The read stage: batches in, numbered rows out, in order.
//!
//! Rows enter in parcels, and each parcel first takes its bytes from the window. The stage runs on tokio and
//! only ever waits by awaiting. It ends with its input, or when the pool aborts its task.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{Stream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::collect::{Event, Verdict};
use super::fetch::{Fetched, Fetcher};
use super::metrics::Clock;
use super::pool::Shared;
use super::{Meter, Row, Task, data_bytes};
use crate::{Error, Result};

/// The window holds this many full parcels, so that it keeps moving while the oldest one finishes.
const PARCELS_PER_WINDOW: usize = 8;

/// Consecutive rows, with their part of the window.
pub(super) struct Parcel {
    pub(super) batch: RecordBatch,
    pub(super) permit: OwnedSemaphorePermit,
}

/// A row that waits to be prepared.
pub(super) struct Waiting {
    /// Its place in the whole input, from zero.
    pub(super) position: u64,
    pub(super) batch: Arc<RecordBatch>,
    pub(super) index: usize,
    pub(super) fetched: Option<Box<Fetched>>,
}

impl Waiting {
    pub(super) fn row(&self) -> Row<'_> {
        Row { batch: &self.batch, index: self.index, fetched: self.fetched.as_ref().map(|fetched| &*fetched.bytes) }
    }
}

pub(super) async fn run<T: Task>(
    shared: &Arc<Shared<T>>,
    mut input: impl Stream<Item = Result<RecordBatch>> + Unpin,
    reads: &[usize],
    meter: &Meter,
    mut clock: Clock,
) -> Result<()> {
    let limit = shared.limits.window;
    let window = Arc::new(Semaphore::new(limit.bytes));
    let bookkeeping = size_of::<(Waiting, usize, Verdict<T::Answer>)>() + shared.task.answer_bytes();
    let (mut next, mut fetcher, may_be_finished) = (0, None, !shared.finished_before.is_empty());
    while let Some(batch) = input.next().await {
        clock.worked();
        let batch = batch?;
        let row_bytes = limit.charge(data_bytes(&batch) / batch.num_rows().max(1) + bookkeeping);
        let parcel_rows = (limit.bytes / PARCELS_PER_WINDOW / row_bytes).max(1);
        for start in (0..batch.num_rows()).step_by(parcel_rows) {
            let rows = parcel_rows.min(batch.num_rows() - start);
            let permit = Arc::clone(&window).acquire_many_owned((rows * row_bytes) as u32).await;
            let parcel = Parcel { batch: batch.slice(start, rows), permit: permit.map_err(|_| Error::Cancelled)? };
            let columns = Arc::new(parcel.batch.project(reads)?);
            shared.report(Event::Admitted(parcel))?;
            let mut at_hand = Vec::with_capacity(rows);
            for index in 0..rows {
                let row = Waiting { position: next + index as u64, batch: Arc::clone(&columns), index, fetched: None };
                match shared.task.locate(row.row(), may_be_finished) {
                    Some(locating) => {
                        fetcher.get_or_insert_with(|| Fetcher::new(shared, meter)).start(row, locating).await?
                    }
                    None => at_hand.push((row, 0)),
                }
            }
            shared.waiting.push(at_hand)?;
            next += rows as u64;
            clock.passed(rows);
        }
        clock.waited();
    }
    clock.worked();
    if let Some(fetcher) = fetcher {
        fetcher.finish().await;
    }
    shared.waiting.finish();
    shared.report(Event::InputEnded)
}
