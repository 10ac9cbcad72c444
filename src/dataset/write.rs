//! Running a dataset into files.

use super::frame::{Frame, is_hidden};
use super::input::Input;
use super::job::Job;
use super::lower::Wants;
use super::plan::Plan;
use super::{Dataset, Progress, RunOptions, SortKey, Stats};
use crate::Result;
use crate::io::artifacts::{Address, Kind};
use crate::io::iceberg::parse_address;
use crate::io::{ENCODED, Output, PARTITION, WriteOptions};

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
        if let Some(address) = Address::parse_as(target, Kind::Table)? {
            return Ok(self.publish(&address, how, None, options)?.0);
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
            frame.retain(|name| !is_hidden(name) || name == ENCODED || (by_partition && name == PARTITION))?.sort(&keys)
        };
        let wants = Wants { partitions: by_partition, ..Wants::default() };
        let shard = how.shard.map(|shard| self.clone().shard(shard)).transpose()?;
        let mut plan = Plan::ending(shard.as_ref().unwrap_or(self), options, wants, end)?;
        if !matches!(self.source, Input::Files(_)) || plan.sources.len() > 1 {
            plan.sources.iter().try_for_each(|source| source.check_outside(target, how))?;
        }
        plan.shard = how.shard;
        let share = how.shard.map(|shard| self.share(shard, &plan, how, options)).transpose()?;
        if let Some(share) = share.as_ref().filter(|_| !options.overwrite)
            && let Some(rows) = Output::finished(target, share)?
        {
            let note = format!("{target}: shard {} is finished already, with {rows} rows.", share.shard);
            options.tell(Progress::Note(&note));
            return Stats::of_nothing(options, |path| plan.reads(path));
        }
        let mut output = Output::prepare(target, how, options.overwrite, &|path| plan.reads(path))?;
        output.record(share);
        output.expect_partitions(plan.partitions.unwrap_or(0));
        Job::start(plan, output.path(), options)?.write(output)
    }
}
