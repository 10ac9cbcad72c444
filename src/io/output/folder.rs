//! A folder of parts on this machine, which is committed by replacing its manifest.
//!
//! A run stages its manifest first, as its claim on the folder. Parts carry the run's name, and stay hidden until the
//! commit reveals them and then renames the manifest into place. A part is removed only when its run has no staged
//! manifest and the folder's manifest does not list it. Nothing else is ever removed, but for a partition left empty
//! and the manifests of the output that was replaced. A shard does all this with a manifest of its own.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::already_exists;
use super::file::NewFile;
use super::parts::Claim;
use super::staged::{Staged, folder_of, sync_folder};
use crate::io::manifest::{self, Manifest};
use crate::io::sharded::{Shard, are_siblings, is_rival};
use crate::io::store::{Storage, unless_absent};
use crate::io::{Error, Format, Result, hive};

pub(super) struct Folder {
    path: PathBuf,
    shard: Option<Shard>,
    overwrite: bool,
    run: String,
    /// Taken by the commit.
    manifest: Option<Staged>,
    created: bool,
}

impl Folder {
    pub(super) fn claim(path: &Path, shard: Option<Shard>, overwrite: bool) -> Result<Self> {
        // Another shard may be about to write there.
        let created = create(path)? && shard.is_none();
        if !overwrite && contents(path).map_err(Error::writing(path))?.iter().any(|name| occupies(name, shard)) {
            return Err(already_exists(path));
        }
        let manifest =
            Staged::begin(&path.join(manifest::file_name(shard)), overwrite).map_err(Error::writing(path))?;
        let folder =
            Self { path: path.into(), shard, overwrite, run: manifest.run(), manifest: Some(manifest), created };
        remove_dead_parts(path, shard).map_err(Error::writing(path))?;
        Ok(folder)
    }
}

impl Claim for Folder {
    fn create(&mut self, partition: &str, index: usize, format: Format) -> io::Result<(String, NewFile)> {
        let name = manifest::part_name(partition, self.shard, &self.run, index, format);
        NewFile::create(&Storage::Local, &self.path.join(manifest::hidden(&name))).map(|file| (name, file))
    }

    fn commit(&mut self, manifest: &Manifest) -> io::Result<()> {
        let rivals = contents(&self.path)?.into_iter().filter(|name| is_rival(name, self.shard));
        let rivals = Vec::from_iter(rivals.map(|name| self.path.join(name)));
        if !rivals.is_empty() && !self.overwrite {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let mut folders = BTreeSet::from([folder_of(&self.path).to_owned()]);
        for name in manifest.names() {
            let part = self.path.join(name);
            fs::create_dir_all(folder_of(&part))?;
            fs::rename(self.path.join(manifest::hidden(name)), &part)?;
            folders.extend(Path::new(name).ancestors().skip(1).map(|folder| self.path.join(folder)));
        }
        folders.iter().try_for_each(|folder| sync_folder(folder))?;
        let staged = self.manifest.take().expect("only the commit takes the manifest");
        staged.handle()?.write_all(&manifest.to_bytes()?)?;
        staged.commit()?;
        Storage::Local.remove(rivals)
    }
}

/// After a commit this removes the parts that it replaced, and without one, the run's own.
impl Drop for Folder {
    fn drop(&mut self) {
        self.manifest = None;
        // What cannot be removed now is not listed, so it is not read, and the next run tries again.
        let _ = remove_dead_parts(&self.path, self.shard);
        if self.created {
            // Fails, as it should, unless the folder is empty.
            let _ = fs::remove_dir(&self.path);
        }
    }
}

/// Makes the folder unless it is there, and says whether it did.
pub(super) fn create(path: &Path) -> Result<bool> {
    match fs::create_dir(path) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists && path.is_dir() => Ok(false),
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
            Err(Error::invalid(path, "it is a file, so it cannot be a folder of parts"))
        }
        made => made.map(|()| true).map_err(Error::writing(path)),
    }
}

/// Whether a name within a folder is anything but a hidden file, a part, or the manifest of a sibling of `shard`.
pub(super) fn occupies(name: &str, shard: Option<Shard>) -> bool {
    !name.starts_with('.') && manifest::run_of_own(name).is_none() && !are_siblings(Shard::of_manifest(name), shard)
}

/// The names in a folder, with those in its partitions in place of the partitions themselves.
fn contents(folder: &Path) -> io::Result<Vec<String>> {
    let (mut names, mut unread) = (Vec::new(), vec![String::new()]);
    while let Some(partition) = unread.pop() {
        for entry in unless_absent(fs::read_dir(folder.join(&partition)))?.into_iter().flatten() {
            let entry = entry?;
            let name = format!("{partition}{}", entry.file_name().to_string_lossy());
            match hive::is_partition(&entry.file_name()) && entry.file_type()?.is_dir() {
                true => unread.push(name + "/"),
                false => names.push(name),
            }
        }
    }
    Ok(names)
}

/// The other shards see to their own parts.
fn remove_dead_parts(folder: &Path, own: Option<Shard>) -> io::Result<()> {
    let (mut pending, mut finished) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    for name in contents(folder)? {
        let shard = manifest::shard_of(&name);
        let Some(run) = manifest::run_of_own(&name).filter(|_| !are_siblings(shard, own)) else { continue };
        let manifest = folder.join(manifest::file_name(shard));
        if !pending.contains_key(run) {
            pending.insert(run.to_owned(), Staged::is_pending(&manifest, run)?);
        }
        if !pending[run] {
            finished.entry(manifest).or_default().push(PathBuf::from(name));
        }
    }
    for (manifest, names) in finished {
        // Read only now: a run that was no longer pending above has either committed by now or never will.
        // While the manifest cannot be understood, any part may be one that it lists.
        let Ok(current) = Manifest::read_file(&Storage::Local, &manifest) else { continue };
        for name in names.iter().filter(|name| !current.as_ref().is_some_and(|manifest| manifest.lists(name))) {
            unless_absent(fs::remove_file(folder.join(name)))?;
            let mut partitions = name.ancestors().skip(1).filter(|partition| !partition.as_os_str().is_empty());
            // Stops, as it should, at one that is not empty.
            let _ = partitions.try_for_each(|partition| fs::remove_dir(folder.join(partition)));
        }
    }
    Ok(())
}
