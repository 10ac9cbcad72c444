//! The statistics of some numbers, in a form that two of them can be joined in without losing precision.

use super::Statistic;
use crate::dataset::exact::{from_rank, rank};

#[derive(Clone, Copy, Debug)]
pub(in crate::dataset) struct Summary {
    pub(in crate::dataset) count: u64,
    sum: f64,
    mean: f64,
    /// The sum of squared distances from the mean.
    spread: f64,
    /// The ranks of the extremes.
    least: i64,
    most: i64,
}

impl Summary {
    pub(in crate::dataset) const EMPTY: Self =
        Self { count: 0, sum: 0.0, mean: 0.0, spread: 0.0, least: i64::MAX, most: i64::MIN };

    pub(in crate::dataset) fn of(value: Option<f64>) -> Self {
        value.map_or(Self::EMPTY, |value| {
            let spread = if value.is_finite() { 0.0 } else { f64::NAN };
            Self { count: 1, sum: value, mean: value, spread, least: rank(value), most: rank(value) }
        })
    }

    /// Chan's pairwise update.
    pub(in crate::dataset) fn and(self, other: Self) -> Self {
        if self.count == 0 || other.count == 0 {
            return if self.count == 0 { other } else { self };
        }
        let (count, gap) = (self.count + other.count, other.mean - self.mean);
        let shift = gap * other.count as f64 / count as f64;
        Self {
            count,
            sum: self.sum + other.sum,
            mean: self.mean + shift,
            spread: self.spread + other.spread + gap * shift * self.count as f64,
            least: self.least.min(other.least),
            most: self.most.max(other.most),
        }
    }

    /// There is none for too few values, or for a statistic that a summary cannot tell.
    pub(in crate::dataset) fn get(&self, statistic: &Statistic) -> Option<f64> {
        let variance =
            |ddof: u8| (self.count > ddof.into()).then(|| self.spread / (self.count - u64::from(ddof)) as f64);
        match statistic {
            Statistic::Count => Some(self.count as f64),
            Statistic::Sum => Some(self.sum),
            _ if self.count == 0 => None,
            Statistic::Min => Some(from_rank(self.least)),
            Statistic::Max => Some(from_rank(self.most)),
            Statistic::Mean => Some(self.sum / self.count as f64),
            Statistic::Std { ddof } => variance(*ddof).map(f64::sqrt),
            Statistic::Var { ddof } => variance(*ddof),
            Statistic::Rows | Statistic::Corr { .. } | Statistic::First | Statistic::Last => None,
        }
    }
}
