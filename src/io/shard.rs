//! A run of consecutive rows of an input. Those before it that a reader cannot pass over are read and dropped.

use std::ops::Range;

use super::source::Batches;

/// The rows of the shard with this index, among `count` that are as even as they can be.
pub(super) fn bounds(rows: &Range<u64>, index: usize, count: usize) -> Range<u64> {
    let start = |index: usize| rows.start + (u128::from(rows.end - rows.start) * index as u128 / count as u128) as u64;
    start(index)..start(index + 1)
}

pub(super) fn only(mut batches: Batches, rows: Range<u64>) -> Batches {
    let mut next = if rows.is_empty() { rows.end } else { 0 };
    Box::new(std::iter::from_fn(move || {
        while next < rows.end {
            let batch = match batches.next()? {
                Ok(batch) => batch,
                failed => return Some(failed),
            };
            let first = next;
            next += batch.num_rows() as u64;
            let (start, end) = (first.max(rows.start), next.min(rows.end));
            if start < end {
                return Some(Ok(batch.slice((start - first) as usize, (end - start) as usize)));
            }
        }
        None
    }))
}

#[cfg(test)]
mod tests {
    use crate::io::testing::{Contents, Folder, open};
    use crate::{CsvOptions, Dataset, RunOptions, WriteOptions};

    #[test]
    fn shards_are_even_runs_of_the_whole_with_its_keys_and_types() {
        let folder = Folder::new();
        folder.write("t/a.csv", (0..200).fold("n\n".to_owned(), |text, n| text + &format!("{n}\n")));
        folder.write("t/b.csv", "n\n0.5\n");
        let scan = open(&folder.path("t")).unwrap();
        let whole = Contents::of(&scan);
        for count in [1, 2, 7, 300] {
            let shard = |index| Contents::in_batches_of(&scan.shard(index, count).unwrap(), 64);
            let shards = Vec::from_iter((0..count).map(shard));
            assert!(shards.iter().all(|shard| shard.keys.len().abs_diff(201 / count) <= 1));
            assert_eq!(Vec::from_iter(shards.iter().flat_map(|shard| shard.cells("n"))), whole.cells("n"));
            assert_eq!(Vec::from_iter(shards.into_iter().flat_map(|shard| shard.keys)), whole.keys);
        }
    }

    #[test]
    fn a_shard_of_parquet_finds_its_rows_among_the_row_groups() {
        let folder = Folder::new();
        for (name, rows) in [("a", 0..50), ("b", 50..50), ("c", 50..73)] {
            let lines = String::from_iter(rows.map(|n| format!("{n}\n")));
            folder.write("rows.csv", format!("n\n-1\n{lines}"));
            folder.write("t/.keep", "");
            let how = WriteOptions { row_group_size: Some(7), ..WriteOptions::default() };
            let rows = Dataset::read_csv(folder.path("rows.csv"), CsvOptions::default()).filter("n >= 0");
            rows.write_with(&folder.path(&format!("t/{name}.parquet")), &how, &RunOptions::default()).unwrap();
        }
        let scan = open(&folder.path("t")).unwrap();
        for count in [2, 5, 73, 100] {
            let shards = Vec::from_iter((0..count).map(|index| Contents::of(&scan.shard(index, count).unwrap())));
            assert_eq!(
                Vec::from_iter(shards.iter().flat_map(|shard| shard.cells("n"))),
                Contents::of(&scan).cells("n")
            );
            assert_eq!(Vec::from_iter(shards.into_iter().flat_map(|shard| shard.keys)), Contents::of(&scan).keys);
        }
    }
}
