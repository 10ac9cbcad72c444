//! Dates and times under a `strftime` pattern, as Python writes them in the C locale.

use std::fmt::Write;

use arrow::array::{Array, downcast_temporal_array};
use arrow::datatypes::DataType;
use chrono::format::{Item, StrftimeItems};
use chrono::{NaiveDate, NaiveDateTime, Timelike};

#[derive(Clone, Copy, Debug)]
enum Zone {
    /// Knows its abbreviations, for `%Z`.
    Named(chrono_tz::Tz),
    Offset(arrow::array::timezone::Tz),
}

#[derive(Clone, Debug)]
pub(crate) struct TimeStyle {
    zone: Option<Zone>,
    pattern: Vec<Item<'static>>,
    /// For a value with microseconds, which Python shows unasked when there is no pattern.
    finer_pattern: Vec<Item<'static>>,
}

impl TimeStyle {
    /// An empty `pattern` stands for Python's `str`.
    pub(crate) fn new(kind: &DataType, pattern: &str) -> Result<Self, String> {
        let zone_name = if let DataType::Timestamp(_, zone) = kind { zone.as_deref() } else { None };
        let zone = zone_name.map(|name| name.parse().map(Zone::Named).or_else(|_| name.parse().map(Zone::Offset)));
        let zone = zone.transpose().map_err(|error| format!("{error}"))?;
        let (whole, finer) = match kind {
            _ if !pattern.is_empty() => (pattern, pattern),
            DataType::Date32 | DataType::Date64 => ("%F", "%F"),
            DataType::Timestamp(..) => ("%F %T%:z", "%F %T.%f%:z"),
            _ => ("%T", "%T.%f"),
        };
        let compile = |pattern: &str| {
            let items = StrftimeItems::new(&for_chrono(pattern, zone_name)).parse_to_owned().ok();
            items
                .filter(|_| pattern.contains('%'))
                .ok_or("this is a date or time, which takes a pattern such as %B %-d, %Y")
        };
        Ok(Self { zone, pattern: compile(whole)?, finer_pattern: compile(finer)? })
    }

    pub(crate) fn write(&self, array: &dyn Array, row: usize, out: &mut String) -> Result<(), String> {
        let utc = value(array, row).ok_or("the date is out of range")?.and_utc();
        let pattern = if utc.nanosecond() >= 1000 { &self.finer_pattern } else { &self.pattern }.iter();
        match self.zone {
            Some(Zone::Named(zone)) => write!(out, "{}", utc.with_timezone(&zone).format_with_items(pattern)),
            Some(Zone::Offset(zone)) => write!(out, "{}", utc.with_timezone(&zone).format_with_items(pattern)),
            None => write!(out, "{}", utc.naive_utc().format_with_items(pattern)),
        }
        .map_err(|_| "the pattern cannot be applied to this value".into())
    }
}

/// A date is at midnight, and a time of day is on the first day of 1900, as in Python.
fn value(array: &dyn Array, row: usize) -> Option<NaiveDateTime> {
    let is_clock = matches!(array.data_type(), DataType::Time32(_) | DataType::Time64(_));
    downcast_temporal_array!(
        array => match is_clock {
            true => Some(NaiveDate::from_ymd_opt(1900, 1, 1)?.and_time(array.value_as_time(row)?)),
            false => array.value_as_datetime(row),
        },
        _ => None
    )
}

/// Rewrites the few directives on which chrono and Python differ.
fn for_chrono(pattern: &str, zone: Option<&str>) -> String {
    let (mut rewritten, mut rest) = (String::new(), pattern);
    while let Some((text, after)) = rest.split_once('%') {
        rewritten.push_str(text);
        let directive =
            ["%", "f", "z", ":z", "Z"].into_iter().find(|directive| after.starts_with(directive)).unwrap_or("");
        match (directive, zone) {
            ("f", _) => rewritten.push_str("%6f"),
            ("z" | ":z" | "Z", None) => {}
            ("Z", Some("+00:00")) => rewritten.push_str("UTC"),
            ("Z", Some(zone)) if zone.starts_with(['+', '-']) => rewritten.push_str("UTC%:z"),
            _ => rewritten.extend(["%", directive]),
        }
        rest = &after[directive.len()..];
    }
    rewritten + rest
}
