//! Works out a CSV file's delimiter and header from its first rows, where the user has not given them.
//!
//! A row is passed over as a title only on evidence, and the user is told. A first row that looks like data is an
//! error, since taking it for a header would lose it.

use std::collections::{BTreeMap, HashSet};

use super::syntax::split_row;
use crate::io::cells::{Rules, is_null_word};
use crate::io::chunks::TextFile;
use crate::io::format::content_extension;
use crate::io::{CsvOptions, Result};

const SAMPLE_BYTES: usize = 32 << 10;
const SAMPLE_ROWS: usize = 100;

/// On a tie the earlier wins: a comma in every row of a file that also splits on tabs or semicolons is data.
const DELIMITERS: [u8; 4] = *b"\t;,|";

#[derive(Debug)]
pub(super) struct Layout {
    pub(super) delimiter: u8,
    /// At least one.
    pub(super) columns: Vec<Column>,
    /// Whether the rows have one more delimiter than the header, at their end.
    pub(super) rows_end_in_delimiter: bool,
    /// The line of the header, or of the first row if there is none.
    pub(super) first_line: u64,
    /// Whether a title was passed over.
    pub(super) has_title: bool,
}

#[derive(Debug)]
pub(super) struct Column {
    pub(super) name: String,
    /// Its cell in the header is empty, so it counts only if it holds something.
    pub(super) unnamed: bool,
}

impl Layout {
    /// Leaves `text` at its first row of data. A file with no rows at all has no layout.
    pub(super) fn detect(text: &mut TextFile, rules: &Rules) -> Result<Option<Self>> {
        let options = &rules.options;
        for _ in 0..options.skip_rows {
            if !text.skip_line()? {
                break;
            }
        }
        let mut delimiter = options.delimiter.map(|delimiter| delimiter as u8);
        // Excel's own way of naming the delimiter.
        if let [b's', b'e', b'p', b'=', named @ ..=0x7f, b'\r' | b'\n', ..] = text.peek(0)?.bytes[..] {
            delimiter.get_or_insert(named);
            text.skip_line()?;
        }

        let (head, origin, sample) = loop {
            let (head, origin) = text.peek(SAMPLE_BYTES)?.into_text()?;
            let sample = match delimiter {
                Some(delimiter) => Sample::new(&head, delimiter, rules),
                None => {
                    Sample::best(&head, if content_extension(&origin.file.path) == "tsv" { b'\t' } else { b',' }, rules)
                }
            };
            match sample.rows.is_empty() {
                true if head.is_empty() => return Ok(None),
                true => text.skip(head.len()),
                false => break (head, origin, sample),
            }
        };
        let (top, below) = (&sample.rows[sample.top], &sample.rows[sample.top + 1..]);
        let refuse = |reason: String| origin.error_after(&head.as_bytes()[..top.start], reason);
        if let Some(fault) = &top.fault {
            return Err(refuse(fault.clone()));
        }
        if top.cells.iter().any(|cell| cell.contains('\0')) {
            return Err(refuse("this is not UTF-8 text. Name the file's encoding, as in --encoding utf-16le.".into()));
        }

        let has_header = match options.header {
            Some(given) => given,
            None if !options.names.is_empty() && top.cells != options.names && heads_values(top, below, rules) => {
                let reason = "this row could be a header that --names replaces, or data. Say which with --header or \
                              --no-header.";
                return Err(refuse(reason.into()));
            }
            None if !options.names.is_empty() => top.cells == options.names,
            None if looks_like_data(top, below, rules) => {
                let reason = "this row looks like data, not column names. Say which with --header or --no-header, \
                              or name the columns with --names.";
                return Err(refuse(reason.into()));
            }
            None => true,
        };
        if let [second, data @ ..] = below
            && has_header
            && options.header.is_none()
            && top.cells.len() > 1
            && data.len() > 2
            && only_heads_values(second, data, rules)
        {
            let reason = "this looks like a row of units, or a second header. Delete it, or keep it with --header.";
            return Err(origin.error_after(&head.as_bytes()[..second.start], reason));
        }
        let columns = name_columns(top, has_header, options).map_err(refuse)?;
        let data = if has_header { below } else { &sample.rows[sample.top..] };
        let overhangs = |row: &Row| row.cells.len() == columns.len() + 1 && row.cells[columns.len()].is_empty();
        text.skip(if has_header { top.end } else { top.start });
        Ok(Some(Self {
            delimiter: sample.delimiter,
            rows_end_in_delimiter: data.iter().filter(|row| row.fault.is_none()).all(overhangs),
            columns,
            first_line: origin.line_after(&head.as_bytes()[..top.start]),
            has_title: sample.top > 0,
        }))
    }
}

/// The first rows that are not blank, as one delimiter splits them.
struct Sample {
    delimiter: u8,
    rows: Vec<Row>,
    /// The first row below any title.
    top: usize,
}

struct Row {
    cells: Vec<String>,
    /// Why the row cannot be split. It then has no cells, and ends the sample.
    fault: Option<String>,
    follows_blank: bool,
    start: usize,
    end: usize,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

impl Sample {
    fn new(head: &str, delimiter: u8, rules: &Rules) -> Self {
        let (mut bytes, mut rows) = (head.as_bytes().to_vec(), Vec::new());
        let (mut start, mut follows_blank) = (0, false);
        while start < bytes.len() && rows.len() < SAMPLE_ROWS {
            let mut spans = Vec::new();
            let (end, fault) = match split_row(&mut bytes, start, delimiter, &mut spans) {
                Ok(end) => (end, None),
                Err(fault) => {
                    spans.clear();
                    (bytes.len(), Some(fault.reason))
                }
            };
            let is_blank = fault.is_none() && spans.iter().all(|span| span.is_absent(&bytes));
            if !is_blank {
                let cells = spans.iter().map(|span| String::from_utf8_lossy(&bytes[span.range()]).into()).collect();
                rows.push(Row { cells, fault, follows_blank, start, end });
            }
            (start, follows_blank) = (end, is_blank);
        }
        let options = &rules.options;
        let may_have_title = options.header.is_none() && options.skip_rows == 0 && options.names.is_empty();
        Self { delimiter, top: if may_have_title { below_title(&rows, rules).unwrap_or(0) } else { 0 }, rows }
    }

    /// The delimiter that splits the header, and splits the most rows as it does the header.
    fn best(head: &str, default: u8, rules: &Rules) -> Self {
        let present = DELIMITERS.into_iter().filter(|delimiter| head.as_bytes().contains(delimiter));
        let mut samples: Vec<_> = present.rev().map(|delimiter| Self::new(head, delimiter, rules)).collect();
        samples.retain(|sample| !sample.rows.is_empty());
        let splitting = samples.iter().enumerate().filter(|(_, sample)| sample.rows[sample.top].cells.len() > 1);
        let best = splitting.max_by(|(_, a), (_, b)| a.agreement().total_cmp(&b.agreement())).map(|(index, _)| index);
        // A table under a title that could not be told from a header. Reading it as one column would hide that.
        let regular = || {
            samples.iter().position(|Self { delimiter, rows, .. }| {
                let same = |row: &Row| row.cells.len() > 1 && row.cells.len() == rows[1].cells.len();
                matches!(delimiter, b'\t' | b';') && rows.len() > 3 && rows[1..].iter().all(same)
            })
        };
        match best.or_else(regular) {
            Some(index) => samples.swap_remove(index),
            None => Self::new(head, default, rules),
        }
    }

    fn agreement(&self) -> f64 {
        let rows = &self.rows[self.top..];
        let width = rows[0].cells.len();
        let agrees = |row: &&Row| row.cells.len() == width || row.cells.get(width..).is_some_and(|rest| rest == [""]);
        rows.iter().filter(agrees).count() as f64 / rows.len() as f64
    }
}

/// The first row that is neither a comment nor much emptier than the table, if the rows above it show as a title.
fn below_title(rows: &[Row], rules: &Rules) -> Option<usize> {
    let mut widths = BTreeMap::new();
    rows.iter().for_each(|row| *widths.entry(row.cells.len()).or_insert(0) += 1);
    let (&width, _) = widths.iter().max_by_key(|&(_, count)| count)?;
    let fullest = rows.iter().filter(|row| row.cells.len() == width).map(Row::filled).max()?;

    let is_comment =
        |row: &Row| row.cells.len() != width && row.cells.first().is_some_and(|cell| cell.starts_with("# "));
    // pandas heads its index column with an empty cell.
    let lacks_only_corner =
        |row: &Row| row.cells.len() == width && row.filled() + 1 == width && row.cells[0].is_empty();
    let top = rows.iter().position(|row| !is_comment(row) && (2 * row.filled() > fullest || lacks_only_corner(row)))?;
    let (title, header, below) = (&rows[..top], &rows[top], &rows[top + 1..]);

    let stands_apart = header.follows_blank && !below.first().is_some_and(|row| row.follows_blank);
    let is_padded = |row: &Row| row.cells.len() == width && row.filled() == 1 && !row.cells[0].is_empty();
    let is_marked = title.iter().all(is_comment) || title.iter().all(is_padded);
    (stands_apart || is_marked || heads_values(header, below, rules)).then_some(top)
}

/// Whether the row has a word above a column of numbers or dates.
fn heads_values(row: &Row, below: &[Row], rules: &Rules) -> bool {
    (0..row.cells.len()).any(|column| is_word_above_values(row, column, below, rules))
}

/// Whether the row has nothing but words above columns of numbers or dates, as a row of units has.
fn only_heads_values(row: &Row, below: &[Row], rules: &Rules) -> bool {
    let mut filled = (0..row.cells.len()).filter(|&column| !row.cells[column].is_empty()).peekable();
    filled.peek().is_some() && filled.all(|column| is_word_above_values(row, column, below, rules))
}

fn is_word_above_values(row: &Row, column: usize, below: &[Row], rules: &Rules) -> bool {
    let says_something = |cell: &&String| !cell.is_empty() && !is_null_word(cell) && !rules.is_given_null(cell);
    let mut cells = below.iter().filter_map(|row| row.cells.get(column)).filter(says_something).peekable();
    let word = &row.cells[column];
    says_something(&word) && !rules.is_value(word) && cells.peek().is_some() && cells.all(|cell| rules.is_value(cell))
}

/// Whether the row holds numbers or dates, other than the years or the 0, 1, 2… that do name columns.
fn looks_like_data(row: &Row, below: &[Row], rules: &Rules) -> bool {
    let is_value = |cell: &str| rules.is_value(cell) && cell.contains(|c: char| c.is_ascii_digit());
    let values: Vec<_> = (0..row.cells.len()).filter(|&column| is_value(&row.cells[column])).collect();
    let holds_years = |row: &Row| {
        let year = |&column: &usize| row.cells.get(column).and_then(|cell| cell.parse::<u32>().ok());
        values.iter().map(year).all(|year| matches!(year, Some(1800..=2100)))
    };
    let are_years = holds_years(row) && !below.first().is_some_and(holds_years);
    let are_counted = values.len() == row.filled()
        && values.iter().enumerate().all(|(count, &column)| row.cells[column] == count.to_string());
    !(values.is_empty() || are_years || are_counted || heads_values(row, below, rules))
}

fn name_columns(top: &Row, has_header: bool, options: &CsvOptions) -> Result<Vec<Column>, String> {
    let mut names = if has_header { top.cells.clone() } else { vec![String::new(); top.cells.len()] };
    if !options.names.is_empty() {
        let (given, found) = (options.names.len(), top.cells.len());
        if given > found || top.cells[given..].iter().any(|cell| !cell.is_empty()) {
            return Err(format!("this row has {found} cells, but --names gives {given} names"));
        }
        names[..given].clone_from_slice(&options.names);
    }

    let written: HashSet<_> = names.iter().map(|name| name.trim().to_owned()).collect();
    let mut taken = HashSet::new();
    let column = |(index, name): (usize, &String)| {
        let name = name.trim();
        let mut unique = if name.is_empty() { format!("column_{}", index + 1) } else { name.to_owned() };
        // The position, unlike a count of repeats, is nearly always free at the first try.
        while taken.contains(&unique) || (unique != name && written.contains(&unique)) {
            unique = format!("{unique}_{}", index + 1);
        }
        taken.insert(unique.clone());
        Column { name: unique, unnamed: name.is_empty() && (has_header || !options.names.is_empty()) }
    };
    Ok(names.iter().enumerate().map(column).collect())
}
