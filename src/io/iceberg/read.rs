//! One snapshot of a table, as a DataFusion table that opens only the files which its filters may match.
//!
//! Rows come in a fixed order: by commit, then by file name, then by position. A few files, or parts of a file, are
//! decoded at once, a bounded number of batches ahead, and each holds the wanted columns of one row group. Dropping the stream stops them.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, UInt64Type};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::{DataFusionError, Result as PlanResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, future, stream};
use iceberg::arrow::{ArrowReader, schema_to_arrow_schema};
use iceberg::expr::Predicate;
use iceberg::io::FileIO;
use iceberg::metadata_columns::{RESERVED_COL_NAME_FILE, RESERVED_COL_NAME_POS};
use iceberg::scan::FileScanTask;
use iceberg::spec::{
    ManifestContentType, ManifestFile, ManifestList, NestedFieldRef, SchemaRef as TableSchema, Snapshot, TableMetadata,
};
use iceberg::table::Table;
use iceberg::{Result, Runtime, TableIdent};
use tokio::sync::watch;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::parts::{check_format, parts};
use super::{IcebergTable, catalog, columns, explain, failed, filter, invalid, records, runtime, storage};
use crate::io::source::MAX_BATCH_ROWS;
use crate::io::{self, KEY, table, workers};

/// A table that has been found, held at one snapshot.
#[derive(Clone)]
pub(crate) struct IcebergScan {
    pub(crate) source: Arc<IcebergTable>,
    metadata: Arc<TableMetadata>,
    io: FileIO,
    /// `None` if nothing has been written yet.
    pub(crate) snapshot: Option<i64>,
    /// Their number, if the manifest list gives it.
    pub(crate) rows: Option<u64>,
    /// The columns by which files may be skipped.
    prunable: TableSchema,
    /// The columns, then [`KEY`].
    schema: SchemaRef,
    batch_bytes: usize,
    /// How many batches all the parts together may have decoded before their turn.
    batches_ahead: usize,
}

impl fmt::Debug for IcebergScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.source)
    }
}

impl IcebergScan {
    /// Asks the catalog for the table. It blocks.
    pub(crate) fn open(source: &IcebergTable) -> io::Result<Self> {
        runtime().and_then(|runtime| runtime.block_on(Self::load(source))).map_err(failed(source))
    }

    pub(crate) fn in_batches_of(self, batch_bytes: usize, batches_ahead: usize) -> Self {
        Self { batch_bytes, batches_ahead, ..self }
    }

    /// It changes when the rows or the columns do.
    pub(crate) fn stamp(&self) -> String {
        format!("{} {:?} {}", self.metadata.uuid(), self.snapshot, self.metadata.current_schema_id())
    }

    async fn load(source: &IcebergTable) -> Result<Self> {
        let version = catalog::load(source).await?;
        let (metadata, snapshot) = match (source.snapshot_id, version.metadata.current_snapshot()) {
            (None, Some(current)) => with_current_schema(&version.metadata, current)?,
            (id, _) => (version.metadata, id),
        };
        let find = |id| metadata.snapshot_by_id(id).ok_or_else(|| invalid(format!("it has no snapshot {id}")));
        let state = snapshot.map(find).transpose()?.map(Arc::as_ref);
        let (columns, rows) = match state {
            Some(state) => (state.schema(&metadata)?, count_rows(state, &metadata, &version.io).await?),
            None => (Arc::clone(metadata.current_schema()), Some(0)),
        };
        columns::check_names(&columns)?;
        let plain = |(field, column): (&Arc<Field>, &NestedFieldRef)| {
            records::marked(Field::new(field.name(), field.data_type().clone(), true), column.id, state)
        };
        let stored = schema_to_arrow_schema(&columns)?;
        let mut fields: Vec<_> = stored.fields().iter().zip(columns.as_struct().fields()).map(plain).collect();
        fields.push(Field::new(KEY, DataType::UInt64, false));
        let prunable = filter::prunable(&columns, &metadata)?.into();
        let (source, schema) = (Arc::new(source.clone()), Arc::new(Schema::new(fields)));
        Ok(Self {
            source,
            metadata,
            io: version.io,
            snapshot,
            rows,
            prunable,
            schema,
            batch_bytes: 0,
            batches_ahead: 0,
        })
    }

    /// The table, on the runtime of the caller.
    fn table(&self) -> Result<Table> {
        let table = Table::builder().identifier(TableIdent::from_strs(["", &self.source.name])?).disable_cache();
        table.metadata(Arc::clone(&self.metadata)).file_io(self.io.clone()).runtime(Runtime::try_current()?).build()
    }

    /// Whether `path` is the table's folder, lies in it or holds it.
    pub(crate) fn reads(&self, path: &Path) -> bool {
        let resolved = |path: &Path| {
            let local = path.to_str().and_then(storage::local_path);
            local.and_then(|path| Path::new(path).canonicalize().ok()).unwrap_or_else(|| path.into())
        };
        let (table, path) = (resolved(self.metadata.location().as_ref()), resolved(path));
        path.starts_with(&table) || table.starts_with(&path)
    }

    /// The files that may hold rows for which all `filters` hold, in the order that they are read.
    async fn files(&self, schema: &Schema, filters: &[Expr]) -> Result<Vec<FileScanTask>> {
        let Some(snapshot) = self.snapshot else { return Ok(Vec::new()) };
        // The iceberg crate matches a file's columns by position if it has just as many as are wanted, which mixes up
        // those that were renamed and moved. With `_file` among the wanted, it always matches them by id.
        let wanted = schema.fields().iter().map(|field| field.name().as_str());
        let wanted = wanted.map(|name| if name == KEY { RESERVED_COL_NAME_POS } else { name });
        let table = self.table()?;
        let scan = table.scan().snapshot_id(snapshot).select(wanted.chain([RESERVED_COL_NAME_FILE]));
        let predicates = filters.iter().filter_map(|condition| filter::predicate(condition, &self.prunable));
        let scan = scan.with_filter(predicates.fold(Predicate::AlwaysTrue, Predicate::and)).with_concurrency_limit(16);
        let mut files: Vec<_> = scan.build()?.plan_files().await?.try_collect().await?;
        files.iter().try_for_each(check_format)?;
        files.sort_by(|a, b| {
            a.data_sequence_number().cmp(&b.data_sequence_number()).then(a.data_file_path().cmp(b.data_file_path()))
        });
        Ok(files)
    }

    fn fault(&self) -> impl Fn(iceberg::Error) -> DataFusionError + use<> {
        let name = Arc::clone(&self.source);
        move |error| DataFusionError::External(failed(&name)(error).into())
    }
}

/// `None` if there are delete files. The totals in a snapshot's summary are only advisory, so they are not used.
async fn count_rows(snapshot: &Snapshot, table: &TableMetadata, io: &FileIO) -> Result<Option<u64>> {
    let list = io.new_input(snapshot.manifest_list())?.read().await?;
    let rows = |manifest: &ManifestFile| {
        (manifest.content == ManifestContentType::Data)
            .then_some(manifest.added_rows_count? + manifest.existing_rows_count?)
    };
    Ok(ManifestList::parse_with_version(&list, table.format_version())?.entries().iter().map(rows).sum())
}

/// The iceberg crate reads a snapshot with the columns that it was written with. Columns that have been added or
/// renamed since then are seen through a copy of the snapshot, which exists only in memory.
fn with_current_schema(table: &TableMetadata, current: &Snapshot) -> Result<(Arc<TableMetadata>, Option<i64>)> {
    let copy = Snapshot::builder()
        .with_snapshot_id(current.snapshot_id())
        .with_sequence_number(current.sequence_number())
        .with_timestamp_ms(table.last_updated_ms().max(current.timestamp_ms()))
        .with_manifest_list(current.manifest_list())
        .with_summary(current.summary().clone())
        .with_schema_id(table.current_schema_id())
        .with_row_range(table.next_row_id(), 0)
        .build();
    let builder = table.clone().into_builder(None).remove_snapshots(&[current.snapshot_id()]);
    Ok((builder.set_branch_snapshot(copy, "main")?.build()?.metadata.into(), Some(current.snapshot_id())))
}

#[async_trait]
impl TableProvider for IcebergScan {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        let support = |condition: &&Expr| match filter::predicate(condition, &self.prunable) {
            Some(_) => TableProviderFilterPushDown::Inexact,
            None => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let schema = match projection {
            Some(columns) => Arc::new(self.schema.project(columns)?),
            None => self.schema(),
        };
        let rows = Arc::new(Rows { scan: self.clone(), schema: Arc::clone(&schema), filters: filters.into() });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![rows], None, [], false, limit)?))
    }
}

#[derive(Clone, Debug)]
struct Rows {
    scan: IcebergScan,
    schema: SchemaRef,
    filters: Vec<Expr>,
}

impl PartitionStream for Rows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = self.clone();
        let batches = stream::once(async move {
            let files = rows.scan.files(&rows.schema, &rows.filters).await.map_err(rows.scan.fault())?;
            // A file is taken to be a quarter of its size in memory.
            let total = |size: fn(&FileScanTask) -> u64| files.iter().map(size).sum::<u64>().max(1);
            let row_bytes =
                4 * total(FileScanTask::file_size_in_bytes) / total(|file| file.record_count().unwrap_or(1));
            let batch_rows = (rows.scan.batch_bytes / (row_bytes as usize + 8 * rows.schema.fields().len()).max(1))
                .clamp(1, MAX_BATCH_ROWS);
            let reader =
                rows.scan.table().map_err(rows.scan.fault())?.reader_builder().with_data_file_concurrency_limit(1);
            let reader = reader.with_batch_size(batch_rows).build();
            let failure = watch::Sender::new(None);
            let (io, fault) = (rows.scan.io.clone(), rows.scan.fault());
            let parts = stream::iter(files).then(move |file| parts(file, io.clone())).map_err(fault);
            let parts = parts.map_ok(|parts| stream::iter(parts).map(Ok::<_, DataFusionError>)).try_flatten();
            let started = parts.map_ok(move |part| {
                future::ready(Ok::<_, DataFusionError>(rows.start(reader.clone(), part, failure.clone())))
            });
            Ok::<_, DataFusionError>(started.try_buffered(workers() + 1).try_flatten())
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches.try_flatten()))
    }
}

impl Rows {
    /// Decodes `file` on a task of its own. Parts share the loading of their delete files, and would wait for ever for one
    /// that failed to load, so `failure` tells each part with deletes what has gone wrong in any other.
    fn start(
        &self,
        reader: ArrowReader,
        file: FileScanTask,
        failure: watch::Sender<Option<String>>,
    ) -> SendableRecordBatchStream {
        let mut stream =
            RecordBatchReceiverStream::builder(Arc::clone(&self.schema), self.scan.batches_ahead / (workers() + 1) + 1);
        let (sender, schema, fault) = (stream.tx(), Arc::clone(&self.schema), self.scan.fault());
        let seed = xxh3_64(file.data_file_path().rsplit('/').next().unwrap_or_default().as_bytes());
        let (has_deletes, mut failed) = (!file.deletes().is_empty(), failure.subscribe());
        stream.spawn(async move {
            let mut batches = reader.read(stream::iter([Ok(file)]).boxed()).map_err(&fault)?.stream();
            loop {
                let elsewhere = async { failed.wait_for(Option::is_some).await.ok()?.clone() };
                let next = tokio::select! {
                    biased;
                    batch = batches.next() => batch,
                    Some(cause) = elsewhere, if has_deletes => Some(Err(invalid(cause))),
                };
                let Some(batch) = next.map(|batch| keyed(&batch?, &schema, seed)) else { break };
                let is_last = batch.is_err();
                if is_last && has_deletes {
                    failure.send_replace(batch.as_ref().err().map(explain));
                }
                if sender.send(batch.map_err(&fault)).await.is_err() || is_last {
                    break;
                }
            }
            Ok(())
        });
        stream.build()
    }
}

/// The columns of `schema`. A row's key comes from its file's name and its position, so no filter changes it.
fn keyed(rows: &RecordBatch, schema: &SchemaRef, seed: u64) -> Result<RecordBatch> {
    let column = |name: &str| rows.column_by_name(name).ok_or_else(|| invalid(format!("a file lacks {name:?}")));
    let columns = schema.fields().iter().map(|field| {
        if field.name() != KEY {
            return columns::conform(column(field.name())?, field);
        }
        let positions = column(RESERVED_COL_NAME_POS)?.as_primitive::<Int64Type>();
        let keys = positions.unary::<_, UInt64Type>(|position| xxh3_64_with_seed(&position.to_le_bytes(), seed));
        Ok(Arc::new(keys) as ArrayRef)
    });
    Ok(table::batch(schema, columns.collect::<Result<_>>()?, rows.num_rows()))
}
