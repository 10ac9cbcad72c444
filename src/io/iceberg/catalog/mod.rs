//! The catalog of one table: it finds the table's present metadata, and swaps in the next atomically.

mod auth;
mod rest;
mod settings;
mod sqlite;

use std::path::Path;
use std::sync::Arc;

use iceberg::io::FileIO;
use iceberg::spec::{TableMetadata, TableMetadataBuildResult};
use iceberg::{Error, ErrorKind, Result, TableCreation};

use self::rest::Rest;
use self::settings::Properties;
use self::sqlite::Sqlite;
use super::{IcebergTable, invalid, storage};

/// The catalog of a local folder.
const FILE_NAME: &str = "catalog.db";

/// One state of a table, and the way to its files.
#[derive(Clone)]
pub(super) struct Version {
    pub(super) metadata: Arc<TableMetadata>,
    /// The file that holds the metadata. A table that is staged, and so not yet in the catalog, has none.
    pub(super) file: Option<String>,
    pub(super) io: FileIO,
}

pub(super) struct Catalog {
    kind: Kind,
    /// Where a new table's files go, if the caller chose.
    table_location: Option<String>,
}

enum Kind {
    Sqlite(Sqlite),
    Rest(Rest),
}

impl Catalog {
    pub(super) async fn connect(table: &IcebergTable) -> Result<Self> {
        let identifier = table.identifier()?;
        let (name, mut properties) = settings::gather(table)?;
        let mut table_location = None;
        match table.location.as_deref() {
            Some(arn) if arn.starts_with("arn:") => rest::point_at_s3_tables(arn, &mut properties)?,
            Some(url) if is_http(url) => drop(properties.insert("uri".into(), url.into())),
            Some(location) if properties.contains_key("uri") => table_location = Some(storage::absolute(location)?),
            Some(location) => {
                let folder = storage::local_path(location).ok_or_else(|| {
                    invalid(format!(
                        "a bucket cannot hold a catalog. Name a local folder or a REST catalog, and give it the \
                         property warehouse={location}."
                    ))
                })?;
                properties.insert("uri".into(), format!("sqlite:///{}", Path::new(folder).join(FILE_NAME).display()));
            }
            None => {}
        }
        let uri = properties.get("uri").cloned().unwrap_or_default();
        let kind = match uri.split_once(":///") {
            Some(("sqlite" | "sqlite+pysqlite", file)) => {
                Kind::Sqlite(Sqlite::new(file.as_ref(), name, properties, identifier)?)
            }
            _ if is_http(&uri) => Kind::Rest(Rest::connect(properties, identifier).await?),
            _ if uri.is_empty() && !properties.contains_key("type") => {
                return Err(invalid(format!(
                    "no catalog {:?} is configured. Give a location, as in iceberg:warehouse/{}.",
                    name.unwrap_or_default(),
                    table.name
                )));
            }
            _ => {
                return Err(invalid(
                    "only SQLite and REST catalogs are supported: the uri is sqlite:///… or https://…",
                ));
            }
        };
        Ok(Self { kind, table_location })
    }

    pub(super) async fn load(&self) -> Result<Option<Version>> {
        match &self.kind {
            Kind::Sqlite(catalog) => catalog.load().await,
            Kind::Rest(catalog) => catalog.load().await,
        }
    }

    /// Gives a new table its ids and its place. It appears at its first commit, or at once in a catalog that cannot
    /// stage tables.
    pub(super) async fn stage(&self, creation: TableCreation) -> Result<Version> {
        let creation = TableCreation { location: self.table_location.clone(), ..creation };
        match &self.kind {
            Kind::Sqlite(catalog) => catalog.stage(creation),
            Kind::Rest(catalog) => catalog.stage(creation).await,
        }
    }

    /// Takes back a table that [`stage`](Self::stage) made visible, unless something has been committed to it.
    pub(super) async fn withdraw(&self, staged: &Version) -> Result<()> {
        match &self.kind {
            Kind::Rest(catalog) if staged.file.is_some() => catalog.drop_if_empty(staged).await,
            _ => Ok(()),
        }
    }

    /// Makes `next` the table's state, if `base` still is. The error is retryable if it no longer is, or if the
    /// catalog's answer was lost.
    pub(super) async fn commit(&self, base: &Version, next: TableMetadataBuildResult) -> Result<()> {
        match &self.kind {
            Kind::Sqlite(catalog) => catalog.commit(base, &next.metadata).await,
            Kind::Rest(catalog) => catalog.commit(base, next.changes).await,
        }
    }
}

/// The table as it is now, from its catalog or from the metadata file that names it.
pub(super) async fn load(table: &IcebergTable) -> Result<Version> {
    if let Some(file) = table.metadata_file() {
        let io = storage::file_io(&Properties::from_iter(table.catalog_properties.clone()));
        return Ok(Version { metadata: TableMetadata::read_from(&io, &file).await?.into(), file: Some(file), io });
    }
    let name = table.identifier()?;
    Catalog::connect(table).await?.load().await?.ok_or_else(|| invalid(format!("the catalog has no table {name}")))
}

/// Whether a commit that ended in `error` has certainly changed nothing.
pub(super) fn was_refused(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::CatalogCommitConflicts | ErrorKind::PreconditionFailed)
}

fn conflict() -> Error {
    Error::new(ErrorKind::CatalogCommitConflicts, "other jobs keep changing the table").with_retryable(true)
}

fn is_http(url: &str) -> bool {
    url.starts_with("http://") || url.starts_with("https://")
}
