//! A file that is written under a hidden name beside its target, then renamed into place.
//!
//! Each run stages under a name of its own, so runs never share bytes. It holds a lock on that file, which the system
//! frees however the run ends: a staged file that can be locked was left by a dead run, and is removed. The lock
//! guards only this tidying. If a file system misjudges it, the live run fails to commit and nothing is corrupted.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rand::distr::{Alphanumeric, SampleString};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64;

use crate::io::listing::on_disk;

const RUN_LENGTH: usize = 12;

/// On a file system with no locks, a staged file counts as abandoned once it has not changed for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Debug)]
pub(super) struct Staged {
    file: NamedTempFile,
    target: PathBuf,
    overwrite: bool,
}

impl Staged {
    pub(super) fn begin(target: &Path, overwrite: bool) -> io::Result<Self> {
        // Writing through a link replaces the file that it points to, and keeps the link.
        let target = target.canonicalize().or_else(|_| std::path::absolute(target))?;
        // A name that is too long must fail now, and not at the commit.
        target.try_exists()?;
        remove_abandoned(&target)?;
        let kept = target.metadata().ok().map(|old| old.permissions());
        let file = loop {
            let file = tempfile::Builder::new()
                .prefix(&prefix(&target))
                .rand_bytes(RUN_LENGTH)
                .permissions(kept.clone().unwrap_or(Permissions::from_mode(0o666)))
                .tempfile_in(folder_of(&target))?;
            // Another run may have taken the file for abandoned in the instant before it was locked.
            if !matches!(file.as_file().try_lock(), Err(TryLockError::WouldBlock)) && file.path().exists() {
                break file;
            }
        };
        if let Some(kept) = kept {
            // Undoes the umask. Some file systems have no permissions to set, and the mode above is no looser.
            let _ = file.as_file().set_permissions(kept);
        }
        Ok(Self { file, target, overwrite })
    }

    /// Letters and digits that no other run has.
    pub(super) fn run(&self) -> String {
        let path = self.file.path().to_string_lossy();
        path[path.len() - RUN_LENGTH..].into()
    }

    /// Whether `run` may yet commit `target`. Once this is false it stays false.
    pub(super) fn is_pending(target: &Path, run: &str) -> io::Result<bool> {
        folder_of(target).join(prefix(target) + run).try_exists()
    }

    pub(super) fn handle(&self) -> io::Result<File> {
        self.file.as_file().try_clone()
    }

    /// Fails with `AlreadyExists` if the target has appeared and may not be replaced.
    pub(super) fn commit(self) -> io::Result<()> {
        self.file.as_file().sync_all()?;
        if self.overwrite { self.file.persist(&self.target) } else { self.file.persist_noclobber(&self.target) }?;
        // A killed run keeps its lock while its memory is freed, so it may have looked alive when this one began.
        let _ = remove_abandoned(&self.target);
        sync_folder(folder_of(&self.target))
    }
}

/// A name like those of [`Staged::run`], for a run that stages no file.
pub(super) fn new_run() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), RUN_LENGTH)
}

/// Makes the names in a folder durable, on file systems that can.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, Unsupported};
    match File::open(folder)?.sync_all() {
        Err(cause) if matches!(cause.kind(), InvalidInput | Unsupported) => Ok(()),
        synced => synced,
    }
}

pub(super) fn folder_of(target: &Path) -> &Path {
    on_disk(target.parent().unwrap_or(target))
}

/// Holds a hash, since the target's own name may already be as long as a name can be.
fn prefix(target: &Path) -> String {
    format!(".forebay-staged-{:016x}-", xxh3_64(target.file_name().unwrap_or_default().as_encoded_bytes()))
}

fn remove_abandoned(target: &Path) -> io::Result<()> {
    let prefix = prefix(target);
    for entry in fs::read_dir(folder_of(target))? {
        let entry = entry?;
        if !entry.file_name().to_string_lossy().starts_with(&prefix) {
            continue;
        }
        let Ok(file) = File::open(entry.path()) else { continue };
        let abandoned = match file.try_lock_shared() {
            Ok(()) => true,
            Err(TryLockError::WouldBlock) => false,
            Err(TryLockError::Error(_)) => {
                file.metadata()?.modified()?.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
            }
        };
        if abandoned {
            // It may be another user's, or another run may have removed it first. Neither stops this job.
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}
