//! Periods as pandas writes them, and the bins that they cut time into.

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::{DateTime, Datelike, Days, FixedOffset, NaiveDate, TimeZone, Weekday};

use crate::{Error, Result};

const SECOND: i64 = 1_000_000_000;
pub(in crate::dataset) const DAY: i64 = 86_400 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Period {
    /// Nanoseconds, counted from the first row's midnight.
    Fixed(i64),
    /// Days of the local calendar.
    Days(i64),
    /// Weeks that end on a weekday, and are labelled with it.
    Weeks(i64, Weekday),
    /// `count` months, quarters or years of `length` months, labelled with their first or their last day.
    Months { count: i64, length: i64, by_end: bool },
}

impl Period {
    pub(super) fn parse(text: &str) -> Result<Self> {
        Self::calendar(text.trim()).or_else(|| nanoseconds(text).map(Self::Fixed)).ok_or_else(|| {
            Error::Invalid(format!(
                "{text:?} is not a period. Write such as 30s, 90min, 1h, 1D, 1W, 1MS (months by their start), \
                 1ME (by their end), 1QS or 1YS."
            ))
        })
    }

    fn calendar(text: &str) -> Option<Self> {
        let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let count = if count.is_empty() { 1 } else { count.parse::<u32>().ok().filter(|&count| count > 0)?.into() };
        let months = |length, by_end| Some(Self::Months { count, length, by_end });
        match unit.trim_start() {
            "D" | "d" | "day" | "days" => Some(Self::Days(count)),
            "W" | "w" | "week" | "weeks" => Some(Self::Weeks(count, Weekday::Sun)),
            "MS" | "mo" | "month" | "months" => months(1, false),
            "ME" | "M" => months(1, true),
            "QS" => months(3, false),
            "QE" | "Q" => months(3, true),
            "YS" | "year" | "years" => months(12, false),
            "YE" | "Y" => months(12, true),
            unit => Some(Self::Weeks(count, unit.strip_prefix("W-")?.parse().ok()?)),
        }
    }

    /// Whether the bins are the same whichever row is taken for the first.
    pub(super) fn is_anchored(self, times: &DataType) -> bool {
        match self {
            Self::Fixed(length) => DAY % length == 0 && matches!(Zone::of(times), Ok(Zone::Offset(_))),
            Self::Days(count) | Self::Weeks(count, _) | Self::Months { count, .. } => count == 1,
        }
    }

    /// Refuses a period whose bins would begin between two times that the column can hold.
    pub(super) fn check(self, times: &DataType) -> Result<()> {
        match self {
            Self::Fixed(length) if length % tick(times) != 0 => {
                Err(Error::Invalid(format!("the period is finer than {times}. Cast the column to a finer unit.")))
            }
            _ => Ok(()),
        }
    }
}

/// The length of a period that always has the same, such as `90min`, `1.5h` or `1h30min`.
pub(super) fn nanoseconds(text: &str) -> Option<i64> {
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut total) = (text.trim(), 0_i64);
    while !rest.is_empty() {
        let (count, after) = rest.split_at(rest.find(|c| !is_number(c))?);
        let (unit, after) = after.split_at(after.find(is_number).unwrap_or(after.len()));
        let unit = match unit.trim() {
            "ns" | "N" => 1,
            "us" | "U" => 1_000,
            "ms" | "L" => 1_000_000,
            "s" | "S" | "sec" | "second" | "seconds" => SECOND,
            "min" | "T" | "minute" | "minutes" => 60 * SECOND,
            "h" | "H" | "hour" | "hours" => 3600 * SECOND,
            "D" | "d" | "day" | "days" => DAY,
            "W" | "w" | "week" | "weeks" => 7 * DAY,
            _ => return None,
        };
        let count: f64 = if count.is_empty() { 1.0 } else { count.parse().ok()? };
        let whole = (count as i64).checked_mul(unit)?;
        total = total.checked_add(whole)?.checked_add((count.fract() * unit as f64).round() as i64)?;
        rest = after;
    }
    (total > 0).then_some(total)
}

/// The nanoseconds in one unit of a timestamp type.
pub(in crate::dataset) fn tick(times: &DataType) -> i64 {
    match times {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
        DataType::Timestamp(TimeUnit::Millisecond, _) => 1_000_000,
        _ => SECOND,
    }
}

/// Times or dates as counts of the unit of `times`, their timestamp type.
pub(in crate::dataset) fn ticks(column: &dyn Array, times: &DataType) -> Result<Int64Array> {
    Ok(cast(&cast(column, times)?, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// The reverse.
pub(super) fn timestamps(ticks: Int64Array, times: &DataType) -> Result<ArrayRef> {
    Ok(arrow::array::make_array(ticks.into_data().into_builder().data_type(times.clone()).build()?))
}

/// How far a column's clocks are from UTC.
enum Zone {
    /// Always this many seconds ahead, so that every day has 24 hours.
    Offset(i64),
    Named(Tz),
}

impl Zone {
    fn of(times: &DataType) -> Result<Self> {
        Ok(match times {
            DataType::Timestamp(_, Some(name)) if &**name != "UTC" => match name.parse::<FixedOffset>() {
                Ok(offset) => Self::Offset(offset.local_minus_utc().into()),
                Err(_) => Self::Named(name.parse()?),
            },
            _ => Self::Offset(0),
        })
    }
}

/// The bins of a period, numbered from the one that holds the first time. Times are in ticks of their type.
pub(super) struct Bins {
    period: Period,
    zone: Zone,
    tick: i64,
    /// The ticks of a fixed period.
    step: i64,
    /// Where bin 0 is labelled: a time, a day since 1970 or a month since the year 0, as the period counts.
    origin: i64,
}

impl Bins {
    pub(super) fn new(period: Period, times: &DataType, first: i64) -> Result<Self> {
        let mut bins = Self { period, zone: Zone::of(times)?, tick: tick(times), step: 0, origin: 0 };
        let date = bins.date(first).ok_or_else(out_of_range)?;
        // Days that are all of one length need no calendar.
        if let (Period::Days(count), Zone::Offset(_)) = (period, &bins.zone) {
            bins.period = count.checked_mul(DAY).map_or(period, Period::Fixed);
        }
        if let Period::Fixed(length) = bins.period {
            bins.step = length / bins.tick;
        }
        bins.origin = match bins.period {
            Period::Fixed(_) => bins.midnight(date).ok_or_else(out_of_range)?,
            Period::Days(_) => day(date),
            Period::Weeks(_, last) => day(date) + i64::from(last.days_since(date.weekday())),
            Period::Months { length, by_end, .. } => {
                month(date) - month(date).rem_euclid(length) + if by_end { length - 1 } else { 0 }
            }
        };
        Ok(bins)
    }

    #[inline]
    pub(super) fn index(&self, time: i64) -> Result<i64> {
        let day = || self.day(time).ok_or_else(out_of_range);
        let (place, step, by_end) = match self.period {
            Period::Fixed(_) => (time, self.step, false),
            Period::Days(count) => (day()?, count, false),
            Period::Weeks(count, _) => (day()?, 7 * count, true),
            Period::Months { count, length, by_end } => {
                (month(self.date(time).ok_or_else(out_of_range)?), count * length, by_end)
            }
        };
        let distance = place.checked_sub(self.origin).ok_or_else(out_of_range)?;
        Ok((distance + if by_end { step - 1 } else { 0 }).div_euclid(step))
    }

    /// The [`index`](Self::index) of each time.
    pub(super) fn indices(&self, times: &Int64Array) -> Result<Int64Array> {
        match self.period {
            Period::Fixed(_) => Ok(times.unary(|time| time.saturating_sub(self.origin).div_euclid(self.step))),
            _ => times.try_unary(|time| self.index(time)),
        }
    }

    pub(super) fn label(&self, index: i64) -> Result<i64> {
        let after = |step: i64| index.checked_mul(step)?.checked_add(self.origin);
        let on_day = |step| self.midnight(NaiveDate::from_epoch_days(after(step)?.try_into().ok()?)?);
        let label = match self.period {
            Period::Fixed(_) => after(self.step),
            Period::Days(count) => on_day(count),
            Period::Weeks(count, _) => on_day(7 * count),
            Period::Months { count, length, by_end } => after(count * length).and_then(|month| {
                let month = month + i64::from(by_end);
                let year = month.div_euclid(12).try_into().ok()?;
                let first = NaiveDate::from_ymd_opt(year, month.rem_euclid(12) as u32 + 1, 1)?;
                self.midnight(first.checked_sub_days(Days::new(by_end.into()))?)
            }),
        };
        label.ok_or_else(out_of_range)
    }

    /// The local day, counted from 1970.
    fn day(&self, time: i64) -> Option<i64> {
        let seconds = time.div_euclid(SECOND / self.tick);
        match &self.zone {
            Zone::Offset(offset) => Some(seconds.checked_add(*offset)?.div_euclid(DAY / SECOND)),
            Zone::Named(zone) => Some(day(DateTime::from_timestamp(seconds, 0)?.with_timezone(zone).date_naive())),
        }
    }

    fn date(&self, time: i64) -> Option<NaiveDate> {
        NaiveDate::from_epoch_days(self.day(time)?.try_into().ok()?)
    }

    /// The first instant of a day, which is not midnight where the clocks skip it.
    fn midnight(&self, date: NaiveDate) -> Option<i64> {
        let seconds = match &self.zone {
            Zone::Offset(offset) => day(date) * (DAY / SECOND) - offset,
            Zone::Named(zone) => (0..24)
                .find_map(|hour| zone.from_local_datetime(&date.and_hms_opt(hour, 0, 0)?).earliest())?
                .timestamp(),
        };
        seconds.checked_mul(SECOND / self.tick)
    }
}

fn day(date: NaiveDate) -> i64 {
    date.to_epoch_days().into()
}

fn month(date: NaiveDate) -> i64 {
    i64::from(date.year()) * 12 + i64::from(date.month0())
}

fn out_of_range() -> Error {
    Error::Invalid("a time lies beyond the years that its column can hold. Filter such rows out.".into())
}
