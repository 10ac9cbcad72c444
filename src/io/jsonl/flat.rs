//! Splits a flat chunk of JSON Lines into cells, without parsing each line as JSON.
//!
//! A chunk is flat if each line has the keys of the first, in the same order and spelling, and no list or object among
//! its values. That is how programs write tables. Any other chunk, and any flat one with a fault, is left to the
//! general parsers, which give the same columns and word the errors.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, NullArray, PrimitiveBuilder, StringBuilder};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float64Type, Int64Type};
use indexmap::{IndexMap, IndexSet};

use super::shape::Shape;
use crate::io::MAX_COLUMNS;
use crate::io::cells::{Mark, Reading, Rules};
use crate::io::chunks::Origin;

const NULL: &str = "null";

pub(super) struct Flat<'a> {
    text: &'a str,
    keys: IndexSet<&'a str>,
    /// Row after row.
    spans: Vec<Span>,
}

/// Where a value lies, with its quotes if it is a string.
#[derive(Clone, Copy)]
struct Span {
    start: u32,
    end: u32,
    has_escapes: bool,
}

impl Span {
    #[inline]
    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl<'a> Flat<'a> {
    pub(super) fn split(text: &'a str) -> Option<Self> {
        let bytes = text.as_bytes();
        let mut at = bytes.len() - bytes.trim_ascii_start().len();
        let (keys, leads, tail) = first_line(&text[at..])?;
        let mut spans = Vec::with_capacity(bytes.len() / 16);
        while at < bytes.len() {
            for lead in &leads {
                let span = lead.is_at(bytes, at).then(|| value(bytes, at + lead.text.len()))??;
                at = span.end as usize;
                spans.push(span);
            }
            let rest @ ([] | [b'\n' | b'\r', ..]) = bytes[at..].strip_prefix(tail)? else { return None };
            at = bytes.len() - rest.trim_ascii_start().len();
        }
        Some(Self { text, keys, spans })
    }

    pub(super) fn len(&self) -> usize {
        self.spans.len() / self.keys.len()
    }

    pub(super) fn position(&self, key: &str) -> Option<usize> {
        self.keys.get_index_of(key)
    }

    /// Each value as JSON spells it, and its span.
    #[inline]
    fn cells(&self, column: usize) -> impl ExactSizeIterator<Item = (&'a str, Span)> {
        self.spans[column..].iter().step_by(self.keys.len()).map(|&span| (&self.text[span.range()], span))
    }

    /// The shape of the rows.
    pub(super) fn shape(&self, origin: &Origin, rules: &Rules) -> Option<Shape> {
        let mut members = IndexMap::new();
        for (column, &key) in self.keys.iter().enumerate() {
            let mut shape = Shape::Null;
            for (cell, span) in self.cells(column) {
                let place =
                    || (Arc::clone(&origin.file), origin.line_after(&self.text.as_bytes()[..span.range().start]));
                match &mut shape {
                    Shape::Strings(dates) if cell.starts_with('"') && !span.has_escapes => {
                        if let Some(dates) = dates.as_mut().filter(|dates| dates.is_open()) {
                            dates.observe(&cell[1..cell.len() - 1], rules, place);
                        }
                    }
                    Shape::Number { fraction, .. } if is_small_number(cell.as_bytes(), *fraction) => {}
                    Shape::Bool if cell == "true" || cell == "false" => {}
                    _ if cell == NULL => {}
                    _ => shape.observe_cell(key, cell, rules, &place).ok()?,
                }
            }
            members.insert(key.to_owned(), shape);
        }
        Some(Shape::Object(members))
    }

    /// A column in the type that JSON holds it in.
    pub(super) fn array(&self, column: usize, kind: &DataType) -> Option<ArrayRef> {
        match kind {
            DataType::Null => Some(Arc::new(NullArray::new(self.len()))),
            DataType::Int64 => self.numbers::<Int64Type>(column),
            DataType::Float64 => self.numbers::<Float64Type>(column),
            DataType::Boolean => {
                let truth = |(cell, _): (&str, _)| if cell == NULL { Some(None) } else { cell.parse().ok().map(Some) };
                Some(Arc::new(BooleanArray::from(
                    self.cells(column).map(truth).collect::<Option<Vec<Option<bool>>>>()?,
                )))
            }
            DataType::Utf8 => {
                let bytes = self.cells(column).map(|(_, span)| span.range().len()).sum();
                let mut texts = StringBuilder::with_capacity(self.len(), bytes);
                for (cell, span) in self.cells(column) {
                    texts.append_option(match cell {
                        NULL => None,
                        _ if span.has_escapes => Some(Cow::Owned(serde_json::from_str(cell).ok()?)),
                        _ if cell.starts_with('"') => Some(Cow::Borrowed(&cell[1..cell.len() - 1])),
                        _ => Some(Cow::Borrowed(cell)),
                    });
                }
                Some(Arc::new(texts.finish()))
            }
            _ => None,
        }
    }

    /// A column of strings as dates or times, if they are all plain ones.
    pub(super) fn dates(&self, column: usize, reading: &Reading, rules: &Rules) -> Option<ArrayRef> {
        let cells = self.cells(column).map(|(cell, _)| match cell.as_bytes() {
            [b'"', text @ .., b'"'] => text,
            b"null" => &[],
            other => other,
        });
        reading.plain_array(cells, Mark::Point, rules)
    }

    fn numbers<T: ArrowPrimitiveType<Native: std::str::FromStr>>(&self, column: usize) -> Option<ArrayRef> {
        let mut numbers = PrimitiveBuilder::<T>::with_capacity(self.len());
        for (cell, _) in self.cells(column) {
            numbers.append_option(if cell == NULL { None } else { Some(cell.parse().ok()?) });
        }
        Some(Arc::new(numbers.finish()))
    }
}

/// What comes before a value, such as `, "name": `.
struct Lead<'a> {
    text: &'a [u8],
    /// Its first sixteen bytes, and which of those it has, so that a short one is compared without a loop.
    start: u128,
    mask: u128,
}

impl<'a> Lead<'a> {
    fn new(text: &'a [u8]) -> Self {
        let word = |byte: &dyn Fn(u8) -> u8| {
            u128::from_le_bytes(std::array::from_fn(|at| text.get(at).map_or(0, |&it| byte(it))))
        };
        Self { text, start: word(&|byte| byte), mask: word(&|_| u8::MAX) }
    }

    #[inline]
    fn is_at(&self, bytes: &[u8], at: usize) -> bool {
        match bytes[at..].first_chunk() {
            Some(&word) if self.text.len() <= size_of::<u128>() => u128::from_le_bytes(word) & self.mask == self.start,
            _ => bytes[at..].starts_with(self.text),
        }
    }
}

/// The keys, what comes before each value, and what follows the last.
fn first_line(text: &str) -> Option<(IndexSet<&str>, Vec<Lead<'_>>, &[u8])> {
    let bytes = text.as_bytes();
    let spaces = |at: usize| at + bytes[at..].iter().take_while(|&&byte| byte == b' ').count();
    let past = |at: usize, mark: u8| (bytes.get(spaces(at)) == Some(&mark)).then(|| spaces(spaces(at) + 1));
    let (mut keys, mut leads, mut at) = (IndexSet::new(), Vec::new(), 0);
    while let Some(key) = past(at, if keys.is_empty() { b'{' } else { b',' }) {
        let key = value(bytes, key).filter(|span| bytes[key] == b'"' && !span.has_escapes)?.range();
        if !keys.insert(&text[key.start + 1..key.end - 1]) || keys.len() > MAX_COLUMNS {
            return None;
        }
        let cell = value(bytes, past(key.end, b':')?)?.range();
        leads.push(Lead::new(&bytes[at..cell.start]));
        at = cell.end;
    }
    let tail = &bytes[at..past(at, b'}')?];
    (!keys.is_empty()).then_some((keys, leads, tail))
}

/// The string that starts at `start`, or else the word, which may be anything but the start of a list or an object.
#[inline]
fn value(bytes: &[u8], start: usize) -> Option<Span> {
    let (mut end, mut has_escapes) = (start + 1, false);
    match bytes.get(start)? {
        b'"' => loop {
            end = find(bytes, end, b' ', [b'"', b'\\'])? + 1;
            match bytes[end - 1] {
                b'"' => break,
                b'\\' => (end, has_escapes) = (end + 1, true),
                _ => return None,
            }
        },
        b'-' | b'0'..=b'9' | b'a'..=b'z' => end = find(bytes, end, b'!', [b',', b'}'])?,
        _ => return None,
    }
    Some(Span { start: start as u32, end: end as u32, has_escapes })
}

/// The first place from `at` whose byte is below `floor` or among `marks`. Values are short, so eight bytes at a time
/// beats a call to `memchr`.
#[inline]
fn find(bytes: &[u8], mut at: usize, floor: u8, marks: [u8; 2]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    while let Some(&word) = bytes.get(at..)?.first_chunk() {
        // The lowest set bit marks the first byte that is below the limit.
        let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
        let word = u64::from_le_bytes(word);
        let found =
            marks.iter().fold(below(word, floor), |found, &mark| found | below(word ^ (ONES * u64::from(mark)), 1));
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    Some(at + bytes[at..].iter().position(|byte| *byte < floor || marks.contains(byte))?)
}

/// Whether this is JSON's spelling of a number that has no exponent, and that floating point holds if it is whole.
#[inline]
fn is_small_number(cell: &[u8], may_have_fraction: bool) -> bool {
    let digits = cell.strip_prefix(b"-").unwrap_or(cell);
    let whole = digits.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let starts_well = (1..=15).contains(&whole) && (digits[0] != b'0' || whole == 1);
    starts_well
        && match &digits[whole..] {
            [] => cell != b"-0",
            [b'.', fraction @ ..] => {
                may_have_fraction
                    && !fraction.is_empty()
                    && fraction.iter().fold(true, |all, it| all & it.is_ascii_digit())
            }
            _ => false,
        }
}
