//! The engine's errors as the package's exceptions.

use forebay::{Error, io};
use pyo3::prelude::*;

pub(crate) fn exception(py: Python<'_>, error: Error) -> PyErr {
    if let Error::Function { source, .. } = &error
        && let Some(raised) = source.downcast_ref::<PyErr>()
    {
        return raised.clone_ref(py);
    }
    let cause = if let Error::Step { source, .. } = &error { &**source } else { &error };
    let class = match cause {
        Error::Io(io::Error::Read { cause, .. }) if cause.kind() == std::io::ErrorKind::NotFound => "NotFoundError",
        Error::Io(io::Error::Read { .. } | io::Error::Write { .. })
        | Error::Journal { .. }
        | Error::Spill { .. }
        | Error::Stats { .. } => "StorageError",
        Error::Invalid(_) | Error::Io(_) | Error::Prompt(_) | Error::Query(_) | Error::Function { .. } => {
            "InvalidError"
        }
        Error::Model(_) => "ModelError",
        _ => "Error",
    };
    let instance = py.import("forebay._errors").and_then(|errors| {
        let message = errors.call_method1("in_python_terms", (error.to_string(),))?;
        errors.call_method1(class, (message,))
    });
    instance.map_or_else(|failure| failure, PyErr::from_value)
}
