//! One file for each partition, under a pattern such as `out/day-*.csv`, on this machine or in a bucket.
//!
//! The files are written under hidden names and renamed at the end. Those of an older run that the new one does not
//! replace are removed, and no others. A commit first removes any other run's hidden files, so that run cannot finish.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::file::{NewFile, probe, storage_for};
use super::parts::Claim;
use super::staged::{folder_of, new_run, sync_folder};
use super::{already_exists, folder, is_an_input};
use crate::io::manifest::Manifest;
use crate::io::store::{self, Storage};
use crate::io::{Error, Format, Result, numbered};

const DIGITS: usize = 6;

pub(super) struct Series {
    storage: Storage,
    folder: PathBuf,
    pattern: String,
    /// What replaces the `*`, if not numbers.
    names: Vec<String>,
    run: String,
    overwrite: bool,
    created: bool,
    /// Each file's hidden name and its own.
    files: Vec<(PathBuf, PathBuf)>,
}

impl Series {
    pub(super) fn claim(
        path: &Path,
        names: &[String],
        overwrite: bool,
        is_input: &dyn Fn(&Path) -> bool,
    ) -> Result<Self> {
        let (folder, pattern) = (folder_of(path), path.file_name().unwrap_or_default().to_string_lossy());
        let mut distinct = BTreeSet::new();
        if let Some(name) = names.iter().find(|name| name.contains(['/', '\0']) || !distinct.insert(*name)) {
            return Err(Error::invalid(
                path,
                format!("each file needs a name of its own with no /, and {name:?} is not one"),
            ));
        }
        let (storage, mut created) = (storage_for(folder)?, false);
        match storage.clone() {
            Storage::Bucket(bucket) => {
                let folder = folder.to_owned();
                store::wait(async move { probe(&bucket, &folder).await })
            }
            _ => {
                created = folder::create(folder)?;
                // A name that is too long must fail now, and not at the commit.
                let longest = names.iter().max_by_key(|name| name.len()).cloned().unwrap_or("0".repeat(DIGITS));
                folder
                    .join(pattern.replace('*', &longest))
                    .try_exists()
                    .and_then(|_| tempfile::tempfile_in(folder))
                    .map(drop)
            }
        }
        .map_err(Error::writing(path))?;

        let (folder, pattern, names, run) = (folder.into(), pattern.into(), names.to_vec(), new_run());
        let series = Self { storage, folder, pattern, names, run, overwrite, created, files: Vec::new() };
        let Standing { in_the_way, unsettled, .. } = series.standing().map_err(Error::writing(path))?;
        if let Some(name) = in_the_way.iter().find(|name| is_input(&series.folder.join(name))) {
            return Err(is_an_input(&series.folder.join(name), "is"));
        }
        match in_the_way.difference(&unsettled).next().filter(|_| !overwrite) {
            Some(name) => Err(already_exists(&series.folder.join(name))),
            None => Ok(series),
        }
    }

    fn standing(&self) -> io::Result<Standing> {
        let [complete, unsettled] =
            numbered::records(&self.folder, &self.pattern).map(|record| numbered::read(&self.storage, &record));
        let (complete, unsettled) = (complete?, unsettled?);
        let (before, after) = self.pattern.split_once('*').unwrap_or_default();
        let names = BTreeSet::from_iter(self.names.iter().map(String::as_str));
        let may_be_written = |name: &str| {
            name.strip_prefix(before).and_then(|name| name.strip_suffix(after)).is_some_and(|star| {
                match names.is_empty() {
                    true => star.len() == DIGITS && star.bytes().all(|byte| byte.is_ascii_digit()),
                    false => names.contains(star),
                }
            })
        };
        let present = BTreeSet::from_iter(self.storage.files(&self.folder, before)?);
        let ours = BTreeSet::from_iter(complete.union(&unsettled).filter(|&name| present.contains(name)).cloned());
        let in_the_way = present.into_iter().filter(|name| ours.contains(name) || may_be_written(name)).collect();
        Ok(Standing { ours, unsettled, in_the_way })
    }
}

/// The files that are in the folder.
struct Standing {
    /// Those that earlier runs wrote.
    ours: BTreeSet<String>,
    /// Those of a commit that did not end.
    unsettled: BTreeSet<String>,
    /// Those that this run may replace or remove.
    in_the_way: BTreeSet<String>,
}

impl Claim for Series {
    fn create(&mut self, _: &str, index: usize, _: Format) -> io::Result<(String, NewFile)> {
        let star = match self.names.get(index) {
            Some(name) => name.clone(),
            None if self.names.is_empty() && index < 10usize.pow(DIGITS as u32) => format!("{index:0DIGITS$}"),
            None => {
                return Err(io::Error::other(format!("there are more partitions than the {index} names for files")));
            }
        };
        let name = self.pattern.replace('*', &star);
        let hidden = self.folder.join(format!("{}-{}-{index}", numbered::stem(&self.pattern), self.run));
        self.files.push((hidden.clone(), self.folder.join(&name)));
        Ok((name, NewFile::create(&self.storage, &hidden)?))
    }

    fn commit(&mut self, manifest: &Manifest) -> io::Result<()> {
        let Self { storage, folder, pattern, run, .. } = &*self;
        let Standing { ours, unsettled, in_the_way } = self.standing()?;
        let hidden = storage.files(folder, &format!("{}-", numbered::stem(pattern)))?;
        let (own, others): (Vec<_>, Vec<_>) = hidden.iter().partition(|name| name.contains(run));
        if own.len() < self.files.len() || (!self.overwrite && !in_the_way.is_subset(&unsettled)) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        storage.remove(others.into_iter().map(|name| folder.join(name)).collect())?;

        let [complete, marker] = numbered::records(folder, pattern);
        let names = BTreeSet::from_iter(manifest.names().map(str::to_owned));
        numbered::write(storage, &marker, &ours | &names)?;
        storage.rename(self.files.clone()).map_err(super::lost_to_another_run)?;
        storage.remove(ours.difference(&names).map(|name| folder.join(name)).collect())?;
        numbered::write(storage, &complete, names)?;
        storage.remove(vec![marker])?;
        if let Storage::Local = storage {
            [folder.as_path(), folder_of(folder)].into_iter().try_for_each(sync_folder)?;
        }
        self.files.clear();
        Ok(())
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        self.storage.discard(self.files.drain(..).map(|(hidden, _)| hidden).collect());
        if self.created {
            // Fails, as it should, unless the folder is empty.
            let _ = std::fs::remove_dir(&self.folder);
        }
    }
}
