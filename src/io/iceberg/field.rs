//! One field of a partition spec or sort order, from its text or from PyIceberg's JSON.

use arrow::datatypes::Schema;
use iceberg::Result;
use iceberg::spec::{NullOrder, SortDirection, Transform};
use serde::{Deserialize, Serialize};

use super::invalid;

/// A column, or a transform of one, to partition or sort by.
///
/// As text: `state`, `year(ts)`, `month(ts)`, `day(ts)`, `hour(ts)`, `bucket(16, id)` or `truncate(4, name)`, which a
/// sort order may follow with `desc` and `nulls first`. It also deserialises from a field in the JSON of Iceberg's
/// specification, whose `source-id` then counts the dataset's columns from one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IcebergField(Spelling);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "text such as \"month(ts)\", or a field with a source-id and a transform")]
enum Spelling {
    Text(String),
    #[serde(rename_all = "kebab-case")]
    Json {
        source_id: usize,
        transform: Transform,
        name: Option<String>,
        direction: Option<SortDirection>,
        null_order: Option<NullOrder>,
    },
}

/// A field whose column has been found.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Term {
    pub(super) column: String,
    pub(super) transform: Transform,
    /// Of the partition field, if one was chosen.
    pub(super) name: Option<String>,
    pub(super) direction: SortDirection,
    pub(super) null_order: NullOrder,
}

impl Term {
    pub(super) fn new(column: &str, transform: Transform) -> Self {
        let (direction, null_order) = (SortDirection::Ascending, NullOrder::Last);
        Self { column: column.into(), transform, name: None, direction, null_order }
    }
}

impl From<&str> for IcebergField {
    fn from(text: &str) -> Self {
        Self(Spelling::Text(text.into()))
    }
}

impl IcebergField {
    /// Splits at the commas that are outside parentheses.
    pub(super) fn list(text: &str) -> Vec<Self> {
        let mut depth = 0;
        let is_separator = |c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            c == ',' && depth == 0
        };
        text.split(is_separator).map(|field| field.trim().into()).collect()
    }

    pub(super) fn resolve(&self, columns: &Schema) -> Result<Term> {
        let names: Vec<_> = columns.fields().iter().map(|field| field.name().as_str()).collect();
        let term = match &self.0 {
            Spelling::Text(text) if names.contains(&text.as_str()) => Term::new(text, Transform::Identity),
            Spelling::Text(text) => parse(text, &names)?,
            Spelling::Json { source_id, transform, name, direction, null_order } => {
                let column = names.get(source_id.wrapping_sub(1)).ok_or_else(|| {
                    invalid(format!("no column has the source id {source_id}; they count from 1 to {}", names.len()))
                })?;
                let term = Term::new(column, *transform);
                let (direction, null_order) =
                    (direction.unwrap_or(term.direction), null_order.unwrap_or(term.null_order));
                Term { name: name.clone(), direction, null_order, ..term }
            }
        };
        if !names.contains(&term.column.as_str()) {
            let found = names.join(", ");
            return Err(invalid(format!("no column {:?} to partition or sort by; found {found}", term.column)));
        }
        match term.transform {
            Transform::Bucket(size) | Transform::Truncate(size) if !(1..=i32::MAX as u32).contains(&size) => {
                Err(invalid(format!("{} needs a positive size", term.transform)))
            }
            _ => Ok(term),
        }
    }
}

fn parse(mut text: &str, columns: &[&str]) -> Result<Term> {
    let mut ends_with = |words: &str| {
        let start = text.len().saturating_sub(words.len());
        let found = text.get(start..).is_some_and(|end| end.eq_ignore_ascii_case(words));
        if found {
            text = text[..start].trim_end();
        }
        found
    };
    let null_order =
        if !ends_with(" nulls last") && ends_with(" nulls first") { NullOrder::First } else { NullOrder::Last };
    let descending = !ends_with(" asc") && ends_with(" desc");
    let direction = if descending { SortDirection::Descending } else { SortDirection::Ascending };

    let call = text.strip_suffix(')').and_then(|text| text.split_once('(')).filter(|_| !columns.contains(&text));
    let (column, transform) = match call {
        None => (text, Transform::Identity),
        Some((function, arguments)) => {
            // Spark takes the size on either side of the column.
            let sized = arguments.split_once(',').and_then(|(a, b)| {
                a.trim().parse().map(|size| (size, b)).or(b.trim().parse().map(|size| (size, a))).ok()
            });
            match (function.trim().to_ascii_lowercase().trim_end_matches('s'), sized) {
                ("identity", _) => (arguments, Transform::Identity),
                ("year", _) => (arguments, Transform::Year),
                ("month", _) => (arguments, Transform::Month),
                ("day", _) => (arguments, Transform::Day),
                ("hour", _) => (arguments, Transform::Hour),
                ("bucket", Some((size, column))) => (column, Transform::Bucket(size)),
                ("truncate", Some((size, column))) => (column, Transform::Truncate(size)),
                _ => {
                    return Err(invalid(format!(
                        "{text:?} is neither a column nor year(C), month(C), day(C), hour(C), bucket(N, C) or \
                         truncate(N, C)"
                    )));
                }
            }
        }
    };
    Ok(Term { direction, null_order, ..Term::new(column.trim().trim_matches('"'), transform) })
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{DataType, Field};

    use super::*;

    fn resolve(json: &str) -> Result<Term> {
        let columns = ["id", "price (eur)", "item desc"].map(|name| Field::new(name, DataType::Int64, true));
        serde_json::from_str::<IcebergField>(json).unwrap().resolve(&Schema::new(columns.to_vec()))
    }

    #[test]
    fn text_and_json_spell_the_same_field() {
        let json = r#"{"source-id": 1, "transform": "bucket[8]", "direction": "desc", "null-order": "nulls-first"}"#;
        assert_eq!(resolve(r#""BUCKET(8, id) DESC NULLS FIRST""#).unwrap(), resolve(json).unwrap());
        assert_eq!(resolve(r#""bucket(id, 8)""#).unwrap(), Term::new("id", Transform::Bucket(8)));
    }

    #[test]
    fn a_column_name_wins_over_syntax() {
        assert_eq!(resolve(r#""item desc""#).unwrap(), Term::new("item desc", Transform::Identity));
        assert_eq!(resolve(r#""price (eur) desc""#).unwrap().column, "price (eur)");
    }

    #[test]
    fn a_field_that_means_nothing_is_refused() {
        for json in [r#""bucket(0, id)""#, r#""week(id)""#, r#""year(ts)""#, r#"{"source-id":0,"transform":"day"}"#] {
            assert!(resolve(json).is_err(), "{json}");
        }
    }
}
