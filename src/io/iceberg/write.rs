//! Creates, appends to or replaces a table, in one commit at the end.
//!
//! Until that commit, readers see the table as it was. A commit that loses a race is worked out again on top of the
//! winner's. A writer that is dropped deletes the files it wrote, unless the catalog may have taken them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use backon::{BackoffBuilder, ExponentialBuilder};
use datafusion::logical_expr::SortExpr;
use futures::stream;
use iceberg::spec::{FormatVersion, TableMetadata, TableMetadataBuilder};
use iceberg::{Result, TableCreation};
use tokio::runtime::Runtime;

use super::catalog::{Catalog, Version, was_refused};
use super::files::DataFiles;
use super::layout::Layout;
use super::snapshot::NewSnapshot;
use super::{IcebergTable, IcebergWrite, failed, invalid, runtime};
use crate::io;

const TIDYING_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// The table does not exist, or nothing has been written to it.
    Create,
    Append,
    Replace,
}

/// A table that may be written, as it was when the job began.
pub(crate) struct Destination {
    table: IcebergTable,
    write: IcebergWrite,
    mode: Mode,
    catalog: Catalog,
    existing: Option<Version>,
    runtime: Runtime,
}

impl Destination {
    /// Looks the table up, and changes nothing.
    pub(crate) fn open(table: IcebergTable, write: IcebergWrite, overwrite: bool) -> io::Result<Self> {
        let name = table.to_string();
        Self::find(table, write, overwrite).map_err(failed(name))
    }

    fn find(table: IcebergTable, write: IcebergWrite, overwrite: bool) -> Result<Self> {
        if table.snapshot_id.is_some() || table.metadata_file().is_some() {
            return Err(invalid("a snapshot or a metadata file can only be read. Name the table in its catalog."));
        }
        let runtime = runtime()?;
        let catalog = runtime.block_on(Catalog::connect(&table))?;
        let existing = runtime.block_on(catalog.load())?;
        let mode = match &existing {
            _ if write.append => Mode::Append,
            Some(_) if overwrite => Mode::Replace,
            Some(table) if table.metadata.current_snapshot().is_some() => {
                return Err(invalid("it already exists. Replace it with --overwrite, or add to it with ?append."));
            }
            _ => Mode::Create,
        };
        Ok(Self { table, write, mode, catalog, existing, runtime })
    }

    fn layout(&self, columns: &Schema, existing: Option<&Version>) -> Result<Layout> {
        match existing.map(|existing| &*existing.metadata) {
            Some(table) if self.mode != Mode::Replace => Layout::kept(columns, &self.write, table),
            old => Layout::fresh(columns, &self.write, old),
        }
    }

    /// What rows with these columns must be sorted by. It fails if the table cannot take them.
    pub(crate) fn sort_keys(&self, columns: &Schema) -> io::Result<Vec<SortExpr>> {
        let layout = self.layout(columns, self.existing.as_ref());
        layout.and_then(|layout| layout.sort_keys(columns)).map_err(failed(&self.table))
    }

    pub(crate) fn has_snapshot(&self, id: i64) -> bool {
        self.existing.as_ref().is_some_and(|table| table.metadata.snapshot_by_id(id).is_some())
    }

    /// Starts writing. A table for whose location `is_input` holds is not replaced.
    pub(crate) fn writer(self, columns: &Schema, is_input: &dyn Fn(&Path) -> bool) -> io::Result<Writer> {
        let fault = failed(self.table.to_string());
        let location = self.existing.as_ref().map(|table| Path::new(table.metadata.location()));
        if self.mode == Mode::Replace && location.is_some_and(is_input) {
            return Err(fault(invalid("it is an input of this job. Write somewhere else.")));
        }
        let (base, created) = self.runtime.block_on(self.base(columns)).map_err(&fault)?;
        let target = self.target(columns, &base).map_err(&fault)?;
        let files = DataFiles::new(Arc::clone(&target), base.io.clone()).map_err(fault)?;
        Ok(Writer {
            destination: Arc::new(self),
            base,
            created,
            target,
            files,
            rows: None,
            manifests: Vec::new(),
            may_be_committed: false,
        })
    }

    /// The table to build on, and whether this job staged it.
    async fn base(&self, columns: &Schema) -> Result<(Version, bool)> {
        if let Some(existing) = &self.existing {
            return Ok((existing.clone(), false));
        }
        let layout = self.layout(columns, None)?;
        let creation = TableCreation {
            name: self.table.identifier()?.name,
            location: None,
            partition_spec: Some(layout.partition_spec()?),
            sort_order: Some(layout.sort_order()?),
            schema: layout.schema,
            properties: self.properties().collect(),
            format_version: self.format_version()?.unwrap_or(FormatVersion::V2),
        };
        match self.catalog.stage(creation).await {
            // Another job, such as another shard of this one, has just made it.
            Err(error)
                if error.retryable()
                    && let Some(made) = self.catalog.load().await? =>
            {
                Ok((made, false))
            }
            staged => Ok((staged?, true)),
        }
    }

    /// `base` with the columns, partitions, order and properties that this write gives it.
    fn target(&self, columns: &Schema, base: &Version) -> Result<Arc<TableMetadata>> {
        let mut builder = self.with_properties(base)?;
        let layout = self.layout(columns, Some(base))?;
        if self.mode == Mode::Replace {
            let (spec, order) = (layout.partition_spec()?, layout.sort_order()?);
            builder = builder.add_current_schema(layout.schema)?.add_default_partition_spec(spec)?;
            builder = builder.add_sort_order(order)?.set_default_sort_order(TableMetadataBuilder::LAST_ADDED.into())?;
        }
        Ok(builder.build()?.metadata.into())
    }

    fn with_properties(&self, base: &Version) -> Result<TableMetadataBuilder> {
        let builder = TableMetadata::clone(&base.metadata).into_builder(base.file.clone());
        let version = self.format_version()?.unwrap_or(base.metadata.format_version());
        builder.upgrade_format_version(version)?.set_properties(self.properties().collect())
    }

    fn properties(&self) -> impl Iterator<Item = (String, String)> {
        self.write.properties.clone().into_iter().filter(|(key, _)| key != "format-version")
    }

    fn format_version(&self) -> Result<Option<FormatVersion>> {
        let version = self.write.properties.get("format-version").map(|version| serde_json::from_str(version));
        version.transpose().map_err(|_| invalid("format-version is 1, 2 or 3"))
    }
}

/// Takes rows in the order of [`Destination::sort_keys`].
pub(crate) struct Writer {
    destination: Arc<Destination>,
    base: Version,
    created: bool,
    /// The table as the files are written for it.
    target: Arc<TableMetadata>,
    files: DataFiles,
    /// The columns, once there is a row.
    rows: Option<SchemaRef>,
    /// Those that each try to commit wrote.
    manifests: Vec<String>,
    may_be_committed: bool,
}

impl Writer {
    pub(crate) fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        if batch.num_rows() > 0 {
            self.rows = Some(batch.schema());
        }
        self.files.write(batch).map_err(failed(&self.destination.table))
    }

    /// Makes the snapshot `id`, unless the table has it already.
    pub(crate) fn commit(mut self, id: i64) -> io::Result<()> {
        let destination = Arc::clone(&self.destination);
        destination.runtime.block_on(self.keep_trying(id)).map_err(failed(&destination.table))
    }

    async fn keep_trying(&mut self, id: i64) -> Result<()> {
        self.files.close()?;
        let waits = ExponentialBuilder::new().with_min_delay(Duration::from_millis(50)).with_jitter();
        let mut waits = waits.with_max_delay(Duration::from_secs(2)).with_max_times(15).build();
        loop {
            match self.try_commit(id).await {
                Err(error)
                    if error.retryable()
                        && let Some(wait) = waits.next() =>
                {
                    tokio::time::sleep(wait).await
                }
                Err(error) if self.may_be_committed => {
                    let advice = format!("the commit may have been made; if it was, the table has the snapshot {id}");
                    return Err(invalid(advice).with_source(error));
                }
                outcome => return outcome,
            }
        }
    }

    async fn try_commit(&mut self, id: i64) -> Result<()> {
        let Destination { catalog, write, mode, .. } = &*self.destination;
        let base = match catalog.load().await? {
            // An earlier try arrived, though its answer did not.
            Some(now) if now.metadata.snapshot_by_id(id).is_some() => return Ok(()),
            Some(now) => now,
            None if self.base.file.is_none() => self.base.clone(),
            None => return Err(invalid("it was dropped while this job ran")),
        };
        let builder = self.rebased(&base)?;
        let (table, replaces) = (&builder.clone().build()?.metadata, *mode == Mode::Replace);
        let (io, files, properties) = (&base.io, &self.files.finished, &write.snapshot_properties);
        let snapshot = NewSnapshot { table, io, files, rows: self.rows.as_deref(), replaces, properties };
        let snapshot = snapshot.write(id, &mut self.manifests).await?;
        let next = builder.set_branch_snapshot(snapshot, "main")?.build()?;
        let outcome = catalog.commit(&base, next).await;
        self.may_be_committed |= !outcome.as_ref().is_err_and(was_refused);
        outcome
    }

    /// The table as it is `now`, changed so that it takes this job's files, if it still can.
    fn rebased(&self, now: &Version) -> Result<TableMetadataBuilder> {
        let (mut builder, mode) = (self.destination.with_properties(now)?, self.destination.mode);
        let (now, then, target) = (&*now.metadata, &*self.base.metadata, &*self.target);
        if mode == Mode::Create && now.current_snapshot().is_some() {
            return Err(invalid("another job wrote it while this one ran. Replace it with --overwrite, or ?append."));
        }
        let ids = |table: &TableMetadata| (table.uuid(), table.last_column_id(), table.last_partition_id());
        let same_columns = now.current_schema().as_struct() == target.current_schema().as_struct();
        let same_spec = now.default_partition_spec().fields() == target.default_partition_spec().fields();
        let same_order = now.default_sort_order() == target.default_sort_order();
        // A replacement gave out new ids, which must still be free.
        if !(same_columns && same_spec && same_order || mode == Mode::Replace && ids(now) == ids(then)) {
            return Err(invalid(
                "its columns, partitions or order were changed while this job ran. Run the job again.",
            ));
        }
        if !same_columns {
            builder = builder.add_current_schema((**target.current_schema()).clone())?;
        }
        if !same_spec {
            builder = builder.add_default_partition_spec((**target.default_partition_spec()).clone().into_unbound())?;
        }
        if !same_order {
            builder = builder.add_sort_order((**target.default_sort_order()).clone())?;
            builder = builder.set_default_sort_order(TableMetadataBuilder::LAST_ADDED.into())?;
        }
        Ok(builder)
    }
}

impl Drop for Writer {
    /// What cannot be tidied away does no harm: no snapshot refers to it.
    fn drop(&mut self) {
        if self.may_be_committed {
            return;
        }
        let Destination { catalog, runtime, mode, .. } = &*self.destination;
        let written = self.files.abandon().into_iter().chain(std::mem::take(&mut self.manifests));
        let tidy = async {
            let _ = self.base.io.delete_stream(stream::iter(written)).await;
            // Other jobs may be appending to it.
            if self.created && *mode != Mode::Append {
                let _ = catalog.withdraw(&self.base).await;
            }
        };
        let _ = runtime.block_on(async { tokio::time::timeout(TIDYING_TIME, tidy).await });
    }
}
