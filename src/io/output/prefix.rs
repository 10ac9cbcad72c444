//! A folder of parts in a bucket, which has no locks and is committed by a conditional write of its manifest.
//!
//! Parts go up under hidden names. The commit notes the manifest's version, reveals the parts, lists the folder,
//! replaces the manifest if it still has that version, and then removes the other parts that it listed. Any run that
//! had revealed one of those noted an older version, and any run that had not will miss it. So neither can commit
//! afterwards, and no manifest ever lists a part that was removed. A shard does this with a manifest of its own, and
//! spares the parts of the other shards.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use object_store::PutMode;

use super::already_exists;
use super::file::{NewFile, probe};
use super::folder::occupies;
use super::parts::Claim;
use super::staged::new_run;
use crate::io::manifest::{self, Manifest};
use crate::io::sharded::{Shard, are_siblings, is_rival};
use crate::io::store::{self, Bucket, Storage};
use crate::io::{Error, Format, Result};

pub(super) struct Prefix {
    bucket: Bucket,
    path: PathBuf,
    shard: Option<Shard>,
    run: String,
    overwrite: bool,
    /// What to remove if the run ends now.
    uncommitted: Vec<PathBuf>,
}

impl Prefix {
    pub(super) fn claim(bucket: Bucket, path: &Path, shard: Option<Shard>, overwrite: bool) -> Result<Self> {
        let (asked, folder) = (bucket.clone(), path.to_owned());
        store::wait(async move { probe(&asked, &folder).await }).map_err(Error::writing(path))?;
        // The commit will list the folder too, so this is also when to learn that it may not.
        for entry in bucket.list(path, "", true) {
            match occupies(&entry.map_err(Error::writing(path))?.0, shard) {
                true if overwrite => break,
                true => return Err(already_exists(path)),
                false => {}
            }
        }
        Ok(Self { bucket, path: path.into(), shard, run: new_run(), overwrite, uncommitted: Vec::new() })
    }

    fn storage(&self) -> Storage {
        Storage::Bucket(self.bucket.clone())
    }
}

impl Claim for Prefix {
    fn create(&mut self, partition: &str, index: usize, format: Format) -> io::Result<(String, NewFile)> {
        let name = manifest::part_name(partition, self.shard, &self.run, index, format);
        let hidden = self.path.join(manifest::hidden(&name));
        self.uncommitted.push(hidden.clone());
        Ok((name, NewFile::create(&self.storage(), &hidden)?))
    }

    fn commit(&mut self, manifest: &Manifest) -> io::Result<()> {
        let (bucket, url) = (self.bucket.clone(), self.path.join(manifest::file_name(self.shard)));
        let unchanged = store::wait({
            let (bucket, url) = (bucket.clone(), url.clone());
            async move { bucket.as_it_is(&url).await }
        })?;
        if unchanged != PutMode::Create && !self.overwrite {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let pairs =
            Vec::from_iter(manifest.names().map(|name| (self.path.join(manifest::hidden(name)), self.path.join(name))));
        self.uncommitted.extend(pairs.iter().map(|(_, part)| part.clone()));
        self.storage().rename(pairs).map_err(super::lost_to_another_run)?;

        let (mut replaced, mut rivals) = (Vec::new(), Vec::new());
        for entry in bucket.list(&self.path, "", true) {
            let (name, _) = entry?;
            let is_anothers = manifest::run_of_own(&name).is_some_and(|run| run != self.run);
            if is_anothers && !are_siblings(manifest::shard_of(&name), self.shard) {
                replaced.push(self.path.join(&name));
            } else if is_rival(&name, self.shard) {
                rivals.push(self.path.join(&name));
            }
        }
        if !rivals.is_empty() && !self.overwrite {
            return Err(ErrorKind::AlreadyExists.into());
        }
        // Unless the answer is a refusal, the manifest may have been written, and its parts must stay.
        let (parts, bytes) = (std::mem::take(&mut self.uncommitted), manifest.to_bytes()?.into());
        let written = store::wait(async move { bucket.put(&url, bytes, unchanged).await });
        if written.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::AlreadyExists) {
            self.uncommitted = parts;
        }
        written?;
        self.storage().remove(rivals)?;
        // What cannot be removed now is not listed, so it is not read, and the next commit tries again.
        let _ = self.storage().remove(replaced);
        Ok(())
    }
}

impl Drop for Prefix {
    fn drop(&mut self) {
        self.storage().discard(std::mem::take(&mut self.uncommitted));
    }
}
