//! Finds the rows whose keys have the same hash as another row's.

use std::ops::Range;

use arrow::buffer::NullBuffer;

/// Rows in the order of their buckets, and in their own order within each.
pub(super) struct Index {
    /// Where each bucket starts, and then the end.
    starts: Vec<u32>,
    entries: Vec<Entry>,
    /// The high bits of a hash are its bucket.
    shift: u32,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    /// The low bits of the hash.
    tag: u32,
    row: u32,
}

impl Index {
    /// Of the rows that are `valid`.
    pub(super) fn new(hashes: &[u64], valid: Option<&NullBuffer>) -> Self {
        let buckets = (2 * hashes.len()).next_power_of_two().max(2);
        let shift = u64::BITS - buckets.ilog2();
        let rows = || hashes.iter().enumerate().filter(|(row, _)| valid.is_none_or(|valid| valid.is_valid(*row)));
        let mut starts = vec![0_u32; buckets + 1];
        rows().for_each(|(_, hash)| starts[(hash >> shift) as usize] += 1);
        (0..buckets).for_each(|bucket| starts[bucket + 1] += starts[bucket]);
        // One more, so that an empty last bucket has an entry to look at too.
        let mut entries = vec![Entry::default(); starts[buckets] as usize + 1];
        for (row, &hash) in rows().rev() {
            let start = &mut starts[(hash >> shift) as usize];
            *start -= 1;
            entries[*start as usize] = Entry { tag: hash as u32, row: row as u32 };
        }
        Self { starts, entries, shift }
    }

    /// Begins to look these hashes up. Each pass over them has no branch, so its reads of memory overlap.
    pub(super) fn probe(&self, hashes: Vec<u64>) -> Probe {
        let buckets = Vec::from_iter(hashes.iter().map(|hash| {
            let bucket = (hash >> self.shift) as usize;
            self.starts[bucket]..self.starts[bucket + 1]
        }));
        std::hint::black_box(buckets.iter().fold(0, |all, bucket| all ^ self.entries[bucket.start as usize].tag));
        Probe { hashes, buckets, row: 0 }
    }
}

pub(super) struct Probe {
    hashes: Vec<u64>,
    /// The entries that each row has yet to be compared with.
    buckets: Vec<Range<u32>>,
    /// All the rows before it are done.
    pub(super) row: usize,
}

impl Probe {
    /// The next pairs of a probing row and an indexed one, in order, until their `cost` has used up the `budget`.
    pub(super) fn next_pairs(
        &mut self,
        index: &Index,
        budget: usize,
        cost: impl Fn(usize, usize) -> usize,
    ) -> (Vec<u32>, Vec<u32>) {
        let rows = self.hashes.len() - self.row;
        let (mut probing, mut indexed, mut spent) = (Vec::with_capacity(rows), Vec::with_capacity(rows), 0);
        while self.row < self.hashes.len() {
            let (tag, bucket) = (self.hashes[self.row] as u32, &mut self.buckets[self.row]);
            for (passed, entry) in (0..).zip(&index.entries[bucket.start as usize..bucket.end as usize]) {
                if entry.tag == tag {
                    if spent > budget {
                        bucket.start += passed;
                        return (probing, indexed);
                    }
                    spent += cost(self.row, entry.row as usize);
                    probing.push(self.row as u32);
                    indexed.push(entry.row);
                }
            }
            self.row += 1;
        }
        (probing, indexed)
    }
}
