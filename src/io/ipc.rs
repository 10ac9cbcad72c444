//! Reads Arrow IPC files and streams, and writes files.
//!
//! The format can only be read a stored batch at a time, so memory follows the largest batch in the file. Small
//! ones in a local file are read on all cores.

use std::io::ErrorKind::{InvalidInput, UnexpectedEof};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use arrow::array::{RecordBatch, RecordBatchReader, UInt64Array};
use arrow::compute::{cast, take_record_batch};
use arrow::datatypes::{Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader, read_footer_length};
use arrow::ipc::writer::FileWriter;
use arrow::ipc::{root_as_footer, root_as_message};

use super::listing::{InputFile, Listing};
use super::output::Encoder;
use super::parallel::map_in_order;
use super::store::Content;
use super::table::{self, Pieces, Reader, StoredColumns, Survey, each_file, flatten};
use super::{CsvOptions, Error, Result, unpacked};
use crate::engine::{data_bytes, lock};

const FILE_MAGIC: &[u8] = b"ARROW1";
const STREAM_MAGIC: &[u8] = &[0xff; 4];

/// The most pieces that a stored batch is cut into without a copy.
const MOST_SLICES: usize = 16;

pub(super) fn survey(listing: &Listing, options: &CsvOptions) -> Result<(Survey, Box<dyn Reader>)> {
    let (mut columns, mut rows) = (StoredColumns::default(), 0);
    for file in listing.files_to_read(0) {
        let file = file?;
        let count = count_rows(&file)?;
        columns.add(&file.path, &open(&file, None)?.schema(), count > 0)?;
        rows += count;
    }
    Ok((Survey { fields: columns.finish(options)?, rows: Some(rows), notes: Vec::new() }, Box::new(IpcReader)))
}

fn count_rows(file: &InputFile) -> Result<u64> {
    let count =
        |batch: Result<RecordBatch, _>| Ok(batch.map_err(|error| unreadable(&file.path, error))?.num_rows() as u64);
    match stated_rows(file.open()?) {
        Some(rows) => Ok(rows),
        None => open(file, Some(Vec::new()))?.map(count).sum(),
    }
}

/// The rows of a file whose footer leads to the header of each batch. A stream has no footer.
fn stated_rows(mut file: impl Read + Seek) -> Option<u64> {
    let mut read = |from: SeekFrom, length: usize| {
        let mut bytes = Vec::new();
        file.seek(from).and_then(|_| (&mut file).take(length as u64).read_to_end(&mut bytes)).ok().map(|_| bytes)
    };
    let length = read_footer_length(read(SeekFrom::End(-10), 10)?.try_into().ok()?).ok()?;
    let footer = read(SeekFrom::End(-10 - length as i64), length)?;
    let rows = root_as_footer(&footer).ok()?.recordBatches()?.iter().map(|block| {
        let header = read(SeekFrom::Start(block.offset().try_into().ok()?), block.metaDataLength().try_into().ok()?)?;
        // Its length comes between the marker and the message.
        let message = root_as_message(header.strip_prefix(STREAM_MAGIC)?.get(size_of::<i32>()..)?).ok()?;
        u32::try_from(message.header_as_record_batch()?.length()).ok().map(u64::from)
    });
    rows.sum()
}

fn open(input: &InputFile, columns: Option<Vec<usize>>) -> Result<Box<dyn RecordBatchReader>> {
    let (mut file, path) = (input.open()?, &input.path);
    let mut magic = Vec::new();
    (&mut file).take(6).read_to_end(&mut magic).and_then(|_| file.rewind()).map_err(Error::reading(path))?;
    let file = BufReader::new(file);
    let reader: Result<Box<dyn RecordBatchReader>, _> = if magic == FILE_MAGIC {
        FileReader::try_new(file, columns).map(|reader| Box::new(reader) as _)
    } else if magic.starts_with(STREAM_MAGIC) {
        StreamReader::try_new(file, columns).map(|reader| Box::new(reader) as _)
    } else {
        return Err(Error::invalid(path, "not an Arrow file"));
    };
    reader.map_err(|error| unreadable(path, error))
}

fn unreadable(path: &Path, error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, cause) if !matches!(cause.kind(), UnexpectedEof | InvalidInput) => {
            Error::reading(path)(cause)
        }
        error => Error::invalid(path, format!("not a readable Arrow file ({error})")),
    }
}

#[derive(Debug)]
struct IpcReader;

impl Reader for IpcReader {
    fn read(&self, listing: &Listing, wanted: SchemaRef, batch_bytes: usize) -> Pieces {
        Box::new(each_file(listing, move |input| {
            let stored = open(&input, None)?.schema();
            let mut columns: Vec<_> =
                wanted.fields().iter().filter_map(|field| stored.index_of(field.name()).ok()).collect();
            columns.sort_unstable();
            let batches: Box<dyn Iterator<Item = _>> = match on_all_cores(&input, &columns, batch_bytes) {
                Some(batches) => Box::new(batches),
                None => Box::new(open(&input, Some(columns))?),
            };
            Ok(batches.flat_map(move |batch| {
                let input = Arc::clone(&input);
                flatten(batch.map_err(|error| unreadable(&input.path, error)).map(|batch| {
                    cut(batch, batch_bytes).map(move |rows| {
                        Ok((Arc::clone(&input), rows.map_err(|error| unreadable(&input.path, error))?))
                    })
                }))
            }))
        }))
    }
}

/// The stored batches, unless the file is a stream or an object, or holding one for each core would take much memory.
fn on_all_cores(
    input: &Arc<InputFile>,
    columns: &[usize],
    batch_bytes: usize,
) -> Option<impl Iterator<Item = Result<RecordBatch, ArrowError>> + use<>> {
    let file = input.open().ok().filter(|_| !matches!(input.content, Content::Object(_)))?;
    let (input, columns, size) = (Arc::clone(input), columns.to_vec(), file.size());
    let first = FileReader::try_new_buffered(file, Some(columns.clone())).ok()?;
    let count = first.num_batches();
    // Each reader holds the file's dictionaries, and is put back for the next batch.
    let idle = (size <= (count * MOST_SLICES * batch_bytes) as u64).then(|| Mutex::new(vec![first]))?;
    let batches = map_in_order(0..count, move |index| {
        let another = || FileReader::try_new_buffered(input.open().map_err(io::Error::other)?, Some(columns.clone()));
        let reader = lock(&idle).pop();
        let mut reader = reader.map_or_else(another, Ok)?;
        let batch = reader.set_index(index).and_then(|()| reader.next().transpose());
        lock(&idle).push(reader);
        batch
    });
    Some(batches.filter_map(Result::transpose))
}

/// The rows in pieces of about `batch_bytes`. Those of a large batch are copied, since a slice keeps all of it in memory.
fn cut(batch: RecordBatch, batch_bytes: usize) -> impl Iterator<Item = Result<RecordBatch, ArrowError>> {
    let (rows, pieces) = (batch.num_rows(), data_bytes(&batch).div_ceil(batch_bytes.max(1)).max(1));
    let step = (rows / pieces).max(1);
    (0..rows).step_by(step).map(move |start| match rows.min(start + step) {
        end if pieces <= MOST_SLICES => Ok(batch.slice(start, end - start)),
        end => take_record_batch(&batch, &UInt64Array::from_iter_values(start as u64..end as u64)),
    })
}

/// The file format allows one dictionary for a column, and each batch may bring its own, so their values are written.
pub(super) struct IpcEncoder<W: Write>(FileWriter<W>);

impl<W: Write> IpcEncoder<W> {
    pub(super) fn new(sink: W, schema: &Schema) -> io::Result<Self> {
        let schema = Schema::new(Fields::from_iter(schema.fields().iter().map(|field| unpacked(field))));
        FileWriter::try_new(sink, &schema).map(Self).map_err(system_cause)
    }
}

impl<W: Write + Send> Encoder for IpcEncoder<W> {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let schema = Arc::clone(self.0.schema());
        let columns =
            batch.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
        let columns = columns.collect::<Result<_, _>>().map_err(system_cause)?;
        self.0.write(&table::batch(&schema, columns, batch.num_rows())).map_err(system_cause)
    }

    fn finish(&mut self) -> io::Result<()> {
        self.0.finish().map_err(system_cause)
    }
}

/// Unwraps an error of the storage, so that a full disk reads as one.
pub(super) fn system_cause(error: ArrowError) -> io::Error {
    match error {
        ArrowError::IoError(_, cause) => cause,
        other => io::Error::other(other),
    }
}
