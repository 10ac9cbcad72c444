//! One chunk of CSV, split into rows that fit the file's layout. Blank rows are left out.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};

use super::grid::Grid;
use super::layout::Layout;
use super::syntax::{Span, split_row};
use crate::io::cells::{Mark, Place, Reading, Rules, is_number};
use crate::io::chunks::{Chunk, Origin};
use crate::io::{Error, Result};

pub(super) struct Rows {
    text: String,
    cells: Cells,
    width: usize,
    pub(super) origin: Origin,
}

enum Cells {
    Regular(Grid),
    /// Row after row, `width` to each.
    Irregular(Vec<Span>),
}

impl Rows {
    pub(super) fn split(mut chunk: Chunk, layout: &Layout) -> Result<Self> {
        let width = layout.columns.len();
        let cells = match Grid::split(&chunk.bytes, layout.delimiter, width) {
            Some(grid) => Cells::Regular(grid),
            None => Cells::Irregular(split_each_row(&mut chunk, layout)?),
        };
        let (text, origin) = chunk.into_text()?;
        Ok(Self { text, cells, width, origin })
    }

    pub(super) fn len(&self) -> usize {
        match &self.cells {
            Cells::Regular(grid) => grid.len(),
            Cells::Irregular(spans) => spans.len() / self.width,
        }
    }

    /// The column's cells. One that is empty and not quoted is absent.
    pub(super) fn column(&self, column: usize) -> impl ExactSizeIterator<Item = Option<&str>> + Clone {
        (0..self.len()).map(move |row| self.cell(row, column))
    }

    /// The column's array, if no cell needs the general parsers.
    pub(super) fn plain_array(&self, column: usize, reading: &Reading, mark: Mark, rules: &Rules) -> Option<ArrayRef> {
        match &self.cells {
            Cells::Regular(grid) if let Some(spans) = grid.bare_column(column) => {
                self.plain_array_of(spans, reading, mark, rules)
            }
            _ => self.plain_array_of((0..self.len()).map(|row| self.span(row, column)), reading, mark, rules),
        }
    }

    fn plain_array_of(
        &self,
        spans: impl ExactSizeIterator<Item = Span> + Clone,
        reading: &Reading,
        mark: Mark,
        rules: &Rules,
    ) -> Option<ArrayRef> {
        let bytes = self.text.as_bytes();
        match reading.is_verbatim(rules) {
            true => Some(Arc::new(text_array(bytes, spans))),
            false => reading.plain_array(spans.map(|span| &bytes[span.range()]), mark, rules),
        }
    }

    #[inline]
    fn span(&self, row: usize, column: usize) -> Span {
        match &self.cells {
            Cells::Regular(grid) => grid.cell(self.text.as_bytes(), row, column),
            Cells::Irregular(spans) => spans[row * self.width + column],
        }
    }

    #[inline]
    fn cell(&self, row: usize, column: usize) -> Option<&str> {
        let span = self.span(row, column);
        (!span.is_absent(self.text.as_bytes())).then(|| &self.text[span.range()])
    }

    /// Where the row starts.
    pub(super) fn place(&self, row: usize) -> Place {
        let before = &self.text.as_bytes()[..self.span(row, 0).range().start];
        (self.origin.file.clone(), self.origin.line_after(before))
    }

    pub(super) fn error(&self, row: usize, reason: impl Into<String>) -> Error {
        let (file, line) = self.place(row);
        Error::line(&file.path, line, reason)
    }

    /// Whether the last row is the word "Total" and then nothing but numbers.
    pub(super) fn ends_in_totals(&self) -> bool {
        let Some(row) = self.len().checked_sub(1) else { return false };
        let label = self.cell(row, 0).unwrap_or("").trim_end_matches(':');
        let cells = (1..self.width).filter_map(|column| self.cell(row, column));
        let mut sums = cells.filter(|cell| !cell.is_empty()).peekable();
        ["total", "totals", "grand total"].iter().any(|word| label.eq_ignore_ascii_case(word))
            && sums.peek().is_some()
            && sums.all(is_number)
    }
}

fn text_array(bytes: &[u8], spans: impl ExactSizeIterator<Item = Span> + Clone) -> StringArray {
    // A copy of a fixed length takes an instruction or two. What it adds to a short cell, the next one overwrites.
    const SHORT: usize = 32;
    let (mut offsets, mut end, mut has_empty) = (vec![0], 0, false);
    offsets.extend(spans.clone().map(|span| {
        (end, has_empty) = (end + span.end - span.start, has_empty | (span.start == span.end));
        end as i32
    }));
    let mut text = vec![0; end as usize + SHORT];
    for (span, &offset) in spans.clone().zip(&offsets) {
        let (place, length) = (&mut text[offset as usize..], span.range().len());
        match bytes[span.start as usize..].first_chunk::<SHORT>() {
            Some(cell) if length <= SHORT => place[..SHORT].copy_from_slice(cell),
            _ => place[..length].copy_from_slice(&bytes[span.range()]),
        }
    }
    text.truncate(end as usize);
    let present = has_empty.then(|| NullBuffer::from_iter(spans.map(|span| !span.is_absent(bytes))));
    StringArray::new(OffsetBuffer::new(offsets.into()), Buffer::from_vec(text), present)
}

fn split_each_row(Chunk { bytes, origin }: &mut Chunk, layout: &Layout) -> Result<Vec<Span>> {
    let width = layout.columns.len();
    let mut cells = Vec::with_capacity(bytes.len() / 8);
    let mut at = 0;
    while at < bytes.len() {
        let first = cells.len();
        let next = split_row(bytes, at, layout.delimiter, &mut cells)
            .map_err(|fault| origin.error_after(&bytes[..fault.at], fault.reason))?;
        let row = &cells[first..];
        if layout.delimiter == b'\t' && width > 1 && is_many_rows(&bytes[at..next], width) {
            let reason = "a quote here joins lines that each look like a whole row. If it is only text, put the cell \
                          in quotes and write that quote twice (\"\").";
            return Err(origin.error_after(&bytes[..at], reason));
        }
        if row.iter().all(|cell| cell.is_absent(bytes)) {
            cells.truncate(first);
        } else if width == 1 && row.len() == 1 && row[0].range().is_empty() {
            // Writers spell a null as `""` where its line would be blank.
            cells[first] = Span::default();
        } else if row.len() != width {
            let ends_file = !matches!(bytes[next - 1], b'\n' | b'\r');
            check_ragged(row, bytes, layout, ends_file).map_err(|reason| origin.error_after(&bytes[..at], reason))?;
            cells.resize(first + width, Span::default());
        }
        at = next;
    }
    Ok(cells)
}

/// Allows a row that only leaves out empty cells at its end, or that ends in a delimiter as every row does.
fn check_ragged(row: &[Span], bytes: &[u8], layout: &Layout, ends_file: bool) -> Result<(), String> {
    let (found, width) = (row.len(), layout.columns.len());
    let counts = || {
        let plural = |count: usize| if count == 1 { "" } else { "s" };
        format!("this row has {found} cell{}, but the table has {width} column{}", plural(found), plural(width))
    };
    if found == width + 1 && layout.rows_end_in_delimiter && row[width].is_absent(bytes) {
        Ok(())
    } else if found > width {
        Err(format!(
            "{}. Put quotes around a cell that holds {:?}. If the header is not line {}, give --skip-rows; if \
             another character separates the cells, --delimiter.",
            counts(),
            char::from(layout.delimiter),
            layout.first_line,
        ))
    } else if ends_file {
        Err(format!("{}, and the file ends in the middle of the line. Was it cut short?", counts()))
    } else if 2 * found < width {
        Err(format!("{}. Delete the line if it is a note, or else add its missing cells.", counts()))
    } else {
        Ok(())
    }
}

/// Whether what was read as one row of a TSV is also several rows of `width` cells, as it is when the file's writer
/// did not treat quotes as special.
fn is_many_rows(row: &[u8], width: usize) -> bool {
    let row = row.strip_suffix(b"\n").unwrap_or(row);
    let is_whole = |line: &[u8]| memchr::memchr_iter(b'\t', line).count() == width - 1;
    memchr::memchr(b'\n', row).is_some() && row.split(|&byte| byte == b'\n').all(is_whole)
}
