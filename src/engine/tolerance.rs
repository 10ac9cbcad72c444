//! Decides when failed rows mean a failed job. Rows are judged in input order, so the verdict is the same on
//! every run.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// With no limit set, this many failures in a row stop the job: the input or the settings are wrong.
const LONGEST_STREAK: u64 = 1000;
/// In an input of unknown length, a share is first judged after this many rows.
const FAIR_SAMPLE: u64 = 1000;

/// How many failed rows a job may have. Written `10` or `2.5%`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MaxErrors {
    /// At most this many.
    Rows(u64),
    /// At most this share of the rows, from 0 to 100.
    Percent(f64),
}

impl FromStr for MaxErrors {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let limit = match text.trim().strip_suffix('%') {
            Some(share) => share.trim().parse().ok().filter(|share| (0.0..=100.0).contains(share)).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Rows),
        };
        limit.ok_or_else(|| "give a number of rows, such as 10, or a share of them, such as 2.5%".into())
    }
}

impl fmt::Display for MaxErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rows(rows) => write!(f, "{rows}"),
            Self::Percent(share) => write!(f, "{share}%"),
        }
    }
}

pub(crate) struct Tolerance {
    limit: Option<MaxErrors>,
    /// An upper bound on the rows of the job, if one is known.
    most_rows: Option<u64>,
    rows: u64,
    failed: u64,
    streak: u64,
    last_reason: String,
}

impl Tolerance {
    pub(crate) fn new(limit: Option<MaxErrors>, most_rows: Option<u64>) -> Self {
        Self { limit, most_rows, rows: 0, failed: 0, streak: 0, last_reason: String::new() }
    }

    /// Counts the next row, with its reason if it failed.
    pub(crate) fn count(&mut self, failure: Option<&str>) -> Result<()> {
        self.rows += 1;
        let Some(reason) = failure else {
            self.streak = 0;
            return Ok(());
        };
        self.failed += 1;
        self.streak += 1;
        reason.clone_into(&mut self.last_reason);
        self.judge(self.most_rows.unwrap_or(FAIR_SAMPLE).max(self.rows))
    }

    /// The verdict at the end, when the number of rows is certain.
    pub(crate) fn finish(&self) -> Result<()> {
        self.judge(self.rows)
    }

    fn judge(&self, total: u64) -> Result<()> {
        let Self { rows, failed, last_reason, .. } = self;
        let exceeded = match self.limit {
            Some(MaxErrors::Rows(most)) => *failed > most,
            Some(MaxErrors::Percent(share)) => *failed as f64 * 100.0 > share * total as f64,
            None => self.streak >= LONGEST_STREAK,
        };
        if !exceeded {
            return Ok(());
        }
        Err(Error::TooManyFailures(match self.limit {
            Some(limit) => format!(
                "{failed} of the first {rows} rows failed, which is more than --max-errors {limit} allows. \
                 The last reason: {last_reason}"
            ),
            None => format!(
                "{LONGEST_STREAK} rows in a row failed, so the job stopped at row {rows}; --max-errors 100% lets it \
                 go on. The last reason: {last_reason}"
            ),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The row, from 1, at which the job stops; `rows + 1` if it is refused at the end.
    fn stops_at(limit: Option<&str>, most_rows: Option<u64>, rows: u64, fails: impl Fn(u64) -> bool) -> Option<u64> {
        let mut tolerance = Tolerance::new(limit.map(|text| text.parse().unwrap()), most_rows);
        let early = (1..=rows).find(|&row| tolerance.count(fails(row).then_some("bad")).is_err());
        early.or_else(|| tolerance.finish().is_err().then_some(rows + 1))
    }

    #[test]
    fn a_count_allows_exactly_that_many() {
        assert_eq!(stops_at(Some("2"), None, 20, |row| row % 10 == 0), None);
        assert_eq!(stops_at(Some("2"), None, 99, |row| row % 10 == 0), Some(30));
        assert_eq!(stops_at(Some("0"), None, 99, |row| row == 7), Some(7));
    }

    #[test]
    fn a_share_of_a_known_total_forgives_a_bad_start() {
        assert_eq!(stops_at(Some("10%"), Some(50_000), 50_000, |row| row <= 5000), None);
        assert_eq!(stops_at(Some("10%"), Some(50_000), 50_000, |row| row <= 5001), Some(5001));
    }

    #[test]
    fn a_share_of_an_unknown_total_is_judged_on_a_sample_and_at_the_end() {
        assert_eq!(stops_at(Some("10%"), None, 50_000, |_| true), Some(101));
        assert_eq!(stops_at(Some("10%"), None, 20, |row| row <= 3), Some(21));
        assert_eq!(stops_at(Some("10%"), None, 20, |row| row <= 2), None);
    }

    #[test]
    fn with_no_limit_only_a_streak_of_a_thousand_stops_the_job() {
        assert_eq!(stops_at(None, None, 9000, |row| row % 1000 != 0), None);
        assert_eq!(stops_at(None, None, 9000, |row| row > 5), Some(1005));
        assert_eq!(stops_at(Some("100%"), None, 9000, |_| true), None);
    }

    #[test]
    fn nonsense_is_not_a_limit() {
        for text in ["", "-1", "1.5", "101%", "NaN%", "ten"] {
            assert!(text.parse::<MaxErrors>().is_err(), "{text}");
        }
    }
}
