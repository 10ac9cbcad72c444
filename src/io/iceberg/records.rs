//! Which model made a column of embeddings. Iceberg keeps no Arrow metadata, so the record is in a snapshot's summary.
//!
//! Another writer's snapshot does not carry it on, so a record always speaks for all of its snapshot's rows.

use std::collections::BTreeMap;

use arrow::datatypes::{Field, Schema};
use iceberg::spec::{Snapshot, TableMetadata};

use crate::io::{MIXED_MODELS, MODEL_RECORD};

fn key(column: i32) -> String {
    format!("{MODEL_RECORD}.{column}")
}

/// `field`, which is the column with this id, with its record if `snapshot` has one.
pub(super) fn marked(mut field: Field, column: i32, snapshot: Option<&Snapshot>) -> Field {
    let record = snapshot.and_then(|snapshot| snapshot.summary().additional_properties.get(&key(column)));
    field.metadata_mut().extend(record.map(|record| (MODEL_RECORD.into(), record.clone())));
    field
}

/// The entries for a snapshot of `table` that adds `rows` to `parent`. `None` is for no rows.
pub(super) fn entries(
    table: &TableMetadata,
    parent: Option<&Snapshot>,
    rows: Option<&Schema>,
) -> BTreeMap<String, String> {
    let before = parent.map(|parent| &parent.summary().additional_properties);
    let before = before.filter(|summary| summary.get("total-records").is_none_or(|count| count != "0"));
    let entries = table.current_schema().as_struct().fields().iter().filter_map(|column| {
        let old = before.map(|summary| summary.get(&key(column.id)));
        let new = rows.and_then(|rows| rows.field_with_name(&column.name).ok());
        let record = match (old, new.map(|field| field.metadata().get(MODEL_RECORD))) {
            (Some(Some(old)), Some(Some(new))) if old != new => MIXED_MODELS,
            // Rows of an unknown model leave the choice to the user.
            (Some(old), Some(new)) => old.and(new)?,
            (old, new) => old.or(new)??,
        };
        Some((key(column.id), record.to_owned()))
    });
    entries.collect()
}
