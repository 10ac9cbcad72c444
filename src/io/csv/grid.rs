//! Splits a regular chunk of CSV at its separators, without looking at its cells one by one.
//!
//! A chunk is regular if every row has all its cells and the same line ending, no row is blank, and quotes only ever
//! enclose a whole cell. Any other chunk is left to [`split_row`](super::syntax::split_row), which gives the same
//! cells for a regular one.

use super::separators::Separators;
use super::syntax::Span;

pub(super) struct Grid {
    /// Zero, then the place after each delimiter, CR and LF that is not in quotes.
    starts: Vec<u32>,
    /// How many of those each row has.
    stride: usize,
    /// Whether no cell has quotes or padding.
    is_bare: bool,
}

impl Grid {
    pub(super) fn split(bytes: &[u8], delimiter: u8, width: usize) -> Option<Self> {
        let ending: &[u8] = [&b"\r\n"[..], b"\n"].into_iter().find(|ending| bytes.ends_with(ending))?;
        // In a TSV, quotes may join lines that are meant as rows, which only the other parser notices.
        if delimiter == b'\t' && memchr::memchr(b'"', bytes).is_some() {
            return None;
        }
        let Separators { starts, breaks, are_bare } = Separators::find(bytes, delimiter)?;
        let grid = Self { starts, stride: width - 1 + ending.len(), is_bare: are_bare };
        let is_regular = |row: &[u32]| {
            let (line_break, end) = (row[width] as usize - 1, row[grid.stride] as usize);
            end - line_break == ending.len()
                && bytes[line_break] == ending[0]
                && bytes[end - 1] == b'\n'
                && bytes[row[0] as usize..line_break]
                    .iter()
                    .any(|&byte| byte != delimiter && byte != b' ' && byte != b'"')
        };
        // If the endings account for every CR and LF, delimiters are all that lies between the cells.
        let fits = (grid.starts.len() - 1).is_multiple_of(grid.stride)
            && breaks == grid.len() * ending.len()
            && grid.rows().all(is_regular);
        fits.then_some(grid)
    }

    /// The starts of each row's cells, and then that of the next row.
    fn rows(&self) -> impl Iterator<Item = &[u32]> {
        (0..self.len()).map(|row| &self.starts[row * self.stride..=(row + 1) * self.stride])
    }

    pub(super) fn len(&self) -> usize {
        (self.starts.len() - 1) / self.stride
    }

    /// Where a column's cells lie, if they are all that lies between their separators.
    #[inline]
    pub(super) fn bare_column(&self, column: usize) -> Option<impl ExactSizeIterator<Item = Span> + Clone> {
        let pairs = self.starts[column..].windows(2).step_by(self.stride);
        self.is_bare.then(|| pairs.map(|pair| Span { start: pair[0], end: pair[1] - 1 }))
    }

    #[inline]
    pub(super) fn cell(&self, bytes: &[u8], row: usize, column: usize) -> Span {
        let at = row * self.stride + column;
        let (mut start, mut end) = (self.starts[at], self.starts[at + 1] - 1);
        let byte = |at: u32| bytes[at as usize];
        if start == end || (byte(start) > b'"' && byte(end - 1) != b' ') {
            return Span { start, end };
        }
        if byte(start) == b'"' {
            return Span { start: start + 1, end: end - 1 };
        }
        while start < end && byte(start) == b' ' {
            start += 1;
        }
        while start < end && byte(end - 1) == b' ' {
            end -= 1;
        }
        Span { start, end }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::super::syntax::split_row;
    use super::*;

    #[test]
    fn a_grid_has_the_cells_that_the_row_parser_finds() {
        let mut random = StdRng::seed_from_u64(4);
        let regular = ["", "7", " x ", "é", "a long cell of some forty bytes or more", "\"\"", "\" a,\r\nb \""];
        let odd = ["\"", "a\"b", "\"a\"\"b\"", " \"a\"", "\"a\" ", ",", "\n", "\r", "\r\n", "  "];
        let mut grids = 0;
        for _ in 0..5000 {
            let (width, ending) = (random.random_range(1..5), ["\n", "\r\n"][random.random_range(0..2)]);
            let mut text = String::new();
            for _ in 0..random.random_range(1..12) {
                let mut cell =
                    || *if random.random_bool(0.02) { &odd[..] } else { &regular }.choose(&mut random).unwrap();
                text += &((0..width).map(|_| cell()).collect::<Vec<_>>().join(",") + ending);
            }
            let Some(grid) = Grid::split(text.as_bytes(), b',', width) else { continue };
            grids += 1;

            let (mut bytes, mut at) = (text.clone().into_bytes(), 0);
            let content = |span: Span| (!span.is_absent(text.as_bytes())).then(|| &text[span.range()]);
            for row in 0..grid.len() {
                let mut cells = Vec::new();
                at = split_row(&mut bytes, at, b',', &mut cells).ok().expect(&text);
                let found: Vec<_> = (0..width).map(|column| content(grid.cell(text.as_bytes(), row, column))).collect();
                assert_eq!(found, cells.into_iter().map(content).collect::<Vec<_>>(), "{text:?}");
                for (column, found) in found.iter().enumerate() {
                    assert!(grid.bare_column(column).is_none_or(|mut it| content(it.nth(row).unwrap()) == *found));
                }
                assert!(found.iter().any(Option::is_some), "{text:?}");
            }
            assert_eq!(at, text.len(), "{text:?}");
        }
        assert!(grids > 2000, "{grids}");
    }
}
