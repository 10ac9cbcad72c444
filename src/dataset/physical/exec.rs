//! An operator that is plain blocking code over ordered inputs.
//!
//! It runs on a thread of its own, one batch ahead of its consumer. Once the consumer has gone, its inputs yield an
//! error, so that it stops even if it is gathering rows and has sent none.

use std::fmt;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalSortExpr};
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::streaming::StreamingTableExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::StreamExt;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::engine::lock;
use crate::io::TakesPackedText;
use crate::{Error, Result};

/// Long enough that merging a run's results costs little beside finding them.
const RUN_BYTES: usize = 4 << 20;

/// Batches in order. Whoever reads them stops at the first error.
pub(in crate::dataset) type Rows = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

type Run = dyn Fn(&[Arc<dyn ExecutionPlan>], SchemaRef, &Context) -> Result<Rows> + Send + Sync;

/// What a running operator may use.
#[derive(Clone)]
pub(in crate::dataset) struct Context {
    pub(in crate::dataset) task: Arc<TaskContext>,
    handle: Handle,
    /// Closed when the operator's consumer has gone.
    consumer: watch::Receiver<()>,
}

impl Context {
    /// The bytes of rows that one thread works on at a time.
    pub(super) fn run_bytes(&self) -> usize {
        match self.task.memory_pool().memory_limit() {
            MemoryLimit::Finite(shared) => RUN_BYTES.min(shared / 128),
            _ => RUN_BYTES,
        }
    }

    /// Whether the operator's consumer has gone.
    pub(in crate::dataset) fn is_abandoned(&self) -> bool {
        self.consumer.has_changed().is_err()
    }

    /// As [`read`](Self::read), but a plan that only reads files may give text as a dictionary, whatever its schema says.
    pub(super) fn read_packed(&self, plan: &Arc<dyn ExecutionPlan>) -> Result<Rows> {
        let source = if plan.is::<CooperativeExec>() { plan.children()[0] } else { plan };
        if !source.is::<StreamingTableExec>() {
            return self.read(plan);
        }
        let config = self.task.session_config().clone().with_extension(Arc::new(TakesPackedText));
        let task = TaskContext::default().with_session_config(config).with_runtime(self.task.runtime_env());
        Self { task: Arc::new(task), ..self.clone() }.read(plan)
    }

    /// Starts a plan of one partition.
    pub(in crate::dataset) fn read(&self, plan: &Arc<dyn ExecutionPlan>) -> Result<Rows> {
        let mut stream = plan.execute(0, Arc::clone(&self.task))?;
        let (handle, mut consumer) = (self.handle.clone(), self.consumer.clone());
        Ok(Box::new(
            std::iter::from_fn(move || {
                handle.block_on(async {
                    tokio::select! {
                        biased;
                        _ = consumer.changed() => Some(Err(Error::Cancelled)),
                        batch = stream.next() => batch.map(|batch| batch.map_err(Error::from)),
                    }
                })
            })
            .fuse(),
        ))
    }
}

pub(in crate::dataset) struct OrderedExec {
    label: String,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    run: Arc<Run>,
    properties: Arc<PlanProperties>,
}

impl OrderedExec {
    pub(in crate::dataset) fn plan(
        label: String,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        schema: SchemaRef,
        run: impl Fn(&[Arc<dyn ExecutionPlan>], SchemaRef, &Context) -> Result<Rows> + Send + Sync + 'static,
    ) -> Arc<dyn ExecutionPlan> {
        Self::with_properties(label, inputs, EquivalenceProperties::new(schema), Arc::new(run))
    }

    /// An operator that gives the rows of `replaced`, whose order those above it may count on.
    pub(super) fn instead_of(
        replaced: &dyn ExecutionPlan,
        label: String,
        input: Arc<dyn ExecutionPlan>,
        run: impl Fn(&Arc<dyn ExecutionPlan>, &Context) -> Result<Rows> + Send + Sync + 'static,
    ) -> Arc<dyn ExecutionPlan> {
        let columns = replaced.properties().equivalence_properties().clone();
        Self::with_properties(label, vec![input], columns, Arc::new(move |inputs, _, context| run(&inputs[0], context)))
    }

    /// Rows as a plan that can be run once, and that is known to be in this order.
    pub(super) fn once(rows: Rows, schema: SchemaRef, order: Vec<PhysicalSortExpr>) -> Arc<dyn ExecutionPlan> {
        let rows = Mutex::new(Some(rows));
        let take = move |_: &[_], _, _: &Context| lock(&rows).take().ok_or_else(|| Error::bug("rows were read twice"));
        let columns = EquivalenceProperties::new_with_orderings(schema, [order]);
        Self::with_properties("Rows".into(), Vec::new(), columns, Arc::new(take))
    }

    fn with_properties(
        label: String,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        columns: EquivalenceProperties,
        run: Arc<Run>,
    ) -> Arc<dyn ExecutionPlan> {
        let partitioning = Partitioning::UnknownPartitioning(1);
        let properties = PlanProperties::new(columns, partitioning, EmissionType::Both, Boundedness::Bounded);
        Arc::new(Self { label, inputs, run, properties: Arc::new(properties) })
    }
}

impl fmt::Debug for OrderedExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

impl DisplayAs for OrderedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

impl ExecutionPlan for OrderedExec {
    fn name(&self) -> &str {
        "OrderedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let (run, properties) = (Arc::clone(&self.run), Arc::clone(&self.properties));
        Ok(Arc::new(Self { label: self.label.clone(), inputs, run, properties }))
    }

    fn required_input_distribution(&self) -> Vec<Distribution> {
        vec![Distribution::SinglePartition; self.inputs.len()]
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> datafusion::error::Result<SendableRecordBatchStream> {
        let (presence, consumer) = watch::channel(());
        let context = Context { task, handle: Handle::current(), consumer };
        let (run, inputs, schema) = (Arc::clone(&self.run), self.inputs.clone(), self.schema());
        let mut stream = RecordBatchReceiverStream::builder(self.schema(), 1);
        let sender = stream.tx();
        stream.spawn_blocking(move || {
            // An error goes down the channel too, so that it arrives after the rows before it.
            for batch in or_error(run(&inputs, schema, &context)) {
                let failed = batch.is_err();
                if sender.blocking_send(batch.map_err(Into::into)).is_err() || failed {
                    break;
                }
            }
            Ok(())
        });
        let stream = stream.build().inspect(move |_| {
            let _kept_by_the_stream = &presence;
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream)))
    }
}

/// The rows, or the error that came in their place.
pub(in crate::dataset) fn or_error(rows: Result<Rows>) -> Rows {
    rows.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
}

/// The items, or the error that came in their place.
pub(in crate::dataset) fn each<T>(items: Result<Vec<T>>) -> Vec<Result<T>> {
    items.map_or_else(|error| vec![Err(error)], |items| items.into_iter().map(Ok).collect())
}
