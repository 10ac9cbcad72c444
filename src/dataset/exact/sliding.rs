//! The sum or mean of floats over a sliding frame, with no subtraction. DataFusion takes a value away as it leaves the
//! frame, so a NaN or a huge value spoils every later row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};

pub(super) fn function(is_mean: bool) -> AggregateUDF {
    create_udaf(
        if is_mean { "sliding_avg" } else { "sliding_sum" },
        vec![DataType::Float64],
        Arc::new(DataType::Float64),
        Volatility::Immutable,
        Arc::new(move |_| Ok(Box::new(Frame { is_mean, ..Frame::default() }))),
        Arc::default(),
    )
}

/// A queue made of two stacks.
#[derive(Debug, Default)]
struct Frame {
    is_mean: bool,
    /// For each of the older values, newest first, its sum with those before it here.
    older: Vec<f64>,
    newer: Vec<f64>,
    newer_sum: f64,
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Float64Type>().iter().flatten() {
            self.newer.push(value);
            self.newer_sum += value;
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in values[0].null_count()..values[0].len() {
            if self.older.is_empty() {
                let mut sum = 0.0;
                for value in self.newer.drain(..).rev() {
                    sum += value;
                    self.older.push(sum);
                }
                self.newer_sum = 0.0;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let (count, sum) = (self.older.len() + self.newer.len(), self.older.last().unwrap_or(&0.0) + self.newer_sum);
        Ok(ScalarValue::Float64((count > 0).then(|| if self.is_mean { sum / count as f64 } else { sum })))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + size_of::<f64>() * (self.older.capacity() + self.newer.capacity())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a sliding frame is never split")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a sliding frame is never split")
    }
}
