//! Python's plain data, and values that are spelled as on the command line, as the engine's types.
//!
//! Data comes in as objects, because JSON text would round floats and limit the depth of an expression. It goes back
//! as JSON text.

use std::fmt::Display;
use std::path::PathBuf;

use forebay::{BackendKind, DeviceChoice, Generate, MaxErrors, Precision, Simd, cli};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Number, Value, json};

use crate::errors::exception;

/// More than any program means, and less than would overflow the stack. It also ends a list that holds itself.
const DEEPEST: usize = 1000;

/// The arguments of the step or action `call`.
pub(crate) struct Arguments<'a, 'py> {
    pub(crate) call: &'a str,
    pub(crate) object: &'a Bound<'py, PyAny>,
}

impl Arguments<'_, '_> {
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> PyResult<T> {
        let parsed = serde_json::from_value(to_json(self.object, 0)?);
        parsed.map_err(|error| PyValueError::new_err(format!("{}: {error}", self.call)))
    }
}

fn to_json(object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Value> {
    if depth > DEEPEST {
        Err(PyValueError::new_err("an argument is nested too deeply; for many alternatives, use is_in"))
    } else if object.is_none() {
        Ok(Value::Null)
    } else if object.is_instance_of::<PyString>() {
        Ok(Value::String(object.extract()?))
    } else if let Ok(entries) = object.cast::<PyDict>() {
        let entries = entries.iter().map(|(key, value)| Ok((key.extract()?, to_json(&value, depth + 1)?)));
        entries.collect::<PyResult<_>>().map(Value::Object)
    } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        object.try_iter()?.map(|item| to_json(&item?, depth + 1)).collect::<PyResult<_>>().map(Value::Array)
    } else if let Ok(flag) = object.extract() {
        Ok(Value::Bool(flag))
    } else if object.hasattr("__index__")? {
        let number = object.extract::<i64>().map(Value::from).or_else(|_| object.extract::<u64>().map(Value::from));
        number.map_err(|_| PyValueError::new_err(format!("{object} does not fit in 64 bits")))
    } else if let Some(number) = object.extract().ok().and_then(Number::from_f64) {
        Ok(Value::Number(number))
    } else {
        Err(PyTypeError::new_err(format!("{} cannot be an argument here", object.repr()?)))
    }
}

/// The value of the argument `name`, from the text that its flag takes.
#[pyfunction]
pub(crate) fn parse(name: &str, text: &str) -> PyResult<String> {
    fn written(parsed: Result<impl Serialize, impl Display>) -> Result<String, String> {
        parsed.map(|value| json!(value).to_string()).map_err(|reason| reason.to_string())
    }
    let parsed = match name {
        "backend" => written(text.parse::<BackendKind>()),
        "device" => written(text.parse::<DeviceChoice>()),
        "kv_cache" | "memory_limit" => written(cli::memory(text)),
        "max_errors" => written(text.parse::<MaxErrors>()),
        "partition_size" => written(cli::bytes(text)),
        "precision" => written(text.parse::<Precision>()),
        "simd" => written(text.parse::<Simd>()),
        "temperature" => written(cli::temperature(text)),
        "top_p" => written(cli::probability(text)),
        _ => Err("there is no such argument".into()),
    };
    parsed.map_err(|reason| PyValueError::new_err(format!("{name}={text}: {reason}")))
}

#[pyfunction]
pub(crate) fn read_prompt(py: Python<'_>, path: PathBuf) -> PyResult<String> {
    Generate::read_prompt(&path).map_err(|error| exception(py, error))
}

#[pyfunction]
pub(crate) fn read_json_schema(py: Python<'_>, path: PathBuf) -> PyResult<String> {
    Generate::read_json_schema(&path).map(|schema| schema.to_string()).map_err(|error| exception(py, error))
}
