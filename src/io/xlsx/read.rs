//! Turns a sheet into CSV, so that its header, title and types are found just as they are in a CSV file.
//!
//! Cells are streamed, and only the workbook's table of distinct strings is held in memory. A formula gives the value
//! that was last saved for it.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, SeekFrom, Write};

use calamine::{DataRef, Dimensions, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx, XlsxError};
use chrono::NaiveTime;

use crate::io::listing::{InputFile, spooling};
use crate::io::store::shown;
use crate::io::{Error, MAX_COLUMNS, Result};

/// The rows that Excel allows.
pub(super) const MAX_ROWS: u32 = 1 << 20;

/// A sheet may claim every column that there is, and each line would then be padded to them all.
const MOST_COLUMNS_BELIEVED: u32 = 256;

/// Appends the sheet to `out`: the one named, or else the first that is not hidden. If that was a choice among
/// several, it gives a note for the user.
pub(super) fn as_csv(file: &InputFile, sheet: Option<&str>, out: &File) -> Result<Option<String>> {
    let unreadable = |error: XlsxError| Error::invalid(&file.path, format!("not a readable Excel workbook ({error})"));
    let mut book = Xlsx::new(BufReader::new(file.open()?)).map_err(unreadable)?;
    let sheets = book.sheets_metadata().iter().filter(|found| found.typ == SheetType::WorkSheet);
    let sheets = sheets.filter(|found| found.visible == SheetVisible::Visible || sheet.is_some());
    let names = Vec::from_iter(sheets.map(|found| found.name.clone()));
    let Some(name) = names.iter().find(|name| sheet.is_none_or(|sheet| sheet == *name)) else {
        return Err(Error::invalid(
            &file.path,
            format!("no sheet {:?}; found {}", sheet.unwrap_or(""), names.join(", ")),
        ));
    };

    // Every line needs the same number of cells. The size that a sheet states is often wrong, and then the sheet is
    // copied a second time.
    let (mut out, mut columns) = (out, None);
    let start = out.stream_position().map_err(spooling)?;
    loop {
        let mut cells = book.worksheet_cells_reader(name).map_err(unreadable)?;
        let Dimensions { start: (_, first), end: (_, last) } = cells.dimensions();
        let (first, last) = columns.unwrap_or((first, last.min(first.saturating_add(MOST_COLUMNS_BELIEVED))));
        let (mut lines, mut found) =
            (Lines { out: BufWriter::new(out), first, last, row: 0, column: None }, (u32::MAX, 0));
        while let Some(cell) = cells.next_cell().map_err(unreadable)? {
            let (row, column) = cell.get_position();
            if row >= MAX_ROWS || column as usize >= MAX_COLUMNS {
                return Err(Error::invalid(&file.path, "it has a cell beyond the edge of any sheet"));
            }
            if is_blank(cell.get_value()) {
                continue;
            }
            found = (found.0.min(column), found.1.max(column));
            if found.0 < first || found.1 > last {
                continue;
            }
            if (row, Some(column)) <= (lines.row, lines.column) {
                return Err(Error::invalid(&file.path, "its cells are out of order. Open it and save it again."));
            }
            lines.move_to(row, column).and_then(|()| write_cell(cell.get_value(), &mut lines.out)).map_err(spooling)?;
        }
        lines.end_line().and_then(|()| lines.out.flush()).map_err(spooling)?;
        if found == (first, last) || columns.replace(found).is_some() {
            break;
        }
        out.set_len(start).and_then(|()| out.seek(SeekFrom::Start(start))).map_err(spooling)?;
    }
    let is_choice = sheet.is_none() && names.len() > 1;
    Ok(is_choice.then(|| {
        format!("{}: read the sheet {name:?}. --sheet chooses among {}.", shown(&file.path), names.join(", "))
    }))
}

fn is_blank(cell: &DataRef<'_>) -> bool {
    matches!(cell, DataRef::Empty | DataRef::SharedString(""))
        || matches!(cell, DataRef::String(text) if text.is_empty())
}

/// Each row of the sheet is a line, so that a message names the row.
struct Lines<'a> {
    out: BufWriter<&'a File>,
    first: u32,
    last: u32,
    row: u32,
    /// The last cell that this row has been given.
    column: Option<u32>,
}

impl Lines<'_> {
    fn move_to(&mut self, row: u32, column: u32) -> io::Result<()> {
        while self.row < row {
            self.end_line()?;
        }
        (self.column.replace(column).unwrap_or(self.first)..column).try_for_each(|_| self.out.write_all(b","))
    }

    fn end_line(&mut self) -> io::Result<()> {
        (self.column.take().unwrap_or(self.last)..self.last).try_for_each(|_| self.out.write_all(b","))?;
        self.row += 1;
        self.out.write_all(b"\n")
    }
}

fn write_cell(cell: &DataRef<'_>, out: &mut impl Write) -> io::Result<()> {
    let mut quoted = |text: &str| match text.contains('"') {
        true => write!(out, "\"{}\"", text.replace('"', "\"\"")),
        false => write!(out, "\"{text}\""),
    };
    match cell {
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => quoted(text),
        DataRef::SharedString(text) => quoted(text),
        DataRef::Int(number) => write!(out, "{number}"),
        DataRef::Float(number) if number.fract() == 0.0 && number.abs() < 9e15 => write!(out, "{number}"),
        DataRef::Float(number) => write!(out, "{number:?}"),
        DataRef::Bool(truth) => write!(out, "{truth}"),
        DataRef::DateTime(time) => write_time(time, out),
        DataRef::Error(_) | DataRef::Empty => Ok(()),
    }
}

fn write_time(time: &ExcelDateTime, out: &mut impl Write) -> io::Result<()> {
    let days = time.as_f64();
    // Past the year 9999, which Excel itself shows as ####.
    match (days.abs() < 3e6).then(|| time.as_datetime()).flatten() {
        Some(_) if time.is_duration() || days < 1.0 => {
            let (sign, millis) = (if days < 0.0 { "-" } else { "" }, (days.abs() * 86_400_000.0).round() as u64);
            write!(out, "{sign}{:02}:{:02}:{:02}", millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60)?;
            if millis % 1000 == 0 { Ok(()) } else { write!(out, ".{:03}", millis % 1000) }
        }
        Some(moment) if moment.time() == NaiveTime::MIN => write!(out, "{}", moment.date()),
        Some(moment) => write!(out, "{moment}"),
        None => write!(out, "{days}"),
    }
}
