//! The options for what cannot be guessed from a text table.

use std::fmt;
use std::str::FromStr;

use chrono::format::StrftimeItems;
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use super::{Error, Result};

/// How to read CSV. Whatever is left at its default is worked out from each file.
///
/// `encoding`, `date_format` and `day_first` apply to JSON Lines too, and `column_types`, `include_paths` and
/// `shuffle_seed` to every format.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CsvOptions {
    /// The ASCII character between cells.
    pub delimiter: Option<char>,
    /// The decimal mark: `.` or `,`.
    pub decimal: Option<char>,
    /// The encoding of a file that is not UTF-8 and has no byte order mark, such as `windows-1252`.
    pub encoding: Option<String>,
    /// Whether the first row holds the column names.
    pub header: Option<bool>,
    /// Names for the columns, in place of the header's.
    pub names: Vec<String>,
    /// Lines to pass over at the top of each file.
    pub skip_rows: usize,
    /// Types for the named columns.
    pub column_types: Vec<(String, ColumnType)>,
    /// A `strftime` pattern for dates that are spelled in an unusual way.
    pub date_format: Option<String>,
    /// Whether `01/02/2024` is in February.
    pub day_first: Option<bool>,
    /// Cells that mean "missing" in every column.
    pub null_values: Vec<String>,
    /// Adds the column `path`, with the file that each row came from.
    pub include_paths: bool,
    /// The name of the sheet to read from a workbook. By default, the first that is visible.
    pub sheet: Option<String>,
    /// Reads the files in a random order that depends only on this and on their names.
    pub shuffle_seed: Option<u64>,
}

/// A journal in the cache is named after this text, so a new option shows only where it is set.
impl fmt::Debug for CsvOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("CsvOptions");
        shown
            .field("delimiter", &self.delimiter)
            .field("decimal", &self.decimal)
            .field("encoding", &self.encoding)
            .field("header", &self.header)
            .field("names", &self.names)
            .field("skip_rows", &self.skip_rows)
            .field("column_types", &self.column_types)
            .field("date_format", &self.date_format)
            .field("day_first", &self.day_first)
            .field("null_values", &self.null_values);
        if self.include_paths {
            shown.field("include_paths", &true);
        }
        if let Some(sheet) = &self.sheet {
            shown.field("sheet", sheet);
        }
        if let Some(seed) = &self.shuffle_seed {
            shown.field("shuffle_seed", seed);
        }
        shown.finish()
    }
}

impl CsvOptions {
    pub(super) fn check(&self) -> Result<()> {
        let refuse = |reason: String| Err(Error::Option(reason));
        if let Some(delimiter) = self.delimiter.filter(|c| !c.is_ascii() || matches!(c, '"' | '\r' | '\n')) {
            return refuse(format!(
                "--delimiter {delimiter:?}: choose an ASCII character other than a quote or a line break"
            ));
        }
        if let Some(mark) = self.decimal.filter(|c| !matches!(c, '.' | ',')) {
            return refuse(format!("--decimal {mark:?}: choose '.' or ','"));
        }
        if let Some(format) = self.date_format.as_ref().filter(|format| StrftimeItems::new(format).parse().is_err()) {
            return refuse(format!("--date-format {format:?} is not a strftime pattern such as \"%d/%m/%y %H:%M\""));
        }
        self.transcoding().map(drop)
    }

    /// The encoding to convert from, if it is not UTF-8.
    pub(super) fn transcoding(&self) -> Result<Option<&'static Encoding>> {
        let Some(label) = &self.encoding else { return Ok(None) };
        match Encoding::for_label_no_replacement(label.replace("latin-", "latin").as_bytes()) {
            Some(encoding) => Ok(Some(encoding).filter(|&encoding| encoding != encoding_rs::UTF_8)),
            None => Err(Error::Option(format!(
                "--encoding {label:?} is not known; some that are: windows-1252, latin1, utf-16le, shift_jis, gbk"
            ))),
        }
    }

    pub(super) fn column_type(&self, column: &str) -> Option<ColumnType> {
        self.column_types.iter().rev().find(|(name, _)| name == column).map(|&(_, kind)| kind)
    }
}

/// A type that the user can give a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    /// The cells as they are written.
    Text,
    /// 64-bit whole numbers.
    Int,
    /// 64-bit floating point.
    Float,
    /// `true` or `false`.
    Bool,
    /// A day.
    Date,
    /// A day and a time.
    Timestamp,
}

impl FromStr for ColumnType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "text" | "string" | "str" => Ok(Self::Text),
            "int" | "integer" | "int64" => Ok(Self::Int),
            "float" | "double" | "float64" => Ok(Self::Float),
            "bool" | "boolean" => Ok(Self::Bool),
            "date" => Ok(Self::Date),
            "timestamp" | "datetime" => Ok(Self::Timestamp),
            _ => Err(format!("unknown type {name:?}; choose text, int, float, bool, date or timestamp")),
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "text",
            Self::Int => "int",
            Self::Float => "float",
            Self::Bool => "bool",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
        })
    }
}
