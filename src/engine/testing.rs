//! A scripted model for tests. It reads a column of whole numbers and answers `3 * n + 1`, and what it does on
//! the way follows from a seed and the number alone.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{panic, thread};

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Actor, Batcher, Finished, Pool, Row, RowError, Scratch, Task};
use crate::{Error, Result};

#[derive(Clone, Debug, Default)]
pub(crate) struct Script {
    pub(crate) seed: u64,
    /// The batch size of each actor.
    pub(crate) actors: Vec<usize>,
    /// Whether a row stays in its actor for several steps, so that rows overtake one another.
    pub(crate) continuous: bool,
    pub(crate) longest_delay_micros: u64,
    pub(crate) bad_percent: u64,
    pub(crate) largest_input: usize,
    pub(crate) fault: Option<(Fault, i64)>,
    pub(crate) probe: Arc<Probe>,
}

/// What goes wrong at one row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    Storage,
    PanicInPrepare,
    Device,
    PanicInActor,
    PanicInColumns,
}

impl Fault {
    pub(crate) const ALL: [Self; 5] =
        [Self::Storage, Self::PanicInPrepare, Self::Device, Self::PanicInActor, Self::PanicInColumns];
}

#[derive(Debug, Default)]
pub(crate) struct Probe {
    /// Rows that were prepared.
    pub(crate) prepared: AtomicUsize,
    /// Bytes of prepared inputs that exist.
    pub(crate) inputs: Gauge,
    /// Bytes of scratch in use.
    pub(crate) scratch: Gauge,
}

#[derive(Debug, Default)]
pub(crate) struct Gauge {
    now: AtomicUsize,
    peak: AtomicUsize,
}

impl Gauge {
    pub(crate) fn add(&self, amount: usize) {
        self.peak.fetch_max(self.now.fetch_add(amount, SeqCst) + amount, SeqCst);
    }

    pub(crate) fn remove(&self, amount: usize) {
        self.now.fetch_sub(amount, SeqCst);
    }

    pub(crate) fn peak(&self) -> usize {
        self.peak.load(SeqCst)
    }
}

impl Script {
    pub(crate) fn plain() -> Self {
        Self { actors: vec![4, 4], ..Self::default() }
    }

    pub(crate) fn any() -> impl Strategy<Value = Self> {
        let actors = prop::collection::vec(1..12_usize, 1..4);
        let delay = prop_oneof![Just(0), 1..1500_u64];
        let largest_input = prop_oneof![0..100_usize, 0..100_000_usize];
        (any::<u64>(), actors, any::<bool>(), delay, 0..40_u64, largest_input).prop_map(
            |(seed, actors, continuous, longest_delay_micros, bad_percent, largest_input)| Self {
                seed,
                actors,
                continuous,
                longest_delay_micros,
                bad_percent,
                largest_input,
                ..Self::default()
            },
        )
    }

    pub(crate) fn pool(&self) -> Pool {
        let actor = |&batch_size: &usize| -> Box<dyn Actor<Input, i64>> {
            let script = self.clone();
            if self.continuous {
                return Box::new(Continuous { script, batch_size, rows: Vec::new() });
            }
            Box::new(Batcher::new(batch_size, move |rows: &[Input]| {
                rows.iter().map(|row| script.answer(row).map(Ok)).collect()
            }))
        };
        Pool::new(self.clone(), self.actors.iter().map(actor).collect(), format!("script {}", self.seed))
    }

    /// The answer that a row should get.
    pub(crate) fn expected(&self, number: Option<i64>) -> Option<i64> {
        number.filter(|&number| !self.is_bad(number)).map(|number| 3 * number + 1)
    }

    fn is_bad(&self, number: i64) -> bool {
        self.draw(number, "bad", 100) < self.bad_percent && self.fault.is_none_or(|(_, at)| at != number)
    }

    fn draw(&self, number: i64, purpose: &str, below: u64) -> u64 {
        xxh3_64_with_seed(format!("{purpose} {number}").as_bytes(), self.seed) % below.max(1)
    }

    /// One row in eight is slow.
    fn delay(&self, number: i64, stage: &str) {
        if self.longest_delay_micros > 0 && self.draw(number, stage, 8) == 0 {
            thread::sleep(Duration::from_micros(self.draw(number, "delay", self.longest_delay_micros)));
        }
    }

    fn trip(&self, fault: Fault, number: i64) -> Result<()> {
        match fault {
            _ if self.fault != Some((fault, number)) => Ok(()),
            Fault::Storage | Fault::Device => Err(Error::Invalid(format!("{fault:?}"))),
            // Unlike `panic!`, this prints nothing.
            _ => panic::resume_unwind(Box::new(format!("{fault:?}"))),
        }
    }

    fn answer(&self, input: &Input) -> Result<i64> {
        self.delay(input.number, "actor");
        self.trip(Fault::Device, input.number)?;
        self.trip(Fault::PanicInActor, input.number)?;
        Ok(3 * input.number + 1)
    }
}

pub(crate) struct Input {
    number: i64,
    bytes: usize,
    probe: Arc<Probe>,
}

impl Drop for Input {
    fn drop(&mut self) {
        self.probe.inputs.remove(self.bytes);
    }
}

fn number(row: Row<'_>) -> Result<i64, RowError> {
    let column = row.batch.column(0).as_primitive::<Int64Type>();
    column.is_valid(row.index).then(|| column.value(row.index)).ok_or_else(|| RowError::Bad("no number".into()))
}

impl Task for Script {
    type Input = Input;
    type Answer = i64;

    fn identify(&self, row: Row<'_>, identity: &mut Vec<u8>) -> Result<(), RowError> {
        identity.extend(number(row)?.to_le_bytes());
        Ok(())
    }

    fn prepare(&self, row: Row<'_>, scratch: &Scratch) -> Result<Input, RowError> {
        let number = number(row)?;
        self.probe.prepared.fetch_add(1, SeqCst);
        let bytes = self.draw(number, "bytes", self.largest_input as u64) as usize;
        let _reservation = scratch.decode.reserve(bytes);
        self.trip(Fault::Storage, number)?;
        self.trip(Fault::PanicInPrepare, number)?;
        self.probe.scratch.add(bytes);
        self.delay(number, "prepare");
        self.probe.scratch.remove(bytes);
        // A continuous actor finds the bad rows with odd numbers itself.
        if self.is_bad(number) && !(self.continuous && number % 2 == 1) {
            return Err(RowError::Bad(format!("{number} is bad")));
        }
        self.probe.inputs.add(bytes);
        Ok(Input { number, bytes, probe: Arc::clone(&self.probe) })
    }

    fn input_bytes(&self, input: &Input) -> usize {
        input.bytes
    }

    fn answer_bytes(&self) -> usize {
        0
    }

    fn columns(&self, answers: &[Option<i64>]) -> Result<Vec<ArrayRef>> {
        answers.iter().flatten().try_for_each(|answer| self.trip(Fault::PanicInColumns, (answer - 1) / 3))?;
        Ok(vec![Arc::new(Int64Array::from(answers.to_vec()))])
    }
}

struct Continuous {
    script: Script,
    batch_size: usize,
    /// Each row's id, input and steps to go.
    rows: Vec<(u64, Input, u64)>,
}

impl Actor<Input, i64> for Continuous {
    fn room(&self) -> usize {
        self.batch_size - self.rows.len()
    }

    fn submit(&mut self, id: u64, input: Input) {
        let steps = 1 + self.script.draw(input.number, "steps", 20);
        self.rows.push((id, input, steps));
    }

    fn step(&mut self) -> Result<Vec<Finished<i64>>> {
        self.rows.iter_mut().for_each(|(_, _, steps)| *steps -= 1);
        let finish = |(id, input, _): (u64, Input, u64)| {
            let answer = self.script.answer(&input)?;
            Ok((
                id,
                if self.script.is_bad(input.number) { Err(format!("{} is bad", input.number)) } else { Ok(answer) },
            ))
        };
        self.rows.extract_if(.., |(_, _, steps)| *steps == 0).map(finish).collect()
    }

    fn is_idle(&self) -> bool {
        self.rows.is_empty()
    }
}

/// The same cases on every run.
pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() }
}

/// Turns a deadlock into a failure.
pub(crate) fn without_hanging<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (done, result) = std::sync::mpsc::channel();
    thread::spawn(move || done.send(work()));
    result.recv_timeout(Duration::from_secs(120)).expect("the job hung or panicked")
}
