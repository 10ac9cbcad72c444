//! Each operation beside a plain reference, over tables with nulls, NaNs and ties, cut up in any way.

mod aggregates;
mod expressions;
mod partitions;
mod refusals;
mod shape;
mod time;

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, StringArray, TimestampSecondArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use proptest::prelude::*;
use proptest::sample::select;

use crate::engine::testing::seeded;
use crate::*;

/// The columns of a [`Case`]: the row's number, a small key, text, a float, an integer and a time.
const NAMES: [&str; 6] = ["id", "k", "s", "x", "n", "t"];
const ID: usize = 0;
const K: usize = 1;
const S: usize = 2;
const X: usize = 3;
const N: usize = 4;
const T: usize = 5;

/// Times and booleans are integers here.
#[derive(Clone, Debug)]
enum Cell {
    Null,
    Int(i64),
    Float(f64),
    Text(String),
}

type Row = Vec<Cell>;

impl Cell {
    fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    fn int(&self) -> Option<i64> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    fn float(&self) -> Option<f64> {
        if let Self::Float(value) = self { Some(*value) } else { self.int().map(|value| value as f64) }
    }

    fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Numbers, then NaN, then null.
    fn order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan())),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            _ => self.is_null().cmp(&other.is_null()),
        }
    }
}

/// Floats may differ by the order in which they were added.
impl PartialEq for Cell {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) if a.is_finite() && b.is_finite() => {
                (a - b).abs() <= 1e-9 * (1.0 + a.abs())
            }
            _ => std::mem::discriminant(self) == std::mem::discriminant(other) && self.order(other).is_eq(),
        }
    }
}

fn int(value: Option<i64>) -> Cell {
    value.map_or(Cell::Null, Cell::Int)
}

fn float(value: Option<f64>) -> Cell {
    value.map_or(Cell::Null, Cell::Float)
}

fn compare(a: &Row, b: &Row, columns: &[usize]) -> Ordering {
    columns.iter().fold(Ordering::Equal, |order, &column| order.then(a[column].order(&b[column])))
}

fn names(columns: &[usize]) -> Vec<&'static str> {
    columns.iter().map(|&column| NAMES[column]).collect()
}

/// A table, and how it is cut into batches and partitions.
#[derive(Clone, Debug)]
struct Case {
    rows: Vec<Row>,
    batch_rows: usize,
    partitions: usize,
}

fn case() -> impl Strategy<Value = Case> {
    let floats = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1.5, -2.25];
    let floats = prop_oneof![1 => select(floats.to_vec()), 2 => (-8..8).prop_map(|value| f64::from(value) / 4.0)];
    let texts = select(vec![
        "",
        "a",
        "B",
        "é",
        "a text that is longer than a key's start: 1",
        "a text that is longer than a key's start: 2",
    ]);
    let row = (maybe(0..4_i64), maybe(texts), maybe(floats), maybe(-50..50_i64), maybe(-30..90_i64));
    (prop::collection::vec(row, 0..70), 1..30_usize, 1..6_usize).prop_map(|(rows, batch_rows, partitions)| {
        let rows = (0..).zip(rows).map(|(id, (k, s, x, n, t))| {
            let text = s.map_or(Cell::Null, |text| Cell::Text(text.into()));
            vec![Cell::Int(id), int(k), text, float(x), int(n), int(t.map(|step| step * 1800))]
        });
        Case { rows: rows.collect(), batch_rows, partitions }
    })
}

fn maybe<V: Strategy>(value: V) -> impl Strategy<Value = Option<V::Value>> {
    prop::option::weighted(0.8, value)
}

/// Some of the columns that have ties, in any order.
fn keys() -> impl Strategy<Value = Vec<usize>> {
    prop::sample::subsequence(vec![K, S, X], 1..=2).prop_shuffle()
}

/// From so little memory that every batch spills, to plenty.
fn memory() -> impl Strategy<Value = usize> {
    select(vec![1, 16 << 10, 1 << 30])
}

fn limited(bytes: usize) -> RunOptions {
    RunOptions { memory_limit: Some(bytes), ..RunOptions::default() }
}

impl Case {
    fn dataset(&self) -> Dataset {
        let cells = |column: usize| self.rows.iter().map(move |row| &row[column]);
        let columns = (0..NAMES.len()).map(|column| -> ArrayRef {
            match column {
                S => Arc::new(StringArray::from_iter(cells(column).map(Cell::text))),
                X => Arc::new(Float64Array::from_iter(cells(column).map(Cell::float))),
                T => Arc::new(TimestampSecondArray::from_iter(cells(column).map(Cell::int))),
                _ => Arc::new(Int64Array::from_iter(cells(column).map(Cell::int))),
            }
        });
        let whole = RecordBatch::try_from_iter(NAMES.into_iter().zip(columns)).unwrap();
        let starts = (0..self.rows.len()).step_by(self.batch_rows);
        let batches = starts.map(|start| whole.slice(start, self.batch_rows.min(self.rows.len() - start)));
        let rows = Dataset::from_batches(whole.schema(), batches.collect());
        rows.repartition(Partitioning::Count(self.partitions)).materialize(&RunOptions::default()).unwrap()
    }
}

fn table(columns: impl IntoIterator<Item = (&'static str, ArrayRef)>) -> Dataset {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    Dataset::from_batches(batch.schema(), vec![batch])
}

fn ints(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn rows(dataset: &Dataset) -> Vec<Row> {
    rows_with(dataset, &RunOptions::default())
}

fn rows_with(dataset: &Dataset, options: &RunOptions) -> Vec<Row> {
    let mut rows = Vec::new();
    for batch in dataset.collect(options).unwrap() {
        let columns = Vec::from_iter(batch.columns().iter().map(|column| cells(column)));
        rows.extend((0..batch.num_rows()).map(|row| columns.iter().map(|cells| cells[row].clone()).collect()));
    }
    rows
}

fn cells(column: &dyn Array) -> Vec<Cell> {
    let as_type = |kind| cast(column, &kind).unwrap();
    match column.data_type() {
        kind if kind.is_floating() => {
            as_type(DataType::Float64).as_primitive::<Float64Type>().iter().map(float).collect()
        }
        kind if kind.is_string() => {
            let text = |text: Option<&str>| text.map_or(Cell::Null, |text| Cell::Text(text.into()));
            as_type(DataType::Utf8).as_string::<i32>().iter().map(text).collect()
        }
        _ => as_type(DataType::Int64).as_primitive::<Int64Type>().iter().map(int).collect(),
    }
}

/// The first column, as Arrow prints it.
fn printed(dataset: &Dataset) -> Vec<String> {
    let texts = dataset.collect(&RunOptions::default()).unwrap().into_iter();
    let texts = texts.flat_map(|batch| cells(&cast(batch.column(0), &DataType::Utf8).unwrap()));
    texts.map(|cell| cell.text().unwrap_or("null").to_owned()).collect()
}

fn failure(dataset: &Dataset) -> String {
    dataset.collect(&RunOptions::default()).unwrap_err().to_string()
}

/// A statistic of some cells, by its definition.
fn reference(function: &Statistic, cells: &[&Cell]) -> Cell {
    let values = Vec::from_iter(cells.iter().copied().filter(|cell| !cell.is_null()));
    let floats = || values.iter().filter_map(|cell| cell.float());
    let mean = floats().sum::<f64>() / values.len() as f64;
    let variance = |ddof: u8| {
        let spread = floats().map(|value| (value - mean).powi(2)).sum::<f64>();
        (values.len() > ddof.into()).then(|| spread / (values.len() - usize::from(ddof)) as f64)
    };
    match function {
        Statistic::Rows => Cell::Int(cells.len() as i64),
        Statistic::Count => Cell::Int(values.len() as i64),
        _ if values.is_empty() => Cell::Null,
        Statistic::Sum if values[0].int().is_some() => Cell::Int(values.iter().filter_map(|cell| cell.int()).sum()),
        Statistic::Sum => Cell::Float(floats().sum()),
        Statistic::Min => Cell::clone(values.iter().min_by(|a, b| a.order(b)).unwrap()),
        Statistic::Max => Cell::clone(values.iter().max_by(|a, b| a.order(b)).unwrap()),
        Statistic::Mean => Cell::Float(mean),
        Statistic::Var { ddof } => float(variance(*ddof)),
        Statistic::Std { ddof } => float(variance(*ddof).map(f64::sqrt)),
        Statistic::First => values[0].clone(),
        Statistic::Last => values[values.len() - 1].clone(),
        Statistic::Corr { .. } => unreachable!("it takes two columns"),
    }
}

/// The statistics that a window has too.
const ARITHMETIC: [Statistic; 7] = [
    Statistic::Count,
    Statistic::Sum,
    Statistic::Min,
    Statistic::Max,
    Statistic::Mean,
    Statistic::Std { ddof: 1 },
    Statistic::Var { ddof: 0 },
];

/// Statistics of the numeric columns, each with its column.
fn measures(functions: Vec<Statistic>) -> impl Strategy<Value = Vec<(Statistic, usize)>> {
    prop::collection::vec((select(functions), select(vec![X, N])), 1..5)
}

fn any_measures() -> impl Strategy<Value = Vec<(Statistic, usize)>> {
    measures([&ARITHMETIC[..], &[Statistic::Rows, Statistic::First, Statistic::Last]].concat())
}

fn aggregates(measures: &[(Statistic, usize)]) -> Vec<Aggregate> {
    let named = |(index, (function, column)): (usize, &(Statistic, usize))| {
        Aggregate::of(function.clone(), NAMES[*column]).named(format!("m{index}"))
    };
    measures.iter().enumerate().map(named).collect()
}

fn measured<'a>(measures: &'a [(Statistic, usize)], rows: &'a [Row]) -> impl Iterator<Item = Cell> {
    measures.iter().map(|(function, column)| reference(function, &Vec::from_iter(rows.iter().map(|row| &row[*column]))))
}
