//! The fetch stage: rows whose data lies in a bucket or on the web in, the same rows with their bytes out, in any order.
//!
//! Each row is a tokio task, so the wait for one request is hidden behind the others. A row holds a turn, and its
//! bytes' share of a budget, until it has been prepared. One that the journal has is never downloaded. The stage
//! exists only once such a row has come, and its tasks end with the feed's.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use xxhash_rust::xxh3::xxh3_128;

use super::collect::{Event, Outcome, Verdict};
use super::feed::Waiting;
use super::metrics::Clock;
use super::pool::{Shared, panicked};
use super::{Locating, Meter, Remote, RowError, Stage, Task};
use crate::{Error, Result};

/// What a row counts for when its server does not tell its size.
const UNKNOWN_SIZE: usize = 1 << 20;

/// A row's bytes.
pub(super) struct Fetched {
    pub(super) bytes: Bytes,
    /// Unless only the bytes can tell.
    pub(super) identity: Option<u128>,
    _held: [OwnedSemaphorePermit; 2],
}

pub(super) struct Fetcher<T: Task> {
    shared: Arc<Shared<T>>,
    stage: Arc<Stage>,
    turns: Arc<Semaphore>,
    budget: Arc<Semaphore>,
    tasks: JoinSet<()>,
}

impl<T: Task> Fetcher<T> {
    pub(super) fn new(shared: &Arc<Shared<T>>, meter: &Meter) -> Self {
        let limit = shared.limits.fetched;
        Self {
            shared: Arc::clone(shared),
            stage: meter.insert_stage(1, "fetch", shared.limits.requests),
            turns: Arc::new(Semaphore::new(limit.rows)),
            budget: Arc::new(Semaphore::new(limit.bytes)),
            tasks: JoinSet::new(),
        }
    }

    /// Waits for a turn, and starts the row on its way.
    pub(super) async fn start(&mut self, mut row: Waiting, locating: Locating) -> Result<()> {
        let turn = Arc::clone(&self.turns).acquire_owned().await.map_err(|_| Error::Cancelled)?;
        if self.tasks.len() >= self.shared.limits.requests {
            self.tasks.join_next().await;
        }
        let (shared, stage, budget) = (Arc::clone(&self.shared), Arc::clone(&self.stage), Arc::clone(&self.budget));
        self.tasks.spawn(async move {
            let mut clock = stage.clock();
            let fetched = AssertUnwindSafe(fetch(&shared, locating, turn, budget, &mut clock)).catch_unwind().await;
            clock.worked();
            clock.passed(1);
            let position = row.position;
            let settle = |verdict| shared.report(Event::Finished(vec![Outcome { position, verdict }]));
            let passed_on = match fetched.unwrap_or_else(|panic| Err(panicked(&stage, &*panic).into())) {
                Ok(Found::Bytes(fetched)) => {
                    row.fetched = Some(Box::new(fetched));
                    shared.waiting.push([(row, 0)])
                }
                Ok(Found::Answer(answer)) => settle(Verdict::Reused(answer)),
                Err(RowError::Bad(reason)) => settle(Verdict::Failed(reason)),
                Err(RowError::Fatal(cause)) => Err(cause),
            };
            passed_on.unwrap_or_else(|cause| shared.stop(cause));
        });
        Ok(())
    }

    /// Waits until every row has been passed on.
    pub(super) async fn finish(mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}

enum Found<A> {
    Answer(A),
    Bytes(Fetched),
}

async fn fetch<T: Task>(
    shared: &Shared<T>,
    locating: Locating,
    turn: OwnedSemaphorePermit,
    budget: Arc<Semaphore>,
    clock: &mut Clock,
) -> Result<Found<T::Answer>, RowError> {
    let Remote { identity, size, bytes } = locating.await?;
    let identity = identity.map(|identity| xxh3_128(&identity));
    if let Some(answer) = identity.map(|identity| shared.finished_before.get(identity)).transpose()?.flatten() {
        return Ok(Found::Answer(answer));
    }
    clock.worked();
    let charge = size.unwrap_or(UNKNOWN_SIZE).min(shared.limits.fetched.bytes).min(u32::MAX as usize);
    let share = budget.acquire_many_owned(charge as u32).await.map_err(|_| Error::Cancelled)?;
    clock.waited();
    Ok(Found::Bytes(Fetched { bytes: bytes.await?, identity, _held: [turn, share] }))
}
