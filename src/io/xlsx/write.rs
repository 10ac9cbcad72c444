//! Writes a workbook of one sheet. Rows pass through a temporary file, so memory stays flat.
//!
//! Text is always a text cell, never a formula or a link. A value that Excel would change, such as a 16-digit id, is
//! written as text too.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, SchemaRef, TimeUnit};
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

use super::read::MAX_ROWS;
use crate::io::hive::plain;
use crate::io::output::{CellText, Encoder};

const MAX_COLUMNS: usize = 1 << 14;

/// The significant digits that Excel keeps.
const DIGITS: usize = 15;

/// Excel's numbers for 1 January 1970, and for the days that it counts rightly: from March 1900 to the end of 9999.
const EPOCH: f64 = 25_569.0;
const DAYS: std::ops::Range<f64> = 61.0..2_958_466.0;

pub(in crate::io) struct XlsxEncoder<W> {
    sink: W,
    book: Workbook,
    /// Including the header.
    rows: u32,
}

impl<W: Write + Send> XlsxEncoder<W> {
    pub(in crate::io) fn new(sink: W, schema: &SchemaRef) -> io::Result<Self> {
        CellText::of_columns(&RecordBatch::new_empty(Arc::clone(schema)))?;
        if schema.fields().len() > MAX_COLUMNS {
            return Err(io::Error::other("a sheet holds at most 16,384 columns. Write Parquet or CSV."));
        }
        let (mut book, bold) = (Workbook::new(), Format::new().set_bold());
        let sheet = book.add_worksheet_with_constant_memory().map_err(system_cause)?;
        sheet.set_freeze_panes(1, 0).map_err(system_cause)?;
        for (column, field) in (0..).zip(schema.fields()) {
            // A time that does not fit its column is shown as ####.
            let least = if field.data_type().is_temporal() { 19 } else { 10 };
            let width = field.name().chars().count().clamp(least, 40) as f64 + 2.0;
            sheet.set_column_width(column, width).map_err(system_cause)?;
            sheet.write_string_with_format(0, column, field.name(), &bold).map_err(system_cause)?;
        }
        Ok(Self { sink, book, rows: 1 })
    }
}

impl<W: Write + Send> Encoder for XlsxEncoder<W> {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        if self.rows as usize + batch.num_rows() > MAX_ROWS as usize {
            return Err(io::Error::other(
                "a sheet holds at most 1,048,575 rows below its header. Write Parquet or CSV.",
            ));
        }
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let mut columns = columns.map(|(field, array)| Column::new(field, array)).collect::<io::Result<Vec<_>>>()?;
        let (sheet, mut text) = (self.book.worksheet_from_index(0).map_err(system_cause)?, Vec::new());
        for row in 0..batch.num_rows() {
            for (place, column) in (0..).zip(&mut columns).filter(|(_, column)| !column.text.is_null(row)) {
                text.clear();
                column.text.append(row, &mut text)?;
                column.write(sheet, (self.rows, place), row, &String::from_utf8_lossy(&text)).map_err(|error| match error {
                    XlsxError::MaxStringLengthExceeded => io::Error::other(format!(
                        "row {} of {:?} has more than the 32,767 characters that a cell holds. Write Parquet or CSV.",
                        self.rows,
                        column.field.name()
                    )),
                    error => system_cause(error),
                })?;
            }
            self.rows += 1;
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        let mut sink = BufWriter::new(&mut self.sink);
        self.book.save_to_writer(&mut sink).map_err(system_cause)?;
        sink.flush()
    }
}

struct Column<'a> {
    field: &'a FieldRef,
    text: CellText<'a>,
    /// For dates, and times with no zone: milliseconds since 1970, and how they are shown.
    times: Option<(Int64Array, Format)>,
}

impl<'a> Column<'a> {
    fn new(field: &'a FieldRef, array: &'a ArrayRef) -> io::Result<Self> {
        let pattern = match plain(field.data_type()) {
            DataType::Date32 | DataType::Date64 => Some("yyyy-mm-dd"),
            DataType::Timestamp(_, None) => Some("yyyy-mm-dd hh:mm:ss"),
            _ => None,
        };
        // Milliseconds are all that Excel keeps, and any date fits in them.
        let times = pattern.map(|pattern| {
            let times = cast(array, &DataType::Timestamp(TimeUnit::Millisecond, None))
                .and_then(|times| cast(&times, &DataType::Int64));
            times.map(|times| (times.as_primitive().clone(), Format::new().set_num_format(pattern)))
        });
        Ok(Self { field, text: CellText::new(field, array)?, times: times.transpose().map_err(io::Error::other)? })
    }

    /// Writes the value in `row`, which as text is `text`.
    fn write(&self, sheet: &mut Worksheet, (line, place): (u32, u16), row: usize, text: &str) -> Result<(), XlsxError> {
        let kind = plain(self.field.data_type());
        if let Some((times, format)) = self.times.as_ref().filter(|(times, _)| times.is_valid(row)) {
            let day = EPOCH + times.value(row) as f64 / 86_400_000.0;
            if DAYS.contains(&day) {
                return sheet.write_number_with_format(line, place, day, format).map(drop);
            }
        } else if *kind == DataType::Boolean {
            return sheet.write_boolean(line, place, text == "true").map(drop);
        } else if kind.is_floating() || (kind.is_numeric() && digits(text) <= DIGITS) {
            // Through its text, an f32 of 0.1 stays 0.1.
            if let Some(number) = text.parse::<f64>().ok().filter(|number| number.is_finite()) {
                return sheet.write_number(line, place, number).map(drop);
            }
        }
        sheet.write_string(line, place, text).map(drop)
    }
}

/// The digits of a whole or decimal number, without the zeros that only pad it.
fn digits(number: &str) -> usize {
    let number = if number.contains('.') { number.trim_end_matches('0') } else { number };
    number.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count()
}

/// Unwraps an error of the storage, so that a full disk reads as one.
fn system_cause(error: XlsxError) -> io::Error {
    match error {
        XlsxError::IoError(cause) => cause,
        other => io::Error::other(other.to_string()),
    }
}
