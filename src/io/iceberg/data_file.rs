//! One Parquet file of a table, and what a manifest says of it.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float32Type, Float64Type, SchemaRef};
use bytes::Bytes;
use futures::executor::block_on;
use iceberg::Result;
use iceberg::arrow::schema_to_arrow_schema;
use iceberg::compression::CompressionCodec;
use iceberg::io::{FileIO, FileWrite};
use iceberg::spec::{
    DataContentType, DataFileBuilder, DataFileFormat, Datum, PrimitiveType, SchemaRef as TableSchema, TableMetadata,
    TableProperties,
};
use parquet::basic::{BrotliLevel, Compression, GzipLevel, Type, ZstdLevel};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::properties::WriterProperties;
use parquet::file::statistics::Statistics;

use super::invalid;
use crate::io::output::Encoder;
use crate::io::parquet::{GroupSize, ParquetEncoder};

/// Smaller row groups would be mostly headers.
const LEAST_GROUP_BYTES: usize = 64 << 10;

/// How a table's properties say that its files are written.
pub(super) struct Settings {
    columns: TableSchema,
    pub(super) schema: SchemaRef,
    codec: Compression,
    pages: WriterProperties,
    groups: GroupSize,
    file_bytes: usize,
}

impl Settings {
    pub(super) fn of(table: &TableMetadata) -> Result<Self> {
        let (mut given, groups) = (table.properties().clone(), GroupSize::default());
        let key = TableProperties::PROPERTY_PARQUET_ROW_GROUP_SIZE_BYTES;
        let rows = if given.contains_key(key) { usize::MAX } else { groups.rows };
        given.entry(key.into()).or_insert_with(|| groups.bytes.to_string());
        let has_level = given.contains_key(TableProperties::PROPERTY_PARQUET_COMPRESSION_LEVEL);
        let given = TableProperties::new(&given);
        let bytes = given.parquet_row_group_size_bytes()?;
        if bytes == 0 || given.parquet_page_row_limit()? == 0 {
            return Err(invalid("the sizes of row groups and pages must be positive"));
        }
        let groups = GroupSize { rows, bytes: bytes.max(LEAST_GROUP_BYTES) };
        let codec = match given.parquet_compression_codec()? {
            CompressionCodec::None => Ok(Compression::UNCOMPRESSED),
            CompressionCodec::Snappy => Ok(Compression::SNAPPY),
            CompressionCodec::Lzo => Ok(Compression::LZO),
            CompressionCodec::Lz4 => Ok(Compression::LZ4),
            CompressionCodec::Lz4Raw => Ok(Compression::LZ4_RAW),
            CompressionCodec::Zstd(_) if !has_level => Ok(Compression::ZSTD(ZstdLevel::default())),
            CompressionCodec::Zstd(level) => ZstdLevel::try_new(level.into()).map(Compression::ZSTD),
            CompressionCodec::Gzip(level) => GzipLevel::try_new(level.into()).map(Compression::GZIP),
            CompressionCodec::Brotli(level) => BrotliLevel::try_new(level.into()).map(Compression::BROTLI),
        };
        let pages = WriterProperties::builder()
            .set_data_page_size_limit(given.parquet_page_size_bytes()?)
            .set_data_page_row_count_limit(given.parquet_page_row_limit()?)
            .set_dictionary_page_size_limit(given.parquet_dict_size_bytes()?);
        Ok(Self {
            columns: Arc::clone(table.current_schema()),
            schema: Arc::new(schema_to_arrow_schema(table.current_schema())?),
            codec: codec.map_err(|error| invalid("its compression level is out of range").with_source(error))?,
            pages: pages.build(),
            groups,
            file_bytes: given.write_target_file_size_bytes()?,
        })
    }
}

pub(super) struct NewDataFile<'a> {
    settings: &'a Settings,
    path: String,
    encoder: ParquetEncoder<Sink>,
    /// By the id of each column of floats.
    nans: HashMap<i32, u64>,
}

impl<'a> NewDataFile<'a> {
    pub(super) fn create(io: &FileIO, path: String, settings: &'a Settings) -> Result<Self> {
        let Settings { schema, codec, pages, groups, .. } = settings;
        let sink = Sink(block_on(io.new_output(&path)?.writer())?);
        let encoder = ParquetEncoder::with(sink, Arc::clone(schema), *codec, pages.clone().into_builder(), *groups);
        Ok(Self { settings, path, encoder: encoder.map_err(cause)?, nans: HashMap::new() })
    }

    pub(super) fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        for (column, values) in self.settings.columns.as_struct().fields().iter().zip(batch.columns()) {
            if let Some(count) = nans(values) {
                *self.nans.entry(column.id).or_default() += count as u64;
            }
        }
        self.encoder.write(batch).map_err(cause)
    }

    pub(super) fn is_full(&self) -> bool {
        self.encoder.size() >= self.settings.file_bytes
    }

    /// Makes the file durable, and describes all but its partition. Only columns that are not nested have statistics.
    pub(super) fn close(mut self) -> Result<DataFileBuilder> {
        let footer = self.encoder.close().map_err(cause)?;
        block_on(self.encoder.sink().0.close())?;
        let [mut sizes, mut values, mut nulls] = [(); 3].map(|()| HashMap::new());
        let (mut lower, mut upper) = (HashMap::new(), HashMap::new());
        for column in self.settings.columns.as_struct().fields() {
            let Some(kind) = column.field_type.as_primitive_type() else { continue };
            let (id, chunks) = (column.id, chunks_of(&footer, &column.name));
            sizes.insert(id, chunks.iter().map(|chunk| chunk.compressed_size().unsigned_abs()).sum());
            values.insert(id, chunks.iter().map(|chunk| chunk.num_values().unsigned_abs()).sum());
            nulls.extend(chunks.iter().map(|chunk| null_count(chunk)).sum::<Option<u64>>().map(|count| (id, count)));
            let least = |a: Datum, b: Datum| if b < a { b } else { a };
            let greatest = |a: Datum, b: Datum| if b > a { b } else { a };
            lower.extend(bounds(&chunks, kind, Statistics::min_bytes_opt).into_iter().reduce(least).map(|it| (id, it)));
            upper.extend(
                bounds(&chunks, kind, Statistics::max_bytes_opt).into_iter().reduce(greatest).map(|it| (id, it)),
            );
        }
        let mut file = DataFileBuilder::default();
        file.content(DataContentType::Data)
            .file_path(self.path)
            .file_format(DataFileFormat::Parquet)
            .record_count(footer.file_metadata().num_rows().unsigned_abs())
            .file_size_in_bytes(self.encoder.size() as u64)
            .column_sizes(sizes)
            .value_counts(values)
            .null_value_counts(nulls)
            .nan_value_counts(self.nans)
            .lower_bounds(lower)
            .upper_bounds(upper)
            .split_offsets(Some(footer.row_groups().iter().filter_map(|group| group.file_offset()).collect()));
        Ok(file)
    }
}

fn nans(values: &ArrayRef) -> Option<usize> {
    match values.data_type() {
        DataType::Float32 => Some(values.as_primitive::<Float32Type>().iter().flatten().filter(|x| x.is_nan()).count()),
        DataType::Float64 => Some(values.as_primitive::<Float64Type>().iter().flatten().filter(|x| x.is_nan()).count()),
        _ => None,
    }
}

/// A column's part of each row group.
fn chunks_of<'a>(footer: &'a ParquetMetaData, name: &str) -> Vec<&'a ColumnChunkMetaData> {
    let leaf = footer.file_metadata().schema_descr().columns().iter().position(|leaf| leaf.path().parts() == [name]);
    footer.row_groups().iter().filter_map(|group| Some(group.column(leaf?))).collect()
}

fn null_count(chunk: &ColumnChunkMetaData) -> Option<u64> {
    chunk.statistics()?.null_count_opt()
}

/// One bound of each chunk that has values, or none at all if any is unknown, since readers skip a file by its bounds.
/// Parquet cuts long values short in such a way that they are still bounds.
fn bounds(
    chunks: &[&ColumnChunkMetaData],
    kind: &PrimitiveType,
    which: fn(&Statistics) -> Option<&[u8]>,
) -> Vec<Datum> {
    let bound = |chunk: &&ColumnChunkMetaData| {
        let mut bytes = which(chunk.statistics()?)?.to_vec();
        match kind {
            // Iceberg's are always big-endian.
            PrimitiveType::Decimal { .. } if matches!(chunk.column_type(), Type::INT32 | Type::INT64) => {
                bytes.reverse()
            }
            PrimitiveType::Fixed(length) if bytes.len() as u64 != *length => return None,
            _ => {}
        }
        Datum::try_from_bytes(&bytes, kind.clone()).ok().filter(|bound| !bound.is_nan())
    };
    let filled = chunks.iter().filter(|chunk| null_count(chunk) != Some(chunk.num_values().unsigned_abs()));
    filled.map(bound).collect::<Option<_>>().unwrap_or_default()
}

struct Sink(Box<dyn FileWrite>);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        block_on(self.0.write(Bytes::copy_from_slice(bytes))).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The storage's own error, if that is what the encoder passed on.
fn cause(error: io::Error) -> iceberg::Error {
    error.downcast().unwrap_or_else(Into::into)
}
