//! The actor stage: prepared inputs in, answers out in any order.
//!
//! Each actor has a thread and pulls from the one shared queue, so a fast device takes more rows than a slow
//! one. It holds only the rows it has room for, and ends when the queue has ended and they are finished.

use std::collections::HashMap;
use std::time::Duration;

use super::Task;
use super::collect::{Event, Outcome, Verdict};
use super::metrics::Clock;
use super::pool::Shared;
use crate::{Error, Result};

/// The longest that an idle actor waits for a fuller batch while rows are being prepared.
const LINGER: Duration = Duration::from_millis(20);

/// A row's id, with its answer or the reason that it has none.
pub type Finished<A> = (u64, Result<A, String>);

/// One worker of a model. It admits rows, and returns each of them once, in any order.
pub trait Actor<I, A>: Send {
    /// How many more rows it wants now.
    fn room(&self) -> usize;
    /// Admits a row.
    fn submit(&mut self, id: u64, input: I);
    /// Does one short piece of work, such as a forward pass. An error stops the job.
    fn step(&mut self) -> Result<Vec<Finished<A>>>;
    /// Whether it holds no rows.
    fn is_idle(&self) -> bool;
}

/// An actor made from a function that gives each row of a batch, in order, its answer or the reason for none.
pub struct Batcher<I, F> {
    batch_size: usize,
    ids: Vec<u64>,
    inputs: Vec<I>,
    answer: F,
}

impl<I, F> Batcher<I, F> {
    /// `answer` gets between one and `batch_size` inputs at a time.
    pub fn new(batch_size: usize, answer: F) -> Self {
        Self { batch_size, ids: Vec::new(), inputs: Vec::new(), answer }
    }
}

impl<I: Send, A, F: FnMut(&[I]) -> Result<Vec<Result<A, String>>> + Send> Actor<I, A> for Batcher<I, F> {
    fn room(&self) -> usize {
        self.batch_size - self.ids.len()
    }

    fn submit(&mut self, id: u64, input: I) {
        self.ids.push(id);
        self.inputs.push(input);
    }

    fn step(&mut self) -> Result<Vec<Finished<A>>> {
        let answers = (self.answer)(&self.inputs)?;
        self.inputs.clear();
        Ok(self.ids.drain(..).zip(answers).collect())
    }

    fn is_idle(&self) -> bool {
        self.ids.is_empty()
    }
}

pub(super) fn run<T: Task>(
    shared: &Shared<T>,
    mut actor: Box<dyn Actor<T::Input, T::Answer>>,
    mut clock: Clock,
) -> Result<()> {
    let mut identities = HashMap::new();
    loop {
        let admitted = if identities.is_empty() {
            shared.prepared.take(actor.room().max(1), LINGER)?
        } else {
            shared.prepared.try_take(actor.room())?
        };
        clock.waited();
        for row in admitted {
            identities.insert(row.position, row.identity);
            actor.submit(row.position, row.input);
        }
        if identities.is_empty() {
            return Ok(());
        }

        let mut outcomes = Vec::new();
        for (position, result) in actor.step()? {
            let identity = identities.remove(&position).ok_or_else(|| Error::bug("an actor made up a row"))?;
            let verdict = result.map_or_else(Verdict::Failed, |answer| Verdict::Computed { identity, answer });
            outcomes.push(Outcome { position, verdict });
        }
        if actor.is_idle() && !identities.is_empty() {
            return Err(Error::bug("an actor lost a row"));
        }
        clock.worked();
        clock.passed(outcomes.len());
        if !outcomes.is_empty() {
            shared.report(Event::Finished(outcomes))?;
        }
    }
}
