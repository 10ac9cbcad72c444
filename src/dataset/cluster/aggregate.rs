//! An aggregate of many table files: the workers read and aggregate a file each, and the driver merges their results.
//!
//! Both sides plan the same steps. The partial results are DataFusion's own, and are merged in the order of the files,
//! so the answer does not depend on the number of workers. A worker holds the groups of one file for each call.

use std::fmt;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::concat_batches;
use arrow::datatypes::{Schema, SchemaRef, UInt64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::streaming::StreamingTableExec;
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use serde::{Deserialize, Serialize};
use tokio::runtime::{Builder, Runtime};

use super::{Assignment, ON_WORKERS};
use crate::dataset::frame::Frame;
use crate::dataset::lower::{Found, Lowering, Wants};
use crate::dataset::physical::{Context, Halves, OrderedExec, Rows};
use crate::dataset::stage::{Stage, new_batch};
use crate::dataset::{Dataset, Fault, RunOptions, Workers};
use crate::engine::{Meter, lock};
use crate::io::{Depth, Scan, Source};
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    /// It ends in the aggregate.
    dataset: Dataset,
    source: Source,
    fingerprint: u64,
}

/// `frame`, which so many `steps` of `dataset` were lowered to, with its aggregate on the workers if that is all that its files feed.
pub(in crate::dataset) fn deal_files(
    frame: Frame,
    dataset: &Dataset,
    steps: usize,
    lowering: &Lowering,
) -> Result<Frame> {
    let Found { sources, scans, lengths, meters, .. } = lock(&lowering.found).clone();
    let (Some(cluster), [source @ Source::Table { .. }], [scan]) =
        (&lowering.options.cluster, &sources[..], &scans[..])
    else {
        return Ok(frame);
    };
    if scan.files() < 2 || lengths.len() > 1 || !meters.is_empty() {
        return Ok(frame);
    }
    let whole = physical(&frame, lowering)?;
    let Some((aggregate, halves)) = find(&whole)? else { return Ok(frame) };

    let dataset = Dataset { source: dataset.source.clone(), steps: dataset.steps[..steps].into() };
    let order = Order { dataset, source: source.clone(), fingerprint: scan.fingerprint()? };
    let workers = Assignment::Aggregate(order).on(cluster)?.named("aggregate");
    let (meter, files) = (Arc::new(Meter::of_function()), scan.files());
    lock(&lowering.found).meters.push(Arc::clone(&meter));
    let label = format!("{ON_WORKERS}: {files} files, {}", displayable(&*halves.partial).one_line().to_string().trim());
    let partials = OrderedExec::plan(label, Vec::new(), halves.partial.schema(), move |_, schema, context| {
        let numbers =
            RecordBatch::try_from_iter([("file", Arc::new(UInt64Array::from_iter_values(0..files)) as ArrayRef)]);
        let answers = workers.answers(Box::new(std::iter::once(Ok(numbers?))), |_| 1..=1, &meter, context)?;
        Ok(Box::new(answers.map(move |answer| {
            let made = answer?.made;
            new_batch(&schema, made.columns().to_vec(), made.num_rows())
        })))
    });
    let merged = halves.merging(partials)?;
    let is_replaced = |plan| match Arc::ptr_eq(&plan, &aggregate) {
        true => Ok(Transformed::yes(Arc::clone(&merged))),
        false => Ok(Transformed::no(plan)),
    };
    let nothing = Frame { plan: LogicalPlanBuilder::empty(true).build()?, ..frame };
    nothing.through(Merge(whole.transform_down(is_replaced)?.data))
}

fn physical(frame: &Frame, Lowering { session, .. }: &Lowering) -> Result<Arc<dyn ExecutionPlan>> {
    let logical = session.optimize(&frame.plan)?;
    Ok(futures::executor::block_on(session.query_planner().create_physical_plan(&logical, session))?)
}

/// The aggregate that the plan's one input reaches through nothing but filters and projections.
fn find(plan: &Arc<dyn ExecutionPlan>) -> Result<Option<(Arc<dyn ExecutionPlan>, Halves)>> {
    let mut chain = vec![plan];
    while let [only] = chain[chain.len() - 1].children()[..] {
        chain.push(only);
    }
    let is_row_wise = |plan: &Arc<dyn ExecutionPlan>| {
        plan.fetch().is_none()
            && (plan.is::<ProjectionExec>() || plan.is::<FilterExec>() || plan.is::<CooperativeExec>())
    };
    let is_scan = chain.pop().is_some_and(|leaf| leaf.is::<StreamingTableExec>() && leaf.fetch().is_none());
    match chain.into_iter().rev().find(|plan| !is_row_wise(plan)).filter(|_| is_scan) {
        Some(plan) => Ok(Halves::of(plan)?.map(|halves| (Arc::clone(plan), halves))),
        None => Ok(None),
    }
}

/// A plan that is whole, so that the steps after it cannot change what the workers must compute.
struct Merge(Arc<dyn ExecutionPlan>);

impl Stage for Merge {
    fn schema(&self, _: &Schema) -> Result<Schema> {
        Ok(Schema::clone(&self.0.schema()))
    }

    fn run(&self, _: Rows, _: SchemaRef, context: &Context) -> Result<Rows> {
        context.read(&self.0)
    }
}

impl fmt::Debug for Merge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Merge of partial results:")?;
        displayable(&*self.0).indent(false).to_string().lines().try_for_each(|line| write!(f, "\n    | {line}"))
    }
}

/// A worker's side. A call holds a file's number, and its answer is the partial result of that file.
pub(super) struct Partials {
    order: Order,
    scan: Scan,
    cores: usize,
    runtime: Runtime,
}

impl Order {
    pub(super) fn serve(self, cores: usize) -> Result<Partials> {
        let scan = self.source.open()?;
        if scan.fingerprint()? != self.fingerprint {
            let reason = "a worker sees other files than the driver. Keep the input unchanged, on shared storage.";
            return Err(Error::Invalid(reason.into()));
        }
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().map_err(Error::Thread)?;
        Ok(Partials { order: self, scan, cores, runtime })
    }
}

impl Workers for Partials {
    fn concurrency(&self) -> usize {
        self.cores
    }

    fn call(&self, batch: RecordBatch) -> Result<RecordBatch, Fault> {
        let (Order { dataset, source, .. }, file) =
            (&self.order, batch.column(0).as_primitive::<UInt64Type>().value(0));
        let found = Found { sources: vec![source.clone()], scans: vec![self.scan.file(file)], ..Found::default() };
        let lowering = Lowering::new(dataset, &RunOptions::default(), Depth::Whole, Arc::new(Mutex::new(found)))?;
        let whole = physical(&lowering.dataset(dataset, Wants::default())?, &lowering)?;
        let (_, halves) = find(&whole)?.ok_or_else(|| Error::bug("a worker made another plan than the driver"))?;
        let results = self.runtime.block_on(collect(Arc::clone(&halves.partial), lowering.session.task_ctx()));
        Ok(concat_batches(&halves.partial.schema(), &results.map_err(Error::from)?)?)
    }
}
