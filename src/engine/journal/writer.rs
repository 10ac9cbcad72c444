//! Appends one run's answers to a segment of its own.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::block::{Draft, MAGIC};
use super::{SUFFIX, fault};
use crate::Result;

/// The most finished work that the loss of the node can undo. A kill undoes only what came since the last flush.
const SAVE_EVERY: Duration = Duration::from_secs(1);
/// Blocks are small because a reader loads a whole one to find a row.
const BLOCK_BYTES: usize = 8 << 10;
const WRITE_BYTES: usize = 256 << 10;

pub(crate) struct Writer {
    /// Empty if nothing is to be kept.
    folder: PathBuf,
    prefix: String,
    /// Created by the first write, so a run that computes nothing leaves nothing.
    segment: Option<File>,
    draft: Draft,
    unwritten: Vec<u8>,
    /// When the oldest entry that is not yet durable came.
    unsaved_since: Option<Instant>,
}

impl Writer {
    pub(super) fn new(folder: PathBuf, prefix: String) -> Self {
        Self { folder, prefix, segment: None, draft: Draft::default(), unwritten: MAGIC.to_vec(), unsaved_since: None }
    }

    pub(crate) fn append(&mut self, identity: u128, answer: &impl Serialize) -> Result<()> {
        if self.folder.as_os_str().is_empty() {
            return Ok(());
        }
        self.unsaved_since.get_or_insert_with(Instant::now);
        self.draft.push(identity, answer).map_err(fault(&self.folder))?;
        if self.draft.len() >= BLOCK_BYTES {
            self.draft.seal(&mut self.unwritten);
        }
        if self.unwritten.len() >= WRITE_BYTES {
            self.write().map(drop).map_err(fault(&self.folder))?;
        }
        Ok(())
    }

    /// Hands every entry so far to the operating system, and makes them durable if it is time to.
    pub(crate) fn flush(&mut self) -> Result<()> {
        match self.unsaved_since {
            None => Ok(()),
            Some(since) if since.elapsed() >= SAVE_EVERY => self.save(),
            Some(_) => {
                self.draft.seal(&mut self.unwritten);
                self.write().map(drop).map_err(fault(&self.folder))
            }
        }
    }

    /// Makes every entry so far durable.
    pub(crate) fn save(&mut self) -> Result<()> {
        if self.unsaved_since.take().is_none() {
            return Ok(());
        }
        self.draft.seal(&mut self.unwritten);
        self.write().and_then(|segment| segment.sync_data()).map_err(fault(&self.folder))
    }

    fn write(&mut self) -> io::Result<&File> {
        // A failed write may leave half a block, and nothing after that could be read. So the segment is put
        // back only on success, and the next write starts another.
        let written = self.segment.take().map_or_else(|| self.create(), Ok).and_then(|mut segment| {
            segment.write_all(&self.unwritten)?;
            Ok(segment)
        });
        self.unwritten.clear();
        match written {
            Ok(segment) => Ok(self.segment.insert(segment)),
            Err(error) => {
                self.unwritten.extend(MAGIC);
                Err(error)
            }
        }
    }

    fn create(&self) -> io::Result<File> {
        match fs::create_dir(&self.folder) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let segment =
            tempfile::Builder::new().prefix(&self.prefix).rand_bytes(12).suffix(SUFFIX).tempfile_in(&self.folder);
        Ok(segment?.keep()?.0)
    }
}
