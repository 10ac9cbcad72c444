//! A first look at the numeric columns: their distributions, and their correlations.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, StringArray};
use arrow::compute::{filter, is_not_null};
use arrow::datatypes::{DataType, Field, Float64Type, Schema, SchemaRef};
use datafusion::logical_expr::{cast, ident};

use super::Statistic;
use super::melt::Stack;
use super::statistic::{Measure, is_number};
use super::summary::Summary;
use crate::dataset::exact::{from_rank, rank};
use crate::dataset::frame::Frame;
use crate::dataset::physical::{Context, Held, Rows};
use crate::dataset::stage::{Stage, new_batch};
use crate::dataset::{Dataset, Step};
use crate::io::try_map_in_order;
use crate::{Error, Result};

const STATISTICS: [&str; 8] = ["count", "mean", "std", "min", "25%", "50%", "75%", "max"];

/// The bits of a quantile that each pass over the values settles.
const DIGIT_BITS: u32 = 16;

/// So few values are gathered, and searched in memory.
const FEW: u64 = 1 << 19;

impl Dataset {
    /// The count, mean, standard deviation, minimum, exact quartiles and maximum of each numeric column, as rows
    /// that a column `statistic` names.
    pub fn describe(self) -> Self {
        self.then(Step::Describe)
    }

    /// The correlation of each numeric column with each, as rows that a column `column` names.
    pub fn corr(self) -> Self {
        self.then(Step::Corr)
    }
}

impl Frame {
    pub(in crate::dataset) fn describe(self) -> Result<Self> {
        let names = self.numeric_columns(DataType::is_numeric)?;
        let floats = names.iter().map(|name| cast(ident(name), DataType::Float64).alias(name)).collect();
        Self::new(self.project(floats)?.plan).through(Describe { label: unused("statistic", &names) })
    }

    pub(in crate::dataset) fn corr(self) -> Result<Self> {
        let names = self.numeric_columns(is_number)?;
        let pairs = names.iter().flat_map(|row| names.iter().map(move |column| (row.min(column), row.max(column))));
        // The optimiser computes each pair once, as it is written the same way both times.
        let measures = pairs.enumerate().map(|(index, (a, b))| Measure {
            function: Statistic::Corr { with: b.clone() },
            column: a.clone(),
            name: format!("pair {index}"),
        });
        let stack = Stack { label: unused("column", &names), labels: names.clone(), values: names.clone() };
        self.measure(&[], &Vec::from_iter(measures))?.through(stack)
    }

    pub(super) fn numeric_columns(&self, is_numeric: fn(&DataType) -> bool) -> Result<Vec<String>> {
        let fields = self.fields().filter(|field| is_numeric(field.data_type()));
        match Vec::from_iter(fields.map(|field| field.name().clone())) {
            none if none.is_empty() => Err(Error::Invalid("no column holds numbers".into())),
            names => Ok(names),
        }
    }
}

/// `name`, with as many underscores after it as set it apart from `taken`.
fn unused(name: &str, taken: &[String]) -> String {
    let mut name = name.to_owned();
    while taken.contains(&name) {
        name.push('_');
    }
    name
}

#[derive(Debug)]
struct Describe {
    label: String,
}

impl Stage for Describe {
    fn schema(&self, input: &Schema) -> Result<Schema> {
        let columns = input.fields().iter().map(|field| Field::new(field.name(), DataType::Float64, true));
        Ok(Schema::new(Vec::from_iter([Field::new(&self.label, DataType::Utf8, false)].into_iter().chain(columns))))
    }

    fn run(&self, input: Rows, output: SchemaRef, context: &Context) -> Result<Rows> {
        let held = Held::new(input, context)?;
        let mut columns: Vec<ArrayRef> = vec![Arc::new(StringArray::from(STATISTICS.to_vec()))];
        for statistics in
            try_map_in_order((0..output.fields().len() - 1).map(Ok), move |column| describe(&held, column))
        {
            columns.push(Arc::new(Float64Array::from(statistics?.to_vec())));
        }
        Ok(Box::new(std::iter::once(new_batch(&output, columns, STATISTICS.len()))))
    }
}

fn describe(held: &Held, column: usize) -> Result<[Option<f64>; 8]> {
    let mut summary = Summary::EMPTY;
    each_batch(held, column, |values| summary = summary.and(Summary::of_all(values)))?;
    let [count, mean, std, min, max] =
        [Statistic::Count, Statistic::Mean, Statistic::Std { ddof: 1 }, Statistic::Min, Statistic::Max]
            .map(|statistic| summary.get(&statistic));
    let Some(last) = summary.count.checked_sub(1) else { return Ok([count, mean, std, min, None, None, None, max]) };

    // A quartile lies between two neighbours, as in NumPy.
    let places = [1, 2, 3].map(|quarters| [last * quarters / 4, (last * quarters).div_ceil(4)]);
    let neighbours = select(held, column, summary.count, places.as_flattened())?;
    let quartile = |quarters: usize| {
        let (below, above) = (neighbours[2 * quarters - 2], neighbours[2 * quarters - 1]);
        let share = (last * quarters as u64 % 4) as f64 / 4.0;
        Some(if below == above { below } else { below * (1.0 - share) + above * share })
    };
    Ok([count, mean, std, min, quartile(1), quartile(2), quartile(3), max])
}

/// The values that would be at these places if the column's `count` values were sorted. Each pass counts the next digit
/// of those that begin as a wanted one does, until they are few, so memory does not grow.
fn select(held: &Held, column: usize, count: u64, places: &[u64]) -> Result<Vec<f64>> {
    let bits = |value: f64| (rank(value) ^ i64::MIN) as u64;
    // For each, its digits so far and its place among the values that begin with them.
    let mut wanted = Vec::from_iter(places.iter().map(|&place| (0_u64, place)));
    let (mut unknown, mut most) = (u64::BITS, count);
    while unknown > 0 {
        let mut starts = Vec::from_iter(wanted.iter().map(|&(start, _)| start));
        starts.dedup();
        // Most values are ruled out by their last known digit alone.
        let mut is_wanted = vec![false; 1 << DIGIT_BITS];
        starts.iter().for_each(|&start| is_wanted[start as usize % (1 << DIGIT_BITS)] = true);
        let start_of = |bits: u64| match bits.unbounded_shr(unknown) {
            _ if unknown == u64::BITS => Some(0),
            known if is_wanted[known as usize % (1 << DIGIT_BITS)] => starts.iter().position(|&start| start == known),
            _ => None,
        };
        let index = |start: u64| starts.partition_point(|&other| other < start);
        if most <= FEW {
            let mut found = vec![Vec::new(); starts.len()];
            let mut keep = |bits: u64| start_of(bits).into_iter().for_each(|start| found[start].push(bits));
            each_batch(held, column, |values| values.iter().for_each(|&value| keep(bits(value))))?;
            wanted
                .iter_mut()
                .for_each(|(start, place)| *start = *found[index(*start)].select_nth_unstable(*place as usize).1);
            break;
        }
        let mut counts = vec![vec![0_u64; 1 << DIGIT_BITS]; starts.len()];
        let digit = |bits: u64| (bits >> (unknown - DIGIT_BITS)) as usize % (1 << DIGIT_BITS);
        let mut tally = |bits: u64| start_of(bits).into_iter().for_each(|start| counts[start][digit(bits)] += 1);
        each_batch(held, column, |values| values.iter().for_each(|&value| tally(bits(value))))?;
        most = 0;
        for (start, place) in &mut wanted {
            let (counts, mut digit) = (&counts[index(*start)], 0);
            while *place >= counts[digit] {
                *place -= counts[digit];
                digit += 1;
            }
            (*start, most) = (*start << DIGIT_BITS | digit as u64, most.max(counts[digit]));
        }
        unknown -= DIGIT_BITS;
    }
    Ok(wanted.into_iter().map(|(bits, _)| from_rank(bits as i64 ^ i64::MIN)).collect())
}

/// Visits the values that are not null.
fn each_batch(held: &Held, column: usize, mut visit: impl FnMut(&[f64])) -> Result<()> {
    for batch in held.read()? {
        let values = batch?.column(column).clone();
        visit(filter(&values, &is_not_null(&values)?)?.as_primitive::<Float64Type>().values());
    }
    Ok(())
}
