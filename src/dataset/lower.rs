//! From a dataset to a logical plan. Every mistake that the columns alone reveal is found here.

use std::sync::{Arc, Mutex};

use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Extension, LogicalPlan};
use xxhash_rust::xxh3::xxh3_128;

use super::frame::Frame;
use super::inference::{InferenceNode, Operator};
use super::job::Earlier;
use super::{Dataset, Input, Progress, RunOptions, Step, cluster, session};
use crate::engine::{Meter, lock};
use crate::io::iceberg::IcebergScan;
use crate::io::{Depth, KEY, PARTITION, Scan, Source};
use crate::tasks::Model;
use crate::{Error, Result};

/// What the steps that follow need of the rows that they are given.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Wants {
    /// Something will look at where partitions begin.
    pub(super) partitions: bool,
    /// A model sets the pace, so large batches would add memory and no speed.
    pub(super) small_batches: bool,
}

/// The lowering of one plan, which may read many inputs and run many models. Its clones share what it has found.
#[derive(Clone)]
pub(super) struct Lowering {
    pub(super) session: Arc<SessionState>,
    pub(super) options: RunOptions,
    /// The same for each run of this dataset from this folder.
    pub(super) id: u128,
    pub(super) found: Arc<Mutex<Found>>,
    /// Whether types may be taken from the first rows, for a [trial](super::trial).
    pub(super) depth: Depth,
}

/// What a plan reads and runs.
#[derive(Clone, Default)]
pub(super) struct Found {
    pub(super) sources: Vec<Source>,
    pub(super) scans: Vec<Scan>,
    pub(super) iceberg: Vec<IcebergScan>,
    pub(super) in_memory: Vec<super::memory::Table>,
    /// The tables whose rows are counted already.
    pub(super) lengths: Vec<(Arc<dyn TableProvider>, u64)>,
    /// The models, each after those that feed it.
    pub(super) operators: Vec<Arc<Operator>>,
    /// The counters of every model and function, in the same order.
    pub(super) meters: Vec<Arc<Meter>>,
    /// The jobs that are running already, because a function's columns had to be found.
    pub(super) earlier: Vec<Earlier>,
    /// The small tables that their models have loaded.
    pub(super) side_tables: Vec<Scan>,
}

impl Lowering {
    pub(super) fn new(dataset: &Dataset, options: &RunOptions, depth: Depth, found: Arc<Mutex<Found>>) -> Result<Self> {
        let id = xxh3_128(format!("{:?} {dataset:?}", std::env::current_dir().ok()).as_bytes());
        options.check_paths()?;
        Ok(Self { session: Arc::new(session::session()), options: options.clone(), id, found, depth })
    }

    /// The dataset's rows, with their hidden columns.
    pub(super) fn dataset(&self, dataset: &Dataset, wants: Wants) -> Result<Frame> {
        let from = |first: usize| {
            dataset.steps[first..].iter().fold(wants, |wants, step| Wants {
                partitions: wants.partitions || step.sees_partitions(),
                small_batches: wants.small_batches || step.model().is_some(),
            })
        };
        let (mut frame, mut sorted) = (dataset.source.lower(self, from(0))?, dataset.source.sorted());
        if matches!(dataset.source, Input::Sql(_)) {
            frame = cluster::deal_files(frame, dataset, 0, self)?;
        }
        for (index, step) in dataset.steps.iter().enumerate() {
            frame = step.lower(frame, &sorted, self, from(index + 1))?;
            if matches!(step, Step::Aggregate(_)) {
                frame = cluster::deal_files(frame, dataset, index + 1, self)?;
            }
            let is_number = |name: &str| frame.field(name, "").is_ok_and(|field| field.data_type().is_numeric());
            sorted = step.sorted_after(sorted, is_number);
        }
        Ok(frame)
    }

    /// Checks an input, unless that has been done, and notes that the plan reads it.
    fn open(&self, source: Source, depth: Depth) -> Result<Scan> {
        let found = lock(&self.found);
        if let Some(index) = found.sources.iter().position(|known| *known == source) {
            return Ok(found.scans[index].clone());
        }
        drop(found);
        let scan = open(source.clone(), depth, &self.options)?;
        let mut found = lock(&self.found);
        found.sources.push(source);
        found.scans.push(scan.clone());
        Ok(scan)
    }

    pub(super) fn scan(&self, source: Source, wants: Wants) -> Result<Frame> {
        if let Some(table) = super::iceberg::addressed(&source)? {
            return self.iceberg(table, wants);
        }
        // A trial that failed would run the models, functions and workers twice.
        let is_costly = wants.small_batches || self.options.cluster.is_some() || !lock(&self.found).meters.is_empty();
        let scan = self.open(source, if is_costly { Depth::Whole } else { self.depth })?;
        let frame = self.table(scan.table(self.batch_bytes(wants)), scan.rows())?;
        Ok(Frame { partitions: Some(if frame.has(PARTITION) { scan.files() as usize } else { 1 }), ..frame })
    }

    /// The rows of a table that gives one ordered partition.
    pub(super) fn table(&self, table: Arc<dyn TableProvider>, rows: Option<u64>) -> Result<Frame> {
        lock(&self.found).lengths.extend(rows.map(|rows| (Arc::clone(&table), rows)));
        Frame::scan(table)
    }

    /// The size of a reader's batches. A sixteenth of the memory holds 64, which is the most that one decodes ahead.
    pub(super) fn batch_bytes(&self, wants: Wants) -> usize {
        (self.options.memory() / 1024).clamp(1, if wants.small_batches { 64 << 10 } else { 1 << 20 })
    }

    /// Fails on sampled types, so that the plan is made again without them. Work that is slow, or that has effects,
    /// must not be part of a trial.
    pub(super) fn refuse_trial(&self) -> Result<()> {
        match lock(&self.found).scans.iter().any(Scan::is_sample) {
            true => Err(Error::bug("a step was given sampled types")),
            false => Ok(()),
        }
    }

    /// Adds a model's columns. Rows that came from no file, or from several, are keyed by their position.
    pub(super) fn infer(&self, frame: Frame, model: Arc<dyn Model>) -> Result<Frame> {
        let needs_key = !frame.has(KEY) && model.reads(frame.schema())?.iter().any(|name| name == KEY);
        let frame = if needs_key { frame.scrambled_numbers(KEY, 0)? } else { frame };
        let operator = Arc::new(Operator::new(model, frame.schema(), self.options.cluster.as_ref())?);
        lock(&self.found).operators.push(Arc::clone(&operator));
        lock(&self.found).meters.push(Arc::clone(&operator.meter));
        let node = Arc::new(InferenceNode::new(operator, frame.plan)?);
        Ok(Frame { plan: LogicalPlan::Extension(Extension { node }), ..frame })
    }
}

/// Lists and checks an input, and passes on what the user should know about it.
pub(super) fn open(source: Source, depth: Depth, options: &RunOptions) -> Result<Scan> {
    let scan = options.cancel.race(move || Ok(source.look(depth)?))?;
    scan.notes().iter().for_each(|note| options.tell(Progress::Note(note)));
    Ok(scan)
}
