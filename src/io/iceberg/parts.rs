//! Cuts a table's file into parts that can be decoded side by side.

use std::ops::Range;

use iceberg::Result;
use iceberg::io::FileIO;
use iceberg::scan::FileScanTask;
use iceberg::spec::DataFileFormat;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaDataReader};

use super::invalid;

/// A part has row groups of this many bytes at least, unless it is the last.
const PART_BYTES: u64 = 4 << 20;

/// The bytes before a file's first row group.
const MAGIC_BYTES: u64 = 4;

pub(super) fn check_format(file: &FileScanTask) -> Result<()> {
    match file.data_file_format() {
        DataFileFormat::Parquet => Ok(()),
        _ => Err(invalid(format!("only Parquet files can be read, and {} is not one", file.data_file_path()))),
    }
}

pub(super) async fn parts(file: FileScanTask, io: FileIO) -> Result<Vec<FileScanTask>> {
    let size = file.file_size_in_bytes();
    // A footer that cannot be read is left for the decoder to report.
    let cuts = if size > 2 * PART_BYTES { cuts(&file, &io).await.unwrap_or_default() } else { Vec::new() };
    let bounds = [&[0], &cuts[..], &[size]].concat();
    bounds.windows(2).map(|pair| part(&file, pair[0]..pair[1])).collect()
}

/// Places between row groups, counted as the iceberg crate counts them.
async fn cuts(file: &FileScanTask, io: &FileIO) -> Option<Vec<u64>> {
    let (bytes, size) = (io.new_input(file.data_file_path()).ok()?.reader().await.ok()?, file.file_size_in_bytes());
    let tail = size - FOOTER_SIZE as u64;
    let length = FooterTail::try_from(&bytes.read(tail..size).await.ok()?[..]).ok()?.metadata_length() as u64;
    let footer =
        ParquetMetaDataReader::decode_metadata(&bytes.read(tail.checked_sub(length)?..tail).await.ok()?).ok()?;
    let (mut cuts, mut end) = (Vec::new(), MAGIC_BYTES);
    for group in footer.row_groups().split_last()?.1 {
        end += group.compressed_size().unsigned_abs();
        if end < size && end >= cuts.last().unwrap_or(&0) + PART_BYTES {
            cuts.push(end);
        }
    }
    Some(cuts)
}

/// The row groups whose middles lie in `range`. Where a file may lack a column that has a value all the same (the
/// partition of an imported file, or a default), it drops the filter on its rows, which would take the column for null.
fn part(file: &FileScanTask, range: Range<u64>) -> Result<FileScanTask> {
    let has_defaults = file.schema().as_struct().fields().iter().any(|field| field.initial_default.is_some());
    let predicate = file.predicate().filter(|_| file.name_mapping().is_none() && !has_defaults);
    FileScanTask::builder()
        .with_data_file_path(file.data_file_path().into())
        .with_data_file_format(file.data_file_format())
        .with_file_size_in_bytes(file.file_size_in_bytes())
        .with_start(range.start)
        .with_length(range.end - range.start)
        .with_predicate(predicate.cloned())
        .with_record_count(file.record_count())
        .with_data_sequence_number(file.data_sequence_number())
        .with_schema(file.schema_ref())
        .with_project_field_ids(file.project_field_ids().into())
        .with_deletes(file.deletes().into())
        .with_partition(file.partition().cloned())
        .with_partition_spec(file.partition_spec().cloned())
        .with_name_mapping(file.name_mapping().cloned())
        .with_case_sensitive(file.case_sensitive())
        .build()
}
