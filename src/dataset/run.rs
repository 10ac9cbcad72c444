//! The ways to run a dataset.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::job::Job;
use super::plan::Plan;
use super::{Batches, Dataset, RunOptions, Stats};
use crate::Result;
use crate::io::Output;

impl Dataset {
    /// The columns of the result. This reads the input as far as its types need, and loads no model.
    pub fn schema(&self) -> Result<SchemaRef> {
        self.schema_with(&RunOptions::default())
    }

    /// As [`schema`](Self::schema), in a way that can be watched and stopped.
    pub fn schema_with(&self, options: &RunOptions) -> Result<SchemaRef> {
        Ok(Plan::unstarted(self, options)?.schema())
    }

    /// Runs the job into standard output: a table on a terminal, and CSV otherwise.
    pub fn print(&self, options: &RunOptions) -> Result<Stats> {
        Job::start(Plan::new(self, options)?, None, options)?.write(Output::stdout())
    }

    /// Starts the job, and yields its rows as they are finished. Dropping the iterator stops the job.
    pub fn stream(&self, options: &RunOptions) -> Result<Batches> {
        Ok(Batches::new(Job::start(Plan::new(self, options)?, None, options)?))
    }

    /// Runs the job into memory.
    pub fn collect(&self, options: &RunOptions) -> Result<Vec<RecordBatch>> {
        self.stream(options)?.collect()
    }
}
