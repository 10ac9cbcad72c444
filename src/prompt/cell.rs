//! How one field of a template writes its column's cells, chosen from the column's type and the field's format.

use arrow::array::{Array, ArrayRef, cast::AsArray, downcast_integer_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Float64Type};

use super::spec::Spec;
use super::time::TimeStyle;
use crate::io::{CellText, TextReason};

#[derive(Clone, Debug)]
pub(super) enum Style {
    /// The column has no values, so any format suits it.
    Nothing,
    /// Text, and values such as lists that have only one spelling.
    Text(Spec),
    /// `True` or `False`.
    Truth,
    Whole(Spec),
    Float(Spec),
    Decimal(Spec, i8),
    Time(TimeStyle),
}

impl Style {
    pub(super) fn new(field: &Field, format: &str) -> Result<Self, String> {
        use DataType::*;
        let spec = |suits: fn(&Spec) -> bool| Spec::parse(format).filter(suits);
        let name = field.name();
        let for_fractions = || format!("column {name:?} holds fractions, which take a format such as .2f, .0f or ,.1%");
        match field.data_type() {
            Null => Ok(Self::Nothing),
            kind if kind.is_numeric() && is_date_pattern(format) => Err(format!(
                "column {name:?} holds numbers, not dates. If they count days or seconds, save them as dates; if they \
                 are spelled like 20240131, give --date-format."
            )),
            Boolean if format.is_empty() => Ok(Self::Truth),
            kind if kind.is_integer() || *kind == Boolean => {
                spec(Spec::suits_whole_numbers).map(Self::Whole).ok_or_else(|| {
                    format!("column {name:?} holds whole numbers, which take a format such as ,d, 05d or .2f")
                })
            }
            kind if kind.is_floating() => spec(Spec::suits_fractions).map(Self::Float).ok_or_else(for_fractions),
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
                spec(Spec::suits_fractions).map(|spec| Self::Decimal(spec, *scale)).ok_or_else(for_fractions)
            }
            kind @ (Date32 | Date64 | Timestamp(..) | Time32(_) | Time64(_)) => {
                TimeStyle::new(kind, format).map(Self::Time)
            }
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
                Err(format!("column {name:?} holds bytes, which cannot go into a prompt"))
            }
            _ => spec(Spec::suits_text)
                .map_or_else(|| Self::for_misused_text(field, format), |spec| Ok(Self::Text(spec))),
        }
    }

    /// Explains why a column that is formatted as a number or a date is not one.
    fn for_misused_text(field: &Field, format: &str) -> Result<Self, String> {
        let as_number = Spec::parse(format).is_some();
        let wanted = if as_number { "numbers" } else { "dates" };
        let name = field.name();
        Err(match TextReason::of(field) {
            Some(TextReason::NoValues) => return Ok(Self::Nothing),
            _ if !as_number && !is_date_pattern(format) => {
                format!("{format:?} is not a format. Text takes a width or a greatest length, such as >10 or .200")
            }
            Some(TextReason::Unsettled(why)) => format!("column {name:?} is text, not {wanted}: {why}"),
            Some(TextReason::Misfit(why)) => {
                let option =
                    if as_number { "--null-values" } else { "--null-values, or give its spelling with --date-format" };
                format!("column {name:?} is text, not {wanted}: {why}. Correct the cell, or name it in {option}.")
            }
            None if field.data_type().is_string() => {
                let kind = if as_number { "float" } else { "timestamp" };
                format!("column {name:?} is text, not {wanted}. Convert it with --column-types '{name}={kind}'.")
            }
            None => format!("column {name:?} is {}, not {wanted}. Leave out the format.", field.data_type()),
        })
    }

    /// An empty cell writes nothing, whatever the format.
    pub(super) fn write(
        &self,
        field: &FieldRef,
        column: &ArrayRef,
        row: usize,
        out: &mut String,
    ) -> Result<(), String> {
        if column.is_null(row) {
            return Ok(());
        }
        let converted = |kind: &DataType| cast(&column.slice(row, 1), kind).map_err(|error| error.to_string());
        match self {
            Self::Nothing => {}
            Self::Text(spec) => {
                let mut bytes = Vec::new();
                CellText::new(field, column)
                    .and_then(|mut cells| cells.append(row, &mut bytes))
                    .map_err(|e| e.to_string())?;
                if !bytes.is_empty() {
                    spec.write_text(&String::from_utf8_lossy(&bytes), out);
                }
            }
            Self::Truth => out.push_str(if column.as_boolean().value(row) { "True" } else { "False" }),
            Self::Whole(spec) => {
                let column = column.as_ref();
                let value = downcast_integer_array!(
                    column => column.value(row).into(),
                    _ => column.as_boolean().value(row).into()
                );
                spec.write_whole(value, out);
            }
            Self::Float(spec) => {
                let value = match column.as_primitive_opt::<Float64Type>() {
                    Some(column) => column.value(row),
                    // With no precision to cut it, a narrow 0.1 would show the digits that widening adds.
                    None if (spec.kind, spec.precision) == (None, None) => {
                        converted(&DataType::Utf8)?.as_string::<i32>().value(0).parse().unwrap_or(f64::NAN)
                    }
                    None => converted(&DataType::Float64)?.as_primitive::<Float64Type>().value(0),
                };
                spec.write_float(value, out);
            }
            Self::Decimal(spec, scale) => {
                let value = converted(&DataType::Decimal128(38, *scale))?;
                let value = value.as_primitive::<Decimal128Type>().iter().next().flatten();
                spec.write_decimal(value.ok_or("the number has more than 38 digits")?, *scale, out);
            }
            Self::Time(style) => style.write(column, row, out)?,
        }
        Ok(())
    }
}

fn is_date_pattern(format: &str) -> bool {
    format.contains('%') && Spec::parse(format).is_none()
}
