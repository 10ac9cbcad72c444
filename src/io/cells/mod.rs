//! Types for cells that are stored as text.
//!
//! [`Evidence`] watches a column's cells and settles on a [`Reading`], which then turns cells into an array. A column
//! is given a type only if every cell fits it in just one way. Otherwise it stays text, with a [`TextReason`].

mod date;
mod evidence;
mod number;
mod plain;
mod reading;

use arrow::datatypes::Field;
use serde::{Deserialize, Serialize};

use self::date::Moment;
pub(crate) use self::date::TimePattern;
pub(super) use self::evidence::{Evidence, Place, settle_marks};
pub(super) use self::number::{EXACT_IN_FLOAT, Mark};
pub(super) use self::reading::{CHANGED, Reading};
use super::CsvOptions;

/// The user's options, ready to apply to cells.
#[derive(Debug)]
pub(super) struct Rules {
    pub(super) options: CsvOptions,
    date_pattern: Option<TimePattern>,
}

impl Rules {
    /// The options must have passed their check.
    pub(super) fn new(options: &CsvOptions) -> Self {
        Self { date_pattern: options.date_format.as_deref().and_then(TimePattern::new), options: options.clone() }
    }

    #[inline]
    fn moment(&self, cell: &str) -> Option<Moment> {
        self.date_pattern.as_ref().and_then(|pattern| pattern.parse(cell)).or_else(|| Moment::parse(cell))
    }

    /// Whether the user said that this cell is null in any column.
    #[inline]
    pub(super) fn is_given_null(&self, cell: &str) -> bool {
        self.options.null_values.iter().any(|value| value == cell)
    }

    /// Whether the cell is a number or a date, as a column's name seldom is.
    pub(super) fn is_value(&self, cell: &str) -> bool {
        is_number(cell) || self.moment(cell).is_some()
    }
}

pub(super) fn is_number(cell: &str) -> bool {
    [Mark::Point, Mark::Comma].into_iter().any(|mark| number::shape(cell, mark).is_some())
}

/// Whether these numbers, by themselves, rule out that the point separates thousands, as in `1.234` it may.
pub(super) fn have_decimal_point<'a>(cells: impl Iterator<Item = &'a str>) -> bool {
    let mut with_point = cells.filter(|cell| cell.contains('.')).peekable();
    with_point.peek().is_none() || with_point.any(|cell| number::shape(cell, Mark::Comma).is_none())
}

/// Words that are null among numbers, dates or booleans, and text among text.
pub(super) fn is_null_word(cell: &str) -> bool {
    ["na", "n/a", "nan", "-nan", "nat", "null", "none", "#n/a", "<na>", "\\n"]
        .iter()
        .any(|word| cell.eq_ignore_ascii_case(word))
}

fn parse_bool(cell: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .into_iter()
        .find(|(word, _)| cell.eq_ignore_ascii_case(word))
        .map(|(_, value)| value)
}

/// Why a column is text. It rides in the field's metadata, for the message that a use as a number or date gives.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum TextReason {
    /// Every cell is empty, so the column could be of any type.
    NoValues,
    /// Names a cell that fits no other type.
    Misfit(String),
    /// Says what is ambiguous, and which option settles it.
    Unsettled(String),
}

impl TextReason {
    const KEY: &str = "forebay.text_reason";

    pub(crate) fn of(field: &Field) -> Option<Self> {
        serde_json::from_str(field.metadata().get(Self::KEY)?).ok()
    }

    pub(super) fn attach(&self, field: Field) -> Field {
        field.with_metadata([(Self::KEY.into(), serde_json::to_string(self).expect("it is plain text"))].into())
    }

    pub(super) fn remove(field: &Field) -> Field {
        let mut field = field.clone();
        field.metadata_mut().remove(Self::KEY);
        field
    }
}
