//! Where a run's journal lies. The same command always finds the same folder.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::RunOptions;
use super::plan::Plan;
use crate::Result;
use crate::engine::journal::fault;

/// The folder that the user named; or else a hidden one by the output; or else one in the user's cache.
pub(super) fn choose(plan: &Plan, output: Option<&Path>, options: &RunOptions) -> Result<PathBuf> {
    if let Some(folder) = &options.journal {
        fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)).map_err(fault(folder))?;
        return Ok(folder.clone());
    }
    if let Some(output) = output {
        return Ok(match output.file_name().filter(|_| !stands_alone(output)) {
            Some(name) => output.with_file_name(OsString::from_iter([".".as_ref(), name, ".journal".as_ref()])),
            None => output.join(".journal"),
        });
    }
    // A container's home folder is often read-only.
    let is_usable = |folder: &PathBuf| {
        plan.operators.is_empty() || (fs::create_dir_all(folder).is_ok() && access(folder, Access::WRITE_OK).is_ok())
    };
    let own = || options.temporary_folder().join(format!("forebay-journals-{}", rustix::process::getuid().as_raw()));
    let journals = dirs::cache_dir().map(|cache| cache.join("forebay/journals")).filter(is_usable).unwrap_or_else(own);
    if !plan.operators.is_empty() {
        fs::create_dir_all(&journals).map_err(fault(&journals))?;
    }
    Ok(journals.join(format!("{:032x}", plan.id)))
}

/// Whether `output` is a folder beside which a journal could not be written, or might not outlive the job, as with
/// a volume that is mounted in a container.
fn stands_alone(output: &Path) -> bool {
    let parent = output.join("..");
    let device = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
    output.is_dir() && (device(output) != device(&parent) || access(&parent, Access::WRITE_OK).is_err())
}
