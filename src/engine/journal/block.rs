//! The bytes of a segment. Numbers are little-endian.
//!
//! ```text
//! segment = MAGIC block*
//! block   = length:u32 checksum:u64 entry*      the length and XXH3 of the entries
//! entry   = identity:u128 length:u32 answer     the answer in postcard's encoding
//! ```

use std::io::{self, ErrorKind, Read};
use std::ops::Range;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

/// Starts every segment, and ends in the format's version. A segment that starts otherwise is not read.
pub(super) const MAGIC: &[u8; 18] = b"forebay journal 1\n";
const HEADER: usize = 12;
const ENTRY_HEADER: usize = 20;

/// Entries that are not yet a block.
#[derive(Default)]
pub(super) struct Draft(Vec<u8>);

impl Draft {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn push(&mut self, identity: u128, answer: &impl Serialize) -> io::Result<()> {
        let start = self.0.len();
        self.0.extend(identity.to_le_bytes());
        self.0.extend([0; 4]);
        self.0 = postcard::to_extend(answer, std::mem::take(&mut self.0)).map_err(io::Error::other)?;
        let length = u32::try_from(self.0.len() - start - ENTRY_HEADER).map_err(io::Error::other)?;
        self.0[start + 16..start + ENTRY_HEADER].copy_from_slice(&length.to_le_bytes());
        Ok(())
    }

    /// Moves the entries, if any, to the end of `segment` as one block.
    pub(super) fn seal(&mut self, segment: &mut Vec<u8>) {
        if !self.0.is_empty() {
            segment.extend((self.0.len() as u32).to_le_bytes());
            segment.extend(xxh3_64(&self.0).to_le_bytes());
            segment.append(&mut self.0);
        }
    }
}

/// A block whose checksum holds.
pub(super) struct Block {
    bytes: Vec<u8>,
    /// Sorted by identity, each once.
    entries: Vec<(u128, Range<usize>)>,
}

impl Block {
    /// Reads the next block. `None` is the end of the segment, or a block that is cut short or damaged.
    pub(super) fn read(mut segment: impl Read) -> io::Result<Option<Self>> {
        let (mut length, mut checksum) = ([0; 4], [0; 8]);
        match segment.read_exact(&mut length).and_then(|()| segment.read_exact(&mut checksum)) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
            result => result?,
        }
        let length = u32::from_le_bytes(length);
        // The length is unchecked so far, so it does not decide what is allocated.
        let mut bytes = Vec::with_capacity(length.min(1 << 16) as usize);
        segment.take(length.into()).read_to_end(&mut bytes)?;
        Ok((xxh3_64(&bytes) == u64::from_le_bytes(checksum)).then(|| Self::parse(bytes)).flatten())
    }

    fn parse(bytes: Vec<u8>) -> Option<Self> {
        let mut entries = Vec::new();
        let mut end = 0;
        while end != bytes.len() {
            let (identity, rest) = bytes.get(end..)?.split_first_chunk()?;
            let start = end + ENTRY_HEADER;
            end = start + u32::from_le_bytes(*rest.first_chunk()?) as usize;
            entries.push((u128::from_le_bytes(*identity), start..end));
        }
        entries.sort_unstable_by_key(|entry| entry.0);
        entries.dedup_by_key(|entry| entry.0);
        Some(Self { bytes, entries })
    }

    /// The bytes that the block takes in its segment.
    pub(super) fn stored_len(&self) -> u64 {
        (HEADER + self.bytes.len()) as u64
    }

    pub(super) fn identities(&self) -> impl Iterator<Item = u128> {
        self.entries.iter().map(|entry| entry.0)
    }

    pub(super) fn get(&self, identity: u128) -> Option<&[u8]> {
        let found = self.entries.binary_search_by_key(&identity, |entry| entry.0).ok()?;
        Some(&self.bytes[self.entries[found].1.clone()])
    }
}
