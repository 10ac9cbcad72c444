//! A dataset that has been checked and optimised, with its memory shared out. No model is loaded yet.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{FetchType, LogicalPlan};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use tokio::runtime::{Builder, Handle, Runtime};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::inference::{InferenceNode, Operator, Planner};
use super::lower::lower;
use super::{Dataset, Progress, RunOptions, Step, system};
use crate::io::{Scan, Source};
use crate::{Error, Result};

pub(super) struct Plan {
    /// The models, in the order that rows meet them.
    pub(super) operators: Vec<Arc<Operator>>,
    /// The bytes that each of them may have in flight.
    pub(super) memory_per_model: usize,
    /// The same for each run of this dataset from this folder.
    pub(super) id: u128,
    /// A hash of the steps that leave rows out, if there are any.
    pub(super) subset: Option<u64>,
    pub(super) input: Scan,
    /// For each model, the small table that it loads whole.
    side_tables: Vec<Option<Scan>>,
    logical: LogicalPlan,
    physical: Arc<dyn ExecutionPlan>,
    session: SessionState,
    /// Only ever taken by `drop`.
    runtime: Option<Runtime>,
    pub(super) handle: Handle,
}

impl Plan {
    pub(super) fn new(dataset: &Dataset, options: &RunOptions) -> Result<Self> {
        options.tell(Progress::Checking);
        let open = |source: Source| {
            let scan = options.cancel.race(move || Ok(source.open()?))?;
            scan.notes().iter().for_each(|note| options.tell(Progress::Note(note)));
            Ok::<_, Error>(scan)
        };
        let input = open(dataset.source.clone())?;

        // A sixteenth of the memory covers the batches that the reader and each operator have in hand.
        let memory = options.memory_limit.unwrap_or_else(|| system::memory() / 4);
        // Where a model sets the pace, large batches would add memory and no speed.
        let infers =
            dataset.steps.iter().any(|step| matches!(step, Step::Classify(_) | Step::Generate(_) | Step::Infer(_)));
        let batch_bytes = (memory / 128).clamp(1, if infers { 64 << 10 } else { 1 << 20 });
        let sorts = dataset.steps.iter().any(|step| matches!(step, Step::Sort(_)));
        let table_memory = if sorts { memory / 2 } else { 0 };
        let session = session(memory / 2, &input.schema(), options)?;

        let (logical, operators) = lower(input.table(batch_bytes), &dataset.steps, &session)?;
        let side_tables = operators.iter().map(|operator| operator.model.side_table().map(open));
        let side_tables = side_tables.map(Option::transpose).collect::<Result<_, _>>()?;
        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build().map_err(Error::Thread)?;
        let logical = session.optimize(&logical)?;
        let physical = runtime.block_on(session.query_planner().create_physical_plan(&logical, &session))?;
        let narrowing =
            Vec::from_iter(dataset.steps.iter().filter(|step| matches!(step, Step::Filter(_) | Step::Limit(_))));
        Ok(Self {
            subset: (!narrowing.is_empty()).then(|| xxh3_64(format!("{narrowing:?}").as_bytes())),
            memory_per_model: (memory - memory / 16 - table_memory) / operators.len().max(1),
            operators,
            id: xxh3_128(format!("{:?} {dataset:?}", std::env::current_dir().ok()).as_bytes()),
            input,
            side_tables,
            logical,
            physical: without_gathering(physical)?,
            session,
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    pub(super) fn schema(&self) -> SchemaRef {
        self.physical.schema()
    }

    /// Whether writing to `path` would change something that the job reads.
    pub(super) fn reads(&self, path: &Path) -> bool {
        self.side_tables.iter().flatten().chain([&self.input]).any(|scan| scan.reads(path))
    }

    /// All the rows of the side table of the model with this index, if it has one.
    pub(super) fn side_table(&self, model: usize) -> Result<Option<RecordBatch>> {
        let Some(scan) = &self.side_tables[model] else { return Ok(None) };
        let batches = scan.batches(1 << 20).collect::<Result<Vec<_>, _>>()?;
        Ok(Some(arrow::compute::concat_batches(&scan.schema(), &batches)?))
    }

    /// An upper bound on the rows that reach a model. Below a filter it would mislead, so there is none.
    pub(super) fn most_rows(&self, operator: &Arc<Operator>) -> Option<u64> {
        let is_operator = |plan: &&LogicalPlan| {
            matches!(plan, LogicalPlan::Extension(extension) if extension.node.as_any().downcast_ref::<InferenceNode>()
                .is_some_and(|node| Arc::ptr_eq(&node.operator, operator)))
        };
        let chain = std::iter::successors(Some(&self.logical), |plan| plan.inputs().first().copied());
        let mut bounds = Vec::new();
        for plan in chain.skip_while(|plan| !is_operator(plan)) {
            let fetch = match plan {
                LogicalPlan::Filter(_) => break,
                LogicalPlan::Limit(limit) => match limit.get_fetch_type() {
                    Ok(FetchType::Literal(fetch)) => fetch,
                    _ => None,
                },
                LogicalPlan::Sort(sort) => sort.fetch,
                LogicalPlan::TableScan(scan) => {
                    bounds.extend(self.input.rows());
                    scan.fetch
                }
                _ => None,
            };
            bounds.extend(fetch.map(|rows| rows as u64));
        }
        bounds.into_iter().min()
    }

    /// Starts the plan. Every model must have been loaded.
    pub(super) fn execute(&self) -> Result<SendableRecordBatchStream> {
        let _context = self.handle.enter();
        Ok(execute_stream(Arc::clone(&self.physical), self.session.task_ctx())?)
    }
}

impl Drop for Plan {
    /// Waits for tasks to drop their streams, which saves their journals, but not for ever on a stuck read.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(Duration::from_secs(2));
        }
    }
}

/// A session with one ordered partition, in which names mean what they say and operators spill beyond `memory`.
fn session(memory: usize, input: &Schema, options: &RunOptions) -> Result<SessionState> {
    let folder = options.temporary_folder();
    if options.spill_dir.is_some() {
        let probe = std::fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
        probe.map_err(|source| Error::Spill { path: folder.clone(), source })?;
    }
    let disk = options.spill_dir.clone().map(|folder| DiskManagerMode::Directories(vec![folder])).unwrap_or_default();
    let disk = DiskManagerBuilder::default().with_mode(disk).with_max_temp_directory_size(u64::MAX);
    let resources = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(memory)));

    // A sort counts its batches in rows, and merges several at once, so they must suit the widest likely row.
    let mut types = input.fields().iter().map(|field| field.data_type());
    let holds_files = types.any(|kind| kind.is_binary() || matches!(kind, DataType::Struct(_)));
    let row_bytes = if holds_files { 1 << 20 } else { 2 << 10 };
    let mut config = SessionConfig::new()
        .with_target_partitions(1)
        .with_batch_size((memory / 16 / row_bytes).clamp(1, 8192))
        .with_sort_spill_reservation_bytes((memory / 4).min(10 << 20));
    config.options_mut().sql_parser.enable_ident_normalization = false;

    Ok(SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(resources.with_disk_manager_builder(disk).build_arc()?)
        .with_default_features()
        .with_query_planner(Arc::new(Planner))
        .build())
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
