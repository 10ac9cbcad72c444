//! One run of a plan: loads its models, pulls its batches, commits them and settles the journal.
//!
//! The journal is removed only after the output is committed, so at every moment finished work is in one or the
//! other. A job that is dropped stops its stages and saves the journal.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use futures::StreamExt;

use super::plan::Plan;
use super::{Cancel, Progress, RunOptions, Stats, classes, journal_folder};
use crate::engine::{Clock, Meter, Settings, Stage, journal, lock};
use crate::io::Output;
use crate::system;
use crate::{Error, Result};

const REPORT_EVERY: Duration = Duration::from_millis(100);

pub(super) struct Job {
    // The stream is declared first so that it is dropped while the plan's runtime still runs.
    stream: SendableRecordBatchStream,
    plan: Plan,
    options: RunOptions,
    journal: PathBuf,
    total: Option<u64>,
    /// The figures that no meter holds.
    stats: Stats,
    write_stage: Arc<Stage>,
    clock: Clock,
    started: Instant,
    next_report: Instant,
}

/// What a job must know of one that was started to feed it.
#[derive(Clone)]
pub(super) struct Earlier {
    journal: PathBuf,
    /// The figures of loading its models, and of those before them.
    stats: Stats,
    started: Instant,
}

impl Job {
    pub(super) fn start(mut plan: Plan, output: Option<&Path>, options: &RunOptions) -> Result<Self> {
        if let Some(path) = &options.stats {
            let is_output = |path: &Path| output.is_some_and(|output| resolved(path).starts_with(resolved(output)));
            Stats::check_target(path, options.overwrite, |path| plan.reads(path) || is_output(path))?;
        }
        let journal = journal_folder::choose(&plan, output, options)?;
        let before = plan.earlier.last().map(|earlier| earlier.stats.clone()).unwrap_or_default();
        let mut stats = Stats { skipped_files: plan.skipped_files(), ..before };

        let cores = system::cores();
        let loading_started = Instant::now();
        let mut pools = Vec::new();
        for (index, operator) in plan.operators.iter().enumerate() {
            let classes = classes::of(&plan, operator, options)?;
            if let Some(remote) = &operator.remote {
                remote.assign(operator, classes, (&journal, plan.subset), plan.most_rows(operator))?;
                continue;
            }
            let loaded = operator.load(plan.side_table(index)?, classes, cores, options)?;
            stats.device.get_or_insert(loaded.device);
            stats.precision.get_or_insert(loaded.precision);
            pools.push(loaded.pool);
        }
        plan.pin_models()?;
        let loading = loading_started.elapsed();
        stats.load_seconds += loading.as_secs_f64();
        let started = plan.earlier.last().map_or_else(Instant::now, |earlier| earlier.started + loading);

        for (operator, pool) in plan.operators.iter().filter(|operator| operator.remote.is_none()).zip(pools) {
            let (folder, temporary) = (journal.clone(), options.temporary_folder());
            let (fingerprint, subset) = (pool.fingerprint.clone(), plan.subset);
            let settings = Settings {
                name: operator.model.name().into(),
                memory: plan.memory_per_model,
                prepare_threads: cores,
                max_errors: operator.model.options().max_errors,
                most_rows: plan.most_rows(operator),
                in_turn: options.stages_in_turn,
                journal: options.cancel.race(move || journal::open(&folder, &fingerprint, subset, &temporary))?,
                meter: Arc::clone(&operator.meter),
            };
            *lock(&operator.loaded) = Some((pool, settings));
        }
        let write_stage = Stage::new("write", 1);
        Ok(Self {
            stream: plan.execute()?,
            total: plan.operators.first().and_then(|operator| plan.most_rows(operator)),
            plan,
            options: options.clone(),
            journal,
            stats,
            clock: write_stage.clock(),
            write_stage,
            started,
            next_report: started,
        })
    }

    pub(super) fn write(self, output: Output) -> Result<Stats> {
        let writer = output.writer(self.plan.schema())?;
        self.drain(writer, |writer, batch| writer.write(batch), |writer| writer.commit())
    }

    /// The result's columns, now that the models are loaded.
    pub(super) fn schema(&self) -> SchemaRef {
        self.plan.schema()
    }

    /// Gives every batch to `sink`, and then commits it.
    pub(super) fn drain<S, E: Into<Error>>(
        mut self,
        mut sink: S,
        write: impl Fn(&mut S, &RecordBatch) -> Result<(), E>,
        commit: impl FnOnce(S) -> Result<(), E>,
    ) -> Result<Stats> {
        while let Some(batch) = self.next_batch()? {
            write(&mut sink, &batch).map_err(Into::into)?;
        }
        self.options.tell(Progress::Finishing);
        commit(sink).map_err(Into::into)?;
        self.finish()
    }

    /// Makes this a job whose rows go to another, which will finish for both. From now on only `cancel` stops it.
    pub(super) fn feed_another(&mut self, cancel: Cancel) -> Earlier {
        self.options.cancel = cancel;
        Earlier { journal: self.journal.clone(), stats: self.stats.clone(), started: self.started }
    }

    /// Time between calls is booked as the write stage's work.
    pub(super) fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.clock.worked();
        loop {
            if Instant::now() >= self.next_report {
                self.options.tell(Progress::Running {
                    stats: &self.stats(),
                    total: self.total,
                    journal: &self.journal,
                });
                self.next_report = Instant::now() + REPORT_EVERY;
            }
            let next = self.plan.handle.block_on(async {
                tokio::select! {
                    biased;
                    () = self.options.cancel.cancelled() => Some(Err(Error::Cancelled)),
                    batch = self.stream.next() => Some(batch.transpose().map_err(Error::from)),
                    () = tokio::time::sleep_until(self.next_report.into()) => None,
                }
            });
            self.clock.waited();
            if let Some(batch) = next.transpose()? {
                let rows = batch.as_ref().map_or(0, RecordBatch::num_rows);
                self.stats.written_rows += rows as u64;
                self.clock.passed(rows);
                return Ok(batch);
            }
        }
    }

    fn finish(mut self) -> Result<Stats> {
        self.clock.worked();
        let stats = Stats { peak_memory_bytes: system::peak_memory(), ..self.stats() };
        let Self { stream, plan, options, journal, .. } = self;
        let earlier = plan.earlier.iter().map(|earlier| (earlier.journal.clone(), None));
        let journals = Vec::from_iter(earlier.chain([(journal, plan.subset)]));
        drop((stream, plan));
        // The output is committed, so the job has succeeded even if its journal cannot be removed.
        if stats.failed_rows == 0
            && options.journal.is_none()
            && let Err(error) = journals.iter().try_for_each(|(folder, subset)| journal::remove(folder, *subset))
        {
            options.tell(Progress::Note(&error.to_string()));
        }
        if let Some(path) = &options.stats {
            stats.save(path)?;
        }
        options.tell(Progress::Finished(&stats));
        Ok(stats)
    }

    fn stats(&self) -> Stats {
        let meters = || self.plan.meters.iter().map(|meter| &**meter);
        let sum = |counter: fn(&Meter) -> &AtomicU64| meters().map(|meter| counter(meter).load(Relaxed)).sum();
        // What a later model calls reading is the model or function before it.
        let stages = meters().enumerate().flat_map(|(index, meter)| {
            meter.stages().into_iter().skip(usize::from(index > 0 && !meter.is_of_function))
        });
        let remote = self.plan.operators.first().and_then(|first| first.remote.as_ref()?.place.get().cloned());
        let (device, precision) = remote.unzip();
        Stats {
            device: self.stats.device.clone().or(device),
            precision: self.stats.precision.clone().or(precision),
            rows: meters()
                .find(|meter| !meter.is_of_function)
                .map_or(self.stats.written_rows, |meter| meter.rows.load(Relaxed)),
            failed_rows: sum(|meter| &meter.failed),
            reused_rows: sum(|meter| &meter.reused),
            cut_off_rows: sum(|meter| &meter.cut_off),
            first_failure: meters().find_map(|meter| meter.first_failure.get().cloned()),
            seconds: (self.plan.trial_time + self.started.elapsed()).as_secs_f64(),
            stages: stages.chain([self.write_stage.stats()]).collect(),
            ..self.stats.clone()
        }
    }
}

/// `path` without links or `..`, though it need not exist yet.
fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolved(parent).join(name),
        _ => std::env::current_dir().unwrap_or_default().join(path),
    })
}

/// The rows of a running job. It ends after the last batch or the first error.
pub struct Batches {
    job: Option<Job>,
    schema: SchemaRef,
    stats: Option<Stats>,
}

impl Batches {
    pub(super) fn new(job: Job) -> Self {
        Self { schema: job.plan.schema(), job: Some(job), stats: None }
    }

    /// The columns of every batch.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// What the job did, once it has ended without an error.
    pub fn stats(&self) -> Option<&Stats> {
        self.stats.as_ref()
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut job = self.job.take()?;
        match job.next_batch() {
            Ok(Some(batch)) => {
                self.job = Some(job);
                Some(Ok(batch))
            }
            Ok(None) => job.finish().map(|stats| self.stats = Some(stats)).err().map(Err),
            Err(error) => Some(Err(error)),
        }
    }
}
