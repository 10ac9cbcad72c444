//! A folder that several jobs write at once, each a shard of the rows.
//!
//! Each shard commits a manifest of its own, which records the job, and never touches the files of the others. The
//! folder reads as one table once it has every shard of one job.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::listing::on_disk;
use super::manifest::{self, Manifest};
use super::store::{Storage, unless_absent};
use super::{Error, Result};

/// Names sort in row order as long as their numbers have five digits.
const MOST_SHARDS: usize = 99_999;

const MANIFEST_PREFIX: &str = "_forebay-shard-";

/// One of several even runs of consecutive rows, counted from zero. Written `3/8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    /// The shard `index` of `count`.
    pub fn new(index: usize, count: usize) -> Result<Self, String> {
        if !(1..=MOST_SHARDS).contains(&count) {
            Err(format!("the number of shards is from 1 to {MOST_SHARDS}"))
        } else if index >= count {
            Err(format!("shards count from zero, so the last of {count} is {}/{count}", count - 1))
        } else {
            Ok(Self { index, count })
        }
    }

    /// Its number, from zero.
    pub fn index(self) -> usize {
        self.index
    }

    /// How many there are.
    pub fn count(self) -> usize {
        self.count
    }

    /// As it stands in the names of its files.
    pub(crate) fn label(self) -> String {
        format!("{:05}-of-{:05}", self.index, self.count)
    }

    pub(super) fn of_label(label: &str) -> Option<Self> {
        let (index, count) = label.split_once("-of-")?;
        Self::new(index.parse().ok()?, count.parse().ok()?).ok().filter(|shard| shard.label() == label)
    }

    pub(super) fn manifest_name(self) -> String {
        format!("{MANIFEST_PREFIX}{}.json", self.label())
    }

    pub(super) fn of_manifest(name: &str) -> Option<Self> {
        Self::of_label(name.strip_prefix(MANIFEST_PREFIX)?.strip_suffix(".json")?)
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let (index, count) = numbers.ok_or("give a shard's number and how many there are, as in 0/8")?;
        Self::new(index, count)
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// Which shard of which job a manifest is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Share {
    pub(crate) shard: Shard,
    /// The input as the user named it, for messages.
    pub(crate) input: String,
    pub(crate) input_hash: String,
    pub(crate) settings_hash: String,
}

impl Share {
    fn job(&self) -> (usize, &str, &str) {
        (self.shard.count, &self.input_hash, &self.settings_hash)
    }

    /// Completes "shards of …".
    fn difference(&self, other: &Self) -> &'static str {
        if self.input_hash != other.input_hash {
            "different inputs, or of an input that has changed"
        } else if self.shard.count != other.shard.count {
            "jobs that were split in different ways"
        } else {
            "jobs with different settings, models or functions"
        }
    }

    /// The rows that this shard has written to `folder`, if it has. It fails if the folder is another job's.
    pub(super) fn finished(&self, storage: &Storage, folder: &Path) -> Result<Option<u64>> {
        let present = present(storage, folder)?;
        let Some(&shard) = present.iter().find(|&&shard| shard == self.shard).or(present.first()) else {
            return Ok(None);
        };
        let Some((share, manifest)) = read_one(storage, folder, shard)? else { return Ok(None) };
        if share.job() != self.job() {
            let reason = format!(
                "shard {shard} there, from {}, and this shard {}, from {}, are of {}. Write somewhere else, or \
                 replace every shard with --overwrite.",
                share.input,
                self.shard,
                self.input,
                share.difference(self)
            );
            return Err(Error::invalid(folder, reason));
        }
        if shard != self.shard || Manifest::read_file(storage, &folder.join(manifest::FILE_NAME))?.is_some() {
            return Ok(None);
        }
        manifest.check_parts(storage, folder).map(|()| Some(manifest.rows()))
    }
}

/// Whether two runs write different shards of one folder. None stands for a run that writes it all.
pub(super) fn are_siblings(one: Option<Shard>, other: Option<Shard>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one.count == other.count && one.index != other.index)
}

/// Whether `name` is the manifest of an output that cannot share a folder with `own`.
pub(super) fn is_rival(name: &str, own: Option<Shard>) -> bool {
    manifest::is_manifest(name.as_ref()) && Shard::of_manifest(name).map(Shard::count) != own.map(Shard::count)
}

/// The manifests of the folder's shards as one, which knows if they do not make a whole table.
pub(super) fn read(storage: &Storage, folder: &Path) -> Result<Option<Manifest>> {
    let read = present(storage, folder)?.into_iter().filter_map(|shard| read_one(storage, folder, shard).transpose());
    let (shares, manifests): (Vec<_>, Vec<_>) = read.collect::<Result<_>>()?;
    Ok(Manifest::joined(manifests, flaw(&shares)))
}

fn present(storage: &Storage, folder: &Path) -> Result<Vec<Shard>> {
    let names = unless_absent(storage.files(folder, MANIFEST_PREFIX)).map_err(Error::reading(on_disk(folder)))?;
    let mut shards = Vec::from_iter(names.iter().flatten().filter_map(|name| Shard::of_manifest(name)));
    shards.sort_by_key(|shard| (shard.count, shard.index));
    Ok(shards)
}

fn read_one(storage: &Storage, folder: &Path, shard: Shard) -> Result<Option<(Share, Manifest)>> {
    let path = folder.join(shard.manifest_name());
    let Some(mut manifest) = Manifest::read_file(storage, &path)? else { return Ok(None) };
    match manifest.share.take().filter(|share| share.shard == shard) {
        Some(share) => Ok(Some((share, manifest))),
        None => Err(Error::invalid(path, format!("the manifest is damaged: it is not that of shard {shard}"))),
    }
}

/// Why these shards, which are in order, are not one whole table.
fn flaw(shares: &[Share]) -> Option<String> {
    let mut jobs = IndexMap::<_, Vec<&Share>>::new();
    for share in shares {
        jobs.entry(share.job()).or_default().push(share);
    }
    let first = shares.first()?;
    if let Some(other) = shares.iter().find(|share| share.job() != first.job()) {
        let describe = |job: &Vec<&Share>| {
            let numbers = ranges(job.iter().map(|share| share.shard.index));
            format!("{numbers} of {} from {}", job[0].shard.count, job[0].input)
        };
        return Some(format!(
            "it holds shards of {}: {}. Write the wrong ones again, with --overwrite.",
            first.difference(other),
            Vec::from_iter(jobs.values().map(describe)).join("; ")
        ));
    }
    let count = first.shard.count;
    let is_missing = |index: &usize| shares.binary_search_by_key(index, |share| share.shard.index).is_err();
    let missing = Vec::from_iter((0..count).filter(is_missing));
    Some(match missing[..] {
        [] => return None,
        [only] => format!("shard {only}/{count} is missing. Wait for it, or run it again."),
        _ => format!("shards {} of {count} are missing. Wait for them, or run them again.", ranges(missing)),
    })
}

/// Ascending numbers as `1,4-6`, which `sbatch --array` takes.
fn ranges(numbers: impl IntoIterator<Item = usize>) -> String {
    let numbers = Vec::from_iter(numbers);
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(runs).join(",")
}
