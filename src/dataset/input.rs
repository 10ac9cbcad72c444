//! Where a dataset's rows come from.

use std::fmt;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};

use super::frame::Frame;
use super::lower::{Lowering, Wants};
use super::memory::Memory;
use super::{SortKey, Sql};
use crate::Result;
use crate::engine::lock;
use crate::io::{IcebergTable, Scan, Source};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Input {
    Memory(Memory),
    Sql(Arc<Sql>),
    Iceberg(IcebergTable),
    /// A part of a running job's plan.
    #[serde(skip)]
    Lowered(Arc<LogicalPlan>),
    #[serde(untagged)]
    Files(Source),
    #[serde(untagged, skip_deserializing)]
    Checked(Checked),
}

/// Files that have been listed, downloaded and counted already.
#[derive(Clone, Serialize)]
#[serde(transparent)]
pub(super) struct Checked {
    pub(super) source: Source,
    #[serde(skip)]
    pub(super) scan: Scan,
}

impl Input {
    pub(super) fn lower(&self, lowering: &Lowering, wants: Wants) -> Result<Frame> {
        match self {
            Self::Memory(memory) => memory.lower(lowering, wants),
            Self::Sql(sql) => sql.lower(lowering, wants),
            Self::Iceberg(table) => lowering.iceberg(table.clone(), wants),
            Self::Files(source) => lowering.scan(source.clone(), wants),
            Self::Lowered(plan) => Ok(Frame::new(LogicalPlan::clone(plan))),
            Self::Checked(Checked { source, scan }) => {
                let mut found = lock(&lowering.found);
                found.sources.push(source.clone());
                found.scans.push(scan.clone());
                drop(found);
                lowering.scan(source.clone(), wants)
            }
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
            Self::Lowered(plan) => plan.display_indent().to_string().fmt(f),
            Self::Files(source) | Self::Checked(Checked { source, .. }) => source.fmt(f),
        }
    }
}
