//! Iceberg tables as the source of a dataset, and as where its rows go.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::frame::Frame;
use super::input::Input;
use super::job::Job;
use super::lower::{Lowering, Wants};
use super::plan::Plan;
use super::pledge::Pledge;
use super::{Dataset, Progress, RunOptions, Stats, journal_folder};
use crate::engine::{journal, lock};
use crate::io::Source;
use crate::io::iceberg::{Destination, IcebergScan, IcebergTable, IcebergWrite, Writer, parse_address};
use crate::{Error, Result};

impl Dataset {
    /// Reads an Iceberg table. Filters skip the partitions and files that cannot match them.
    pub fn read_iceberg(table: IcebergTable) -> Self {
        Self::new(Input::Iceberg(table))
    }

    /// Runs the job into an Iceberg table, which changes in one commit at the end or not at all. The table is created
    /// if it does not exist. One that does is added to if `write` says so, or else replaced if the run may overwrite.
    pub fn write_iceberg(&self, table: &IcebergTable, write: &IcebergWrite, options: &RunOptions) -> Result<Stats> {
        let (name, how, overwrite) = (table.clone(), write.clone(), options.overwrite);
        let destination = options.cancel.race(move || Ok(Destination::open(name, how, overwrite)?))?;
        let plan = Plan::ending(self, options, Wants::default(), |frame| {
            let frame = frame.visible()?;
            let keys = destination.sort_keys(frame.schema())?;
            if keys.is_empty() { Ok(frame) } else { frame.then(|plan| plan.sort(keys)) }
        })?;
        let snapshot = rand::random_range(1..i64::MAX);
        if !write.append {
            let writer = destination.writer(&plan.schema(), &|path| plan.reads(path))?;
            return Job::start(plan, None, options)?.drain(writer, Writer::write, |writer| writer.commit(snapshot));
        }

        let mut pledge = Pledge::take(&plan, table, snapshot, options)?;
        let stats = if destination.has_snapshot(pledge.snapshot) {
            let note = format!("{table}: a run of this job that did not finish has appended its rows already.");
            options.tell(Progress::Note(&note));
            if options.journal.is_none() {
                journal::remove(&journal_folder::choose(&plan, None, options)?, plan.subset)?;
            }
            Stats::of_nothing(options, |path| plan.reads(path))?
        } else {
            let writer = destination.writer(&plan.schema(), &|path| plan.reads(path))?;
            let write = |writer: &mut Writer, batch: &RecordBatch| Ok(writer.write(batch)?);
            Job::start(plan, None, options)?.drain(writer, write, |writer| -> Result<()> {
                pledge.make()?;
                Ok(writer.commit(pledge.snapshot)?)
            })?
        };
        pledge.redeem()?;
        Ok(Stats { appended: true, ..stats })
    }
}

impl Lowering {
    pub(super) fn iceberg(&self, table: IcebergTable, wants: Wants) -> Result<Frame> {
        // A table that is named twice is read at one snapshot.
        let known = lock(&self.found).iceberg.iter().find(|known| *known.source == table).cloned();
        let scan = match known {
            Some(scan) => scan,
            None => {
                let scan = self.options.cancel.race(move || Ok(IcebergScan::open(&table)?))?;
                lock(&self.found).iceberg.push(scan.clone());
                scan
            }
        };
        let rows = scan.rows;
        // Other writers make row groups of a million rows, and two can be decoded at once only if there is room for one.
        let (bytes, most) = (self.batch_bytes(wants), if wants.small_batches { 64 } else { 512 });
        self.table(Arc::new(scan.in_batches_of(bytes, (self.options.memory() / 16 / bytes).min(most))), rows)
    }
}

/// The table that `source` names, if it is an `iceberg:` address.
pub(super) fn addressed(source: &Source) -> Result<Option<IcebergTable>> {
    let (Source::Table { inputs, .. } | Source::Images { inputs }) = source else { return Ok(None) };
    let Some((table, _)) = inputs.iter().find_map(|input| parse_address(input).transpose()).transpose()? else {
        return Ok(None);
    };
    let Source::Table { csv, .. } = source else {
        return Err(Error::Invalid(format!("{table} is a table. Name its column of photos with --image-column.")));
    };
    if inputs.len() > 1 {
        return Err(Error::Invalid(format!("{table}: an Iceberg table must be the only input. Use UNION ALL in SQL.")));
    }
    if !csv.column_types.is_empty() {
        return Err(Error::Invalid(format!("{table}: an Iceberg table has its own types. Cast its columns instead.")));
    }
    Ok(Some(table))
}
