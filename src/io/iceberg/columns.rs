//! Between Arrow's types and Iceberg's, which are fewer. A value is stored exactly or refused, never rounded.

use std::mem::discriminant;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use iceberg::Result;
use iceberg::arrow::{UTC_TIME_ZONE, arrow_type_to_type};
use iceberg::metadata_columns::is_metadata_column_name;
use iceberg::spec::{ListType, MapType, NestedField, NestedFieldRef, Schema, StructType, TableMetadata, Type};

use super::invalid;
use crate::io::{HIDDEN, TextReason};

/// A schema for `columns`. Those that `old` has under the same name and type keep their ids.
pub(super) fn schema(columns: &Fields, old: Option<&TableMetadata>) -> Result<Schema> {
    let mut ids = Ids { last: old.map_or(0, TableMetadata::last_column_id) };
    let schema = Schema::builder().with_fields(ids.fields(columns, old.map(|old| old.current_schema().as_struct()))?);
    schema.build().and_then(|schema| check_names(&schema).map(|()| schema))
}

pub(super) fn check_names(schema: &Schema) -> Result<()> {
    let is_reserved = |name: &str| is_metadata_column_name(name) || name.starts_with(HIDDEN);
    match schema.as_struct().fields().iter().find(|field| is_reserved(&field.name)) {
        Some(field) => Err(invalid(format!("the name {:?} is reserved. Rename the column.", field.name))),
        None => Ok(()),
    }
}

struct Ids {
    last: i32,
}

impl Ids {
    fn fields(&mut self, fields: &Fields, old: Option<&StructType>) -> Result<Vec<NestedFieldRef>> {
        let named = |field: &FieldRef| {
            let old = old.and_then(|old| old.field_by_name(field.name()));
            self.field(field.name(), field.data_type(), old).map(Arc::new)
        };
        fields.iter().map(named).collect()
    }

    /// Every field is optional, so that a later append may hold nulls.
    fn field(&mut self, name: &str, kind: &DataType, old: Option<&NestedFieldRef>) -> Result<NestedField> {
        let old_type = old.map(|old| &*old.field_type);
        let field_type = match kind {
            DataType::Dictionary(_, values) => return self.field(name, values, old),
            DataType::Struct(fields) => {
                let old = if let Some(Type::Struct(old)) = old_type { Some(old) } else { None };
                Type::Struct(StructType::new(self.fields(fields, old)?))
            }
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                let old = if let Some(Type::List(old)) = old_type { Some(&old.element_field) } else { None };
                Type::List(ListType::new(self.field("element", item.data_type(), old)?.into()))
            }
            DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
                let old = if let Some(Type::Map(old)) = old_type { Some(old) } else { None };
                let key = self.field("key", pair[0].data_type(), old.map(|old| &old.key_field))?;
                let value = self.field("value", pair[1].data_type(), old.map(|old| &old.value_field))?;
                Type::Map(MapType::new(NestedField { required: true, ..key }.into(), value.into()))
            }
            _ => arrow_type_to_type(&storable(kind)).map_err(|_| {
                invalid(format!("Iceberg has no type for the column {name:?}, which is {kind}. Cast it or drop it."))
            })?,
        };
        let kept = old.filter(|old| match &field_type {
            Type::Primitive(_) => *old.field_type == field_type,
            nested => discriminant(&*old.field_type) == discriminant(nested),
        });
        self.last += i32::from(kept.is_none());
        let field = NestedField::optional(kept.map_or(self.last, |old| old.id), name, field_type);
        Ok(NestedField { doc: kept.and_then(|old| old.doc.clone()), ..field })
    }
}

/// The nearest type that version 2 of the format has.
fn storable(kind: &DataType) -> DataType {
    match kind {
        DataType::Null => DataType::Utf8,
        DataType::UInt64 => DataType::Int64,
        DataType::Float16 => DataType::Float32,
        DataType::Date64 => DataType::Date32,
        DataType::Time32(_) | DataType::Time64(_) => DataType::Time64(TimeUnit::Microsecond),
        DataType::Timestamp(_, zone) => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| UTC_TIME_ZONE.into()))
        }
        &(DataType::Decimal32(digits, scale) | DataType::Decimal64(digits, scale)) => {
            DataType::Decimal128(digits, scale)
        }
        other => other.clone(),
    }
}

/// Finds, from the types alone, why rows with these `columns` could not go into a table with the fields `table`.
pub(super) fn check(columns: &Fields, table: &Fields) -> Result<()> {
    // The types of a CSV column with no value are unknown, so it suits any.
    let is_blank = |field: &Field| matches!(TextReason::of(field), Some(TextReason::NoValues));
    let known = |field: &FieldRef| match is_blank(field) {
        true => Arc::new(Field::new(field.name(), DataType::Null, true)),
        false => Arc::clone(field),
    };
    conform_fields(&StructArray::new_null(columns.iter().map(known).collect(), 0), table).map(drop)
}

/// The columns of `rows`, matched to `fields` by name and converted to their types. An absent one is null.
pub(super) fn conform_fields(rows: &StructArray, fields: &Fields) -> Result<StructArray> {
    if let Some(extra) = rows.fields().iter().find(|field| fields.find(field.name()).is_none()) {
        let found: Vec<_> = fields.iter().map(|field| field.name().as_str()).collect();
        let (name, found) = (extra.name(), found.join(", "));
        return Err(invalid(format!("the table has no column {name:?}; found {found}. Rename it or drop it.")));
    }
    let convert = |field: &FieldRef| match rows.column_by_name(field.name()) {
        Some(column) => conform(column, field),
        None if field.is_nullable() => Ok(new_null_array(field.data_type(), rows.len())),
        None => Err(invalid(format!("the table requires the column {:?}, which the rows lack", field.name()))),
    };
    let columns = fields.iter().map(convert).collect::<Result<_>>()?;
    StructArray::try_new_with_length(fields.clone(), columns, rows.nulls().cloned(), rows.len())
        .map_err(|error| invalid("the table requires a value where the rows have none").with_source(error))
}

/// `column` with the type of `field`.
pub(super) fn conform(column: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    let (name, from, to) = (field.name(), column.data_type(), field.data_type());
    let cast =
        |column: &dyn Array, to| cast_with_options(column, to, &CastOptions { safe: false, ..Default::default() });
    Ok(match (from, to) {
        _ if from == to => Arc::clone(column),
        _ if from.is_null() || (!column.is_empty() && column.null_count() == column.len()) => {
            new_null_array(to, column.len())
        }
        (DataType::Dictionary(_, values), _) => conform(&cast(column, values)?, field)?,
        (DataType::Struct(_), DataType::Struct(fields)) => Arc::new(conform_fields(column.as_struct(), fields)?),
        (DataType::LargeList(item) | DataType::FixedSizeList(item, _), DataType::List(_)) => {
            conform(&cast_with_options(column, &DataType::List(Arc::clone(item)), &CastOptions::default())?, field)?
        }
        (DataType::List(_), DataType::List(item)) => {
            let (_, offsets, values, nulls) = column.as_list::<i32>().clone().into_parts();
            let values = conform(&values, &Field::clone(item).with_name(name))?;
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, values, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entries, sorted)) if let DataType::Struct(pair) = entries.data_type() => {
            let map = column.as_map();
            let columns = vec![conform(map.keys(), &pair[0])?, conform(map.values(), &pair[1])?];
            let (pairs, offsets) = (StructArray::try_new(pair.clone(), columns, None)?, map.offsets().clone());
            Arc::new(MapArray::try_new(Arc::clone(entries), offsets, pairs, map.nulls().cloned(), *sorted)?)
        }
        _ if (from.is_string() || from.is_integer()) && to.is_string() || from.is_binary() && to.is_binary() => {
            cast(column, to)?
        }
        _ if is_same_kind(from, to) => {
            let is_exact = |stored: &ArrayRef| cast(stored, from).is_ok_and(|back| back.to_data() == column.to_data());
            cast(column, to).ok().filter(is_exact).ok_or_else(|| {
                invalid(format!("a value of {name:?} does not fit {to} exactly. Round the column, or cast it."))
            })?
        }
        _ => return Err(invalid(format!("the column {name:?} is {from}, but the table has {to}. Cast it."))),
    })
}

/// Whether values of the two types mean the same, and differ only in range or precision.
fn is_same_kind(a: &DataType, b: &DataType) -> bool {
    use DataType::{Date32, Date64, Time32, Time64, Timestamp};
    match (a, b) {
        (Timestamp(_, a), Timestamp(_, b)) => a.is_some() == b.is_some(),
        (Date64, Date32) | (Time32(_) | Time64(_), Time64(_)) => true,
        _ => a.is_numeric() && b.is_numeric(),
    }
}
