//! Sequences of byte strings that may be too long for memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

const MEMORY_BYTES: usize = 256 << 10;

/// Records in the order they were pushed: the newest in memory, the rest in a temporary file with no name.
/// A record holds no NUL, as a path never does.
#[derive(Clone, Debug, Default)]
pub(super) struct Spool {
    file: Option<Arc<File>>,
    newest: Vec<u8>,
}

impl Spool {
    pub(super) fn push(&mut self, record: &[u8]) -> io::Result<()> {
        self.newest.extend_from_slice(record);
        self.newest.push(0);
        if self.newest.len() > MEMORY_BYTES { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(Arc::new(tempfile::tempfile()?)),
        };
        file.as_ref().write_all(&std::mem::take(&mut self.newest))
    }

    /// Any number of these can be read at once.
    pub(super) fn records(&self) -> Records {
        let spilled = Spilled { file: self.file.clone(), offset: 0 };
        BufReader::new(spilled.chain(Cursor::new(self.newest.clone()))).split(0)
    }
}

pub(super) type Records = io::Split<BufReader<io::Chain<Spilled, Cursor<Vec<u8>>>>>;

pub(super) struct Spilled {
    file: Option<Arc<File>>,
    offset: u64,
}

impl Read for Spilled {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.as_ref().map_or(Ok(0), |file| file.read_at(buffer, self.offset))?;
        self.offset += read as u64;
        Ok(read)
    }
}

/// Sorts records, holding at most `run_length` of them in memory.
pub(super) struct Sorter {
    run_length: usize,
    unsorted: Vec<Vec<u8>>,
    runs: Vec<Records>,
}

impl Sorter {
    pub(super) fn new(run_length: usize) -> Self {
        Self { run_length, unsorted: Vec::new(), runs: Vec::new() }
    }

    pub(super) fn push(&mut self, record: Vec<u8>) -> io::Result<()> {
        self.unsorted.push(record);
        if self.unsorted.len() == self.run_length {
            let mut run = self.take_run()?;
            run.spill()?;
            self.runs.push(run.records());
        }
        Ok(())
    }

    fn take_run(&mut self) -> io::Result<Spool> {
        self.unsorted.sort_unstable();
        let mut run = Spool::default();
        self.unsorted.drain(..).try_for_each(|record| run.push(&record))?;
        Ok(run)
    }

    pub(super) fn finish(mut self) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>>> {
        let last = self.take_run()?;
        let mut runs = self.runs;
        runs.push(last.records());
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next().transpose()?.map(|record| Reverse((record, index))));
        }
        Ok(std::iter::from_fn(move || {
            let Reverse((record, index)) = heads.pop()?;
            Some(runs[index].next().transpose().map(|next| {
                heads.extend(next.map(|next| Reverse((next, index))));
                record
            }))
        }))
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_spool_past_its_memory_gives_every_record_to_each_reader() {
        let records: Vec<_> = (0..50_000).map(|n| format!("photo-{n}.jpg").into_bytes()).collect();
        let mut spool = Spool::default();
        records.iter().for_each(|record| spool.push(record).unwrap());
        assert!(spool.file.is_some() && spool.newest.len() <= MEMORY_BYTES);
        let side_by_side = spool.records().zip(spool.records()).map(|(a, b)| (a.unwrap(), b.unwrap()));
        assert!(side_by_side.eq(records.iter().map(|record| (record.clone(), record.clone()))));
    }

    #[test]
    fn sorting_in_runs_equals_sorting_in_memory() {
        let mut random = StdRng::seed_from_u64(1);
        for count in [0, 1, 6, 7, 8, 14, 200] {
            let mut records: Vec<_> = (0..count).map(|_| random.random_range(0..99).to_string().into_bytes()).collect();
            let mut sorter = Sorter::new(7);
            records.iter().for_each(|record| sorter.push(record.clone()).unwrap());
            records.sort();
            assert_eq!(sorter.finish().unwrap().map(Result::unwrap).collect::<Vec<_>>(), records);
        }
    }
}
