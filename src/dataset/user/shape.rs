//! Joins a function's answers to the rows that it was given.
//!
//! Rows keep their partition. They keep their keys too, unless the function changed their number; new keys then follow
//! from the first old one.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef, UInt64Type};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::calls::Answer;
use super::{Fault, Gives, columns};
use crate::dataset::frame::is_hidden;
use crate::dataset::stage::new_batch;
use crate::io::{KEY, PARTITION};

#[derive(Clone)]
pub(super) struct Shape {
    gives: Gives,
    /// The columns of an answer.
    made: Fields,
    pub(super) output: SchemaRef,
}

impl Shape {
    pub(super) fn new(input: &Schema, gives: Gives, made: &Fields) -> Self {
        let made: Fields = made.iter().map(|field| field.as_ref().clone().with_nullable(true)).collect();
        let (hidden, visible): (Vec<_>, Vec<_>) = input.fields().iter().partition(|field| is_hidden(field.name()));
        // Any other hidden column describes values that the function may have changed.
        let hidden = hidden.into_iter().filter(|field| [KEY, PARTITION].contains(&field.name().as_str()));
        let fields: Vec<&FieldRef> = match &gives {
            Gives::Mask => input.fields().iter().collect(),
            Gives::Rows => made.iter().chain(hidden).collect(),
            Gives::Column(_) => {
                let kept = visible.into_iter().map(|field| made.find(field.name()).map_or(field, |(_, new)| new));
                let added = made.iter().filter(|field| input.column_with_name(field.name()).is_none());
                kept.chain(added).chain(hidden).collect()
            }
        };
        let output = Arc::new(Schema::new(Fields::from_iter(fields.into_iter().cloned())));
        Self { gives, made, output }
    }

    pub(super) fn rows(&self, Answer { given, made }: Answer) -> Result<RecordBatch, Fault> {
        let (before, after) = (given.num_rows(), made.num_rows());
        if self.gives != Gives::Rows && after != before {
            return Err(format!("it was given {before} rows, and gave {after} values").into());
        }
        if self.gives == Gives::Mask {
            let mask = made.columns().first().and_then(|mask| mask.as_boolean_opt());
            let kept = filter_record_batch(&given, mask.ok_or("it must give a Boolean column")?)?;
            return Ok(new_batch(&self.output, kept.columns().to_vec(), kept.num_rows())?);
        }
        if after == 0 {
            return Ok(RecordBatch::new_empty(Arc::clone(&self.output)));
        }
        let made = columns::conform(&made, &self.made)?;
        let column = |field: &FieldRef| -> ArrayRef {
            if let Some((index, _)) = self.made.find(field.name()) {
                return Arc::clone(&made[index]);
            }
            let old = &given[field.name().as_str()];
            if after == before {
                return Arc::clone(old);
            }
            let (first, is_key) = (old.as_primitive::<UInt64Type>().value(0), field.name() == KEY);
            let number = |row: u64| if is_key { xxh3_64_with_seed(&row.to_le_bytes(), first) } else { first };
            Arc::new(UInt64Array::from_iter_values((0..after as u64).map(number)))
        };
        Ok(new_batch(&self.output, self.output.fields().iter().map(column).collect(), after)?)
    }
}
