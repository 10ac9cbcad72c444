//! Starts a function whose columns are unknown while its plan is being made.
//!
//! The steps before it run as a job of their own. Its first answers settle the columns and are kept, and the plan goes
//! on from a stage that yields them and then the rest, so no row is computed twice.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};

use super::calls::{self, Answer, Calls, Next};
use super::columns::Seen;
use super::{Fault, Function, Gives, Shape};
use crate::Result;
use crate::dataset::frame::Frame;
use crate::dataset::job::Job;
use crate::dataset::lower::Lowering;
use crate::dataset::physical::{Context, Rows};
use crate::dataset::plan::Plan;
use crate::dataset::stage::Stage;
use crate::dataset::{Cancel, Observer, RunOptions};
use crate::engine::lock;

/// The columns are settled by the answers to this many rows, or by those that come within this time of the first.
const SAMPLE: (usize, Duration) = (1024, Duration::from_secs(1));
/// How long to wait for a value in a column that has none.
const PATIENCE: Duration = Duration::from_secs(5);
const MOST_BYTES_KEPT: usize = 64 << 20;

pub(super) fn lower(function: Function, frame: Frame, lowering: &Lowering) -> Result<Frame> {
    let plan = Plan::apart(&frame, lowering)?;
    let steps_before = plan.explain();
    let (job, rows) = Upstream::start(plan, lowering)?;
    let mut calls = function.start(rows, frame.schema())?;
    let (first, made) = sample(&function, &mut calls, &frame, &lowering.options.cancel)?;
    job.is_watched.store(false, Relaxed);

    let shape = Shape::new(frame.schema(), function.step.map.gives.clone(), &made);
    let most_rows = function.rows_in.filter(|_| function.step.is_row_for_row() || function.step.sets_a_column());
    let nothing = Frame { plan: LogicalPlanBuilder::empty(true).build()?, ..frame.clone() };
    let started = Mutex::new(Some((first, calls, job)));
    nothing.through(Started { function, shape, most_rows, steps_before, started, frame, lowering: lowering.clone() })
}

/// The first answers, and the columns that they show.
fn sample(function: &Function, calls: &mut Calls, frame: &Frame, cancel: &Cancel) -> Result<(Vec<Answer>, Fields)> {
    let failed = |reason: String| function.step.map.failed(Fault::from(reason));
    let given = Fields::from_iter(frame.fields().cloned());
    let (mut seen, mut first, mut empty) = (Seen::default(), Vec::new(), None);
    let (mut rows, mut bytes, mut since) = (0, 0, None::<Instant>);
    loop {
        let is_vague = seen.lacks_a_type(&given);
        if bytes >= MOST_BYTES_KEPT || (rows >= SAMPLE.0 && !is_vague) {
            break;
        }
        let deadline = since.map(|since| since + if is_vague { PATIENCE } else { SAMPLE.1 });
        let Next::Answer(answer) = calls.next(deadline, &|| cancel.check().is_err())? else { break };
        // An empty DataFrame's types mean little.
        if answer.made.num_rows() == 0 && function.step.map.gives == Gives::Rows {
            empty = Some(answer.made.schema());
            continue;
        }
        since.get_or_insert_with(Instant::now);
        seen.add(answer.made.schema_ref()).map_err(failed)?;
        rows += answer.given.num_rows();
        bytes += answer.made.get_array_memory_size();
        first.push(answer);
    }
    if first.is_empty() {
        // A function need not cope with no rows. If it does not, nothing better is known than the columns it was given.
        let no_rows = RecordBatch::new_empty(Arc::new(frame.schema().clone()));
        let schema =
            empty.or_else(|| calls::call(&function.step.map, &*calls.workers, &no_rows).ok().map(|made| made.schema()));
        schema.iter().try_for_each(|schema| seen.add(schema)).map_err(failed)?;
    }
    let made = match &function.step.map.gives {
        _ if !seen.is_empty() => seen.settle(&given),
        Gives::Column(name) => Fields::from(vec![Field::new(name, DataType::Null, true)]),
        _ => given,
    };
    Ok((first, made))
}

/// The job of the steps before the function. Dropping this stops it, and returns once its journal is saved.
struct Upstream {
    job: Arc<Mutex<Option<Job>>>,
    cancel: Cancel,
    /// Whether its progress is shown, as it is until the job that it feeds has started.
    is_watched: Arc<AtomicBool>,
}

impl Upstream {
    fn start(plan: Plan, lowering: &Lowering) -> Result<(Self, Rows)> {
        let is_watched = Arc::new(AtomicBool::new(true));
        let observer = lowering.options.observer.clone().map(|observer| -> Observer {
            let is_watched = Arc::clone(&is_watched);
            Arc::new(move |progress| {
                if is_watched.load(Relaxed) {
                    observer(progress);
                }
            })
        });
        let mut job = Job::start(plan, None, &RunOptions { observer, stats: None, ..lowering.options.clone() })?;
        let cancel = Cancel::default();
        lock(&lowering.found).earlier.push(job.feed_another(cancel.clone()));

        let job = Arc::new(Mutex::new(Some(job)));
        let upstream = Self { job: Arc::clone(&job), cancel, is_watched };
        let rows = std::iter::from_fn(move || {
            let mut job = lock(&job);
            let batch = job.as_mut().map_or(Err(crate::Error::Cancelled), Job::next_batch).transpose();
            // Its models give up their devices as soon as they are done.
            job.take_if(|_| batch.is_none());
            batch
        });
        Ok((upstream, Box::new(rows)))
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.cancel.cancel();
        lock(&self.job).take();
    }
}

struct Started {
    function: Function,
    shape: Shape,
    most_rows: Option<u64>,
    steps_before: String,
    /// Taken by the first run. A query that reads these rows twice starts afresh from `frame`.
    started: Mutex<Option<(Vec<Answer>, Calls, Upstream)>>,
    frame: Frame,
    lowering: Lowering,
}

impl Stage for Started {
    fn schema(&self, _: &Schema) -> Result<Schema> {
        Ok(Schema::clone(&self.shape.output))
    }

    fn run(&self, _: Rows, _: SchemaRef, context: &Context) -> Result<Rows> {
        let started = lock(&self.started).take();
        let (first, calls, job) = match started {
            Some(started) => started,
            None => {
                let (job, rows) = Upstream::start(Plan::apart(&self.frame, &self.lowering)?, &self.lowering)?;
                job.is_watched.store(false, Relaxed);
                (Vec::new(), self.function.start(rows, self.frame.schema())?, job)
            }
        };
        Ok(Box::new(self.function.rows(first, calls, self.shape.clone(), context).inspect(move |_| {
            let _kept_by_the_rows = &job;
        })))
    }

    fn most_rows(&self) -> Option<u64> {
        self.most_rows
    }

    fn function(&self) -> Option<(&Gives, Option<&LogicalPlan>)> {
        Some((&self.function.step.map.gives, Some(&self.frame.plan)))
    }
}

impl fmt::Debug for Started {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Function: {:?}, on the rows of a job of its own:", self.function.step.map)?;
        self.steps_before.lines().try_for_each(|line| write!(f, "\n    | {line}"))
    }
}
