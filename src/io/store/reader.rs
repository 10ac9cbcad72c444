//! Reads a file's bytes wherever they are.
//!
//! An object is fetched in blocks, several at once and ahead of the reader. The further it is read in sequence, the
//! further ahead they reach, up to a bound, so a glance at a header costs one small request.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::{Object, Pending};

const FIRST_REACH: u64 = 1 << 20;
const FULL_REACH: u64 = 32 << 20;
const BLOCK_BYTES: u64 = 4 << 20;

/// Where a listed file's bytes are.
#[derive(Clone, Debug, Default)]
pub(in crate::io) enum Content {
    /// At its path.
    #[default]
    Local,
    Object(Object),
    /// In part of a temporary file, since it was downloaded or converted.
    Copy(Arc<File>, Range<u64>),
}

/// A file that is open. It has no buffer of its own unless it is an object.
pub(in crate::io) struct FileReader {
    size: u64,
    position: u64,
    source: Source,
}

enum Source {
    Local(File),
    Copy(Arc<File>, u64),
    Object(Box<Blocks>),
}

impl FileReader {
    pub(in crate::io) fn open(path: &Path, content: &Content) -> io::Result<Self> {
        let (size, source) = match content {
            Content::Local => File::open(path).and_then(|file| Ok((file.metadata()?.len(), Source::Local(file))))?,
            Content::Copy(file, range) => (range.end - range.start, Source::Copy(Arc::clone(file), range.start)),
            Content::Object(object) => (object.version.size, Source::Object(Box::new(Blocks::new(object.clone())))),
        };
        Ok(Self { size, position: 0, source })
    }

    pub(in crate::io) fn size(&self) -> u64 {
        self.size
    }

    /// Says that just `range` will be read. An object starts fetching it now, up to `reach` bytes at a time.
    pub(in crate::io) fn expect(&mut self, range: Range<u64>, reach: u64) {
        if let Source::Object(blocks) = &mut self.source {
            (blocks.end, blocks.reach, blocks.full_reach) = (range.end.min(self.size), reach, reach);
            blocks.ahead.clear();
            blocks.send_for(range.start);
        }
    }
}

impl Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.size.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        let read = match &mut self.source {
            Source::Local(file) => file.read_at(buffer, self.position)?,
            _ if left == 0 => 0,
            Source::Copy(file, start) => file.read_at(&mut buffer[..left], *start + self.position)?,
            Source::Object(blocks) => blocks.at(self.position)?.read(buffer)?,
        };
        self.position += read as u64;
        Ok(read)
    }
}

impl Seek for FileReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

struct Blocks {
    object: Object,
    /// Nothing past this is fetched.
    end: u64,
    /// How many bytes may be on their way.
    reach: u64,
    full_reach: u64,
    current: (u64, Bytes),
    /// Consecutive blocks that were sent for.
    ahead: VecDeque<(Range<u64>, Pending<Bytes>)>,
}

impl Blocks {
    fn new(object: Object) -> Self {
        let (end, current) = (object.version.size, (0, Bytes::new()));
        Self { object, end, reach: FIRST_REACH, full_reach: FULL_REACH, current, ahead: VecDeque::new() }
    }

    /// The bytes from `position` to the end of their block.
    fn at(&mut self, position: u64) -> io::Result<&[u8]> {
        let held = self.current.0..self.current.0 + self.current.1.len() as u64;
        if !held.contains(&position) {
            while self.ahead.front().is_some_and(|(range, _)| !range.contains(&position)) {
                self.ahead.pop_front();
            }
            if position == held.end && !held.is_empty() {
                self.reach = (4 * self.reach).min(self.full_reach);
            } else if self.ahead.is_empty() {
                self.reach = FIRST_REACH.min(self.full_reach);
            }
            self.send_for(position);
            let Some((range, block)) = self.ahead.pop_front() else { return Ok(&[]) };
            self.current = (range.start, block.wait()?);
        }
        Ok(self.current.1.get((position - self.current.0) as usize..).unwrap_or_default())
    }

    fn send_for(&mut self, position: u64) {
        let mut next = self.ahead.back().map_or(position, |(range, _)| range.end);
        while next < self.end.min(position + self.reach) {
            let range = next..self.end.min(next + self.reach.min(BLOCK_BYTES));
            next = range.end;
            self.ahead.push_back((range.clone(), Pending::start(self.object.clone().get(range))));
        }
    }
}
