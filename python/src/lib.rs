//! The module `stencilc._native`. The package around it does all that concerns NumPy.

mod arrays;
mod dlpack;
mod errors;
mod listener;
mod program;
mod shared;
mod simulation;
mod values;

#[pyo3::pymodule(name = "_native")]
mod native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        arrays::View,
        program::Program,
        simulation::{Core, close_all},
        values::Field,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Carries out a command line, and gives the exit status.
    #[pyfunction]
    fn command(py: Python, arguments: Vec<OsString>) -> u8 {
        py.detach(|| stencilc::command::main(arguments, &["-m", "stencilc"]))
    }

    /// Whether a launcher such as `mpirun` has started this process, maybe with others.
    #[pyfunction]
    fn is_launched() -> bool {
        stencilc::mpi_library::is_launched()
    }

    /// From now on, uses the MPI that this loaded extension module links.
    #[pyfunction]
    fn adopt_mpi(module: PathBuf) -> PyResult<()> {
        stencilc::mpi_library::adopt(&module)
            .map_err(|refusal| super::errors::Error::new_err(refusal.message))
    }
}
