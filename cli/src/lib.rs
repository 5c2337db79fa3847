//! Runs `.stn` programs inside a Rust program.
//!
//! A [`Setup`] compiles a source or loads a built program. The [`Simulation`] that it starts calls
//! stencils, exchanges and procs by name, and shows fields and buffers as [`ndarray`] arrays.
//!
//! ```
//! # #[cfg(feature = "compiler")] {
//! use stencilc::Setup;
//!
//! let source = "
//!     grid g [x: 5] periodic(x)
//!     field u: f64 on g
//!     stencil diffuse(rate) { u += rate * (u[x-1] - 2*u + u[x+1]) }
//! ";
//! let mut ring = Setup::from_source("ring.stn", source).start()?;
//! ring.update::<f64, _>("u", |mut u| u[2] = 8.0)?;
//! ring.call("diffuse", &[0.25.into()])?;
//! assert_eq!(ring.read::<f64>("u")?.as_slice(), Some(&[0.0, 2.0, 4.0, 2.0, 0.0][..]));
//! # }
//! # Ok::<(), stencilc::Error>(())
//! ```
//!
//! | feature | gives |
//! | --- | --- |
//! | `dynamic-llvm` (default) or `static-llvm` | the compiler; without it, only built programs run, on a GPU |
//! | `netcdf`, `zarr` (default) | those files; `netcdf` includes `hdf5` |
//! | `mpi` (default) | `Setup::start_on`, for several ranks |
//!
//! What this documentation leaves out is internal to stencilc, and may change in any release.

// Without the command, nothing reads what is kept for it.
#![cfg_attr(not(feature = "compiler"), allow(dead_code))]

// The command uses the library as any other program would.
extern crate self as stencilc;

mod api;
#[cfg(feature = "compiler")]
mod build;
mod built;
#[cfg(feature = "compiler")]
mod cache;
#[cfg(feature = "compiler")]
#[doc(hidden)]
pub mod command;
#[cfg(feature = "compiler")]
mod comments;
#[cfg(feature = "compiler")]
mod explain;
mod failure;
mod load;
#[cfg(feature = "compiler")]
mod profile;
mod recipe;
#[cfg(feature = "compiler")]
mod resume;
#[cfg(feature = "compiler")]
mod run;
#[cfg(feature = "compiler")]
mod table;
#[cfg(feature = "compiler")]
mod validate;

#[cfg(feature = "mpi")]
pub use mpi;
pub use {half, ndarray};

#[cfg(feature = "compiler")]
pub use self::api::Program;
pub use self::api::{
    Argument, ArrayInfo, AxisInfo, Callable, Device, Element, ElementType, Error, Gradient,
    Location, Part, Progress, RawArray, Setup, SharedArray, Simulation, Value,
};

/// For the command and the Python module.
#[doc(hidden)]
pub use stencilc_runtime::device::parse_size;

/// For the Python module, whose MPI is that of mpi4py.
#[doc(hidden)]
pub use stencilc_runtime::comm::library as mpi_library;

#[cfg(feature = "compiler")]
#[doc(hidden)]
pub use self::{
    build::{BuildSettings, Emit, build},
    built::{Built, PlanFile},
    explain::{GradientMemory, explain},
    failure::Failure,
    load::Notice,
    profile::{Profile, Row, describe},
    recipe::{Recipe, imported_file, parse_program, read_source},
    resume::compare,
    run::{Event, RunSettings, run},
    table::aligned,
    validate::{Tolerance, validate},
};

/// The stack of a thread that compiles or runs a program. The passes recurse as deeply as the
/// program nests, and only what they touch takes memory.
#[doc(hidden)]
pub const STACK_BYTES: usize = 1 << 30;
