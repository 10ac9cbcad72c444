//! A listing in a random order, which is sorted on disk like the listing itself.

use std::io;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::spool::{Sorter, Spool};
use super::{Listing, spooling};
use crate::io::Result;

const FILES_IN_MEMORY: usize = 1 << 16;

impl Listing {
    /// Puts the files in an order that depends only on the seed and on their names. They are numbered afresh, so this
    /// comes before anything is noted about them.
    pub(in crate::io) fn shuffle(&mut self, seed: u64) -> Result<()> {
        self.spool = shuffled(&self.spool, seed).map_err(spooling)?;
        Ok(())
    }
}

/// A record holds no NUL, so each file travels through the sort as JSON.
fn shuffled(files: &Spool, seed: u64) -> io::Result<Spool> {
    let (mut records, mut sorter) = (files.records(), Sorter::new(FILES_IN_MEMORY));
    while let Ok(file) = <[_; 4]>::try_from(records.by_ref().take(4).collect::<io::Result<Vec<_>>>()?) {
        let [_, name, ..] = &file;
        sorter.push(serde_json::to_vec(&(format!("{:016x}", xxh3_64_with_seed(name, seed)), &file))?)?;
    }
    let mut shuffled = Spool::default();
    for sorted in sorter.finish()? {
        let (_, file): (String, [Vec<u8>; 4]) = serde_json::from_slice(&sorted?)?;
        file.iter().try_for_each(|record| shuffled.push(record))?;
    }
    Ok(shuffled)
}
