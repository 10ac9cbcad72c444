//! The steps of a dataset, and what can be said of each without reading anything.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::embeddings::Nearest;
use super::frame::Frame;
use super::lower::{Lowering, Wants};
use super::ops::SortKey;
use crate::tasks::{Classify, Embed, Generate, Model};
use crate::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Step {
    Filter(String),
    Select(Vec<String>),
    Limit(usize),
    Sort(Vec<SortKey>),
    Classify(Arc<Classify>),
    Embed(Arc<Embed>),
    Generate(Arc<Generate>),
    Nearest(Nearest),
    #[serde(skip)]
    Infer(Arc<dyn Model>),
}

impl Step {
    /// The model that the step runs, if that is what it does.
    pub(super) fn model(&self) -> Option<Arc<dyn Model>> {
        match self {
            Self::Classify(task) => Some(task.clone()),
            Self::Embed(task) => Some(task.clone()),
            Self::Generate(task) => Some(task.clone()),
            Self::Infer(model) => Some(Arc::clone(model)),
            _ => None,
        }
    }

    /// Whether the step's result depends on where partitions begin.
    pub(super) fn sees_partitions(&self) -> bool {
        false
    }

    /// Whether the step can keep rows from a model.
    pub(super) fn narrows(&self) -> bool {
        matches!(self, Self::Filter(_) | Self::Limit(_))
    }

    /// Adds the step to `frame`. `wants` is what the steps after it need.
    pub(super) fn lower(&self, frame: Frame, lowering: &Lowering, _wants: Wants) -> Result<Frame> {
        match self {
            Self::Filter(condition) => frame.filter(condition, &lowering.session),
            Self::Select(names) => frame.select(names),
            Self::Limit(rows) => frame.limit(*rows),
            Self::Sort(keys) => frame.sort(keys),
            Self::Nearest(nearest) => Ok(Frame { partitions: Some(1), ..frame.through(nearest.clone())? }),
            _ => lowering.infer(frame, self.model().ok_or_else(|| Error::bug(format!("{self:?} has no lowering")))?),
        }
    }
}
