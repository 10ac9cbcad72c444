//! From the files, folders and globs that the user names to the list of files to read.
//!
//! Inputs keep the order they were given in, and the files below each are sorted by the bytes of their paths. The
//! list is taken once, so files that appear later are not read. It is spooled, so memory does not grow with it.

mod pattern;
mod spool;
#[cfg(test)]
mod tests;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use self::pattern::{Pattern, Progress};
use self::spool::{Sorter, Spool};
use super::format::refuse_url;
use super::manifest::{self, Manifest};
use super::{Error, Result};

/// How many names of one folder are sorted in memory at a time.
const SORT_RUN: usize = 1 << 15;

/// How the listing came to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Found {
    /// The user gave its path, or a glob that ends in its extension.
    Named,
    /// It lies in a folder, or matches a glob such as `*`.
    Browsing,
}

/// What a listing is of.
pub(super) trait Selection {
    /// Completes "found no …".
    fn describe(&self) -> String;

    /// Whether to read the file. One that is not wanted is counted as skipped.
    fn wants(&mut self, path: &Path, found: Found) -> Result<bool>;

    /// Whether a folder of parts is read through its manifest.
    fn follows_manifests(&self) -> bool;
}

/// One file to read.
#[derive(Clone, Debug)]
pub(super) struct InputFile {
    /// Starts as the user wrote it.
    pub(super) path: PathBuf,
    /// A hash of the path below the folder that holds all the inputs.
    pub(super) id: u64,
    /// Its place in the listing, from zero.
    pub(super) index: u64,
}

impl InputFile {
    /// The key of the row at `position` in this file.
    pub(super) fn key(&self, position: u64) -> u64 {
        xxh3_64_with_seed(&position.to_le_bytes(), self.id)
    }
}

/// The files of an input. There is at least one.
#[derive(Debug, Default)]
pub(super) struct Listing {
    /// Two records a file: its path, then its name within the input.
    spool: Spool,
    pub(super) count: u64,
    /// Files that were passed over. A hidden folder counts as one.
    pub(super) skipped: u64,
}

impl Listing {
    pub(super) fn take(inputs: &[String], selection: &mut dyn Selection) -> Result<Self> {
        let roots = inputs.iter().map(|input| Root::new(input)).collect::<Result<Vec<_>>>()?;
        let first = roots.first().ok_or_else(|| Error::Option("name at least one file, folder or glob".into()))?;
        let holds_all = |folder: &&Path| roots.iter().all(|root| root.folder().starts_with(folder));
        let common = first.folder().ancestors().find(holds_all).unwrap_or(Path::new(""));

        let mut listing = Self::default();
        for (input, root) in inputs.iter().zip(&roots) {
            let name = root.absolute.strip_prefix(common).unwrap_or(&root.absolute);
            let before = listing.count;
            let mut walk = Walk { listing: &mut listing, selection, pattern: &root.pattern, ancestors: Vec::new() };
            if root.is_file {
                walk.offer(&root.start, name, Found::Named)?;
            } else {
                walk.folder(&root.start, name, &root.pattern.start())?;
            }
            // Among several inputs, a shell's `*` may well have matched a folder that holds something else.
            if listing.count == before && !root.pattern.is_literal() {
                return Err(Error::invalid(input, format!("no such path, and it matches no {}", selection.describe())));
            }
        }
        if listing.count == 0 {
            return Err(Error::invalid(inputs.join(", "), format!("found no {}", selection.describe())));
        }
        Ok(listing)
    }

    pub(super) fn files(&self) -> impl Iterator<Item = Result<InputFile>> + Send + use<> {
        let (mut records, mut indices) = (self.spool.records(), 0..);
        std::iter::from_fn(move || {
            let (path, name, index) = (records.next()?, records.next()?, indices.next()?);
            let file = path
                .and_then(|path| Ok(InputFile { path: OsString::from_vec(path).into(), id: xxh3_64(&name?), index }));
            Some(file.map_err(|cause| Error::Read { path: std::env::temp_dir(), cause }))
        })
    }

    /// Whether `target` is one of the files, or a folder that holds one, by whatever path or link.
    pub(super) fn touches(&self, target: &Path) -> bool {
        let Ok(target) = target.canonicalize() else { return false };
        let inside = |path: &Path| path.canonicalize().is_ok_and(|path| path.starts_with(&target));
        // If the list cannot be read back, the safe answer is yes.
        self.files().any(|file| file.map_or(true, |file| inside(&file.path)))
    }
}

/// Where the search for one input starts.
struct Root {
    start: PathBuf,
    absolute: PathBuf,
    is_file: bool,
    pattern: Pattern,
}

impl Root {
    fn new(input: &str) -> Result<Self> {
        if input.is_empty() {
            return Err(Error::Option("the input's name is empty".into()));
        }
        refuse_url(input).map_err(|reason| Error::invalid(input, reason))?;
        let (start, pattern) = Pattern::split(input)?;
        let is_file = start.is_file();
        if !is_file && !on_disk(&start).is_dir() {
            return Err(Error::invalid(input, "a pipe or device cannot be an input. Save it to a file first."));
        }
        let absolute = std::path::absolute(on_disk(&start)).map_err(Error::reading(&start))?;
        Ok(Self { start, absolute, is_file, pattern })
    }

    fn folder(&self) -> &Path {
        self.absolute.parent().filter(|_| self.is_file).unwrap_or(&self.absolute)
    }
}

/// The empty path, where `*.csv` starts and `a.csv` lies, is the working folder.
pub(super) fn on_disk(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}

struct Walk<'a> {
    listing: &'a mut Listing,
    selection: &'a mut dyn Selection,
    pattern: &'a Pattern,
    /// The real paths of the folders being walked, so that a link back to one is not followed.
    ancestors: Vec<PathBuf>,
}

impl Walk<'_> {
    fn folder(&mut self, folder: &Path, name: &Path, progress: &Progress) -> Result<()> {
        let real = on_disk(folder).canonicalize().map_err(Error::reading(folder))?;
        if self.ancestors.contains(&real) {
            return Ok(());
        }
        self.ancestors.push(real);
        let whole = self.pattern.is_complete(progress);
        let manifest = if self.selection.follows_manifests() { Manifest::read(folder)? } else { None };
        let mut checked_parts = false;

        for entry in sorted_entries(on_disk(folder))? {
            let entry = entry.map_err(Error::reading(folder))?;
            let (is_folder, entry) = entry.strip_suffix(b"/").map_or((false, &entry[..]), |entry| (true, entry));
            let entry = OsStr::from_bytes(entry);
            let (path, progress) = (folder.join(entry), self.pattern.advance(progress, entry));
            let matched = self.pattern.is_complete(&progress);
            if manifest.is_some() && entry == manifest::FILE_NAME {
                continue;
            }
            if matched && self.selection.follows_manifests() && (whole || manifest::run_of_part(entry).is_some()) {
                match &manifest {
                    Some(manifest) if !manifest.lists(entry) => {
                        self.listing.skipped += 1;
                        continue;
                    }
                    None if manifest::run_of_part(entry).is_some() => return Err(manifest::missing(folder)),
                    _ => {}
                }
                if let Some(manifest) = manifest.as_ref().filter(|_| !checked_parts) {
                    manifest.check_parts(folder)?;
                    checked_parts = true;
                }
            }
            if is_folder && !progress.is_empty() {
                self.folder(&path, &name.join(entry), &progress)?;
            } else if matched {
                let named = !whole && self.pattern.names_extension_of(&path);
                self.offer(&path, &name.join(entry), if named { Found::Named } else { Found::Browsing })?;
            } else if whole {
                self.listing.skipped += 1;
            }
        }
        if let Some(manifest) = manifest.filter(|_| whole && !checked_parts) {
            manifest.check_parts(folder)?;
        }
        self.ancestors.pop();
        Ok(())
    }

    fn offer(&mut self, path: &Path, name: &Path, found: Found) -> Result<()> {
        if !self.selection.wants(path, found)? {
            self.listing.skipped += 1;
            return Ok(());
        }
        self.listing.count += 1;
        [path, name]
            .iter()
            .try_for_each(|record| self.listing.spool.push(record.as_os_str().as_bytes()))
            .map_err(spooling)
    }
}

/// The names in a folder. Those of folders end in `/`, so that the walk's order is that of whole paths.
fn sorted_entries(folder: &Path) -> Result<impl Iterator<Item = std::io::Result<Vec<u8>>> + use<>> {
    let mut sorter = Sorter::new(SORT_RUN);
    for entry in fs::read_dir(folder).map_err(Error::reading(folder))? {
        let entry = entry.map_err(Error::reading(folder))?;
        let mut kind = entry.file_type().map_err(Error::reading(folder))?;
        if kind.is_symlink() {
            // A broken link stays in the list, so that reading it reports it.
            kind = entry.path().metadata().map_or(kind, |target| target.file_type());
        }
        let mut name = entry.file_name().into_vec();
        if kind.is_dir() {
            name.push(b'/');
        }
        if kind.is_dir() || kind.is_file() || kind.is_symlink() {
            sorter.push(name).map_err(spooling)?;
        }
    }
    sorter.finish().map_err(spooling)
}

fn spooling(cause: std::io::Error) -> Error {
    Error::Write { path: std::env::temp_dir(), cause }
}
