//! Arguments, results and variables.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyString, PyTuple};
use stencilc::Value;

use crate::errors::ArgumentError;

/// A field or a buffer, to be passed to a call by name.
#[pyclass(frozen, module = "stencilc")]
pub struct Field {
    /// As in the program.
    #[pyo3(get)]
    pub name: String,
}

#[pymethods]
impl Field {
    fn __repr__(&self) -> String {
        format!("<stencilc.Field {}>", self.name)
    }
}

pub fn from_python(given: &Bound<PyAny>) -> PyResult<Value> {
    if let Ok(real) = given.cast::<PyFloat>() {
        Ok(Value::Real(real.value()))
    } else if let Ok(truth) = given.cast::<PyBool>() {
        Ok(Value::Truth(truth.is_true()))
    } else if given.is_instance_of::<PyInt>() {
        given
            .extract()
            .map(Value::Integer)
            .map_err(|_| ArgumentError::new_err("an integer must fit 64 bits"))
    } else if given.is_instance_of::<PyString>() {
        given.extract().map(Value::Text)
    } else if given.getattr("ndim").is_ok_and(|count| count.eq(0).unwrap_or(false))
        && let Ok(item) = given.call_method0("item")
        && (item.is_instance_of::<PyFloat>() || item.is_instance_of::<PyInt>())
    {
        // One of NumPy's scalars, or an array without axes.
        from_python(&item)
    } else {
        Err(not_a_scalar(given))
    }
}

pub fn not_a_scalar(given: &Bound<PyAny>) -> PyErr {
    let kind = given.get_type().name().map(|it| it.to_string()).unwrap_or_default();
    ArgumentError::new_err(format!(
        "expected a number or a truth value, not `{kind}`; pass a field as sim.field(name)"
    ))
}

pub fn to_python(py: Python, value: Value) -> PyResult<Py<PyAny>> {
    match value {
        Value::Integer(it) => it.into_py_any(py),
        Value::Real(it) => it.into_py_any(py),
        Value::Truth(it) => it.into_py_any(py),
        Value::Text(it) => it.into_py_any(py),
        Value::List(items) => {
            let items =
                items.into_iter().map(|item| to_python(py, item)).collect::<PyResult<Vec<_>>>()?;
            PyTuple::new(py, items)?.into_py_any(py)
        }
        _ => Ok(py.None()),
    }
}
