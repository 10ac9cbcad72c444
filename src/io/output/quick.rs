//! Spells the commonest values straight into a buffer, exactly as Arrow's formatters would.
//!
//! Those go through `fmt` for each cell, which is most of the time that writing text takes. Any other type, and any
//! value that they spell in a way of their own, such as `1e20` or the year 10000, is left to them.

use arrow::array::{Array, AsArray, BooleanArray, LargeStringArray, StringArray, StringViewArray};
use arrow::datatypes::{DataType, Date32Type, Float32Type, Float64Type, Int32Type, Int64Type, TimeUnit};
use arrow::datatypes::{
    TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType, TimestampSecondType,
};
use chrono::{Datelike, NaiveDate};
use serde::Serialize;

const DAY_SECONDS: i64 = 86_400;
const SECOND_NANOS: i64 = 1_000_000_000;

/// A column of text, however its cells are laid out.
#[derive(Clone, Copy)]
pub(in crate::io) enum Texts<'a> {
    Small(&'a StringArray),
    Large(&'a LargeStringArray),
    Views(&'a StringViewArray),
}

impl<'a> Texts<'a> {
    pub(in crate::io) fn of(array: &'a dyn Array) -> Option<Self> {
        let plain = array.as_string_opt().map(Self::Small).or(array.as_string_opt().map(Self::Large));
        plain.or(array.as_string_view_opt().map(Self::Views))
    }

    #[inline]
    pub(in crate::io) fn value(self, row: usize) -> &'a str {
        match self {
            Self::Small(array) => array.value(row),
            Self::Large(array) => array.value(row),
            Self::Views(array) => array.value(row),
        }
    }

    /// False if no cell has a byte that `is_special`. One look at all of them is far quicker than a look at each.
    #[inline]
    pub(in crate::io) fn may_hold(self, is_special: impl Fn(u8) -> bool + Copy) -> bool {
        let all = match self {
            Self::Small(array) => {
                &array.value_data()[array.offsets()[0] as usize..array.offsets()[array.len()] as usize]
            }
            Self::Large(array) => {
                &array.value_data()[array.offsets()[0] as usize..array.offsets()[array.len()] as usize]
            }
            Self::Views(_) => return true,
        };
        all.chunks(1 << 10).any(|bytes| holds(bytes, is_special))
    }
}

/// It has no early exit, so that it is compiled to vector instructions.
#[inline]
pub(in crate::io) fn holds(bytes: &[u8], is_special: impl Fn(u8) -> bool) -> bool {
    bytes.iter().fold(false, |found, &byte| found | is_special(byte))
}

/// A column of numbers, booleans or times.
#[derive(Clone, Copy)]
pub(in crate::io) enum Quick<'a> {
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    Float32(&'a [f32]),
    Float64(&'a [f64]),
    Bool(&'a BooleanArray),
    Days(&'a [i32]),
    Times { ticks: &'a [i64], unit: TimeUnit, is_utc: bool },
}

impl<'a> Quick<'a> {
    pub(in crate::io) fn of(array: &'a dyn Array) -> Option<Self> {
        Some(match array.data_type() {
            DataType::Int32 => Self::Int32(array.as_primitive::<Int32Type>().values()),
            DataType::Int64 => Self::Int64(array.as_primitive::<Int64Type>().values()),
            DataType::Float32 => Self::Float32(array.as_primitive::<Float32Type>().values()),
            DataType::Float64 => Self::Float64(array.as_primitive::<Float64Type>().values()),
            DataType::Boolean => Self::Bool(array.as_boolean()),
            DataType::Date32 => Self::Days(array.as_primitive::<Date32Type>().values()),
            DataType::Timestamp(unit, zone) if matches!(zone.as_deref(), None | Some("UTC" | "+00:00")) => {
                let ticks = match unit {
                    TimeUnit::Second => array.as_primitive::<TimestampSecondType>().values(),
                    TimeUnit::Millisecond => array.as_primitive::<TimestampMillisecondType>().values(),
                    TimeUnit::Microsecond => array.as_primitive::<TimestampMicrosecondType>().values(),
                    TimeUnit::Nanosecond => array.as_primitive::<TimestampNanosecondType>().values(),
                };
                Self::Times { ticks, unit: *unit, is_utc: zone.is_some() }
            }
            _ => return None,
        })
    }

    /// Appends a cell that is not null, with `separator` between a date and its time. It gives `None`, and appends
    /// nothing, for a value that is not ordinary.
    #[inline]
    pub(in crate::io) fn append(self, row: usize, separator: u8, out: &mut Vec<u8>) -> Option<()> {
        let has_no_exponent = |value: f64| value == 0.0 || (1e-4..1e9).contains(&value.abs());
        match self {
            Self::Int32(values) => number(values[row], out),
            Self::Int64(values) => number(values[row], out),
            Self::Float32(values) => has_no_exponent(values[row].into()).then(|| number(values[row], out))?,
            Self::Float64(values) => has_no_exponent(values[row]).then(|| number(values[row], out))?,
            Self::Bool(values) => number(values.value(row), out),
            Self::Days(days) => date(days[row], out),
            Self::Times { ticks, unit, is_utc } => {
                // Each arm divides by a constant, which costs a multiplication.
                let split =
                    |rate: i64| (ticks[row].div_euclid(rate), ticks[row].rem_euclid(rate) * (SECOND_NANOS / rate));
                let (seconds, nanos) = match unit {
                    TimeUnit::Second => split(1),
                    TimeUnit::Millisecond => split(1000),
                    TimeUnit::Microsecond => split(1_000_000),
                    TimeUnit::Nanosecond => split(SECOND_NANOS),
                };
                date(seconds.div_euclid(DAY_SECONDS).try_into().ok()?, out)?;
                time(separator, seconds.rem_euclid(DAY_SECONDS) as u32, nanos as u32, out);
                out.extend(is_utc.then_some(b'Z'));
                Some(())
            }
        }
    }
}

#[inline]
fn number(value: impl Serialize, out: &mut Vec<u8>) -> Option<()> {
    serde_json::to_writer(out, &value).ok()
}

#[inline]
fn digits<const N: usize>(value: u32) -> [u8; N] {
    std::array::from_fn(|place| b'0' + (value / 10_u32.pow((N - 1 - place) as u32) % 10) as u8)
}

#[inline]
fn date(days: i32, out: &mut Vec<u8>) -> Option<()> {
    let date = NaiveDate::from_epoch_days(days).filter(|date| (0..=9999).contains(&date.year()))?;
    let ([a, b, c, d], [e, f], [g, h]) = (digits(date.year() as u32), digits(date.month()), digits(date.day()));
    out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
    Some(())
}

/// A fraction has three, six or nine digits.
#[inline]
fn time(separator: u8, seconds: u32, nanos: u32, out: &mut Vec<u8>) {
    let [[a, b], [c, d], [e, f]] = [digits(seconds / 3600), digits(seconds / 60 % 60), digits(seconds % 60)];
    out.extend_from_slice(&[separator, a, b, b':', c, d, b':', e, f]);
    if nanos > 0 {
        let unneeded = 3 * (usize::from(nanos.is_multiple_of(1000)) + usize::from(nanos.is_multiple_of(1_000_000)));
        out.push(b'.');
        out.extend_from_slice(&digits::<9>(nanos)[..9 - unneeded]);
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, Int64Array};
    use arrow::compute::cast;
    use arrow::util::display::array_value_to_string;
    use rand::prelude::*;

    use super::*;
    use crate::io::testing::array;

    #[test]
    fn values_are_spelled_as_arrow_spells_them() {
        let mut random = StdRng::seed_from_u64(8);
        let mut whole = || {
            let round = 1000_i64.pow(random.random_range(0..3));
            (random.random::<i64>() >> random.random_range(0..64)) / round * round
        };
        let wholes = array(Int64Array::from_iter_values((0..2000).map(|_| whole())));
        let floats = (0..2000).map(|n| whole() as f64 / 10_f64.powi(n % 20)).chain([-0.0, 1e-4, 1e9, f64::NAN]);
        let floats = array(Float64Array::from_iter_values(floats));
        let narrow = cast(&wholes, &DataType::Int32).unwrap();
        let mut columns = vec![cast(&floats, &DataType::Float32).unwrap(), cast(&narrow, &DataType::Date32).unwrap()];
        for unit in [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond] {
            for zone in [None, Some("UTC".into())] {
                columns.push(cast(&wholes, &DataType::Timestamp(unit, zone)).unwrap());
            }
        }
        for column in columns.into_iter().chain([wholes, floats, narrow]) {
            let (quick, mut taken) = (Quick::of(&column).unwrap(), 0);
            for row in (0..column.len()).filter(|&row| column.is_valid(row)) {
                let mut text = Vec::new();
                let expected =
                    quick.append(row, b'T', &mut text).map(|()| array_value_to_string(&column, row).unwrap());
                taken += usize::from(expected.is_some());
                assert_eq!(String::from_utf8(text).unwrap(), expected.unwrap_or_default());
            }
            assert!(taken > 500, "{taken} of {}", column.data_type());
        }
    }
}
