//! The record of which files in a folder were written under a pattern such as `day-*.csv`.
//!
//! Their names are the user's, so only this hidden record tells them from other files. They are renamed into place one
//! by one, and meanwhile a second record marks them as unsettled, so that forebay never reads a mixture of two runs.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::output::OutputFile;
use super::store::{Storage, unless_absent};
use super::{Error, Result};

/// Starts the names of the records, and of the files until they are renamed.
pub(super) const RECORD_PREFIX: &str = ".forebay-files-";

const UNSETTLED: &str = "unsettled";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    names: BTreeSet<String>,
}

/// The name that all the hidden files of `pattern` start with.
pub(super) fn stem(pattern: &str) -> String {
    format!("{RECORD_PREFIX}{:016x}", xxh3_64(pattern.as_bytes()))
}

/// The record of the files that are complete, and of those that are being replaced.
pub(super) fn records(folder: &Path, pattern: &str) -> [PathBuf; 2] {
    ["json", UNSETTLED].map(|extension| folder.join(format!("{}.{extension}", stem(pattern))))
}

pub(super) fn is_record(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(RECORD_PREFIX.as_bytes())
}

/// The names in a record, and none if it is absent.
pub(super) fn read(storage: &Storage, record: &Path) -> io::Result<BTreeSet<String>> {
    let Some(bytes) = unless_absent(storage.read(record))? else { return Ok(BTreeSet::new()) };
    match serde_json::from_slice(&bytes) {
        Ok(Record { version: VERSION, names }) => Ok(names),
        _ => Err(io::Error::other(format!("{} is damaged, or from a newer forebay", record.display()))),
    }
}

pub(super) fn write(storage: &Storage, record: &Path, names: BTreeSet<String>) -> io::Result<()> {
    OutputFile::replace(storage, record, &serde_json::to_vec_pretty(&Record { version: VERSION, names })?)
}

/// The files that `record` marks as unsettled, if it is of that kind.
pub(super) fn unsettled(storage: &Storage, record: &Path) -> Result<BTreeSet<String>> {
    match record.extension().is_some_and(|extension| extension == UNSETTLED) {
        true => read(storage, record).map_err(Error::reading(record)),
        false => Ok(BTreeSet::new()),
    }
}

pub(super) fn half_replaced(file: &Path) -> Error {
    Error::invalid(
        file,
        "it is one of several files that a job began to put in place and has not finished. Run that job again.",
    )
}
