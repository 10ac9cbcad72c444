//! Finds the answers of earlier runs.
//!
//! A rerun asks for rows in about the order they were finished in, so most are in a block that was just loaded.
//! The index finds the others. An entry that is damaged or gone is simply not found, and is computed again.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use serde::de::DeserializeOwned;

use super::block::{Block, MAGIC};
use super::fault;
use super::index::{Builder, Index};
use crate::engine::unless_absent;
use crate::{Error, Result};

const RECENT_BLOCKS: usize = 16;

pub(crate) struct Reader {
    /// Each segment with the place of its first byte, as if they were laid end to end.
    segments: Vec<(u64, PathBuf)>,
    /// From half of an identity to the place of its block. `None` if there are no segments.
    index: Option<Index>,
    temporary: PathBuf,
    /// The newest first.
    recent: RwLock<VecDeque<Block>>,
}

impl Reader {
    pub(super) fn open(paths: Vec<PathBuf>, temporary: &Path) -> Result<Self> {
        let mut reader = Self { segments: vec![], index: None, temporary: temporary.into(), recent: RwLock::default() };
        if paths.is_empty() {
            return Ok(reader);
        }
        let mut index = Builder::new(temporary).map_err(spill_fault(temporary))?;
        let mut place = 0;
        for path in paths {
            let Some(mut segment) = open_segment(&path).map_err(fault(&path))? else { continue };
            let start = place;
            place += MAGIC.len() as u64;
            while let Some(block) = Block::read(&mut segment).map_err(fault(&path))? {
                for identity in block.identities() {
                    index.insert(identity as u64, place).map_err(spill_fault(temporary))?;
                }
                place += block.stored_len();
            }
            reader.segments.push((start, path));
        }
        reader.index = Some(index.finish().map_err(spill_fault(temporary))?);
        Ok(reader)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub(crate) fn get<A: DeserializeOwned>(&self, identity: u128) -> Result<Option<A>> {
        let Some(index) = &self.index else { return Ok(None) };
        let find = |block: &Block| postcard::from_bytes(block.get(identity)?).ok();
        if let Some(answer) = self.recent.read().unwrap_or_else(PoisonError::into_inner).iter().find_map(find) {
            return Ok(Some(answer));
        }
        let Some(place) = index.get(identity as u64).map_err(spill_fault(&self.temporary))? else { return Ok(None) };
        let (start, path) = &self.segments[self.segments.partition_point(|(start, _)| *start <= place) - 1];
        let Some(block) = load(path, place - start).map_err(fault(path))? else { return Ok(None) };
        let answer = find(&block);
        let mut recent = self.recent.write().unwrap_or_else(PoisonError::into_inner);
        recent.truncate(RECENT_BLOCKS - 1);
        recent.push_front(block);
        Ok(answer)
    }
}

/// The segment at its first block, if it is still there and of this version.
fn open_segment(path: &Path) -> io::Result<Option<impl Read + use<>>> {
    let Some(file) = unless_absent(File::open(path))? else { return Ok(None) };
    let mut segment = BufReader::with_capacity(256 << 10, file);
    let mut magic = Vec::new();
    segment.by_ref().take(MAGIC.len() as u64).read_to_end(&mut magic)?;
    Ok((magic == MAGIC).then_some(segment))
}

fn load(path: &Path, offset: u64) -> io::Result<Option<Block>> {
    let Some(mut file) = unless_absent(File::open(path))? else { return Ok(None) };
    file.seek(SeekFrom::Start(offset))?;
    Block::read(BufReader::with_capacity(16 << 10, file))
}

fn spill_fault(path: &Path) -> impl FnOnce(io::Error) -> Error + '_ {
    move |source| Error::Spill { path: path.into(), source }
}
