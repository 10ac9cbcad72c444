//! The table formats, and which one a file's name stands for.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::store::without_query;

/// A file format for tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// Delimited text.
    Csv,
    /// Apache Parquet.
    Parquet,
    /// One JSON object a line.
    JsonLines,
    /// Arrow IPC, as a file (Feather) or a stream.
    Arrow,
    /// One sheet of an Excel workbook.
    Xlsx,
}

impl Format {
    /// The format of an extension that is only ever used for tables.
    pub(super) fn of_extension(extension: &str) -> Option<Self> {
        match extension {
            "csv" | "tsv" => Some(Self::Csv),
            "parquet" | "pq" => Some(Self::Parquet),
            "jsonl" | "ndjson" => Some(Self::JsonLines),
            "arrow" | "feather" => Some(Self::Arrow),
            _ => None,
        }
    }

    /// The extension of the files that are written.
    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::Parquet => "parquet",
            Self::JsonLines => "jsonl",
            Self::Arrow => "arrow",
            Self::Xlsx => "xlsx",
        }
    }

    /// Also takes extensions such as `txt`, which mean a table only when the user points at the file.
    pub(super) fn of_loose_extension(extension: &str) -> Option<Self> {
        match extension {
            "txt" | "tab" | "dat" | "psv" => Some(Self::Csv),
            "json" => Some(Self::JsonLines),
            "xlsx" | "xlsm" => Some(Self::Xlsx),
            _ => Self::of_extension(extension),
        }
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::of_loose_extension(&name.to_ascii_lowercase())
            .ok_or_else(|| format!("unknown format {name:?}; choose csv, parquet, jsonl, arrow or xlsx"))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Csv => "CSV",
            Self::Parquet => "Parquet",
            Self::JsonLines => "JSON Lines",
            Self::Arrow => "Arrow",
            Self::Xlsx => "Excel",
        })
    }
}

/// A file's extension in lower case, or nothing if it has none.
pub(super) fn extension(path: &Path) -> String {
    without_query(path).extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

pub(super) fn is_gzip(path: &Path) -> bool {
    extension(path) == "gz"
}

/// The extension of what the file holds: `csv` for both `a.csv` and `a.csv.gz`.
pub(super) fn content_extension(path: &Path) -> String {
    if is_gzip(path) { extension(&without_query(path).with_extension("")) } else { extension(path) }
}
