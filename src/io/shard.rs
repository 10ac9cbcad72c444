//! A run of consecutive rows of an input. The rows before it are read and dropped, so its keys are those of the whole.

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
}
