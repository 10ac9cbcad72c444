//! Writes a format that has a line of text for each row, through gzip if need be.
//!
//! A large batch is cut into pieces, which are spelled and packed on all cores and written in order, without waiting
//! for more rows. At most two pieces more than there are workers are under way. A job that gives only a few rows at a
//! time, as a model does, starts no thread. Dropping the encoder waits for the pieces that are under way.

use std::io::{self, Write};
use std::thread::{self, JoinHandle};

use arrow::array::RecordBatch;
use crossbeam_channel::{Receiver, Sender, bounded};
use flate2::Crc;
use flate2::write::DeflateEncoder;

use super::Encoder;
use super::file::Shared;
use crate::engine::{data_bytes, slices};
use crate::io::workers;

/// About the most memory that the rows of a piece take.
const PIECE_BYTES: usize = 1 << 20;

/// Fewer bytes of rows than this are not worth handing to another thread.
const FEW_BYTES: usize = 64 << 10;

/// Deflate, with no name and no time.
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const GZIP_LEVEL: u32 = 4;
/// An empty block that is marked as the last.
const DEFLATE_END: [u8; 2] = [3, 0];

/// Appends a line for each row.
pub(in crate::io) type Spell = fn(&RecordBatch, &mut Vec<u8>) -> io::Result<()>;

pub(super) struct LinesEncoder {
    spelling: Spelling,
    /// Holds the header until there is a row or the end, so a job that fails at once prints nothing.
    text: Vec<u8>,
    file: Shared<File>,
    crew: Option<Crew>,
}

#[derive(Clone, Copy)]
struct Spelling {
    spell: Spell,
    gzip: bool,
}

/// Text that has been spelled, and rows that are to follow it.
type Piece = (Vec<u8>, Option<RecordBatch>);

/// A piece as the file holds it, and under gzip the checksum of its text.
type Packed = (Vec<u8>, Option<Crc>);

struct File {
    sink: Box<dyn Write + Send>,
    /// Of all the text so far, once a gzip header has been written.
    checksum: Option<Crc>,
}

impl LinesEncoder {
    pub(super) fn new(sink: Box<dyn Write + Send>, header: Vec<u8>, spell: Spell, gzip: bool) -> Self {
        let file = Shared::new(File { sink, checksum: None });
        Self { spelling: Spelling { spell, gzip }, text: header, file, crew: None }
    }

    fn send(&mut self, rows: Option<RecordBatch>) -> io::Result<()> {
        let piece = (std::mem::take(&mut self.text), rows);
        let crew = match self.crew.take() {
            Some(crew) => crew,
            None if piece.1.is_none() => return self.file.get().append(self.spelling.pack(piece)?),
            None => Crew::start(self.spelling, self.file.share())?,
        };
        let (reply, packed) = bounded(1);
        if crew.order.send(packed).is_err() || crew.pieces.send((piece, reply)).is_err() {
            return crew.finish().and(Err(panicked()));
        }
        self.crew = Some(crew);
        Ok(())
    }
}

impl Encoder for LinesEncoder {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let (rows, bytes) = (batch.num_rows(), data_bytes(batch));
        if bytes < FEW_BYTES {
            (self.spelling.spell)(batch, &mut self.text)?;
            // Short pieces would pack badly.
            return if self.spelling.gzip && self.text.len() < PIECE_BYTES { Ok(()) } else { self.send(None) };
        }
        let step = rows.div_ceil(bytes.div_ceil(PIECE_BYTES)).max(1);
        slices(batch.clone(), step).try_for_each(|rows| self.send(Some(rows)))
    }

    fn finish(&mut self) -> io::Result<()> {
        self.send(None)?;
        self.crew.take().map_or(Ok(()), Crew::finish)?;
        let File { sink, checksum } = &mut *self.file.get();
        if let Some(checksum) = checksum {
            sink.write_all(
                &[&DEFLATE_END[..], &checksum.sum().to_le_bytes(), &checksum.amount().to_le_bytes()].concat(),
            )?;
        }
        sink.flush()
    }
}

impl Drop for LinesEncoder {
    fn drop(&mut self) {
        // The job has stopped for another reason, which is the one to tell.
        let _ = self.crew.take().map(Crew::finish);
    }
}

impl Spelling {
    /// Under gzip, each piece ends on a whole byte and refers to no other, so that they join into one stream.
    fn pack(self, (mut text, rows): Piece) -> io::Result<Packed> {
        if let Some(rows) = rows {
            text.reserve(2 * data_bytes(&rows));
            (self.spell)(&rows, &mut text)?;
        }
        if !self.gzip {
            return Ok((text, None));
        }
        let (mut packer, mut checksum) =
            (DeflateEncoder::new(Vec::new(), flate2::Compression::new(GZIP_LEVEL)), Crc::new());
        checksum.update(&text);
        packer.write_all(&text)?;
        Ok((packer.flush_finish()?, Some(checksum)))
    }
}

impl File {
    fn append(&mut self, (bytes, checksum): Packed) -> io::Result<()> {
        if let Some(checksum) = checksum {
            if self.checksum.is_none() {
                self.sink.write_all(&GZIP_HEADER)?;
            }
            self.checksum.get_or_insert_with(Crc::new).combine(&checksum);
        }
        self.sink.write_all(&bytes)?;
        self.sink.flush()
    }
}

/// Threads that pack pieces, and one that writes them. That one stops at the first error.
struct Crew {
    pieces: Sender<(Piece, Sender<io::Result<Packed>>)>,
    order: Sender<Receiver<io::Result<Packed>>>,
    writer: JoinHandle<io::Result<()>>,
}

impl Crew {
    fn start(spelling: Spelling, file: Shared<File>) -> io::Result<Self> {
        let (pieces, waiting) = bounded::<(Piece, Sender<io::Result<Packed>>)>(workers() + 1);
        let (order, replies) = bounded::<Receiver<io::Result<Packed>>>(workers() + 1);
        for _ in 0..workers() {
            let waiting = waiting.clone();
            // Nobody waits for the reply once the writer has failed.
            let work = move || waiting.iter().for_each(|(piece, reply)| drop(reply.send(spelling.pack(piece))));
            thread::Builder::new().name("spell".into()).spawn(work)?;
        }
        let write = move || {
            replies.iter().try_for_each(|reply| {
                let packed = reply.recv().map_err(|_| panicked())??;
                file.get().append(packed)
            })
        };
        Ok(Self { pieces, order, writer: thread::Builder::new().name("write".into()).spawn(write)? })
    }

    fn finish(self) -> io::Result<()> {
        drop((self.pieces, self.order));
        self.writer.join().map_err(|_| panicked())?
    }
}

fn panicked() -> io::Error {
    io::Error::other("a thread that writes text panicked. This is a bug.")
}
