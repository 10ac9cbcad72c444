//! Where results go: one file, a folder of Parquet parts, or standard output.
//!
//! A file or folder is whole or absent. Rows are written under a hidden name, and [`Writer::commit`] syncs them and
//! renames them into place; until then an older output stays as it was. Dropping a writer removes what it wrote.

mod parts;
mod staged;
mod terminal;
#[cfg(test)]
mod tests;
mod text;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};

use self::parts::{Folder, Parts};
use self::staged::Staged;
use self::terminal::TableEncoder;
pub(crate) use self::text::CellText;
pub(super) use self::text::check_times;
use super::csv::CsvEncoder;
use super::format::{extension, refuse_url};
use super::ipc::{IpcEncoder, system_cause};
use super::jsonl::JsonEncoder;
use super::listing::on_disk;
use super::parquet::ParquetEncoder;
use super::{Error, Format, Result, TextReason};

/// Turns batches into the bytes of one format.
pub(super) trait Encoder: Send {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()>;

    /// Writes what ends the format, and flushes.
    fn finish(&mut self) -> io::Result<()>;
}

/// A destination that has been checked and can be written.
#[derive(Debug)]
pub struct Output {
    /// As the user wrote it.
    path: PathBuf,
    place: Place,
}

#[derive(Debug)]
enum Place {
    File(Format, Staged),
    Folder(Folder),
    Stdout,
}

impl Output {
    /// Claims `target`: a folder of parts if it ends in `/`, or else a file in the format of its extension.
    ///
    /// It fails if the target cannot be written, exists without `overwrite`, or is a path for which `is_input` holds.
    /// It clears what a killed job left there.
    pub fn prepare(target: &str, overwrite: bool, is_input: &dyn Fn(&Path) -> bool) -> Result<Self> {
        if target == "-" {
            return Ok(Self::stdout());
        }
        refuse_url(target).map_err(|reason| Error::invalid(target, reason))?;
        let path = PathBuf::from(target);
        let format = if target.ends_with('/') { None } else { Some(file_format(&path)?) };
        let parent = on_disk(path.parent().unwrap_or(&path));
        if !parent.is_dir() {
            return Err(Error::invalid(target, format!("there is no folder {}. Create it first.", parent.display())));
        }
        if path.exists() && is_input(&path) {
            let is = if format.is_some() { "is" } else { "holds" };
            return Err(Error::invalid(target, format!("it {is} an input of this job. Write somewhere else.")));
        }
        let place = match format {
            Some(_) if path.exists() && !overwrite => return Err(already_exists(&path)),
            Some(format) => Place::File(format, Staged::begin(&path, overwrite).map_err(Error::writing(&path))?),
            None => Place::Folder(Folder::claim(&path, overwrite)?),
        };
        Ok(Self { path, place })
    }

    /// Standard output: a table on a terminal, and CSV anywhere else.
    pub fn stdout() -> Self {
        Self { path: "standard output".into(), place: Place::Stdout }
    }

    /// The file or folder, unless this is standard output.
    pub fn path(&self) -> Option<&Path> {
        (!matches!(self.place, Place::Stdout)).then_some(&self.path)
    }

    /// Starts writing. It fails if the format cannot hold one of the columns.
    pub fn writer(self, schema: SchemaRef) -> Result<Writer> {
        let fields: Vec<_> = schema.fields().iter().map(|field| TextReason::remove(field)).collect();
        let schema = Arc::new(Schema::new(fields));
        let sink = Sink::new(self.place, &schema).map_err(Error::writing(&self.path))?;
        Ok(Writer { path: self.path, schema, sink })
    }
}

fn file_format(path: &Path) -> Result<Format> {
    const CHOICES: &str = "End its name in .parquet, .csv, .jsonl or .arrow, or in / for a folder of Parquet parts.";
    let extension = extension(path);
    let reason = match Format::of_extension(&extension) {
        _ if path.is_dir() => "it is a folder. End its name in / to write Parquet parts into it.".into(),
        _ if path.exists() && !path.is_file() => {
            "it is a pipe or device. Leave out -o to write to standard output.".into()
        }
        Some(format) if extension != "tsv" => return Ok(format),
        _ if extension.is_empty() => format!("its name does not tell a format. {CHOICES}"),
        _ => format!("writing .{extension} files is not supported. {CHOICES}"),
    };
    Err(Error::invalid(path, reason))
}

fn already_exists(path: &Path) -> Error {
    Error::invalid(path, "it already exists. Replace it with --overwrite.")
}

/// Writes rows in the order they are given.
pub struct Writer {
    path: PathBuf,
    schema: SchemaRef,
    sink: Sink,
}

enum Sink {
    /// One stream of bytes, and the file that holds them unless they go to standard output.
    Stream(Box<dyn Encoder>, Option<Staged>),
    Parts(Box<Parts>),
}

impl Sink {
    fn new(place: Place, schema: &SchemaRef) -> io::Result<Self> {
        Ok(match place {
            Place::File(format, staged) => Self::Stream(encoder(format, staged.handle()?, schema)?, Some(staged)),
            Place::Folder(folder) => Self::Parts(Box::new(Parts::new(folder, Arc::clone(schema))?)),
            Place::Stdout if io::stdout().is_terminal() => {
                let width = terminal_size::terminal_size().map(|(width, _)| width.0);
                Self::Stream(Box::new(TableEncoder::new(io::stdout(), schema, width)), None)
            }
            Place::Stdout => Self::Stream(encoder(Format::Csv, io::stdout(), schema)?, None),
        })
    }
}

fn encoder(format: Format, sink: impl Write + Send + 'static, schema: &SchemaRef) -> io::Result<Box<dyn Encoder>> {
    Ok(match format {
        Format::Csv => Box::new(CsvEncoder::new(sink, schema)?),
        Format::JsonLines => Box::new(JsonEncoder::new(sink, schema)?),
        Format::Parquet => Box::new(ParquetEncoder::new(sink, Arc::clone(schema))?),
        Format::Arrow => Box::new(IpcEncoder::new(BufWriter::new(sink), schema)?),
    })
}

impl Writer {
    /// Adds rows, whose columns have the types that the writer was made with.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), batch.columns().to_vec()).map_err(system_cause);
        let written = batch.and_then(|batch| match &mut self.sink {
            Sink::Stream(encoder, _) => encoder.write(&batch),
            Sink::Parts(parts) => parts.write(&batch),
        });
        written.map_err(Error::writing(&self.path))
    }

    /// Makes the output durable and visible, all at once.
    pub fn commit(self) -> Result<()> {
        let committed = match self.sink {
            Sink::Stream(mut encoder, staged) => encoder.finish().and_then(|()| staged.map_or(Ok(()), Staged::commit)),
            Sink::Parts(parts) => parts.commit(),
        };
        committed.map_err(|cause| match cause.kind() {
            io::ErrorKind::AlreadyExists => {
                Error::invalid(&self.path, "another job wrote it while this one ran. Replace it with --overwrite.")
            }
            _ => Error::Write { path: self.path, cause },
        })
    }
}
