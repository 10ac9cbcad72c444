//! The figures of a run, and the file that they are saved to.

use std::io::Read;
use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::RunOptions;
use crate::engine::StageStats;
use crate::{Error, Result};

/// What a run did. With several models, counts of rows that failed, were reused or were cut off are sums.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Stats {
    /// Rows that the first model finished, the failed and reused among them. With no model, rows written.
    pub rows: u64,
    /// Rows that have a reason in `error`, and no answer.
    pub failed_rows: u64,
    /// Rows whose answer came from the journal.
    pub reused_rows: u64,
    /// Answers that ended at the limit on their length.
    pub cut_off_rows: u64,
    /// Rows in the output.
    pub written_rows: u64,
    /// Files among the input that were passed over, such as notes among photos.
    pub skipped_files: u64,
    /// The first row that failed, counted from one among those that reached the model, and its reason.
    pub first_failure: Option<String>,
    /// From loaded models to a committed output.
    pub seconds: f64,
    /// Finding, downloading and loading the models.
    pub load_seconds: f64,
    /// Where the first model ran, such as `cpu` or `cuda:0,cuda:1`.
    pub device: Option<String>,
    /// The first model's precision.
    pub precision: Option<String>,
    /// The most resident memory that the process has had, where the system tells.
    pub peak_memory_bytes: Option<usize>,
    /// The stages, in the order that rows pass them.
    pub stages: Vec<StageStats>,
    /// Whether the rows were added to a table, so that another run would add them again.
    #[serde(skip)]
    pub appended: bool,
}

impl Stats {
    /// The stage whose threads were busiest, and the share of the time that they were, from 0 to 1.
    pub fn slowest_stage(&self) -> Option<(&str, f64)> {
        let load = |stage: &StageStats| stage.busy_seconds / stage.threads as f64;
        let slowest = self.stages.iter().max_by(|a, b| load(a).total_cmp(&load(b)))?;
        Some((&slowest.name, (load(slowest) / self.seconds).min(1.0)))
    }

    /// Ends a run that had nothing to do.
    pub(super) fn of_nothing(options: &RunOptions, is_data: impl Fn(&Path) -> bool) -> Result<Self> {
        let stats = Self::default();
        if let Some(path) = &options.stats {
            Self::check_target(path, options.overwrite, is_data).and_then(|()| stats.save(path))?;
        }
        Ok(stats)
    }

    pub(super) fn save(&self, path: &Path) -> Result<()> {
        let json = serde_json::to_string_pretty(self).map_err(io::Error::from);
        json.and_then(|json| fs::write(path, json + "\n")).map_err(|source| Error::Stats { path: path.into(), source })
    }

    /// Refuses a file that [`save`](Self::save) could not write, or should not, and changes nothing.
    pub(super) fn check_target(path: &Path, overwrite: bool, is_data: impl Fn(&Path) -> bool) -> Result<()> {
        if is_data(path) {
            return Err(Error::Invalid(format!(
                "{}: this is the job's input or output; give --stats a file of its own",
                path.display()
            )));
        }
        if !overwrite && holds_something_else(path) {
            let reason = "it exists, and does not hold statistics. Replace it with --overwrite.";
            return Err(Error::Invalid(format!("{}: {reason}", path.display())));
        }
        let probe = if path.is_dir() {
            Err(io::ErrorKind::IsADirectory.into())
        } else if path.exists() {
            rustix::fs::access(path, rustix::fs::Access::WRITE_OK).map_err(io::Error::from)
        } else {
            fs::write(path, "").and_then(|()| fs::remove_file(path))
        };
        probe.map_err(|source| Error::Stats { path: path.into(), source })
    }
}

/// Whether `path` is a file with something in it other than what an earlier run would have left.
/// A link may lead to a log, as `/dev/stderr` does.
fn holds_something_else(path: &Path) -> bool {
    const OPENING: &[u8] = b"{\n  \"rows\": ";
    let mut start = Vec::new();
    let is_plain_file = path.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
    is_plain_file
        && fs::File::open(path).and_then(|file| file.take(OPENING.len() as u64).read_to_end(&mut start)).is_ok()
        && !start.is_empty()
        && start != OPENING
}
