//! Cuts the rows into files, and hands them to a [`Claim`] to commit.
//!
//! One file takes rows at a time, and a few are being closed, so memory does not grow with their number. The next starts with a new partition, a
//! new value of the columns that name subfolders, or at a size. Rows should come sorted by those columns.

use std::collections::VecDeque;
use std::io;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{FieldRef, SchemaRef, UInt64Type};

use super::file::{NewFile, Shared};
use super::{Encoder, Encoding, encoder};
use crate::io::ipc::system_cause;
use crate::io::manifest::{Manifest, Part};
use crate::io::store::Pending;
use crate::io::{Format, PARTITION, Share, hive};

const PART_BYTES: u64 = 128 << 20;

/// How many parts may be encoding their last rows, or be on their way to the disk, while the next is written.
const CLOSING: usize = 3;

/// How many finished parts may still be on their way to a bucket.
const UPLOADS: usize = 8;

/// A run's hold on the place where its files go. Dropping it removes those that it has not committed.
pub(super) trait Claim: Send {
    /// Starts file `index`, which is to lie in the subfolders `partition`. It gives its name in the folder.
    fn create(&mut self, partition: &str, index: usize, format: Format) -> io::Result<(String, NewFile)>;

    /// Makes the files visible, in place of any older output. It fails with `AlreadyExists` if another run has won.
    fn commit(&mut self, manifest: &Manifest) -> io::Result<()>;
}

pub(super) struct Parts {
    encoding: Encoding,
    /// The columns that the files hold, and their places among the rows'.
    schema: SchemaRef,
    stored: Vec<usize>,
    /// The places of the columns that name subfolders, and their fields.
    keys: (Vec<usize>, Vec<FieldRef>),
    /// The place of [`PARTITION`], if the rows have it.
    numbers: Option<usize>,
    /// If there is one file for each partition, the number of them that is known in advance.
    numbered: Option<usize>,
    pub(super) part_bytes: u64,
    pub(super) share: Option<Share>,
    open: Option<OpenPart>,
    closing: Closing,
    closed: Vec<Part>,
    uploading: VecDeque<Pending<()>>,
    /// Last, so that nothing is being written while it tidies.
    claim: Box<dyn Claim>,
}

struct OpenPart {
    name: String,
    /// Its subfolders and its partition's number.
    place: (String, u64),
    encoder: Box<dyn Encoder>,
    file: Shared<NewFile>,
    rows: u64,
}

/// The threads that are closing parts, the oldest first. Each gives its part, and any request that ends its upload.
#[derive(Default)]
struct Closing(VecDeque<JoinHandle<io::Result<Closed>>>);

type Closed = (Part, Option<Pending<()>>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Parts {
    /// `keys` are the places in `rows` of the columns that name subfolders.
    pub(super) fn new(
        claim: Box<dyn Claim>,
        encoding: Encoding,
        rows: &SchemaRef,
        keys: Vec<usize>,
        numbered: Option<usize>,
    ) -> io::Result<Self> {
        let numbers = rows.index_of(PARTITION).ok();
        let stored = Vec::from_iter((0..rows.fields().len()).filter(|&at| !keys.contains(&at) && Some(at) != numbers));
        let schema = Arc::new(rows.project(&stored).map_err(system_cause)?);
        // A column that the format cannot hold must fail now, and not with the first row.
        encoder(encoding, io::sink(), &schema)?;
        let fields = keys.iter().map(|&key| Arc::clone(&rows.fields()[key])).collect();
        let part_bytes = if numbered.is_some() { u64::MAX } else { PART_BYTES };
        let (open, closed, uploading) = (None, Vec::new(), VecDeque::new());
        Ok(Self {
            encoding,
            schema,
            stored,
            keys: (keys, fields),
            numbers,
            numbered,
            part_bytes,
            share: None,
            open,
            closing: Closing::default(),
            closed,
            uploading,
            claim,
        })
    }

    pub(super) fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let cutting = Vec::from_iter(self.keys.0.iter().chain(&self.numbers).map(|&at| Arc::clone(batch.column(at))));
        let runs = match cutting.is_empty() {
            true => Vec::from_iter(Some(0..batch.num_rows()).filter(|rows| !rows.is_empty())),
            false => arrow::compute::partition(&cutting).map_err(system_cause)?.ranges(),
        };
        let stored = batch.project(&self.stored).map_err(system_cause)?;
        for run in runs {
            let folders = hive::folders(&self.keys.1, &cutting, run.start)?;
            let number = self.numbers.map_or(0, |at| batch.column(at).as_primitive::<UInt64Type>().value(run.start));
            let part = self.part_for((folders, number))?;
            part.rows += run.len() as u64;
            part.encoder.write(&stored.slice(run.start, run.len()))?;
        }
        Ok(())
    }

    fn part_for(&mut self, place: (String, u64)) -> io::Result<&mut OpenPart> {
        if self.open.as_ref().is_some_and(|part| part.place != place || part.file.get().written >= self.part_bytes) {
            self.close()?;
        }
        let part = match self.open.take() {
            Some(part) => part,
            None => {
                self.pad(self.numbered.map_or(0, |_| place.1 as usize))?;
                self.start(place)?
            }
        };
        Ok(self.open.insert(part))
    }

    fn start(&mut self, place: (String, u64)) -> io::Result<OpenPart> {
        let (name, file) = self.claim.create(&place.0, self.count(), self.encoding.format)?;
        let file = Shared::new(file);
        Ok(OpenPart { name, place, encoder: encoder(self.encoding, file.share(), &self.schema)?, file, rows: 0 })
    }

    fn close(&mut self) -> io::Result<()> {
        let Some(OpenPart { name, mut encoder, file, rows, .. }) = self.open.take() else { return Ok(()) };
        self.wait_for_all_but(CLOSING - 1)?;
        self.closing.0.push_back(thread::Builder::new().name("close".into()).spawn(move || {
            encoder.finish()?;
            drop(encoder);
            let mut file = file.get();
            Ok((Part { name, rows, bytes: file.written }, file.finish(true)?))
        })?);
        Ok(())
    }

    fn wait_for_all_but(&mut self, closing: usize) -> io::Result<()> {
        while self.closing.0.len() > closing
            && let Some(oldest) = self.closing.0.pop_front()
        {
            let (part, upload) = oldest.join().unwrap_or_else(|panic| resume_unwind(panic))?;
            self.closed.push(part);
            self.uploading.extend(upload);
        }
        let excess = self.uploading.len().saturating_sub(UPLOADS);
        self.uploading.drain(..excess).try_for_each(Pending::wait)
    }

    /// The files that take no more rows.
    fn count(&self) -> usize {
        self.closed.len() + self.closing.0.len()
    }

    /// Adds files with no rows until there are `count`.
    fn pad(&mut self, count: usize) -> io::Result<()> {
        while self.count() < count {
            self.open = Some(self.start(Default::default())?);
            self.close()?;
        }
        Ok(())
    }

    pub(super) fn commit(mut self) -> io::Result<()> {
        self.close()?;
        // There is always a first file, so that a table with no rows keeps its columns.
        self.pad(self.numbered.unwrap_or(0).max(1))?;
        self.wait_for_all_but(0)?;
        self.uploading.drain(..).try_for_each(Pending::wait)?;
        let mut manifest = Manifest::new(self.closed, self.encoding.format, &self.keys.1);
        manifest.share = self.share;
        self.claim.commit(&manifest)
    }
}
