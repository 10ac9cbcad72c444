//! One file that is being written, on this machine or in a bucket.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use object_store::PutMode;

use super::local::LocalFile;
use super::staged::{Staged, folder_of};
use super::{already_exists, commit_error, is_an_input};
use crate::engine::lock;
use crate::io::store::{self, Bucket, Buckets, Pending, Storage, Upload};
use crate::io::{Error, Result};

/// A file of any bytes that appears whole or not at all. Dropping it removes what was written.
pub(crate) struct OutputFile {
    path: PathBuf,
    file: NewFile,
    /// An object needs no other name, since it is not there until it is finished.
    staged: Option<Staged>,
    overwrite: bool,
}

impl OutputFile {
    /// Claims `target`, a path or URL. It fails if that cannot be written, exists without `overwrite`, or is a path
    /// for which `is_input` holds.
    pub(crate) fn create(target: &str, overwrite: bool, is_input: &dyn Fn(&Path) -> bool) -> Result<Self> {
        let path = Path::new(target);
        let storage = storage_for(path)?;
        let exists = match &storage {
            Storage::Bucket(bucket) => {
                let (bucket, url) = (bucket.clone(), path.to_owned());
                let look = async move {
                    probe(&bucket, folder_of(&url)).await?;
                    Ok(bucket.as_it_is(&url).await? != PutMode::Create)
                };
                store::wait(look).map_err(Error::writing(path))?
            }
            _ => path.exists(),
        };
        if exists && is_input(path) {
            return Err(is_an_input(path, "is"));
        }
        if exists && !overwrite {
            return Err(already_exists(path));
        }
        Self::begin(&storage, path, overwrite).map_err(Error::writing(path))
    }

    fn begin(storage: &Storage, path: &Path, overwrite: bool) -> io::Result<Self> {
        let staged = matches!(storage, Storage::Local).then(|| Staged::begin(path, overwrite)).transpose()?;
        let file = match &staged {
            Some(staged) => NewFile { body: Body::Local(LocalFile::new(staged.handle()?)), written: 0 },
            None => NewFile::create(storage, path)?,
        };
        Ok(Self { path: path.into(), file, staged, overwrite })
    }

    /// Replaces a small file.
    pub(in crate::io) fn replace(storage: &Storage, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut file = Self::begin(storage, path, true)?;
        file.write_all(bytes)?;
        file.finish()
    }

    /// Makes the file durable and visible, all at once.
    pub(crate) fn commit(mut self) -> Result<()> {
        self.finish().map_err(commit_error(&self.path))
    }

    pub(super) fn finish(&mut self) -> io::Result<()> {
        self.file.finish(self.overwrite)?.map_or(Ok(()), Pending::wait)?;
        self.staged.take().map_or(Ok(()), Staged::commit)
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Who holds the output `path`. On this machine, the folder that is to hold it must exist.
pub(super) fn storage_for(path: &Path) -> Result<Storage> {
    match Storage::of(path, &Buckets::default()).map_err(Error::writing(path))? {
        Storage::Web => {
            Err(Error::invalid(path, "a web address can only be read. Write to a path, or to s3, gs or az."))
        }
        Storage::Bucket(_) if path.to_string_lossy().matches("//").count() > 1 => {
            Err(Error::invalid(path, "its key has //, which many tools cannot read. Leave out one /."))
        }
        Storage::Local if !folder_of(path).is_dir() => {
            Err(Error::invalid(path, format!("there is no folder {}. Create it first.", folder_of(path).display())))
        }
        storage => Ok(storage),
    }
}

/// Writes and removes an empty object in `folder`, which is the only way to learn that the job may write there.
pub(super) async fn probe(bucket: &Bucket, folder: &Path) -> io::Result<()> {
    let url = folder.join(".forebay-probe");
    bucket.put(&url, Bytes::new(), PutMode::Overwrite).await?;
    // Leave to add is enough for one file.
    let _ = bucket.remove(vec![url]).await;
    Ok(())
}

/// A file that is written under the name that it was created with.
pub(super) struct NewFile {
    body: Body,
    pub(super) written: u64,
}

enum Body {
    Local(LocalFile),
    Object(Upload),
}

impl NewFile {
    pub(super) fn create(storage: &Storage, path: &Path) -> io::Result<Self> {
        let body = match storage {
            Storage::Bucket(bucket) => Body::Object(Upload::new(bucket.clone(), path.into())),
            _ => Body::Local(LocalFile::new(File::create_new(path)?)),
        };
        Ok(Self { body, written: 0 })
    }

    /// Makes the file durable. For an object, that is so once the request that this returns has ended.
    pub(super) fn finish(&mut self, overwrite: bool) -> io::Result<Option<Pending<()>>> {
        match &mut self.body {
            Body::Local(file) => file.sync().map(|()| None),
            Body::Object(upload) => upload.finish(overwrite).map(Some),
        }
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match &mut self.body {
            Body::Local(file) => file.write(bytes)?,
            Body::Object(upload) => upload.write(bytes)?,
        };
        self.written += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A sink that can still be reached after an encoder has taken it.
pub(super) struct Shared<W>(Arc<Mutex<W>>);

impl<W> Shared<W> {
    pub(super) fn new(sink: W) -> Self {
        Self(Arc::new(Mutex::new(sink)))
    }

    pub(super) fn share(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    pub(super) fn get(&self) -> MutexGuard<'_, W> {
        lock(&self.0)
    }
}

impl<W: Write> Write for Shared<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.get().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.get().flush()
    }
}
