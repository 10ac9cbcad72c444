//! A Python function as a step. The package's `Stage` starts its workers, and the engine's threads call them.

use std::num::NonZeroUsize;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow_pyarrow::{FromPyArrow, ToPyArrow};
use forebay::{Dataset, Fault, Gives, Map, Workers};
use pyo3::prelude::*;
use serde::Deserialize;

#[derive(Deserialize)]
pub(crate) struct Mapping {
    over: Over,
    #[serde(default)]
    gives: Gives,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Over {
    Rows,
    Batches(Option<NonZeroUsize>),
    Partitions,
    Groups(Vec<String>),
}

impl Mapping {
    pub(crate) fn apply(self, input: Dataset, stage: &Bound<'_, PyAny>) -> PyResult<Dataset> {
        let (start, fingerprint) = (stage.getattr("start")?.unbind(), stage.getattr("fingerprint")?.unbind());
        let mut map = Map::with_workers(move |cores| attach(|py| PyWorkers::of(start.bind(py).call1((cores,))?)))
            .named(stage.getattr("name")?.extract::<String>()?)
            .versioned(move || attach(|py| fingerprint.bind(py).call0()?.extract()))
            .giving(self.gives);
        let schema = stage.getattr("schema")?;
        if !schema.is_none() {
            map = map.schema(Arc::new(Schema::from_pyarrow_bound(&schema)?));
        }
        Ok(match self.over {
            Over::Rows => input.map_batches(map.by_row()),
            Over::Batches(Some(rows)) => input.map_batches(map.batch_size(rows)),
            Over::Batches(None) => input.map_batches(map),
            Over::Partitions => input.map_partitions(map),
            Over::Groups(keys) => input.map_groups(keys, map),
        })
    }
}

/// An object with the package's `Workers` protocol.
pub(crate) struct PyWorkers {
    workers: Py<PyAny>,
    concurrency: usize,
}

impl PyWorkers {
    pub(crate) fn of(workers: Bound<'_, PyAny>) -> PyResult<Arc<dyn Workers>> {
        Ok(Arc::new(Self { concurrency: workers.getattr("concurrency")?.extract()?, workers: workers.unbind() }))
    }
}

impl Workers for PyWorkers {
    fn concurrency(&self) -> usize {
        self.concurrency
    }

    fn call(&self, batch: RecordBatch) -> Result<RecordBatch, Fault> {
        attach(|py| RecordBatch::from_pyarrow_bound(&self.workers.bind(py).call1((batch.to_pyarrow(py)?,))?))
    }

    fn close(&self) {
        // The job has its outcome already, and workers end with the program in any case.
        let _ = attach(|py| self.workers.call_method0(py, "close").map(drop));
    }
}

/// A job that was left running may outlive the interpreter.
pub(crate) fn attach<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T, Fault> {
    Ok(Python::try_attach(call).ok_or("Python is shutting down")??)
}
