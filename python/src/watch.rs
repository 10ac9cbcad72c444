//! A job's latest progress, kept for Python to ask about, so that the job's threads never need the GIL.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use forebay::cli::Reporter;
use forebay::{Progress, Stats};
use serde::Serialize;
use serde_json::json;

/// A program makes many quick calls, and a bar for each would flicker.
const QUIET_AT_FIRST: Duration = Duration::from_millis(500);

pub(crate) struct Watch {
    /// Shows the progress on standard error, as the command does.
    reporter: Option<Reporter>,
    started: Instant,
    latest: Mutex<Latest>,
}

#[derive(Default, Serialize)]
struct Latest {
    phase: String,
    /// The bytes of a download so far.
    done: u64,
    /// The bytes of a download, or the most rows.
    total: Option<u64>,
    stats: Option<Stats>,
    #[serde(skip)]
    notes: Vec<String>,
}

impl Watch {
    pub(crate) fn new(quiet: bool) -> Self {
        Self { reporter: (!quiet).then(Reporter::default), started: Instant::now(), latest: Mutex::default() }
    }

    pub(crate) fn observe(&self, progress: Progress<'_>) {
        let mut latest = self.lock();
        let (phase, done, total, stats) = match progress {
            Progress::Note(note) => return latest.notes.push(note.into()),
            Progress::Checking => ("Checking the input".into(), 0, None, None),
            Progress::Loading => ("Loading the model".into(), 0, None, None),
            Progress::Downloading(file) => (format!("Downloading {}", file.file), file.done, Some(file.total), None),
            Progress::Running { stats, total, .. } => ("Running".into(), 0, total, Some(stats.clone())),
            Progress::Finished(stats) => ("Running".into(), 0, latest.total, Some(stats.clone())),
            _ => return,
        };
        (latest.phase, latest.done, latest.total, latest.stats) = (phase, done, total, stats);
        drop(latest);
        if let Some(reporter) = self.reporter.as_ref().filter(|_| self.started.elapsed() > QUIET_AT_FIRST) {
            reporter.show(progress);
        }
    }

    pub(crate) fn runs_a_model(&self) -> bool {
        self.lock().stats.as_ref().is_some_and(|stats| stats.device.is_some())
    }

    pub(crate) fn to_json(&self) -> String {
        json!(*self.lock()).to_string()
    }

    pub(crate) fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.lock().notes)
    }

    pub(crate) fn clear(&self) {
        self.reporter.iter().for_each(Reporter::clear);
    }

    fn lock(&self) -> MutexGuard<'_, Latest> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
