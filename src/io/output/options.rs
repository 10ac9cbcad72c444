//! How an output is laid out and encoded, from its name and the user's options.

use std::path::Path;
use std::str::FromStr;

use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};

use crate::io::format::{content_extension, extension, is_gzip};
use crate::io::{Error, Format, Result, Shard, hive};

/// How to write a table. Whatever is left at its default follows from the output's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WriteOptions {
    /// By default, that of the extension, and Parquet for a folder. With this, a name that has no table's extension
    /// is a folder.
    pub format: Option<Format>,
    /// For Parquet. By default Snappy, which is left off lists of floats since it does not shrink them.
    pub compression: Option<Compression>,
    /// The rows in each row group of Parquet. By default, a group ends at about 16 MiB or 131,072 rows.
    pub row_group_size: Option<usize>,
    /// Columns whose values name the subfolders of a folder, as `state=Texas`.
    pub partition_by: Vec<String>,
    /// For each partition in turn, what replaces the `*` in a name such as `out/day-*.csv`. By default, its number.
    pub file_names: Vec<String>,
    /// Computes and writes only this shard of the rows, into a folder that the other shards write too.
    pub shard: Option<Shard>,
}

/// A codec for Parquet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    /// The pages as they are.
    None,
    /// Quick, and read by everything.
    Snappy,
    /// Small and slow.
    Gzip,
    /// Smaller and slower.
    Brotli,
    /// About as small as gzip, and nearly as quick as Snappy.
    Zstd,
}

impl FromStr for Compression {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        serde_json::from_value(name.to_ascii_lowercase().into())
            .map_err(|_| format!("unknown compression {name:?}; choose none, snappy, gzip, brotli or zstd"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    Stdout,
    File,
    Folder,
    /// A file for each partition.
    Numbered,
}

/// What turns rows into a file's bytes.
#[derive(Clone, Copy, Debug)]
pub(in crate::io) struct Encoding {
    pub(in crate::io) format: Format,
    pub(in crate::io) gzip: bool,
    pub(in crate::io) compression: Option<Compression>,
    pub(in crate::io) row_group_size: Option<usize>,
}

impl From<Format> for Encoding {
    fn from(format: Format) -> Self {
        Self { format, gzip: false, compression: None, row_group_size: None }
    }
}

impl WriteOptions {
    /// Whether `target` stands for a file for each partition.
    pub(crate) fn is_numbered(&self, target: &str) -> Result<bool> {
        Ok(self.settle(target)?.0 == Layout::Numbered)
    }

    /// Refuses options that do not suit the rows, whose number of partitions may be known.
    pub(crate) fn check_columns(&self, rows: &Schema, partitions: Option<usize>) -> Result<()> {
        let names = self.file_names.len();
        if let Some(count) = partitions.filter(|&count| names > 0 && count > names) {
            return Err(Error::Option(format!("there are {count} partitions, but names for only {names} files")));
        }
        hive::key_columns(rows, &self.partition_by).map(drop)
    }

    /// Refuses options that do not suit the name or each other. It looks at no storage but for a local folder.
    pub(super) fn settle(&self, target: &str) -> Result<(Layout, Encoding)> {
        let (layout, format) = self.layout(target).map_err(|reason| Error::invalid(target, reason))?;
        let gzip = layout != Layout::Folder && is_gzip(target.as_ref());
        let reason = if gzip && !matches!(format, Format::Csv | Format::JsonLines) {
            format!("only CSV and JSON Lines can be written through gzip, and this is {format}")
        } else if format != Format::Parquet && (self.compression.is_some() || self.row_group_size.is_some()) {
            format!(
                "--compression and --row-group-size are for Parquet, and this is {format}. A name such as out.csv.gz compresses text."
            )
        } else if self.row_group_size == Some(0) {
            "--row-group-size must be at least 1".into()
        } else if layout != Layout::Folder && !self.partition_by.is_empty() {
            "--partition-by writes a folder. Name one, as in -o out/.".into()
        } else if layout != Layout::Folder && self.shard.is_some() {
            "--shard writes into a folder, beside the other shards. Name one, as in -o out/.".into()
        } else if layout != Layout::Numbered && !self.file_names.is_empty() {
            "names for the files need a * in the output's name, as in out/*.csv".into()
        } else if layout == Layout::Folder && format == Format::Xlsx {
            "a workbook is one file. End its name in .xlsx.".into()
        } else {
            let Self { compression, row_group_size, .. } = *self;
            return Ok((layout, Encoding { format, gzip, compression, row_group_size }));
        };
        Err(Error::invalid(target, reason))
    }

    fn layout(&self, target: &str) -> Result<(Layout, Format), String> {
        const CHOICES: &str = "End its name in .parquet, .csv, .jsonl, .arrow or .xlsx, or in / for a folder of parts.";
        if target == "-" {
            return Ok((Layout::Stdout, self.format.unwrap_or(Format::Csv)));
        }
        if target.ends_with('/') {
            return Ok((Layout::Folder, self.format.unwrap_or(Format::Parquet)));
        }
        let (path, name) = (Path::new(target), target.rsplit('/').next().unwrap_or(target));
        let (outer, inner) = (extension(path), content_extension(path));
        let unwritable = matches!(&*inner, "tsv" | "tab" | "psv" | "xlsm" | "xls" | "zip" | "zst" | "bz2" | "xz");
        let named = Format::of_extension(&inner).or(Some(Format::Xlsx).filter(|_| inner == "xlsx"));
        let is_file = outer == "gz" || Format::of_loose_extension(&inner).is_some();
        let wants_folder = !self.partition_by.is_empty() || (self.format.is_some() && !is_file && !unwritable);
        match (named, self.format) {
            (Some(named), Some(given)) if named != given => {
                Err(format!("its name says {named}, but the format is {given}"))
            }
            _ if name.matches('*').count() > 1 => Err("its name can have only one *".into()),
            _ if wants_folder && !name.contains('*') => {
                Ok((Layout::Folder, named.or(self.format).unwrap_or(Format::Parquet)))
            }
            _ if path.is_dir() => Err("it is a folder. End its name in / to write parts into it.".into()),
            _ if path.exists() && !path.is_file() => {
                Err("it is a pipe or device. Leave out -o to write to standard output.".into())
            }
            (Some(format), _) | (_, Some(format)) if !unwritable => {
                Ok((if name.contains('*') { Layout::Numbered } else { Layout::File }, format))
            }
            _ if inner.is_empty() => Err(format!("its name does not tell a format. {CHOICES}")),
            _ => Err(format!("writing .{inner} files is not supported. {CHOICES}")),
        }
    }
}
