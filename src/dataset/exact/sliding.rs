//! Sums, means and variances of floats over a sliding frame, with no subtraction. DataFusion takes a value away as it
//! leaves the frame, so a NaN or a huge value spoils every later row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};

use crate::dataset::ops::Statistic;
use crate::dataset::ops::summary::Summary;

/// What stands in for the aggregate `name`, if it is one of those.
pub(super) fn function(name: &str) -> Option<AggregateUDF> {
    let statistic = match name {
        "sum" => Statistic::Sum,
        "avg" => Statistic::Mean,
        "var" => Statistic::Var { ddof: 1 },
        "var_pop" => Statistic::Var { ddof: 0 },
        "stddev" => Statistic::Std { ddof: 1 },
        "stddev_pop" => Statistic::Std { ddof: 0 },
        _ => return None,
    };
    Some(create_udaf(
        &format!("sliding_{name}"),
        vec![DataType::Float64],
        Arc::new(DataType::Float64),
        Volatility::Immutable,
        Arc::new(move |_| {
            Ok(Box::new(Frame {
                statistic: statistic.clone(),
                older: Vec::new(),
                newer: Vec::new(),
                of_newer: Summary::EMPTY,
            }))
        }),
        Arc::default(),
    ))
}

/// A queue made of two stacks.
#[derive(Debug)]
struct Frame {
    statistic: Statistic,
    /// For each of the older values, newest first, the summary of it and of those before it here.
    older: Vec<Summary>,
    newer: Vec<f64>,
    of_newer: Summary,
}

impl Frame {
    fn of_older(&self) -> Summary {
        self.older.last().copied().unwrap_or(Summary::EMPTY)
    }
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Float64Type>().iter().flatten() {
            self.newer.push(value);
            self.of_newer = Summary::of(Some(value)).and(self.of_newer);
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in values[0].null_count()..values[0].len() {
            if self.older.is_empty() {
                while let Some(value) = self.newer.pop() {
                    self.older.push(Summary::of(Some(value)).and(self.of_older()));
                }
                self.of_newer = Summary::EMPTY;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let all = self.of_older().and(self.of_newer);
        Ok(ScalarValue::Float64(all.get(&self.statistic).filter(|_| all.count > 0)))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + size_of::<Summary>() * self.older.capacity() + size_of::<f64>() * self.newer.capacity()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a sliding frame is never split")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a sliding frame is never split")
    }
}
