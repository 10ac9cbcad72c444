//! Counters that workers update as they go, for the progress bar and the final statistics.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::lock;

/// Where one stage's time went, summed over its threads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageStats {
    /// `read`, `fetch`, `prepare`, the model's step such as `classify`, `collect` or `write`.
    pub name: String,
    /// How many threads run the stage. For `fetch`, how many requests can be made at once.
    pub threads: usize,
    /// Rows that it has finished. One that is reused or fails early does not reach the later stages of its model.
    #[serde(default)]
    pub rows: u64,
    /// Time spent working.
    pub busy_seconds: f64,
    /// Time spent waiting for the stage before or after.
    pub waiting_seconds: f64,
}

#[derive(Debug)]
pub(crate) struct Stage {
    name: String,
    threads: usize,
    rows: AtomicU64,
    busy_nanos: AtomicU64,
    waiting_nanos: AtomicU64,
}

impl Stage {
    pub(crate) fn new(name: &str, threads: usize) -> Arc<Self> {
        Arc::new(Self { name: name.into(), threads, rows: 0.into(), busy_nanos: 0.into(), waiting_nanos: 0.into() })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// Starts timing one of the stage's threads.
    pub(crate) fn clock(self: &Arc<Self>) -> Clock {
        Clock { stage: Arc::clone(self), lap_start: Instant::now() }
    }

    pub(crate) fn stats(&self) -> StageStats {
        StageStats {
            name: self.name.clone(),
            threads: self.threads,
            rows: self.rows.load(Relaxed),
            busy_seconds: self.busy_nanos.load(Relaxed) as f64 / 1e9,
            waiting_seconds: self.waiting_nanos.load(Relaxed) as f64 / 1e9,
        }
    }
}

/// A lap timer: each call books the time since the previous one.
pub(crate) struct Clock {
    stage: Arc<Stage>,
    lap_start: Instant,
}

impl Clock {
    /// Counts rows that the stage has finished.
    pub(crate) fn passed(&self, rows: usize) {
        self.stage.rows.fetch_add(rows as u64, Relaxed);
    }

    pub(crate) fn worked(&mut self) {
        let lap = self.lap();
        self.stage.busy_nanos.fetch_add(lap, Relaxed);
    }

    pub(crate) fn waited(&mut self) {
        let lap = self.lap();
        self.stage.waiting_nanos.fetch_add(lap, Relaxed);
    }

    fn lap(&mut self) -> u64 {
        let start = std::mem::replace(&mut self.lap_start, Instant::now());
        (self.lap_start - start).as_nanos() as u64
    }
}

/// The counters of one model's pool, or of one function.
#[derive(Debug, Default)]
pub(crate) struct Meter {
    pub(crate) is_of_function: bool,
    /// Finished rows, the failed and the reused among them.
    pub(crate) rows: AtomicU64,
    pub(crate) failed: AtomicU64,
    pub(crate) reused: AtomicU64,
    pub(crate) cut_off: AtomicU64,
    pub(crate) first_failure: OnceLock<String>,
    stages: Mutex<Vec<Arc<Stage>>>,
}

impl Meter {
    pub(crate) fn of_function() -> Self {
        Self { is_of_function: true, ..Self::default() }
    }

    /// `row` is counted from one.
    pub(crate) fn count_failure(&self, row: u64, reason: &str) {
        self.failed.fetch_add(1, Relaxed);
        self.first_failure.get_or_init(|| format!("row {row}: {reason}"));
    }

    pub(crate) fn add_stage(&self, name: &str, threads: usize) -> Arc<Stage> {
        let stage = Stage::new(name, threads);
        lock(&self.stages).push(Arc::clone(&stage));
        stage
    }

    /// Adds a stage that turned out to be needed, before the one at `place`.
    pub(super) fn insert_stage(&self, place: usize, name: &str, threads: usize) -> Arc<Stage> {
        let stage = Stage::new(name, threads);
        lock(&self.stages).insert(place, Arc::clone(&stage));
        stage
    }

    /// The stages in the order that rows pass them. The first is the wait for input.
    pub(crate) fn stages(&self) -> Vec<StageStats> {
        lock(&self.stages).iter().map(|stage| stage.stats()).collect()
    }
}
