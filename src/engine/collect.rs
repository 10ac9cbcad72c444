//! The collect stage: outcomes in any order in, whole rows in input order out.
//!
//! An answer is journalled as soon as it arrives, however many older rows are unfinished. Everything here is
//! a row of the window, which is what bounds it. The stage ends after the last row, at the first error of any
//! stage, or when the consumer leaves, and saves the journal in each case.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arrow::array::{RecordBatch, StringBuilder};
use arrow::datatypes::SchemaRef;
use crossbeam_channel::Receiver;
use tokio::sync::mpsc::UnboundedSender;

use super::feed::Parcel;
use super::metrics::Clock;
use super::tolerance::Tolerance;
use super::{Meter, Task, journal};
use crate::{Error, Result};

/// How often the journal is flushed, and finished rows leave without the rest of their parcel.
const TICK: Duration = Duration::from_millis(100);

pub(super) enum Event<A> {
    /// The next rows of the input. This comes before any of their outcomes.
    Admitted(Parcel),
    InputEnded,
    Finished(Vec<Outcome<A>>),
    Stopped(Error),
}

pub(super) struct Outcome<A> {
    pub(super) position: u64,
    pub(super) verdict: Verdict<A>,
}

pub(super) enum Verdict<A> {
    Computed { identity: u128, answer: A },
    Reused(A),
    Failed(String),
}

pub(super) struct Collector<'a, T: Task> {
    pub(super) task: &'a T,
    pub(super) schema: SchemaRef,
    pub(super) journal: journal::Writer,
    pub(super) tolerance: Tolerance,
    pub(super) meter: Arc<Meter>,
    pub(super) output: UnboundedSender<Result<Parcel>>,
    pub(super) reorder: Reorder<T::Answer>,
}

impl<T: Task> Collector<'_, T> {
    pub(super) fn run(mut self, events: Receiver<Event<T::Answer>>, clock: Clock) -> Result<()> {
        let result = self.collect(events, clock);
        result.and(self.journal.save())
    }

    fn collect(&mut self, events: Receiver<Event<T::Answer>>, mut clock: Clock) -> Result<()> {
        let mut input_ended = false;
        let mut next_tick = Instant::now() + TICK;
        while !(input_ended && self.reorder.parcels.is_empty()) {
            let event = events.recv_deadline(next_tick).ok();
            clock.waited();
            match event {
                Some(Event::Admitted(parcel)) => self.reorder.admit(parcel),
                Some(Event::InputEnded) => input_ended = true,
                Some(Event::Finished(outcomes)) => self.record(outcomes)?,
                Some(Event::Stopped(cause)) => return Err(cause),
                None => {}
            }
            let ticked = Instant::now() >= next_tick;
            while let Some((parcel, results)) = self.reorder.pop(ticked) {
                clock.passed(results.len());
                self.emit(parcel, results)?;
            }
            if ticked {
                self.journal.flush()?;
                next_tick = Instant::now() + TICK;
            }
            clock.worked();
        }
        self.tolerance.finish()
    }

    fn record(&mut self, outcomes: Vec<Outcome<T::Answer>>) -> Result<()> {
        let (rows, mut reused) = (outcomes.len() as u64, 0);
        for Outcome { position, verdict } in outcomes {
            let result = match verdict {
                Verdict::Computed { identity, answer } => {
                    self.journal.append(identity, &answer)?;
                    Ok(answer)
                }
                Verdict::Reused(answer) => {
                    reused += 1;
                    Ok(answer)
                }
                Verdict::Failed(reason) => Err(reason),
            };
            self.reorder.place(position, result);
        }
        self.meter.rows.fetch_add(rows, Relaxed);
        self.meter.reused.fetch_add(reused, Relaxed);
        Ok(())
    }

    fn emit(&mut self, Parcel { batch, permit }: Parcel, results: Results<T::Answer>) -> Result<()> {
        let mut answers = Vec::with_capacity(results.len());
        let mut reasons = StringBuilder::with_capacity(results.len(), 0);
        let first_row = self.reorder.first + 1 - results.len() as u64;
        for (row, result) in (first_row..).zip(results) {
            let reason = result.as_ref().err().map(String::as_str);
            if let Some(reason) = reason {
                self.meter.count_failure(row, reason);
            }
            self.tolerance.count(reason)?;
            reasons.append_option(reason);
            answers.push(result.ok());
        }
        let cut_off = answers.iter().flatten().filter(|answer| self.task.is_cut_off(answer)).count();
        self.meter.cut_off.fetch_add(cut_off as u64, Relaxed);

        let mut columns = batch.columns().to_vec();
        columns.extend(self.task.columns(&answers)?);
        columns.push(Arc::new(reasons.finish()));
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), columns)?;
        self.output.send(Ok(Parcel { batch, permit })).map_err(|_| Error::Cancelled)
    }
}

/// For each of some rows, its answer or the reason that it has none.
type Results<A> = Vec<Result<A, String>>;

/// The rows of the window, each with a slot for its result.
pub(super) struct Reorder<A> {
    parcels: VecDeque<Parcel>,
    slots: VecDeque<Option<Result<A, String>>>,
    /// The position of the row in the first slot.
    first: u64,
    /// How many slots are filled before the first empty one.
    ready: usize,
}

impl<A> Reorder<A> {
    pub(super) fn new() -> Self {
        Self { parcels: VecDeque::new(), slots: VecDeque::new(), first: 0, ready: 0 }
    }

    fn admit(&mut self, parcel: Parcel) {
        self.slots.resize_with(self.slots.len() + parcel.batch.num_rows(), || None);
        self.parcels.push_back(parcel);
    }

    fn place(&mut self, position: u64, result: Result<A, String>) {
        self.slots[(position - self.first) as usize] = Some(result);
        while self.slots.get(self.ready).is_some_and(Option::is_some) {
            self.ready += 1;
        }
    }

    /// The oldest parcel if it is finished. With `split`, as many of its first rows as are.
    fn pop(&mut self, split: bool) -> Option<(Parcel, Results<A>)> {
        let oldest = self.parcels.front_mut()?;
        let rows = oldest.batch.num_rows();
        let parcel = if self.ready >= rows {
            self.parcels.pop_front()?
        } else if split && self.ready > 0 {
            let permit = oldest.permit.split(oldest.permit.num_permits() / rows * self.ready)?;
            let batch = oldest.batch.slice(0, self.ready);
            oldest.batch = oldest.batch.slice(self.ready, rows - self.ready);
            Parcel { batch, permit }
        } else {
            return None;
        };
        let rows = parcel.batch.num_rows();
        self.first += rows as u64;
        self.ready -= rows;
        Some((parcel, self.slots.drain(..rows).flatten().collect()))
    }
}
