//! A photo's bytes and version, from the path or URL that a row holds.
//!
//! What is wrong with one file makes a bad row. What is wrong with the storage stops the job.

mod remote;

use std::fs::{self, File, Metadata};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
pub use forebay_models::upright;
use rustix::io::Errno;

pub(crate) use self::remote::Located;
use self::remote::Remote;
pub(super) use self::remote::listed;
use super::{Error, MAX_PHOTO_BYTES, store};
use crate::engine::lock;

/// A hidden text column of the photos in a bucket: the version that the listing gave, which spares a request.
pub(crate) const VERSION: &str = "__forebay_version";

/// Changes when a photo does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Version {
    /// In bytes.
    pub(crate) size: u64,
    /// The modification time, since 1970.
    pub(crate) modified_nanos: i128,
}

/// Why a photo could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// This file is missing, forbidden or too large; the next may be fine.
    #[error("{0}")]
    BadRow(String),
    /// The storage is failing, so the job should stop.
    #[error(transparent)]
    Storage(Error),
}

/// The version of the photo at `path`, without reading it.
pub(crate) fn version(path: &str) -> Result<Version, Failure> {
    let metadata = inspect(path)?;
    let modified_nanos = i128::from(metadata.mtime()) * 1_000_000_000 + i128::from(metadata.mtime_nsec());
    Ok(Version { size: metadata.len(), modified_nanos })
}

/// Finds photos, and keeps its connections to buckets and servers. It can be used from many threads.
///
/// It tells missing photos from missing storage. An unmounted share answers "not found", just as a deleted file does,
/// but it also takes with it the folder in which the last photo was found.
#[derive(Debug, Default)]
pub struct Finder {
    last_folder: Mutex<PathBuf>,
    remote: Arc<Remote>,
}

impl Finder {
    /// The version of the photo at `path`, on this machine. A failure is the storage's if that folder has gone.
    pub(crate) fn version(&self, path: &str) -> Result<Version, Failure> {
        let (version, mut last) = (version(path), lock(&self.last_folder));
        match (&version, Path::new(path).parent()) {
            (Ok(_), Some(folder)) => folder.clone_into(&mut last),
            (Err(Failure::BadRow(_)), _) if !last.as_os_str().is_empty() => {
                fs::metadata(&*last).map_err(|cause| Failure::Storage(Error::Read { path: last.clone(), cause }))?;
            }
            _ => {}
        }
        version
    }

    /// The encoded photo at a path or URL. It blocks.
    pub fn read(&self, path: &str) -> Result<Bytes, Failure> {
        if !store::is_url(path) {
            self.version(path)?;
            return open(path)?.read().map(Bytes::from);
        }
        let located = self.locate(path, None, false);
        let read = store::wait(async move { Ok(async { located.await?.bytes.await }.await) });
        read.map_err(|cause| Failure::Storage(Error::reading(path.as_ref())(cause)))?
    }

    /// Looks for the photo at `url`. `listed` is the row's [`VERSION`]. If the photo `may_be_finished`, it is worth a
    /// request to learn its version before its bytes start to come.
    pub(crate) fn locate(
        &self,
        url: &str,
        listed: Option<&str>,
        may_be_finished: bool,
    ) -> impl Future<Output = Result<Located, Failure>> + Send + use<> {
        Arc::clone(&self.remote).locate(url.into(), listed.map(Into::into), may_be_finished)
    }
}

/// A photo on this machine that is ready to be read.
pub(crate) struct Opened<'a> {
    path: &'a str,
    file: File,
    pub(crate) size: u64,
}

/// Opens a photo whose version has been found.
pub(crate) fn open(path: &str) -> Result<Opened<'_>, Failure> {
    let opened = File::open(path).and_then(|file| Ok(Opened { path, size: file.metadata()?.len(), file }));
    let opened = opened.map_err(|cause| blame(path, cause))?;
    check_size(opened.size).map(|()| opened)
}

impl Opened<'_> {
    pub(crate) fn read(self) -> Result<Vec<u8>, Failure> {
        let mut bytes = Vec::with_capacity(self.size as usize);
        self.file.take(MAX_PHOTO_BYTES).read_to_end(&mut bytes).map_err(|cause| blame(self.path, cause))?;
        Ok(bytes)
    }
}

/// Looks before opening, because opening a named pipe would wait for ever.
fn inspect(path: &str) -> Result<Metadata, Failure> {
    let metadata = fs::metadata(path).map_err(|cause| blame(path, cause))?;
    if !metadata.is_file() {
        return Err(Failure::BadRow("the path is not a file".into()));
    }
    check_size(metadata.len()).map(|()| metadata)
}

fn check_size(bytes: u64) -> Result<(), Failure> {
    if bytes > MAX_PHOTO_BYTES {
        let (size, limit) = (bytes.div_ceil(1 << 20), MAX_PHOTO_BYTES >> 20);
        return Err(Failure::BadRow(format!("the file has {size} MiB; the limit for a photo is {limit} MiB")));
    }
    Ok(())
}

fn blame(path: &str, cause: std::io::Error) -> Failure {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound, PermissionDenied};
    if cause.kind() == NotFound && path.contains(char::REPLACEMENT_CHARACTER) {
        Failure::BadRow("the file's name is not UTF-8; rename it".into())
    } else if matches!(cause.kind(), NotFound | PermissionDenied | NotADirectory | InvalidFilename | InvalidInput)
        || Errno::from_io_error(&cause) == Some(Errno::LOOP)
    {
        Failure::BadRow(format!("cannot read the file: {cause}"))
    } else {
        Failure::Storage(Error::Read { path: path.into(), cause })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::testing::Folder;

    fn read(path: &str) -> Result<Vec<u8>, Failure> {
        Finder::default().read(path).map(Vec::from)
    }

    fn reason(path: &str) -> String {
        match read(path) {
            Err(Failure::BadRow(reason)) => reason,
            other => panic!("not a bad row: {other:?}"),
        }
    }

    #[test]
    fn the_version_changes_with_the_file() {
        let folder = Folder::new();
        let path = folder.write("a.jpg", "one");
        let before = version(&path).unwrap();
        assert_eq!((before.size, read(&path).unwrap()), (3, b"one".to_vec()));
        File::options().write(true).open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        assert_eq!(version(&path).unwrap(), Version { size: 3, modified_nanos: 0 });
        assert_ne!(before.modified_nanos, 0);
    }

    #[test]
    fn a_missing_or_unusable_file_is_a_bad_row() {
        let folder = Folder::new();
        assert!(reason(&folder.path("absent.jpg")).contains("No such file"));
        assert!(reason(&folder.path("")).contains("not a file"));
        assert!(reason(&folder.path("nul\0.jpg")).contains("cannot read"));
        assert!(reason("ftp://host/a.jpg").contains("not supported"));
    }

    #[test]
    fn a_file_past_the_limit_is_refused_unread() {
        let folder = Folder::new();
        File::create(folder.path("huge.jpg")).unwrap().set_len(MAX_PHOTO_BYTES + 1).unwrap();
        assert_eq!(reason(&folder.path("huge.jpg")), "the file has 513 MiB; the limit for a photo is 512 MiB");
    }

    #[test]
    fn a_folder_that_vanishes_mid_job_is_a_fault_of_the_storage() {
        let (folder, finder) = (Folder::new(), Finder::default());
        finder.version(&folder.write("share/a.jpg", "one")).unwrap();
        assert!(matches!(finder.version(&folder.path("elsewhere/b.jpg")), Err(Failure::BadRow(_))));
        fs::rename(folder.path("share"), folder.path("gone")).unwrap();
        assert!(matches!(finder.version(&folder.path("share/b.jpg")), Err(Failure::Storage(_))));
    }

    #[test]
    fn a_lost_mount_is_a_fault_of_the_storage() {
        for errno in [Errno::STALE, Errno::IO, Errno::NOTCONN] {
            assert!(matches!(blame("a.jpg", errno.into()), Failure::Storage(_)), "{errno}");
        }
    }
}
