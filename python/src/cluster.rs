//! Both ends of a cluster: the package's `Cluster` for a driver's engine, and the engine's work for a Ray actor.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow_pyarrow::{FromPyArrow, ToPyArrow};
use forebay::{Cluster, Error, Fault};
use pyo3::prelude::*;

use crate::errors::exception;
use crate::function::{PyWorkers, attach};
use crate::steps::PyDataset;

pub(crate) struct PyCluster(pub(crate) Py<PyAny>);

impl Cluster for PyCluster {
    fn start(&self, assignment: &str) -> Result<Arc<dyn forebay::Workers>, Fault> {
        attach(|py| PyWorkers::of(self.0.bind(py).call_method1("start", (assignment,))?))
    }
}

/// The engine's workers, with the package's `Workers` protocol.
#[pyclass(frozen, module = "forebay._native")]
pub(crate) struct Workers(Arc<dyn forebay::Workers>);

#[pymethods]
impl Workers {
    #[getter]
    fn concurrency(&self) -> usize {
        self.0.concurrency()
    }

    fn __call__<'py>(&self, batch: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, batch) = (batch.py(), RecordBatch::from_pyarrow_bound(batch)?);
        match py.detach(|| self.0.call(batch)).map_err(|fault| fault.downcast::<Error>()) {
            Ok(answer) => answer.to_pyarrow(py),
            Err(Ok(error)) => Err(exception(py, *error)),
            Err(Err(fault)) => Err(exception(py, Error::Invalid(fault.to_string()))),
        }
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.0.close());
    }
}

#[pyfunction]
pub(crate) fn serve(py: Python<'_>, assignment: &str, cores: usize) -> PyResult<Workers> {
    py.detach(|| forebay::serve(assignment, cores)).map(Workers).map_err(|error| exception(py, error))
}

/// The loaded model of a dataset's last step, and the columns that it reads.
#[pyfunction]
pub(crate) fn resident(
    py: Python<'_>,
    dataset: PyRef<'_, PyDataset>,
    cores: usize,
) -> PyResult<(Workers, Vec<String>)> {
    let dataset = dataset.0.clone();
    let resident = py.detach(|| dataset.resident(cores)).map_err(|error| exception(py, error))?;
    let reads = resident.reads();
    Ok((Workers(Arc::new(resident)), reads))
}
