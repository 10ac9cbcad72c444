//! Partitions: runs of consecutive rows, which a writer gives a file each and a function sees one at a time.
//!
//! They are only a numbering of the rows, in the hidden column [`PARTITION`]. No other step depends on them, and they
//! have no bearing on how many threads a job uses.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::{ident, lit, when};
use serde::{Deserialize, Serialize};

use super::SortKey;
use super::rows::{axis, number_rows};
use crate::dataset::frame::Frame;
use crate::dataset::lower::Wants;
use crate::dataset::physical::{Context, Held, Rows};
use crate::dataset::stage::{Stage, wider_batch, wider_schema};
use crate::dataset::{Dataset, Step, Value};
use crate::engine::data_bytes;
use crate::io::PARTITION;
use crate::{Error, Result};

/// Where partitions begin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Partitioning {
    /// This many, whose lengths differ by at most a row. The rows are held, on disk if need be, to be counted.
    Count(usize),
    /// This many rows each.
    Rows(usize),
    /// About this many bytes of memory each.
    Bytes(usize),
    /// At values of a column, by which the rows are sorted. Nulls are in the last partition.
    Boundaries {
        /// By default, the column that the rows are sorted by.
        #[serde(default)]
        on: Option<String>,
        /// The least value of each partition but the first, in ascending order.
        starts: Vec<Value>,
    },
    /// At the bins of [`Dataset::resample`], by whose column the rows are sorted. Nulls are in the last partition.
    Period {
        /// By default, the column that the rows are sorted by.
        #[serde(default)]
        on: Option<String>,
        /// A period such as `1h`, `7D` or `1MS`.
        every: String,
    },
}

impl Dataset {
    /// Divides the rows anew. To begin with, each table file is a partition.
    pub fn repartition(self, partitioning: Partitioning) -> Self {
        self.then(Step::Repartition(partitioning))
    }

    /// Keeps the rows of one partition, counted from zero.
    pub fn partition(self, number: usize) -> Self {
        self.then(Step::Partition(number))
    }
}

impl Frame {
    pub(in crate::dataset) fn repartition(self, how: &Partitioning, sorted: &[SortKey], wants: Wants) -> Result<Self> {
        let frame = self.unpartitioned()?;
        let (frame, partitions) = match *how {
            Partitioning::Count(0) | Partitioning::Rows(0) | Partitioning::Bytes(0) => {
                return Err(Error::Invalid("the number or size of partitions is at least 1".into()));
            }
            Partitioning::Count(_) | Partitioning::Rows(_) | Partitioning::Bytes(_) if !wants.partitions => {
                return Ok(frame);
            }
            Partitioning::Count(count) => (frame.through(Divide::Count(count as u64))?, Some(count)),
            Partitioning::Rows(rows) => (frame.through(Divide::Rows(rows as u64))?, None),
            Partitioning::Bytes(bytes) => (frame.through(Divide::Bytes(bytes as f64))?, None),
            Partitioning::Boundaries { ref on, ref starts } => {
                let on = axis(on.as_ref(), sorted, "repartition")?;
                (frame.ordered_by(on, sorted)?.cut_at(on, starts)?, Some(starts.len() + 1))
            }
            Partitioning::Period { ref on, ref every } => {
                let on = axis(on.as_ref(), sorted, "repartition")?;
                let binning = frame.binning(on, every, PARTITION)?;
                (frame.ordered_by(on, sorted)?.through(binning)?, None)
            }
        };
        Ok(Self { partitions, ..frame })
    }

    fn cut_at(self, on: &str, starts: &[Value]) -> Result<Self> {
        let kind = self.field(on, "Divide by one of those.")?.data_type();
        let mut values = Vec::new();
        for start in starts {
            let misfit = |why: &str| Error::Invalid(format!("the boundary {start} {why}"));
            let value = start.scalar()?;
            let typed = value.cast_to(kind).ok().filter(|typed| !typed.is_null());
            let typed = typed.ok_or_else(|| misfit(&format!("does not suit column {on:?}, which holds {kind}")))?;
            if values.last().is_some_and(|(_, last)| *last > typed) {
                return Err(misfit("is less than the one before it. Give them in ascending order."));
            }
            values.push((value, typed));
        }
        let mut cases = (0_u64..).zip(values).map(|(number, (start, _))| (ident(on).lt(lit(start)), lit(number)));
        let number = match cases.next() {
            Some((below, number)) => {
                let mut case = when(below, number);
                cases.for_each(|(below, number)| drop(case.when(below, number)));
                case.otherwise(lit(starts.len() as u64))?
            }
            None => lit(0_u64),
        };
        let mut columns = self.columns(|_| true);
        columns.push(number.alias(PARTITION));
        self.project(columns)
    }

    pub(in crate::dataset) fn partition(self, number: usize) -> Result<Self> {
        if let Some(count) = self.partitions.filter(|&count| number >= count) {
            return Err(Error::Invalid(format!("there is no partition {number}: there are {count}, counted from 0")));
        }
        let own = if self.has(PARTITION) { ident(PARTITION) } else { lit(0_u64) };
        self.then(|plan| plan.filter(own.eq(lit(number as u64))))?.unpartitioned()
    }
}

#[derive(Clone, Copy, Debug)]
enum Divide {
    Count(u64),
    Rows(u64),
    Bytes(f64),
}

impl Stage for Divide {
    fn schema(&self, input: &Schema) -> Result<Schema> {
        Ok(wider_schema(input, [Field::new(PARTITION, DataType::UInt64, false)]))
    }

    fn run(&self, input: Rows, output: SchemaRef, context: &Context) -> Result<Rows> {
        Ok(match *self {
            Self::Count(count) => {
                let held = Held::new(input, context)?;
                // The first partitions have a row more.
                let (length, longer) = (held.rows / count, held.rows % count);
                let number =
                    move |row| if row < longer * (length + 1) { row / (length + 1) } else { (row - longer) / length };
                number_rows(held.read()?, output, number)
            }
            Self::Rows(rows) => number_rows(input, output, move |row| row / rows),
            Self::Bytes(most) => {
                let (mut number, mut filled) = (0, 0.0);
                Box::new(input.map(move |batch| {
                    let batch = batch?;
                    let row_bytes = data_bytes(&batch) as f64 / batch.num_rows() as f64;
                    let numbers = (0..batch.num_rows()).map(|_| {
                        if filled > 0.0 && filled + row_bytes > most {
                            (number, filled) = (number + 1, 0.0);
                        }
                        filled += row_bytes;
                        number
                    });
                    wider_batch(&batch, [Arc::new(UInt64Array::from_iter_values(numbers)) as ArrayRef], &output)
                }))
            }
        })
    }

    /// A row's size is that of all its columns, whichever of them are wanted later.
    fn reads(&self) -> Option<Vec<String>> {
        (!matches!(self, Self::Bytes(_))).then(Vec::new)
    }

    fn row_for_row(&self) -> bool {
        !matches!(self, Self::Count(_))
    }
}
