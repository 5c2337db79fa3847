//! Arrays on their way in and out, as addresses and strides.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use stencilc::{ArrayInfo, ElementType, RawArray, SharedArray};

use crate::dlpack;
use crate::errors::ArgumentError;
use crate::values::to_python;

/// The package's `Layout`. Strides are in elements.
#[derive(FromPyObject)]
pub struct Layout {
    address: usize,
    #[pyo3(from_py_with = element_type)]
    element: ElementType,
    shape: Vec<usize>,
    strides: Vec<isize>,
    is_on_gpu: bool,
}

fn element_type(name: &Bound<PyAny>) -> PyResult<ElementType> {
    ElementType::named(name.extract()?)
        .ok_or_else(|| ArgumentError::new_err(format!("there is no type {name}")))
}

impl Layout {
    pub fn raw(&self) -> RawArray {
        let mut raw = RawArray::new(self.address as *mut u8, self.element, &self.shape);
        (raw.strides, raw.is_on_gpu) = (self.strides.clone(), self.is_on_gpu);
        raw
    }
}

pub fn describe(py: Python<'_>, info: ArrayInfo) -> PyResult<Bound<'_, PyDict>> {
    let facts = PyDict::new(py);
    facts.set_item("name", info.name)?;
    facts.set_item("element", info.element.to_string())?;
    facts.set_item("shape", info.shape)?;
    facts
        .set_item("ranges", info.ranges.iter().map(|it| (it.start, it.end)).collect::<Vec<_>>())?;
    facts.set_item(
        "axes",
        info.axes.map(|all| {
            all.into_iter().map(|it| (it.name, it.origin, it.spacing)).collect::<Vec<_>>()
        }),
    )?;
    let attributes =
        info.attributes.into_iter().map(|(name, value)| Ok((name, to_python(py, value)?)));
    facts.set_item("attributes", attributes.collect::<PyResult<Vec<_>>>()?)?;
    Ok(facts)
}

/// A block, with whatever keeps its memory alive.
pub struct Kept {
    pub array: SharedArray,
    _owner: Option<Py<PyAny>>,
}

#[pyclass(frozen)]
pub struct View {
    kept: Arc<Kept>,
    /// The simulation's count when it was made.
    #[pyo3(get)]
    moves: u64,
}

impl View {
    pub fn new(array: SharedArray, owner: Option<Py<PyAny>>, moves: u64) -> Self {
        Self { kept: Arc::new(Kept { array, _owner: owner }), moves }
    }
}

#[pymethods]
impl View {
    #[getter]
    fn address(&self) -> usize {
        self.kept.array.raw().address as usize
    }

    #[getter]
    fn strides(&self) -> Vec<isize> {
        self.kept.array.raw().strides.clone()
    }

    #[getter]
    fn gpu(&self) -> Option<usize> {
        self.kept.array.gpu()
    }

    fn capsule<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        dlpack::capsule(py, Arc::clone(&self.kept))
    }
}
