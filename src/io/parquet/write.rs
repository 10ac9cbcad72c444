//! Writes Parquet.
//!
//! Each row group is encoded on a thread of its own as its rows arrive, and a few may be under way at once. By default
//! a group is closed at a size in bytes, so wide rows such as embeddings take no more memory than narrow ones.

use std::collections::VecDeque;
use std::io::{self, BufWriter, Write};
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use crossbeam_channel::{Sender, bounded};
use parquet::arrow::arrow_writer::ArrowColumnChunk;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{self, Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;

use super::group::encode;
use crate::engine::data_bytes;
use crate::io::output::{Encoder, Encoding};
use crate::io::{Compression, workers};

/// The most groups that are under way, however many cores there are.
const GROUPS_AT_ONCE: usize = 4;

/// Enough for a whole group, so that the next can begin while this one is encoded.
const QUEUED_BATCHES: usize = 64;

/// Where a row group is closed, whichever comes first.
#[derive(Clone, Copy)]
pub(in crate::io) struct GroupSize {
    pub(in crate::io) rows: usize,
    /// As they are in memory.
    pub(in crate::io) bytes: usize,
}

impl Default for GroupSize {
    fn default() -> Self {
        Self { rows: 1 << 17, bytes: 16 << 20 }
    }
}

pub(in crate::io) struct ParquetEncoder<W: Write + Send> {
    file: SerializedFileWriter<BufWriter<W>>,
    schema: SchemaRef,
    most: GroupSize,
    /// Oldest first.
    groups: VecDeque<Group>,
    /// The way to the newest group, while it has room.
    open: Option<Sender<RecordBatch>>,
}

struct Group {
    thread: JoinHandle<Result<Vec<ArrowColumnChunk>>>,
    size: GroupSize,
}

impl<W: Write + Send> ParquetEncoder<W> {
    pub(in crate::io) fn new(sink: W, schema: SchemaRef, encoding: Encoding) -> io::Result<Self> {
        let codec = match encoding.compression.unwrap_or(Compression::Snappy) {
            Compression::None => basic::Compression::UNCOMPRESSED,
            Compression::Snappy => basic::Compression::SNAPPY,
            Compression::Gzip => basic::Compression::GZIP(Default::default()),
            Compression::Brotli => basic::Compression::BROTLI(Default::default()),
            Compression::Zstd => basic::Compression::ZSTD(Default::default()),
        };
        let most = encoding.row_group_size.map(|rows| GroupSize { rows, bytes: usize::MAX });
        Self::with(sink, schema, codec, WriterProperties::builder(), most.unwrap_or_default())
    }

    pub(in crate::io) fn with(
        sink: W,
        schema: SchemaRef,
        codec: basic::Compression,
        mut properties: WriterPropertiesBuilder,
        most: GroupSize,
    ) -> io::Result<Self> {
        // Neither a dictionary nor Snappy shrinks an embedding, and without them it is read back by a plain copy.
        let for_vectors = if codec == basic::Compression::SNAPPY { basic::Compression::UNCOMPRESSED } else { codec };
        let leaves = ArrowSchemaConverter::new().convert(&schema).map_err(system_cause)?;
        for leaf in
            leaves.columns().iter().filter(|leaf| leaf.physical_type() == Type::FLOAT && leaf.max_rep_level() > 0)
        {
            properties = properties
                .set_column_dictionary_enabled(leaf.path().clone(), false)
                .set_column_statistics_enabled(leaf.path().clone(), EnabledStatistics::Chunk)
                .set_column_compression(leaf.path().clone(), for_vectors);
        }
        let (sink, properties) = (BufWriter::with_capacity(256 << 10, sink), properties.set_compression(codec).build());
        let writer = ArrowWriter::try_new(sink, Arc::clone(&schema), Some(properties));
        let (file, _) = writer.and_then(ArrowWriter::into_serialized_writer).map_err(system_cause)?;
        Ok(Self { file, schema, most, groups: VecDeque::new(), open: None })
    }

    /// About the bytes of the file so far. Groups that are under way count as they are in memory.
    pub(in crate::io) fn size(&self) -> usize {
        self.file.bytes_written() + self.groups.iter().map(|group| group.size.bytes).sum::<usize>()
    }

    pub(in crate::io) fn sink(&mut self) -> &mut W {
        self.file.inner_mut().get_mut()
    }

    /// Ends the file, and gives its footer.
    pub(in crate::io) fn close(&mut self) -> io::Result<ParquetMetaData> {
        self.open = None;
        self.leave_under_way(0)?;
        self.file.finish().map_err(system_cause)
    }

    fn begin_group(&mut self) -> io::Result<Sender<RecordBatch>> {
        self.leave_under_way(workers().min(GROUPS_AT_ONCE - 1))?;
        let (sender, batches) = bounded(QUEUED_BATCHES);
        let (schema, leaves) = (Arc::clone(&self.schema), self.file.schema_descr().root_schema_ptr());
        let properties = WriterProperties::clone(self.file.properties());
        let thread = thread::Builder::new().spawn(move || encode(batches.into_iter(), schema, leaves, properties))?;
        self.groups.push_back(Group { thread, size: GroupSize { rows: 0, bytes: 0 } });
        Ok(sender)
    }

    /// Writes out the oldest groups that are finished, and waits for more until only so many are left.
    fn leave_under_way(&mut self, groups: usize) -> io::Result<()> {
        while self.groups.front().is_some_and(|oldest| self.groups.len() > groups || oldest.thread.is_finished())
            && let Some(oldest) = self.groups.pop_front()
        {
            let chunks = oldest.thread.join().unwrap_or_else(|panic| resume_unwind(panic));
            chunks.and_then(|chunks| self.append(chunks)).map_err(system_cause)?;
        }
        Ok(())
    }

    fn append(&mut self, chunks: Vec<ArrowColumnChunk>) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        group.close().map(drop)
    }
}

impl<W: Write + Send> Encoder for ParquetEncoder<W> {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let (mut done, row_bytes) = (0, data_bytes(batch).div_ceil(batch.num_rows().max(1)).max(1));
        while done < batch.num_rows() {
            let sender = self.open.take().map_or_else(|| self.begin_group(), Ok)?;
            let size = &mut self.groups.back_mut().expect("the open group is under way").size;
            let room = (self.most.rows - size.rows).min((self.most.bytes - size.bytes).div_ceil(row_bytes));
            let rows = batch.slice(done, room.min(batch.num_rows() - done));
            (size.rows, size.bytes) = (size.rows + rows.num_rows(), size.bytes + rows.num_rows() * row_bytes);
            done += rows.num_rows();
            let has_room = size.rows < self.most.rows && size.bytes < self.most.bytes;
            // A thread stops listening only when it has failed.
            if sender.send(rows).is_err() {
                return self.leave_under_way(0);
            }
            self.open = has_room.then_some(sender);
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.close().map(drop)
    }
}

/// Unwraps an error of the storage, so that a full disk reads as one.
fn system_cause(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |cause| *cause),
        other => io::Error::other(other),
    }
}
