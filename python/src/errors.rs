//! Turns the library's errors into Python's exceptions.

use pyo3::prelude::*;

pyo3::import_exception!(stencilc._errors, Error);
pyo3::import_exception!(stencilc._errors, ArgumentError);

pub fn raised(error: stencilc::Error) -> PyErr {
    let place = error.location().map(|it| (it.file, it.line, it.column));
    Error::new_err((error.to_string(), place))
}
