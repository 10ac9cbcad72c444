//! Cells as text, for CSV and the terminal. Numbers read back exactly, and nested values are JSON.

use std::io;
use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, RecordBatch, make_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;
use arrow::json::writer::{EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::{Quick, Texts};

static JSON: LazyLock<EncoderOptions> = LazyLock::new(|| EncoderOptions::default().with_explicit_nulls(true));
static PLAIN: FormatOptions<'static> = FormatOptions::new();

/// The text of each cell of one column.
pub(crate) struct CellText<'a> {
    nulls: Option<NullBuffer>,
    style: Style<'a>,
}

enum Style<'a> {
    Text(Texts<'a>),
    Json(NullableEncoder<'a>),
    Plain { quick: Option<Quick<'a>>, general: ArrayFormatter<'a>, is_timestamp: bool },
}

impl<'a> CellText<'a> {
    pub(in crate::io) fn of_columns(batch: &'a RecordBatch) -> io::Result<Vec<Self>> {
        batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, array)| Self::new(field, array)).collect()
    }

    pub(crate) fn new(field: &'a FieldRef, array: &'a ArrayRef) -> io::Result<Self> {
        let style = match Texts::of(array) {
            Some(texts) => Style::Text(texts),
            None if array.data_type().is_nested() => {
                check_times(array)?;
                Style::Json(json_encoder(field, array)?)
            }
            None => Style::Plain {
                quick: Quick::of(array),
                general: ArrayFormatter::try_new(array, &PLAIN).map_err(unsupported(field))?,
                is_timestamp: matches!(array.data_type(), DataType::Timestamp(..)),
            },
        };
        Ok(Self { nulls: array.logical_nulls(), style })
    }

    #[inline]
    pub(in crate::io) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a cell that is not null.
    #[inline]
    pub(crate) fn append(&mut self, row: usize, out: &mut Vec<u8>) -> io::Result<()> {
        match &mut self.style {
            Style::Text(texts) => out.extend_from_slice(texts.value(row).as_bytes()),
            Style::Json(encoder) => encoder.encode(row, out),
            // Spreadsheets take `2024-01-31 10:00:00` for a time, and not the form with a T.
            Style::Plain { quick, general, is_timestamp } => {
                if quick.and_then(|quick| quick.append(row, b' ', out)).is_none() {
                    let start = out.len();
                    append_formatted(general, row, out)?;
                    if let Some(separator @ b'T') = out.get_mut(start + 10).filter(|_| *is_timestamp) {
                        *separator = b' ';
                    }
                }
            }
        }
        Ok(())
    }
}

pub(in crate::io) fn json_encoder<'a>(field: &'a FieldRef, array: &'a ArrayRef) -> io::Result<NullableEncoder<'a>> {
    make_encoder(field, array, &JSON).map_err(unsupported(field))
}

fn unsupported(field: &FieldRef) -> impl Fn(ArrowError) -> io::Error {
    |error| {
        io::Error::other(format!("column {:?} has no form as text ({error}). Write Parquet or Arrow.", field.name()))
    }
}

fn append_formatted(formatter: &ArrayFormatter<'_>, row: usize, out: &mut Vec<u8>) -> io::Result<()> {
    struct Bytes<'a>(&'a mut Vec<u8>);
    impl std::fmt::Write for Bytes<'_> {
        fn write_str(&mut self, text: &str) -> std::fmt::Result {
            self.0.extend_from_slice(text.as_bytes());
            Ok(())
        }
    }
    formatter.value(row).write(&mut Bytes(out)).map_err(no_text)
}

fn no_text(error: ArrowError) -> io::Error {
    io::Error::other(format!("a value has no form as text ({error}). Write Parquet or Arrow."))
}

/// Fails if `array` holds a date or time that cannot be spelt, at any depth. Arrow's JSON encoder would write its
/// own error message in that value's place.
pub(in crate::io) fn check_times(array: &dyn Array) -> io::Result<()> {
    if array.data_type().is_temporal() {
        let (formatter, mut text) = (ArrayFormatter::try_new(array, &PLAIN).map_err(no_text)?, Vec::new());
        return (0..array.len()).try_for_each(|row| {
            text.clear();
            append_formatted(&formatter, row, &mut text)
        });
    }
    array.to_data().child_data().iter().try_for_each(|child| check_times(&make_array(child.clone())))
}
