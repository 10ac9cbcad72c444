//! A table's files, on this machine or in forebay's object stores, as the iceberg crate's `Storage`.
//!
//! Writing blocks, so it is done only on threads that have nothing else to do.

use std::collections::HashMap;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use iceberg::io::{
    FileIO, FileIOBuilder, FileMetadata, FileRead, FileWrite, InputFile, LocalFsStorage, OutputFile, Storage,
    StorageConfig, StorageFactory,
};
use iceberg::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::avro;
use crate::io::store::{self, Bucket, Buckets, Object, Upload, Version};

pub(super) fn file_io(properties: &HashMap<String, String>) -> FileIO {
    FileIOBuilder::new(Arc::new(Stores::default())).with_props(properties).build()
}

/// The path on this machine that `location` names, if it names one.
pub(super) fn local_path(location: &str) -> Option<&str> {
    let path = location.strip_prefix("file://").or_else(|| location.strip_prefix("file:"));
    path.or(Some(location).filter(|location| !location.contains("://")))
}

/// `location` as a table's metadata can hold it.
pub(super) fn absolute(location: &str) -> io::Result<String> {
    let path = local_path(location).map(std::path::absolute).transpose()?;
    Ok(path.map_or(location.into(), |path| path.to_string_lossy().into_owned()).trim_end_matches('/').into())
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Stores {
    properties: Arc<HashMap<String, String>>,
    #[serde(skip)]
    buckets: Buckets,
}

/// The properties hold secrets.
impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Stores")
    }
}

impl Stores {
    /// `None` for a file on this machine.
    async fn bucket(&self, url: &str) -> Result<Option<Bucket>> {
        if local_path(url).is_some() {
            return Ok(None);
        }
        self.buckets.configured(url.as_ref(), &self.properties).await.map(Some).map_err(fault(url))
    }
}

fn fault(url: &str) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(ErrorKind::Unexpected, url).with_source(error)
}

#[typetag::serde(name = "forebay")]
impl StorageFactory for Stores {
    fn build(&self, config: &StorageConfig) -> Result<Arc<dyn Storage>> {
        Ok(Arc::new(Self { properties: Arc::new(config.props().clone()), ..Self::default() }))
    }
}

#[async_trait]
#[typetag::serde(name = "forebay")]
impl Storage for Stores {
    async fn exists(&self, path: &str) -> Result<bool> {
        let Some(bucket) = self.bucket(path).await? else { return LocalFsStorage.exists(path).await };
        Ok(store::unless_absent(bucket.version(path.as_ref()).await).map_err(fault(path))?.is_some())
    }

    async fn metadata(&self, path: &str) -> Result<FileMetadata> {
        let Some(bucket) = self.bucket(path).await? else { return LocalFsStorage.metadata(path).await };
        Ok(FileMetadata { size: bucket.version(path.as_ref()).await.map_err(fault(path))?.size })
    }

    async fn read(&self, path: &str) -> Result<Bytes> {
        let file = match self.bucket(path).await? {
            Some(bucket) => {
                bucket.open(path.as_ref(), None).await.map_err(fault(path))?.1.await.map_err(fault(path))?
            }
            None => LocalFsStorage.read(path).await?,
        };
        Ok(avro::with_matching_names(&file).unwrap_or(file))
    }

    async fn reader(&self, path: &str) -> Result<Box<dyn FileRead>> {
        let Some(bucket) = self.bucket(path).await? else { return LocalFsStorage.reader(path).await };
        // A table's files never change, so any version will do.
        let object = Object::new(bucket, path.into(), Version { size: 0, tag: String::new() });
        Ok(Box::new(Ranges { object, url: path.into() }))
    }

    /// Goes through a writer, which syncs a local file before a catalog can point at it.
    async fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        let mut writer = self.writer(path).await?;
        writer.write(bytes).await?;
        writer.close().await.map(drop)
    }

    async fn writer(&self, path: &str) -> Result<Box<dyn FileWrite>> {
        let Some(bucket) = self.bucket(path).await? else { return LocalFsStorage.writer(path).await };
        Ok(Box::new(NewObject { upload: Upload::new(bucket, path.into()), url: path.into(), size: 0 }))
    }

    async fn delete(&self, path: &str) -> Result<()> {
        let Some(bucket) = self.bucket(path).await? else { return LocalFsStorage.delete(path).await };
        bucket.remove(vec![path.into()]).await.map_err(fault(path))
    }

    async fn delete_prefix(&self, path: &str) -> Result<()> {
        Err(Error::new(ErrorKind::FeatureUnsupported, format!("{path}: forebay deletes only files that it wrote")))
    }

    async fn delete_stream(&self, paths: BoxStream<'static, String>) -> Result<()> {
        paths.map(|path| async move { self.delete(&path).await }).buffer_unordered(16).try_collect().await
    }

    fn new_input(&self, path: &str) -> Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), path.into()))
    }

    fn new_output(&self, path: &str) -> Result<OutputFile> {
        Ok(OutputFile::new(Arc::new(self.clone()), path.into()))
    }
}

struct Ranges {
    object: Object,
    url: String,
}

#[async_trait]
impl FileRead for Ranges {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.object.clone().get(range).await.map_err(fault(&self.url))
    }
}

struct NewObject {
    upload: Upload,
    url: String,
    size: u64,
}

#[async_trait]
impl FileWrite for NewObject {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.size += bytes.len() as u64;
        self.upload.write_all(&bytes).map_err(fault(&self.url))
    }

    async fn close(&mut self) -> Result<FileMetadata> {
        self.upload.finish(true).and_then(store::Pending::wait).map_err(fault(&self.url))?;
        Ok(FileMetadata { size: self.size })
    }
}
