//! Columns come in as their plain values, never as dictionaries or runs.
//!
//! Each batch has a dictionary of its own, so rows of two batches could not be sorted or written together: their keys
//! may overflow, and an Arrow file holds one dictionary a column.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};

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
