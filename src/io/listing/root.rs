//! Where the search for one input starts. As much of the input as exists is literal, whatever brackets or stars it
//! holds, and the rest is a pattern.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::pattern::{Pattern, has_wildcards};
use super::{Found, on_disk};
use crate::io::store::{self, Bucket, Buckets, Storage, Version};
use crate::io::{Error, Result};

pub(super) struct Root {
    pub(super) storage: Storage,
    pub(super) start: PathBuf,
    pub(super) absolute: PathBuf,
    pub(super) is_file: bool,
    /// Of an input that is one object.
    pub(super) version: Option<Version>,
    pub(super) pattern: Pattern,
}

impl Root {
    pub(super) fn new(input: &str, buckets: &Buckets) -> Result<Self> {
        if input.is_empty() {
            return Err(Error::Option("the input's name is empty".into()));
        }
        let path = Path::new(input);
        let storage = Storage::of(path, buckets).map_err(Error::reading(path))?;
        let (start, is_file, version) = match &storage {
            Storage::Local => on_this_machine(path).map(|(start, is_file)| (start, is_file, None))?,
            Storage::Web => (path.into(), true, None),
            Storage::Bucket(bucket) => {
                let found = store::wait(in_bucket(bucket.clone(), input.to_owned()));
                found.map(|(start, version)| (start, version.is_some(), version)).map_err(Error::reading(path))?
            }
        };
        let pattern = Pattern::new(input, path.strip_prefix(&start).unwrap_or(path))?;
        let absolute = store::absolute(&start).map_err(Error::reading(&start))?;
        Ok(Self { storage, start, absolute, is_file, version, pattern })
    }

    pub(super) fn folder(&self) -> &Path {
        self.absolute.parent().filter(|_| self.is_file).unwrap_or(&self.absolute)
    }

    /// How a walk would come to a file at `path`, if it would.
    pub(super) fn finds(&self, path: &Path) -> Option<Found> {
        let (path, start) = (real(path)?, real(&self.start)?);
        let below = path.strip_prefix(start).ok()?;
        let progress = below.iter().fold(self.pattern.start(), |progress, name| self.pattern.advance(&progress, name));
        let named = self.is_file || self.pattern.names_extension_of(&path);
        self.pattern.is_complete(&progress).then_some(if named { Found::Named } else { Found::Browsing })
    }
}

/// The one spelling of a URL, or of a path that exists.
pub(in crate::io) fn real(path: &Path) -> Option<PathBuf> {
    if store::is_url(path) { store::absolute(path) } else { on_disk(path).canonicalize() }.ok()
}

/// The start, and whether it is a file.
fn on_this_machine(path: &Path) -> Result<(PathBuf, bool)> {
    match path.metadata() {
        Ok(found) if found.is_file() || found.is_dir() => Ok((path.into(), found.is_file())),
        Ok(_) => Err(Error::invalid(path, "a pipe or device cannot be an input. Save it to a file first.")),
        Err(cause) => {
            let start = path.ancestors().find(|ancestor| ancestor.is_dir()).unwrap_or(Path::new(""));
            match has_wildcards(&path.strip_prefix(start).unwrap_or(path).to_string_lossy()) {
                true => Ok((start.into(), false)),
                false => Err(Error::Read { path: path.into(), cause }),
            }
        }
    }
}

/// The start, and its version if it is an object.
async fn in_bucket(bucket: Bucket, url: String) -> io::Result<(PathBuf, Option<Version>)> {
    let path = Path::new(&url);
    let could_be_object = !url.ends_with('/') && url.matches('/').count() > 2;
    let (object, is_folder) = tokio::join!(
        async { if could_be_object { bucket.version(path).await } else { Err(ErrorKind::NotFound.into()) } },
        bucket.is_folder(path)
    );
    // Reading an object and listing a folder are separate permissions, and either may be all that the user has.
    match (object, is_folder) {
        (Ok(version), is_folder) if version.size > 0 || !matches!(is_folder, Ok(true)) => {
            Ok((path.into(), Some(version)))
        }
        (Err(cause), _) if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => Err(cause),
        (_, Ok(true)) => Ok((path.into(), None)),
        (_, Err(cause)) => Err(cause),
        _ if !has_wildcards(&url) => Err(io::Error::new(ErrorKind::NotFound, "no such object or folder")),
        _ => {
            let mut start = above(&url);
            while has_wildcards(start) && !bucket.is_folder(start.as_ref()).await? {
                start = above(start);
            }
            Ok((start.into(), None))
        }
    }
}

/// The folder that holds `url`, with its last `/`. `Path::parent` would lose a `//`, which counts in a key.
fn above(url: &str) -> &str {
    url.strip_suffix('/').unwrap_or(url).trim_end_matches(|c| c != '/')
}
