//! From the files, folders and globs that the user names to the list of files to read.
//!
//! Inputs keep the order they were given in, and the files below each are sorted by the bytes of their paths. The
//! list is taken once, so files that appear later are not read. It is spooled, so memory does not grow with it.

mod entries;
mod pattern;
mod root;
mod shuffle;
mod spool;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::DataType;
use indexmap::IndexMap;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

pub(super) use self::pattern::has_wildcards;
use self::root::Root;
pub(super) use self::root::real;
use self::spool::Spool;
use self::walk::Walk;
use super::store::{self, Bucket, Buckets, Content, FileReader, Object, Storage, Version};
use super::{Error, Result};

/// How many objects past the one being read have been sent for.
const FILES_AHEAD: usize = 16;

/// The size up to which such an object is fetched whole.
const SMALL_FILE_BYTES: u64 = 1 << 20;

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
    /// The `column=value` folders that it lies in, each followed by `/`.
    pub(super) partition: String,
    /// The position of the first row that is read from it through this handle.
    pub(super) first_row: u64,
    pub(super) content: Content,
}

impl InputFile {
    /// The key of the row at `position` in this file.
    pub(super) fn key(&self, position: u64) -> u64 {
        xxh3_64_with_seed(&position.to_le_bytes(), self.id)
    }

    pub(super) fn open(&self) -> Result<FileReader> {
        FileReader::open(&self.path, &self.content).map_err(Error::reading(&self.path))
    }

    /// Starts fetching an object that is small, or else its last `tail` bytes.
    fn expect(&mut self, tail: u64) {
        if let Content::Object(object) = &mut self.content {
            object.expect_tail(if object.version.size <= SMALL_FILE_BYTES { SMALL_FILE_BYTES } else { tail });
        }
    }
}

type Choice = Arc<dyn Fn(&InputFile) -> bool + Send + Sync>;

/// The files of an input. There is at least one.
#[derive(Clone, Default)]
pub(super) struct Listing {
    /// Four records a file: its path, its name within the input, its partition and, for an object, its bucket's
    /// index and its version.
    spool: Spool,
    buckets: Vec<Bucket>,
    /// By a file's index, what is read in its place.
    copies: Arc<HashMap<u64, Content>>,
    choices: Vec<Choice>,
    pub(super) count: u64,
    /// Files that were passed over. A hidden folder counts as one.
    pub(super) skipped: u64,
    /// Whether any file lies in a `column=value` folder.
    pub(super) has_partitions: bool,
    /// The types that manifests give to the columns in the names of folders.
    pub(super) partition_types: IndexMap<String, DataType>,
}

impl std::fmt::Debug for Listing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Listing").field("count", &self.count).finish_non_exhaustive()
    }
}

impl Listing {
    pub(super) fn take(inputs: &[String], selection: &mut dyn Selection) -> Result<Self> {
        let buckets = Buckets::default();
        let roots = inputs.iter().map(|input| Root::new(input, &buckets)).collect::<Result<Vec<_>>>()?;
        let first = roots.first().ok_or_else(|| Error::Option("name at least one file, folder or glob".into()))?;
        let holds_all = |folder: &&Path| roots.iter().all(|root| root.folder().starts_with(folder));
        let common = first.folder().ancestors().find(holds_all).unwrap_or(Path::new(""));

        let mut listing = Self::default();
        for (input, root) in inputs.iter().zip(&roots) {
            if let Storage::Bucket(bucket) = &root.storage {
                listing.buckets.push(bucket.clone());
            }
            let before = listing.count;
            Walk::run(&mut listing, selection, root, root.absolute.strip_prefix(common).unwrap_or(&root.absolute))?;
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

    /// Whether any of the files may be in a bucket.
    pub(super) fn has_objects(&self) -> bool {
        !self.buckets.is_empty()
    }

    pub(super) fn files(&self) -> impl Iterator<Item = Result<InputFile>> + Send + use<> {
        let (mut records, mut indices) = (self.spool.records(), 0..);
        let (buckets, copies, choices) = (self.buckets.clone(), Arc::clone(&self.copies), self.choices.clone());
        let files = std::iter::from_fn(move || {
            let (path, name, partition, object) = (records.next()?, records.next()?, records.next()?, records.next()?);
            let index = indices.next()?;
            let file = path.and_then(|path| {
                let (path, object) = (PathBuf::from(OsString::from_vec(path)), object?);
                let object = String::from_utf8_lossy(&object).split_once(' ').and_then(|(bucket, version)| {
                    let bucket = buckets.get(bucket.parse::<usize>().ok()?)?.clone();
                    Some(Content::Object(Object::new(bucket, path.clone(), Version::parse(version)?)))
                });
                let content = copies.get(&index).cloned().or(object).unwrap_or_default();
                let partition = String::from_utf8_lossy(&partition?).into_owned();
                Ok(InputFile { path, id: xxh3_64(&name?), index, partition, first_row: 0, content })
            });
            Some(file.map_err(|cause| Error::Read { path: std::env::temp_dir(), cause }))
        });
        files.filter(move |file| file.as_ref().map_or(true, |file| choices.iter().all(|keeps| keeps(file))))
    }

    /// The files, for a reader that opens each in turn, and first looks at the last `tail` bytes. The next few objects
    /// are already on their way, so that many small ones do not each cost a wait.
    pub(super) fn files_to_read(&self, tail: u64) -> impl Iterator<Item = Result<InputFile>> + Send + use<> {
        let files = self.files().map(move |mut file| {
            file.iter_mut().for_each(|file| file.expect(tail));
            file
        });
        ahead(files, if self.has_objects() { FILES_AHEAD } else { 0 })
    }

    /// Those of the files that `keeps` holds for. Each keeps its index.
    pub(super) fn only(&self, keeps: impl Fn(&InputFile) -> bool + Send + Sync + 'static) -> Self {
        let mut listing = self.clone();
        listing.choices.push(Arc::new(keeps));
        listing
    }

    /// Has `copy` append to a temporary file what is to be read in place of each file that it `suits`.
    pub(super) fn substitute(
        &mut self,
        suits: impl Fn(&Path) -> bool,
        mut copy: impl FnMut(&InputFile, &Arc<File>) -> Result<()>,
    ) -> Result<()> {
        let (mut copies, mut start, mut shared) = (HashMap::clone(&self.copies), 0, None);
        for file in self.files() {
            let file = file?;
            if suits(&file.path) {
                let shared = match &shared {
                    Some(shared) => shared,
                    None => &*shared.insert(Arc::new(tempfile::tempfile().map_err(spooling)?)),
                };
                copy(&file, shared)?;
                let end = shared.as_ref().seek(SeekFrom::End(0)).map_err(spooling)?;
                copies.insert(file.index, Content::Copy(Arc::clone(shared), start..end));
                start = end;
            }
        }
        self.copies = Arc::new(copies);
        Ok(())
    }

    /// Changes if a file is added, removed or replaced. A million `photos` are known by their paths alone, which spares
    /// a look at each.
    pub(super) fn fingerprint(&self, photos: bool) -> Result<u64> {
        let mut hash = Xxh3::new();
        for file in self.files() {
            let file = file?;
            let (path, mut state) = (&file.path, String::new());
            if let Content::Object(object) = &file.content {
                state = object.version.to_string();
            } else if !photos && store::is_url(path) {
                let (mut copy, mut buffer) = (file.open()?, vec![0; 1 << 16]);
                while let count @ 1.. = copy.read(&mut buffer).map_err(Error::reading(path))? {
                    hash.update(&buffer[..count]);
                }
            } else if !photos && let Ok(metadata) = path.metadata() {
                state = format!("{} {} {}", metadata.len(), metadata.mtime(), metadata.mtime_nsec());
            }
            let name = if photos { xxh3_64(path.as_os_str().as_encoded_bytes()) } else { file.id };
            hash.update(format!("{name} {state}\n").as_bytes());
        }
        Ok(hash.digest())
    }

    /// Whether `target` is one of the files, or a folder that holds one, by whatever path or link.
    pub(super) fn touches(&self, target: &Path) -> bool {
        let is_url = store::is_url(target);
        let Some(target) = real(target).filter(|_| !is_url || self.has_objects()) else { return false };
        let inside = |path: &Path| real(path).is_some_and(|path| path.starts_with(&target));
        // If the list cannot be read back, the safe answer is yes.
        self.files().any(|file| file.map_or(true, |file| inside(&file.path)))
    }
}

/// How a listing of `input` would come to the file at `path`, if it would. A file on this machine must exist.
pub(super) fn finds(input: &str, path: &Path) -> Option<Found> {
    // Only a pattern needs a bucket to say where it starts.
    if store::is_url(input) && !has_wildcards(input) {
        return real(path)?.starts_with(real(input.as_ref())?).then_some(Found::Browsing);
    }
    Root::new(input, &Buckets::default()).ok()?.finds(path)
}

/// The same items, each made `count` places before it is yielded.
pub(super) fn ahead<T>(items: impl Iterator<Item = T>, count: usize) -> impl Iterator<Item = T> {
    let (mut items, mut made) = (items.fuse(), VecDeque::new());
    std::iter::from_fn(move || {
        made.extend(items.by_ref().take(count + 1 - made.len()));
        made.pop_front()
    })
}

/// The empty path, where `*.csv` starts and `a.csv` lies, is the working folder.
pub(super) fn on_disk(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}

pub(super) fn spooling(cause: io::Error) -> Error {
    Error::Write { path: std::env::temp_dir(), cause }
}
