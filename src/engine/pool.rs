//! Starts the stages around a model's actors, shares the memory between them, and stops them.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use crossbeam_channel::{Receiver, Sender};
use futures::stream::BoxStream;
use futures::{FutureExt, Stream};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::collect::{Collector, Event, Reorder};
use super::feed::{Parcel, Waiting};
use super::metrics::Clock;
use super::prepare::Prepared;
use super::queue::Queue;
use super::tolerance::Tolerance;
use super::{Actor, Budget, MaxErrors, Meter, Scratch, Stage, Task, actor, feed, journal, prepare};
use crate::{Error, Result};

/// How long a stopped pool waits for actors to end their step, so that they free a device before the process
/// exits. A longer step is left to end by itself.
const GRACE: Duration = Duration::from_millis(500);

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A task and its loaded actors, ready to run once.
pub struct Pool {
    pub(crate) fingerprint: String,
    start: Box<dyn FnOnce(Batches, Columns, Settings) -> Result<Running> + Send>,
}

impl Pool {
    /// `fingerprint` must change whenever the same row could get another answer, so it covers the model's files
    /// and the settings. Journal entries are reused only under the same one.
    pub fn new<T: Task>(task: T, actors: Vec<Box<dyn Actor<T::Input, T::Answer>>>, fingerprint: String) -> Self {
        Self { fingerprint, start: Box::new(|input, columns, settings| start(task, actors, input, columns, settings)) }
    }

    /// Starts the stages. Call it inside a tokio runtime.
    pub(crate) fn run(self, input: Batches, columns: Columns, settings: Settings) -> Result<Running> {
        (self.start)(input, columns, settings)
    }
}

/// The columns on each side of a pool.
pub(crate) struct Columns {
    /// The input columns that the task reads.
    pub(crate) reads: Vec<usize>,
    /// The input's columns, then the task's, then the error column.
    pub(crate) output: SchemaRef,
}

/// What one run of a pool is given.
pub(crate) struct Settings {
    /// The name of the actors' stage.
    pub(crate) name: String,
    /// Bytes for all rows between the pool's input and its output, apart from those inside an actor.
    pub(crate) memory: usize,
    pub(crate) prepare_threads: usize,
    pub(crate) max_errors: Option<MaxErrors>,
    /// An upper bound on the input's rows, if one is known.
    pub(crate) most_rows: Option<u64>,
    /// Whether the actors wait until every row is prepared. Nothing then bounds memory but the input.
    pub(crate) in_turn: bool,
    pub(crate) journal: (journal::Reader, journal::Writer),
    pub(crate) meter: Arc<Meter>,
}

/// A bound in bytes that is also a bound in rows, as each row is charged at least its share.
#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub(super) bytes: usize,
    pub(super) rows: usize,
}

impl Limit {
    const NONE: Self = Self { bytes: Semaphore::MAX_PERMITS, rows: Semaphore::MAX_PERMITS };

    /// What a row of this size counts for. A row larger than the limit counts for all of it, and so is alone.
    pub(super) fn charge(self, bytes: usize) -> usize {
        bytes.max(self.bytes / self.rows).clamp(1, self.bytes)
    }
}

pub(super) struct Limits {
    pub(super) window: Limit,
    pub(super) prepared: Limit,
    /// The rows that are being fetched, or have been and wait to be prepared.
    pub(super) fetched: Limit,
    /// How many of those can be on their way at once.
    pub(super) requests: usize,
    /// The inputs that one prepare thread may gather before it queues them.
    pub(super) bytes_in_hand: usize,
}

/// What the stages have in common.
pub(super) struct Shared<T: Task> {
    pub(super) task: T,
    pub(super) limits: Limits,
    pub(super) scratch: Scratch,
    pub(super) finished_before: journal::Reader,
    pub(super) waiting: Queue<Waiting>,
    pub(super) prepared: Queue<Prepared<T::Input>>,
    events: Sender<Event<T::Answer>>,
}

impl<T: Task> Shared<T> {
    /// Tells the collector, without waiting. It fails once the job has stopped.
    pub(super) fn report(&self, event: Event<T::Answer>) -> Result<()> {
        self.events.send(event).map_err(|_| Error::Cancelled)
    }

    pub(super) fn stop(&self, cause: Error) {
        // If the collector has gone, it already had a cause, and the first one is the one to tell.
        let _ = self.report(Event::Stopped(cause));
    }
}

fn start<T: Task>(
    task: T,
    actors: Vec<Box<dyn Actor<T::Input, T::Answer>>>,
    input: Batches,
    Columns { reads, output: schema }: Columns,
    settings: Settings,
) -> Result<Running> {
    let Settings { name, memory, prepare_threads, max_errors, most_rows, in_turn, journal, meter } = settings;
    if actors.is_empty() {
        return Err(Error::Invalid(format!("{name}: a model needs at least one actor")));
    }
    // More rows than these limits buy no speed, so a job stays far below a generous budget.
    let room: usize = actors.iter().map(|actor| actor.room().clamp(1, 1 << 20)).sum();
    let sixteenth = (memory / 16).max(1);
    // At 50 ms each, these bring 1,280 to 5,120 rows a second, and stay well within the usual 1,024 open files.
    let requests = (4 * room).clamp(64, 256);
    let mut limits = Limits {
        fetched: Limit { bytes: 2 * sixteenth, rows: 2 * requests },
        requests,
        window: Limit { bytes: (4 * sixteenth).min(256 << 20), rows: task.spread().saturating_mul(room).max(2048) },
        prepared: Limit { bytes: 3 * sixteenth, rows: 2 * room },
        bytes_in_hand: (sixteenth / prepare_threads).min(256 << 10),
    };
    if in_turn {
        (limits.window, limits.prepared) = (Limit::NONE, Limit::NONE);
    }
    let (events, inbox) = crossbeam_channel::unbounded();
    let (finished_before, journal) = journal;
    let shared = Arc::new(Shared {
        task,
        scratch: Scratch { fetch: Budget::new(2 * sixteenth), decode: Budget::new(6 * sixteenth) },
        finished_before,
        waiting: Queue::new(usize::MAX, 1, prepare_threads),
        prepared: Queue::new(limits.prepared.bytes, prepare_threads, actors.len()),
        limits,
        events,
    });
    let stages = [("read", 1), ("prepare", prepare_threads), (&*name, actors.len()), ("collect", 1)];
    let [read_stage, prepare_stage, actor_stage, collect_stage] =
        stages.map(|(name, threads)| meter.add_stage(name, threads));

    let feeder = tokio::spawn({
        let (shared, meter) = (Arc::clone(&shared), Arc::clone(&meter));
        async move {
            let fed =
                AssertUnwindSafe(feed::run(&shared, input, &reads, &meter, read_stage.clock())).catch_unwind().await;
            if let Err(cause) = fed.unwrap_or_else(|panic| Err(panicked(&read_stage, &*panic))) {
                shared.stop(cause);
            }
        }
    });

    let (output, parcels) = unbounded_channel();
    let (alive, workers) = crossbeam_channel::bounded(0);
    let stop = {
        let shared = Arc::clone(&shared);
        Box::new(move || shared.stop(Error::Cancelled))
    };
    // From here on, an early return drops `running`, which stops whatever has started.
    let mut running = Running { parcels, stop, feeder, collector: None, workers };

    running.collector = Some(spawn(&collect_stage, {
        let (shared, stage) = (Arc::clone(&shared), Arc::clone(&collect_stage));
        let tolerance = Tolerance::new(max_errors, most_rows);
        move || {
            let (task, reorder) = (&shared.task, Reorder::new());
            let collector = Collector { task, schema, journal, tolerance, meter, output: output.clone(), reorder };
            let result = guarded(&stage, |clock| collector.run(inbox, clock));
            shared.waiting.abort();
            shared.prepared.abort();
            if let Err(cause) = result {
                // This fails only if the consumer has left.
                let _ = output.send(Err(cause));
            }
        }
    })?);

    type Work<T> = Box<dyn FnOnce(&Shared<T>, Clock) -> Result<()> + Send>;
    let preparers = (0..prepare_threads).map(|_| (&prepare_stage, Box::new(prepare::run) as Work<T>));
    let actors = actors.into_iter().map(|actor| {
        let work = move |shared: &Shared<T>, clock| {
            if in_turn {
                shared.prepared.wait_for_producers();
            }
            actor::run(shared, actor, clock)
        };
        (&actor_stage, Box::new(work) as Work<T>)
    });
    for (stage, work) in preparers.chain(actors) {
        let (shared, own_stage, alive) = (Arc::clone(&shared), Arc::clone(stage), alive.clone());
        spawn(stage, move || {
            if let Err(cause) = guarded(&own_stage, |clock| work(&shared, clock)) {
                shared.stop(cause);
            }
            drop(shared);
            drop(alive);
        })?;
    }
    Ok(running)
}

fn spawn(stage: &Stage, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    thread::Builder::new().name(stage.name().into()).spawn(work).map_err(Error::Thread)
}

fn guarded(stage: &Arc<Stage>, work: impl FnOnce(Clock) -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(|| work(stage.clock()))).unwrap_or_else(|panic| Err(panicked(stage, &*panic)))
}

pub(super) fn panicked(stage: &Stage, panic: &(dyn Any + Send)) -> Error {
    let message = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    Error::bug(format!("the {} stage panicked: {}", stage.name(), message.unwrap_or("no message")))
}

/// The output of a running pool. Dropping it stops the stages, and returns once the journal is saved.
pub(crate) struct Running {
    parcels: UnboundedReceiver<Result<Parcel>>,
    stop: Box<dyn Fn() + Send>,
    feeder: tokio::task::JoinHandle<()>,
    collector: Option<JoinHandle<()>>,
    /// Never carries a message; it disconnects when the last worker has ended.
    workers: Receiver<()>,
}

impl Stream for Running {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.parcels.poll_recv(context).map_ok(|parcel| parcel.batch)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        (self.stop)();
        self.feeder.abort();
        if let Some(collector) = self.collector.take() {
            // The collector catches its own panics.
            let _ = collector.join();
        }
        let _ = self.workers.recv_timeout(GRACE);
    }
}
