//! Choosing rows and putting them in order.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::ident;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::dataset::frame::Frame;
use crate::dataset::physical::{Context, Rows};
use crate::dataset::stage::{Stage, wider_batch, wider_schema};
use crate::dataset::{Dataset, Expr, Input, Step};
use crate::io::Source;
use crate::{Error, Result};

/// A hidden column that orders the rows within one step.
pub(super) const POSITION: &str = "__forebay_position";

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
    /// Keeps the rows for which a condition, such as a string of SQL, is true. After a model, a condition on the
    /// model's input is applied before it.
    pub fn filter(self, condition: impl Into<Expr>) -> Self {
        self.then(Step::Filter(condition.into()))
    }

    /// Keeps the first rows. After a model, only those reach it.
    pub fn limit(self, rows: usize) -> Self {
        self.then(Step::Limit(rows))
    }

    /// Keeps the last rows, which it holds in memory.
    pub fn tail(self, rows: usize) -> Self {
        self.then(Step::Tail(rows))
    }

    /// Sorts the rows, keeping ties in their order. It spills to disk to stay within the memory limit.
    pub fn sort(self, keys: impl IntoIterator<Item = SortKey>) -> Self {
        self.then(Step::Sort(keys.into_iter().collect()))
    }

    /// Puts the rows in a random order that depends only on the seed and on their number.
    pub fn shuffle(self, seed: u64) -> Self {
        self.then(Step::Shuffle(seed))
    }

    /// Reads the input's files in a random order that depends only on the seed and on the list of files. It applies
    /// to the reading, wherever it is written. In any input but table files, each row counts as a file.
    pub fn shuffle_files(mut self, seed: u64) -> Self {
        match &mut self.source {
            Input::Files(Source::Table { csv, .. }) => csv.shuffle_seed = Some(seed),
            _ => self.steps.insert(0, Step::Shuffle(seed)),
        }
        self
    }
}

impl Frame {
    pub(in crate::dataset) fn filter(self, condition: &Expr, session: &SessionState) -> Result<Self> {
        match self.expression(condition, "filter by", session)? {
            (lowered, DataType::Boolean | DataType::Null) => self.then(|plan| plan.filter(lowered)),
            (_, kind) => {
                Err(Error::Invalid(format!("cannot filter by `{condition}`: it is {kind}, not true or false")))
            }
        }
    }

    pub(in crate::dataset) fn limit(self, rows: usize) -> Result<Self> {
        self.then(|plan| plan.limit(0, Some(rows.min(i64::MAX as usize))))
    }

    pub(in crate::dataset) fn tail(self, rows: usize) -> Result<Self> {
        self.through(Tail(rows))
    }

    pub(in crate::dataset) fn sort(self, keys: &[SortKey]) -> Result<Self> {
        let order = keys
            .iter()
            .map(|key| Ok(self.column(&key.column, "Sort by one of those.")?.sort(!key.descending, key.nulls_first)));
        let order = order.collect::<Result<Vec<_>>>()?;
        if order.is_empty() { Ok(self) } else { self.unpartitioned()?.then(|plan| plan.sort(order)) }
    }

    /// Sorts by one column, smallest first, unless that is how the rows are `sorted` already.
    pub(super) fn ordered_by(self, name: &str, sorted: &[SortKey]) -> Result<Self> {
        let key = SortKey::ascending(name);
        if sorted.first() == Some(&key) { Ok(self) } else { self.sort(&[key]) }
    }

    pub(in crate::dataset) fn shuffle(self, seed: u64) -> Result<Self> {
        let numbered = self.unpartitioned()?.scrambled_numbers(POSITION, seed)?;
        numbered.then(|plan| plan.sort([ident(POSITION).sort(true, false)]))?.retain(|name| name != POSITION)
    }

    /// Adds [`POSITION`].
    pub(super) fn numbered(self) -> Result<Self> {
        self.through(Number { name: POSITION, seed: None })
    }

    /// Adds a column of numbers that look random, and depend only on the seed and the row's position.
    pub(in crate::dataset) fn scrambled_numbers(self, name: &'static str, seed: u64) -> Result<Self> {
        self.through(Number { name, seed: Some(seed) })
    }
}

/// The column that an operation works along: the one that it names, or else the one that the rows are sorted by.
pub(super) fn axis<'a>(on: Option<&'a String>, sorted: &'a [SortKey], operation: &str) -> Result<&'a String> {
    on.or(sorted.first().map(|key| &key.column))
        .ok_or_else(|| Error::Invalid(format!("{operation} needs a column. Name it with `on`, or sort by it first.")))
}

/// Adds a last column, which makes the batches fit `schema`: a function of each row's position.
pub(in crate::dataset) fn number_rows(
    input: Rows,
    schema: SchemaRef,
    number: impl Fn(u64) -> u64 + Send + 'static,
) -> Rows {
    let mut positions = 0..0;
    Box::new(input.map(move |batch| {
        let batch = batch?;
        positions = positions.end..positions.end + batch.num_rows() as u64;
        let numbers = UInt64Array::from_iter_values(positions.clone().map(&number));
        wider_batch(&batch, [Arc::new(numbers) as ArrayRef], &schema)
    }))
}

/// Adds each row's position, or with a seed a hash of it.
#[derive(Debug)]
struct Number {
    name: &'static str,
    seed: Option<u64>,
}

impl Stage for Number {
    fn schema(&self, input: &Schema) -> Result<Schema> {
        Ok(wider_schema(input, [Field::new(self.name, DataType::UInt64, false)]))
    }

    fn run(&self, input: Rows, output: SchemaRef, _: &Context) -> Result<Rows> {
        let seed = self.seed;
        Ok(number_rows(input, output, move |row| seed.map_or(row, |seed| xxh3_64_with_seed(&row.to_le_bytes(), seed))))
    }

    fn reads(&self) -> Option<Vec<String>> {
        Some(Vec::new())
    }

    fn row_for_row(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct Tail(usize);

impl Stage for Tail {
    fn schema(&self, input: &Schema) -> Result<Schema> {
        Ok(input.clone())
    }

    fn run(&self, input: Rows, _: SchemaRef, _: &Context) -> Result<Rows> {
        let (mut kept, mut rows) = (VecDeque::<RecordBatch>::new(), 0);
        for batch in input {
            let batch = batch?;
            rows += batch.num_rows();
            kept.push_back(batch);
            while rows > self.0
                && let Some(oldest) = kept.pop_front()
            {
                let dropped = oldest.num_rows().min(rows - self.0);
                rows -= dropped;
                if dropped < oldest.num_rows() {
                    kept.push_front(oldest.slice(dropped, oldest.num_rows() - dropped));
                }
            }
        }
        Ok(Box::new(kept.into_iter().map(Ok)))
    }

    fn reads(&self) -> Option<Vec<String>> {
        Some(Vec::new())
    }
}
