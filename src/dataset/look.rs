//! Questions about a dataset. Each reads no more of it than the answer needs.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, UInt64Type};

use super::job::Job;
use super::lower::Wants;
use super::memory::{Memory, Table};
use super::plan::Plan;
use super::{Aggregate, Batches, Dataset, Input, RunOptions, SortKey, cluster};
use crate::engine::data_bytes;
use crate::io::PARTITION;
use crate::{Error, Result};

impl Dataset {
    /// The names of the result's columns. See [`schema`](Self::schema).
    pub fn columns(&self) -> Result<Vec<String>> {
        Ok(self.schema()?.fields().iter().map(|field| field.name().clone()).collect())
    }

    /// What the rows are known to be sorted by. This reads nothing.
    pub fn sorted_by(&self) -> Vec<SortKey> {
        self.steps.iter().fold(self.source.sorted(), |sorted, step| step.sorted_after(sorted, |_| true))
    }

    /// The operators that would run, one a line, each above those that feed it. This loads no model.
    pub fn explain(&self, options: &RunOptions) -> Result<String> {
        let plan = Plan::unstarted(self, options)?.explain();
        Ok(if options.cluster.is_some() { cluster::with_places(&plan) } else { plan })
    }

    /// The number of rows. The job runs only if the inputs' own counts do not settle it.
    pub fn count(&self, options: &RunOptions) -> Result<u64> {
        let plan = Plan::new(&self.clone().aggregate([Aggregate::rows()]), options)?;
        if let Some(rows) = plan.known_count() {
            return Ok(rows);
        }
        let count =
            |batch: RecordBatch| batch.column(0).as_primitive::<Int64Type>().values().iter().sum::<i64>() as u64;
        start(plan, options)?.map(|batch| batch.map(count)).sum()
    }

    /// The bytes that the rows take in memory. This runs the job, and keeps none of them.
    pub fn size_bytes(&self, options: &RunOptions) -> Result<u64> {
        self.stream(options)?.map(|batch| Ok(data_bytes(&batch?) as u64)).sum()
    }

    /// The number of partitions. The job runs only if they were cut by size or by period.
    pub fn num_partitions(&self, options: &RunOptions) -> Result<usize> {
        let wants = Wants { partitions: true, ..Wants::default() };
        let plan = Plan::ending(self, options, wants, |frame| frame.retain(|name| name == PARTITION))?;
        match plan.partitions {
            Some(count) => Ok(count),
            None => start(plan, options)?.try_fold(1, |count, batch| Ok(count.max(partitions_until(&batch?)))),
        }
    }

    /// The first rows.
    pub fn take(&self, rows: usize, options: &RunOptions) -> Result<Vec<RecordBatch>> {
        self.clone().limit(rows).collect(options)
    }

    /// Runs the job into memory, as a dataset that later steps give the same results on.
    pub fn materialize(&self, options: &RunOptions) -> Result<Self> {
        let plan = Plan::ending(self, options, Wants { partitions: true, ..Wants::default() }, Ok)?;
        let (partitions, rows) = (plan.partitions, start(plan, options)?);
        let schema = rows.schema();
        let batches = rows.collect::<Result<Vec<_>, Error>>()?;
        let partitions = partitions.or(batches.iter().map(partitions_until).chain([1]).max());
        let table = Table { schema, batches: batches.into() };
        Ok(Self::new(Input::Memory(Memory { table, partitions, sorted: self.sorted_by() })))
    }
}

fn start(plan: Plan, options: &RunOptions) -> Result<Batches> {
    Ok(Batches::new(Job::start(plan, None, options)?))
}

/// How many partitions have begun by the end of `batch`.
fn partitions_until(batch: &RecordBatch) -> usize {
    let numbers = batch.column_by_name(PARTITION).map(|numbers| numbers.as_primitive::<UInt64Type>().values());
    numbers.and_then(|numbers| numbers.last()).map_or(0, |&last| last as usize + 1)
}
