//! A file on this machine whose bytes go to the disk while more are written, so that making it durable takes little time.

use std::fs::File;
use std::io::{self, Write};
use std::panic::resume_unwind;
use std::thread::{self, JoinHandle};

/// So many bytes are worth a sync of their own.
const SYNC_BYTES: usize = 8 << 20;

pub(super) struct LocalFile {
    file: File,
    /// The bytes written since the last sync began.
    unsynced: usize,
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl LocalFile {
    pub(super) fn new(file: File) -> Self {
        Self { file, unsynced: 0, syncing: None }
    }

    pub(super) fn sync(&mut self) -> io::Result<()> {
        self.wait().and_then(|()| self.file.sync_all())
    }

    /// The system reports a failed write to only one sync, so every one's result counts.
    fn wait(&mut self) -> io::Result<()> {
        self.syncing.take().map_or(Ok(()), |thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

impl Write for LocalFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= SYNC_BYTES && self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.wait()?;
            let file = self.file.try_clone()?;
            (self.unsynced, self.syncing) = (0, Some(thread::Builder::new().spawn(move || file.sync_data())?));
        }
        self.file.write(bytes).inspect(|written| self.unsynced += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
