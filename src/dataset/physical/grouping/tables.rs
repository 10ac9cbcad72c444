//! The groups so far: one table, or one for each share of the keys' hashes.

use std::panic::resume_unwind;
use std::sync::{Arc, Mutex};
use std::thread;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;

use super::groups::{Groups, Layout, Piece};
use crate::Result;
use crate::dataset::physical::hashes;
use crate::engine::lock;
use crate::io::workers;

const SHARES: usize = 64;

/// The most groups, or rows of a piece, that are not worth dealing out.
const FEW: usize = 16 << 10;

/// A piece whose rows, if they are many, are in the order of their shares.
pub(super) struct Dealt {
    piece: Piece,
    /// Zero, then where each share ends. It is empty if the rows are as they came.
    ends: Vec<usize>,
}

impl Dealt {
    pub(super) fn new(piece: Piece, layout: &Layout) -> Result<Self> {
        let is_many = piece.batch().num_rows() > FEW;
        let whole = Self { piece, ends: Vec::new() };
        if is_many { whole.dealt(layout) } else { Ok(whole) }
    }

    fn dealt(self, layout: &Layout) -> Result<Self> {
        if !self.ends.is_empty() {
            return Ok(self);
        }
        let batch = self.piece.batch();
        let hashes = hashes(&batch.columns()[..layout.keys.fields().len()])?;
        let share = |hash: u64| (hash >> (u64::BITS - SHARES.ilog2())) as usize;
        let mut ends = vec![0; SHARES + 1];
        hashes.iter().for_each(|&hash| ends[share(hash) + 1] += 1);
        (0..SHARES).for_each(|share| ends[share + 1] += ends[share]);
        let (mut next, mut rows) = (ends.clone(), vec![0_u32; hashes.len()]);
        for (row, &hash) in (0..).zip(&hashes) {
            rows[next[share(hash)]] = row;
            next[share(hash)] += 1;
        }
        Ok(Self { piece: self.piece.with(take_record_batch(batch, &UInt32Array::from(rows))?), ends })
    }

    fn share(&self, index: usize) -> Piece {
        self.piece.with(self.piece.batch().slice(self.ends[index], self.ends[index + 1] - self.ends[index]))
    }

    pub(super) fn into_states(self, layout: &Arc<Layout>) -> Result<RecordBatch> {
        if let Piece::States(states) = self.piece {
            return Ok(states);
        }
        let mut groups = Groups::new(layout)?;
        groups.add(&self.piece)?;
        groups.states()
    }
}

pub(super) struct Tables {
    layout: Arc<Layout>,
    tables: Vec<Groups>,
    /// Pieces wait until they come to `most_waiting` bytes, so that a table is used many times while it is in the cache.
    waiting: Vec<Dealt>,
    waiting_bytes: usize,
    most_waiting: usize,
}

impl Tables {
    pub(super) fn new(layout: &Arc<Layout>, most_waiting: usize) -> Result<Self> {
        let tables = vec![Groups::new(layout)?];
        Ok(Self { layout: Arc::clone(layout), tables, waiting: Vec::new(), waiting_bytes: 0, most_waiting })
    }

    /// In bytes.
    pub(super) fn size(&self) -> usize {
        self.tables.iter().map(Groups::size).sum::<usize>() + self.waiting_bytes
    }

    pub(super) fn add(&mut self, piece: Dealt) -> Result<()> {
        if let [only] = &mut self.tables[..] {
            if piece.ends.is_empty() && only.len() <= FEW {
                return only.add(&piece.piece);
            }
            let shares = (0..SHARES).map(|_| Groups::new(&self.layout)).collect::<Result<_>>()?;
            let so_far = std::mem::replace(&mut self.tables, shares).swap_remove(0).states()?;
            self.add(Dealt { piece: Piece::States(so_far), ends: Vec::new() })?;
        }
        self.waiting_bytes += piece.piece.batch().get_array_memory_size();
        self.waiting.push(piece.dealt(&self.layout)?);
        if self.waiting_bytes > self.most_waiting { self.catch_up() } else { Ok(()) }
    }

    /// Adds the waiting pieces, on all cores.
    fn catch_up(&mut self) -> Result<()> {
        let (pieces, tables) = (std::mem::take(&mut self.waiting), Mutex::new(self.tables.iter_mut().enumerate()));
        self.waiting_bytes = 0;
        let next = || lock(&tables).next();
        let work = || {
            std::iter::from_fn(next)
                .try_for_each(|(share, table)| pieces.iter().try_for_each(|piece| table.add(&piece.share(share))))
        };
        thread::scope(|scope| {
            let others = Vec::from_iter((1..if pieces.is_empty() { 1 } else { workers() }).map(|_| scope.spawn(work)));
            let own = work();
            others.into_iter().try_for_each(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic))).and(own)
        })
    }

    pub(super) fn finish(mut self) -> Result<Vec<Groups>> {
        self.catch_up()?;
        Ok(self.tables)
    }
}
