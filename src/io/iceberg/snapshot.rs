//! Writes the manifests of a snapshot that adds files to a table, or that holds nothing else.
//!
//! The iceberg crate's transactions can only append, and cannot be extended, so the snapshot is put together here
//! from its manifest writers.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::Schema;
use iceberg::Result;
use iceberg::io::FileIO;
use iceberg::spec::{
    DataFile, FormatVersion, ManifestFile, ManifestList, ManifestListWriter, ManifestWriterBuilder, Operation,
    Snapshot, SnapshotSummaryCollector, Summary, TableMetadata, UNASSIGNED_SEQUENCE_NUMBER,
};
use uuid::Uuid;

use super::{avro, records};

/// Each running total of a summary, and the entry that adds to it.
const TOTALS: [(&str, &str); 6] = [
    ("total-records", "added-records"),
    ("total-data-files", "added-data-files"),
    ("total-files-size", "added-files-size"),
    ("total-delete-files", "added-delete-files"),
    ("total-position-deletes", "added-position-deletes"),
    ("total-equality-deletes", "added-equality-deletes"),
];

pub(super) struct NewSnapshot<'a> {
    /// With the schema and partition spec that the files have.
    pub(super) table: &'a TableMetadata,
    pub(super) io: &'a FileIO,
    pub(super) files: &'a [DataFile],
    /// The columns of the files' rows as they were given, if there are any rows.
    pub(super) rows: Option<&'a Schema>,
    /// Whether the table's present files are left out.
    pub(super) replaces: bool,
    pub(super) properties: &'a BTreeMap<String, String>,
}

impl NewSnapshot<'_> {
    /// Adds the paths of what it writes to `written`.
    pub(super) async fn write(&self, id: i64, written: &mut Vec<String>) -> Result<Snapshot> {
        let (table, io) = (self.table, self.io);
        // As after Spark's REPLACE TABLE, a replacement starts a new line of snapshots, and the old ones remain.
        let parent = table.current_snapshot().filter(|_| !self.replaces);
        let (parent_id, sequence) = (parent.map(|parent| parent.snapshot_id()), table.next_sequence_number());
        let (folder, attempt) = (table.metadata_location()?, Uuid::new_v4());
        let (manifest_path, list_path) =
            (format!("{folder}/{attempt}-m0.avro"), format!("{folder}/snap-{id}-{attempt}.avro"));
        written.extend([manifest_path.clone(), list_path.clone()]);

        let mut manifests = Vec::new();
        if !self.files.is_empty() {
            manifests.push(self.manifest(id, &manifest_path).await?);
        }
        if let Some(parent) = parent {
            let list = io.new_input(parent.manifest_list())?.read().await?;
            manifests.extend(ManifestList::parse_with_version(&list, table.format_version())?.consume_entries());
        }
        let output = io.new_output(&list_path)?.writer().await?;
        let mut list = match table.format_version() {
            FormatVersion::V1 => ManifestListWriter::v1(output, id, parent_id),
            FormatVersion::V2 => ManifestListWriter::v2(output, id, parent_id, sequence),
            FormatVersion::V3 => ManifestListWriter::v3(output, id, parent_id, sequence, Some(table.next_row_id())),
        };
        list.add_manifests(manifests.into_iter())?;
        let next_row_id = list.next_row_id();
        list.close().await?;

        let snapshot = Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(parent_id)
            .with_sequence_number(sequence)
            .with_timestamp_ms(chrono::Utc::now().timestamp_millis().max(table.last_updated_ms()))
            .with_manifest_list(list_path)
            .with_summary(self.summary(parent.map(Arc::as_ref)))
            .with_schema_id(table.current_schema_id());
        Ok(match next_row_id {
            Some(next) => snapshot.with_row_range(table.next_row_id(), next - table.next_row_id()).build(),
            None => snapshot.build(),
        })
    }

    async fn manifest(&self, id: i64, path: &str) -> Result<ManifestFile> {
        let (schema, spec) = (Arc::clone(self.table.current_schema()), self.table.default_partition_spec());
        let builder = ManifestWriterBuilder::new(self.io.new_output(path)?, Some(id), schema, avro::escaped(spec)?);
        let mut manifest = match self.table.format_version() {
            FormatVersion::V1 => builder.build_v1(),
            FormatVersion::V2 => builder.build_v2_data(),
            FormatVersion::V3 => builder.build_v3_data(),
        };
        for file in self.files {
            manifest.add_file(file.clone(), UNASSIGNED_SEQUENCE_NUMBER)?;
        }
        manifest.write_manifest_file().await
    }

    fn summary(&self, parent: Option<&Snapshot>) -> Summary {
        let mut counts = SnapshotSummaryCollector::default();
        for file in self.files {
            let (schema, spec) = (self.table.current_schema(), self.table.default_partition_spec());
            counts.add_file(file, Arc::clone(schema), Arc::clone(spec));
        }
        let mut counts = counts.build();
        let number = |entries: &HashMap<String, String>, key: &str| entries.get(key)?.parse::<u64>().ok();
        for (total, added) in TOTALS {
            // A total that the parent did not keep is unknown.
            if let Some(before) =
                parent.map_or(Some(0), |parent| number(&parent.summary().additional_properties, total))
            {
                counts.insert(total.into(), (before + number(&counts, added).unwrap_or(0)).to_string());
            }
        }
        let own = self.properties.clone().into_iter().filter(|(key, _)| key != "operation");
        let operation = if self.replaces { Operation::Overwrite } else { Operation::Append };
        Summary {
            operation,
            additional_properties: own.chain(records::entries(self.table, parent, self.rows)).chain(counts).collect(),
        }
    }
}
