//! Matches the columns of many files by name, and finds types that hold all their values.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::{CastOptions, can_cast_types, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use indexmap::IndexMap;

use crate::io::store::shown;
use crate::io::{ColumnType, CsvOptions, Error, MIXED_MODELS, MODEL_RECORD, Result, unpacked};

/// Checks that files which are read together are parts of one table. A file may lack some columns.
#[derive(Default)]
pub(in crate::io) struct Names {
    /// By the name in lower case: its spelling, and the file that first had it.
    seen: HashMap<String, (String, PathBuf)>,
    exact: HashSet<String>,
}

impl Names {
    pub(in crate::io) fn admit(&mut self, path: &Path, names: &[&str]) -> Result<()> {
        let new: Vec<_> = names.iter().filter(|&&name| !self.exact.contains(name)).collect();
        for name in &new {
            let known = self.seen.get(&name.to_lowercase()).filter(|(known, _)| !names.contains(&known.as_str()));
            if let Some((known, file)) = known {
                let reason = format!("its column {name:?} is spelled {known:?} in {}. Make them agree.", shown(file));
                return Err(Error::invalid(path, reason));
            }
        }
        let earliest = self.seen.values().map(|(_, file)| file).filter(|_| new.len() == names.len()).min();
        if let Some(file) = earliest.filter(|_| !names.is_empty()) {
            let reason = format!(
                "its columns ({}) have no name in common with those of {}. Read only the files of one table.",
                names.join(", "),
                shown(file)
            );
            return Err(Error::invalid(path, reason));
        }
        for &name in new {
            self.exact.insert(name.into());
            self.seen.entry(name.to_lowercase()).or_insert_with(|| (name.into(), path.into()));
        }
        Ok(())
    }
}

/// The columns of files that state their own types.
#[derive(Default)]
pub(in crate::io) struct StoredColumns {
    names: Names,
    columns: IndexMap<String, Stored>,
}

struct Stored {
    field: Field,
    file: PathBuf,
    /// A file with no rows names columns, but its types give way to those of any file with rows.
    from_rows: bool,
}

impl StoredColumns {
    pub(in crate::io) fn add(&mut self, path: &Path, schema: &Schema, has_rows: bool) -> Result<()> {
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let mut distinct = HashSet::new();
        if let Some(name) = names.iter().find(|&name| !distinct.insert(name)) {
            return Err(Error::invalid(path, format!("it has two columns named {name:?}. Rename one.")));
        }
        self.names.admit(path, &names)?;

        for field in schema.fields() {
            let mut field = unpacked(field).with_nullable(true);
            field.metadata_mut().retain(|key, _| key.starts_with("ARROW:extension:") || key == MODEL_RECORD);
            match self.columns.get_mut(field.name()) {
                Some(_) if !has_rows => {}
                Some(known) if known.from_rows => {
                    let (old, new) = (known.field.data_type(), field.data_type());
                    let both = common_type(old, new).ok_or_else(|| {
                        let (name, other) = (field.name(), shown(&known.file));
                        Error::invalid(path, format!("column {name:?} is {new} here, but {old} in {other}"))
                    })?;
                    known.field.set_data_type(both);
                    if known.field.metadata().get(MODEL_RECORD) != field.metadata().get(MODEL_RECORD) {
                        known.field.metadata_mut().insert(MODEL_RECORD.into(), MIXED_MODELS.into());
                    }
                }
                _ => {
                    self.columns.insert(field.name().clone(), Stored { field, file: path.into(), from_rows: has_rows });
                }
            }
        }
        Ok(())
    }

    pub(in crate::io) fn finish(self, options: &CsvOptions) -> Result<Vec<Field>> {
        self.columns.into_values().map(|Stored { field, .. }| with_given_type(field, options)).collect()
    }
}

/// The field with the type that the user gave its column, if any.
pub(in crate::io) fn with_given_type(field: Field, options: &CsvOptions) -> Result<Field> {
    let Some(given) = options.column_type(field.name()) else { return Ok(field) };
    let (name, stored) = (field.name(), field.data_type());
    let wanted = match given {
        ColumnType::Text => DataType::Utf8,
        ColumnType::Int => DataType::Int64,
        ColumnType::Float => DataType::Float64,
        ColumnType::Bool => DataType::Boolean,
        ColumnType::Date => DataType::Date32,
        ColumnType::Timestamp if matches!(stored, DataType::Timestamp(..)) => return Ok(field),
        ColumnType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
    };
    // A number does not say whether it counts days, seconds or microseconds.
    if !can_cast_types(stored, &wanted) || (stored.is_numeric() && wanted.is_temporal()) {
        return Err(Error::Option(format!(
            "--column-types: column {name:?} is {stored}, and cannot be read as {given}"
        )));
    }
    Ok(Field::new(name, wanted, true))
}

fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    let is_text = |kind: &DataType| matches!(kind, Utf8 | LargeUtf8 | Utf8View);
    let is_bytes = |kind: &DataType| matches!(kind, Binary | LargeBinary | BinaryView);
    let is_plain_number = |kind: &DataType| kind.is_integer() || kind.is_floating();
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        _ if a.is_unsigned_integer() && b.is_unsigned_integer() => UInt64,
        _ if a.is_integer() && b.is_integer() => Int64,
        _ if is_plain_number(a) && is_plain_number(b) => Float64,
        _ if is_text(a) && is_text(b) => LargeUtf8,
        _ if is_bytes(a) && is_bytes(b) => LargeBinary,
        (Timestamp(a, zone), Timestamp(b, other)) if zone.is_some() == other.is_some() => {
            Timestamp(*a.max(b), zone.clone())
        }
        (List(a) | LargeList(a), List(b) | LargeList(b)) => {
            List(Arc::new(Field::new_list_field(common_type(a.data_type(), b.data_type())?, true)))
        }
        _ if a.equals_datatype(b) => a.clone(),
        _ => return None,
    })
}

/// The type of the values, within any lists.
fn leaf(kind: &DataType) -> &DataType {
    match kind {
        DataType::List(item) | DataType::LargeList(item) => leaf(item.data_type()),
        other => other,
    }
}

/// One file's column in the table's type. It fails where a number would change.
pub(super) fn convert(column: &ArrayRef, field: &Field) -> Result<ArrayRef, String> {
    let (from, to) = (column.data_type(), field.data_type());
    if from == to {
        return Ok(Arc::clone(column));
    }
    let refuse = |why: String| format!("column {:?} cannot be read as {to}: {why}", field.name());
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let converted = cast_with_options(column, to, &strict).map_err(|error| refuse(error.to_string()))?;
    let may_round = (leaf(from).is_integer() && leaf(to).is_floating()) || (from.is_floating() && to.is_integer());
    if may_round && !cast_with_options(&converted, from, &strict).is_ok_and(|back| back.as_ref() == column.as_ref()) {
        return Err(refuse("a value would be rounded".into()));
    }
    Ok(converted)
}
