//! Keeps finished answers on disk, so that the same job run again does only what is left.
//!
//! A journal is a folder of segments. Each run appends to a new segment of its own and only reads the others,
//! with plain reads and writes and no locks, so it is safe on a network file system, after a kill at any moment
//! and with two jobs at once. A segment's name starts with a hash of the model's fingerprint; an entry is a
//! hash of a row's identity, and the answer. See [`block`] for the bytes.
//!
//! Another job that aims at the same output removes the journal when it finishes, so any file may go at any moment.

mod block;
mod index;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_128;

pub(crate) use self::reader::Reader;
pub(crate) use self::writer::Writer;
use crate::engine::unless_absent;
use crate::{Error, Result};

const SUFFIX: &str = ".segment";

/// Opens the entries in `folder` that were made under `fingerprint`. Their index goes in `temporary`, as a file
/// with no name. The folder is created with the first new entry; its parent must exist.
///
/// `subset` names the rows of a run that does not take them all. Any run reuses its entries.
pub(crate) fn open(
    folder: &Path,
    fingerprint: &str,
    subset: Option<u64>,
    temporary: &Path,
) -> Result<(Reader, Writer)> {
    let prefix = format!("{:032x}-", xxh3_128(fingerprint.as_bytes()));
    let reader = Reader::open(segments(folder, &prefix).map_err(fault(folder))?, temporary)?;
    Ok((reader, Writer::new(folder.into(), prefix + &mark(subset))))
}

/// A journal that has nothing and keeps nothing.
pub(crate) fn none() -> Result<(Reader, Writer)> {
    Ok((Reader::open(Vec::new(), Path::new(""))?, Writer::new(PathBuf::new(), String::new())))
}

fn mark(subset: Option<u64>) -> String {
    subset.map_or(String::new(), |subset| format!("of{subset:016x}-"))
}

/// Deletes every segment, and the folder unless something else is in it. A run over a `subset` deletes only those of
/// that subset, so a trial of a few rows spares the work of the whole job.
pub(crate) fn remove(folder: &Path, subset: Option<u64>) -> Result<()> {
    let is_done =
        |segment: &PathBuf| segment.file_name().is_some_and(|name| name.to_string_lossy().contains(&mark(subset)));
    for segment in segments(folder, "").map_err(fault(folder))?.into_iter().filter(is_done) {
        unless_absent(fs::remove_file(&segment)).map_err(fault(&segment))?;
    }
    match unless_absent(fs::remove_dir(folder)) {
        Err(error) if error.kind() != ErrorKind::DirectoryNotEmpty => Err(fault(folder)(error)),
        _ => Ok(()),
    }
}

fn segments(folder: &Path, prefix: &str) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in unless_absent(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(|name| name.starts_with(prefix) && name.ends_with(SUFFIX)) {
            paths.push(entry.path());
        }
    }
    Ok(paths)
}

pub(crate) fn fault(path: &Path) -> impl FnOnce(io::Error) -> Error + '_ {
    move |source| Error::Journal { path: path.into(), source }
}
