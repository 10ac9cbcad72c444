//! A dataset that has been checked and optimised, with its memory shared out. No model is loaded yet.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, displayable, execute_stream};
use futures::StreamExt;
use tokio::runtime::{Builder, Handle, Runtime};
use xxhash_rust::xxh3::xxh3_64;

use super::embeddings::mark_mixed;
use super::frame::Frame;
use super::inference::{InferenceNode, Operator};
use super::input::Input;
use super::job::Earlier;
use super::length::rows;
use super::lower::{Found, Lowering, Wants, open};
use super::node::extension;
use super::physical::on_all_cores;
use super::stage::StageNode;
use super::{Dataset, Progress, RunOptions, session, trial};
use crate::engine::{Meter, lock};
use crate::io::iceberg::IcebergScan;
use crate::io::{Depth, Scan, Shard, Source, workers};
use crate::tasks::Provenance;
use crate::{Error, Result};

pub(super) struct Plan {
    /// The number of the result's partitions, unless only its rows can tell.
    pub(super) partitions: Option<usize>,
    /// The models, each after those that feed it.
    pub(super) operators: Vec<Arc<Operator>>,
    /// The bytes that each of them may have in flight.
    pub(super) memory_per_model: usize,
    /// The counters of its models and functions, and of those of the earlier jobs.
    pub(super) meters: Vec<Arc<Meter>>,
    pub(super) earlier: Vec<Earlier>,
    /// The same for each run of this dataset from this folder.
    pub(super) id: u128,
    /// A hash of the steps that leave rows out, if there are any.
    pub(super) subset: Option<u64>,
    /// The shard of a folder that it writes.
    pub(super) shard: Option<Shard>,
    /// The files that it reads, as they were named.
    pub(super) sources: Vec<Source>,
    /// The same files, once checked.
    pub(super) scans: Vec<Scan>,
    iceberg: Vec<IcebergScan>,
    pub(super) in_memory: Vec<super::memory::Table>,
    /// For each model, the small table that it loads whole.
    side_tables: Vec<Option<Scan>>,
    lengths: Vec<(Arc<dyn TableProvider>, u64)>,
    /// The logical plan before it was optimised.
    pub(super) lowered: LogicalPlan,
    logical: LogicalPlan,
    physical: Arc<dyn ExecutionPlan>,
    /// The physical plan's, but for what [`pin_models`](Self::pin_models) adds.
    schema: SchemaRef,
    /// The rows, if a trial has started them, and the time that it took.
    started: Mutex<Option<SendableRecordBatchStream>>,
    pub(super) trial_time: Duration,
    task: Arc<TaskContext>,
    /// Only ever taken by `drop`.
    runtime: Option<Runtime>,
    pub(super) handle: Handle,
}

impl Plan {
    /// The plan of the columns that the user sees.
    pub(super) fn new(dataset: &Dataset, options: &RunOptions) -> Result<Self> {
        Self::ending(dataset, options, Wants::default(), Frame::visible)
    }

    /// The plan of what `end` makes of the dataset's rows, hidden columns and all. `wants` is what it needs of them.
    pub(super) fn ending(
        dataset: &Dataset,
        options: &RunOptions,
        wants: Wants,
        end: impl Fn(Frame) -> Result<Frame>,
    ) -> Result<Self> {
        let found = Arc::default();
        let tried = Self::build(dataset, options, (wants, &end), Depth::Sample, &found);
        let Found { sources, scans, .. } = std::mem::take(&mut *lock(&found));
        match tried {
            _ if !scans.iter().any(Scan::is_sample) => return tried,
            Err(Error::Cancelled) => return tried,
            Ok(mut plan) => {
                let started = Instant::now();
                if let Some(rows) = trial::run(&plan, options)? {
                    (plan.started, plan.trial_time) = (Mutex::new(Some(rows)), started.elapsed());
                    return Ok(plan);
                }
            }
            // The sampled types may be to blame.
            Err(_) => {}
        }
        let (sources, scans) = sources.into_iter().zip(scans).filter(|(_, scan)| !scan.is_sample()).unzip();
        let found = Arc::new(Mutex::new(Found { sources, scans, ..Found::default() }));
        Self::build(dataset, options, (wants, &end), Depth::Whole, &found)
    }

    /// The plan of the columns that the user sees, to look at. Nothing is run for a [`trial`].
    pub(super) fn unstarted(dataset: &Dataset, options: &RunOptions) -> Result<Self> {
        Self::build(dataset, options, (Wants::default(), &Frame::visible), Depth::Whole, &Arc::default())
    }

    pub(super) fn build(
        dataset: &Dataset,
        options: &RunOptions,
        (wants, end): (Wants, &dyn Fn(Frame) -> Result<Frame>),
        depth: Depth,
        found: &Arc<Mutex<Found>>,
    ) -> Result<Self> {
        options.tell(Progress::Checking);
        let lowering = Lowering::new(dataset, options, depth, Arc::clone(found))?;
        let frame = end(lowering.dataset(dataset, wants)?)?;
        let found = lock(found).clone();
        if !found.operators.is_empty() {
            lowering.refuse_trial()?;
        }
        let narrowing = Vec::from_iter(dataset.steps.iter().filter(|step| step.narrows()));
        let subset = match &dataset.source {
            Input::Sql(sql) => Some(xxh3_64(format!("{sql:?} {narrowing:?}").as_bytes())),
            _ => (!narrowing.is_empty()).then(|| xxh3_64(format!("{narrowing:?}").as_bytes())),
        };
        Self::of(&frame, &lowering, found, subset)
    }

    /// The plan of a frame's rows, for a job that runs before the lowering has ended. It takes the frame's models.
    pub(super) fn apart(frame: &Frame, lowering: &Lowering) -> Result<Self> {
        let mut operators = Vec::new();
        frame.plan.apply_with_subqueries(|plan| {
            operators.extend(extension::<InferenceNode>(plan).map(|node| Arc::clone(&node.operator)));
            Ok(TreeNodeRecursion::Continue)
        })?;
        operators.reverse();
        lock(&lowering.found).operators.retain(|other| !operators.iter().any(|taken| Arc::ptr_eq(taken, other)));
        let found = Found { operators, ..lock(&lowering.found).clone() };
        let plan = Self::of(frame, lowering, found, None)?;
        lock(&lowering.found).side_tables.extend(plan.side_tables.iter().flatten().cloned());
        Ok(plan)
    }

    fn of(frame: &Frame, lowering: &Lowering, found: Found, subset: Option<u64>) -> Result<Self> {
        let Found { sources, mut scans, iceberg, in_memory, lengths, operators, meters, earlier, side_tables } = found;
        let options = &lowering.options;
        scans.extend(side_tables);
        let side_tables = operators
            .iter()
            .map(|operator| operator.model.side_table().map(|table| open(table, Depth::Whole, options)));
        let side_tables = side_tables.map(Option::transpose).collect::<Result<_>>()?;

        let (session, memory) = (&lowering.session, options.memory());
        let inputs = scans.iter().map(Scan::schema).chain(lengths.iter().map(|(table, _)| table.schema()));
        let task = session::task(options, inputs)?;
        let runtime =
            Builder::new_multi_thread().worker_threads(workers().max(2)).enable_all().build().map_err(Error::Thread)?;
        let logical = session.optimize(&frame.plan)?;
        let physical = runtime.block_on(session.query_planner().create_physical_plan(&logical, session))?;

        let schema = mark_mixed(&frame.plan, physical.schema())?;
        let physical = without_gathering(on_all_cores(physical, !meters.is_empty())?)?;

        let table_memory = if logical.exists(|plan| Ok(holds_rows(plan)))? { memory / 2 } else { 0 };
        Ok(Self {
            subset,
            memory_per_model: (memory - memory / 16 - table_memory) / operators.len().max(1),
            partitions: frame.partitions,
            shard: None,
            operators,
            meters,
            earlier,
            id: lowering.id,
            sources,
            scans,
            iceberg,
            in_memory,
            side_tables,
            lengths,
            lowered: frame.plan.clone(),
            logical,
            schema,
            physical,
            started: Mutex::default(),
            trial_time: Duration::ZERO,
            task,
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    pub(super) fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// Once the models are loaded, records in each new column of embeddings which state of its model makes it.
    pub(super) fn pin_models(&mut self) -> Result<()> {
        if self.meters.iter().any(|meter| !meter.is_of_function) {
            self.schema = Arc::new(Provenance::pin_all(&self.schema)?);
        }
        Ok(())
    }

    /// Whether writing to `path` would change something that the job reads.
    pub(super) fn reads(&self, path: &Path) -> bool {
        self.side_tables.iter().flatten().chain(&self.scans).any(|scan| scan.reads(path))
            || self.iceberg.iter().any(|table| table.reads(path))
    }

    /// What a lineage calls the files, artifacts and tables that the job reads.
    pub(super) fn input_names(&self) -> Vec<String> {
        let files = self.scans.iter().chain(self.side_tables.iter().flatten()).flat_map(Scan::names).cloned();
        files.chain(self.iceberg.iter().map(|table| table.source.to_string())).collect()
    }

    /// Of everything that the job reads.
    pub(super) fn fingerprints(&self) -> Result<Vec<u64>> {
        let files = self.scans.iter().chain(self.side_tables.iter().flatten()).map(|scan| Ok(scan.fingerprint()?));
        files.chain(self.iceberg.iter().map(|table| Ok(table.snapshot.unwrap_or(0) as u64))).collect()
    }

    pub(super) fn skipped_files(&self) -> u64 {
        self.scans.iter().map(Scan::skipped_files).sum()
    }

    /// All the rows of the side table of the model with this index, if it has one.
    pub(super) fn side_table(&self, model: usize) -> Result<Option<RecordBatch>> {
        self.side_tables[model].as_ref().map(whole).transpose()
    }

    /// An upper bound on the rows that reach a model. Below a filter it would mislead, so there is none.
    pub(super) fn most_rows(&self, operator: &Arc<Operator>) -> Option<u64> {
        let mut most = None;
        let visit = |plan: &LogicalPlan| {
            if extension::<InferenceNode>(plan).is_some_and(|node| Arc::ptr_eq(&node.operator, operator)) {
                most = rows(plan, &self.lengths, false);
            }
            Ok(TreeNodeRecursion::Continue)
        };
        self.logical.apply(visit).ok()?;
        most
    }

    /// The rows that a plan of one count would count, if that is known without reading them.
    pub(super) fn known_count(&self) -> Option<u64> {
        let mut chain = std::iter::successors(Some(&self.logical), |plan| plan.inputs().first().copied());
        rows(chain.find(|plan| matches!(plan, LogicalPlan::Aggregate(_)))?.inputs()[0], &self.lengths, true)
    }

    /// The operators, one a line, each above those that feed it.
    pub(super) fn explain(&self) -> String {
        displayable(&*self.physical).indent(false).to_string()
    }

    /// Starts the plan. Every model must have been loaded.
    pub(super) fn execute(&self) -> Result<SendableRecordBatchStream> {
        if let Some(rows) = lock(&self.started).take() {
            return Ok(rows);
        }
        let _context = self.handle.enter();
        let (batches, schema) = (execute_stream(Arc::clone(&self.physical), Arc::clone(&self.task))?, self.schema());
        if schema == self.physical.schema() {
            return Ok(batches);
        }
        let pinned = move |batch: RecordBatch| Ok(RecordBatch::try_new(Arc::clone(&schema), batch.columns().into())?);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.map(move |batch| pinned(batch?)))))
    }
}

impl Drop for Plan {
    /// Waits for tasks to drop their streams, which saves their journals, but not for ever on a stuck read.
    fn drop(&mut self) {
        lock(&self.started).take();
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(Duration::from_secs(2));
        }
    }
}

/// All the rows of a small table.
pub(super) fn whole(scan: &Scan) -> Result<RecordBatch> {
    let batches = scan.batches(1 << 20).collect::<Result<Vec<_>, _>>()?;
    Ok(arrow::compute::concat_batches(&scan.schema(), &batches)?)
}

/// Whether the operator draws on the session's half of the memory.
fn holds_rows(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Sort(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Join(_) | LogicalPlan::Window(_))
        || extension::<StageNode>(plan).is_some_and(|node| !node.operator.row_for_row())
}

/// A filter gathers thousands of rows, whatever their size, before it passes any on. With a batch size of one
/// it passes on each batch as it comes, which keeps both memory and delay bounded.
fn without_gathering(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let rewritten = plan.transform_up(|plan| match plan.downcast_ref::<FilterExec>() {
        Some(filter) => Ok(Transformed::yes(Arc::new(filter.with_batch_size(1)?) as _)),
        None => Ok(Transformed::no(plan)),
    })?;
    Ok(rewritten.data)
}
