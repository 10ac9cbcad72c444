//! Where a run's journal lies. The same command always finds the same folder.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, access};
use xxhash_rust::xxh3::xxh3_128;

use super::RunOptions;
use super::plan::Plan;
use crate::Result;
use crate::engine::journal::{self, fault};
use crate::io::{NAME_BYTES, store};

/// How long a journal in the cache is kept after its last answer.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30 * 24 * 3600);

/// The folder that the user named; or else a hidden one by an output on this machine; or else one in the user's cache.
pub(super) fn choose(plan: &Plan, output: Option<&Path>, options: &RunOptions) -> Result<PathBuf> {
    if let Some(folder) = &options.journal {
        fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)).map_err(fault(folder))?;
        return Ok(folder.clone());
    }
    // Shards that shared a journal would each read all of it.
    let own = output.zip(plan.shard).map(|(folder, shard)| folder.join(format!("shard-{}", shard.label())));
    let output = own.as_deref().or(output);
    if let Some(output) = output.filter(|output| !store::is_url(output)) {
        return Ok(match output.file_name().filter(|_| !stands_alone(output)) {
            Some(name) => output.with_file_name(hidden_name(name)),
            None => output.join(".journal"),
        });
    }
    // A job with no model makes no folder.
    let journals =
        cached("journals").filter(|_| plan.operators.is_empty()).unwrap_or_else(|| in_cache("journals", options));
    // As beside a file, one output has one journal, whatever else in the command changes.
    let url = output.and_then(|url| store::absolute(url).ok()).map(|url| url.components().collect::<PathBuf>());
    let id = url.map_or(plan.id, |url| xxh3_128(url.as_os_str().as_encoded_bytes()));
    let journal = journals.join(format!("{id:032x}"));
    if !plan.operators.is_empty() {
        fs::create_dir_all(&journals).map_err(fault(&journals))?;
        remove_forgotten(&journals, &journal);
    }
    Ok(journal)
}

/// The folder `name` in the user's cache, or else in the temporary folder, as a container's home is often read-only.
pub(super) fn in_cache(name: &str, options: &RunOptions) -> PathBuf {
    let is_usable = |folder: &PathBuf| fs::create_dir_all(folder).is_ok() && access(folder, Access::WRITE_OK).is_ok();
    let own = || options.temporary_folder().join(format!("forebay-{name}-{}", rustix::process::getuid().as_raw()));
    cached(name).filter(is_usable).unwrap_or_else(own)
}

fn cached(name: &str) -> Option<PathBuf> {
    dirs::cache_dir().map(|cache| cache.join("forebay").join(name))
}

/// Nobody sees the journals in the cache, so one whose job is never finished, as after `| head`, would stay for ever.
fn remove_forgotten(journals: &Path, spared: &Path) {
    let is_old = |entry: &DirEntry| {
        let changed = entry.metadata().and_then(|metadata| metadata.modified());
        changed.is_ok_and(|changed| changed.elapsed().is_ok_and(|age| age > FORGOTTEN_AFTER))
    };
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    for folder in entries(journals).filter(is_old).map(|entry| entry.path()) {
        if folder != spared && entries(&folder).all(|segment| is_old(&segment)) {
            // It is another job's, so it must not stop this one.
            let _ = journal::remove(&folder, None);
        }
    }
}

/// The name of the journal beside an output. It is made from a hash if it would otherwise be too long.
fn hidden_name(output: &OsStr) -> OsString {
    let name = OsString::from_iter([".".as_ref(), output, ".journal".as_ref()]);
    if name.len() <= NAME_BYTES {
        name
    } else {
        format!(".{:032x}.journal", xxh3_128(output.as_encoded_bytes())).into()
    }
}

/// Whether `output` is a folder beside which a journal could not be written, or might not outlive the job, as with
/// a volume that is mounted in a container.
fn stands_alone(output: &Path) -> bool {
    let parent = output.join("..");
    let device = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
    output.is_dir() && (device(output) != device(&parent) || access(&parent, Access::WRITE_OK).is_err())
}
