//! Turns a column's cells into an array of the type that its evidence settled.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, PrimitiveArray, PrimitiveBuilder, StringBuilder};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Float64Type, Int64Type, TimeUnit, TimestampMicrosecondType,
    TimestampNanosecondType,
};
use chrono::{DateTime, NaiveDate, Utc};

use super::number::{self, Mark};
use super::{Rules, is_null_word, parse_bool, plain};

/// The only way that a cell can fail to fit a type that every cell was seen to fit.
pub(in crate::io) const CHANGED: &str = "the file changed while it was being read. Run the job again.";

#[derive(Clone, Debug)]
pub(in crate::io) struct Reading {
    pub(super) kind: DataType,
    pub(super) day_first: bool,
}

impl Reading {
    /// Whether each cell is text as it stands.
    pub(in crate::io) fn is_verbatim(&self, rules: &Rules) -> bool {
        self.kind == DataType::Utf8 && rules.options.null_values.is_empty()
    }

    /// The array, if every cell is empty or [`plain`]. Such cells cannot change a column's type.
    pub(in crate::io) fn plain_array<'a>(
        &self,
        cells: impl ExactSizeIterator<Item = &'a [u8]>,
        mark: Mark,
        rules: &Rules,
    ) -> Option<ArrayRef> {
        if !rules.options.null_values.is_empty() || (rules.date_pattern.is_some() && self.kind.is_temporal()) {
            return None;
        }
        match &self.kind {
            DataType::Int64 => self.all_plain::<Int64Type>(cells, plain::whole),
            DataType::Float64 if mark == Mark::Point => self.all_plain::<Float64Type>(cells, plain::decimal),
            DataType::Date32 => self.all_plain::<Date32Type>(cells, plain::date),
            DataType::Timestamp(TimeUnit::Microsecond, None) => {
                self.all_plain::<TimestampMicrosecondType>(cells, plain::timestamp)
            }
            DataType::Timestamp(TimeUnit::Microsecond, Some(zone)) if &**zone == "UTC" => {
                self.all_plain::<TimestampMicrosecondType>(cells, |cell| plain::timestamp(cell.strip_suffix(b"Z")?))
            }
            _ => None,
        }
    }

    fn all_plain<'a, T: ArrowPrimitiveType>(
        &self,
        cells: impl ExactSizeIterator<Item = &'a [u8]>,
        parse: impl Fn(&[u8]) -> Option<T::Native>,
    ) -> Option<ArrayRef> {
        let mut values = vec![T::Native::default(); cells.len()];
        let mut valid = None;
        let rows = values.len();
        for (row, (value, cell)) in values.iter_mut().zip(cells).enumerate() {
            match cell {
                [] => valid.get_or_insert_with(|| vec![true; rows])[row] = false,
                cell => *value = parse(cell)?,
            }
        }
        Some(Arc::new(PrimitiveArray::<T>::new(values.into(), valid.map(Into::into)).with_data_type(self.kind.clone())))
    }

    /// Fails with the index of a cell that does not fit.
    pub(in crate::io) fn array<'a>(
        &self,
        cells: impl ExactSizeIterator<Item = Option<&'a str>>,
        mark: Mark,
        rules: &Rules,
    ) -> Result<ArrayRef, usize> {
        let cells = cells.map(|cell| cell.filter(|cell| !rules.is_given_null(cell)));
        match self.kind {
            DataType::Int64 => self.primitive::<Int64Type>(cells, |cell| number::parse(cell, mark)),
            DataType::Float64 => {
                self.primitive::<Float64Type>(cells, |cell| number::parse(cell, mark).filter(|x: &f64| !x.is_nan()))
            }
            DataType::Date32 => {
                self.primitive::<Date32Type>(cells, |cell| Some(Date32Type::from_naive_date(self.date(cell, rules)?)))
            }
            DataType::Timestamp(TimeUnit::Nanosecond, _) => self
                .primitive::<TimestampNanosecondType>(cells, |cell| self.instant(cell, rules)?.timestamp_nanos_opt()),
            DataType::Timestamp(..) => self.primitive::<TimestampMicrosecondType>(cells, |cell| {
                Some(self.instant(cell, rules)?.timestamp_micros())
            }),
            DataType::Boolean => {
                let values = cells.enumerate().map(|(index, cell)| value(cell, parse_bool).ok_or(index));
                Ok(Arc::new(BooleanArray::from(values.collect::<Result<Vec<_>, _>>()?)))
            }
            _ => {
                let cells: Vec<_> = cells.collect();
                let bytes = cells.iter().flatten().map(|cell| cell.len()).sum();
                let mut text = StringBuilder::with_capacity(cells.len(), bytes);
                text.extend(cells);
                Ok(Arc::new(text.finish()))
            }
        }
    }

    fn primitive<'a, T: ArrowPrimitiveType>(
        &self,
        cells: impl ExactSizeIterator<Item = Option<&'a str>>,
        parse: impl Fn(&str) -> Option<T::Native>,
    ) -> Result<ArrayRef, usize> {
        let mut array = PrimitiveBuilder::<T>::with_capacity(cells.len()).with_data_type(self.kind.clone());
        for (index, cell) in cells.enumerate() {
            array.append_option(value(cell, &parse).ok_or(index)?);
        }
        Ok(Arc::new(array.finish()))
    }

    fn date(&self, cell: &str, rules: &Rules) -> Option<NaiveDate> {
        rules.moment(cell).and_then(|moment| if self.day_first { moment.day_first } else { moment.month_first })
    }

    #[inline]
    fn instant(&self, cell: &str, rules: &Rules) -> Option<DateTime<Utc>> {
        rules.moment(cell)?.instant(self.day_first)
    }
}

/// The cell's value or its null, or nothing if it is neither.
#[inline]
fn value<T>(cell: Option<&str>, parse: impl Fn(&str) -> Option<T>) -> Option<Option<T>> {
    match cell {
        None | Some("") => Some(None),
        Some(cell) => parse(cell).map(Some).or_else(|| is_null_word(cell).then_some(None)),
    }
}
