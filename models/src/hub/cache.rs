//! One model's part of the Hugging Face cache, laid out so that Python's huggingface_hub shares it.
//!
//! ```text
//! models--OWNER--NAME/blobs/ETAG              a file's bytes, whole; ETAG.incomplete until then
//!                     snapshots/COMMIT/FILE   a link to a blob
//!                     refs/REVISION           the commit that a branch or tag named when last fetched
//!                     trees/COMMIT.json       the commit's files, if Python has listed them
//!                     .no_exist/COMMIT/FILE   empty, if the commit is known to lack the file
//! .locks/models--OWNER--NAME/ETAG.lock        held by whoever downloads the blob
//! ```

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::name::is_hash;
use crate::{Error, Result};

pub(super) struct Cache {
    root: PathBuf,
    locks: PathBuf,
}

/// The right to write one blob. It ends when dropped, or when the process dies.
pub(super) struct Claim {
    /// Where the bytes go until they are whole. It may hold the start of an interrupted download.
    pub(super) partial: PathBuf,
    _lock: File,
}

impl Cache {
    pub(super) fn new(cache: &Path, name: &str) -> Self {
        let folder = format!("models--{}", name.replace('/', "--"));
        Self { root: cache.join(&folder), locks: cache.join(".locks").join(folder) }
    }

    /// The commit that `revision` stands for, if the cache knows.
    pub(super) fn commit(&self, revision: &str) -> Option<String> {
        let commit = fs::read_to_string(self.root.join("refs").join(revision)).unwrap_or_else(|_| revision.into());
        Some(commit.trim().to_owned()).filter(|commit| is_hash(commit, 40))
    }

    pub(super) fn set_commit(&self, revision: &str, commit: &str) -> Result<()> {
        if self.commit(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        let path = self.root.join("refs").join(revision);
        let temporary = self.root.join(format!("ref.{}", unique_suffix()));
        create_parent(&path)
            .and_then(|()| fs::write(&temporary, commit))
            .and_then(|()| fs::rename(&temporary, &path))
            .map_err(Error::io(&path))
    }

    pub(super) fn snapshot(&self, commit: &str) -> PathBuf {
        self.root.join("snapshots").join(commit)
    }

    /// The files that the commit is known to have on the hub. Python may have downloaded only some.
    pub(super) fn known_files(&self, commit: &str) -> Vec<String> {
        #[derive(Deserialize)]
        struct Tree {
            files: HashMap<String, IgnoredAny>,
        }
        let bytes = fs::read(self.root.join("trees").join(format!("{commit}.json"))).unwrap_or_default();
        serde_json::from_slice::<Tree>(&bytes).map(|tree| tree.files.into_keys().collect()).unwrap_or_default()
    }

    fn absence(&self, commit: &str, file: &str) -> PathBuf {
        self.root.join(".no_exist").join(commit).join(file)
    }

    pub(super) fn is_absent(&self, commit: &str, file: &str) -> bool {
        self.absence(commit, file).exists()
    }

    pub(super) fn set_absent(&self, commit: &str, file: &str) -> Result<()> {
        let path = self.absence(commit, file);
        create_parent(&path).and_then(|()| fs::write(&path, "")).map_err(Error::io(&path))
    }

    pub(super) fn blob(&self, etag: &str) -> PathBuf {
        self.root.join("blobs").join(etag)
    }

    /// Waits until no other process is downloading the blob.
    pub(super) fn claim(&self, etag: &str) -> Result<Claim> {
        let path = self.locks.join(format!("{etag}.lock"));
        let lock = create_parent(&path).and_then(|()| File::create(&path)).map_err(Error::io(&path))?;
        // Some cluster file systems have no locks. There, each process downloads to a file of its own.
        let owner = if lock.lock().is_ok() { String::new() } else { format!(".{}", unique_suffix()) };
        let partial = self.blob(&format!("{etag}{owner}.incomplete"));
        create_parent(&partial).map_err(Error::io(&partial))?;
        Ok(Claim { partial, _lock: lock })
    }

    /// Makes the blob appear as `file` in the commit's snapshot.
    pub(super) fn link(&self, etag: &str, commit: &str, file: &str) -> Result<()> {
        let path = self.snapshot(commit).join(file);
        let target = format!("{}blobs/{etag}", "../".repeat(2 + file.matches('/').count()));
        create_parent(&path).map_err(Error::io(&path))?;
        match std::os::unix::fs::symlink(target, &path) {
            // On a file system without links, the snapshot holds the file itself.
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                fs::rename(self.blob(etag), &path).map_err(Error::io(&path))
            }
            _ => Ok(()),
        }
    }
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Differs between processes, on one node or on several.
fn unique_suffix() -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    format!("{}-{}", std::process::id(), now.as_nanos())
}
