//! Writes rows into a table's Parquet files, which nothing refers to until a snapshot is committed.
//!
//! Each run of one partition's rows goes to a thread, so a few partitions are encoded and uploaded at once. A thread
//! holds a short queue of batches and one row group. The names of a job's files sort in the order of their rows.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use arrow::array::{ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::compute::partition;
use arrow::datatypes::{DataType, Fields};
use crossbeam_channel::{Receiver, Sender, bounded};
use iceberg::Result;
use iceberg::arrow::{PartitionValueCalculator, arrow_struct_to_literal, schema_to_arrow_schema};
use iceberg::io::FileIO;
use iceberg::spec::{DataFile, DataFileBuilder, Literal, Struct, TableMetadata, TableProperties};
use iceberg::writer::CurrentFileStatus;
use iceberg::writer::file_writer::location_generator::{DefaultLocationGenerator, LocationGenerator};
use iceberg::writer::file_writer::{FileWriter, FileWriterBuilder, ParquetWriterBuilder};
use parquet::file::properties::DEFAULT_STATISTICS_TRUNCATE_LENGTH;
use uuid::Uuid;

use super::{columns, invalid};
use crate::engine::lock;

const ROW_GROUP_BYTES: usize = 16 << 20;
const RUNS_AT_ONCE: usize = 4;
const QUEUED_BATCHES: usize = 8;

/// File systems allow 255 bytes. A partition's value is read from the manifest, never from its folder's name.
const MAX_FOLDER_NAME: usize = 100;

pub(super) struct DataFiles {
    fields: Fields,
    partitioner: Option<PartitionValueCalculator>,
    encoder: Arc<Encoder>,
    /// The partition of the newest run, and the way to its thread.
    open: Option<(Struct, Sender<RecordBatch>)>,
    threads: VecDeque<JoinHandle<Result<Vec<DataFile>>>>,
    runs: usize,
    pub(super) finished: Vec<DataFile>,
}

/// What the threads share.
struct Encoder {
    table: Arc<TableMetadata>,
    io: FileIO,
    builder: ParquetWriterBuilder,
    locations: DefaultLocationGenerator,
    target_bytes: usize,
    job: Uuid,
    begun: Mutex<Vec<String>>,
    abandoned: AtomicBool,
}

impl DataFiles {
    pub(super) fn new(table: Arc<TableMetadata>, io: FileIO) -> Result<Self> {
        let (schema, spec) = (table.current_schema(), table.default_partition_spec());
        let mut properties = table.properties().clone();
        let key = TableProperties::PROPERTY_PARQUET_ROW_GROUP_SIZE_BYTES;
        properties.entry(key.into()).or_insert_with(|| ROW_GROUP_BYTES.to_string());
        let properties = TableProperties::new(&properties);
        if properties.parquet_row_group_size_bytes()? == 0 || properties.parquet_page_row_limit()? == 0 {
            return Err(invalid("the sizes of row groups and pages must be positive"));
        }
        let partitioner = (!spec.is_unpartitioned()).then(|| PartitionValueCalculator::try_new(spec, schema));
        Ok(Self {
            fields: schema_to_arrow_schema(schema)?.fields,
            partitioner: partitioner.transpose()?,
            encoder: Arc::new(Encoder {
                io,
                builder: ParquetWriterBuilder::from_table_properties(&properties, Arc::clone(schema))?,
                locations: DefaultLocationGenerator::new(&table)?,
                target_bytes: properties.write_target_file_size_bytes()?,
                job: Uuid::now_v7(),
                begun: Mutex::default(),
                abandoned: AtomicBool::new(false),
                table,
            }),
            open: None,
            threads: VecDeque::new(),
            runs: 0,
            finished: Vec::new(),
        })
    }

    pub(super) fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = RecordBatch::from(columns::conform_fields(&StructArray::from(batch.clone()), &self.fields)?);
        for (partition, rows) in self.split(batch)? {
            let sender = match self.open.take().filter(|(open, _)| *open == partition) {
                Some((_, sender)) => sender,
                None => self.start(partition.clone())?,
            };
            // A thread stops listening only when it has failed.
            if sender.send(rows).is_err() {
                return self.close();
            }
            self.open = Some((partition, sender));
        }
        Ok(())
    }

    /// Cuts `batch` wherever the partition changes.
    fn split(&self, batch: RecordBatch) -> Result<Vec<(Struct, RecordBatch)>> {
        let Some(partitioner) = &self.partitioner else {
            let nulls = self.encoder.table.default_partition_spec().fields().iter().map(|_| None);
            return Ok(Vec::from_iter((batch.num_rows() > 0).then(|| (nulls.collect(), batch))));
        };
        let values = partitioner.calculate(&batch)?;
        let run = |rows: Range<usize>| {
            let first = arrow_struct_to_literal(&values.slice(rows.start, 1), partitioner.partition_type())?.pop();
            match first.flatten() {
                Some(Literal::Struct(partition)) => Ok((partition, batch.slice(rows.start, rows.len()))),
                _ => Err(invalid("a row's partition could not be worked out")),
            }
        };
        partition(values.as_struct().columns())?.ranges().into_iter().map(run).collect()
    }

    fn start(&mut self, partition: Struct) -> Result<Sender<RecordBatch>> {
        self.leave_running(RUNS_AT_ONCE - 1)?;
        let (sender, rows) = bounded(QUEUED_BATCHES);
        let (encoder, run) = (Arc::clone(&self.encoder), self.runs);
        let encode = move || futures::executor::block_on(encoder.encode(run, &partition, rows));
        self.threads.push_back(thread::Builder::new().name("iceberg".into()).spawn(encode)?);
        self.runs += 1;
        Ok(sender)
    }

    fn leave_running(&mut self, threads: usize) -> Result<()> {
        while self.threads.len() > threads
            && let Some(oldest) = self.threads.pop_front()
        {
            self.finished.extend(oldest.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(())
    }

    /// Waits until every file is whole and durable.
    pub(super) fn close(&mut self) -> Result<()> {
        self.open = None;
        self.leave_running(0)
    }

    /// Stops the threads, and gives the path of every file that was begun.
    pub(super) fn abandon(&mut self) -> Vec<String> {
        self.encoder.abandoned.store(true, Ordering::Release);
        self.open = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        std::mem::take(&mut lock(&self.encoder.begun))
    }
}

impl Encoder {
    /// Writes one run, in files of the table's target size.
    async fn encode(&self, run: usize, partition: &Struct, rows: Receiver<RecordBatch>) -> Result<Vec<DataFile>> {
        let is_wanted = || !self.abandoned.load(Ordering::Acquire);
        let columns = self.table.current_schema().as_struct().fields();
        let (mut rows, mut files) = (rows.into_iter().take_while(|_| is_wanted()).fuse().peekable(), Vec::new());
        while rows.peek().is_some() {
            let path = self.path(partition, &format!("{}-{run:07}-{:06}.parquet", self.job, files.len()));
            lock(&self.begun).push(path.clone());
            let mut writer = self.builder.build(self.io.new_output(path)?).await?;
            let mut measured: HashSet<_> = columns.iter().map(|column| column.id).collect();
            for batch in &mut rows {
                for (column, values) in columns.iter().zip(batch.columns()) {
                    if !has_exact_statistics(values) {
                        measured.remove(&column.id);
                    }
                }
                writer.write(&batch).await?;
                if writer.current_written_size() >= self.target_bytes {
                    break;
                }
            }
            if is_wanted() {
                for file in writer.close().await? {
                    files.push(self.describe(file, partition, &measured)?);
                }
            }
        }
        Ok(files)
    }

    fn path(&self, partition: &Struct, name: &str) -> String {
        let schema = Arc::clone(self.table.current_schema());
        let folders = self.table.default_partition_spec().partition_to_path(partition, schema);
        let folders = folders.split_terminator('/').map(|name| &name[..name.floor_char_boundary(MAX_FOLDER_NAME)]);
        self.locations.generate_location(None, &Vec::from_iter(folders.chain([name])).join("/"))
    }

    /// `measured` are the ids of the columns whose statistics can be trusted.
    fn describe(&self, mut file: DataFileBuilder, partition: &Struct, measured: &HashSet<i32>) -> Result<DataFile> {
        let incomplete = |error| invalid("a data file is incomplete").with_source(error);
        let whole = file.build().map_err(incomplete)?;
        file.partition(partition.clone())
            .partition_spec_id(self.table.default_partition_spec_id())
            .sort_order_id(self.table.default_sort_order_id() as i32)
            .lower_bounds(only(whole.lower_bounds(), measured))
            .upper_bounds(only(whole.upper_bounds(), measured))
            .nan_value_counts(only(whole.nan_value_counts(), measured));
        file.build().map_err(incomplete)
    }
}

/// Parquet cuts long values short in its statistics, and the iceberg crate then takes a file's bounds from the other
/// row groups alone. Readers would skip a file that holds their rows, so such a column gets no bounds.
fn has_exact_statistics(column: &ArrayRef) -> bool {
    let limit = DEFAULT_STATISTICS_TRUNCATE_LENGTH.unwrap_or(usize::MAX);
    match column.data_type() {
        DataType::Utf8 => column.as_string::<i32>().offsets().lengths().all(|length| length <= limit),
        DataType::FixedSizeBinary(length) => *length as usize <= limit,
        kind => !kind.is_binary(),
    }
}

fn only<T: Clone>(by_column: &HashMap<i32, T>, ids: &HashSet<i32>) -> HashMap<i32, T> {
    by_column.iter().filter(|(id, _)| ids.contains(id)).map(|(id, value)| (*id, value.clone())).collect()
}
