//! New versions in the making. They appear together or not at all, however the run ends.
//!
//! Each is written in a folder of the run's own, and renamed to the first free number. The system refuses to rename
//! onto a number that another run took, so no version is ever replaced. The run's mark then makes them all count.
//! Locks only keep two runs' numbers in the same order, and tell a dead run's folder from a live one's.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use chrono::{SecondsFormat, Utc};

use super::{Address, Artifact, FORMAT, Kind, Origin, RECORD, Store, folders};
use crate::io::output::sync_folder;
use crate::io::{CsvOptions, Error, Format, KEY, Result, Source};

const LOCK: &str = "lock";

/// Dropping it removes what was written.
pub(crate) struct Draft {
    store: Store,
    outputs: Vec<Address>,
    run: String,
    started: String,
    clock: Instant,
    /// Locked for as long as the run lives.
    _alive: File,
}

impl Draft {
    /// Fails if the store cannot be written. It clears what killed runs left there.
    pub(crate) fn begin(store: &Store, outputs: &[Address]) -> Result<Self> {
        if let Some(address) = outputs.iter().find(|address| address.version.is_some()) {
            return Err(Error::invalid(address.to_string(), "a version never changes. Leave out @ to add a new one."));
        }
        let (staging, run) = (store.root.join("staging"), uuid::Uuid::now_v7().simple().to_string());
        for folder in outputs.iter().map(|address| store.folder(address)).chain([staging.clone(), store.mark("")]) {
            fs::create_dir_all(&folder)
                .and_then(|()| tempfile::tempfile_in(&folder))
                .map_err(Error::writing(&folder))?;
        }
        let alive = in_turn(store, || {
            remove_abandoned(&staging)?;
            let claim = || {
                (0..outputs.len())
                    .try_for_each(|index| fs::create_dir_all(staging.join(&run).join(index.to_string())))?;
                File::create(staging.join(&run).join(LOCK)).inspect(|alive| drop(alive.try_lock()))
            };
            claim().map_err(Error::writing(&staging))
        })?;
        let started = Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true);
        Ok(Self { store: store.clone(), outputs: outputs.into(), run, started, clock: Instant::now(), _alive: alive })
    }

    /// Where to write the output with this index.
    pub(crate) fn path(&self, output: usize) -> String {
        self.staged(output).join(self.outputs[output].kind.content()).to_string_lossy().into()
    }

    pub(crate) fn publish(self, origin: Origin) -> Result<Vec<Artifact>> {
        let (run, started, seconds) = (self.run.clone(), self.started.clone(), self.clock.elapsed().as_secs_f64());
        let common = Artifact { format: FORMAT, run, started, seconds, origin, ..Artifact::default() };
        (0..self.outputs.len()).try_for_each(|output| self.record(output, common.clone()))?;
        let addresses = in_turn(&self.store, || {
            let addresses = (0..self.outputs.len()).map(|output| self.number(output)).collect::<Result<Vec<_>>>()?;
            let mark = self.store.mark(&self.run);
            File::create(&mark).and_then(|_| self.sync_above(&mark)).map_err(Error::writing(&mark))?;
            Ok(addresses)
        })?;
        addresses.iter().map(|address| self.store.get(address)).collect()
    }

    fn record(&self, output: usize, mut artifact: Artifact) -> Result<()> {
        if self.outputs[output].kind == Kind::Table {
            let (inputs, csv) = (vec![self.path(output)], CsvOptions::default());
            let table = Source::Table { inputs, format: Some(Format::Parquet), csv }.open()?;
            let schema = table.schema();
            let fields = schema.fields().iter().filter(|field| field.name() != KEY);
            artifact.columns = fields.map(|field| (field.name().clone(), field.data_type().to_string())).collect();
            artifact.rows = table.rows();
        }
        let path = self.staged(output).join(RECORD);
        let save = || {
            let mut file = File::create(&path)?;
            file.write_all((serde_json::to_string_pretty(&artifact)? + "\n").as_bytes())?;
            file.sync_all().and_then(|()| sync_folder(&self.staged(output)))
        };
        save().map_err(Error::writing(&path))
    }

    /// Moves an output to the next free number.
    fn number(&self, output: usize) -> Result<Address> {
        let address = &self.outputs[output];
        let mut number = self.store.numbers(address)?.pop().unwrap_or(0);
        loop {
            number += 1;
            let folder = self.store.folder(address).join(number.to_string());
            match fs::rename(self.staged(output), &folder).and_then(|()| self.sync_above(&folder)) {
                Err(cause) if matches!(cause.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists) => {}
                moved => return moved.map(|()| address.at(Some(number))).map_err(Error::writing(&folder)),
            }
        }
    }

    fn sync_above(&self, path: &Path) -> io::Result<()> {
        path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.store.root)).try_for_each(sync_folder)
    }

    fn own_folder(&self) -> PathBuf {
        self.store.root.join("staging").join(&self.run)
    }

    fn staged(&self, output: usize) -> PathBuf {
        self.own_folder().join(output.to_string())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // What stays is never read, and a later run clears it.
        let _ = fs::remove_dir_all(self.own_folder());
    }
}

/// Runs `work` while no other run does, on file systems that have locks.
fn in_turn<T>(store: &Store, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let lock = File::create(store.root.join(LOCK)).ok().filter(|file| file.lock().is_ok());
    let result = work();
    // Closing it would not do if the process has forked meanwhile.
    let _ = lock.map(|file| file.unlock());
    result
}

fn remove_abandoned(staging: &Path) -> Result<()> {
    for run in folders(staging)?.into_iter().filter(|name| uuid::Uuid::try_parse(name).is_ok()) {
        let folder = staging.join(run);
        if File::open(folder.join(LOCK)).is_ok_and(|alive| alive.try_lock_shared().is_ok()) {
            // It may be another user's, which does not stop this run.
            let _ = fs::remove_dir_all(folder);
        }
    }
    Ok(())
}
