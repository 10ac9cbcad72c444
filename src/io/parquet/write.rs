//! Writes Parquet. It holds one row group, which by default is closed at a size in bytes, so wide rows such as
//! embeddings take no more memory than narrow ones.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{self, Type};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::io::Compression;
use crate::io::output::{Encoder, Encoding};

const ROW_GROUP_BYTES: usize = 16 << 20;
const ROW_GROUP_ROWS: usize = 1 << 17;

pub(in crate::io) struct ParquetEncoder<W: Write + Send>(ArrowWriter<W>);

impl<W: Write + Send> ParquetEncoder<W> {
    pub(in crate::io) fn new(sink: W, schema: SchemaRef, encoding: Encoding) -> io::Result<Self> {
        let codec = match encoding.compression.unwrap_or(Compression::Snappy) {
            Compression::None => basic::Compression::UNCOMPRESSED,
            Compression::Snappy => basic::Compression::SNAPPY,
            Compression::Gzip => basic::Compression::GZIP(Default::default()),
            Compression::Brotli => basic::Compression::BROTLI(Default::default()),
            Compression::Zstd => basic::Compression::ZSTD(Default::default()),
        };
        let mut properties = WriterProperties::builder()
            .set_compression(codec)
            .set_max_row_group_row_count(Some(encoding.row_group_size.unwrap_or(ROW_GROUP_ROWS)))
            .set_max_row_group_bytes(encoding.row_group_size.is_none().then_some(ROW_GROUP_BYTES));
        // Neither a dictionary nor Snappy shrinks an embedding, and without them it is read back by a plain copy.
        let for_vectors = if codec == basic::Compression::SNAPPY { basic::Compression::UNCOMPRESSED } else { codec };
        let leaves = ArrowSchemaConverter::new().convert(&schema).map_err(system_cause)?;
        let is_vector =
            |leaf: usize| leaves.column(leaf).physical_type() == Type::FLOAT && leaves.column(leaf).max_rep_level() > 0;
        for path in
            (0..leaves.num_columns()).filter(|&leaf| is_vector(leaf)).map(|leaf| leaves.column(leaf).path().clone())
        {
            properties = properties
                .set_column_dictionary_enabled(path.clone(), false)
                .set_column_statistics_enabled(path.clone(), EnabledStatistics::Chunk)
                .set_column_compression(path, for_vectors);
        }
        ArrowWriter::try_new(sink, schema, Some(properties.build())).map(Self).map_err(system_cause)
    }
}

impl<W: Write + Send> Encoder for ParquetEncoder<W> {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        self.0.write(batch).map_err(system_cause)
    }

    fn finish(&mut self) -> io::Result<()> {
        self.0.finish().map(drop).map_err(system_cause)
    }
}

/// Unwraps an error of the storage, so that a full disk reads as one.
fn system_cause(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |cause| *cause),
        other => io::Error::other(other),
    }
}
