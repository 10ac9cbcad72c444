//! Spells rows as CSV that reads back exactly: UTF-8, commas, LF and a header.
//!
//! A null is an empty cell and empty text is `""`. A cell is never altered, even one that a spreadsheet would take
//! for a formula.

use std::io;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};

use crate::io::output::{CellText, Quick, Texts, holds};

pub(in crate::io) fn header(schema: &Schema) -> Vec<u8> {
    let mut line = Vec::new();
    for field in schema.fields() {
        append_text(field.name().as_bytes(), true, &mut line);
        line.push(b',');
    }
    line.pop();
    line.push(b'\n');
    line
}

/// How a column's cells come to be quoted.
#[derive(Clone, Copy)]
enum Style<'a> {
    /// With whether any of it may have a special character.
    Text(Texts<'a>, bool),
    Never,
    IfNeeded,
}

pub(in crate::io) fn spell(batch: &RecordBatch, out: &mut Vec<u8>) -> io::Result<()> {
    let styles = batch.columns().iter().map(|array| match Texts::of(array) {
        Some(texts) => Style::Text(texts, texts.may_hold(is_special)),
        None if Quick::of(array).is_some() => Style::Never,
        None => Style::IfNeeded,
    });
    let mut columns = Vec::from_iter(CellText::of_columns(batch)?.into_iter().zip(styles));
    // A row of bare commas would be read as a blank line, and lost. So it gets a `""`, if possible in a column
    // where that cannot be empty text.
    let is_typed = |kind: &DataType| kind.is_primitive() || *kind == DataType::Boolean;
    let marked = batch.columns().iter().position(|array| is_typed(array.data_type())).unwrap_or(0);
    let mut cell = Vec::new();
    for row in 0..batch.num_rows() {
        let start = out.len();
        for (column, style) in &mut columns {
            match *style {
                _ if column.is_null(row) => {}
                Style::Text(texts, may_be_special) => append_text(texts.value(row).as_bytes(), may_be_special, out),
                Style::Never => column.append(row, out)?,
                Style::IfNeeded => {
                    cell.clear();
                    column.append(row, &mut cell)?;
                    append_text(&cell, true, out);
                }
            }
            out.push(b',');
        }
        if out.len() - start == columns.len() {
            out.splice(start + marked..start + marked, *b"\"\"");
        }
        out.pop();
        out.push(b'\n');
    }
    Ok(())
}

#[inline]
fn is_special(byte: u8) -> bool {
    b",\"\r\n;\t|".iter().fold(false, |found, &special| found | (byte == special))
}

/// Quotes the text if a reader could split it, trim it or miss it.
#[inline]
fn append_text(text: &[u8], may_be_special: bool, out: &mut Vec<u8>) {
    let needs_quotes = matches!(text, [] | [b' ', ..] | [.., b' ']) || (may_be_special && holds(text, is_special));
    if !needs_quotes {
        return out.extend_from_slice(text);
    }
    out.push(b'"');
    let mut copied = 0;
    // Each quote ends one stretch and starts the next, and so is doubled.
    for quote in memchr::memchr_iter(b'"', text) {
        out.extend_from_slice(&text[copied..=quote]);
        copied = quote;
    }
    out.extend_from_slice(&text[copied..]);
    out.push(b'"');
}
