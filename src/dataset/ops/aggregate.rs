//! Statistics of a whole table, or of each group of its rows.

use arrow::datatypes::DataType;
use datafusion::functions_aggregate::expr_fn::{avg, count, max, min, stddev, stddev_pop, sum, var_pop, var_sample};
use datafusion::logical_expr::{Expr, cast, ident, lit};
use serde::{Deserialize, Serialize};

use super::columns::check_names;
use super::ends::End;
use super::rows::POSITION;
use super::statistic::{Measure, Over};
use super::{Aggregate, SortKey, Statistic, strings};
use crate::dataset::frame::Frame;
use crate::dataset::{Dataset, Step, exact};
use crate::{Error, Result};

/// A dataset whose rows are yet to be aggregated in groups.
#[derive(Clone, Debug)]
#[must_use = "grouping does nothing until the groups are aggregated"]
pub struct GroupBy {
    dataset: Dataset,
    keys: Vec<String>,
    drop_null_keys: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::dataset) struct Aggregation {
    pub(in crate::dataset) keys: Vec<String>,
    pub(in crate::dataset) drop_null_keys: bool,
    pub(in crate::dataset) aggregates: Vec<Aggregate>,
}

impl Dataset {
    /// One row, of statistics of the whole table.
    pub fn aggregate(self, aggregates: impl IntoIterator<Item = Aggregate>) -> Self {
        self.group_by([""; 0]).aggregate(aggregates)
    }

    /// Groups the rows that agree in these columns. Nulls agree with each other.
    pub fn group_by(self, keys: impl IntoIterator<Item = impl Into<String>>) -> GroupBy {
        GroupBy { dataset: self, keys: strings(keys), drop_null_keys: false }
    }
}

impl GroupBy {
    /// Whether to leave out the rows that have a null among their keys.
    pub fn drop_null_keys(self, drop_null_keys: bool) -> Self {
        Self { drop_null_keys, ..self }
    }

    /// A row for each group, sorted by its keys with nulls last: the keys, then the statistics.
    pub fn aggregate(self, aggregates: impl IntoIterator<Item = Aggregate>) -> Dataset {
        let Self { dataset, keys, drop_null_keys } = self;
        let aggregates = aggregates.into_iter().collect();
        dataset.then(Step::Aggregate(Aggregation { keys, drop_null_keys, aggregates }))
    }
}

impl Frame {
    pub(in crate::dataset) fn aggregate(mut self, aggregation: &Aggregation) -> Result<Self> {
        let Aggregation { keys, drop_null_keys, aggregates } = aggregation;
        let present = self.named(keys, "Group by some of those.")?.into_iter().map(Expr::is_not_null);
        if let Some(present) = present.reduce(Expr::and).filter(|_| *drop_null_keys) {
            self = self.then(|plan| plan.filter(present))?;
        }
        let measures = self.measures(aggregates, keys, Over::Groups)?;
        self.measure(keys, &measures)
    }

    /// The keys and the measures of each group, sorted by key.
    pub(super) fn measure(mut self, keys: &[String], measures: &[Measure]) -> Result<Self> {
        if keys.is_empty() && measures.is_empty() {
            return Err(Error::Invalid("name at least one statistic to compute".into()));
        }
        check_names(keys.iter().chain(measures.iter().map(|measure| &measure.name)), "Give one a name of its own.")?;
        if depends_on_order(measures) {
            self = self.numbered()?;
        }
        let functions = measures.iter().map(|measure| Ok(self.function(measure)?.alias(&measure.name)));
        let functions = functions.collect::<Result<Vec<_>>>()?;
        let groups = Self::new(self.then(|plan| plan.aggregate(keys.iter().map(ident), functions))?.plan);
        groups.sort(&Vec::from_iter(keys.iter().map(SortKey::ascending)))
    }

    fn function(&self, measure: &Measure) -> Result<Expr> {
        let value = ident(&measure.column);
        let float = cast(value.clone(), DataType::Float64);
        Ok(match &measure.function {
            Statistic::Rows => count(lit(1_i64)),
            Statistic::Count => count(value),
            Statistic::Sum if self.field(&measure.column, "")?.data_type() == &DataType::Boolean => {
                sum(cast(value, DataType::Int64))
            }
            Statistic::Sum => sum(value),
            Statistic::Min => min(value),
            Statistic::Max => max(value),
            Statistic::Mean => avg(float),
            Statistic::Std { ddof: 0 } => stddev_pop(float),
            Statistic::Std { .. } => stddev(float),
            Statistic::Var { ddof: 0 } => var_pop(float),
            Statistic::Var { .. } => var_sample(float),
            Statistic::Corr { with } => exact::correlation().call(vec![float, cast(ident(with), DataType::Float64)]),
            Statistic::First => End::First.of(value, ident(POSITION)),
            Statistic::Last => End::Last.of(value, ident(POSITION)),
        })
    }
}

pub(super) fn depends_on_order(measures: &[Measure]) -> bool {
    measures.iter().any(|measure| matches!(measure.function, Statistic::First | Statistic::Last))
}
