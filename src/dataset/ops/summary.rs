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

    #[inline]
    pub(in crate::dataset) fn of(value: Option<f64>) -> Self {
        value.map_or(Self::EMPTY, |value| {
            let spread = if value.is_finite() { 0.0 } else { f64::NAN };
            Self { count: 1, sum: value, mean: value, spread, least: rank(value), most: rank(value) }
        })
    }

    pub(in crate::dataset) fn of_all(values: &[f64]) -> Self {
        if values.is_empty() {
            return Self::EMPTY;
        }
        let sum = in_lanes(values, 0.0, |value| value, |a, b| a + b);
        let (least, most) = match sum.is_nan() {
            true => values.iter().fold((i64::MAX, i64::MIN), |(a, b), &value| (a.min(rank(value)), b.max(rank(value)))),
            false => (
                rank(in_lanes(values, f64::INFINITY, |value| value, |a, b| if b < a { b } else { a })),
                rank(in_lanes(values, f64::NEG_INFINITY, |value| value, |a, b| if b > a { b } else { a })),
            ),
        };
        // Equal values have no spread, however their sum was rounded.
        let mean = if least == most { values[0] } else { sum / values.len() as f64 };
        let spread = in_lanes(values, 0.0, |value| (value - mean).powi(2), |a, b| a + b);
        Self { count: values.len() as u64, sum, mean, spread, least, most }
    }

    /// Chan's pairwise update.
    #[inline]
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
    #[inline]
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

/// Folds a term of each value, in several chains that the CPU runs side by side.
fn in_lanes(values: &[f64], start: f64, term: impl Fn(f64) -> f64, join: impl Fn(f64, f64) -> f64) -> f64 {
    let ((chunks, rest), mut lanes) = (values.as_chunks::<8>(), [start; 8]);
    for chunk in chunks {
        lanes = std::array::from_fn(|lane| join(lanes[lane], term(chunk[lane])));
    }
    lanes.into_iter().chain(rest.iter().map(|&value| term(value))).fold(start, join)
}

/// A sliding window as two stacks. Nothing is ever subtracted, so a huge value or a NaN leaves no trace once it has
/// passed.
#[derive(Debug)]
pub(in crate::dataset) struct Queue {
    /// For each older value, newest first, the summary of it and of the older values that came after it.
    older: Vec<Summary>,
    newer: Vec<Option<f64>>,
    of_newer: Summary,
}

impl Queue {
    pub(in crate::dataset) fn new() -> Self {
        Self { older: Vec::new(), newer: Vec::new(), of_newer: Summary::EMPTY }
    }

    pub(in crate::dataset) fn len(&self) -> usize {
        self.older.len() + self.newer.len()
    }

    /// In bytes.
    pub(in crate::dataset) fn size(&self) -> usize {
        size_of::<Summary>() * self.older.capacity() + size_of::<Option<f64>>() * self.newer.capacity()
    }

    #[inline]
    pub(in crate::dataset) fn push(&mut self, value: Option<f64>) {
        self.newer.push(value);
        self.of_newer = self.of_newer.and(Summary::of(value));
    }

    /// Drops all but the newest `length` values.
    #[inline]
    pub(in crate::dataset) fn keep(&mut self, length: usize) {
        if self.newer.len() > length {
            let mut later = Summary::EMPTY;
            self.older.clear();
            self.older.extend(self.newer.drain(..).rev().take(length).map(|value| {
                later = Summary::of(value).and(later);
                later
            }));
            self.of_newer = Summary::EMPTY;
        }
        self.older.truncate(length - self.newer.len());
    }

    #[inline]
    pub(in crate::dataset) fn summary(&self) -> Summary {
        self.older.last().map_or(self.of_newer, |older| older.and(self.of_newer))
    }
}
