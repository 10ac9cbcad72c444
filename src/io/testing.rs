//! Helpers for tests that make files and read them back.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, cast::AsArray};
use arrow::compute::concat_batches;
use arrow::datatypes::UInt64Type;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use tempfile::TempDir;

use super::{CsvOptions, KEY, Output, Result, Scan, Source};

/// The first rows of the transactions example.
pub(crate) const TRANSACTIONS: &str = include_str!("testdata/transactions.csv");

pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.0.path().display())
    }

    /// Writes a file, and the folders that lead to it.
    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Writes a table in the format of the name's extension.
    pub(crate) fn save(&self, name: &str, rows: &RecordBatch) -> String {
        let path = self.path(name);
        let mut writer =
            Output::prepare(&path, &Default::default(), true, &|_| false).unwrap().writer(rows.schema()).unwrap();
        writer.write(rows).unwrap();
        writer.commit().unwrap();
        path
    }

    /// The names in a subfolder, hidden ones too, sorted.
    pub(crate) fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

pub(crate) fn rows_of<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true))).unwrap()
}

pub(crate) fn array(array: impl arrow::array::Array + 'static) -> ArrayRef {
    Arc::new(array)
}

pub(crate) fn open_with(inputs: &[&str], csv: CsvOptions) -> Result<Scan> {
    Source::Table { inputs: inputs.iter().map(|&input| input.into()).collect(), format: None, csv }.open()
}

pub(crate) fn open(input: &str) -> Result<Scan> {
    open_with(&[input], CsvOptions::default())
}

/// All of an input.
pub(crate) struct Contents {
    /// Without the keys.
    pub(crate) rows: RecordBatch,
    pub(crate) keys: Vec<u64>,
}

impl Contents {
    pub(crate) fn of(scan: &Scan) -> Self {
        Self::in_batches_of(scan, 1 << 20)
    }

    pub(crate) fn in_batches_of(scan: &Scan, batch_bytes: usize) -> Self {
        let batches: Vec<_> = scan.batches(batch_bytes).map(Result::unwrap).collect();
        let mut rows = concat_batches(&scan.schema(), &batches).unwrap();
        assert_eq!(scan.rows(), Some(rows.num_rows() as u64));
        let keys = rows.remove_column(rows.schema().index_of(KEY).unwrap());
        Self { rows, keys: keys.as_primitive::<UInt64Type>().values().to_vec() }
    }

    /// The column's cells as Arrow shows them, with `∅` for null.
    pub(crate) fn cells(&self, column: &str) -> Vec<String> {
        let array = self.rows.column_by_name(column).unwrap_or_else(|| panic!("no {column} in {:?}", self.lines()));
        let cells = ArrayFormatter::try_new(array, &FormatOptions::new().with_null("∅")).unwrap();
        (0..array.len()).map(|row| cells.value(row).to_string()).collect()
    }

    /// A line for each column: `name Type: cell|cell`.
    pub(crate) fn lines(&self) -> Vec<String> {
        let fields = self.rows.schema_ref().fields().iter();
        fields
            .map(|field| format!("{} {}: {}", field.name(), field.data_type(), self.cells(field.name()).join("|")))
            .collect()
    }
}

/// Checks that `result` is an error whose message has all of `parts`.
#[track_caller]
pub(crate) fn assert_refused<T, E: std::fmt::Display>(result: Result<T, E>, parts: &[&str]) {
    let Err(error) = result else { panic!("no error, though {parts:?} was expected") };
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} is not in: {message}");
}
