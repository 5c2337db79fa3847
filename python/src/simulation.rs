//! A simulation's methods. Each releases the GIL.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict, PyTuple};
use stencilc::{Argument, Simulation, Value};

use crate::arrays::{Layout, View, describe};
use crate::errors::{ArgumentError, Error, raised};
use crate::listener::Listener;
use crate::shared::Shared;
use crate::values::{Field, from_python, not_a_scalar, to_python};

#[pyclass(frozen)]
pub struct Core {
    shared: Shared,
    listener: Arc<Listener>,
    /// How often fields may have moved.
    moves: AtomicU64,
    /// How many warnings have been passed on.
    warned: AtomicUsize,
    /// The arrays that are bound, which must outlive the simulation. It is dropped first.
    bound: Mutex<HashMap<String, Py<PyAny>>>,
}

type Dense<'py> = (Vec<usize>, Bound<'py, PyByteArray>);

enum Given {
    Scalar(Argument),
    Named(String),
}

impl Core {
    pub fn new(shared: Shared, listener: Arc<Listener>) -> Self {
        let (moves, warned, bound) = Default::default();
        Self { shared, listener, moves, warned, bound }
    }

    fn with<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Simulation) -> Result<T, stencilc::Error> + Send,
    ) -> PyResult<T> {
        let outcome = py.detach(|| self.shared.hold(|held| held.0.as_mut().map(work)))?;
        outcome.ok_or_else(|| Error::new_err("the simulation has ended"))?.map_err(raised)
    }

    fn execute<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Simulation) -> Result<T, stencilc::Error> + Send,
    ) -> PyResult<T> {
        let (outcome, stop, warnings) = self.with(py, |simulation| {
            self.moves.fetch_add(1, Relaxed);
            Ok((work(simulation), self.listener.take_exception(), self.new_warnings(simulation)))
        })?;
        self.listener.wipe_bar(py)?;
        let result = stop.map_or_else(|| outcome.map_err(raised), Err)?;
        warn(py, warnings).map(|()| result)
    }

    fn given<'py>(
        &self,
        name: &str,
        arguments: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Vec<Given>> {
        let arguments = match keywords.filter(|it| !it.is_empty()) {
            Some(keywords) => self.by_position(name, arguments, keywords)?,
            None => arguments.iter().collect(),
        };
        let given = arguments.iter().map(|argument| {
            if let Ok(field) = argument.cast_exact::<Field>() {
                return Ok(Given::Named(field.get().name.clone()));
            }
            match from_python(argument)? {
                Value::Integer(it) => Ok(Given::Scalar(it.into())),
                Value::Real(it) => Ok(Given::Scalar(it.into())),
                Value::Truth(it) => Ok(Given::Scalar(it.into())),
                _ => Err(not_a_scalar(argument)),
            }
        });
        given.collect()
    }

    fn new_warnings(&self, simulation: &Simulation) -> Vec<String> {
        let all = simulation.warnings();
        all[self.warned.swap(all.len(), Relaxed)..].to_vec()
    }

    /// The array that it replaces is dropped by the caller, with the GIL.
    fn keep(&self, name: &str, array: Option<Py<PyAny>>) -> Option<Py<PyAny>> {
        self.moves.fetch_add(1, Relaxed);
        let mut bound = self.bound.lock().ok()?;
        match array {
            Some(array) => bound.insert(name.into(), array),
            None => bound.remove(name),
        }
    }

    /// In the order of the parameters.
    fn by_position<'py>(
        &self,
        name: &str,
        arguments: &Bound<'py, PyTuple>,
        keywords: &Bound<'py, PyDict>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let callables = self.with(arguments.py(), |simulation| Ok(simulation.callables()))?;
        let Some(callable) = callables.into_iter().find(|it| it.name == name) else {
            return Ok(Vec::new());
        };
        let named = callable
            .parameters
            .iter()
            .skip(arguments.len())
            .map(|it| keywords.get_item(it).ok().flatten());
        let named = named
            .collect::<Option<Vec<_>>>()
            .filter(|it| it.len() == keywords.len())
            .ok_or_else(|| {
                let (takes, count) = (callable.parameters.join(", "), arguments.len());
                ArgumentError::new_err(format!(
                    "`{name}` takes ({takes}), but is given {count} by position, and {}",
                    keywords.keys()
                ))
            })?;
        Ok(arguments.iter().chain(named).collect())
    }
}

fn resolve(simulation: &Simulation, given: &[Given]) -> Result<Vec<Argument>, stencilc::Error> {
    let arguments = given.iter().map(|given| match given {
        Given::Scalar(argument) => Ok(*argument),
        Given::Named(name) => simulation.argument(name),
    });
    arguments.collect()
}

fn warn(py: Python, warnings: Vec<String>) -> PyResult<()> {
    warnings
        .into_iter()
        .try_for_each(|text| py.import("stencilc._errors")?.call_method1("warn", (text,)).map(drop))
}

#[pymethods]
impl Core {
    #[pyo3(signature = (name, /, *arguments, **keywords))]
    fn call(
        &self,
        py: Python,
        name: &str,
        arguments: &Bound<PyTuple>,
        keywords: Option<&Bound<PyDict>>,
    ) -> PyResult<Py<PyAny>> {
        let given = self.given(name, arguments, keywords)?;
        to_python(
            py,
            self.execute(py, |simulation| {
                simulation.evaluate(name, &resolve(simulation, &given)?)
            })?,
        )
    }

    /// Each derivative is its shape and its `f64`s.
    fn gradient<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        by: Vec<String>,
        arguments: &Bound<PyTuple>,
        keywords: &Bound<PyDict>,
    ) -> PyResult<(f64, Vec<Dense<'py>>)> {
        let (given, by) = (
            self.given(name, arguments, Some(keywords))?,
            by.iter().map(String::as_str).collect::<Vec<_>>(),
        );
        let gradient = self.execute(py, |simulation| {
            simulation.gradient(name, &resolve(simulation, &given)?, &by)
        })?;
        let dense = gradient.derivatives.into_iter().map(|it| {
            (
                it.shape().to_vec(),
                PyByteArray::new(py, bytemuck::cast_slice(&it.into_raw_vec_and_offset().0)),
            )
        });
        Ok((gradient.value, dense.collect()))
    }

    fn run(&self, py: Python) -> PyResult<()> {
        self.execute(py, Simulation::run)
    }

    fn field(&self, py: Python, name: String) -> PyResult<Field> {
        self.with(py, |simulation| simulation.argument(&name)).map(|_| Field { name })
    }

    /// What stays the same while it runs. It also passes on the compiler's warnings.
    fn outline<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (facts, arrays, warnings) = self.with(py, |it| {
            let callables =
                it.callables().into_iter().map(|it| (it.name, it.parameters)).collect::<Vec<_>>();
            let params =
                it.params().iter().map(|it| (it.0.to_owned(), it.1.to_owned())).collect::<Vec<_>>();
            let variables = it.variables().into_iter().map(String::from).collect::<Vec<_>>();
            let warnings = [self.new_warnings(it), it.fallbacks()].concat();
            let warnings = if it.rank() == 0 { warnings } else { Vec::new() };
            Ok((
                (it.device(), it.rank(), it.ranks(), params, variables, callables),
                it.arrays(),
                warnings,
            ))
        })?;
        let (outline, (device, rank, ranks, params, variables, callables)) =
            (PyDict::new(py), facts);
        outline.set_item("device", device)?;
        outline.set_item("rank", rank)?;
        outline.set_item("ranks", ranks)?;
        outline.set_item("params", params)?;
        outline.set_item("variables", variables)?;
        outline.set_item("callables", callables)?;
        outline.set_item(
            "arrays",
            arrays.into_iter().map(|it| describe(py, it)).collect::<PyResult<Vec<_>>>()?,
        )?;
        outline.set_item("warnings", warnings)?;
        Ok(outline)
    }

    fn variable(&self, py: Python, name: &str) -> PyResult<Py<PyAny>> {
        to_python(py, self.with(py, |simulation| simulation.variable(name))?)
    }

    fn set_variable(&self, py: Python, name: &str, value: &Bound<PyAny>) -> PyResult<()> {
        let value = from_python(value)?;
        self.with(py, |simulation| simulation.set_variable(name, value))
    }

    fn gather(&self, py: Python, name: &str, to: Layout) -> PyResult<()> {
        // SAFETY: the package holds the array, which is new.
        self.with(py, |simulation| unsafe { simulation.gather_raw(name, &to.raw()) })
    }

    fn write(&self, py: Python, name: &str, from: Layout) -> PyResult<()> {
        // SAFETY: the package holds the array, which lies apart from the field.
        self.with(py, |simulation| unsafe { simulation.write_raw(name, &from.raw()) })
    }

    /// With the array that is bound, if one is.
    fn share(&self, py: Python, name: &str) -> PyResult<View> {
        let owner =
            self.bound.lock().ok().and_then(|bound| bound.get(name).map(|it| it.clone_ref(py)));
        self.with(py, |simulation| {
            Ok(View::new(simulation.share(name)?, owner, self.moves.load(Relaxed)))
        })
    }

    fn bind(&self, py: Python, name: &str, layout: Layout, array: Py<PyAny>) -> PyResult<()> {
        let bind = |simulation: &mut Simulation| {
            // SAFETY: the array is kept for as long as it is bound.
            unsafe { simulation.bind(name, layout.raw()) }?;
            Ok(self.keep(name, Some(array)))
        };
        self.with(py, bind).map(drop)
    }

    fn unbind(&self, py: Python, name: &str) -> PyResult<()> {
        self.with(py, |simulation| simulation.unbind(name).map(|()| self.keep(name, None)))
            .map(drop)
    }

    fn close(&self, py: Python) -> PyResult<()> {
        if !self.shared.is_inherited() {
            py.detach(|| self.shared.hold(|held| held.0 = None))?;
            drop(self.bound.lock().map(|mut bound| std::mem::take(&mut *bound)));
        }
        Ok(())
    }

    #[getter]
    fn moves(&self) -> u64 {
        self.moves.load(Relaxed)
    }
}

/// Closes them side by side, as the other ranks may be waiting in any of them.
#[pyfunction]
pub fn close_all(py: Python, cores: Vec<Py<Core>>) {
    let cores = cores.iter().map(Py::get).collect::<Vec<_>>();
    let close = |core: &Core| core.shared.hold(|held| held.0 = None).is_ok();
    py.detach(|| {
        std::thread::scope(|scope| {
            let others =
                cores.iter().skip(1).map(|core| scope.spawn(|| close(core))).collect::<Vec<_>>();
            cores.first().inspect(|core| _ = close(core));
            others.into_iter().for_each(|thread| _ = thread.join());
        });
        // Those that stay on this thread.
        cores.iter().for_each(|core| _ = close(core));
    });
}
