//! The bytes of a Parquet file, as its decoder asks for them.
//!
//! Of an object, only the wanted column chunks are fetched. They all start at once, and each stays a bounded distance
//! ahead of the decoder.

use std::fmt::Display;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::engine::lock;
use crate::io::listing::InputFile;
use crate::io::store::{Content, FileReader};
use crate::io::{Error, Result};

/// The bytes of one row group that may be on their way, shared between its columns.
const REACH: u64 = 16 << 20;
const LEAST_REACH: u64 = 256 << 10;

/// Wanted columns that lie within this many bytes are fetched in one request.
const TOGETHER: u64 = 1 << 20;

/// Enough for a page's header.
const HEADER_BYTES: usize = 512;

#[derive(Clone)]
pub(super) struct Chunks(Arc<Open>);

struct Open {
    file: Arc<InputFile>,
    size: u64,
    /// In order, each with the first byte that it serves.
    readers: Vec<(u64, Mutex<FileReader>)>,
    /// The decoder passes on only the text of an error, so one of the storage is kept here.
    fault: Mutex<Option<io::Error>>,
}

impl Chunks {
    /// For reading `ranges`, or with none, any part of the file.
    pub(super) fn open(file: &Arc<InputFile>, mut ranges: Vec<Range<u64>>) -> Result<Self> {
        ranges.sort_by_key(|range| range.start);
        let span = ranges.first().zip(ranges.last()).map(|(first, last)| first.start..last.end);
        if !matches!(file.content, Content::Object(_)) {
            ranges.clear();
        } else if let Some(span) = span.filter(|span| span.end - span.start <= TOGETHER) {
            ranges = Vec::from([span]);
        }
        let reach = (REACH / ranges.len().max(1) as u64).max(if ranges.len() == 1 { TOGETHER } else { LEAST_REACH });
        let mut readers = Vec::new();
        for range in ranges {
            let mut reader = file.open()?;
            reader.expect(range.clone(), reach);
            readers.push((range.start, Mutex::new(reader)));
        }
        if readers.is_empty() {
            readers.push((0, Mutex::new(file.open()?)));
        }
        let size = lock(&readers[0].1).size();
        Ok(Self(Arc::new(Open { file: Arc::clone(file), size, readers, fault: Mutex::default() })))
    }

    /// Whose fault an error of the decoder is.
    pub(super) fn blame(&self, error: impl Display) -> Error {
        match lock(&self.0.fault).take() {
            Some(cause) => Error::reading(&self.0.file.path)(cause),
            None => Error::invalid(&self.0.file.path, format!("not a readable Parquet file ({error})")),
        }
    }

    fn at(&self, position: u64) -> Cursor {
        let reader = self.0.readers.partition_point(|(start, _)| *start <= position).saturating_sub(1);
        Cursor { chunks: self.clone(), reader, position }
    }
}

pub(super) struct Cursor {
    chunks: Chunks,
    reader: usize,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut reader = lock(&self.chunks.0.readers[self.reader].1);
        let read = reader.seek(SeekFrom::Start(self.position)).and_then(|_| reader.read(buffer)).map_err(|cause| {
            let kind = cause.kind();
            *lock(&self.chunks.0.fault) = Some(cause);
            kind
        })?;
        self.position += read as u64;
        Ok(read)
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.size
    }
}

impl ChunkReader for Chunks {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(HEADER_BYTES, self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.len() {
            return Err(ParquetError::EOF("it is cut short".into()));
        }
        let mut bytes = vec![0; length];
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
