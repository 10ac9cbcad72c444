//! The table operations. Each module has the builders of one family on `Dataset`, and their lowering on `Frame`.

mod aggregate;
pub(super) mod columns;
mod combine;
pub(super) mod condition;
mod describe;
mod distinct;
pub(super) mod ends;
mod melt;
mod partition;
pub(super) mod period;
mod resample;
mod rolling;
mod rows;
mod statistic;
pub(super) mod summary;
#[cfg(test)]
mod tests;

pub(super) use self::aggregate::Aggregation;
pub use self::aggregate::GroupBy;
pub use self::combine::{Join, JoinKind};
pub(super) use self::distinct::distinct_rows;
pub use self::melt::Melt;
pub use self::partition::Partitioning;
pub use self::resample::Resample;
pub use self::rolling::{Rolling, Window};
pub use self::rows::SortKey;
pub(super) use self::rows::number_rows;
pub use self::statistic::{Aggregate, Statistic};

fn strings(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}
