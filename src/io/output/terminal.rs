//! Rows as a table for a person to read.
//!
//! Long cells wrap and no row is left out. Rows are held until a page is full, so a short result appears once, after
//! the progress bar. Control characters are escaped, so that a cell cannot command the terminal.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use comfy_table::{CellAlignment, ContentArrangement, Table, presets};

use super::{CellText, Encoder};

const PAGE_ROWS: usize = 1000;
const PAGE_BYTES: usize = 1 << 20;

pub(super) struct TableEncoder<W> {
    sink: W,
    /// A page with its header and no rows.
    blank: Table,
    page: Table,
    page_bytes: usize,
    printed: bool,
}

impl<W: Write> TableEncoder<W> {
    pub(super) fn new(sink: W, schema: &Schema, width: Option<u16>) -> Self {
        let mut blank = Table::new();
        blank.load_preset(presets::UTF8_FULL_CONDENSED);
        blank.set_header(schema.fields().iter().map(|field| printable(field.name())));
        if let Some(width) = width {
            blank.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
        }
        for (column, field) in blank.column_iter_mut().zip(schema.fields()) {
            if field.data_type().is_numeric() {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Self { sink, page: blank.clone(), blank, page_bytes: 0, printed: false }
    }

    fn print_page(&mut self) -> io::Result<()> {
        (self.page_bytes, self.printed) = (0, true);
        writeln!(self.sink, "{}", std::mem::replace(&mut self.page, self.blank.clone()))
    }
}

impl<W: Write + Send> Encoder for TableEncoder<W> {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let mut columns = CellText::of_columns(batch)?;
        for row in 0..batch.num_rows() {
            let mut cells = Vec::new();
            for column in &mut columns {
                let mut text = Vec::new();
                if !column.is_null(row) {
                    column.append(row, &mut text)?;
                }
                self.page_bytes += text.len();
                cells.push(printable(&String::from_utf8_lossy(&text)));
            }
            self.page.add_row(cells);
            if self.page.row_count() == PAGE_ROWS || self.page_bytes > PAGE_BYTES {
                self.print_page()?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        if !self.page.is_empty() || !self.printed {
            self.print_page()?;
        }
        self.sink.flush()
    }
}

fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}
