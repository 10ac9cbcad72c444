//! Columns that are kept in the names of folders, as in `state=Texas/year=1970/`.
//!
//! Names and values are percent-encoded, and null has Hive's own word, so any key comes back as it was written.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io;
use std::path::Path;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use chrono::NaiveDate;
use datafusion::common::ScalarValue;
use indexmap::IndexMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::error::quote;
use super::listing::{InputFile, Listing};
use super::table::with_given_type;
use super::{CsvOptions, Error, HIDDEN, NAME_BYTES, Result};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) fn is_partition(folder: &OsStr) -> bool {
    folder.to_str().and_then(|name| name.split_once('=')).is_some_and(|(column, _)| !column.is_empty())
}

/// Those folders of `file` that are partitions, each followed by `/`.
pub(super) fn partition_of(file: &Path) -> String {
    let folders = file.parent().into_iter().flatten().filter(|folder| is_partition(folder));
    folders.map(|folder| format!("{}/", folder.to_string_lossy())).collect()
}

/// The places in `schema` of the columns to partition by, which must leave something to write.
pub(super) fn key_columns(schema: &Schema, names: &[String]) -> Result<Vec<usize>> {
    let visible = Vec::from_iter(
        schema.fields().iter().map(|field| field.name().as_str()).filter(|name| !name.starts_with(HIDDEN)),
    );
    let refuse = |reason: String| Err(Error::Option(format!("--partition-by: {reason}")));
    let mut places = Vec::new();
    for name in names {
        let Some((place, field)) = schema.column_with_name(name).filter(|_| visible.contains(&name.as_str())) else {
            return refuse(format!("no column {name:?}; found {}", visible.join(", ")));
        };
        let kind = plain(field.data_type());
        let is_time = matches!(kind, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..));
        if !(kind.is_string() || kind.is_numeric() || is_time || *kind == DataType::Boolean) {
            return refuse(format!("the column {name:?} holds {kind}, which cannot be in a folder's name"));
        }
        if name.is_empty() || places.contains(&place) {
            return refuse(format!("each column needs a name of its own, and {name:?} is not one"));
        }
        places.push(place);
    }
    if !places.is_empty() && places.len() == visible.len() {
        return refuse("that is every column, and one must be left for the files to hold".into());
    }
    Ok(places)
}

/// The type of a column's values, however they are packed.
pub(super) fn plain(kind: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = kind { values } else { kind }
}

/// The folders for one row, each followed by `/`.
pub(super) fn folders(fields: &[FieldRef], columns: &[ArrayRef], row: usize) -> io::Result<String> {
    let mut folders = String::new();
    for (field, column) in fields.iter().zip(columns) {
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let text = cast_with_options(&column.slice(row, 1), &DataType::Utf8, &strict).map_err(io::Error::other)?;
        let value = text.as_string::<i32>().iter().next().flatten();
        // Other tools pass over a folder that starts with `_` or `.`, and DuckDB takes NULL for null too.
        let column = encode(field.name(), field.name().starts_with(['_', '.']));
        let encoded =
            value.map_or(NULL.into(), |value| encode(value, value == NULL || value.eq_ignore_ascii_case("null")));
        let folder = format!("{column}={encoded}");
        if folder.len() > NAME_BYTES {
            let (value, column) = (quote(value.unwrap_or_default()), field.name());
            return Err(io::Error::other(format!(
                "{value} in {column:?} is too long for a folder's name. Partition by another column."
            )));
        }
        folders += &(folder + "/");
    }
    Ok(folders)
}

/// With `disguised`, even the first character, which is ASCII, is escaped.
fn encode(text: &str, disguised: bool) -> String {
    let (first, rest) = text.split_at(usize::from(disguised));
    first.bytes().map(|byte| format!("%{byte:02X}")).chain([utf8_percent_encode(rest, ESCAPED).to_string()]).collect()
}

/// The columns and values that a file's folders give it.
fn keys(file: &InputFile) -> impl Iterator<Item = (Cow<'_, str>, Option<Cow<'_, str>>)> {
    let decode = |text| percent_decode_str(text).decode_utf8().unwrap_or(Cow::Borrowed(text));
    let folders = file.partition.split('/').filter_map(|folder| folder.split_once('='));
    folders.map(move |(column, value)| (decode(column), (value != NULL).then(|| decode(value))))
}

/// The columns that the folders give and the files themselves do not have. A manifest knows their types. Without one, a
/// column is of whole numbers, dates or booleans if every value is plainly written as one, and otherwise of text.
pub(super) fn survey(listing: &Listing, stored: &[Field], options: &CsvOptions) -> Result<Vec<Field>> {
    if !listing.has_partitions && listing.partition_types.is_empty() {
        return Ok(Vec::new());
    }
    let mut guesses: IndexMap<String, Option<DataType>> =
        listing.partition_types.keys().map(|name| (name.clone(), None)).collect();
    for file in listing.files() {
        for (column, value) in keys(&file?) {
            let guess = guesses.entry(column.into_owned()).or_default();
            if let Some(kind) = value.as_deref().map(type_of) {
                *guess = Some(if guess.as_ref().is_none_or(|known| *known == kind) { kind } else { DataType::Utf8 });
            }
        }
    }
    guesses.retain(|name, _| !stored.iter().any(|field| field.name() == name));
    let field = |(name, guess): (String, Option<DataType>)| {
        let kind = listing.partition_types.get(&name).cloned().or(guess).unwrap_or(DataType::Utf8);
        with_given_type(Field::new(name, kind, true), options)
    };
    let fields: Vec<_> = guesses.into_iter().map(field).collect::<Result<_>>()?;
    for file in listing.files().filter(|_| !fields.is_empty()) {
        let file = file?;
        fields.iter().try_for_each(|field| column(&file, field, 1).map(drop))?;
    }
    Ok(fields)
}

fn type_of(value: &str) -> DataType {
    if value.parse::<i64>().is_ok_and(|number| number.to_string() == value) {
        DataType::Int64
    } else if value.len() == 10 && value.parse::<NaiveDate>().is_ok_and(|date| date.to_string() == value) {
        DataType::Date32
    } else if matches!(value, "true" | "false") {
        DataType::Boolean
    } else {
        DataType::Utf8
    }
}

/// What the folders of `file` give `field`, for so many of its rows.
pub(super) fn column(file: &InputFile, field: &Field, rows: usize) -> Result<ArrayRef> {
    let text = keys(file).filter(|(column, _)| column == field.name()).last().and_then(|(_, value)| value);
    ScalarValue::Utf8(text.as_deref().map(Into::into))
        .cast_to(field.data_type())
        .and_then(|value| value.to_array_of_size(rows))
        .map_err(|_| {
            let (text, name, kind) = (quote(text.as_deref().unwrap_or_default()), field.name(), field.data_type());
            Error::invalid(
                &file.path,
                format!("its folder gives {name:?} the value {text}, which cannot be read as {kind}"),
            )
        })
}
