//! Runs one action on a thread of its own, and hands what it sends to Python.
//!
//! The thread runs at most two messages ahead of Python. Python never holds the GIL while it waits for the thread,
//! which may need the GIL to free an array that came from Python.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_pyarrow::ToPyArrow;
use forebay::{Cancel, Dataset, Error, RunOptions};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use crate::actions;
use crate::cluster::PyCluster;
use crate::errors::exception;
use crate::steps::PyDataset;
use crate::values::Arguments;
use crate::watch::Watch;

/// How often Python gets to see to its signals.
const TICK: Duration = Duration::from_millis(100);
/// A stopped job that is stuck in a write, to a lost mount for instance, is left behind after this long.
const PATIENCE: Duration = Duration::from_secs(3);
/// A job with no model has no journal to save, so it may end a long kernel, such as a median's, on its own.
const PATIENCE_WITH_NO_MODEL: Duration = Duration::from_millis(600);
/// Planning recurses, so the thread gets the stack that the command's main thread has.
const STACK_BYTES: usize = 8 << 20;

pub(crate) enum Message {
    Schema(SchemaRef),
    Batch(RecordBatch),
    Dataset(Dataset),
    Json(Value),
    End,
}

/// Where an action sends its results.
pub(crate) struct Outbox(SyncSender<Result<Message, Error>>);

impl Outbox {
    pub(crate) fn send(&self, message: Message) -> Result<(), Error> {
        self.0.send(Ok(message)).map_err(|_| Error::Cancelled)
    }
}

/// What `init` chose, and what one call adds to it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    overwrite: bool,
    memory_limit: Option<usize>,
    spill_dir: Option<PathBuf>,
    journal: Option<PathBuf>,
    quiet: bool,
}

impl Settings {
    fn parse(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        Arguments { call: "init", object }.parse()
    }

    fn options(self) -> RunOptions {
        let Self { overwrite, memory_limit, spill_dir, journal, quiet: _ } = self;
        RunOptions { overwrite, memory_limit, spill_dir, journal, ..RunOptions::default() }
    }
}

#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct Job {
    inbox: Mutex<Receiver<Result<Message, Error>>>,
    watch: Arc<Watch>,
    cancel: Cancel,
}

#[pymethods]
impl Job {
    #[new]
    #[pyo3(signature = (dataset, action, arguments, settings, cluster = None))]
    fn start(
        dataset: Option<PyRef<'_, PyDataset>>,
        action: &str,
        arguments: &Bound<'_, PyAny>,
        settings: &Bound<'_, PyAny>,
        cluster: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let dataset = dataset.map(|dataset| dataset.0.clone());
        let work = actions::prepare(dataset, &Arguments { call: action, object: arguments })?;
        let settings = Settings::parse(settings)?;
        let watch = Arc::new(Watch::new(settings.quiet));
        let observer = Arc::clone(&watch);
        let options = RunOptions {
            observer: Some(Arc::new(move |progress| observer.observe(progress))),
            cluster: cluster.map(|cluster| Arc::new(PyCluster(cluster)) as Arc<dyn forebay::Cluster>),
            ..settings.options()
        };
        let cancel = options.cancel.clone();

        let (sender, inbox) = sync_channel(2);
        thread::Builder::new().name("forebay".into()).stack_size(STACK_BYTES).spawn(move || {
            let outbox = Outbox(sender);
            let outcome = work(&options, &outbox);
            drop(options);
            // This fails only if Python has left.
            let _ = outbox.0.send(outcome.map(|()| Message::End));
        })?;
        Ok(Self { inbox: Mutex::new(inbox), watch, cancel })
    }

    /// The kind of the next message and its content, or `waiting` if none comes soon.
    fn next<'py>(&self, py: Python<'py>) -> PyResult<(&'static str, Bound<'py, PyAny>)> {
        let nothing = py.None().into_bound(py);
        let message = match py.detach(|| self.receive(TICK)) {
            Ok(message) => message,
            Err(RecvTimeoutError::Timeout) => return Ok(("waiting", nothing)),
            Err(RecvTimeoutError::Disconnected) => Err(Error::Bug("the job panicked".into())),
        };
        Ok(match message.map_err(|error| exception(py, error))? {
            Message::Schema(schema) => ("object", schema.as_ref().to_pyarrow(py)?),
            Message::Batch(batch) => ("object", batch.to_pyarrow(py)?),
            Message::Dataset(dataset) => ("object", PyDataset(dataset).into_bound_py_any(py)?),
            Message::Json(value) => ("json", value.to_string().into_bound_py_any(py)?),
            Message::End => ("end", nothing),
        })
    }

    /// Stops the job if it has not ended, and waits until it has saved its journal.
    fn stop(&self, py: Python<'_>) {
        self.cancel.cancel();
        let deadline = Instant::now() + if self.watch.runs_a_model() { PATIENCE } else { PATIENCE_WITH_NO_MODEL };
        py.detach(|| while self.receive(deadline.saturating_duration_since(Instant::now())).is_ok() {});
        self.watch.clear();
    }

    fn progress(&self) -> String {
        self.watch.to_json()
    }

    fn take_notes(&self) -> Vec<String> {
        self.watch.take_notes()
    }
}

impl Job {
    fn receive(&self, timeout: Duration) -> Result<Result<Message, Error>, RecvTimeoutError> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner).recv_timeout(timeout)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

/// The cores, GPUs, bytes of memory and bytes for data in flight that a job would have.
#[pyfunction]
pub(crate) fn resources(py: Python<'_>, settings: &Bound<'_, PyAny>) -> PyResult<(usize, usize, usize, usize)> {
    let options = Settings::parse(settings)?.options();
    let found = py.detach(|| options.resources()).map_err(|error| exception(py, error))?;
    Ok((found.cores, found.gpus, found.memory, found.memory_limit))
}
