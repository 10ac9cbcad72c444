//! Reads and writes Parquet.
//!
//! Reading goes page by page, in batches sized from each row group's own widths. Writing holds one row group, which
//! is closed at a size in bytes, so wide rows such as embeddings take no more memory than narrow ones.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::WriterProperties;

use super::listing::{InputFile, Listing};
use super::output::Encoder;
use super::source::MAX_BATCH_ROWS;
use super::table::{Piece, Pieces, Reader, StoredColumns, Survey, each_file, flatten};
use super::{CsvOptions, Error, Result};

const ROW_GROUP_BYTES: usize = 16 << 20;
const ROW_GROUP_ROWS: usize = 1 << 17;

pub(super) fn survey(listing: &Listing, options: &CsvOptions) -> Result<(Survey, Box<dyn Reader>)> {
    let (mut columns, mut rows) = (StoredColumns::default(), 0);
    for file in listing.files() {
        let path = file?.path;
        let (_, footer) = open(&path)?;
        let count = footer.metadata().file_metadata().num_rows().unsigned_abs();
        columns.add(&path, footer.schema(), count > 0)?;
        rows += count;
    }
    Ok((Survey { fields: columns.finish(options)?, rows: Some(rows), notes: Vec::new() }, Box::new(ParquetReader)))
}

fn open(path: &Path) -> Result<(File, ArrowReaderMetadata)> {
    let file = File::open(path).map_err(Error::reading(path))?;
    let footer =
        ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()).map_err(|error| unreadable(path, error))?;
    Ok((file, footer))
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::invalid(path, format!("not a readable Parquet file ({error})"))
}

#[derive(Debug)]
struct ParquetReader;

impl Reader for ParquetReader {
    fn read(&self, listing: &Listing, wanted: SchemaRef, batch_bytes: usize) -> Pieces {
        Box::new(each_file(listing, move |input| {
            let (file, footer) = open(&input.path)?;
            let roots = wanted.fields().iter().filter_map(|field| footer.schema().index_of(field.name()).ok());
            let mask = ProjectionMask::roots(footer.parquet_schema(), roots);
            let groups = 0..footer.metadata().num_row_groups();
            Ok(groups.flat_map(move |group| flatten(read_group(&input, &file, &footer, &mask, group, batch_bytes))))
        }))
    }
}

fn read_group(
    input: &Arc<InputFile>,
    file: &File,
    footer: &ArrowReaderMetadata,
    mask: &ProjectionMask,
    group: usize,
    batch_bytes: usize,
) -> Result<impl Iterator<Item = Result<Piece>> + use<>> {
    let input = Arc::clone(input);
    let file = file.try_clone().map_err(Error::reading(&input.path))?;
    let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer.clone())
        .with_row_groups(vec![group])
        .with_projection(mask.clone())
        .with_batch_size((batch_bytes / row_bytes(footer.metadata().row_group(group), mask)).clamp(1, MAX_BATCH_ROWS))
        .build()
        .map_err(|error| unreadable(&input.path, error))?;
    Ok(batches.map(move |batch| Ok((Arc::clone(&input), batch.map_err(|error| unreadable(&input.path, error))?))))
}

/// About how much memory a decoded row of this group takes. Dictionaries make the stored size too low a guess.
fn row_bytes(group: &RowGroupMetaData, mask: &ProjectionMask) -> usize {
    let wanted = group.columns().iter().enumerate().filter(|&(leaf, _)| mask.leaf_included(leaf));
    let sizes = wanted.map(|(_, column)| {
        let decoded =
            column.unencoded_byte_array_data_bytes().unwrap_or(0).saturating_add(column.num_values().saturating_mul(8));
        decoded.max(column.uncompressed_size())
    });
    (sizes.fold(0, i64::saturating_add) / group.num_rows().max(1)).max(1) as usize
}

pub(super) struct ParquetEncoder<W: Write + Send>(ArrowWriter<W>);

impl<W: Write + Send> ParquetEncoder<W> {
    pub(super) fn new(sink: W, schema: SchemaRef) -> io::Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
        ArrowWriter::try_new(sink, schema, Some(properties.build())).map(Self).map_err(system_cause)
    }

    pub(super) fn bytes_written(&self) -> usize {
        self.0.bytes_written()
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
