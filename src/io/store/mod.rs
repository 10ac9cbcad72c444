//! Files wherever they are: on this machine, in a bucket of S3, GCS or Azure, or on a web server.
//!
//! A URL is carried as a path is, and [`Storage`] says who answers for it. The key in a bucket's URL is literal, as it
//! is for the clouds' own tools: `#`, `?` and `%` are part of the name. Every request times out, and passing failures
//! are retried. Errors are `std::io::Error`s whose kind tells a missing or forbidden file from a failing service.

mod aws;
mod bucket;
mod clouds;
mod keys;
mod reader;
mod runtime;
mod upload;
mod web;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::path::Path as Key;

pub(crate) use self::aws::aws_credentials;
pub(super) use self::bucket::{Bucket, Buckets, Object, Version};
pub(super) use self::reader::{Content, FileReader};
use self::runtime::run;
pub(super) use self::runtime::{Pending, wait};
pub(super) use self::upload::Upload;
pub(super) use self::web::Web;
use super::listing::on_disk;
use super::{Error, Result};
pub(super) use crate::engine::unless_absent;

/// Settings that win over the environment, by the names that Iceberg gives them, such as `s3.endpoint`.
pub(crate) type Properties = HashMap<String, String>;

/// How long a job that has failed or was stopped waits for a bucket to remove what it wrote.
const PARTING: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Service {
    S3,
    Gcs,
    Azure,
    Web,
}

/// The parts of a URL.
#[derive(Clone, Copy, Debug)]
struct Address<'a> {
    service: Service,
    /// The bucket or container, or the web server.
    host: &'a str,
    key: &'a str,
}

impl<'a> Address<'a> {
    fn of(url: &'a Path) -> io::Result<Self> {
        let refuse = |reason: String| Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
        let Some((scheme, rest)) = split_scheme(url) else { return refuse("it is not a URL".into()) };
        let service = match scheme.to_ascii_lowercase().as_str() {
            "s3" | "s3a" => Service::S3,
            "gs" | "gcs" => Service::Gcs,
            "az" | "azure" | "abfs" | "abfss" => Service::Azure,
            "http" | "https" => Service::Web,
            _ => return refuse(format!("{scheme}:// URLs are not supported. Use a path, or s3, gs, az or https.")),
        };
        let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
        let fits =
            |c: char| c.is_ascii_alphanumeric() || "-._".contains(c) || (service == Service::Azure && "@$".contains(c));
        if service != Service::Web && (host.is_empty() || !host.chars().all(fits)) {
            return refuse(format!("{host:?} is not the name of a bucket"));
        }
        Ok(Self { service, host, key })
    }
}

fn split_scheme(location: &Path) -> Option<(&str, &str)> {
    let length = location.as_os_str().as_encoded_bytes().iter().position(|byte| !byte.is_ascii_alphanumeric())?;
    let (scheme, rest) = location.to_str()?.split_at(length);
    Some((scheme, rest.strip_prefix("://")?)).filter(|_| length > 0)
}

/// Whether `location` starts with a scheme, known or not.
pub(crate) fn is_url(location: impl AsRef<Path>) -> bool {
    split_scheme(location.as_ref()).is_some()
}

pub(crate) fn is_web(location: &Path) -> bool {
    split_scheme(location)
        .is_some_and(|(scheme, _)| ["http", "https"].iter().any(|web| scheme.eq_ignore_ascii_case(web)))
}

/// A web address without its query, which is no part of the file's name. Anything else is unchanged.
pub(super) fn without_query(location: &Path) -> &Path {
    let url = location.to_str().filter(|_| is_web(location));
    url.and_then(|url| url.split(['?', '#']).next()).map_or(location, Path::new)
}

/// `location` for a message. A web address loses its password and its query, which may hold a signature.
pub(crate) fn shown(location: impl AsRef<Path>) -> String {
    let location = without_query(location.as_ref());
    match split_scheme(location).filter(|_| is_web(location)) {
        Some((scheme, rest)) => {
            let user = rest.split('/').next().and_then(|host| host.rfind('@'));
            format!("{scheme}://{}", &rest[user.map_or(0, |end| end + 1)..])
        }
        None => location.display().to_string(),
    }
}

/// An absolute form of `location` that is the same for each spelling of a URL's scheme. Links are not followed.
pub(crate) fn absolute(location: &Path) -> io::Result<PathBuf> {
    if !is_url(location) {
        return std::path::absolute(on_disk(location));
    }
    let Address { service, host, key } = Address::of(location)?;
    Ok(format!("{service:?}:/{host}/{key}").into())
}

/// The name of `url` within its bucket.
fn key_of(url: &Path) -> io::Result<Key> {
    keys::parse(Address::of(url)?.key)
}

/// All of a small file at a path or URL. It blocks.
pub(crate) fn read(location: &str) -> Result<Bytes> {
    let path = Path::new(location);
    Storage::of(path, &Buckets::default()).and_then(|storage| storage.read(path)).map_err(Error::reading(path))
}

/// Appends the file at a web address to `copy`. It blocks.
pub(super) fn download(url: &Path, copy: &Arc<File>) -> Result<()> {
    let (address, copy) = (url.to_owned(), Arc::clone(copy));
    let saved = wait(async move {
        let start = copy.metadata()?.len();
        let keep = |offset, piece: &[u8]| copy.write_all_at(piece, start + offset);
        let size = Web::new()?.open(&address).await?.save(keep).await?;
        copy.set_len(start + size)
    });
    saved.map_err(Error::reading(url))
}

/// Who answers for a path or URL. Its methods block.
#[derive(Clone, Debug)]
pub(super) enum Storage {
    Local,
    Bucket(Bucket),
    Web,
}

impl Storage {
    pub(super) fn of(location: &Path, known: &Buckets) -> io::Result<Self> {
        if !is_url(location) {
            return Ok(Self::Local);
        }
        if Address::of(location)?.service == Service::Web {
            return Ok(Self::Web);
        }
        let (known, url) = (known.clone(), location.to_owned());
        wait(async move { known.of(&url).await }).map(Self::Bucket)
    }

    pub(super) fn read(&self, path: &Path) -> io::Result<Bytes> {
        let url = path.to_owned();
        match self.clone() {
            Self::Local => fs::read(path).map(Bytes::from),
            Self::Bucket(bucket) => wait(async move { bucket.open(&url, None).await?.1.await }),
            Self::Web => wait(async move { Web::new()?.open(&url).await?.bytes(u64::MAX).await }),
        }
    }

    /// The names of the files in `folder` that start with `prefix`.
    pub(super) fn files(&self, folder: &Path, prefix: &str) -> io::Result<Vec<String>> {
        let mut files = Vec::new();
        if let Self::Bucket(bucket) = self {
            for entry in bucket.list(folder, prefix, false) {
                let (name, version) = entry?;
                files.extend(version.map(|_| name));
            }
            return Ok(files);
        }
        for entry in fs::read_dir(on_disk(folder))? {
            let entry = entry?;
            files.extend(
                entry.file_name().into_string().ok().filter(|name| name.starts_with(prefix) && entry.path().is_file()),
            );
        }
        Ok(files)
    }

    /// Gives each file of a pair the other's name, replacing any file that has it.
    pub(super) fn rename(&self, pairs: Vec<(PathBuf, PathBuf)>) -> io::Result<()> {
        match self.clone() {
            Self::Bucket(bucket) => wait(async move { bucket.rename(pairs).await }),
            _ => pairs.iter().try_for_each(|(from, to)| fs::rename(from, to)),
        }
    }

    /// Removes those of the files that exist.
    pub(super) fn remove(&self, files: Vec<PathBuf>) -> io::Result<()> {
        match self.clone() {
            Self::Bucket(bucket) => wait(async move { bucket.remove(files).await }),
            _ => files.iter().try_for_each(|file| unless_absent(fs::remove_file(file)).map(drop)),
        }
    }

    /// Removes what a failed job wrote, if that can be done soon. What stays is never read, and a later job clears it.
    pub(super) fn discard(&self, files: Vec<PathBuf>) {
        let _ = match self.clone() {
            Self::Bucket(bucket) => wait(async move { tokio::time::timeout(PARTING, bucket.remove(files)).await? }),
            _ => self.remove(files),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::testing::assert_refused;

    #[test]
    fn a_key_is_literal() {
        let key = |url: &str| key_of(url.as_ref());
        assert_eq!(key("s3://bucket/set [1]/a #1 100%20?.jpg").unwrap().as_ref(), "set [1]/a #1 100%20?.jpg");
        assert_eq!(key("abfss://box@account.dfs.core.windows.net/a/b").unwrap().as_ref(), "a/b");
        assert_refused(key("s3:///a"), &["not the name of a bucket"]);
        assert_refused(key("ftp://host/a"), &["ftp:// URLs are not supported"]);
        assert!(!["a/s3://b", "://b", "s3:/b", "plain"].into_iter().any(is_url));
    }

    #[test]
    fn spellings_of_one_scheme_name_the_same_file() {
        let of = |url: &str| absolute(url.as_ref()).unwrap();
        assert_eq!(of("gs://b/k"), of("GCS://b/k"));
        assert_ne!(of("gs://b/k"), of("s3://b/k"));
    }

    #[test]
    fn a_message_shows_no_password_or_signature() {
        assert_eq!(shown("https://me:secret@host/a@b.csv?signature=secret"), "https://host/a@b.csv");
        assert_eq!(shown("s3://bucket/what?.csv"), "s3://bucket/what?.csv");
    }
}
