//! What a column's cells allow its type to be.
//!
//! Evidence from any split of the rows merges to the same type, so chunks are watched in parallel. The decimal mark is
//! settled for each file, and everything else for the whole column.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use chrono::{Datelike, FixedOffset, Timelike};

use super::date::Moment;
use super::number::{self, Mark, Shape};
use super::{Reading, Rules, TextReason, is_null_word, parse_bool, plain};
use crate::io::error::quote;
use crate::io::listing::InputFile;
use crate::io::store::shown;
use crate::io::{ColumnType, Error, Result};

// The ways of reading a cell. A column keeps those that fit every cell so far.
const BOOL: u8 = 1;
const POINT: u8 = 1 << 1;
const COMMA: u8 = 1 << 2;
const DAY_FIRST: u8 = 1 << 3;
const MONTH_FIRST: u8 = 1 << 4;
const NUMBER: u8 = POINT | COMMA;
const DATE: u8 = DAY_FIRST | MONTH_FIRST;

// What some cell has shown.
const VALUE: u16 = 1;
/// Under the settled decimal mark, or under either.
const FRACTION: u16 = 1 << 1;
const FRACTION_IF_POINT: u16 = 1 << 2;
const FRACTION_IF_COMMA: u16 = 1 << 3;
const LARGE: u16 = 1 << 4;
const UNSETTLED_MARK: u16 = 1 << 5;
const NEEDS_ORDER: u16 = 1 << 6;
const TIME: u16 = 1 << 7;
const NO_OFFSET: u16 = 1 << 8;
const MANY_OFFSETS: u16 = 1 << 9;
const NANOSECONDS: u16 = 1 << 10;
/// A year that 64 bits of nanoseconds do not reach.
const FAR_YEAR: u16 = 1 << 11;

/// A file and a line in it.
pub(in crate::io) type Place = (Arc<InputFile>, u64);

#[derive(Clone, Debug)]
struct Sample {
    place: Place,
    quoted: String,
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {} holds {}", shown(&self.place.0.path), self.place.1, self.quoted)
    }
}

#[derive(Clone, Debug)]
pub(in crate::io) struct Evidence {
    given: Option<ColumnType>,
    fits: u8,
    seen: u16,
    offset: Option<i32>,
    first: Option<Sample>,
    /// The cell that left nothing fitting.
    misfit: Option<Sample>,
}

impl Evidence {
    pub(in crate::io) fn new(given: Option<ColumnType>, rules: &Rules) -> Self {
        let number = rules.options.decimal.map_or(NUMBER, |mark| if mark == ',' { COMMA } else { POINT });
        let date = rules.options.day_first.map_or(DATE, |day_first| if day_first { DAY_FIRST } else { MONTH_FIRST });
        let fits = match given {
            None => BOOL | number | date,
            Some(ColumnType::Text) => 0,
            Some(ColumnType::Bool) => BOOL,
            Some(ColumnType::Int | ColumnType::Float) => number,
            Some(ColumnType::Date | ColumnType::Timestamp) => date,
        };
        Self { given, fits, seen: 0, offset: None, first: None, misfit: None }
    }

    /// For a format that has numbers and booleans of its own, so that its text can only be dates.
    pub(in crate::io) fn of_dates(given: Option<ColumnType>, rules: &Rules) -> Self {
        let mut evidence =
            Self::new(given.filter(|given| matches!(given, ColumnType::Date | ColumnType::Timestamp)), rules);
        evidence.fits &= if given == evidence.given { DATE } else { 0 };
        evidence
    }

    /// Whether more cells can change anything.
    #[inline]
    pub(in crate::io) fn is_open(&self) -> bool {
        self.fits != 0
    }

    /// Whether the column is text so far, but could yet have another type.
    pub(in crate::io) fn is_undecided(&self) -> bool {
        self.is_open() && self.data_type().is_err()
    }

    pub(in crate::io) fn is_empty(&self) -> bool {
        self.first.is_none() && self.given.is_none()
    }

    /// Whether any cell was a value of some type, or the user gave one.
    pub(in crate::io) fn bears_on_type(&self) -> bool {
        self.seen & VALUE != 0 || self.given.is_some()
    }

    /// Takes in one more cell, while the evidence is open.
    #[inline]
    pub(in crate::io) fn observe(&mut self, cell: &str, rules: &Rules, place: impl Fn() -> Place) {
        if cell.is_empty() || self.has_seen_the_like(cell, rules) || rules.is_given_null(cell) {
            return;
        }
        let sample = || Some(Sample { place: place(), quoted: quote(cell) });
        if self.first.is_none() {
            self.first = sample();
        }
        let mut fits = 0;
        if self.fits & NUMBER != 0 {
            fits |= self.as_number(cell);
        }
        if self.fits & DATE != 0 {
            fits |= rules.moment(cell).map_or(0, |moment| self.as_date(moment));
        }
        if self.fits & BOOL != 0 && parse_bool(cell).is_some() {
            self.seen |= VALUE;
            fits |= BOOL;
        }
        if self.fits & fits != 0 {
            self.fits &= fits;
        } else if !is_null_word(cell) {
            (self.fits, self.misfit) = (0, sample());
        }
    }

    /// A quick test for the common cells that would add nothing.
    #[inline]
    fn has_seen_the_like(&self, cell: &str, rules: &Rules) -> bool {
        let saw = |flags: u16| self.seen & flags == flags;
        match self.fits {
            POINT if saw(VALUE | FRACTION_IF_POINT) => plain::decimal(cell.as_bytes()).is_some(),
            POINT | COMMA | NUMBER if saw(VALUE) => plain::whole(cell.as_bytes()).is_some(),
            DAY_FIRST | MONTH_FIRST | DATE if saw(VALUE | NO_OFFSET) && rules.date_pattern.is_none() => {
                if saw(TIME) {
                    plain::timestamp(cell.as_bytes()).is_some()
                } else {
                    plain::date(cell.as_bytes()).is_some()
                }
            }
            _ => false,
        }
    }

    /// Whether the column would surely settle as it has, had its evidence taken in these cells too. Its decimal mark
    /// must have been settled as the point.
    pub(in crate::io) fn covers<'a>(
        &self,
        cells: impl Iterator<Item = &'a str>,
        rules: &Rules,
        place: impl Fn() -> Place,
    ) -> bool {
        let mut cells = cells.filter(|cell| !cell.is_empty() && !rules.is_given_null(cell));
        let mut all_have = |shapes: &[Shape]| {
            cells.all(|cell| number::plain_shape(cell).map_or_else(|| is_null_word(cell), |it| shapes.contains(&it)))
        };
        match self.data_type() {
            _ if !self.is_open() => true,
            Ok(DataType::Int64) => all_have(&[Shape::Whole, Shape::Large]),
            Ok(DataType::Float64) => all_have(&[Shape::Whole, Shape::Fraction, Shape::Infinite]),
            // Any later cell of the file, in any column, may settle it.
            Err(TextReason::Unsettled(_)) if self.seen & UNSETTLED_MARK != 0 => false,
            _ => {
                let mut more = self.clone();
                let state = |it: &Self| (it.fits, it.seen, it.offset, it.first.is_some());
                cells.all(|cell| {
                    more.observe(cell, rules, &place);
                    state(&more) == state(self)
                })
            }
        }
    }

    #[inline]
    fn as_number(&mut self, cell: &str) -> u8 {
        let plain = number::plain_shape(cell);
        if plain == Some(Shape::Whole) {
            self.seen |= VALUE;
            return NUMBER;
        }
        let point = if self.fits & POINT != 0 { plain.or_else(|| number::shape(cell, Mark::Point)) } else { None };
        let comma = if self.fits & COMMA != 0 { number::shape(cell, Mark::Comma) } else { None };
        let unmarked = point == comma;
        let mut fits = 0;
        for (shape, mark, fraction) in [(point, POINT, FRACTION_IF_POINT), (comma, COMMA, FRACTION_IF_COMMA)] {
            let whole_only = self.given == Some(ColumnType::Int);
            self.seen |= match shape {
                Some(Shape::Whole) => VALUE,
                Some(Shape::Large) => VALUE | LARGE,
                Some(Shape::Fraction) if !whole_only => VALUE | if unmarked { FRACTION } else { fraction },
                // The word alone does not make a column numeric.
                Some(Shape::Infinite) if !whole_only => FRACTION,
                Some(Shape::Code) if self.given == Some(ColumnType::Float) => VALUE,
                Some(Shape::Code) if whole_only && cell.parse::<i64>().is_ok() => VALUE,
                _ => continue,
            };
            fits |= mark;
        }
        fits
    }

    #[inline]
    fn as_date(&mut self, moment: Moment) -> u8 {
        let flag = |holds: bool, flag: u16| if holds { flag } else { 0 };
        let year = moment.day_first.or(moment.month_first).map_or(0, |date| date.year());
        self.seen |= VALUE
            | flag(moment.needs_order, NEEDS_ORDER)
            | flag(moment.time.is_some(), TIME)
            | flag(moment.time.is_some_and(|time| time.nanosecond() % 1000 != 0), NANOSECONDS)
            | flag(!(1678..=2261).contains(&year), FAR_YEAR)
            | flag(moment.offset.is_none(), NO_OFFSET);
        self.see_offset(moment.offset);
        moment.day_first.map_or(0, |_| DAY_FIRST) | moment.month_first.map_or(0, |_| MONTH_FIRST)
    }

    #[inline]
    fn see_offset(&mut self, offset: Option<i32>) {
        if offset.is_some_and(|offset| *self.offset.get_or_insert(offset) != offset) {
            self.seen |= MANY_OFFSETS;
        }
    }

    /// Adds the evidence of later rows.
    pub(in crate::io) fn merge(&mut self, later: Self) {
        if self.is_open() && self.fits & later.fits == 0 {
            self.misfit = later.misfit.or(later.first.clone());
        }
        self.fits &= later.fits;
        self.seen |= later.seen;
        self.see_offset(later.offset);
        self.first = self.first.take().or(later.first);
    }

    fn proves(&self, mark: u8, fraction: u16) -> bool {
        self.fits & NUMBER == mark && self.seen & fraction != 0
    }

    /// The column's field, and how to read its cells. It fails if they do not fit the type that the user gave.
    pub(in crate::io) fn settle(&self, name: &str) -> Result<(Field, Reading)> {
        let (kind, reason) = match (self.data_type(), self.given) {
            (Ok(kind), _) => (kind, None),
            (Err(TextReason::Misfit(why) | TextReason::Unsettled(why)), Some(given)) => {
                return Err(Error::Option(format!("column {name:?} cannot be read as {given}: {why}")));
            }
            (Err(reason), _) => (DataType::Utf8, Some(reason)),
        };
        let field = Field::new(name, kind.clone(), true);
        let field = if let Some(reason) = reason { reason.attach(field) } else { field };
        Ok((field, Reading { kind, day_first: self.fits & DAY_FIRST != 0 }))
    }

    fn data_type(&self) -> Result<DataType, TextReason> {
        let saw = |flags: u16| self.seen & flags == flags;
        let example = || self.misfit.as_ref().or(self.first.as_ref()).map_or(String::new(), Sample::to_string);
        let unsettled = |why: &str| Err(TextReason::Unsettled(format!("{}, and {why}", example())));
        let is_date = self.fits & DATE != 0;
        match self.given {
            Some(ColumnType::Text) => Ok(DataType::Utf8),
            None if self.first.is_none() && self.is_open() => Err(TextReason::NoValues),
            None if self.first.is_none() => Ok(DataType::Utf8),
            _ if !self.is_open() || (self.given.is_none() && !saw(VALUE)) => Err(TextReason::Misfit(example())),
            _ if self.fits & DATE == DATE && saw(NEEDS_ORDER) => {
                unsettled("no value shows whether the day or the month comes first; give --day-first or --month-first")
            }
            Some(ColumnType::Date) => Ok(DataType::Date32),
            None if is_date && !saw(TIME) => Ok(DataType::Date32),
            _ if is_date && self.offset.is_some() && saw(NO_OFFSET) => {
                unsettled("some times have a UTC offset while others have none; give them all one")
            }
            _ if is_date && saw(NANOSECONDS | FAR_YEAR) => {
                unsettled("times with nanoseconds must lie between the years 1678 and 2261")
            }
            _ if is_date => {
                let zone = self.offset.and_then(FixedOffset::east_opt).map(|offset| match offset.local_minus_utc() {
                    _ if saw(MANY_OFFSETS) => "UTC".into(),
                    0 => "UTC".into(),
                    _ => offset.to_string().into(),
                });
                Ok(DataType::Timestamp(
                    if saw(NANOSECONDS) { TimeUnit::Nanosecond } else { TimeUnit::Microsecond },
                    zone,
                ))
            }
            _ if self.fits & BOOL != 0 => Ok(DataType::Boolean),
            _ if saw(UNSETTLED_MARK) => {
                unsettled("nothing shows which mark is the decimal one; give --decimal . or --decimal ,")
            }
            Some(ColumnType::Float) => Ok(DataType::Float64),
            None if saw(FRACTION | LARGE) => unsettled(
                "some whole numbers are too large to stay exact beside fractions; name a type with --column-types",
            ),
            None if saw(FRACTION) => Ok(DataType::Float64),
            _ => Ok(DataType::Int64),
        }
    }
}

/// Settles the decimal mark of each column of one file, after which its evidence can be merged with other files'.
///
/// `1,234` and `1.234` can be read both ways. The other values of the column decide, or else the other columns.
pub(in crate::io) fn settle_marks(columns: &mut [Evidence], delimiter: u8, rules: &Rules) -> Vec<Mark> {
    let has_points = columns.iter().any(|column| column.proves(POINT, FRACTION_IF_POINT));
    // `1,2` is as likely a list, except in a file whose delimiter was chosen to make room for decimal commas.
    let may_have_commas = delimiter == b';' || (delimiter != b',' && !has_points);
    let has_commas = may_have_commas && columns.iter().any(|column| column.proves(COMMA, FRACTION_IF_COMMA));

    let settle = |column: &mut Evidence| {
        let marked = column.seen & (FRACTION_IF_POINT | FRACTION_IF_COMMA);
        let mark = match column.fits & NUMBER {
            0 => return Mark::Point,
            POINT => Some(Mark::Point),
            COMMA => (has_commas || rules.options.decimal.is_some()).then_some(Mark::Comma),
            _ if marked == 0 => Some(Mark::Point),
            _ if has_points != has_commas => Some(if has_points { Mark::Point } else { Mark::Comma }),
            _ => (marked == FRACTION_IF_POINT && delimiter != b';').then_some(Mark::Point),
        };
        column.fits |= NUMBER;
        column.seen &= !marked;
        column.seen |= match mark {
            Some(Mark::Point) if marked & FRACTION_IF_POINT != 0 => FRACTION,
            Some(Mark::Comma) if marked & FRACTION_IF_COMMA != 0 => FRACTION,
            Some(_) => 0,
            None => UNSETTLED_MARK,
        };
        mark.unwrap_or(Mark::Point)
    };
    columns.iter_mut().map(settle).collect()
}
