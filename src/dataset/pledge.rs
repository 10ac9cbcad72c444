//! Keeps an append from being made twice when its job dies, or loses the catalog's answer, after the commit.
//!
//! Just before it commits, a job leaves an empty file whose name holds a hash of the job and the id of its snapshot,
//! and it removes that file as its last act. The same job, run again, takes over the id of such a file, and so finds
//! its own snapshot in the table. A lock tells a dead job's file from that of a twin which is still running.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_128;

use super::memory::Table;
use super::plan::Plan;
use super::{RunOptions, journal_folder};
use crate::Result;
use crate::engine::journal::fault;
use crate::io::{IcebergTable, sync_folder};

const SUFFIX: &str = ".append";

pub(super) struct Pledge {
    pub(super) snapshot: i64,
    folder: PathBuf,
    /// Starts the name of the file.
    job: String,
    /// Locked, once there is one.
    file: Option<File>,
}

impl Pledge {
    /// That of an earlier run of this job on these inputs, or else a new one for `snapshot`.
    pub(super) fn take(plan: &Plan, table: &IcebergTable, snapshot: i64, options: &RunOptions) -> Result<Self> {
        let folder = options.journal.clone().unwrap_or_else(|| journal_folder::in_cache("appends", options));
        let in_memory = plan.in_memory.iter().map(Table::fingerprint).collect::<Result<Vec<_>>>()?;
        let job = format!("{} {table:?} {:?} {in_memory:?}", plan.id, plan.fingerprints()?);
        let mut pledge = Self { snapshot, folder, job: format!("{:032x}-", xxh3_128(job.as_bytes())), file: None };
        pledge.take_over().map_err(fault(&pledge.folder))?;
        Ok(pledge)
    }

    fn take_over(&mut self) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let id = name.to_str().and_then(|name| name.strip_prefix(&self.job)?.strip_suffix(SUFFIX)?.parse().ok());
            // Its job may finish, and remove it, at any moment.
            if let Some(id) = id
                && let Ok(file) = File::options().write(true).open(entry.path())
                && !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
                && entry.path().exists()
            {
                (self.snapshot, self.file) = (id, Some(file));
                break;
            }
        }
        Ok(())
    }

    /// Comes before the commit.
    pub(super) fn make(&mut self) -> Result<()> {
        if self.file.is_none() {
            let made = tempfile::NamedTempFile::new_in(&self.folder).and_then(|file| {
                // Some file systems have no locks.
                let _ = file.as_file().try_lock();
                let file = file.persist(self.path())?;
                sync_folder(&self.folder).map(|()| file)
            });
            self.file = Some(made.map_err(fault(&self.folder))?);
        }
        Ok(())
    }

    /// From now on, the same job is another append.
    pub(super) fn redeem(self) -> Result<()> {
        fs::remove_file(self.path()).and_then(|()| sync_folder(&self.folder)).map_err(fault(&self.folder))
    }

    fn path(&self) -> PathBuf {
        self.folder.join(format!("{}{}{SUFFIX}", self.job, self.snapshot))
    }
}
