//! Writes CSV that reads back exactly: UTF-8, commas, LF and a header.
//!
//! A null is an empty cell and empty text is `""`. A cell is never altered, even one that a spreadsheet would take
//! for a formula.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::io::output::{CellText, Encoder};

const FLUSH_BYTES: usize = 256 << 10;

pub(in crate::io) struct CsvEncoder<W> {
    sink: W,
    /// Holds the header until there is a row or the end, so a job that fails at once prints nothing.
    buffer: Vec<u8>,
}

impl<W: Write> CsvEncoder<W> {
    pub(in crate::io) fn new(sink: W, schema: &SchemaRef) -> io::Result<Self> {
        CellText::of_columns(&RecordBatch::new_empty(Arc::clone(schema)))?;
        let mut buffer = Vec::new();
        for field in schema.fields() {
            let start = buffer.len();
            buffer.extend_from_slice(field.name().as_bytes());
            quote_if_needed(&mut buffer, start);
            buffer.push(b',');
        }
        buffer.pop();
        buffer.push(b'\n');
        Ok(Self { sink, buffer })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.write_all(&self.buffer)?;
        self.buffer.clear();
        self.sink.flush()
    }
}

impl<W: Write + Send> Encoder for CsvEncoder<W> {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let mut columns = CellText::of_columns(batch)?;
        for row in 0..batch.num_rows() {
            // A row of bare commas would be read as a blank line, and lost.
            if columns.iter().all(|column| column.is_null(row)) {
                self.buffer.extend_from_slice(b"\"\"");
            }
            for column in &mut columns {
                if !column.is_null(row) {
                    let start = self.buffer.len();
                    column.append(row, &mut self.buffer)?;
                    quote_if_needed(&mut self.buffer, start);
                }
                self.buffer.push(b',');
            }
            self.buffer.pop();
            self.buffer.push(b'\n');
            if self.buffer.len() >= FLUSH_BYTES {
                self.flush()?;
            }
        }
        self.flush()
    }

    fn finish(&mut self) -> io::Result<()> {
        self.flush()
    }
}

/// Quotes the cell that runs from `start` to the end of `buffer`, if a reader could split it, trim it or miss it.
fn quote_if_needed(buffer: &mut Vec<u8>, start: usize) {
    let cell = &buffer[start..];
    let special = |byte: &u8| matches!(byte, b',' | b'"' | b'\r' | b'\n' | b';' | b'\t' | b'|');
    if matches!(cell, [] | [b' ', ..] | [.., b' ']) || cell.iter().fold(false, |found, byte| found | special(byte)) {
        let cell = buffer.split_off(start);
        buffer.push(b'"');
        for piece in cell.split_inclusive(|&byte| byte == b'"') {
            buffer.extend_from_slice(piece);
            if piece.ends_with(b"\"") {
                buffer.push(b'"');
            }
        }
        buffer.push(b'"');
    }
}
