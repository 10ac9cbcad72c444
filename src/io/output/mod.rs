//! Where results go: one file, a folder of parts, a file for each partition, or standard output.
//!
//! An output is whole or absent, on this machine and in a bucket alike. Rows are written where no reader looks, and
//! [`Writer::commit`] makes them durable and visible; until then an older output stays as it was. Dropping a writer
//! removes what it wrote.

mod file;
mod folder;
mod lines;
mod local;
mod options;
mod parts;
mod prefix;
mod quick;
mod series;
mod staged;
mod terminal;
#[cfg(test)]
mod tests;
mod text;

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};

pub(crate) use self::file::OutputFile;
use self::file::{Shared, storage_for};
use self::folder::Folder;
use self::lines::{LinesEncoder, Spell};
pub(super) use self::options::Encoding;
use self::options::Layout;
pub use self::options::{Compression, WriteOptions};
use self::parts::{Claim, Parts};
use self::prefix::Prefix;
pub(super) use self::quick::{Quick, Texts, holds};
use self::series::Series;
use self::staged::folder_of;
pub(crate) use self::staged::sync_folder;
use self::terminal::TableEncoder;
pub use self::terminal::printable;
pub(crate) use self::text::CellText;
pub(super) use self::text::{check_times, json_encoder};
use super::ipc::{IpcEncoder, system_cause};
use super::manifest::Manifest;
use super::parquet::ParquetEncoder;
use super::store::{Buckets, Storage};
use super::xlsx::XlsxEncoder;
use super::{ENCODED, Error, Format, Result, Share, TextReason, csv, hive, jsonl, numbered};

/// Turns batches into the bytes of one format.
pub(super) trait Encoder: Send {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()>;

    /// Writes what ends the format, and flushes.
    fn finish(&mut self) -> io::Result<()>;
}

/// A destination that has been checked and can be written.
pub(crate) struct Output {
    /// As the user wrote it.
    path: PathBuf,
    place: Place,
    encoding: Encoding,
    share: Option<Share>,
}

enum Place {
    File(Box<OutputFile>),
    /// With the columns that name its subfolders.
    Folder(Box<dyn Claim>, Vec<String>),
    /// With the least number of files.
    Numbered(Box<dyn Claim>, usize),
    /// With whether a terminal gets a table.
    Stdout(bool),
}

impl std::fmt::Debug for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Output").field("path", &self.path).field("encoding", &self.encoding).finish_non_exhaustive()
    }
}

impl Output {
    /// Claims `target`, a path or URL: a folder of parts if it ends in `/`, or else a file in the format of its
    /// extension, or one for each partition if its name has a `*`.
    ///
    /// It fails if the target cannot be written, exists without `overwrite`, or is a path for which `is_input` holds.
    /// It clears what a killed job left there.
    pub(crate) fn prepare(
        target: &str,
        how: &WriteOptions,
        overwrite: bool,
        is_input: &dyn Fn(&Path) -> bool,
    ) -> Result<Self> {
        let ((layout, encoding), path) = (how.settle(target)?, Path::new(target));
        let place = match layout {
            Layout::Stdout => {
                return Ok(Self { place: Place::Stdout(how.format.is_none()), encoding, ..Self::stdout() });
            }
            Layout::File => Place::File(Box::new(OutputFile::create(target, overwrite, is_input)?)),
            Layout::Numbered => {
                Place::Numbered(Box::new(Series::claim(path, &how.file_names, overwrite, is_input)?), 0)
            }
            Layout::Folder => {
                let storage = storage_for(path)?;
                if (path.exists() || matches!(storage, Storage::Bucket(_))) && is_input(path) {
                    return Err(is_an_input(path, "holds"));
                }
                let claim: Box<dyn Claim> = match storage {
                    Storage::Bucket(bucket) => Box::new(Prefix::claim(bucket, path, how.shard, overwrite)?),
                    _ => Box::new(Folder::claim(path, how.shard, overwrite)?),
                };
                Place::Folder(claim, how.partition_by.clone())
            }
        };
        Ok(Self { path: path.into(), place, encoding, share: None })
    }

    /// The rows that a shard has written to the folder `target`, if it has. It fails if the folder is another job's.
    pub(crate) fn finished(target: &str, share: &Share) -> Result<Option<u64>> {
        share.finished(&storage_for(target.as_ref())?, target.as_ref())
    }

    /// Says which job the shard that was claimed is of.
    pub(crate) fn record(&mut self, share: Option<Share>) {
        self.share = share;
    }

    /// Standard output: a table on a terminal, and CSV anywhere else.
    pub(crate) fn stdout() -> Self {
        Self { path: "standard output".into(), place: Place::Stdout(true), encoding: Format::Csv.into(), share: None }
    }

    /// The file or folder, unless this is standard output.
    pub(crate) fn path(&self) -> Option<&Path> {
        (!matches!(self.place, Place::Stdout(_))).then_some(&self.path)
    }

    /// Says how many partitions there are, so that those at the end get their files even if they have no rows.
    pub(crate) fn expect_partitions(&mut self, count: usize) {
        if let Place::Numbered(_, least) = &mut self.place {
            *least = count;
        }
    }

    /// Starts writing. It fails if the format cannot hold one of the columns.
    ///
    /// Where there are several files, the column [`PARTITION`](super::PARTITION) tells where one ends, and is not written.
    pub(crate) fn writer(self, schema: SchemaRef) -> Result<Writer> {
        let Self { path, place, encoding, share } = self;
        let fields: Vec<_> = schema.fields().iter().map(|field| TextReason::remove(field)).collect();
        let schema = Arc::new(Schema::new(fields));
        let parts = |claim, keys, numbered| {
            let mut parts = Parts::new(claim, encoding, &schema, keys, numbered)?;
            parts.share = share;
            Ok(Sink::Parts(Box::new(parts)))
        };
        let sink = match place {
            Place::File(file) => {
                let file = Shared::new(*file);
                encoder(encoding, file.share(), &schema).map(|encoder| Sink::Stream(encoder, Some(file)))
            }
            Place::Folder(claim, keys) => parts(claim, hive::key_columns(&schema, &keys)?, None),
            Place::Numbered(claim, count) => parts(claim, Vec::new(), Some(count)),
            Place::Stdout(true) if io::stdout().is_terminal() => {
                let width = terminal_size::terminal_size().map(|(width, _)| width.0);
                Ok(Sink::Stream(Box::new(TableEncoder::new(io::stdout(), &schema, width)), None))
            }
            Place::Stdout(_) => encoder(encoding, io::stdout(), &schema).map(|encoder| Sink::Stream(encoder, None)),
        };
        Ok(Writer { sink: sink.map_err(Error::writing(&path))?, path, schema })
    }
}

/// A file of the output `target`, if an earlier job has written it.
pub(super) fn earlier_file(target: &str, how: &WriteOptions) -> Option<PathBuf> {
    let ((layout, _), path) = (how.settle(target).ok()?, Path::new(target));
    let storage = Storage::of(path, &Buckets::default()).ok()?;
    let (folder, name) = (folder_of(path), path.file_name()?.to_str()?);
    match layout {
        Layout::Stdout => None,
        Layout::File => storage.files(folder, name).ok()?.iter().any(|file| file == name).then(|| path.into()),
        // Each of a thousand shards would read the manifests of all.
        Layout::Folder if how.shard.is_some() => None,
        Layout::Folder => Some(path.join(Manifest::read(&storage, path).ok()??.names().next()?)),
        Layout::Numbered => {
            Some(folder.join(numbered::read(&storage, &numbered::records(folder, name)[0]).ok()?.first()?))
        }
    }
}

fn already_exists(path: &Path) -> Error {
    Error::invalid(path, "it already exists. Replace it with --overwrite.")
}

/// `verb` is "is" or "holds".
fn is_an_input(path: &Path, verb: &str) -> Error {
    Error::invalid(path, format!("it {verb} an input of this job. Write somewhere else."))
}

/// A run's hidden file is missing only if another run has committed, and removed it.
fn lost_to_another_run(cause: io::Error) -> io::Error {
    if cause.kind() == ErrorKind::NotFound { ErrorKind::AlreadyExists.into() } else { cause }
}

fn commit_error(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| match cause.kind() {
        ErrorKind::AlreadyExists => {
            Error::invalid(path, "another job wrote it while this one ran. To replace it, run again with --overwrite.")
        }
        _ => Error::writing(path)(cause),
    }
}

/// Writes rows in the order they are given.
pub(crate) struct Writer {
    path: PathBuf,
    schema: SchemaRef,
    sink: Sink,
}

enum Sink {
    /// One stream of bytes, and the file that holds them unless they go to standard output.
    Stream(Box<dyn Encoder>, Option<Shared<OutputFile>>),
    Parts(Box<Parts>),
}

/// It fails if the format cannot hold one of the columns.
fn encoder(encoding: Encoding, sink: impl Write + Send + 'static, schema: &SchemaRef) -> io::Result<Box<dyn Encoder>> {
    let sink: Box<dyn Write + Send> = Box::new(sink);
    let (header, spell): (_, Spell) = match encoding.format {
        Format::Parquet => return Ok(Box::new(ParquetEncoder::new(sink, Arc::clone(schema), encoding)?)),
        Format::Arrow => return Ok(Box::new(IpcEncoder::new(BufWriter::new(sink), schema)?)),
        Format::Xlsx => return Ok(Box::new(XlsxEncoder::new(sink, schema)?)),
        Format::Csv => (csv::header(schema), csv::spell),
        Format::JsonLines if schema.column_with_name(ENCODED).is_some() => (Vec::new(), jsonl::spell_encoded),
        Format::JsonLines => (Vec::new(), jsonl::spell),
    };
    spell(&RecordBatch::new_empty(Arc::clone(schema)), &mut Vec::new())?;
    Ok(Box::new(LinesEncoder::new(sink, header, spell, encoding.gzip)))
}

impl Writer {
    /// Adds rows, whose columns have the types that the writer was made with.
    pub(crate) fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), batch.columns().to_vec()).map_err(system_cause);
        let written = batch.and_then(|batch| match &mut self.sink {
            Sink::Stream(encoder, _) => encoder.write(&batch),
            Sink::Parts(parts) => parts.write(&batch),
        });
        written.map_err(Error::writing(&self.path))
    }

    /// Makes the output durable and visible, all at once.
    pub(crate) fn commit(self) -> Result<()> {
        let committed = match self.sink {
            Sink::Stream(mut encoder, file) => {
                encoder.finish().and_then(|()| file.map_or(Ok(()), |file| file.get().finish()))
            }
            Sink::Parts(parts) => parts.commit(),
        };
        committed.map_err(commit_error(&self.path))
    }
}
