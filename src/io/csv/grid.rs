//! Splits a regular chunk of CSV 64 bytes at a time, without looking at its cells one by one.
//!
//! A chunk is regular if every row has all its cells and the same line ending, no row is blank, and quotes only ever
//! enclose a whole cell. Any other chunk is left to [`split_row`](super::syntax::split_row), which gives the same
//! cells for a regular one.

use super::syntax::Span;

const BLOCK: usize = 64;

pub(super) struct Grid {
    /// Zero, then the place after each delimiter, CR and LF that is not in quotes.
    starts: Vec<u32>,
    /// How many of those each row has.
    stride: usize,
}

impl Grid {
    pub(super) fn split(bytes: &[u8], delimiter: u8, width: usize) -> Option<Self> {
        let ending: &[u8] = [&b"\r\n"[..], b"\n"].into_iter().find(|ending| bytes.ends_with(ending))?;
        let starts = match memchr::memchr(b'"', bytes) {
            None => find_starts::<false>(bytes, delimiter)?,
            // In a TSV, quotes may join lines that are meant as rows, which only the other parser notices.
            Some(_) if delimiter == b'\t' => return None,
            Some(_) => find_starts::<true>(bytes, delimiter)?,
        };
        let grid = Self { starts, stride: width - 1 + ending.len() };
        let mut rows = grid.rows();
        let is_regular = |row: &[u32]| {
            let (line_break, end) = (row[width] as usize - 1, row[grid.stride] as usize);
            row[1..width].iter().all(|&start| bytes[start as usize - 1] == delimiter)
                && end - line_break == ending.len()
                && bytes[line_break] == ending[0]
                && bytes[end - 1] == b'\n'
                && bytes[row[0] as usize..line_break].iter().any(|&byte| byte != delimiter && byte != b' ')
        };
        let fits = (grid.starts.len() - 1).is_multiple_of(grid.stride) && rows.all(is_regular);
        drop(rows);
        fits.then_some(grid)
    }

    /// The starts of each row's cells, and then that of the next row.
    fn rows(&self) -> impl Iterator<Item = &[u32]> {
        (0..self.len()).map(|row| &self.starts[row * self.stride..=(row + 1) * self.stride])
    }

    pub(super) fn len(&self) -> usize {
        (self.starts.len() - 1) / self.stride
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

/// There are none if a quote does anything but open or close a whole cell.
fn find_starts<const HAS_QUOTES: bool>(bytes: &[u8], delimiter: u8) -> Option<Vec<u32>> {
    let (blocks, rest) = bytes.as_chunks::<BLOCK>();
    let mut last = [0xff; BLOCK];
    last[..rest.len()].copy_from_slice(rest);

    let (mut starts, mut count) = (vec![0; bytes.len() / 8 + 2 * BLOCK], 1);
    // What the byte before the block was, in the lowest bit.
    let (mut was_inside, mut was_separator, mut was_closing) = (0_u64, 1, 0);
    for (block, offset) in blocks.iter().chain([&last]).zip((1..).step_by(BLOCK)) {
        let mut separators = bits(block, |byte| (byte == delimiter) | (byte == b'\n') | (byte == b'\r'));
        if HAS_QUOTES {
            let quotes = bits(block, |byte| byte == b'"');
            let parity = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |bits, shift| bits ^ (bits << shift));
            let inside = parity ^ was_inside.wrapping_neg();
            let (opening, closing) = (quotes & inside, quotes & !inside);
            separators &= !inside;
            if opening & !(separators << 1 | was_separator) != 0 || (closing << 1 | was_closing) & !separators != 0 {
                return None;
            }
            (was_inside, was_separator, was_closing) = (inside >> 63, separators >> 63, closing >> 63);
        }
        if starts.len() < count + BLOCK {
            starts.resize(2 * starts.len(), 0);
        }
        // Writing eight places whether or not there are that many spares a branch that could not be predicted.
        let (slots, _) = starts[count..count + BLOCK].as_chunks_mut::<8>();
        count += separators.count_ones() as usize;
        for slots in slots {
            for slot in slots {
                *slot = offset + separators.trailing_zeros();
                separators &= separators.wrapping_sub(1);
            }
            if separators == 0 {
                break;
            }
        }
    }
    starts.truncate(count);
    (was_inside == 0).then_some(starts)
}

/// A bit for each byte. The compiler turns the comparisons into vector instructions.
#[inline]
fn bits(block: &[u8; BLOCK], holds: impl Fn(u8) -> bool) -> u64 {
    // Multiplying by this gathers the lowest bit of each byte in the highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let flags = block.map(|byte| u8::from(holds(byte)));
    let (words, _) = flags.as_chunks::<8>();
    words.iter().rev().fold(0, |bits, &word| bits << 8 | u64::from_le_bytes(word).wrapping_mul(GATHER) >> 56)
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
                assert!(found.iter().any(Option::is_some), "{text:?}");
            }
            assert_eq!(at, text.len(), "{text:?}");
        }
        assert!(grids > 2000, "{grids}");
    }
}
