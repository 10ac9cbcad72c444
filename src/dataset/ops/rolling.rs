//! Statistics of the rows up to each row: of the last few, or of all. Each holds one window in memory.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, PrimitiveArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Decimal128Type, Field, Float64Type, Int64Type, Schema, SchemaRef,
    UInt64Type,
};
use datafusion::logical_expr::ident;
use serde::{Deserialize, Serialize};

use super::period::{nanoseconds, tick, ticks};
use super::rows::axis;
use super::statistic::{Measure, Over, is_number};
use super::summary::Queue;
use super::{Aggregate, SortKey, Statistic, strings};
use crate::dataset::expr::time_type;
use crate::dataset::frame::Frame;
use crate::dataset::physical::{Context, Rows};
use crate::dataset::stage::{Stage, wider_batch, wider_schema};
use crate::dataset::{Dataset, Step};
use crate::{Error, Result};

/// The start of the names of the hidden columns that hold a stage's results.
const RESULT: &str = "__forebay_result_";

/// A window that ends at each row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rolling {
    /// How far back it reaches.
    pub window: Window,
    /// The column to sort the rows by. A window of time defaults to the one that they are sorted by.
    #[serde(default)]
    pub on: Option<String>,
    /// The values that a result needs, or else it is null. The default is a full window of rows, or one of time.
    #[serde(default)]
    pub min_periods: Option<usize>,
}

/// How far back a window reaches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Window {
    /// This many rows, with the row itself.
    Rows(usize),
    /// A length of time such as `5min` or `7D`. A row exactly that long ago is outside it.
    Time(String),
}

impl Rolling {
    /// Whether the rows are put in the order of a column.
    pub(in crate::dataset) fn sorts(&self) -> bool {
        self.on.is_some() || matches!(self.window, Window::Time(_))
    }
}

impl Dataset {
    /// Statistics of a moving window, as floats, whatever the partitions. Each takes the place of the column of its
    /// name, and the other columns stay.
    pub fn rolling(self, window: Rolling, aggregates: impl IntoIterator<Item = Aggregate>) -> Self {
        self.then(Step::Rolling(window, aggregates.into_iter().collect()))
    }

    /// Replaces these columns, or every numeric one if none is named, with their running sums. A null stays one.
    pub fn cumsum(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.then(Step::Cumsum(strings(columns)))
    }
}

impl Frame {
    pub(in crate::dataset) fn rolling(
        self,
        rolling: &Rolling,
        aggregates: &[Aggregate],
        sorted: &[SortKey],
    ) -> Result<Self> {
        let (on, reach, least) = match &rolling.window {
            Window::Rows(rows) if *rows == 0 || rolling.min_periods > Some(*rows) => {
                return Err(Error::Invalid("a window has at least one row, and at least min_periods".into()));
            }
            Window::Rows(rows) => (rolling.on.as_ref(), Reach::Rows(*rows), *rows),
            Window::Time(length) => {
                let on = axis(rolling.on.as_ref(), sorted, "a window of time")?;
                let times = time_type(self.field(on, "Name a column of times.")?)?;
                let length = nanoseconds(length).ok_or_else(|| {
                    Error::Invalid(format!("{length:?} is not a fixed length of time, such as 30s, 5min, 1h or 7D"))
                })?;
                let ticks = length.unsigned_abs().div_ceil(tick(&times).unsigned_abs());
                (Some(on), Reach::Time { on: on.clone(), times, ticks }, 1)
            }
        };
        let measures = self.measures(aggregates, &Vec::from_iter(on.cloned()), Over::Windows)?;
        let is_beyond = |function: &Statistic| {
            matches!(function, Statistic::Rows | Statistic::Corr { .. } | Statistic::First | Statistic::Last)
        };
        if measures.iter().any(|measure| is_beyond(&measure.function)) {
            return Err(Error::Invalid("a window has the count, sum, min, max, mean, std or var of a column".into()));
        }
        let names = measures.iter().map(|measure| measure.name.clone()).collect();
        let frame = if let Some(on) = on { self.ordered_by(on, sorted)? } else { self };
        frame.through(Roll { reach, least: rolling.min_periods.unwrap_or(least), measures })?.take_results(names)
    }

    pub(in crate::dataset) fn cumsum(self, names: &[String]) -> Result<Self> {
        let names = if names.is_empty() { self.numeric_columns(is_number)? } else { names.to_vec() };
        let sums = Vec::from_iter(names.iter().map(|name| Aggregate::of(Statistic::Sum, name)));
        self.measures(&sums, &[], Over::Windows)?;
        self.through(Cumsum(names.clone()))?.take_results(names)
    }

    fn take_results(self, names: Vec<String>) -> Result<Self> {
        let results = names.into_iter().enumerate().map(|(index, name)| (name, ident(format!("{RESULT}{index}"))));
        self.assign(results.collect())?.retain(|name| !name.starts_with(RESULT))
    }
}

fn with_results(input: &Schema, kinds: impl Iterator<Item = DataType>) -> Schema {
    wider_schema(input, kinds.enumerate().map(|(index, kind)| Field::new(format!("{RESULT}{index}"), kind, true)))
}

#[derive(Clone, Debug)]
enum Reach {
    Rows(usize),
    Time { on: String, times: DataType, ticks: u64 },
}

#[derive(Clone, Debug)]
struct Roll {
    reach: Reach,
    least: usize,
    measures: Vec<Measure>,
}

impl Roll {
    /// The number of rows in the window that ends at each row. `recent` is the times of the last window.
    fn lengths(&self, batch: &RecordBatch, rows_before: usize, recent: &mut VecDeque<i64>) -> Result<Vec<usize>> {
        match &self.reach {
            Reach::Rows(most) => Ok((1..=batch.num_rows()).map(|row| (rows_before + row).min(*most)).collect()),
            Reach::Time { on, times, ticks: reach } => {
                let times = ticks(&batch[on.as_str()], times)?;
                if times.null_count() > 0 {
                    return Err(Error::Invalid(format!("a row has no time in {on:?}. Filter such rows out first.")));
                }
                let length = |&time: &i64| {
                    while recent.front().is_some_and(|oldest| time.abs_diff(*oldest) >= *reach) {
                        recent.pop_front();
                    }
                    recent.push_back(time);
                    recent.len()
                };
                Ok(times.values().iter().map(length).collect())
            }
        }
    }
}

impl Stage for Roll {
    fn schema(&self, input: &Schema) -> Result<Schema> {
        Ok(with_results(input, self.measures.iter().map(|_| DataType::Float64)))
    }

    fn run(&self, input: Rows, output: SchemaRef, _: &Context) -> Result<Rows> {
        let (stage, mut rows_before, mut recent) = (self.clone(), 0, VecDeque::new());
        let mut queues = Vec::from_iter(self.measures.iter().map(|_| Queue::new()));
        Ok(Box::new(input.map(move |batch| {
            let batch = batch?;
            let lengths = stage.lengths(&batch, rows_before, &mut recent)?;
            rows_before += batch.num_rows();
            let mut results = Vec::<ArrayRef>::new();
            for (Measure { function, column, .. }, queue) in stage.measures.iter().zip(&mut queues) {
                let values = cast(&batch[column.as_str()], &DataType::Float64)?;
                let result = values.as_primitive::<Float64Type>().iter().zip(&lengths).map(|(value, &length)| {
                    queue.push(value);
                    queue.keep(length);
                    let summary = queue.summary();
                    // As in pandas, a count needs only the rows.
                    let has = if *function == Statistic::Count { length } else { summary.count as usize };
                    summary.get(function).filter(|_| has >= stage.least)
                });
                results.push(Arc::new(Float64Array::from_iter(result)));
            }
            wider_batch(&batch, results, &output)
        })))
    }

    fn reads(&self) -> Option<Vec<String>> {
        let on = if let Reach::Time { on, .. } = &self.reach { Some(on) } else { None };
        Some(self.measures.iter().map(|measure| &measure.column).chain(on).cloned().collect())
    }

    fn row_for_row(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct Cumsum(Vec<String>);

type RunningSum = Box<dyn FnMut(&ArrayRef) -> Result<ArrayRef> + Send>;

impl Stage for Cumsum {
    fn schema(&self, input: &Schema) -> Result<Schema> {
        let sum_type = |name: &String| {
            Ok(match input.field_with_name(name)?.data_type() {
                DataType::Decimal128(_, scale) => DataType::Decimal128(38, *scale),
                DataType::UInt64 => DataType::UInt64,
                kind if kind.is_integer() || kind == &DataType::Boolean => DataType::Int64,
                _ => DataType::Float64,
            })
        };
        Ok(with_results(input, self.0.iter().map(sum_type).collect::<Result<Vec<_>>>()?.into_iter()))
    }

    fn run(&self, input: Rows, output: SchemaRef, _: &Context) -> Result<Rows> {
        let results = &output.fields()[output.fields().len() - self.0.len()..];
        let mut sums = Vec::from_iter(self.0.iter().zip(results).map(|(name, field)| {
            let start = match field.data_type() {
                DataType::Decimal128(..) => running_sum::<Decimal128Type>,
                DataType::UInt64 => running_sum::<UInt64Type>,
                DataType::Int64 => running_sum::<Int64Type>,
                _ => running_sum::<Float64Type>,
            };
            (name.clone(), start(name.clone(), field.data_type().clone()))
        }));
        Ok(Box::new(input.map(move |batch| {
            let batch = batch?;
            let results = sums.iter_mut().map(|(name, sum)| sum(&batch[name.as_str()]));
            wider_batch(&batch, results.collect::<Result<Vec<_>>>()?, &output)
        })))
    }

    fn reads(&self) -> Option<Vec<String>> {
        Some(self.0.clone())
    }

    fn row_for_row(&self) -> bool {
        true
    }
}

fn running_sum<T: ArrowPrimitiveType>(name: String, kind: DataType) -> RunningSum {
    let mut sum = T::Native::ZERO;
    Box::new(move |values| {
        let values = cast(values, &kind)?;
        let mut add = |value| {
            let fault = |_| format!("the running sum of {name:?} does not fit in {kind}. Cast it to a float first.");
            sum = sum.add_checked(value).map_err(fault).map_err(Error::Invalid)?;
            Ok(sum)
        };
        let sums = values.as_primitive::<T>().iter().map(|value| value.map(&mut add).transpose());
        Ok(Arc::new(sums.collect::<Result<PrimitiveArray<T>>>()?.with_data_type(kind.clone())))
    })
}
