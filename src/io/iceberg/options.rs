//! Which table to read or write and how, as a caller gives it or as an `iceberg:` address spells it.

use std::collections::BTreeMap;
use std::fmt;

use iceberg::TableIdent;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::{IcebergField, invalid};
use crate::io::{Compression, Error, Result, WriteOptions, store};

const SCHEME: &str = "iceberg:";

/// An Iceberg table and the catalog that holds it.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IcebergTable {
    /// `namespace.table`. A name with no dot is in the namespace `default`.
    pub name: String,
    /// A local folder, the URL of a REST catalog or the ARN of an S3 table bucket. Beside a catalog that has a `uri`,
    /// a folder or bucket is where a new table's files go.
    pub location: Option<String>,
    /// A catalog in `.pyiceberg.yaml` or in `PYICEBERG_CATALOG__*` variables. With no location and no `uri`, their
    /// default catalog is used.
    pub catalog_name: Option<String>,
    /// PyIceberg's settings, such as `uri`, `warehouse`, `token` and `s3.endpoint`. They win over configured ones.
    pub catalog_properties: BTreeMap<String, String>,
    /// The snapshot to read, in place of the current one.
    pub snapshot_id: Option<i64>,
}

/// How to write an Iceberg table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IcebergWrite {
    /// Whether to add to a table that exists. Otherwise it is replaced, if the run may overwrite.
    pub append: bool,
    /// What to partition by. If this is empty, a table that exists keeps its own.
    pub partition_spec: Vec<IcebergField>,
    /// What to sort each partition's rows by. If this is empty, a table that exists keeps its own.
    pub sort_order: Vec<IcebergField>,
    /// Properties to set on the table.
    pub properties: BTreeMap<String, String>,
    /// Properties to add to the new snapshot's summary.
    pub snapshot_properties: BTreeMap<String, String>,
}

impl IcebergTable {
    /// The table `name` in a local folder, a REST catalog or an S3 table bucket.
    pub fn new(name: impl Into<String>, location: impl Into<String>) -> Self {
        Self { name: name.into(), location: Some(location.into()), ..Self::default() }
    }

    pub(super) fn identifier(&self) -> iceberg::Result<TableIdent> {
        let mut parts: Vec<_> = self.name.split('.').collect();
        if parts.iter().any(|part| part.is_empty() || part.contains(['/', '\\']) || part.contains(char::is_control)) {
            return Err(invalid("name the table as namespace.table, with no slash in either part"));
        }
        if parts.len() == 1 {
            parts.insert(0, "default");
        }
        TableIdent::from_strs(parts)
    }

    /// The path or URL, if this names one of a table's metadata files and needs no catalog.
    pub(super) fn metadata_file(&self) -> Option<String> {
        self.name.ends_with(".metadata.json").then(|| self.place())
    }

    fn place(&self) -> String {
        match &self.location {
            Some(location) => format!("{}/{}", location.trim_end_matches('/'), self.name),
            None => self.name.clone(),
        }
    }
}

impl IcebergWrite {
    /// Adds what a job asked of any output.
    pub(crate) fn with(mut self, how: &WriteOptions) -> Result<Self> {
        let (partition_by, compression) = (how.partition_by.clone(), how.compression);
        if *how != (WriteOptions { partition_by, compression, ..WriteOptions::default() }) {
            let reason = "an Iceberg table takes no --output-format, --row-group-size or --shard. Its properties set \
                          how its files are written, and shards go to a folder first.";
            return Err(Error::Option(reason.into()));
        }
        // A list of columns has been cut at every comma, as in `bucket(4, id)`.
        if !how.partition_by.is_empty() {
            self.partition_spec.extend(IcebergField::list(&how.partition_by.join(",")));
        }
        let codec = how.compression.map(|compression| match compression {
            Compression::None => "uncompressed",
            Compression::Snappy => "snappy",
            Compression::Gzip => "gzip",
            Compression::Brotli => "brotli",
            Compression::Zstd => "zstd",
        });
        self.properties.extend(codec.map(|codec| ("write.parquet.compression-codec".into(), codec.into())));
        Ok(self)
    }
}

impl fmt::Display for IcebergTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}", store::shown(self.place()))
    }
}

/// Secrets stay out of logs, and a renewed token does not change the name of a job's journal.
impl fmt::Debug for IcebergTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let properties: Vec<_> = self.catalog_properties.iter().filter(|(key, _)| !is_secret(key)).collect();
        write!(f, "{self} {:?} {properties:?} {:?}", self.catalog_name, self.snapshot_id)
    }
}

fn is_secret(key: &str) -> bool {
    ["token", "credential", "secret", "password", "key", "header."].iter().any(|word| key.contains(word))
}

/// Reads `iceberg:LOCATION/NAMESPACE.TABLE?key=value&…`. Any other text gives `None`.
pub(crate) fn parse_address(text: &str) -> Result<Option<(IcebergTable, IcebergWrite)>> {
    let Some(rest) = text.strip_prefix(SCHEME) else { return Ok(None) };
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let mut table = match place.trim_end_matches('/').rsplit_once('/') {
        Some(("", name)) => IcebergTable::new(name, "/"),
        Some((location, name)) => IcebergTable::new(name, location),
        None => IcebergTable { name: place.into(), ..IcebergTable::default() },
    };
    let mut write = IcebergWrite::default();
    let refuse = |reason: String| Error::invalid(format!("{SCHEME}{}", store::shown(place)), reason);
    if place.starts_with("//") {
        return Err(refuse("write the address with no //, as in iceberg:warehouse/db.table".into()));
    }
    for option in query.split('&').filter(|option| !option.is_empty()) {
        let (key, value) = option.split_once('=').unwrap_or((option, "true"));
        let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
        match (key, key.split_once('.')) {
            ("append", _) => write.append = value.parse().map_err(|_| refuse("append is true or false".into()))?,
            ("partition-by", _) => write.partition_spec.extend(IcebergField::list(&value)),
            ("sort-by", _) => write.sort_order.extend(IcebergField::list(&value)),
            ("catalog", _) => table.catalog_name = Some(value),
            ("snapshot", _) => {
                table.snapshot_id = Some(value.parse().map_err(|_| refuse("snapshot is a snapshot's id".into()))?);
            }
            (_, Some(("property", name))) => drop(write.properties.insert(name.into(), value)),
            (_, Some(("snapshot-property", name))) => drop(write.snapshot_properties.insert(name.into(), value)),
            _ if is_secret(key) => {
                return Err(refuse(format!(
                    "{key} would show in logs. Put it in .pyiceberg.yaml or a PYICEBERG_CATALOG__NAME__… variable, \
                     and add ?catalog=NAME."
                )));
            }
            ("uri" | "warehouse" | "prefix" | "scope" | "oauth2-server-uri" | "stage-create", _) | (_, Some(_)) => {
                table.catalog_properties.insert(key.into(), value);
            }
            _ => {
                return Err(refuse(format!(
                    "unknown option {key:?}; choose append, partition-by, sort-by, property.KEY, \
                     snapshot-property.KEY, snapshot, catalog or warehouse"
                )));
            }
        }
    }
    Ok(Some((table, write)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> (IcebergTable, IcebergWrite) {
        parse_address(text).unwrap().unwrap()
    }

    #[test]
    fn the_last_part_of_an_address_is_the_table() {
        for location in ["w", "/data/w", "https://host/api", "arn:aws:s3tables:us-east-1:111122223333:bucket/b"] {
            assert_eq!(parse(&format!("iceberg:{location}/db.t")).0, IcebergTable::new("db.t", location));
        }
        assert_eq!(parse("iceberg:db.t").0.location, None);
        assert!(parse_address("iceberg.csv").unwrap().is_none());
    }

    #[test]
    fn options_follow_the_question_mark() {
        let (table, write) = parse("iceberg:w/t?append&partition-by=a,bucket(4, b)&property.x=a%26b+c&s3.region=r");
        assert!(write.append);
        assert_eq!(write.partition_spec, ["a".into(), "bucket(4, b)".into()]);
        assert_eq!((&*write.properties["x"], &*table.catalog_properties["s3.region"]), ("a&b+c", "r"));
        assert!(parse_address("iceberg:w/t?apend").unwrap_err().to_string().contains("unknown option \"apend\""));
    }

    #[test]
    fn secrets_are_never_shown() {
        assert!(!parse_address("iceberg:w/t?token=hunter2").unwrap_err().to_string().contains("hunter2"));
        assert_eq!(parse("iceberg:https://me:hunter2@host/t").0.to_string(), "iceberg:https://host/t");
        let catalog_properties = [("s3.secret-access-key".into(), "hunter2".into())].into();
        assert!(!format!("{:?}", IcebergTable { catalog_properties, ..IcebergTable::default() }).contains("hunter2"));
    }

    #[test]
    fn a_name_cannot_leave_the_warehouse() {
        for name in ["", "..", "db.", "db./etc", "a/b"] {
            assert!(IcebergTable::new(name, "w").identifier().is_err(), "{name}");
        }
    }
}
