//! Where a dataset's rows come from.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::frame::Frame;
use super::lower::{Lowering, Wants};
use super::memory::Memory;
use super::{SortKey, Sql};
use crate::Result;
use crate::io::{IcebergTable, Source};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Input {
    Memory(Memory),
    Sql(Arc<Sql>),
    Iceberg(IcebergTable),
    #[serde(untagged)]
    Files(Source),
}

impl Input {
    pub(super) fn lower(&self, lowering: &Lowering, wants: Wants) -> Result<Frame> {
        match self {
            Self::Memory(memory) => memory.lower(lowering, wants),
            Self::Sql(sql) => sql.lower(lowering, wants),
            Self::Iceberg(table) => lowering.iceberg(table.clone(), wants),
            Self::Files(source) => lowering.scan(source.clone(), wants),
        }
    }

    /// What the rows are known to be sorted by.
    pub(super) fn sorted(&self) -> Vec<SortKey> {
        if let Self::Memory(memory) = self { memory.sorted.clone() } else { Vec::new() }
    }
}

/// A journal in the cache is named after this text, so it must not change for a job that could already be run.
impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory(memory) => memory.fmt(f),
            Self::Sql(sql) => sql.fmt(f),
            Self::Iceberg(table) => table.fmt(f),
            Self::Files(source) => source.fmt(f),
        }
    }
}
