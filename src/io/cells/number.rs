//! Numbers as people write them, with either decimal mark and with marks between thousands.

use std::str::FromStr;

/// The decimal mark. The other of the two separates thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::io) enum Mark {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Whole,
    /// Whole, and too large for floating point to hold exactly.
    Large,
    Fraction,
    Infinite,
    /// Digits that would lose something as a number: `007`, `+15550100`, a 20-digit id.
    Code,
}

/// Floating point holds every whole number up to here.
pub(in crate::io) const EXACT_IN_FLOAT: u64 = 1 << 53;

/// The shape of a number in the syntax of programming languages.
#[inline]
pub(super) fn plain_shape(cell: &str) -> Option<Shape> {
    let bytes = cell.as_bytes();
    let sign = usize::from(matches!(bytes.first(), Some(b'-' | b'+')));
    let digits_from = |at: usize| bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole = digits_from(sign);
    let mut at = sign + whole;
    let size = || cell[sign..sign + whole].parse::<u64>().unwrap_or(u64::MAX);
    let padded = whole > 1 && bytes[sign] == b'0';

    if at == bytes.len() {
        return (whole > 0).then(|| match whole {
            _ if padded || (bytes[0] == b'+' && whole >= 7) => Shape::Code,
            ..=15 => Shape::Whole,
            _ if size() <= EXACT_IN_FLOAT => Shape::Whole,
            _ if cell.parse::<i64>().is_ok() => Shape::Large,
            _ => Shape::Code,
        });
    }
    let fraction = if bytes[at] == b'.' { Some(digits_from(at + 1)) } else { None };
    at += fraction.map_or(0, |digits| digits + 1);
    if whole + fraction.unwrap_or(0) == 0 {
        let word = &cell[sign..];
        return (word.eq_ignore_ascii_case("inf") || word.eq_ignore_ascii_case("infinity")).then_some(Shape::Infinite);
    }
    if at == bytes.len() {
        let rounds = whole > 15 && (whole > 19 || size() as f64 as u64 != size());
        return Some(if padded || rounds { Shape::Code } else { Shape::Fraction });
    }
    // Programs write one digit before a bare exponent, or give it a sign. `12E45` is an id.
    let value = cell.parse::<f64>().ok().filter(|value| value.is_finite())?;
    let written_so = fraction.is_some() || whole == 1 || matches!(bytes[at + 1], b'+' | b'-');
    Some(if padded || !written_so || (value == 0.0 && fraction.is_none()) { Shape::Code } else { Shape::Fraction })
}

pub(super) fn shape(cell: &str, mark: Mark) -> Option<Shape> {
    plain_shape(respell(cell, mark, &mut [0; 64])?)
}

#[inline]
pub(super) fn parse<T: FromStr>(cell: &str, mark: Mark) -> Option<T> {
    let plain = if mark == Mark::Point { cell.parse().ok() } else { None };
    plain.or_else(|| respell(cell, mark, &mut [0; 64])?.parse().ok())
}

/// Rewrites `−1.234,5` as `-1234.5`. Digits that are not grouped in threes are not a number.
fn respell<'a>(cell: &str, mark: Mark, buffer: &'a mut [u8; 64]) -> Option<&'a str> {
    let (decimal, thousands) = if mark == Mark::Point { ('.', ',') } else { (',', '.') };
    let (mut length, mut digits, mut grouped, mut in_whole) = (0, 0, false, true);
    for c in cell.chars() {
        let byte = match c {
            '0'..='9' => {
                digits += 1;
                c as u8
            }
            _ if c == thousands || matches!(c, '\u{a0}' | '\u{202f}') => {
                let fits =
                    if grouped { digits == 3 } else { (1..=3).contains(&digits) && buffer[length - digits] != b'0' };
                (digits, grouped) = (fits && in_whole).then_some((0, true))?;
                continue;
            }
            '-' | '+' | '\u{2212}' if length == 0 => {
                if c == '+' {
                    b'+'
                } else {
                    b'-'
                }
            }
            _ if grouped && in_whole && digits != 3 => return None,
            _ => {
                in_whole = false;
                if c == decimal { b'.' } else { u8::try_from(c).ok().filter(u8::is_ascii)? }
            }
        };
        *buffer.get_mut(length)? = byte;
        length += 1;
    }
    (!grouped || !in_whole || digits == 3).then(|| str::from_utf8(&buffer[..length]).ok())?
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn numbers_are_read_under_either_mark() {
        let cases = [
            ("1,234.5", Some(1234.5), None),
            ("1.234,5", None, Some(1234.5)),
            ("1\u{a0}234,5", None, Some(1234.5)),
            ("1,234", Some(1234.0), Some(1.234)),
            ("0,234", None, Some(0.234)),
            ("1,23", None, Some(1.23)),
            ("1,234,567", Some(1_234_567.0), None),
            ("12,34,567", None, None),
            ("\u{2212}2.5", Some(-2.5), None),
            ("4,5E+01", None, Some(45.0)),
            ("1.2.3", None, None),
            (",", None, None),
        ];
        for (cell, point, comma) in cases {
            assert_eq!((parse(cell, Mark::Point), parse(cell, Mark::Comma)), (point, comma), "{cell}");
        }
    }

    #[test]
    fn digits_that_a_number_would_change_are_codes() {
        for cell in ["007", "-01.5", "+15550100", "12345678901234567890", "12345678901234567.0", "12E45", "0e12"] {
            assert_eq!(plain_shape(cell), Some(Shape::Code), "{cell}");
        }
        assert_eq!(plain_shape("9007199254740992"), Some(Shape::Whole));
        assert_eq!(plain_shape("9007199254740993"), Some(Shape::Large));
        for cell in ["0.5", ".5", "1e5", "1e-05", "-4.0118346E+01"] {
            assert_eq!(plain_shape(cell), Some(Shape::Fraction), "{cell}");
        }
        for cell in ["", "-", ".", "nan", "1e", "1e999", "0x10", "1_000", "e5", "é"] {
            assert_eq!(plain_shape(cell), None, "{cell}");
        }
    }

    #[test]
    fn whatever_has_a_shape_can_be_parsed() {
        let mut random = StdRng::seed_from_u64(2);
        let alphabet: Vec<char> = "0011239.,-+e\u{a0}\u{2212}".chars().collect();
        for _ in 0..50_000 {
            let cell: String = (0..random.random_range(0..9)).map(|_| *alphabet.choose(&mut random).unwrap()).collect();
            for mark in [Mark::Point, Mark::Comma] {
                let Some(shape) = shape(&cell, mark) else { continue };
                assert!(parse::<f64>(&cell, mark).is_some(), "{cell}");
                assert!(shape != Shape::Whole || parse::<i64>(&cell, mark).is_some(), "{cell}");
            }
        }
    }
}
