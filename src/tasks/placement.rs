//! Puts a copy of a model on each of the chosen devices.

use std::panic::resume_unwind;
use std::thread;

use forebay_models::{ModelFiles, Precision, Runtime};
use serde_json::{Value, json};

use super::{Loaded, Loading, ModelOptions, unstored};
use crate::engine::{Actor, Pool, Task};
use crate::{Error, Result};

/// The last version that changed what models answer. A release that changes nothing of that keeps users' journals.
const ANSWERS_SINCE: &str = "0.1.0";

/// A model's files and the devices that it will run on, all at one precision.
pub(super) struct Placement {
    pub(super) files: ModelFiles,
    runtimes: Vec<Runtime>,
}

impl Placement {
    /// Checks the devices first, since that is quicker than a download.
    pub(super) fn new(model: &str, options: &ModelOptions, loading: &Loading<'_>) -> Result<Self> {
        for (flag, value) in [("--actors", options.actors), ("--batch-size", options.batch_size)] {
            if value == Some(0) {
                return Err(Error::Invalid(format!("{flag} must be at least 1")));
            }
        }
        let mut runtimes: Vec<Runtime> = Vec::new();
        for device in options.device.resolve()? {
            // A row's answer must not depend on which device took it.
            let precision = runtimes.first().map(|first| first.precision).or(options.precision);
            runtimes.push(Runtime::new(device, precision, options.backend, loading.cores, options.simd)?);
        }
        if runtimes.is_empty() {
            return Err(Error::Invalid("--device names no device".into()));
        }
        Ok(Self { files: ModelFiles::locate(&unstored(model)?, loading.on_download)?, runtimes })
    }

    pub(super) fn first_runtime(&self) -> &Runtime {
        &self.runtimes[0]
    }

    pub(super) fn precision(&self) -> Precision {
        self.runtimes[0].precision
    }

    /// Runs `load` for every device at once.
    pub(super) fn on_each_device<T: Send>(&self, load: impl Fn(&Runtime) -> Result<T> + Sync) -> Result<Vec<T>> {
        thread::scope(|scope| {
            let loads: Vec<_> = self.runtimes.iter().map(|runtime| scope.spawn(|| load(runtime))).collect();
            loads.into_iter().map(|load| load.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
        })
    }

    /// `settings` holds whatever else changes an answer. The device, the batch size and the number of actors
    /// change only its rounding, so a job may resume with others.
    pub(super) fn pool<T: Task>(
        &self,
        task: T,
        actors: Vec<Box<dyn Actor<T::Input, T::Answer>>>,
        settings: Value,
    ) -> Result<Loaded> {
        let fingerprint = json!({
            "forebay": ANSWERS_SINCE,
            "model": self.files.fingerprint()?,
            "precision": self.precision(),
            "backend": self.runtimes[0].backend,
            "settings": settings,
        });
        let devices: Vec<_> = self.runtimes.iter().map(|runtime| runtime.device.to_string()).collect();
        Ok(Loaded {
            pool: Pool::new(task, actors, fingerprint.to_string()),
            device: devices.join(","),
            precision: self.precision().to_string(),
        })
    }
}
