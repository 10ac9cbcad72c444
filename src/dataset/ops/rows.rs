//! Choosing rows and putting them in order.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::dataset::frame::Frame;
use crate::dataset::physical::{Context, Rows};
use crate::dataset::stage::{Stage, wider_batch, wider_schema};
use crate::dataset::{Dataset, Step};
use crate::{Error, Result};

/// A column to sort by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortKey {
    /// The column's name, as it is written.
    pub column: String,
    /// Whether the largest value comes first.
    #[serde(default)]
    pub descending: bool,
    /// Whether nulls come before every value.
    #[serde(default)]
    pub nulls_first: bool,
}

impl SortKey {
    /// The smallest value first, and nulls last.
    pub fn ascending(column: impl Into<String>) -> Self {
        Self { column: column.into(), descending: false, nulls_first: false }
    }

    /// The largest value first, and nulls last.
    pub fn descending(column: impl Into<String>) -> Self {
        Self { descending: true, ..Self::ascending(column) }
    }
}

impl Dataset {
    /// Keeps the rows for which a SQL condition is true. After a model, a condition on the model's input is
    /// applied before it.
    pub fn filter(self, condition: impl Into<String>) -> Self {
        self.then(Step::Filter(condition.into()))
    }

    /// Keeps the first rows. After a model, only those reach it.
    pub fn limit(self, rows: usize) -> Self {
        self.then(Step::Limit(rows))
    }

    /// Sorts the rows, keeping ties in their order. It spills to disk to stay within the memory limit.
    pub fn sort(self, keys: impl IntoIterator<Item = SortKey>) -> Self {
        self.then(Step::Sort(keys.into_iter().collect()))
    }
}

impl Frame {
    pub(in crate::dataset) fn filter(self, condition: &str, session: &SessionState) -> Result<Self> {
        let schema = Arc::clone(self.plan.schema());
        let filtered = self.then(|plan| {
            let expression = session.create_logical_expr(condition, &schema)?;
            super::condition::check(&expression, &schema)?;
            plan.filter(expression)
        });
        filtered.map_err(|error| {
            if let Error::Query(error) = &error
                && let DataFusionError::SchemaError(cause, _) = error.find_root()
                && let SchemaError::FieldNotFound { field, .. } = &**cause
            {
                let advice =
                    "In a condition, text goes in 'single quotes' and a name with spaces or dots in \"double\".";
                let name =
                    field.relation.as_ref().map_or(field.name.clone(), |table| format!("{table}.{}", field.name));
                return Error::no_column(&name, schema.as_arrow(), advice);
            }
            Error::Invalid(format!("cannot filter by `{condition}`: {error}"))
        })
    }

    pub(in crate::dataset) fn limit(self, rows: usize) -> Result<Self> {
        self.then(|plan| plan.limit(0, Some(rows.min(i64::MAX as usize))))
    }

    pub(in crate::dataset) fn sort(self, keys: &[SortKey]) -> Result<Self> {
        let order = keys
            .iter()
            .map(|key| Ok(self.column(&key.column, "Sort by one of those.")?.sort(!key.descending, key.nulls_first)));
        let order = order.collect::<Result<Vec<_>>>()?;
        if order.is_empty() { Ok(self) } else { self.unpartitioned()?.then(|plan| plan.sort(order)) }
    }

    /// Adds a column of numbers that look random, and depend only on the seed and the row's position.
    pub(in crate::dataset) fn scrambled_numbers(self, name: &'static str, seed: u64) -> Result<Self> {
        self.through(Number { name, seed: Some(seed) })
    }
}

/// Adds each row's position, or with a seed a hash of it.
#[derive(Clone, Copy, Debug)]
struct Number {
    name: &'static str,
    seed: Option<u64>,
}

impl Stage for Number {
    fn schema(&self, input: &Schema) -> Result<Schema> {
        Ok(wider_schema(input, [Field::new(self.name, DataType::UInt64, false)]))
    }

    fn run(&self, input: Rows, output: SchemaRef, _: &Context) -> Result<Rows> {
        let (seed, mut positions) = (self.seed, 0..0_u64);
        Ok(Box::new(input.map(move |batch| {
            let batch = batch?;
            positions = positions.end..positions.end + batch.num_rows() as u64;
            let number = |position: u64| seed.map_or(position, |seed| xxh3_64_with_seed(&position.to_le_bytes(), seed));
            let numbers = UInt64Array::from_iter_values(positions.clone().map(number));
            wider_batch(&batch, [Arc::new(numbers) as ArrayRef], &output)
        })))
    }

    fn reads(&self) -> Option<Vec<String>> {
        Some(Vec::new())
    }

    fn row_for_row(&self) -> bool {
        true
    }
}
