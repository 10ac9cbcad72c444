//! Reads and writes Parquet.
//!
//! Row groups that a query rules out are skipped. The others are decoded on several threads, page by page, in batches
//! sized from each group's own widths. A thread decodes a bounded number of bytes, and leaves the rest of a larger group
//! until its turn comes.

mod chunks;
mod group;
mod runs;
#[cfg(test)]
mod tests;
mod vectors;
mod write;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Encoding;
use parquet::file::metadata::RowGroupMetaData;

use self::chunks::Chunks;
use self::vectors::Vectors;
pub(super) use self::write::{GroupSize, ParquetEncoder};
use super::listing::{InputFile, Listing, ahead};
use super::parallel::{map_in_order, workers};
use super::prune::Pruning;
use super::source::MAX_BATCH_ROWS;
use super::table::{Piece, Pieces, Reader, StoredColumns, Survey, batch, flatten};
use super::{CsvOptions, Result};

/// The end of an object that is fetched in the hope that it holds the footer.
const FOOTER_BYTES: u64 = 128 << 10;

/// How many row groups of objects are being fetched, besides those being decoded.
const GROUPS_AHEAD: usize = 3;

/// How many batches all the threads together may have decoded before their turn.
const BATCHES_AHEAD: usize = 64;

pub(super) fn survey(listing: &Listing, options: &CsvOptions) -> Result<(Survey, Box<dyn Reader>)> {
    let (mut columns, mut rows, mut ends) = (StoredColumns::default(), 0, vec![0]);
    for file in listing.files_to_read(FOOTER_BYTES) {
        let file = Arc::new(file?);
        let footer = footer(&file)?;
        let count = footer.metadata().file_metadata().num_rows().unsigned_abs();
        columns.add(&file.path, footer.schema(), count > 0)?;
        rows += count;
        for group in footer.metadata().row_groups() {
            ends.push(ends[ends.len() - 1] + group.num_rows().unsigned_abs());
        }
    }
    Ok((
        Survey { fields: columns.finish(options)?, rows: Some(rows), notes: Vec::new() },
        Box::new(ParquetReader { ends }),
    ))
}

fn footer(file: &Arc<InputFile>) -> Result<ArrowReaderMetadata> {
    let bytes = Chunks::open(file, Vec::new())?;
    ArrowReaderMetadata::load(&bytes, ArrowReaderOptions::new()).map_err(|error| bytes.blame(error))
}

#[derive(Debug)]
struct ParquetReader {
    /// Zero, then the place in the whole table where each row group ends.
    ends: Vec<u64>,
}

impl Reader for ParquetReader {
    fn read(&self, listing: &Listing, wanted: SchemaRef, batch_bytes: usize) -> Pieces {
        self.read_pruned(listing, wanted, batch_bytes, &Pruning::default())
    }

    fn prunes(&self) -> bool {
        true
    }

    fn start_for(&self, row: u64) -> u64 {
        self.ends[self.ends.partition_point(|&end| end <= row) - 1]
    }

    fn read_pruned(&self, listing: &Listing, wanted: SchemaRef, batch_bytes: usize, pruning: &Pruning) -> Pieces {
        let (leaves_text_packed, pruning, mut passed) = (pruning.leaves_text_packed, pruning.clone(), 0);
        let files = listing.files_to_read(FOOTER_BYTES);
        let groups =
            files.flat_map(move |file| flatten(file.and_then(|file| groups(file, &wanted, &pruning, &mut passed))));
        let groups = ahead(groups, if listing.has_objects() { GROUPS_AHEAD } else { 0 });
        let share = batch_bytes.saturating_mul(BATCHES_AHEAD) / (workers() + 1);
        let decoded = map_in_order(groups, move |group| {
            let mut pieces = flatten(group.and_then(|group| group.decode(batch_bytes, leaves_text_packed)));
            let (mut early, mut bytes) = (Vec::new(), 0);
            while let Some(piece) = (bytes < share).then(|| pieces.next()).flatten() {
                bytes += piece.as_ref().map_or(share, |(_, rows)| rows.get_array_memory_size().max(1 << 10));
                early.push(piece);
            }
            early.into_iter().chain(pieces)
        });
        Box::new(decoded.flatten())
    }
}

/// The row groups that `pruning` leaves in. `passed` counts the rows of the files so far.
fn groups(
    file: InputFile,
    wanted: &Schema,
    pruning: &Pruning,
    passed: &mut u64,
) -> Result<impl Iterator<Item = Result<Group>> + use<>> {
    let footer = footer(&Arc::new(file.clone()))?;
    let roots = Vec::from_iter(wanted.fields().iter().filter_map(|field| footer.schema().index_of(field.name()).ok()));
    let mask = ProjectionMask::roots(footer.parquet_schema(), roots);
    let (mut next_row, before, rows) = (0, *passed, pruning.rows.clone().unwrap_or(0..u64::MAX));
    *passed += footer.metadata().file_metadata().num_rows().unsigned_abs();
    Ok(pruning.groups(&footer).into_iter().enumerate().filter_map(move |(index, is_kept)| {
        let (group, first_row) = (footer.metadata().row_group(index), next_row);
        next_row += group.num_rows().unsigned_abs();
        (is_kept && before + next_row > rows.start && before + first_row < rows.end).then(|| {
            let leaves = Vec::from_iter((0..group.num_columns()).filter(|&leaf| mask.leaf_included(leaf)));
            let ranges =
                leaves.iter().map(|&leaf| group.column(leaf).byte_range()).map(|(start, length)| start..start + length);
            let file = Arc::new(InputFile { first_row, ..file.clone() });
            Ok(Group { bytes: Chunks::open(&file, ranges.collect())?, file, footer: footer.clone(), index, leaves })
        })
    }))
}

/// A row group whose bytes are on their way.
struct Group {
    file: Arc<InputFile>,
    footer: ArrowReaderMetadata,
    index: usize,
    /// The wanted columns, as Parquet counts them.
    leaves: Vec<usize>,
    bytes: Chunks,
}

impl Group {
    fn decode(
        self,
        batch_bytes: usize,
        leaves_text_packed: bool,
    ) -> Result<impl Iterator<Item = Result<Piece>> + Send + use<>> {
        let Self { file, footer, index, mut leaves, bytes } = self;
        let (group, stored) = (footer.metadata().row_group(index), footer.parquet_schema());
        let batch_rows = (batch_bytes / row_bytes(group, &leaves)).clamp(1, MAX_BATCH_ROWS);
        let mut vectors = Vec::new();
        leaves.retain(|&leaf| {
            let field = footer.schema().fields().get(stored.get_column_root_idx(leaf));
            let copied =
                field.and_then(|field| Vectors::new(field, group.column(leaf), group.num_rows() as usize, &bytes));
            copied.map(|copied| vectors.push(copied)).is_none()
        });
        let typed = leaves_text_packed.then(|| with_packed_text(&footer, group, &leaves)).flatten();
        let batches =
            ParquetRecordBatchReaderBuilder::new_with_metadata(bytes.clone(), typed.unwrap_or(footer.clone()))
                .with_row_groups(vec![index])
                .with_projection(ProjectionMask::leaves(stored, leaves))
                .with_batch_size(batch_rows)
                .build()
                .map_err(|error| bytes.blame(error))?;
        Ok(batches.map(move |rows| {
            let rows = with_vectors(rows.map_err(|error| bytes.blame(error))?, &mut vectors);
            Ok((Arc::clone(&file), rows.map_err(|error| bytes.blame(error))?))
        }))
    }
}

/// The footer with each column of text that this group holds wholly in a dictionary typed as one, if there is any.
fn with_packed_text(
    footer: &ArrowReaderMetadata,
    group: &RowGroupMetaData,
    leaves: &[usize],
) -> Option<ArrowReaderMetadata> {
    let mut fields = footer.schema().fields().to_vec();
    for &leaf in leaves {
        let (column, field) = (group.column(leaf), fields.get_mut(footer.parquet_schema().get_column_root_idx(leaf))?);
        // Not every writer lists its pages' encodings. A wrong guess only costs time.
        let is_packed = column.page_encoding_stats_mask().map_or(column.dictionary_page_offset().is_some(), |pages| {
            pages.is_only(Encoding::RLE_DICTIONARY) || pages.is_only(Encoding::PLAIN_DICTIONARY)
        });
        if is_packed && matches!(field.data_type(), DataType::Utf8 | DataType::LargeUtf8) {
            let packed = DataType::Dictionary(Box::new(DataType::Int32), Box::new(field.data_type().clone()));
            *field = Arc::new(Field::clone(field).with_data_type(packed));
        }
    }
    let changed = (fields[..] != footer.schema().fields()[..]).then(|| Arc::new(Schema::new(fields)))?;
    ArrowReaderMetadata::try_new(Arc::clone(footer.metadata()), ArrowReaderOptions::new().with_schema(changed)).ok()
}

fn with_vectors(rows: RecordBatch, vectors: &mut [Vectors]) -> parquet::errors::Result<RecordBatch> {
    if vectors.is_empty() {
        return Ok(rows);
    }
    let (schema, mut columns, count) = rows.into_parts();
    let mut fields = schema.fields().to_vec();
    for column in vectors {
        columns.push(column.take(count)?);
        fields.push(Arc::clone(&column.field));
    }
    Ok(batch(&Arc::new(Schema::new(fields)), columns, count))
}

/// About how much memory a decoded row of this group takes. Dictionaries make the stored size too low a guess.
fn row_bytes(group: &RowGroupMetaData, leaves: &[usize]) -> usize {
    let sizes = leaves.iter().map(|&leaf| group.column(leaf)).map(|column| {
        let decoded =
            column.unencoded_byte_array_data_bytes().unwrap_or(0).saturating_add(column.num_values().saturating_mul(8));
        decoded.max(column.uncompressed_size())
    });
    (sizes.fold(0, i64::saturating_add) / group.num_rows().max(1)).max(1) as usize
}
