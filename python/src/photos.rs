//! The pixels of the column `image`.

use std::sync::LazyLock;

use forebay::io::photo::{self, Failure, Finder};
use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::errors::exception;

static FINDER: LazyLock<Finder> = LazyLock::new(Finder::default);

/// The height, width and upright RGB bytes of a file's content, or else of the file at `path`.
#[pyfunction]
pub(crate) fn decode_photo<'py>(
    py: Python<'py>,
    path: Option<&str>,
    file: Option<&[u8]>,
) -> PyResult<(u32, u32, Bound<'py, PyByteArray>)> {
    let path = path.unwrap_or("the image");
    let decode = |file: &[u8]| photo::upright(file).map_err(|bad| Failure::BadRow(bad.0));
    match py.detach(|| file.map_or_else(|| decode(&FINDER.read(path)?), decode)) {
        Ok(rgb) => Ok((rgb.height(), rgb.width(), PyByteArray::new(py, rgb.as_raw()))),
        Err(Failure::BadRow(reason)) => Err(PyValueError::new_err(format!("{path}: {reason}"))),
        Err(Failure::Storage(error)) => Err(exception(py, error.into())),
    }
}

/// A PNG file of `height` × `width` × 3 bytes.
#[pyfunction]
pub(crate) fn encode_photo(py: Python<'_>, height: u32, width: u32, rgb: &[u8]) -> PyResult<Vec<u8>> {
    let mut file = Vec::new();
    let written = py.detach(|| PngEncoder::new(&mut file).write_image(rgb, width, height, ExtendedColorType::Rgb8));
    written.map(|()| file).map_err(|error| PyValueError::new_err(error.to_string()))
}
