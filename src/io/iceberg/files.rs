//! Writes rows into a table's Parquet files, which nothing refers to until a snapshot is committed.
//!
//! Each run of one partition's rows goes to a thread, so a few partitions are encoded and uploaded at once. A thread
//! holds a short queue of batches and a few row groups. The names of a job's files sort in the order of their rows.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use arrow::array::{AsArray, RecordBatch, StructArray};
use arrow::compute::partition;
use crossbeam_channel::{Receiver, Sender, bounded};
use iceberg::Result;
use iceberg::arrow::{PartitionValueCalculator, arrow_struct_to_literal};
use iceberg::io::FileIO;
use iceberg::spec::{DataFile, Literal, Struct, TableMetadata};
use iceberg::writer::file_writer::location_generator::{DefaultLocationGenerator, LocationGenerator};
use uuid::Uuid;

use super::data_file::{NewDataFile, Settings};
use super::{columns, invalid};
use crate::engine::lock;

const RUNS_AT_ONCE: usize = 4;
const QUEUED_BATCHES: usize = 8;

/// File systems allow 255 bytes. A partition's value is read from the manifest, never from its folder's name.
const MAX_FOLDER_NAME: usize = 100;

pub(super) struct DataFiles {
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
    settings: Settings,
    locations: DefaultLocationGenerator,
    job: Uuid,
    begun: Mutex<Vec<String>>,
    abandoned: AtomicBool,
}

impl DataFiles {
    pub(super) fn new(table: Arc<TableMetadata>, io: FileIO) -> Result<Self> {
        let (schema, spec) = (table.current_schema(), table.default_partition_spec());
        let partitioner = (!spec.is_unpartitioned()).then(|| PartitionValueCalculator::try_new(spec, schema));
        Ok(Self {
            partitioner: partitioner.transpose()?,
            encoder: Arc::new(Encoder {
                io,
                settings: Settings::of(&table)?,
                locations: DefaultLocationGenerator::new(&table)?,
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
        let batch = RecordBatch::from(columns::conform_fields(
            &StructArray::from(batch.clone()),
            self.encoder.settings.schema.fields(),
        )?);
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
        let encode = move || encoder.encode(run, &partition, rows);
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
    fn encode(&self, run: usize, partition: &Struct, rows: Receiver<RecordBatch>) -> Result<Vec<DataFile>> {
        let is_wanted = || !self.abandoned.load(Ordering::Acquire);
        let (mut rows, mut files) = (rows.into_iter().take_while(|_| is_wanted()).fuse().peekable(), Vec::new());
        while rows.peek().is_some() {
            let path = self.path(partition, &format!("{}-{run:07}-{:06}.parquet", self.job, files.len()));
            lock(&self.begun).push(path.clone());
            let mut file = NewDataFile::create(&self.io, path, &self.settings)?;
            for batch in &mut rows {
                file.write(&batch)?;
                if file.is_full() {
                    break;
                }
            }
            if is_wanted() {
                let mut file = file.close()?;
                file.partition(partition.clone())
                    .partition_spec_id(self.table.default_partition_spec_id())
                    .sort_order_id(self.table.default_sort_order_id() as i32);
                files.push(file.build().map_err(|error| invalid("a data file is incomplete").with_source(error))?);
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
}
