//! An input as the user describes it, and the same input once it has been checked.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use serde::{Deserialize, Serialize};

use super::artifacts::{self, Kind};
use super::images::{self, Photos};
use super::listing::{Listing, has_wildcards, real};
use super::provider::Provider;
use super::prune::Pruning;
use super::table::{Table, Tables, flatten};
use super::{CsvOptions, Error, Format, KEY, PARTITION, Result, WriteOptions, output, shard, store};

/// The most rows in a batch, where a reader can choose.
pub(super) const MAX_BATCH_ROWS: usize = 32 << 10;

/// Rows in input order. Whoever reads them stops at the first error.
pub(super) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>>>;

/// What to read. Each input is a file, a folder or a glob, as a path or a URL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// A row for each photo, with its `path` and its `class`: the name of the folder that holds it.
    Images {
        /// Files, folders and globs.
        inputs: Vec<String>,
    },
    /// The rows of table files, whose columns are matched by name.
    Table {
        /// Files, folders and globs.
        inputs: Vec<String>,
        /// By default, the files' extension decides.
        format: Option<Format>,
        /// What cannot be guessed.
        csv: CsvOptions,
    },
    /// A row for each line of JSON Lines files that is not blank, with its unparsed text in `line`.
    Lines {
        /// Files, folders and globs.
        inputs: Vec<String>,
        /// The encoding of files that are not UTF-8 and have no byte order mark.
        encoding: Option<String>,
    },
}

impl Source {
    /// Lists the files, checks them and settles the schema. It blocks, and reads text formats to their end.
    pub(crate) fn open(&self) -> Result<Scan> {
        self.look(Depth::Whole)
    }

    /// The same, but with [`Depth::Sample`] the types may not be [settled](Scan::is_settled) yet.
    pub(crate) fn look(&self, depth: Depth) -> Result<Scan> {
        self.look_at_lines(depth, &mut |_| ())
    }

    /// The same, and shows `see` each row of [`Source::Lines`] as it is counted.
    pub(crate) fn look_at_lines(&self, depth: Depth, see: &mut dyn FnMut(&str)) -> Result<Scan> {
        let (names, inputs) = self.locate()?;
        let (listing, table) = match self {
            Self::Images { .. } => (Photos::list(&inputs)?, None),
            Self::Table { format, csv, .. } => {
                let (listing, table) = Table::open(&inputs, *format, csv, depth)?;
                (listing, Some(table))
            }
            Self::Lines { encoding, .. } => {
                let (listing, table) = Table::open_lines(&inputs, encoding.clone(), see)?;
                (listing, Some(table))
            }
        };
        let mut fields = table.as_ref().map_or_else(|| images::fields(&listing), |table| table.survey.fields.clone());
        fields.push(Field::new(KEY, DataType::UInt64, false));
        Ok(Scan(
            Arc::new(Opened { schema: Arc::new(Schema::new(fields)), names, listing, table, reads: Reads::default() }),
            Portion::All,
        ))
    }

    /// What a lineage calls each input, and where it is. They differ for an artifact, whose version is settled here.
    fn locate(&self) -> Result<(Vec<String>, Vec<String>)> {
        let (Self::Images { inputs } | Self::Table { inputs, .. } | Self::Lines { inputs, .. }) = self;
        let locate = |input: &String| match (artifacts::resolve(input, Kind::Table)?, self) {
            (None, _) => Ok((store::shown(input), input.clone())),
            (Some(artifact), Self::Table { format: None | Some(Format::Parquet), .. }) => {
                Ok((artifact.address, artifact.path))
            }
            (_, Self::Images { .. }) => {
                Err(Error::invalid(input, "this is a table. Name its column of photos with --image-column."))
            }
            _ => Err(Error::invalid(input, "an artifact is Parquet, and cannot be read as another format")),
        };
        inputs.iter().map(locate).collect()
    }

    /// Refuses an output that the same command, run again, would read as more input: one in a folder of input tables,
    /// or one that an earlier run has left where a glob finds it.
    pub(crate) fn check_outside(&self, target: &str, how: &WriteOptions) -> Result<()> {
        let (inputs, format) = match self {
            Self::Images { .. } => return Ok(()),
            Self::Table { inputs, format, .. } => (inputs, *format),
            Self::Lines { inputs, .. } => (inputs, Some(Format::JsonLines)),
        };
        let refuse = |reason: String| Err(Error::invalid(target, reason + " Write somewhere else."));
        let Some(parent) = Path::new(target).parent().and_then(real).filter(|_| target != "-") else { return Ok(()) };
        if let Some(input) =
            inputs.iter().find(|input| real(input.as_ref()).is_some_and(|input| parent.starts_with(input)))
        {
            return refuse(format!("it lies in the input {input}."));
        }
        let mut nearby = inputs.iter().filter(|input| store::is_url(input) == store::is_url(target)).peekable();
        let Some(earlier) = nearby.peek().and_then(|_| output::earlier_file(target, how)) else { return Ok(()) };
        match nearby.find(|input| Tables::would_take(input, format, &earlier)) {
            Some(input) if has_wildcards(input) => {
                refuse(format!("it is an input of this job, since {input} matches it."))
            }
            Some(_) if earlier == Path::new(target) => refuse("it is an input of this job.".into()),
            Some(_) => refuse("it holds an input of this job.".into()),
            None => Ok(()),
        }
    }
}

/// An input that has been checked, and can be read any number of times.
#[derive(Clone, Debug)]
pub(crate) struct Scan(Arc<Opened>, Portion);

#[derive(Clone, Debug, PartialEq)]
enum Portion {
    All,
    /// The rows of a shard.
    Rows(Range<u64>),
    /// One file of a table, by its place in the listing.
    File(u64),
}

#[derive(Debug)]
struct Opened {
    schema: SchemaRef,
    names: Vec<String>,
    listing: Listing,
    /// Absent for photos.
    table: Option<Table>,
    reads: Reads,
}

/// How many reads a plan holds, and how many of them have reached the end.
#[derive(Debug, Default)]
struct Reads {
    planned: AtomicUsize,
    finished: AtomicUsize,
}

/// How much of a text format is read to find its types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    Sample,
    Whole,
}

impl Scan {
    /// The input's columns, then [`KEY`].
    pub(crate) fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0.schema)
    }

    /// The same, then [`PARTITION`] if the files are tables.
    pub(super) fn schema_with_partition(&self) -> SchemaRef {
        let partition = self.0.table.as_ref().map(|_| Arc::new(Field::new(PARTITION, DataType::UInt64, false)));
        Arc::new(Schema::new(Vec::from_iter(self.0.schema.fields().iter().cloned().chain(partition))))
    }

    /// The number of rows, if it is known without reading them.
    pub(crate) fn rows(&self) -> Option<u64> {
        self.range().map(|rows| rows.end - rows.start)
    }

    fn range(&self) -> Option<Range<u64>> {
        match &self.1 {
            Portion::All => {
                Some(0..self.0.table.as_ref().map_or(Some(self.0.listing.count), |table| table.survey.rows)?)
            }
            Portion::Rows(rows) => Some(rows.clone()),
            Portion::File(_) => None,
        }
    }

    /// The rows of the table's file with this index, with the keys and types that they have in the whole.
    pub(crate) fn file(&self, index: u64) -> Self {
        Self(Arc::clone(&self.0), Portion::File(index))
    }

    /// One of `count` even runs of consecutive rows, with the keys and types that they have in the whole.
    pub(crate) fn shard(&self, index: usize, count: usize) -> Result<Self> {
        match self.range() {
            Some(rows) if index < count => {
                Ok(Self(Arc::clone(&self.0), Portion::Rows(shard::bounds(&rows, index, count))))
            }
            Some(_) => Err(super::Error::Option(format!("there is no shard {index} among {count}"))),
            None => Err(super::Error::Option("this input cannot be sharded: its rows have not been counted".into())),
        }
    }

    /// Whether only the first rows were surveyed.
    pub(crate) fn is_sample(&self) -> bool {
        self.0.table.as_ref().is_some_and(|table| table.is_sample)
    }

    /// Whether the columns that are read have the types that a survey of every row gives. After a sample, that is
    /// known once each planned read has reached the end.
    pub(crate) fn is_settled(&self) -> bool {
        !self.is_sample() || self.0.reads.finished.load(SeqCst) >= self.0.reads.planned.load(SeqCst).max(1)
    }

    pub(super) fn plan_read(&self) {
        self.0.reads.planned.fetch_add(1, SeqCst);
    }

    /// The inputs, with each artifact's version and without any password.
    pub(crate) fn names(&self) -> &[String] {
        &self.0.names
    }

    /// The number of files that are read.
    pub(crate) fn files(&self) -> u64 {
        self.0.listing.count
    }

    /// Changes if the files do.
    pub(crate) fn fingerprint(&self) -> Result<u64> {
        self.0.listing.fingerprint(self.0.table.is_none())
    }

    /// How many files were passed over because they are hidden or of another kind.
    pub(crate) fn skipped_files(&self) -> u64 {
        self.0.listing.skipped
    }

    /// What the user should know about how the input was read, such as a title that was passed over.
    pub(crate) fn notes(&self) -> &[String] {
        self.0.table.as_ref().map_or(&[], |table| &table.survey.notes)
    }

    /// Whether `path` is one of the input's files, or a folder that holds one.
    pub(crate) fn reads(&self, path: &Path) -> bool {
        // Spares a look at each of a million photos when the output is an ordinary table.
        let cannot_be = self.0.table.is_none() && path.is_file() && !path.is_symlink() && !images::is_photo(path);
        !cannot_be && self.0.listing.touches(path)
    }

    /// The input for DataFusion: one partition in input order, in batches of about `batch_bytes`.
    pub(crate) fn table(&self, batch_bytes: usize) -> Arc<dyn TableProvider> {
        Arc::new(Provider { scan: self.clone(), batch_bytes })
    }

    /// Every row in input order, in batches of about `batch_bytes`. It blocks.
    pub(crate) fn batches(&self, batch_bytes: usize) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        self.read(self.schema(), batch_bytes, &Pruning::default())
    }

    /// The columns that the names of folders give, if a query's conditions can spare any reading.
    pub(super) fn prunes(&self) -> Option<&[Field]> {
        // A shard counts rows to find its own.
        self.0
            .table
            .as_ref()
            .filter(|table| table.prunes() && !matches!(self.1, Portion::Rows(_)))
            .map(|table| &*table.partitioned)
    }

    /// Reads only the columns that `schema` names.
    pub(super) fn read(&self, schema: SchemaRef, batch_bytes: usize, pruning: &Pruning) -> Batches {
        let read = |listing: &Listing, pruning: &Pruning| match &self.0.table {
            Some(table) => table.batches(listing, schema, batch_bytes, pruning),
            None => images::batches(listing, schema, batch_bytes),
        };
        match self.1.clone() {
            Portion::All
                if let Some(checked) =
                    self.0.table.as_ref().and_then(|it| it.check_sample(&self.0.listing, pruning)) =>
            {
                self.0.reads.finished.fetch_add(usize::from(checked.is_ok()), SeqCst);
                Box::new(flatten(checked.map(|()| read(&self.0.listing, pruning))))
            }
            Portion::All => {
                let opened = Arc::clone(&self.0);
                let end = std::iter::once_with(move || opened.reads.finished.fetch_add(1, SeqCst)).filter_map(|_| None);
                Box::new(read(&self.0.listing, pruning).chain(end))
            }
            Portion::Rows(rows) => {
                let start = self.0.table.as_ref().map_or(0, |table| table.start_for(rows.start));
                shard::only(
                    read(&self.0.listing, &Pruning::to_rows(rows.clone())),
                    rows.start - start..rows.end - start,
                )
            }
            Portion::File(index) => read(&self.0.listing.only(move |file| file.index == index), pruning),
        }
    }
}
