//! Where CSV's cells and rows start and end.
//!
//! A quote opens a cell only at its start, and is doubled to stand for itself. Spaces around a cell are not part of
//! it unless they are inside its quotes. A row ends at LF, CRLF or CR.

use memchr::{memchr, memchr3};

use crate::io::MAX_COLUMNS;
use crate::io::chunks::line_end;

/// Where a cell's text lies in its chunk.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    pub(super) start: u32,
    pub(super) end: u32,
}

impl Span {
    #[inline]
    pub(super) fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }

    /// Whether the cell is empty and not even quoted.
    #[inline]
    pub(super) fn is_absent(self, bytes: &[u8]) -> bool {
        self.start == self.end && (self.start == 0 || bytes[self.start as usize - 1] != b'"')
    }
}

/// What is wrong with the cell that starts at `at`.
pub(super) struct Fault {
    pub(super) at: usize,
    pub(super) reason: String,
}

/// Appends the cells of the row at `at`, and returns where the next row starts.
///
/// Doubled quotes are undone in place. That leaves every cell where it started, and on the same line.
#[inline]
pub(super) fn split_row(bytes: &mut [u8], mut at: usize, delimiter: u8, cells: &mut Vec<Span>) -> Result<usize, Fault> {
    let most_cells = cells.len() + MAX_COLUMNS;
    loop {
        at = skip_padding(bytes, at, delimiter);
        let quoted = if bytes.get(at) == Some(&b'"') { quoted_cell(bytes, at, delimiter)? } else { None };
        let (cell, end) = quoted.unwrap_or_else(|| {
            let end = cell_end(bytes, at, delimiter);
            let padding = bytes[at..end].iter().rev().take_while(|&&byte| is_padding(byte, delimiter)).count();
            (Span { start: at as u32, end: (end - padding) as u32 }, end)
        });
        if cells.len() == most_cells {
            return Err(Fault { at, reason: format!("this row has more cells than the limit of {MAX_COLUMNS}") });
        }
        cells.push(cell);
        match bytes.get(end) {
            Some(&byte) if byte == delimiter => at = end + 1,
            Some(b'\r') if bytes.get(end + 1) == Some(&b'\n') => return Ok(end + 2),
            Some(_) => return Ok(end + 1),
            None => return Ok(end),
        }
    }
}

/// The cell whose quote opens at `open`, and where it ends. There is none if the quotes are only part of its text,
/// as in `"Yes" she said`.
fn quoted_cell(bytes: &mut [u8], open: usize, delimiter: u8) -> Result<Option<(Span, usize)>, Fault> {
    let fault = |what: &str| Fault {
        at: open,
        reason: format!("a quote opens here and {what}. Inside a quoted cell, write each quote twice (\"\")."),
    };
    let (close, has_doubles) = closing_quote(bytes, open).ok_or_else(|| fault("never closes"))?;
    let end = skip_padding(bytes, close + 1, delimiter);
    if bytes.get(end).is_some_and(|&byte| byte != delimiter && byte != b'\n' && byte != b'\r') {
        return match memchr3(delimiter, b'\n', b'\r', &bytes[open..close]) {
            Some(_) => Err(fault("closes in the middle of a cell")),
            None => Ok(None),
        };
    }
    let length = if has_doubles { undouble(&mut bytes[open + 1..close]) } else { close - open - 1 };
    Ok(Some((Span { start: open as u32 + 1, end: (open + 1 + length) as u32 }, end)))
}

/// The quote that closes the one at `open`, and whether doubled quotes lie between them.
fn closing_quote(bytes: &[u8], open: usize) -> Option<(usize, bool)> {
    let mut from = open + 1;
    loop {
        let quote = from + memchr(b'"', &bytes[from..])?;
        if bytes.get(quote + 1) != Some(&b'"') {
            return Some((quote, from > open + 1));
        }
        from = quote + 2;
    }
}

/// Returns the new length, and fills the rest with quotes so that the chunk stays valid UTF-8.
fn undouble(text: &mut [u8]) -> usize {
    let (mut read, mut written) = (0, 0);
    while read < text.len() {
        let (length, doubled) = memchr(b'"', &text[read..]).map_or((text.len() - read, 0), |quote| (quote + 1, 1));
        text.copy_within(read..read + length, written);
        (read, written) = (read + length + doubled, written + length);
    }
    text[written..].fill(b'"');
    written
}

/// The next delimiter or line break, or the end. Cells are short, so eight bytes at a time beats a call to `memchr`.
#[inline]
fn cell_end(bytes: &[u8], mut at: usize, delimiter: u8) -> usize {
    const ONES: u64 = u64::MAX / 255;
    while let Some(word) = bytes[at..].first_chunk() {
        // The lowest set bit marks the first byte that equals `byte`.
        let find = |byte: u8| {
            let difference = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
            difference.wrapping_sub(ONES) & !difference & (ONES << 7)
        };
        let found = find(delimiter) | find(b'\n') | find(b'\r');
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    memchr3(delimiter, b'\n', b'\r', &bytes[at..]).map_or(bytes.len(), |length| at + length)
}

#[inline]
fn is_padding(byte: u8, delimiter: u8) -> bool {
    byte == b' ' && delimiter != b' '
}

#[inline]
fn skip_padding(bytes: &[u8], at: usize, delimiter: u8) -> usize {
    at + bytes[at..].iter().take_while(|&&byte| is_padding(byte, delimiter)).count()
}

/// The first place past `from` where a row ends, if `bytes` reaches it. `bytes` starts at a row.
///
/// It agrees with [`split_row`], but looks only at quotes, so one thread can cut chunks for many to parse.
pub(super) fn row_end(bytes: &[u8], from: usize, delimiter: u8) -> Option<usize> {
    let mut at = 0;
    loop {
        let Some(quote) = memchr(b'"', &bytes[at..]).map(|length| at + length) else {
            return line_end(bytes, at.max(from));
        };
        if quote > from
            && let Some(end) = line_end(&bytes[..=quote], at.max(from))
        {
            return Some(end);
        }
        let before = bytes[..quote].iter().rfind(|&&byte| !is_padding(byte, delimiter));
        let opens = before.is_none_or(|&byte| byte == delimiter || byte == b'\n' || byte == b'\r');
        at = 1 + if opens { closing_quote(bytes, quote)?.0 } else { quote };
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// The ends of the rows up to the first fault.
    fn row_ends(text: &str) -> Vec<usize> {
        let (mut bytes, mut ends, mut at) = (text.as_bytes().to_vec(), Vec::new(), 0);
        while at < bytes.len()
            && let Ok(end) = split_row(&mut bytes, at, b',', &mut Vec::new())
        {
            ends.push(end);
            at = end;
        }
        assert!(String::from_utf8(bytes).is_ok(), "{text:?}");
        ends
    }

    #[test]
    fn chunks_are_cut_exactly_where_the_parser_ends_a_row() {
        let mut random = StdRng::seed_from_u64(3);
        let pieces = ["\"", "\"", "\"\"", ",", ",", "\n", "\r\n", "\r", " ", "é", "abcdefghi"];
        for _ in 0..5000 {
            let text = (0..20).map(|_| *pieces.choose(&mut random).unwrap()).collect::<String>() + "\n";
            let ends = row_ends(&text);
            for from in 0..ends.last().copied().unwrap_or(0) {
                let expected = ends.iter().copied().find(|&end| end > from);
                assert_eq!(row_end(text.as_bytes(), from, b','), expected, "{text:?} from {from}");
                // With less of the file in hand, the answer is the same or there is none yet.
                let partial = row_end(&text.as_bytes()[..random.random_range(0..text.len())], from, b',');
                assert!(partial.is_none() || partial == expected, "{text:?} from {from}");
            }
        }
    }
}
