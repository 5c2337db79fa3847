//! Loads a program, and starts it.

use std::path::PathBuf;

use pyo3::prelude::*;
use stencilc::{Device, Setup};

use crate::errors::{ArgumentError, raised};
use crate::listener::Listener;
use crate::shared::{Held, Shared};
use crate::simulation::Core;

#[pyclass(frozen)]
pub struct Program(stencilc::Program);

#[derive(FromPyObject)]
struct Options {
    device: String,
    threads: Option<usize>,
    strict_fp: bool,
    tune: bool,
    gradient_memory: Option<String>,
    /// A Fortran handle. Without one, the launcher's processes.
    communicator: Option<i32>,
    is_alone: bool,
    stays_on_thread: bool,
    progress: Option<Py<PyAny>>,
}

#[pymethods]
impl Program {
    #[staticmethod]
    fn load(py: Python, path: PathBuf, params: Vec<(String, String)>) -> PyResult<Self> {
        py.detach(|| stencilc::Program::load(path, &params)).map(Self).map_err(raised)
    }

    #[staticmethod]
    fn parse(
        py: Python,
        name: String,
        text: String,
        params: Vec<(String, String)>,
    ) -> PyResult<Self> {
        py.detach(|| stencilc::Program::parse(name, text, &params)).map(Self).map_err(raised)
    }

    fn heading(&self) -> &str {
        self.0.heading()
    }

    fn declarations(&self) -> Vec<(&str, &str, &str)> {
        self.0.declarations().collect()
    }

    fn start(&self, py: Python, options: Options) -> PyResult<Core> {
        let Options {
            device,
            threads,
            strict_fp,
            tune,
            gradient_memory,
            communicator,
            is_alone,
            stays_on_thread,
            progress,
        } = options;
        let device = match device.as_str() {
            "auto" => Device::Auto,
            "cpu" => Device::Cpu,
            "cuda" => Device::Cuda,
            _ => {
                return Err(ArgumentError::new_err(format!(
                    "the device is 'auto', 'cpu' or 'cuda', not {device:?}"
                )));
            }
        };
        let gradient_memory = gradient_memory.map(|text| {
            stencilc::parse_size(&text).map_err(|advice| {
                ArgumentError::new_err(format!("`gradient_memory` is {text:?}: {advice}"))
            })
        });
        let gradient_memory = gradient_memory.transpose()?;
        let listener = Listener::new(progress);
        let start = || {
            let setup = self.0.setup().device(device).strict_fp(strict_fp).tune(tune);
            let setup = threads.into_iter().fold(setup, Setup::threads);
            let setup = gradient_memory.into_iter().fold(setup, Setup::gradient_memory);
            let setup = listener.attend(setup);
            let started = match communicator {
                _ if is_alone => setup.start(),
                // SAFETY: the package has the handle from a live communicator of mpi4py's.
                Some(handle) => unsafe { setup.start_on_fortran(handle) },
                None => setup.start_as_launched(),
            };
            started.map(|simulation| Held(Some(simulation)))
        };
        Ok(Core::new(Shared::new(py.detach(start).map_err(raised)?, stays_on_thread), listener))
    }
}
