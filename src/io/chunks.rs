//! A text file as a series of chunks that each hold whole rows, so that they can be parsed on any thread.
//!
//! gzip is unpacked, and the text comes out as UTF-8 with no byte order mark. A chunk is about the size that is asked
//! for, or one row if that is longer; a row past [`MAX_ROW_BYTES`] is an error.

use std::io::{self, Read};
use std::sync::Arc;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use memchr::{memchr_iter, memchr2, memmem};

use super::format::is_gzip;
use super::listing::InputFile;
use super::{CsvOptions, Error, MAX_ROW_BYTES, Result};

/// Small enough that a chunk and what is made of it stay in a core's cache.
pub(super) const CHUNK_BYTES: usize = 256 << 10;

/// Read past the wanted size, in the hope that it holds the end of the row.
const SLACK_BYTES: usize = 1 << 10;

/// The chunk that gives a batch of about `batch_bytes`. Parsed rows can be larger than their text.
pub(super) fn chunk_bytes(batch_bytes: usize) -> usize {
    (batch_bytes / 2).clamp(1, CHUNK_BYTES)
}

/// Whole rows of one file.
pub(super) struct Chunk {
    pub(super) bytes: Vec<u8>,
    pub(super) origin: Origin,
}

/// Where a chunk starts.
#[derive(Clone)]
pub(super) struct Origin {
    pub(super) file: Arc<InputFile>,
    line: u64,
    encoding: Option<&'static Encoding>,
}

impl Origin {
    /// The line of the byte that follows `before`, which starts where the chunk does.
    pub(super) fn line_after(&self, before: &[u8]) -> u64 {
        self.line + memchr_iter(b'\n', before).count().max(memchr_iter(b'\r', before).count()) as u64
    }

    pub(super) fn error_after(&self, before: &[u8], reason: impl Into<String>) -> Error {
        Error::line(&self.file.path, self.line_after(before), reason)
    }
}

impl Chunk {
    pub(super) fn into_text(self) -> Result<(String, Origin)> {
        let Self { bytes, origin } = self;
        let text = String::from_utf8(bytes).map_err(|error| {
            let reason = "this is not UTF-8 text. Name the file's encoding, as in --encoding windows-1252.";
            origin.error_after(&error.as_bytes()[..error.utf8_error().valid_up_to()], reason)
        })?;
        // The decoder leaves this character wherever the bytes mean nothing in the encoding.
        if let Some(encoding) = origin.encoding
            && let Some(at) = memmem::find(text.as_bytes(), "\u{fffd}".as_bytes())
        {
            let reason = format!("this is not {} text. Name another --encoding.", encoding.name());
            return Err(origin.error_after(&text.as_bytes()[..at], reason));
        }
        Ok((text, origin))
    }
}

/// The unread part of a text file.
pub(super) struct TextFile {
    reader: Box<dyn Read>,
    buffer: Vec<u8>,
    ended: bool,
    next: Origin,
}

impl TextFile {
    pub(super) fn open(file: Arc<InputFile>, options: &CsvOptions) -> Result<Self> {
        let stored = file.open()?;
        let bytes: Box<dyn Read> =
            if is_gzip(&file.path) { Box::new(MultiGzDecoder::new(stored)) } else { Box::new(stored) };
        let encoding = options.transcoding()?;
        let mut decoder = DecodeReaderBytesBuilder::new();
        let reader = decoder.encoding(encoding).bom_override(true).strip_bom(true).utf8_passthru(true).build(bytes);
        Ok(Self {
            reader: Box::new(reader),
            buffer: Vec::new(),
            ended: false,
            next: Origin { file, line: 1, encoding },
        })
    }

    /// A copy of the next lines, at least `size` bytes of them if the file has that many. They stay unread.
    pub(super) fn peek(&mut self, size: usize) -> Result<Chunk> {
        let end = self.measure(size, line_end)?;
        Ok(Chunk { bytes: self.buffer[..end].to_vec(), origin: self.next.clone() })
    }

    /// Passes over bytes that [`peek`](Self::peek) has shown.
    pub(super) fn skip(&mut self, bytes: usize) {
        self.take(bytes);
    }

    /// Passes over a line, and says whether there was one.
    pub(super) fn skip_line(&mut self) -> Result<bool> {
        let end = self.measure(0, line_end)?;
        self.skip(end);
        Ok(end > 0)
    }

    /// The rest of the file. `row_end(bytes, from)` is the first place past `from` where a row of `bytes` ends.
    pub(super) fn chunks(
        mut self,
        size: usize,
        row_end: impl Fn(&[u8], usize) -> Option<usize>,
    ) -> impl Iterator<Item = Result<Chunk>> {
        let mut failed = false;
        std::iter::from_fn(move || match (!failed).then(|| self.measure(size, &row_end))? {
            Ok(0) => None,
            Ok(end) => Some(Ok(self.take(end))),
            Err(error) => {
                failed = true;
                Some(Err(error))
            }
        })
    }

    /// Reads on until the buffer holds the end of a row past `size`, or of the file, and returns that end.
    fn measure(&mut self, size: usize, row_end: impl Fn(&[u8], usize) -> Option<usize>) -> Result<usize> {
        let mut wanted = size + SLACK_BYTES;
        loop {
            if !self.ended && self.buffer.len() < wanted {
                self.fill(wanted).map_err(Error::reading(&self.next.file.path))?;
            }
            match row_end(&self.buffer, size) {
                Some(end) => return Ok(end),
                None if self.ended => return Ok(self.buffer.len()),
                None if self.buffer.len() < size + MAX_ROW_BYTES => wanted = (2 * wanted).min(size + MAX_ROW_BYTES),
                None => {
                    let mut start = 0;
                    while let Some(length) = row_end(&self.buffer[start..size], 0) {
                        start += length;
                    }
                    let limit = MAX_ROW_BYTES >> 20;
                    let reason =
                        format!("this row is longer than the limit of {limit} MiB. Is a closing quote missing?");
                    return Err(self.next.error_after(&self.buffer[..start], reason));
                }
            }
        }
    }

    /// Reads until the buffer has `size` bytes or the file ends. `read_to_end` would ask for a few kilobytes at first.
    fn fill(&mut self, size: usize) -> io::Result<()> {
        let mut filled = self.buffer.len();
        self.buffer.reserve_exact(size - filled);
        self.buffer.resize(size, 0);
        let mut outcome = Ok(());
        while filled < size && !self.ended && outcome.is_ok() {
            match self.reader.read(&mut self.buffer[filled..]) {
                Ok(read) => (filled, self.ended) = (filled + read, read == 0),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => outcome = Err(error),
            }
        }
        self.buffer.truncate(filled);
        outcome
    }

    fn take(&mut self, end: usize) -> Chunk {
        let rest = self.buffer.split_off(end);
        let chunk = Chunk { bytes: std::mem::replace(&mut self.buffer, rest), origin: self.next.clone() };
        self.next.line = chunk.origin.line_after(&chunk.bytes);
        chunk
    }
}

/// The place after the first line break at or past `from`. It never falls between CR and LF.
pub(super) fn line_end(bytes: &[u8], from: usize) -> Option<usize> {
    let at = from + memchr2(b'\n', b'\r', bytes.get(from..)?)?;
    let is_pair = bytes[at] == b'\r' && *bytes.get(at + 1)? == b'\n';
    Some(at + 1 + usize::from(is_pair))
}
