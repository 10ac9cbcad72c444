//! Builds a dataset from the calls of the package's `Plan`: each is the engine's builder of that name.

use forebay::Dataset;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyType;
use serde::Deserialize;

use crate::values::Arguments;

type Names = Vec<String>;

#[pyclass(frozen, name = "Dataset", module = "forebay._native")]
pub(crate) struct PyDataset(pub(crate) Dataset);

#[pymethods]
impl PyDataset {
    #[new]
    fn unpickle(json: &str) -> PyResult<Self> {
        serde_json::from_str(json).map(Self).map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyType>, (String,))> {
        let json = serde_json::to_string(&self.0).map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok((py.get_type::<Self>(), (json,)))
    }
}

/// A model that may look at the column `image`.
#[derive(Deserialize)]
struct OnPhotos<T> {
    task: T,
}

#[pyfunction]
pub(crate) fn step(
    call: &str,
    arguments: &Bound<'_, PyAny>,
    inputs: Vec<PyRef<'_, PyDataset>>,
    payload: &Bound<'_, PyAny>,
) -> PyResult<PyDataset> {
    let arguments = Arguments { call, object: arguments };
    let mut inputs = inputs.iter().map(|input| input.0.clone());
    let mut input = || inputs.next().ok_or_else(|| PyValueError::new_err(format!("{call} lacks an input")));
    Ok(PyDataset(match call {
        "read" => Dataset::read(arguments.parse()?),
        "materialized" | "search" => payload.cast::<PyDataset>()?.get().0.clone(),

        "select" => input()?.select(arguments.parse::<Names>()?),
        "limit" => input()?.limit(arguments.parse()?),
        "sort" => input()?.sort(arguments.parse::<Vec<forebay::SortKey>>()?),

        "classify" => input()?.classify(arguments.parse::<OnPhotos<_>>()?.task),
        "embed" => input()?.embed(arguments.parse::<OnPhotos<_>>()?.task),
        "generate" => input()?.generate(arguments.parse()?),
        _ => return Err(PyValueError::new_err(format!("there is no step {call:?}"))),
    }))
}
