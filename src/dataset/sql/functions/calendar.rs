//! The parts of dates and times, and the distance between two. A time with a zone is taken in that zone.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::{DatePart, date_part};
use arrow::datatypes::{DataType, FieldRef, Float64Type, Int64Type, TimeUnit};
use datafusion::common::{exec_datafusion_err, plan_err};
use datafusion::error::Result;

use super::{Function, convert};
use crate::io::TextReason;

pub(super) const MICROSECONDS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

pub(super) fn functions() -> Vec<Function> {
    let whole = |fields: &[FieldRef]| check_time(&fields[0]).map(|()| DataType::Int64);
    let of_part = |name, run| Function::new(name, 1, whole, run);
    vec![
        of_part("year", |times| quick_part(&times[0], DatePart::Year, |(year, _, _)| year)),
        of_part("month", |times| quick_part(&times[0], DatePart::Month, |(_, month, _)| month)),
        of_part("day", |times| quick_part(&times[0], DatePart::Day, |(_, _, day)| day)),
        of_part("quarter", |times| part(&times[0], DatePart::Quarter)),
        of_part("week", |times| part(&times[0], DatePart::WeekISO)),
        of_part("isoyear", |times| part(&times[0], DatePart::YearISO)),
        of_part("dayofyear", |times| part(&times[0], DatePart::DayOfYear)),
        of_part("dayofweek", |times| part(&times[0], DatePart::DayOfWeekSunday0)),
        of_part("isodow", |times| {
            let days = part(&times[0], DatePart::DayOfWeekMonday0)?;
            Ok(Arc::new(days.as_primitive::<Int64Type>().unary::<_, Int64Type>(|day| day + 1)))
        }),
        of_part("hour", |times| part(&times[0], DatePart::Hour)),
        of_part("minute", |times| part(&times[0], DatePart::Minute)),
        of_part("second", |times| part(&times[0], DatePart::Second)),
        Function::new("epoch", 1, |fields| check_time(&fields[0]).map(|()| DataType::Float64), epoch),
        Function::new(
            "date_diff",
            3,
            |fields| fields[1..].iter().try_for_each(check_time).map(|()| DataType::Int64),
            date_diff,
        ),
    ]
}

/// Text will do if it is a date, but not a column that the reader could not take for dates.
pub(super) fn check_time(field: &FieldRef) -> Result<()> {
    let (name, kind) = (field.name(), field.data_type());
    match TextReason::of(field) {
        Some(TextReason::Unsettled(why)) => plan_err!("column {name:?} is text: {why}"),
        Some(TextReason::Misfit(why)) => {
            plan_err!("column {name:?} is text: {why}. Correct the cell, or give --date-format or --null-values.")
        }
        _ if kind.is_temporal() || kind.is_string() || kind.is_null() => Ok(()),
        _ => plan_err!("{name} is {kind}, not a date or time. to_timestamp(…) takes seconds since 1970."),
    }
}

pub(super) fn as_times(values: &ArrayRef) -> Result<ArrayRef> {
    if values.data_type().is_temporal() { Ok(Arc::clone(values)) } else { convert(values, &MICROSECONDS) }
}

fn part(times: &ArrayRef, part: DatePart) -> Result<ArrayRef> {
    convert(&date_part(&as_times(times)?, part)?, &DataType::Int64)
}

/// Arrow's kernel builds a whole date and time for each value, which takes five times as long.
fn quick_part(times: &ArrayRef, which: DatePart, pick: impl Fn((i64, i64, i64)) -> i64) -> Result<ArrayRef> {
    fn each<const PER_DAY: i64>(times: &ArrayRef, pick: impl Fn((i64, i64, i64)) -> i64) -> Result<ArrayRef> {
        let ticks = convert(times, &DataType::Int64)?;
        let parts = ticks.as_primitive::<Int64Type>().unary::<_, Int64Type>(|it| pick(civil(it.div_euclid(PER_DAY))));
        Ok(Arc::new(parts))
    }
    match times.data_type() {
        DataType::Date32 => each::<1>(times, pick),
        DataType::Timestamp(TimeUnit::Millisecond, None) => each::<86_400_000>(times, pick),
        DataType::Timestamp(TimeUnit::Microsecond, None) => each::<86_400_000_000>(times, pick),
        DataType::Timestamp(TimeUnit::Nanosecond, None) => each::<86_400_000_000_000>(times, pick),
        _ => part(times, which),
    }
}

/// The year, month and day of a count of days since 1970, by Neri and Schneider's method. Its years start in March,
/// so that the leap day comes last.
#[inline]
fn civil(days: i64) -> (i64, i64, i64) {
    /// Cycles of 400 years that are added to keep everything positive.
    const CYCLES: i64 = 1 << 20;
    let quarters = 4 * (days + 719_468 + 146_097 * CYCLES) as u64 + 3;
    let (century, of_century) = (quarters / 146_097, (quarters % 146_097) as u32 | 3);
    let (year, day) = (of_century / 1461, of_century % 1461 / 4);
    let (month_and_day, next_year) = (2141 * day + 197_913, i64::from(day >= 306));
    (
        100 * century as i64 + i64::from(year) - 400 * CYCLES + next_year,
        i64::from(month_and_day >> 16) - 12 * next_year,
        i64::from((month_and_day & 0xffff) / 2141 + 1),
    )
}

/// Microseconds since 1970, or the length of a duration.
fn microseconds(times: &ArrayRef) -> Result<Int64Array> {
    let kind = match times.data_type() {
        DataType::Duration(_) => DataType::Duration(TimeUnit::Microsecond),
        _ => MICROSECONDS,
    };
    Ok(convert(&convert(times, &kind)?, &DataType::Int64)?.as_primitive().clone())
}

fn epoch(times: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(Arc::new(microseconds(&times[0])?.unary::<_, Float64Type>(|micros| micros as f64 / 1e6)))
}

/// How many starts of a unit lie between two times. Weeks are whole runs of seven days.
fn date_diff(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    const DAY: i64 = 86_400_000_000;
    let clock = |times: &ArrayRef| match times.data_type() {
        // Written out and read back, a time is what the clock showed in its zone.
        DataType::Timestamp(_, Some(_)) => microseconds(&super::text::format_times(times, |_| Some("%F %T.%f"))?),
        _ => microseconds(times),
    };
    let units = convert(&arguments[0], &DataType::Utf8)?;
    let instants = [microseconds(&arguments[1])?, microseconds(&arguments[2])?];
    let clocks = [clock(&arguments[1])?, clock(&arguments[2])?];
    let distances = units.as_string::<i32>().iter().zip(instants[0].iter().zip(&instants[1])).enumerate();
    let distances = distances.map(|(row, (unit, (start, end)))| {
        let (Some(unit), Some(start), Some(end)) = (unit, start, end) else { return Ok(None) };
        let [first_day, last_day] = clocks.each_ref().map(|clock| clock.value(row).div_euclid(DAY));
        let months = |day, length: i64| {
            let (year, month, _) = civil(day);
            (12 * year + month - 1).div_euclid(length)
        };
        let ticks = |length: i64| end.div_euclid(length) - start.div_euclid(length);
        Ok(Some(match unit.to_ascii_lowercase().trim_end_matches('s') {
            "year" => months(last_day, 12) - months(first_day, 12),
            "quarter" => months(last_day, 3) - months(first_day, 3),
            "month" => months(last_day, 1) - months(first_day, 1),
            "week" => (last_day - first_day) / 7,
            "day" => last_day - first_day,
            "hour" => ticks(3_600_000_000),
            "minute" => ticks(60_000_000),
            "second" => ticks(1_000_000),
            "millisecond" => ticks(1000),
            _ => Err(exec_datafusion_err!(
                "date_diff has no unit {unit:?}; choose year, quarter, month, week, day, hour, minute, second or \
                 millisecond"
            ))?,
        }))
    });
    Ok(Arc::new(distances.collect::<Result<Int64Array>>()?))
}

#[cfg(test)]
mod tests {
    use chrono::{Datelike, NaiveDate};

    use super::*;

    #[test]
    fn days_have_the_dates_that_chrono_gives_them() {
        for days in (-150_000..150_000).chain((-90_000_000..90_000_000).step_by(9973)) {
            let date = NaiveDate::from_epoch_days(days).unwrap();
            assert_eq!(civil(days.into()), (date.year().into(), date.month().into(), date.day().into()), "{date}");
        }
    }
}
