//! Walks the folders below one input, and adds the files that are wanted to the listing.
//!
//! A folder of parts is read as its manifest lists it, and a folder whose numbered files are half replaced is refused.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::entries::{Entries, Entry};
use super::pattern::Progress;
use super::root::Root;
use super::{Found, Listing, Selection, on_disk, spooling};
use crate::io::manifest::{self, Manifest};
use crate::io::store::{Storage, Version};
use crate::io::{Error, Result, hive, numbered};

/// Where Spark and Hadoop leave the files of attempts that were never committed, whose rows would be read twice.
const UNCOMMITTED: &str = "_temporary";

pub(super) struct Walk<'a> {
    listing: &'a mut Listing,
    selection: &'a mut dyn Selection,
    root: &'a Root,
    /// The real paths of the folders being walked, so that a link back to one is not followed.
    ancestors: Vec<PathBuf>,
    /// The folders of parts whose parts are known to be there.
    checked: HashSet<PathBuf>,
}

/// A folder that is being walked.
struct Place<'a> {
    path: &'a Path,
    /// Within the input.
    name: &'a Path,
    progress: &'a Progress,
    /// The folder of parts that it is a partition of, and that folder's manifest.
    parts: Option<(&'a Path, &'a Manifest)>,
}

impl<'a> Walk<'a> {
    /// `name` is the root's name within the input.
    pub(super) fn run(
        listing: &'a mut Listing,
        selection: &'a mut dyn Selection,
        root: &'a Root,
        name: &Path,
    ) -> Result<()> {
        let mut walk = Self { listing, selection, root, ancestors: Vec::new(), checked: HashSet::new() };
        if root.is_file {
            return walk.offer(&root.start, name, name, Found::Named, root.version.as_ref());
        }
        let entries = Entries::of(&root.storage, &root.start, &root.pattern)?;
        let above = walk.parts_above()?;
        let parts = above.as_ref().map(|(folder, manifest)| (*folder, manifest));
        walk.folder(Place { path: &root.start, name, progress: &root.pattern.start(), parts }, entries)
    }

    /// The folder of parts of which the root is a partition, if it is one.
    fn parts_above(&self) -> Result<Option<(&'a Path, Manifest)>> {
        let partitions =
            self.root.start.ancestors().take_while(|folder| folder.file_name().is_some_and(hive::is_partition));
        for partition in partitions.filter(|_| self.selection.follows_manifests()) {
            let folder = partition.parent().unwrap_or(Path::new(""));
            if let Some(manifest) = Manifest::read(&self.root.storage, folder)? {
                let is_listed = self.root.start.strip_prefix(folder).is_ok_and(|name| manifest.lists(name));
                return Ok(is_listed.then_some((folder, manifest)));
            }
        }
        Ok(None)
    }

    fn folder(&mut self, place: Place<'_>, mut entries: Entries) -> Result<()> {
        let (Root { storage, pattern, .. }, folder) = (self.root, place.path);
        if let Storage::Local = storage {
            let real = on_disk(folder).canonicalize().map_err(Error::reading(folder))?;
            if self.ancestors.contains(&real) {
                return Ok(());
            }
            self.ancestors.push(real);
        }
        let (whole, follows) = (pattern.is_complete(place.progress), self.selection.follows_manifests());
        let own = if follows && entries.may_have_manifest() { Manifest::read(storage, folder)? } else { None };
        let parts = own.as_ref().map(|manifest| (folder, manifest)).or(place.parts);
        if let Some(parts) = parts.filter(|_| whole) {
            self.check(parts)?;
        }
        let mut unsettled = HashSet::new();

        while let Some(entry) = entries.next() {
            let Entry { name: entry, is_folder, version } = entry.map_err(Error::reading(folder))?;
            let (mut path, progress) = (folder.join(&entry), pattern.advance(place.progress, &entry));
            if entry.is_empty() {
                // In a bucket, `a//b` lies in a folder with no name.
                path.as_mut_os_string().push("/");
            }
            if own.is_some() && manifest::is_manifest(&entry) {
                continue;
            }
            if follows && numbered::is_record(&entry) {
                unsettled.extend(numbered::unsettled(storage, &path)?);
                continue;
            }
            if follows && is_folder && entry == UNCOMMITTED {
                self.listing.skipped += 1;
                continue;
            }
            let matched = pattern.is_complete(&progress);
            let listed = parts.filter(|(top, manifest)| path.strip_prefix(top).is_ok_and(|name| manifest.lists(name)));
            if matched && follows && (whole || manifest::is_part(&entry)) {
                match (listed, parts) {
                    (Some(parts), _) => self.check(parts)?,
                    (None, Some(_)) => {
                        self.listing.skipped += 1;
                        continue;
                    }
                    (None, None) if manifest::is_part(&entry) => return Err(manifest::missing(folder)),
                    (None, None) => {}
                }
            }
            let name = place.name.join(&entry);
            if is_folder && !progress.is_empty() {
                // A partition that the manifest does not list is left from a job that never committed.
                let parts = listed.or(parts.filter(|_| hive::is_partition(&entry)));
                let below = entries.below(storage, &path)?;
                self.folder(Place { path: &path, name: &name, progress: &progress, parts }, below)?;
            } else if matched && entry.to_str().is_some_and(|entry| unsettled.contains(entry)) {
                return Err(numbered::half_replaced(&path));
            } else if matched {
                let found = if !whole && pattern.names_extension_of(&path) { Found::Named } else { Found::Browsing };
                let within_parts = listed.and_then(|(top, _)| path.strip_prefix(top).ok());
                let longest = within_parts.filter(|within| !name.ends_with(within)).unwrap_or(&name);
                self.offer(&path, &name, longest, found, version.as_ref())?;
            } else if whole {
                self.listing.skipped += 1;
            }
        }
        self.ancestors.pop();
        Ok(())
    }

    fn check(&mut self, (folder, manifest): (&Path, &Manifest)) -> Result<()> {
        if self.checked.insert(folder.into()) {
            manifest.check_parts(&self.root.storage, folder)?;
            self.listing.partition_types.extend(manifest.partition_types());
        }
        Ok(())
    }

    /// `partitioned` is the end of `path` in which a folder's name can give a column's value.
    fn offer(
        &mut self,
        path: &Path,
        name: &Path,
        partitioned: &Path,
        found: Found,
        version: Option<&Version>,
    ) -> Result<()> {
        if !self.selection.wants(path, found)? {
            self.listing.skipped += 1;
            return Ok(());
        }
        self.listing.count += 1;
        let object = version.map(|version| format!("{} {version}", self.listing.buckets.len() - 1)).unwrap_or_default();
        let partition = hive::partition_of(partitioned);
        self.listing.has_partitions |= !partition.is_empty();
        [path.as_os_str().as_bytes(), name.as_os_str().as_bytes(), partition.as_bytes(), object.as_bytes()]
            .iter()
            .try_for_each(|record| self.listing.spool.push(record))
            .map_err(spooling)
    }
}
