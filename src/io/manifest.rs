//! The manifest of a folder of parts, and the names of those parts.
//!
//! A folder's rows are those of the parts that its manifest lists. Replacing the manifest is the commit.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::Path;

use arrow::datatypes::{DataType, FieldRef};
use serde::{Deserialize, Serialize};

use super::sharded::{self, Shard, Share};
use super::store::{Storage, unless_absent};
use super::{Error, Format, Result, hive};

/// Spark, pyarrow and pandas pass over a name that starts with an underscore.
pub(super) const FILE_NAME: &str = "_forebay.json";

/// Parquet parts, all in the folder itself.
const PLAIN_VERSION: u32 = 1;

/// Parts of any format, which may lie in partitions.
const VERSION: u32 = 2;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    version: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    partition_by: Vec<PartitionColumn>,
    /// If it lists one shard of the folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) share: Option<Share>,
    /// If it stands for several shards, why they are not one whole table.
    #[serde(skip)]
    flaw: Option<String>,
    /// In row order, which is also the order of their names.
    parts: Vec<Part>,
}

#[derive(Debug, Serialize, Deserialize)]
struct PartitionColumn {
    name: String,
    /// As Arrow spells it.
    r#type: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Part {
    /// Its path within the folder.
    pub(super) name: String,
    pub(super) rows: u64,
    pub(super) bytes: u64,
}

impl Manifest {
    pub(super) fn new(mut parts: Vec<Part>, format: Format, partition_by: &[FieldRef]) -> Self {
        parts.sort_by(|a, b| a.name.cmp(&b.name));
        let version = if format == Format::Parquet && partition_by.is_empty() { PLAIN_VERSION } else { VERSION };
        let column = |field: &FieldRef| PartitionColumn {
            name: field.name().clone(),
            r#type: hive::plain(field.data_type()).to_string(),
        };
        Self { version, partition_by: partition_by.iter().map(column).collect(), share: None, flaw: None, parts }
    }

    /// The parts of all of them, if there are any.
    pub(super) fn joined(manifests: Vec<Self>, flaw: Option<String>) -> Option<Self> {
        let mut all = manifests.into_iter().reduce(|mut all, more| {
            all.parts.extend(more.parts);
            all
        })?;
        all.parts.sort_by(|a, b| a.name.cmp(&b.name));
        Some(Self { flaw, ..all })
    }

    /// The folder's manifest, or else those of its shards.
    pub(super) fn read(storage: &Storage, folder: &Path) -> Result<Option<Self>> {
        match Self::read_file(storage, &folder.join(FILE_NAME))? {
            None => sharded::read(storage, folder),
            whole => Ok(whole),
        }
    }

    pub(super) fn read_file(storage: &Storage, path: &Path) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let Some(bytes) = unless_absent(storage.read(path)).map_err(Error::reading(path))? else { return Ok(None) };
        let damaged = |error| Error::invalid(path, format!("the manifest is damaged: {error}"));
        let Versioned { version } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if !(PLAIN_VERSION..=VERSION).contains(&version) {
            let reason = format!("the manifest has version {version}, and this forebay reads up to version {VERSION}");
            return Err(Error::invalid(path, reason));
        }
        let mut manifest: Self = serde_json::from_slice(&bytes).map_err(damaged)?;
        manifest.parts.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Some(manifest))
    }

    pub(super) fn to_bytes(&self) -> io::Result<Vec<u8>> {
        Ok(serde_json::to_vec_pretty(self)?)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|part| part.name.as_str())
    }

    pub(super) fn rows(&self) -> u64 {
        self.parts.iter().map(|part| part.rows).sum()
    }

    /// Whether `name` is a part, or a partition that holds one.
    pub(super) fn lists(&self, name: &Path) -> bool {
        let first_from = |name: &str| self.parts.get(self.parts.partition_point(|part| *part.name < *name));
        name.to_str().is_some_and(|name| {
            let folder = format!("{name}/");
            first_from(name).is_some_and(|part| part.name == name)
                || first_from(&folder).is_some_and(|part| part.name.starts_with(&folder))
        })
    }

    pub(super) fn partition_types(&self) -> impl Iterator<Item = (String, DataType)> {
        self.partition_by.iter().filter_map(|column| Some((column.name.clone(), column.r#type.parse().ok()?)))
    }

    /// Fails if a shard or a listed part is missing, or if a part has another size, as after a copy that was cut short.
    pub(super) fn check_parts(&self, storage: &Storage, folder: &Path) -> Result<()> {
        if let Some(flaw) = &self.flaw {
            return Err(Error::invalid(super::listing::on_disk(folder), flaw));
        }
        let mut objects = HashMap::new();
        if let Storage::Bucket(bucket) = storage {
            objects = bucket.list(folder, "", true).collect::<io::Result<_>>().map_err(Error::reading(folder))?;
        }
        for part in &self.parts {
            let path = folder.join(&part.name);
            let size = match (storage, objects.get(&part.name)) {
                (Storage::Local, _) => path.metadata().map(|file| file.len()),
                (_, Some(Some(version))) => Ok(version.size),
                _ => Err(ErrorKind::NotFound.into()),
            };
            let reason = match size {
                Ok(size) if size == part.bytes => continue,
                Ok(size) => format!("it has {size} bytes, but its manifest says {}", part.bytes),
                Err(cause) => format!("the manifest lists this part, but it cannot be read: {cause}"),
            };
            return Err(Error::invalid(path, reason));
        }
        Ok(())
    }
}

pub(super) fn is_manifest(name: &OsStr) -> bool {
    name == FILE_NAME || name.to_str().and_then(Shard::of_manifest).is_some()
}

/// The name of the manifest of a shard, or of a whole folder.
pub(super) fn file_name(shard: Option<Shard>) -> String {
    shard.map_or(FILE_NAME.into(), Shard::manifest_name)
}

/// The error for a folder that holds our parts and no manifest.
pub(super) fn missing(folder: &Path) -> Error {
    let reason = format!(
        "it holds parts but no {FILE_NAME}, so some may be missing. Run the job that writes it again, or name the \
         files one by one."
    );
    Error::invalid(super::listing::on_disk(folder), reason)
}

/// A part's path within its folder. In a partition, its name ends in how many levels down it lies, so that it is
/// never mistaken for a part of an output that somebody writes above or below.
pub(super) fn part_name(partition: &str, shard: Option<Shard>, run: &str, index: usize, format: Format) -> String {
    let shard = shard.map(|shard| shard.label() + "-").unwrap_or_default();
    let depth = Some(partition.matches('/').count()).filter(|&depth| depth > 0).map(|depth| format!("-{depth}"));
    format!("{partition}part-{shard}{index:06}-forebay-{run}{}.{}", depth.unwrap_or_default(), format.extension())
}

/// Where the part `name` lies in its folder until the commit.
pub(super) fn hidden(name: &str) -> String {
    format!(".{}.tmp", name.rsplit('/').next().unwrap_or(name))
}

/// Whether [`part_name`] made this name of a file.
pub(super) fn is_part(name: &OsStr) -> bool {
    name.to_str().and_then(run_and_depth).is_some()
}

/// The run that wrote the file at `name` within a folder, if it is a part of that folder, hidden or not.
pub(super) fn run_of_own(name: &str) -> Option<&str> {
    if let Some(part) = name.strip_prefix('.') {
        return run_and_depth(part.strip_suffix(".tmp")?).map(|(run, _)| run);
    }
    let (run, depth) = run_and_depth(name.rsplit('/').next()?)?;
    let mut folders = name.rsplit('/').skip(1);
    (folders.clone().count() == depth && folders.all(|folder| hive::is_partition(folder.as_ref()))).then_some(run)
}

/// The shard that wrote a part, hidden or not.
pub(super) fn shard_of(part: &str) -> Option<Shard> {
    let (numbers, _) = part.rsplit('/').next()?.split_once("part-")?.1.split_once("-forebay-")?;
    Shard::of_label(numbers.rsplit_once('-')?.0)
}

fn run_and_depth(name: &str) -> Option<(&str, usize)> {
    let (stem, extension) = name.strip_prefix("part-")?.rsplit_once('.')?;
    let (index, run) = stem.split_once("-forebay-")?;
    let index = index.rsplit_once('-').filter(|_| shard_of(name).is_some()).map_or(index, |(_, index)| index);
    let (run, depth) = run.split_once('-').unwrap_or((run, "0"));
    let ours = index.bytes().all(|byte| byte.is_ascii_digit()) && run.bytes().all(|byte| byte.is_ascii_alphanumeric());
    Some((run, depth.parse().ok()?)).filter(|_| ours && Format::of_extension(extension).is_some())
}
