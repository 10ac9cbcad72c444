//! Dates and times as people write them.
//!
//! The year has four digits and comes first or last. A time of day and a UTC offset may follow.

use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, Utc};

/// What a cell says, under each order of day and month that it allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Moment {
    pub(super) day_first: Option<NaiveDate>,
    pub(super) month_first: Option<NaiveDate>,
    /// Whether it is spelled like `01/02/2024`, so that the order matters.
    pub(super) needs_order: bool,
    pub(super) time: Option<NaiveTime>,
    /// Seconds east of UTC.
    pub(super) offset: Option<i32>,
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

impl Moment {
    fn on(date: NaiveDate) -> Self {
        Self { day_first: Some(date), month_first: Some(date), needs_order: false, time: None, offset: None }
    }

    #[inline]
    pub(super) fn parse(cell: &str) -> Option<Self> {
        let mut rest = Rest(cell.as_bytes());
        let mut moment = rest.date()?;
        if !rest.0.is_empty() {
            (rest.eat(b' ') || rest.eat(b'T') || rest.eat_word(", ")).then_some(())?;
            moment.time = Some(rest.time()?);
        }
        if !rest.0.is_empty() {
            moment.offset = Some(rest.offset()?);
        }
        rest.0.is_empty().then_some(moment)
    }

    /// With no offset, the time is taken as it stands.
    #[inline]
    pub(super) fn instant(self, day_first: bool) -> Option<DateTime<Utc>> {
        let date = if day_first { self.day_first } else { self.month_first }?;
        let clock = date.and_time(self.time.unwrap_or_default()).and_utc();
        self.offset.map_or(Some(clock), |offset| clock.checked_sub_signed(TimeDelta::seconds(offset.into())))
    }
}

/// A `strftime` pattern to read text with.
#[derive(Debug)]
pub(crate) struct TimePattern(Vec<Item<'static>>);

impl TimePattern {
    pub(crate) fn new(pattern: &str) -> Option<Self> {
        // In Python, whose patterns users know, `.%f` is a decimal fraction.
        StrftimeItems::new(&pattern.replace(".%f", "%.f")).parse_to_owned().ok().map(Self)
    }

    pub(crate) fn instant(&self, text: &str) -> Option<DateTime<Utc>> {
        self.parse(text)?.instant(true)
    }

    /// A day or minute that the pattern lacks is the first.
    pub(super) fn parse(&self, cell: &str) -> Option<Moment> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, cell, self.0.iter()).ok()?;
        if parsed.month().is_some() && parsed.day().is_none() {
            parsed.set_day(1).ok()?;
        }
        let has_time = parsed.hour_mod_12().is_some();
        if has_time && parsed.minute().is_none() {
            parsed.set_minute(0).ok()?;
        }
        let time = if has_time { Some(parsed.to_naive_time().ok()?) } else { None };
        Some(Moment { time, offset: parsed.offset(), ..Moment::on(parsed.to_naive_date().ok()?) })
    }
}

struct Rest<'a>(&'a [u8]);

impl Rest<'_> {
    #[inline]
    fn date(&mut self) -> Option<Moment> {
        if let Some(year) = self.number(4, 4) {
            let separator = self.one_of(b"-/")?;
            let month = self.number(1, 2)?;
            self.one_of(&[separator])?;
            return NaiveDate::from_ymd_opt(year as i32, month, self.number(1, 2)?).map(Moment::on);
        }
        let Some(first) = self.number(1, 2) else {
            let month = self.month_name()?;
            self.one_of(b" ")?;
            let day = self.number(1, 2)?;
            self.eat(b',');
            self.one_of(b" ")?;
            return NaiveDate::from_ymd_opt(self.number(4, 4)? as i32, month, day).map(Moment::on);
        };
        let separator = self.one_of(b"/-. ")?;
        if let Some(month) = self.month_name() {
            self.one_of(&[separator])?;
            return NaiveDate::from_ymd_opt(self.number(4, 4)? as i32, month, first).map(Moment::on);
        }
        let second = self.number(1, 2).filter(|_| separator != b' ')?;
        self.one_of(&[separator])?;
        let year = self.number(4, 4)? as i32;
        let day_first = NaiveDate::from_ymd_opt(year, second, first);
        let month_first = NaiveDate::from_ymd_opt(year, first, second);
        day_first.or(month_first).map(|date| Moment { day_first, month_first, needs_order: true, ..Moment::on(date) })
    }

    #[inline]
    fn time(&mut self) -> Option<NaiveTime> {
        let mut hour = self.number(1, 2)?;
        self.one_of(b":")?;
        let minute = self.number(2, 2)?;
        let (mut second, mut nanos) = (0, 0);
        if self.eat(b':') {
            second = self.number(2, 2)?;
            if self.eat(b'.') {
                let before = self.0.len();
                nanos = self.number(1, 9)? * 10_u32.pow(9 - (before - self.0.len()) as u32);
            }
        }
        if !self.0.is_empty()
            && let Some(&(_, half)) = [(" am", 0), (" pm", 12)].iter().find(|(word, _)| self.eat_word(word))
        {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + half)?;
        }
        NaiveTime::from_hms_nano_opt(hour, minute, second, nanos)
    }

    fn offset(&mut self) -> Option<i32> {
        self.eat(b' ');
        if self.eat(b'Z') || self.eat_word("utc") {
            return Some(0);
        }
        let sign = if self.one_of(b"+-")? == b'-' { -1 } else { 1 };
        let (hours, minutes) = match self.number(4, 4) {
            Some(both) => (both / 100, both % 100),
            None => (self.number(2, 2)?, if self.eat(b':') { self.number(2, 2)? } else { 0 }),
        };
        (hours < 24 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60) as i32)
    }

    /// Takes a whole run of digits, if its length is within the bounds.
    #[inline]
    fn number(&mut self, fewest: usize, most: usize) -> Option<u32> {
        let (mut value, mut length) = (0, 0);
        while let Some(digit) = self.0.get(length).filter(|byte| byte.is_ascii_digit()) {
            if length == most {
                return None;
            }
            (value, length) = (value * 10 + u32::from(digit - b'0'), length + 1);
        }
        (length >= fewest).then(|| {
            self.0 = &self.0[length..];
            value
        })
    }

    fn month_name(&mut self) -> Option<u32> {
        (1..).zip(MONTHS).find(|(_, name)| self.eat_word(name) || self.eat_word(&name[..3])).map(|(month, _)| month)
    }

    #[inline]
    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| bytes.iter().any(|byte| byte == *first))?;
        self.0 = rest;
        Some(first)
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        self.one_of(&[byte]).is_some()
    }

    fn eat_word(&mut self, word: &str) -> bool {
        let split =
            self.0.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word.as_bytes()));
        split.map(|(_, rest)| self.0 = rest).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_spellings_give_the_same_moment() {
        let expected = (NaiveDate::from_ymd_opt(2024, 1, 31), NaiveTime::from_hms_opt(16, 5, 0));
        for cell in [
            "2024-01-31 16:05:00",
            "2024-01-31T16:05",
            "2024/1/31 16:05:00.000",
            "31/01/2024 16:05",
            "31.1.2024 16:05",
            "1/31/2024, 4:05:00 PM",
            "31 Jan 2024 16:05",
            "31-JAN-2024 16:05",
            "January 31, 2024 4:05 pm",
        ] {
            let moment = Moment::parse(cell).expect(cell);
            assert_eq!((moment.day_first.or(moment.month_first), moment.time), expected, "{cell}");
        }
    }

    #[test]
    fn offsets_are_read_in_each_spelling() {
        for (suffix, offset) in [("Z", 0), (" UTC", 0), ("+05:30", 19_800), ("-0400", -14_400), (" +01", 3600)] {
            assert_eq!(Moment::parse(&format!("2024-01-31T10:00:00{suffix}")).unwrap().offset, Some(offset));
        }
    }

    #[test]
    fn what_only_resembles_a_date_is_not_one() {
        for cell in [
            "2024-02-30",
            "2024.1.5",
            "1/2/24",
            "13/13/2024",
            "2024-01-31 25:00",
            "2024-01-31x",
            "555-12-3456",
            "1 2 2024",
        ] {
            assert_eq!(Moment::parse(cell), None, "{cell}");
        }
    }
}
