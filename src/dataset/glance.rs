//! A look at a dataset that does not wait for a pass over its CSV files.
//!
//! The types are those of the first rows, and later rows might widen them. So nothing here may become a result.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;

use super::frame::Frame;
use super::job::Job;
use super::lower::{Found, Wants};
use super::plan::Plan;
use super::{Batches, Dataset, RunOptions};
use crate::engine::lock;
use crate::io::{Depth, Scan};
use crate::{Error, Result};

/// A dataset's first rows, to show to a person.
#[derive(Debug)]
#[non_exhaustive]
pub struct Glance {
    /// The rows.
    pub rows: RecordBatch,
    /// Whether they are those of [`Dataset::take`]. If not, rows that were not read may call for other types, such as
    /// text for what look like numbers.
    pub is_certain: bool,
}

impl Dataset {
    /// The first rows, read no further than they need. A model or a function is never given uncertain types.
    pub fn glance(&self, rows: usize, options: &RunOptions) -> Result<Glance> {
        self.clone().limit(rows).on_samples(options, |plan| {
            let scans = plan.scans.clone();
            let batches = Batches::new(Job::start(plan, None, options)?);
            let rows = concat_batches(&batches.schema(), &batches.collect::<Result<Vec<_>>>()?)?;
            Ok(Glance { rows, is_certain: scans.iter().all(Scan::is_settled) })
        })
    }

    /// The columns that the first rows suggest.
    pub(crate) fn likely_schema(&self, options: &RunOptions) -> Result<SchemaRef> {
        self.on_samples(options, |plan| Ok(plan.schema()))
    }

    /// What `work` makes of the plan on sampled types or, if those may be why it fails, on the true ones.
    fn on_samples<T>(&self, options: &RunOptions, work: impl Fn(Plan) -> Result<T>) -> Result<T> {
        let found = Arc::default();
        let plan = Plan::build(self, options, (Wants::default(), &Frame::visible), Depth::Sample, &found);
        let Found { scans, .. } = std::mem::take(&mut *lock(&found));
        match plan.and_then(&work) {
            Err(error) if !matches!(error, Error::Cancelled) && scans.iter().any(Scan::is_sample) => {
                work(Plan::unstarted(self, options)?)
            }
            result => result,
        }
    }
}
