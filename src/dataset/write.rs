//! Running a dataset into files.

use super::frame::{Frame, is_hidden};
use super::input::Input;
use super::job::Job;
use super::lower::Wants;
use super::plan::Plan;
use super::{Dataset, RunOptions, SortKey, Stats};
use crate::Result;
use crate::io::iceberg::parse_address;
use crate::io::{Output, PARTITION, WriteOptions};

impl Dataset {
    /// Runs the job into a path or URL: one file, in the format of its extension; a folder of Parquet parts if
    /// `target` ends in `/`; or a file for each partition if its name has a `*`. The output appears whole or not at all.
    pub fn write(&self, target: &str, options: &RunOptions) -> Result<Stats> {
        self.write_with(target, &WriteOptions::default(), options)
    }

    /// The same, with a choice of format, compression and layout.
    pub fn write_with(&self, target: &str, how: &WriteOptions, options: &RunOptions) -> Result<Stats> {
        if let Some((table, write)) = parse_address(target)? {
            return self.write_iceberg(&table, &write.with(how)?, options);
        }
        let by_partition = how.is_numbered(target)?;
        // An earlier output among the input would otherwise be reported as whatever is wrong with its columns.
        if let Input::Files(source) = &self.source {
            source.check_outside(target, how)?;
        }
        let keys = Vec::from_iter(how.partition_by.iter().map(SortKey::ascending));
        let end = |frame: Frame| {
            how.check_columns(frame.schema(), frame.partitions)?;
            // Sorted rows need only one file open at a time, however many folders there are.
            frame.retain(|name| !is_hidden(name) || (by_partition && name == PARTITION))?.sort(&keys)
        };
        let wants = Wants { partitions: by_partition, ..Wants::default() };
        let plan = Plan::ending(self, options, wants, end)?;
        if !matches!(self.source, Input::Files(_)) || plan.sources.len() > 1 {
            plan.sources.iter().try_for_each(|source| source.check_outside(target, how))?;
        }
        let mut output = Output::prepare_with(target, how, options.overwrite, &|path| plan.reads(path))?;
        output.expect_partitions(plan.partitions.unwrap_or(0));
        Job::start(plan, output.path(), options)?.write(output)
    }
}
