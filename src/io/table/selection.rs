//! Which files of an input are tables, and of which format.

use std::path::{Path, PathBuf};

use crate::io::format::{content_extension, is_gzip};
use crate::io::listing::{self, Found, Listing, Selection};
use crate::io::store::shown;
use crate::io::{Error, Format, Result, manifest};

pub(in crate::io) struct Tables {
    /// What the user asked for.
    given: Option<Format>,
    /// The first file that was taken.
    first: Option<(PathBuf, Format)>,
}

impl Tables {
    pub(super) fn list(inputs: &[String], given: Option<Format>) -> Result<(Listing, Format)> {
        let mut tables = Self { given, first: None };
        let listing = Listing::take(inputs, &mut tables)?;
        let (_, format) = tables.first.expect("a listing has at least one file");
        Ok((listing, format))
    }

    /// Whether a listing of `input` would take the file at `path`.
    pub(in crate::io) fn would_take(input: &str, given: Option<Format>, path: &Path) -> bool {
        let tables = Self { given, first: None };
        listing::finds(input, path).is_some_and(|found| matches!(tables.format_of(path, found), Ok(Some(_))))
    }

    fn format_of(&self, path: &Path, found: Found) -> Result<Option<Format>> {
        let extension = content_extension(path);
        let loose = Format::of_loose_extension(&extension);
        match (found, self.given) {
            // Excel keeps a `~$book.xlsx` beside a workbook that is open.
            _ if loose == Some(Format::Xlsx)
                && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"~$")) =>
            {
                Ok(None)
            }
            (Found::Browsing, None) => Ok(Format::of_extension(&extension)),
            (Found::Browsing, Some(given)) => Ok(self.given.filter(|_| match given {
                // Spark and Hadoop write `part-00000.json` and `part-00000`, beside a `_SUCCESS`.
                _ if extension.is_empty() => {
                    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"part-"))
                }
                Format::JsonLines | Format::Xlsx => loose == Some(given),
                _ => Format::of_extension(&extension) == Some(given),
            })),
            (Found::Named, _) if matches!(extension.as_str(), "xls" | "xlsb" | "ods") => {
                Err(Error::invalid(path, format!(".{extension} files are not supported. Save it as .xlsx or CSV.")))
            }
            (Found::Named, given) => given.or(loose).map(Some).ok_or_else(|| {
                Error::invalid(
                    path,
                    "its name does not tell its format. Give --format csv, parquet, jsonl, arrow or xlsx.",
                )
            }),
        }
    }
}

impl Selection for Tables {
    fn describe(&self) -> String {
        match self.given {
            Some(format) => format!("{format} files"),
            None => "tables (.csv, .tsv, .parquet, .jsonl or .arrow)".into(),
        }
    }

    fn wants(&mut self, path: &Path, found: Found) -> Result<bool> {
        if path.file_name().is_some_and(manifest::is_manifest) {
            return Ok(false);
        }
        let Some(format) = self.format_of(path, found)? else { return Ok(false) };
        if is_gzip(path) && matches!(format, Format::Parquet | Format::Arrow | Format::Xlsx) {
            return Err(Error::invalid(path, format!("a {format} file cannot be read through gzip. Unpack it first.")));
        }
        let (first, first_format) = self.first.get_or_insert_with(|| (path.into(), format));
        if format != *first_format {
            let reason = format!(
                "this is {format}, but {} is {first_format}. Choose one kind with a glob or with --format.",
                shown(first)
            );
            return Err(Error::invalid(path, reason));
        }
        Ok(true)
    }

    fn follows_manifests(&self) -> bool {
        true
    }
}
