//! Where a job's time went, from the file that `--stats` wrote.

use std::path::Path;

use serde::Serialize;

use crate::io::store;
use crate::{Error, Result, Stats};

#[derive(Serialize)]
pub(super) struct Timing {
    stats: Stats,
    /// Rows that the model computed in a second. Those that a journal gave took no time.
    rate: f64,
    /// The share of the run that each stage's threads were busy.
    busy: Vec<f64>,
}

impl Timing {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let stats = serde_json::from_slice::<Stats>(&store::read(&path.to_string_lossy())?).ok();
        let stats = stats.filter(|stats| !stats.stages.is_empty() && stats.seconds > 0.0).ok_or_else(|| {
            Error::Invalid(format!(
                "{}: these are not statistics. Give the file that the job's --stats wrote.",
                path.display()
            ))
        })?;
        let busy = stats.stages.iter().map(|stage| stage.busy_seconds / stage.threads.max(1) as f64 / stats.seconds);
        let rate = stats.rows.saturating_sub(stats.reused_rows) as f64 / stats.seconds;
        Ok(Self { busy: busy.map(|share| share.clamp(0.0, 1.0)).collect(), rate, stats })
    }
}
