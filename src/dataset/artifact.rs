//! Running a dataset into the artifact store.

use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use super::job::Job;
use super::plan::Plan;
use super::{Dataset, Progress, RunOptions, Stats};
use crate::io::artifacts::{self, Address, Draft, Kind};
use crate::io::{Artifact, Format, Origin, Output, Store, WriteOptions, Writer};
use crate::{Error, Result};

impl Dataset {
    /// Runs the job into a new version of a table. With no `origin`, the job's own inputs are recorded.
    pub(crate) fn publish(
        &self,
        address: &Address,
        how: &WriteOptions,
        origin: Option<Origin>,
        options: &RunOptions,
    ) -> Result<(Stats, Artifact)> {
        let WriteOptions { compression, row_group_size, .. } = *how;
        let format = how.format.and(Some(Format::Parquet));
        if *how != (WriteOptions { format, compression, row_group_size, ..WriteOptions::default() }) {
            return Err(Error::Invalid(format!(
                "{address}: an artifact is one Parquet file, with no other format, no partitions and no shards"
            )));
        }
        let store = Store::from_env()?;
        let draft = Draft::begin(&store, slice::from_ref(address))?;
        let plan = Plan::new(self, options)?;
        let origin = origin.map_or_else(|| origin_of(&plan), Ok)?;
        let output = Output::prepare(&draft.path(0), how, false, &|_| false)?;
        let (meters, mut published) = (plan.meters.clone(), Vec::new());
        let commit = |writer: Writer| {
            writer.commit()?;
            let failed_rows = meters.iter().map(|meter| meter.failed.load(Relaxed)).sum();
            draft.publish(Origin { failed_rows, ..origin }).map(|artifacts| published = artifacts)
        };
        // The journal lies beside the artifact's folder, where the next run finds it.
        let job = Job::start(plan, Some(&store.folder(address)), options)?;
        let writer = output.writer(job.schema())?;
        let stats = job.drain(writer, Writer::write, commit)?;
        options.tell(Progress::Published(&published[0]));
        Ok((stats, published.remove(0)))
    }

    /// Publishes as a new version what `write` makes of the rows at the path that it is given.
    pub(crate) fn publish_with<T>(
        &self,
        address: &Address,
        origin: Option<Origin>,
        options: &RunOptions,
        write: impl FnOnce(&str) -> Result<T>,
    ) -> Result<(T, Artifact)> {
        let draft = Draft::begin(&Store::from_env()?, slice::from_ref(address))?;
        let origin = origin.map_or_else(|| origin_of(&Plan::unstarted(self, options)?), Ok)?;
        let result = write(&draft.path(0))?;
        let artifact = draft.publish(origin)?.remove(0);
        options.tell(Progress::Published(&artifact));
        Ok((result, artifact))
    }
}

fn origin_of(plan: &Plan) -> Result<Origin> {
    let mut inputs = plan.input_names();
    for model in plan.operators.iter().flat_map(|operator| operator.model.weights()) {
        inputs.push(artifacts::resolve(model, Kind::Model)?.map_or(model.into(), |artifact| artifact.address));
    }
    Ok(Origin { inputs, ..Origin::default() })
}
