//! The extension module of the Python package: Python's values in, Arrow and exceptions out.
//!
//! The package describes a dataset as calls ([`steps`]), and what to do with it as one of the [`actions`], which a
//! [`job`] runs without the GIL. Behaviour stays in the engine.

mod actions;
mod cluster;
mod errors;
mod function;
mod job;
mod photos;
mod pipeline;
mod steps;
mod values;
mod watch;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the `forebay` command, and returns its exit code.
#[pyfunction]
fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    let code = py.detach(|| forebay::cli::run(arguments));
    // Python's exit does not flush Rust's buffer. If the reader has left, there is nobody to tell.
    let _ = std::io::stdout().flush();
    // An `ExitCode` can be compared, but not read.
    (0..=u8::MAX).find(|&number| ExitCode::from(number) == code).unwrap_or(1)
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<cluster::Workers>()?;
    module.add_class::<job::Job>()?;
    module.add_class::<steps::PyDataset>()?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::resident, module)?)?;
    module.add_function(wrap_pyfunction!(cluster::serve, module)?)?;
    module.add_function(wrap_pyfunction!(job::resources, module)?)?;
    module.add_function(wrap_pyfunction!(photos::decode_photo, module)?)?;
    module.add_function(wrap_pyfunction!(photos::encode_photo, module)?)?;
    module.add_function(wrap_pyfunction!(steps::step, module)?)?;
    module.add_function(wrap_pyfunction!(values::parse, module)?)?;
    module.add_function(wrap_pyfunction!(values::read_json_schema, module)?)?;
    module.add_function(wrap_pyfunction!(values::read_prompt, module)?)?;
    Ok(())
}
