//! A sorted table from a 64-bit hash to a 64-bit place, kept in a temporary file so that resuming a long job
//! takes little memory: about a tenth of a byte for each entry.
//!
//! Entries are dealt into buckets by their first byte, and each bucket is then sorted on its own. A look-up
//! reads one page.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The hash, then the place, both big-endian so that entries sort as bytes.
type Entry = [[u8; 8]; 2];
const PAGE_ENTRIES: usize = 256;
const PAGE_BYTES: usize = PAGE_ENTRIES * size_of::<Entry>();

/// A file of full pages.
struct Pages {
    file: File,
    count: u64,
}

impl Pages {
    fn new(temporary: &Path) -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(temporary)?, count: 0 })
    }

    /// Appends whole pages, and returns the number of the first.
    fn append(&mut self, entries: &[Entry]) -> io::Result<u64> {
        self.file.write_all(entries.as_flattened().as_flattened())?;
        let first = self.count;
        self.count += (entries.len() / PAGE_ENTRIES) as u64;
        Ok(first)
    }

    fn read(&self, page: u64) -> io::Result<[Entry; PAGE_ENTRIES]> {
        let mut entries = [Entry::default(); PAGE_ENTRIES];
        self.file.read_exact_at(entries.as_flattened_mut().as_flattened_mut(), page * PAGE_BYTES as u64)?;
        Ok(entries)
    }
}

#[derive(Clone, Default)]
struct Bucket {
    pages: Vec<u64>,
    rest: Vec<Entry>,
}

pub(super) struct Builder {
    buckets: Vec<Bucket>,
    dealt: Pages,
    sorted: Pages,
}

impl Builder {
    pub(super) fn new(temporary: &Path) -> io::Result<Self> {
        Ok(Self {
            buckets: vec![Bucket::default(); 256],
            dealt: Pages::new(temporary)?,
            sorted: Pages::new(temporary)?,
        })
    }

    pub(super) fn insert(&mut self, hash: u64, place: u64) -> io::Result<()> {
        let bucket = &mut self.buckets[(hash >> 56) as usize];
        bucket.rest.push([hash.to_be_bytes(), place.to_be_bytes()]);
        if bucket.rest.len() == PAGE_ENTRIES {
            bucket.pages.push(self.dealt.append(&bucket.rest)?);
            bucket.rest.clear();
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> io::Result<Index> {
        let mut first_hashes = Vec::new();
        for Bucket { pages, rest: mut entries } in self.buckets {
            for page in pages {
                entries.extend(self.dealt.read(page)?);
            }
            entries.sort_unstable_by_key(hash_of);
            let Some(&last) = entries.last() else { continue };
            entries.resize(entries.len().next_multiple_of(PAGE_ENTRIES), last);
            first_hashes.extend(entries.iter().step_by(PAGE_ENTRIES).map(hash_of));
            self.sorted.append(&entries)?;
        }
        Ok(Index { pages: self.sorted, first_hashes })
    }
}

pub(super) struct Index {
    pages: Pages,
    first_hashes: Vec<u64>,
}

impl Index {
    /// One of the places that were inserted with this hash.
    pub(super) fn get(&self, hash: u64) -> io::Result<Option<u64>> {
        let Some(page) = self.first_hashes.partition_point(|&first| first <= hash).checked_sub(1) else {
            return Ok(None);
        };
        let entries = self.pages.read(page as u64)?;
        Ok(entries.binary_search_by_key(&hash, hash_of).ok().map(|found| u64::from_be_bytes(entries[found][1])))
    }
}

fn hash_of(entry: &Entry) -> u64 {
    u64::from_be_bytes(entry[0])
}
