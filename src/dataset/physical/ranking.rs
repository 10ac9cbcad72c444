//! Finds the stable order of rows in memory, from keys that compare as bytes.
//!
//! The keys are cut into ranges at values from an even sample, and each thread picks out and sorts the rows of one
//! range. Equal keys share a range, so the order is the same on any number of threads.

use std::panic::resume_unwind;
use std::thread;

use arrow::row::Rows;

use crate::io::workers;

/// What ranking takes for each row: its entry, and the sort's room to merge half of them.
pub(super) const RANKING_BYTES: usize = size_of::<Entry>() * 3 / 2;

/// Fewer rows do not pay for a thread.
const ROWS_PER_THREAD: usize = 1 << 15;
const SAMPLES_PER_THREAD: usize = 1 << 10;

/// The batch and the row of the first `fetch` keys, in order.
pub(super) fn rank(batches: &[&Rows], fetch: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
    let rows: usize = batches.iter().map(|keys| keys.num_rows()).sum();
    let threads = if fetch < ROWS_PER_THREAD { 1 } else { (rows / ROWS_PER_THREAD).clamp(1, workers()) };
    let ranges = Keys { batches, rows, fetch }.sorted_ranges(threads);
    ranges.into_iter().flatten().take(fetch).map(|entry| (entry.batch as usize, entry.row as usize))
}

/// A row, with sixteen bytes of its key at hand, since those settle most comparisons.
#[derive(Clone, Copy)]
struct Entry {
    /// A `u128` would be aligned to more bytes.
    part: [u64; 2],
    batch: u32,
    row: u32,
}

impl Entry {
    const PART: usize = 16;

    #[inline]
    fn part(self) -> u128 {
        u128::from(self.part[0]) << 64 | u128::from(self.part[1])
    }

    #[inline]
    fn with_part(self, part: u128) -> Self {
        Self { part: [(part >> 64) as u64, part as u64], ..self }
    }
}

/// The first bytes, as a number that compares as they do.
#[inline]
fn start(key: &[u8]) -> u128 {
    if let Some(whole) = key.first_chunk() {
        return u128::from_be_bytes(*whole);
    }
    // The two halves of a short key may overlap.
    match key.first_chunk().zip(key.last_chunk()) {
        Some((&first, &last)) => {
            u128::from(u64::from_be_bytes(first)) << 64 | u128::from(u64::from_be_bytes(last)) << (128 - 8 * key.len())
        }
        None => key.iter().rev().fold(0, |part, &byte| part >> 8 | u128::from(byte) << 120),
    }
}

/// A key after its start, so that two of them seldom need their bytes compared.
type Bound<'a> = (u128, &'a [u8]);

struct Keys<'a> {
    batches: &'a [&'a Rows],
    rows: usize,
    fetch: usize,
}

impl Keys<'_> {
    fn key(&self, entry: &Entry) -> &[u8] {
        self.batches[entry.batch as usize].row(entry.row as usize).data()
    }

    fn sorted_ranges(&self, threads: usize) -> Vec<Vec<Entry>> {
        if threads == 1 {
            return vec![self.sorted_range(None, None, self.rows)];
        }
        let step = (self.rows / threads / SAMPLES_PER_THREAD).max(1);
        let mut sample = Vec::from_iter(self.batches.iter().flat_map(|keys| keys.iter()).step_by(step));
        sample.sort_unstable();
        let bound = |range: usize| {
            let key = sample.get(range * sample.len() / threads).filter(|_| range > 0)?.data();
            Some((start(key), key))
        };
        let room = self.rows / threads * 9 / 8;
        thread::scope(|scope| {
            let bounds = (0..threads).map(|range| (bound(range), bound(range + 1)));
            let sorters =
                Vec::from_iter(bounds.map(|(low, high)| scope.spawn(move || self.sorted_range(low, high, room))));
            sorters.into_iter().map(|sorter| sorter.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
        })
    }

    /// The rows from `low` up to `high`, which is left out.
    fn sorted_range(&self, low: Option<Bound<'_>>, high: Option<Bound<'_>>, room: usize) -> Vec<Entry> {
        let mut entries = Vec::with_capacity(room);
        for (batch, keys) in (0..).zip(self.batches) {
            for (row, key) in (0..).zip(keys.iter()) {
                let key = (start(key.data()), key.data());
                if low.is_none_or(|low| low <= key) && high.is_none_or(|high| key < high) {
                    entries.push(Entry { part: [0; 2], batch, row }.with_part(key.0));
                }
            }
        }
        if self.fetch < entries.len() {
            let place = |entry: &Entry| (entry.batch, entry.row);
            entries.select_nth_unstable_by(self.fetch, |a, b| {
                a.part().cmp(&b.part()).then_with(|| (self.key(a), place(a)).cmp(&(self.key(b), place(b))))
            });
            entries.truncate(self.fetch);
            entries.sort_unstable_by_key(place);
        }
        self.sort(&mut entries);
        entries
    }

    /// Sorts by the starts of the keys, and then each run of ties by the bytes that come next. A row's key is thus
    /// fetched once for each sixteen bytes, and not once for each comparison.
    fn sort(&self, entries: &mut [Entry]) {
        let mut unsorted = vec![(entries, Entry::PART)];
        while let Some((entries, compared)) = unsorted.pop() {
            entries.sort_by_key(|entry| entry.part());
            // No key is the start of another, so keys that agree this far either all end here or all go on.
            for ties in entries.chunk_by_mut(|a, b| a.part == b.part) {
                if ties.len() > 1 && self.key(&ties[0]).len() > compared {
                    ties.iter_mut().for_each(|entry| *entry = entry.with_part(start(&self.key(entry)[compared..])));
                    unsorted.push((ties, compared + Entry::PART));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int8Array, StringArray};
    use arrow::datatypes::DataType;
    use arrow::row::{RowConverter, SortField};
    use rand::prelude::*;

    use super::*;

    #[test]
    fn any_number_of_threads_gives_the_order_of_a_stable_sort() {
        let mut random = StdRng::seed_from_u64(7);
        let converter = RowConverter::new([DataType::Utf8, DataType::Int8].map(SortField::new).into()).unwrap();
        for _ in 0..200 {
            let (prefix, longest) = ("x".repeat(random.random_range(0..3) * 14), random.random_range(1..12));
            let (mut batches, mut expected) = (Vec::new(), Vec::new());
            for batch in 0..random.random_range(1..5) {
                let (mut texts, mut numbers) = (Vec::new(), Vec::new());
                for row in 0..random.random_range(0..80) {
                    let length = random.random_range(0..longest);
                    let text = (0..length).fold(prefix.clone(), |text, _| text + ["a", "b"][random.random_range(0..2)]);
                    let number = random.random_range(-1..2_i8);
                    expected.push((text.clone(), number, (batch, row)));
                    texts.push(text);
                    numbers.push(number);
                }
                let columns: [ArrayRef; 2] = [Arc::new(StringArray::from(texts)), Arc::new(Int8Array::from(numbers))];
                batches.push(converter.convert_columns(&columns).unwrap());
            }
            expected.sort();
            let (fetch, threads) = (random.random_range(0..400), random.random_range(1..6));
            let keys = Keys { batches: &Vec::from_iter(&batches), rows: expected.len(), fetch };
            let found = keys.sorted_ranges(threads).into_iter().flatten().map(|entry| (entry.batch, entry.row));
            assert!(found.take(fetch).eq(expected.into_iter().map(|(_, _, place)| place).take(fetch)));
        }
    }
}
