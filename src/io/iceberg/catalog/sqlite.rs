//! A catalog in a SQLite file, laid out as PyIceberg's `SqlCatalog` and Java's `JdbcCatalog` lay it out.
//!
//! A row holds the path of each table's metadata file. A commit writes a new file, then inserts that row or swaps it.

use std::path::Path;
use std::sync::Arc;

use iceberg::spec::{TableMetadata, TableMetadataBuilder};
use iceberg::{Catalog, CatalogBuilder, ErrorKind, MetadataLocation, Result, TableCreation, TableIdent};
use iceberg_catalog_sql::{SqlBindStyle, SqlCatalog, SqlCatalogBuilder};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::{AnyConnection, Connection};

use super::settings::Properties;
use super::{Version, conflict};
use crate::io::iceberg::invalid;
use crate::io::iceberg::storage::{self, Stores};

const PATH_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/');

pub(super) struct Sqlite {
    /// Of the catalog within the file, if the caller gave one.
    name: Option<String>,
    file: Box<Path>,
    warehouse: String,
    properties: Properties,
    table: TableIdent,
}

impl Sqlite {
    /// Nothing is created until there is a table to commit.
    pub(super) fn new(file: &Path, name: Option<String>, properties: Properties, table: TableIdent) -> Result<Self> {
        let file = std::path::absolute(file)?;
        let folder = file.parent().unwrap_or(&file);
        let warehouse = match properties.get("warehouse") {
            Some(location) => storage::absolute(location)?,
            None => folder.to_string_lossy().into(),
        };
        Ok(Self { name, file: file.into(), warehouse, properties, table })
    }

    fn url(&self) -> String {
        format!("sqlite://{}?mode=rwc", utf8_percent_encode(&self.file.to_string_lossy(), PATH_ESCAPES))
    }

    async fn connect(&self) -> Result<AnyConnection> {
        sqlx::any::install_default_drivers();
        AnyConnection::connect(&self.url()).await.map_err(|error| self.fault(error))
    }

    fn fault(&self, error: sqlx::Error) -> iceberg::Error {
        invalid(format!("cannot use the catalog {}", self.file.display())).with_source(error)
    }

    /// A file can hold several catalogs. If it holds just one, that one needs no naming.
    async fn open(&self) -> Result<(String, SqlCatalog)> {
        let load = |name: &str| {
            let builder = SqlCatalogBuilder::default().uri(self.url()).sql_bind_style(SqlBindStyle::QMark);
            let mut properties = self.properties.clone();
            properties.remove("uri");
            builder.with_storage_factory(Arc::new(Stores::default())).load(name.to_owned(), properties)
        };
        let name = self.name.as_deref().unwrap_or("default");
        let catalog = load(name).await?;
        let names = "SELECT DISTINCT catalog_name FROM iceberg_namespace_properties";
        let names: Vec<String> =
            sqlx::query_scalar(names).fetch_all(&mut self.connect().await?).await.map_err(|error| self.fault(error))?;
        match &names[..] {
            [only] if self.name.is_none() && only != name => Ok((only.clone(), load(only).await?)),
            _ => Ok((name.into(), catalog)),
        }
    }

    pub(super) async fn load(&self) -> Result<Option<Version>> {
        if !self.file.try_exists()? {
            return Ok(None);
        }
        match self.open().await?.1.load_table(&self.table).await {
            Ok(table) => {
                let file = table.metadata_location().map(Into::into);
                Ok(Some(Version { metadata: table.metadata_ref(), file, io: table.file_io().clone() }))
            }
            Err(error) if error.kind() == ErrorKind::TableNotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) fn stage(&self, mut creation: TableCreation) -> Result<Version> {
        let (folder, namespace) = (self.file.parent().unwrap_or(&self.file), self.table.namespace().join("/"));
        std::fs::create_dir_all(folder)
            .and_then(|()| tempfile::tempfile_in(folder))
            .map_err(|error| invalid(format!("cannot write in {}", folder.display())).with_source(error))?;
        creation.location.get_or_insert_with(|| format!("{}/{namespace}/{}", self.warehouse, self.table.name()));
        let metadata = TableMetadataBuilder::from_table_creation(creation)?.build()?.metadata;
        Ok(Version { metadata: metadata.into(), file: None, io: storage::file_io(&self.properties) })
    }

    pub(super) async fn commit(&self, base: &Version, metadata: &TableMetadata) -> Result<()> {
        let file = match base.file.as_ref().and_then(|file| file.parse::<MetadataLocation>().ok()) {
            Some(file) => file.with_next_version().try_with_new_metadata(metadata)?,
            None => MetadataLocation::try_new_with_metadata(metadata)?,
        };
        metadata.write_to(&base.io, &file).await?;
        let is_ours = match &base.file {
            Some(old) => self.swap(old, file.to_string()).await?,
            None => self.insert(file.to_string()).await?,
        };
        if is_ours {
            return Ok(());
        }
        base.io.delete(file.to_string()).await?;
        Err(conflict())
    }

    async fn insert(&self, file: String) -> Result<bool> {
        let (catalog, namespace) = (self.open().await?.1, self.table.namespace());
        if let Err(error) = catalog.create_namespace(namespace, Properties::new()).await
            && !catalog.namespace_exists(namespace).await?
        {
            return Err(error);
        }
        match catalog.register_table(&self.table, file).await {
            Ok(_) => Ok(true),
            Err(_) if catalog.table_exists(&self.table).await? => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// The catalog's own `update_table` takes a commit that only the iceberg crate's transactions can build.
    async fn swap(&self, old: &str, new: String) -> Result<bool> {
        let swap = "UPDATE iceberg_tables SET metadata_location = ?, previous_metadata_location = metadata_location \
                    WHERE catalog_name = ? AND table_namespace = ? AND table_name = ? AND metadata_location = ?";
        let (name, table) = (self.open().await?.0, &self.table);
        let swap =
            sqlx::query(swap).bind(new).bind(name).bind(table.namespace().join(".")).bind(table.name()).bind(old);
        Ok(swap.execute(&mut self.connect().await?).await.map_err(|error| self.fault(error))?.rows_affected() == 1)
    }
}
