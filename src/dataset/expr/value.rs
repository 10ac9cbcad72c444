//! A constant, in a form that JSON can carry.

use std::fmt;

use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::IntervalMonthDayNano;
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, TimeDelta, Utc};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err};
use serde::{Deserialize, Serialize};

/// A constant: null, a boolean, a number, text, a date, a time or a duration. Each converts from its Rust type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Value(Option<Kind>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    /// One that JSON has no number for.
    Float(String),
    /// In ISO 8601, with or without an offset.
    Timestamp(String),
    Date(String),
    /// In nanoseconds.
    Duration(i64),
    #[serde(untagged)]
    Boolean(bool),
    #[serde(untagged)]
    Integer(i64),
    #[serde(untagged)]
    Unsigned(u64),
    #[serde(untagged)]
    Finite(f64),
    #[serde(untagged)]
    Text(String),
}

impl Value {
    /// No value.
    pub const NULL: Self = Self(None);

    pub(in crate::dataset) fn scalar(&self) -> Result<ScalarValue> {
        let Some(kind) = &self.0 else { return Ok(ScalarValue::Null) };
        let not_a = |what| plan_datafusion_err!("{self} is not a {what}");
        Ok(match kind {
            Kind::Float(text) => text.parse::<f64>().map_err(|_| not_a("number"))?.into(),
            Kind::Timestamp(text) => parse_time(text)?,
            Kind::Date(text) => {
                let date: NaiveDate = text.parse().map_err(|_| not_a("date"))?;
                ScalarValue::Date32(Some(date.to_epoch_days()))
            }
            Kind::Duration(nanos) => ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano::new(0, 0, *nanos))),
            Kind::Boolean(value) => (*value).into(),
            Kind::Integer(value) => (*value).into(),
            Kind::Unsigned(value) => (*value).into(),
            Kind::Finite(value) => (*value).into(),
            Kind::Text(text) => text.as_str().into(),
        })
    }
}

/// An instant if the text has an offset, and otherwise a time on the clock of whatever it is compared with.
pub(super) fn parse_time(text: &str) -> Result<ScalarValue> {
    let time = string_to_datetime(&Utc, text)?;
    let has_offset = text.get(10..).is_some_and(|clock| clock.contains(['+', '-', 'Z']));
    Ok(time_scalar(time, has_offset.then_some("UTC")))
}

/// Microseconds reach every year that a table may hold, where nanoseconds do not.
pub(super) fn time_scalar(time: DateTime<Utc>, zone: Option<&str>) -> ScalarValue {
    match time.timestamp_nanos_opt().filter(|nanos| nanos % 1000 != 0) {
        Some(nanos) => ScalarValue::TimestampNanosecond(Some(nanos), zone.map(Into::into)),
        None => ScalarValue::TimestampMicrosecond(Some(time.timestamp_micros()), zone.map(Into::into)),
    }
}

macro_rules! conversions {
    ($($type:ty: $convert:expr),* $(,)?) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self(Some($convert(value)))
            }
        }
    )*};
}

conversions!(
    bool: Kind::Boolean,
    i32: |value: i32| Kind::Integer(value.into()),
    i64: Kind::Integer,
    u64: |value: u64| i64::try_from(value).map_or(Kind::Unsigned(value), Kind::Integer),
    f64: |value: f64| if value.is_finite() { Kind::Finite(value) } else { Kind::Float(value.to_string()) },
    &str: |text: &str| Kind::Text(text.into()),
    String: Kind::Text,
    NaiveDate: |date: NaiveDate| Kind::Date(date.to_string()),
    NaiveDateTime: |time: NaiveDateTime| Kind::Timestamp(time.to_string()),
    DateTime<FixedOffset>: |time: DateTime<FixedOffset>| Kind::Timestamp(time.to_rfc3339()),
);

impl TryFrom<TimeDelta> for Value {
    type Error = crate::Error;

    fn try_from(duration: TimeDelta) -> crate::Result<Self> {
        let too_long = || crate::Error::Invalid(format!("a duration is at most 292 years, not {duration}"));
        Ok(Self(Some(Kind::Duration(duration.num_nanoseconds().ok_or_else(too_long)?))))
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::NULL, Into::into)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
