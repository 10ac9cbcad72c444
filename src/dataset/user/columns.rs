//! Settles the columns of a function's answers, and makes every answer fit them.
//!
//! A function in a dynamic language gives `0` for one row and `0.5` for the next, or nothing but nulls for a while. So
//! columns are matched by name, and a value changes its type only if it stays the same value, a float's rounding aside.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};

use crate::io::unpacked;

/// The columns that the answers so far have shown.
#[derive(Default)]
pub(super) struct Seen(Vec<Field>);

impl Seen {
    pub(super) fn add(&mut self, answer: &Schema) -> Result<(), String> {
        check_names(answer.fields())?;
        for field in answer.fields() {
            match self.0.iter_mut().find(|seen| seen.name() == field.name()) {
                Some(seen) => {
                    let common = common_type(seen.data_type(), field.data_type());
                    seen.set_data_type(common.ok_or_else(|| misfit(field, seen))?);
                }
                None => self.0.push(unpacked(field).with_nullable(true)),
            }
        }
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether there is a new column that has held only nulls or empty lists.
    pub(super) fn lacks_a_type(&self, given: &Fields) -> bool {
        self.0.iter().any(|field| is_vague(field.data_type()) && given.find(field.name()).is_none())
    }

    /// A column that has the name of one that was `given` takes its type if it has none, and then its metadata. Any
    /// other with no type is taken for text.
    pub(super) fn settle(self, given: &Fields) -> Fields {
        let settle = |field: Field| {
            let kind = field.data_type();
            let like = given.find(field.name()).map(|(_, like)| like).filter(|like| {
                kind == like.data_type() || (is_vague(kind) && common_type(kind, like.data_type()).is_some())
            });
            match like {
                Some(like) => like.as_ref().clone().with_nullable(true),
                None if kind.is_null() => field.with_data_type(DataType::Utf8),
                None => field,
            }
        };
        self.0.into_iter().map(settle).collect()
    }
}

pub(super) fn check_names(fields: &Fields) -> Result<(), String> {
    let names = fields.iter().map(|field| field.name());
    crate::dataset::ops::columns::check_names(names, "Give each a name of its own.").map_err(|error| error.to_string())
}

/// The answer's columns as `fields`. One that it lacks is null.
pub(super) fn conform(answer: &RecordBatch, fields: &Fields) -> Result<Vec<ArrayRef>, String> {
    let schema = answer.schema_ref();
    check_names(schema.fields())?;
    if let Some(new) = schema.fields().iter().find(|field| fields.find(field.name()).is_none()) {
        let name = new.name();
        return Err(format!(
            "it gave a column \"{name}\" that its first rows or its schema did not have. Give the same columns every \
             time, or declare the schema."
        ));
    }
    let column = |wanted: &FieldRef| match schema.column_with_name(wanted.name()) {
        Some((index, field)) => convert(answer.column(index), wanted.data_type()).ok_or_else(|| misfit(field, wanted)),
        None => Ok(new_null_array(wanted.data_type(), answer.num_rows())),
    };
    fields.iter().map(column).collect()
}

fn misfit(later: &Field, settled: &Field) -> String {
    format!(
        "the column \"{}\" holds {}, but it then gave {} values that do not fit. Give one type every time, such as 0.0 \
         for 0, or declare the schema.",
        settled.name(),
        settled.data_type(),
        later.data_type()
    )
}

fn convert(column: &ArrayRef, wanted: &DataType) -> Option<ArrayRef> {
    let kind = column.data_type();
    if kind == wanted {
        return Some(Arc::clone(column));
    }
    if column.logical_null_count() == column.len() {
        return Some(new_null_array(wanted, column.len()));
    }
    common_type(kind, wanted)?;
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let converted = cast_with_options(column, wanted, &strict).ok()?;
    let may_differ = is_vague(kind) || (leaf(kind).is_floating() && leaf(wanted).is_floating());
    (may_differ || cast_with_options(&converted, kind, &strict).is_ok_and(|back| *back == **column))
        .then_some(converted)
}

/// A type that holds the values of both, if they are of one kind.
fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    let both = |is: fn(&DataType) -> bool| is(a) && is(b);
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => common_type(values, other)?,
        (Timestamp(a, zone), Timestamp(b, other)) if zone.is_some() == other.is_some() => {
            Timestamp(*a.max(b), zone.clone())
        }
        (Duration(a), Duration(b)) => Duration(*a.max(b)),
        (Decimal128(_, a), Decimal128(_, b)) => Decimal128(38, *a.max(b)),
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            let field = |a: &FieldRef| with_common_type(a, b.find(a.name())?.1);
            Struct(a.iter().map(field).collect::<Option<_>>()?)
        }
        (List(a), List(b)) => List(with_common_type(a, b)?),
        _ if both(DataType::is_integer) => Int64,
        _ if both(DataType::is_numeric) => Float64,
        _ if both(DataType::is_string) || both(DataType::is_binary) => a.clone(),
        _ => LargeList(with_common_type(item(a)?, item(b)?)?),
    })
}

fn with_common_type(a: &Field, b: &Field) -> Option<FieldRef> {
    Some(Arc::new(Field::new(a.name(), common_type(a.data_type(), b.data_type())?, true)))
}

fn item(kind: &DataType) -> Option<&FieldRef> {
    match kind {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

fn leaf(kind: &DataType) -> &DataType {
    item(kind).map_or(kind, |item| leaf(item.data_type()))
}

fn is_vague(kind: &DataType) -> bool {
    match leaf(kind) {
        DataType::Struct(fields) => fields.iter().any(|field| is_vague(field.data_type())),
        leaf => leaf.is_null(),
    }
}
