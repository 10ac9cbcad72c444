//! Rows as a table for a person to read.
//!
//! Long cells wrap and no row is left out. Rows are held until a page is full, so a short result appears once, after
//! the progress bar. If the columns do not fit side by side, each row is a list of names and values. Control
//! characters are escaped, so that a cell cannot command the terminal.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema};
use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Table, presets};

use super::{CellText, Encoder};

const PAGE_ROWS: usize = 1000;
const PAGE_BYTES: usize = 1 << 20;

/// Text that must wrap narrower than this is hard to read.
const NARROWEST_TEXT: u16 = 12;

pub(super) struct TableEncoder<W> {
    sink: W,
    fields: Fields,
    width: Option<u16>,
    page: Vec<Vec<String>>,
    page_bytes: usize,
    printed: bool,
}

impl<W: Write> TableEncoder<W> {
    pub(super) fn new(sink: W, schema: &Schema, width: Option<u16>) -> Self {
        Self { sink, fields: schema.fields().clone(), width, page: Vec::new(), page_bytes: 0, printed: false }
    }

    fn print_page(&mut self) -> io::Result<()> {
        (self.page_bytes, self.printed) = (0, true);
        let rows = std::mem::take(&mut self.page);
        let names: Vec<_> = self.fields.iter().map(|field| printable(field.name())).collect();
        let mut table = self.table(presets::UTF8_FULL_CONDENSED);
        table.set_header(&names).add_rows(&rows);

        let (widths, mut needed) = (table.column_max_content_widths(), 1);
        for ((column, field), width) in table.column_iter_mut().zip(&self.fields).zip(widths) {
            let is_number = field.data_type().is_numeric();
            if is_number {
                column.set_cell_alignment(CellAlignment::Right);
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
            needed += 3 + usize::from(if is_number { width } else { width.min(NARROWEST_TEXT) });
        }
        if rows.is_empty() || self.width.is_none_or(|width| needed <= width.into()) {
            return writeln!(self.sink, "{table}");
        }
        for row in &rows {
            let mut list = self.table(presets::NOTHING);
            list.add_rows(names.iter().zip(row).map(|(name, cell)| [name, cell]));
            writeln!(self.sink, "{}\n", list.trim_fmt())?;
        }
        Ok(())
    }

    fn table(&self, borders: &str) -> Table {
        let mut table = Table::new();
        table.load_preset(borders);
        if let Some(width) = self.width {
            table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
        }
        table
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
            self.page.push(cells);
            if self.page.len() == PAGE_ROWS || self.page_bytes > PAGE_BYTES {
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

/// `text` with its control characters, but for line breaks, as escapes.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}
