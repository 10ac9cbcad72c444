//! The prepare stage: waiting rows in, model inputs out, in any order. A row that the journal has, or that is
//! bad, goes straight to the collector.
//!
//! A thread takes one row at a time when rows are slow and many when they are quick. It hands inputs on before
//! they outgrow its share of memory, and ends when the waiting rows do.

use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_128;

use super::collect::{Event, Outcome, Verdict};
use super::feed::Waiting;
use super::metrics::Clock;
use super::pool::Shared;
use super::{RowError, Task};
use crate::Result;

/// How long a thread works between visits to the queues.
const SLICE: Duration = Duration::from_millis(1);
const MOST_ROWS_AT_ONCE: usize = 128;

/// A row that waits for an actor.
pub(super) struct Prepared<I> {
    pub(super) position: u64,
    pub(super) identity: u128,
    pub(super) input: I,
}

pub(super) fn run<T: Task>(shared: &Shared<T>, clock: Clock) -> Result<()> {
    let mut worker = Worker { shared, clock, identity: Vec::new(), inputs: Vec::new(), bytes: 0, settled: Vec::new() };
    let mut rows_at_once = 1;
    loop {
        let mut rows = shared.waiting.try_take(rows_at_once)?;
        if rows.is_empty() {
            rows = shared.prepared.rest(|| shared.waiting.take(rows_at_once, Duration::ZERO))?;
        }
        worker.clock.waited();
        if rows.is_empty() {
            shared.prepared.finish();
            return Ok(());
        }

        let mut slice_start = Instant::now();
        let mut quick = true;
        for row in rows {
            match worker.process(&row) {
                Ok(()) => {}
                Err(RowError::Bad(reason)) => worker.settle(&row, Verdict::Failed(reason)),
                Err(RowError::Fatal(error)) => return Err(error),
            }
            let slice_ended = slice_start.elapsed() > SLICE;
            quick &= !slice_ended;
            if slice_ended || worker.bytes >= shared.limits.bytes_in_hand {
                worker.hand_on()?;
                slice_start = Instant::now();
            }
        }
        worker.hand_on()?;
        rows_at_once = if quick { (rows_at_once * 2).min(MOST_ROWS_AT_ONCE) } else { rows_at_once.div_ceil(4) };
    }
}

struct Worker<'a, T: Task> {
    shared: &'a Shared<T>,
    clock: Clock,
    identity: Vec<u8>,
    inputs: Vec<(Prepared<T::Input>, usize)>,
    bytes: usize,
    settled: Vec<Outcome<T::Answer>>,
}

impl<T: Task> Worker<'_, T> {
    fn process(&mut self, waiting: &Waiting) -> Result<(), RowError> {
        let Shared { task, finished_before, scratch, limits, .. } = self.shared;
        let (row, known) = (waiting.row(), waiting.fetched.as_ref().and_then(|fetched| fetched.identity));
        self.identity.clear();
        if known.is_none() {
            task.identify(row, &mut self.identity)?;
        }
        let identity = known.unwrap_or_else(|| xxh3_128(&self.identity));
        if let Some(answer) = finished_before.get(identity)? {
            self.settle(waiting, Verdict::Reused(answer));
            return Ok(());
        }
        let input = task.prepare(row, scratch)?;
        let bytes = task.input_bytes(&input) + size_of::<Prepared<T::Input>>();
        self.bytes += bytes;
        self.inputs.push((Prepared { position: waiting.position, identity, input }, limits.prepared.charge(bytes)));
        Ok(())
    }

    fn settle(&mut self, row: &Waiting, verdict: Verdict<T::Answer>) {
        self.settled.push(Outcome { position: row.position, verdict });
    }

    fn hand_on(&mut self) -> Result<()> {
        self.clock.worked();
        self.clock.passed(self.settled.len() + self.inputs.len());
        if !self.settled.is_empty() {
            self.shared.report(Event::Finished(std::mem::take(&mut self.settled)))?;
        }
        if !self.inputs.is_empty() {
            self.shared.prepared.push(self.inputs.drain(..))?;
            self.bytes = 0;
        }
        self.clock.waited();
        Ok(())
    }
}
