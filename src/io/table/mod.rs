//! Many files of one format as one table.
//!
//! A format's reader surveys the files, then yields each one's rows with whichever of the wanted columns it has.
//! Here they are matched to the table's columns by name, and given their keys.

mod columns;
mod selection;
#[cfg(test)]
mod tests;

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray, UInt64Array, new_null_array};
use arrow::datatypes::{DataType, Field, Int32Type, SchemaRef};

pub(super) use self::columns::{Names, StoredColumns, with_given_type};
pub(super) use self::selection::Tables;
use super::listing::{InputFile, Listing};
use super::prune::Pruning;
use super::source::{Batches, Depth};
use super::{
    CsvOptions, Error, Format, HIDDEN, KEY, PARTITION, Result, csv, hive, ipc, jsonl, packed_batch, parquet, store,
    xlsx,
};

/// The column that `include_paths` adds.
const PATH: &str = "path";

/// Consecutive rows of one file.
pub(super) type Piece = (Arc<InputFile>, RecordBatch);

/// The pieces of a table, in order.
pub(super) type Pieces = Box<dyn Iterator<Item = Result<Piece>>>;

/// Reads files that have been surveyed.
pub(super) trait Reader: Debug + Send + Sync {
    /// The rows of every file in order, with those columns of `wanted` that the file has.
    fn read(&self, listing: &Listing, wanted: SchemaRef, batch_bytes: usize) -> Pieces;

    /// Whether it can pass over rows that a query rules out.
    fn prunes(&self) -> bool {
        false
    }

    /// Where its rows begin if those before `row` are pruned.
    fn start_for(&self, _row: u64) -> u64 {
        0
    }

    /// The rows, but for any that it can tell `pruning` rules out.
    fn read_pruned(&self, listing: &Listing, wanted: SchemaRef, batch_bytes: usize, _pruning: &Pruning) -> Pieces {
        self.read(listing, wanted, batch_bytes)
    }
}

/// What a look at all the files found.
#[derive(Debug)]
pub(super) struct Survey {
    pub(super) fields: Vec<Field>,
    pub(super) rows: Option<u64>,
    pub(super) notes: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Table {
    pub(super) survey: Survey,
    /// Those of the survey's columns that the names of folders give.
    pub(super) partitioned: Vec<Field>,
    reader: Box<dyn Reader>,
    /// Whether the survey saw only the first rows.
    pub(super) is_sample: bool,
    /// If it saw only the first and the last file, the options for a survey of others.
    unsurveyed: Option<CsvOptions>,
    includes_paths: bool,
}

impl Table {
    pub(super) fn open(
        inputs: &[String],
        format: Option<Format>,
        options: &CsvOptions,
        depth: Depth,
    ) -> Result<(Listing, Self)> {
        options.check()?;
        let (mut listing, format) = Tables::list(inputs, format)?;
        if options.sheet.is_some() && format != Format::Xlsx {
            return Err(Error::Option(format!("--sheet is for Excel workbooks, and the input is {format}")));
        }
        if let Some(seed) = options.shuffle_seed {
            listing.shuffle(seed)?;
        }
        listing.substitute(store::is_web, |file, copy| store::download(&file.path, copy))?;
        // The files that a condition rules out are not read, so their rows would never be checked against a sample.
        let may_sample = depth == Depth::Sample && !listing.has_partitions;
        let samples_files =
            depth == Depth::Sample && listing.has_partitions && format == Format::Parquet && listing.count > 2;
        let (mut survey, reader) = match format {
            Format::Csv if may_sample => csv::sample(&listing, options)?,
            Format::Csv => csv::survey(&listing, options)?,
            Format::JsonLines => jsonl::survey(&listing, options)?,
            Format::Parquet if samples_files => {
                let last = listing.count - 1;
                let (survey, reader) =
                    parquet::survey(&listing.only(move |file| [0, last].contains(&file.index)), options)?;
                (Survey { rows: None, ..survey }, reader)
            }
            Format::Parquet => parquet::survey(&listing, options)?,
            Format::Arrow => ipc::survey(&listing, options)?,
            Format::Xlsx => xlsx::survey(&mut listing, options)?,
        };
        let partitioned = hive::survey(&listing, &survey.fields, options)?;
        survey.fields.extend(partitioned.iter().cloned());

        let refuse = |reason: String| Err(Error::invalid(inputs.join(", "), reason));
        let names: Vec<_> = survey.fields.iter().map(|field| field.name().as_str()).collect();
        if names.is_empty() {
            return refuse("it is empty: there are no columns and no rows".into());
        }
        if let Some(name) = names.iter().find(|name| name.starts_with(HIDDEN)) {
            return refuse(format!("names that start with {HIDDEN} are reserved. Rename the column {name:?}."));
        }
        if let Some((name, _)) = options.column_types.iter().find(|(name, _)| !names.contains(&name.as_str())) {
            return refuse(format!("no column {name:?}; found {}", names.join(", ")));
        }
        if options.include_paths {
            if names.contains(&PATH) {
                return refuse(format!("it has a column {PATH:?} already, so --include-paths cannot add one"));
            }
            survey.fields.push(Field::new(PATH, DataType::Utf8, false));
        }
        let (is_sample, unsurveyed) = (survey.rows.is_none(), samples_files.then(|| options.clone()));
        Ok((
            listing,
            Self { survey, partitioned, reader, is_sample, unsurveyed, includes_paths: options.include_paths },
        ))
    }

    /// JSON Lines files as one column of unparsed lines.
    pub(super) fn open_lines(
        inputs: &[String],
        encoding: Option<String>,
        see: &mut dyn FnMut(&str),
    ) -> Result<(Listing, Self)> {
        let (mut listing, _) = Tables::list(inputs, Some(Format::JsonLines))?;
        listing.substitute(store::is_web, |file, copy| store::download(&file.path, copy))?;
        let (survey, reader) = jsonl::survey_lines(&listing, &CsvOptions { encoding, ..CsvOptions::default() }, see)?;
        Ok((
            listing,
            Self { survey, partitioned: Vec::new(), reader, is_sample: false, unsurveyed: None, includes_paths: false },
        ))
    }

    /// Where its rows begin if those before `row` are pruned.
    pub(super) fn start_for(&self, row: u64) -> u64 {
        self.reader.start_for(row)
    }

    /// If the survey saw only two files, checks that it holds for all those that `pruning` leaves in. So a folder that
    /// a query rules out is never opened.
    pub(super) fn check_sample(&self, listing: &Listing, pruning: &Pruning) -> Option<Result<()>> {
        let found = parquet::survey(&pruning.files(listing), self.unsurveyed.as_ref()?);
        let is_known = |field: &Field| self.survey.fields.contains(field) && !self.partitioned.contains(field);
        Some(found.and_then(|(found, _)| match found.fields.iter().all(is_known) {
            true => Ok(()),
            false => Err(Error::Option("the files do not all have the columns of the first and the last".into())),
        }))
    }

    /// Whether a query's conditions can spare it any reading.
    pub(super) fn prunes(&self) -> bool {
        self.reader.prunes() || !self.partitioned.is_empty()
    }

    pub(super) fn batches(
        &self,
        listing: &Listing,
        schema: SchemaRef,
        batch_bytes: usize,
        pruning: &Pruning,
    ) -> Batches {
        let mut current: Option<(Arc<InputFile>, u64)> = None;
        let pieces = self.reader.read_pruned(&pruning.files(listing), Arc::clone(&schema), batch_bytes, pruning);
        let partitioned = self.partitioned.clone();
        let includes_paths = self.includes_paths;
        let leaves_text_packed = pruning.leaves_text_packed;
        let is_packed = move |column: &ArrayRef, field: &Field| {
            let texts = column.as_dictionary_opt::<Int32Type>().map(|packed| packed.values().data_type());
            leaves_text_packed && field.data_type().is_string() && texts == Some(field.data_type())
        };
        let has_rows = |piece: &Result<Piece>| !matches!(piece, Ok((_, rows)) if rows.num_rows() == 0);
        Box::new(pieces.filter(has_rows).map(move |piece| {
            let (file, rows) = piece?;
            current.take_if(|(last, _)| !Arc::ptr_eq(last, &file));
            let (_, position) = current.get_or_insert_with(|| (Arc::clone(&file), file.first_row));
            let positions = *position..*position + rows.num_rows() as u64;
            *position = positions.end;

            let columns = schema.fields().iter().map(|field| match rows.column_by_name(field.name()) {
                Some(column) if is_packed(column, field) => Ok(Arc::clone(column)),
                Some(column) => columns::convert(column, field).map_err(|reason| Error::invalid(&file.path, reason)),
                None if field.name() == KEY => {
                    Ok(Arc::new(UInt64Array::from_iter_values(positions.clone().map(|row| file.key(row)))) as ArrayRef)
                }
                None if field.name() == PARTITION => {
                    Ok(Arc::new(UInt64Array::from_value(file.index, rows.num_rows())) as ArrayRef)
                }
                None if includes_paths && field.name() == PATH => {
                    Ok(Arc::new(StringArray::new_repeated(&*file.path.to_string_lossy(), rows.num_rows())) as ArrayRef)
                }
                None if partitioned.iter().any(|known| known.name() == field.name()) => {
                    hive::column(&file, field, rows.num_rows())
                }
                None => Ok(new_null_array(field.data_type(), rows.num_rows())),
            });
            Ok(packed_batch(&schema, columns.collect::<Result<_>>()?, rows.num_rows()))
        }))
    }
}

/// A batch of columns that were built for `schema`. It keeps its row count even with no columns.
pub(super) fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> RecordBatch {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options).expect("the columns fit the schema")
}

/// Opens each file in turn and yields its items. A file that cannot be opened yields its error.
pub(super) fn each_file<T, I: Iterator<Item = Result<T>>, F: FnMut(Arc<InputFile>) -> Result<I>>(
    listing: &Listing,
    mut open: F,
) -> impl Iterator<Item = Result<T>> + use<T, I, F> {
    listing.files_to_read(0).flat_map(move |file| flatten(file.and_then(|file| open(Arc::new(file)))))
}

/// The items, or the error that came in their place.
pub(super) fn flatten<T>(items: Result<impl Iterator<Item = Result<T>>>) -> impl Iterator<Item = Result<T>> {
    let (items, error) = match items {
        Ok(items) => (Some(items), None),
        Err(error) => (None, Some(Err(error))),
    };
    items.into_iter().flatten().chain(error)
}
