//! Photos in buckets and on the web.
//!
//! A photo costs one request, and none when a listing gave its version and the journal has its answer.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::OnceCell;
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use super::{Failure, check_size};
use crate::engine::lock;
use crate::io::store::{self, Buckets, Version, Web};
use crate::io::{Error, MAX_PHOTO_BYTES};

/// A photo that has been found.
pub(crate) struct Located {
    /// Changes when the photo does. Some web servers tell nothing of the kind.
    pub(crate) version: Option<String>,
    pub(crate) size: Option<u64>,
    pub(crate) bytes: BoxFuture<'static, Result<Bytes, Failure>>,
}

/// What [`VERSION`](super::VERSION) holds for an object. It names its URL, since a later step may change the row's.
pub(in crate::io) fn listed(url: &str, version: &Version) -> String {
    format!("{}{version}", mark(url))
}

fn mark(url: &str) -> String {
    format!("{:x} ", xxh3_64(url.as_bytes()))
}

#[derive(Debug, Default)]
pub(super) struct Remote {
    buckets: Buckets,
    web: OnceCell<Web>,
    /// The last web address that gave a photo.
    last_served: Mutex<PathBuf>,
}

impl Remote {
    pub(super) async fn locate(
        self: Arc<Self>,
        url: PathBuf,
        listed: Option<String>,
        may_be_finished: bool,
    ) -> Result<Located, Failure> {
        let located = match store::is_web(&url) {
            true => self.on_the_web(url).await?,
            false => {
                let listed = listed.and_then(|cell| Version::parse(cell.strip_prefix(&mark(&url.to_string_lossy()))?));
                self.in_bucket(url.clone(), listed, may_be_finished).await.map_err(|cause| blame(&url, cause))?
            }
        };
        located.size.map_or(Ok(()), check_size).map(|()| located)
    }

    async fn in_bucket(&self, url: PathBuf, listed: Option<Version>, may_be_finished: bool) -> io::Result<Located> {
        let (bucket, blamed) = (self.buckets.of(&url).await?, url.clone());
        let known = match listed {
            None if may_be_finished => Some(bucket.version(&url).await?),
            listed => listed,
        };
        let (version, bytes) = match known {
            Some(version) => (version.clone(), async move { bucket.open(&url, Some(&version)).await?.1.await }.boxed()),
            None => bucket.open(&url, None).await?,
        };
        Ok(Located {
            // Azure quotes a tag in a header, and not in a listing.
            version: Some(version.tag.replace('"', "")).filter(|tag| !tag.is_empty()),
            size: Some(version.size),
            bytes: bytes.map(move |bytes| bytes.map_err(|cause| blame(&blamed, cause))).boxed(),
        })
    }

    async fn on_the_web(self: Arc<Self>, url: PathBuf) -> Result<Located, Failure> {
        let web = self.web.get_or_try_init(|| async { Web::new() }).await.map_err(|cause| blame(&url, cause))?.clone();
        let page = match web.open(&url).await {
            Ok(page) => page,
            Err(cause) => return Err(self.blame_server(&web, &url, cause).await),
        };
        url.clone_into(&mut lock(&self.last_served));
        let (version, size) = (page.tag(), page.size());
        let bytes = async move {
            match page.bytes(MAX_PHOTO_BYTES).await {
                Ok(bytes) => Ok(bytes),
                Err(cause) => Err(self.blame_server(&web, &url, cause).await),
            }
        };
        Ok(Located { version, size, bytes: bytes.boxed() })
    }

    /// In a list of links, a dead server is one more bad row. It is the storage that fails only if the server gave
    /// the last photo, and now cannot give that one either.
    async fn blame_server(&self, web: &Web, url: &Path, cause: io::Error) -> Failure {
        let last = lock(&self.last_served).clone();
        let server = |url: &Path| Url::parse(&url.to_string_lossy()).ok().map(|url| url.origin());
        let is_down = cause.kind() == ErrorKind::Other
            && server(&last) == server(url)
            && web.open(&last).await.is_err_and(|again| again.kind() == ErrorKind::Other);
        if is_down { blame(url, cause) } else { bad_row(cause) }
    }
}

fn bad_row(cause: io::Error) -> Failure {
    Failure::BadRow(format!("cannot read the file: {cause}"))
}

fn blame(url: &Path, cause: io::Error) -> Failure {
    match cause.kind() {
        ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::InvalidInput | ErrorKind::InvalidData => {
            bad_row(cause)
        }
        _ => Failure::Storage(Error::reading(url)(cause)),
    }
}
