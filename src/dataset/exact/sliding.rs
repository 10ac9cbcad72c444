//! Sums, means and variances of floats over a sliding frame, with no subtraction. DataFusion takes a value away as it
//! leaves the frame, so a NaN or a huge value spoils every later row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};

use crate::dataset::ops::Statistic;
use crate::dataset::ops::summary::Queue;

/// What stands in for the aggregate `name`, if it is one of those.
pub(super) fn function(name: &str) -> Option<AggregateUDF> {
    let statistic = Statistic::of_floats(name)?;
    Some(create_udaf(
        &format!("sliding_{name}"),
        vec![DataType::Float64],
        Arc::new(DataType::Float64),
        Volatility::Immutable,
        Arc::new(move |_| Ok(Box::new(Frame { statistic: statistic.clone(), values: Queue::new() }))),
        Arc::default(),
    ))
}

#[derive(Debug)]
struct Frame {
    statistic: Statistic,
    values: Queue,
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        values[0].as_primitive::<Float64Type>().iter().for_each(|value| self.values.push(value));
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values.keep(self.values.len().saturating_sub(values[0].len()));
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let all = self.values.summary();
        Ok(ScalarValue::Float64(all.get(&self.statistic).filter(|_| all.count > 0)))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.values.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a sliding frame is never split")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a sliding frame is never split")
    }
}
