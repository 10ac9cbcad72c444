//! The steps of a dataset, and what can be said of each without reading anything.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::embeddings::Nearest;
use super::frame::Frame;
use super::lower::{Lowering, Wants};
use super::ops::{Aggregate, Aggregation, Join, Melt, Partitioning, Resample, Rolling, SortKey};
use super::shard::Cut;
use super::user::{MapStep, OnImage};
use super::{Dataset, Expr, batch};
use crate::tasks::batch::Requests;
use crate::tasks::{Classify, Embed, Generate, Model};
use crate::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Step {
    Select(Vec<String>),
    Drop(Vec<String>),
    Rename(Vec<(String, String)>),
    WithColumn(String, Expr),
    Filter(Expr),
    Limit(usize),
    Tail(usize),
    Distinct(Vec<String>),
    Sort(Vec<SortKey>),
    Shuffle(u64),
    Union(Dataset),
    Join(Dataset, Join),
    Melt(Melt),
    Repartition(Partitioning),
    Partition(usize),
    Shard(Cut),
    Aggregate(Aggregation),
    Describe,
    Corr,
    Resample(Resample, Vec<Aggregate>),
    Rolling(Rolling, Vec<Aggregate>),
    Cumsum(Vec<String>),
    Classify(Arc<Classify>),
    Embed(Arc<Embed>),
    Generate(Arc<Generate>),
    Batch(Arc<Requests>),
    Nearest(Nearest),
    OnImage(Box<OnImage>),
    #[serde(skip)]
    Map(Arc<MapStep>),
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
            Self::Batch(task) => Some(task.clone()),
            Self::OnImage(on_image) => on_image.step.model(),
            Self::Infer(model) => Some(Arc::clone(model)),
            _ => None,
        }
    }

    /// Whether the step's result depends on where partitions begin.
    pub(super) fn sees_partitions(&self) -> bool {
        matches!(self, Self::Partition(_)) || matches!(self, Self::Map(step) if step.sees_partitions())
    }

    /// Whether the step can keep rows from a model.
    pub(super) fn narrows(&self) -> bool {
        matches!(
            self,
            Self::Filter(_) | Self::Limit(_) | Self::Tail(_) | Self::Distinct(_) | Self::Partition(_) | Self::Map(_)
        )
    }

    /// What rows that were `sorted` are sorted by after the step. `is_number` tells whether a column may be numeric.
    pub(super) fn sorted_after(&self, mut sorted: Vec<SortKey>, is_number: impl Fn(&str) -> bool) -> Vec<SortKey> {
        let up_to = |sorted: Vec<SortKey>, changes: &dyn Fn(&String) -> bool| {
            Vec::from_iter(sorted.into_iter().take_while(|key| !changes(&key.column)))
        };
        let along = |on: Option<&String>, sorted: Vec<SortKey>| match on.or(sorted.first().map(|key| &key.column)) {
            Some(on) => vec![SortKey::ascending(on)],
            None => Vec::new(),
        };
        match self {
            Self::Select(kept) => up_to(sorted, &|name| !kept.contains(name)),
            Self::Drop(dropped) => up_to(sorted, &|name| dropped.contains(name)),
            Self::WithColumn(computed, _) => up_to(sorted, &|name| name == computed),
            Self::Rename(names) => {
                for key in &mut sorted {
                    if let Some((_, new)) = names.iter().find(|(old, _)| *old == key.column) {
                        key.column.clone_from(new);
                    }
                }
                sorted
            }
            Self::Sort(keys) if !keys.is_empty() => keys.clone(),
            Self::Aggregate(aggregation) => aggregation.keys.iter().map(SortKey::ascending).collect(),
            Self::Resample(Resample { on, .. }, _)
            | Self::Repartition(Partitioning::Boundaries { on, .. } | Partitioning::Period { on, .. }) => {
                along(on.as_ref(), sorted)
            }
            Self::Rolling(rolling, aggregates) => {
                let sorted = if rolling.sorts() { along(rolling.on.as_ref(), sorted) } else { sorted };
                let is_result = |name: &String| aggregates.iter().any(|result| result.name.as_ref() == Some(name));
                up_to(sorted, &|name| is_number(name) || is_result(name))
            }
            Self::Cumsum(summed) => {
                up_to(sorted, &|name| if summed.is_empty() { is_number(name) } else { summed.contains(name) })
            }
            Self::Sort(_) | Self::Filter(_) | Self::Limit(_) | Self::Tail(_) | Self::Distinct(_) => sorted,
            Self::Repartition(_) | Self::Partition(_) | Self::Shard(_) => sorted,
            Self::Map(step) => up_to(sorted, &|name| step.may_unsort(name)),
            _ if self.model().is_some() => sorted,
            _ => Vec::new(),
        }
    }

    /// Adds the step to `frame`, whose rows are `sorted`. `wants` is what the steps after it need.
    pub(super) fn lower(&self, frame: Frame, sorted: &[SortKey], lowering: &Lowering, wants: Wants) -> Result<Frame> {
        match self {
            Self::Select(names) => frame.select(names),
            Self::Drop(names) => frame.drop_columns(names),
            Self::Rename(names) => frame.rename(names),
            Self::WithColumn(name, value) => frame.with_column(name, value, &lowering.session),
            Self::Filter(condition) => frame.filter(condition, &lowering.session),
            Self::Limit(rows) => frame.limit(*rows),
            Self::Tail(rows) => frame.tail(*rows),
            Self::Distinct(names) => frame.distinct(names),
            Self::Sort(keys) => frame.sort(keys),
            Self::Nearest(nearest) => Ok(Frame { partitions: Some(1), ..frame.through(nearest.clone())? }),
            Self::Shuffle(seed) => frame.shuffle(*seed),
            Self::Union(other) => frame.union(lowering.dataset(other, wants)?),
            Self::Join(right, join) => frame.join(lowering.dataset(right, Wants { partitions: false, ..wants })?, join),
            Self::Melt(melt) => frame.melt(melt),
            Self::Repartition(how) => frame.repartition(how, sorted, wants),
            Self::Partition(number) => frame.partition(*number),
            Self::Shard(cut) => cut.lower(frame, lowering, wants),
            Self::Aggregate(aggregation) => frame.aggregate(aggregation),
            Self::Describe => frame.describe(),
            Self::Corr => frame.corr(),
            Self::Resample(periods, aggregates) => frame.resample(periods, aggregates, sorted),
            Self::Rolling(window, aggregates) => frame.rolling(window, aggregates, sorted),
            Self::Cumsum(names) => frame.cumsum(names),
            Self::OnImage(on_image) => on_image.lower(frame, sorted, lowering, wants),
            Self::Batch(requests) => batch::lower(requests, frame, lowering),
            Self::Map(step) => step.lower(frame, lowering),
            _ => lowering.infer(frame, self.model().ok_or_else(|| Error::bug(format!("{self:?} has no lowering")))?),
        }
    }
}
