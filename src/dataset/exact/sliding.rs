//! Sums, means and variances of floats over a sliding frame, with no subtraction. DataFusion takes a value away as it
//! leaves the frame, so a NaN or a huge value spoils every later row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};

/// What stands in for the aggregate `name`, if it is one of those.
pub(super) fn function(name: &str) -> Option<AggregateUDF> {
    let finish: fn(Moments) -> Option<f64> = match name {
        "sum" => |all| Some(all.sum),
        "avg" => |all| Some(all.mean()),
        "var" => Moments::sample_variance,
        "var_pop" => |all| Some(all.squares / all.count),
        "stddev" => |all| all.sample_variance().map(f64::sqrt),
        "stddev_pop" => |all| Some((all.squares / all.count).sqrt()),
        _ => return None,
    };
    Some(create_udaf(
        &format!("sliding_{name}"),
        vec![DataType::Float64],
        Arc::new(DataType::Float64),
        Volatility::Immutable,
        Arc::new(move |_| Ok(Box::new(Frame { finish, older: Vec::new(), newer: Vec::new(), of_newer: None }))),
        Arc::default(),
    ))
}

/// Of one value or more.
#[derive(Clone, Copy, Debug)]
struct Moments {
    count: f64,
    sum: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
}

impl Moments {
    fn of(value: f64) -> Self {
        Self { count: 1.0, sum: value, squares: 0.0 }
    }

    fn mean(self) -> f64 {
        self.sum / self.count
    }

    fn sample_variance(self) -> Option<f64> {
        (self.count > 1.0).then(|| self.squares / (self.count - 1.0))
    }

    fn with(self, other: Option<Self>) -> Self {
        let Some(other) = other else { return self };
        let count = self.count + other.count;
        let between = (self.mean() - other.mean()).powi(2) * self.count * other.count / count;
        Self { count, sum: self.sum + other.sum, squares: self.squares + other.squares + between }
    }
}

/// A queue made of two stacks.
#[derive(Debug)]
struct Frame {
    finish: fn(Moments) -> Option<f64>,
    /// For each of the older values, newest first, the moments of it and of those before it here.
    older: Vec<Moments>,
    newer: Vec<f64>,
    of_newer: Option<Moments>,
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Float64Type>().iter().flatten() {
            self.newer.push(value);
            self.of_newer = Some(Moments::of(value).with(self.of_newer));
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in values[0].null_count()..values[0].len() {
            if self.older.is_empty() {
                for value in self.newer.drain(..).rev() {
                    self.older.push(Moments::of(value).with(self.older.last().copied()));
                }
                self.of_newer = None;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let all = self.older.last().map(|older| older.with(self.of_newer)).or(self.of_newer);
        Ok(ScalarValue::Float64(all.and_then(self.finish)))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + size_of::<Moments>() * self.older.capacity() + size_of::<f64>() * self.newer.capacity()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a sliding frame is never split")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a sliding frame is never split")
    }
}
