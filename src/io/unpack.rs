//! Columns come in as their plain values, never as dictionaries or runs.
//!
//! Each batch has a dictionary of its own, so rows of two batches could not be sorted or written together: their keys
//! may overflow, and an Arrow file holds one dictionary a column. Only the operator next to a reader may
//! [ask](super::TakesPackedText) for text as it is stored.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};

use super::table::batch;

/// The field with no dictionary and no runs at any depth. Arrow's `cast` takes a column there.
pub(crate) fn unpacked(field: &Field) -> Field {
    let inner = |field: &FieldRef| Arc::new(unpacked(field));
    let of_values = |values: &DataType| unpacked(&field.clone().with_data_type(values.clone()));
    field.clone().with_data_type(match field.data_type() {
        DataType::Dictionary(_, values) => return of_values(values),
        DataType::RunEndEncoded(_, values) => return of_values(values.data_type()),
        DataType::List(item) => DataType::List(inner(item)),
        DataType::LargeList(item) => DataType::LargeList(inner(item)),
        DataType::FixedSizeList(item, length) => DataType::FixedSizeList(inner(item), *length),
        DataType::Map(entry, sorted) => DataType::Map(inner(entry), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        other => other.clone(),
    })
}

/// A batch with the names of `plain`, and the types that its columns really have.
pub(crate) fn packed_batch(plain: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> RecordBatch {
    let field = |(field, column): (&FieldRef, &ArrayRef)| {
        Field::clone(field).with_data_type(column.data_type().clone()).with_nullable(true)
    };
    let is_plain = |(field, column): (&FieldRef, &ArrayRef)| {
        field.data_type() == column.data_type() && (field.is_nullable() || column.null_count() == 0)
    };
    match plain.fields().iter().zip(&columns).all(is_plain) {
        true => batch(plain, columns, rows),
        false => {
            batch(&Schema::new(Vec::from_iter(plain.fields().iter().zip(&columns).map(field))).into(), columns, rows)
        }
    }
}
