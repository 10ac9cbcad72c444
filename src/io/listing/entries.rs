//! The names in one folder, on this machine or in a bucket, in the order of whole paths.
//!
//! A bucket has no folders, only keys. One listing of them serves a whole walk, so a thousand class folders cost no
//! more requests than one. Long lists are sorted on disk.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::iter::Peekable;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::rc::Rc;
use std::{fs, io};

use super::pattern::Pattern;
use super::spool::Sorter;
use super::{on_disk, spooling};
use crate::io::store::{Bucket, Storage, Version};
use crate::io::{Error, Result, manifest, numbered};

/// How many names are sorted in memory at a time.
const SORT_RUN: usize = 1 << 15;

/// Between a key and its version. It sorts before anything that a key can hold.
const SEPARATOR: char = '\x01';

type Sorted = Box<dyn Iterator<Item = io::Result<Vec<u8>>>>;

pub(super) struct Entry {
    pub(super) name: OsString,
    pub(super) is_folder: bool,
    /// Of an object.
    pub(super) version: Option<Version>,
}

pub(super) enum Entries {
    Local(Sorted),
    Bucket {
        keys: Rc<Keys>,
        /// This folder within the listing, with its last `/`.
        prefix: String,
        /// The same for the subfolder that was yielded last.
        subfolder: Option<String>,
    },
}

/// One listing of a bucket.
pub(super) struct Keys {
    sorted: RefCell<Peekable<Sorted>>,
    /// Whether it has what lies in subfolders.
    deep: bool,
    with_manifests: HashSet<String>,
}

impl Entries {
    /// What lies in `folder`. A bucket is asked only for what `pattern` could match.
    pub(super) fn of(storage: &Storage, folder: &Path, pattern: &Pattern) -> Result<Self> {
        match storage {
            Storage::Bucket(bucket) => {
                let keys = Keys::list(bucket, folder, pattern.literal_prefix(), !pattern.is_for_one_folder())?;
                Ok(Self::Bucket { keys: Rc::new(keys), prefix: String::new(), subfolder: None })
            }
            _ => local(on_disk(folder)).map(Self::Local),
        }
    }

    /// What lies in the subfolder that was yielded last, whose path is `folder`.
    pub(super) fn below(&self, storage: &Storage, folder: &Path) -> Result<Self> {
        match self {
            Self::Bucket { keys, subfolder: Some(prefix), .. } if keys.deep => {
                Ok(Self::Bucket { keys: Rc::clone(keys), prefix: prefix.clone(), subfolder: None })
            }
            _ => Self::of(storage, folder, &Pattern::default()),
        }
    }

    /// False where a request for the folder's manifest can be spared.
    pub(super) fn may_have_manifest(&self) -> bool {
        match self {
            Self::Bucket { keys, prefix, .. } => prefix.is_empty() || keys.with_manifests.contains(prefix),
            Self::Local(_) => true,
        }
    }
}

impl Iterator for Entries {
    type Item = io::Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        let (keys, prefix, subfolder) = match self {
            Self::Bucket { keys, prefix, subfolder } => (keys, prefix, subfolder),
            Self::Local(names) => {
                return Some(names.next()?.map(|mut name| {
                    let is_folder = name.pop_if(|last| *last == b'/').is_some();
                    Entry { name: OsString::from_vec(name), is_folder, version: None }
                }));
            }
        };
        let mut sorted = keys.sorted.borrow_mut();
        let starts = |record: &io::Result<Vec<u8>>, start: &str| {
            record.as_ref().is_ok_and(|key| key.starts_with(start.as_bytes()))
        };
        while sorted.next_if(|record| subfolder.as_ref().is_some_and(|done| starts(record, done))).is_some() {}
        loop {
            let Ok(record) = sorted.peek()? else { return sorted.next()?.err().map(Err) };
            let record = String::from_utf8_lossy(record).into_owned();
            let (key, version) = record.split_once(SEPARATOR).unwrap_or((&record, ""));
            let rest = key.strip_prefix(prefix.as_str())?;
            if let Some((name, _)) = rest.split_once('/') {
                *subfolder = Some(format!("{prefix}{name}/"));
                return Some(Ok(Entry { name: name.into(), is_folder: true, version: None }));
            }
            sorted.next();
            let version = Version::parse(version);
            // Consoles and Hadoop mark a folder with an empty object of its name.
            let marks_folder = version.as_ref().is_some_and(|version| version.size == 0)
                && (!rest.contains('.') || sorted.peek().is_some_and(|next| starts(next, &format!("{key}/"))));
            if !marks_folder {
                return Some(Ok(Entry { name: rest.into(), is_folder: false, version }));
            }
        }
    }
}

impl Keys {
    fn list(bucket: &Bucket, folder: &Path, prefix: &str, deep: bool) -> Result<Self> {
        let (mut sorter, mut with_manifests) = (Sorter::new(SORT_RUN), HashSet::new());
        let records =
            (!numbered::RECORD_PREFIX.starts_with(prefix)).then(|| bucket.list(folder, numbered::RECORD_PREFIX, false));
        for entry in bucket.list(folder, prefix, deep).chain(records.into_iter().flatten()) {
            let (mut key, version) = entry.map_err(Error::reading(folder))?;
            let name = key.rfind('/').map_or(0, |slash| slash + 1);
            if manifest::is_manifest(OsStr::new(&key[name..])) {
                with_manifests.insert(key[..name].to_owned());
            }
            key.extend(version.map(|version| format!("{SEPARATOR}{version}")));
            sorter.push(key.into_bytes()).map_err(spooling)?;
        }
        let sorted: Sorted = Box::new(sorter.finish().map_err(spooling)?);
        Ok(Self { sorted: RefCell::new(sorted.peekable()), deep, with_manifests })
    }
}

/// The names of folders end in `/`, so that the walk's order is that of whole paths.
fn local(folder: &Path) -> Result<Sorted> {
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
    Ok(Box::new(sorter.finish().map_err(spooling)?))
}
