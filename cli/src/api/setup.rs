//! Chooses a program and how to run it.

use std::fmt::Display;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;

use stencilc_plan::{Diagnostic, Ranks};
use stencilc_runtime::Settings;
use stencilc_runtime::comm::{World, library};
use stencilc_runtime::device::{DeviceChoice, MOST_THREADS};
use stencilc_runtime::watch::{Pace, Position};

use super::simulation::{Host, Notes, conclude, telling_of_panics};
use super::{Error, Simulation};
use crate::STACK_BYTES;
use crate::load::{Notice, Order, Origin, load};

/// Where to compute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// GPUs if every rank has a usable one, and else the CPU; see [`Simulation::fallbacks`].
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// An NVIDIA GPU, or an error. The ranks on one node take its GPUs round-robin.
    Cuda,
}

/// How far a call has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// In this call, over all ranks.
    pub cell_updates: u64,
    /// The finished iterations of the outermost loop that has finished any.
    pub iterations: Option<u64>,
    /// How many that loop has in all, unless it is a `while`.
    pub total: Option<u64>,
}

/// A program and its settings, from which a [`Simulation`] starts.
///
/// Nothing is read or checked before the start. The defaults are those of `stencilc run`.
#[must_use]
pub struct Setup {
    origin: Origin,
    defines: Vec<(String, String)>,
    exports: Vec<String>,
    device: Device,
    threads: Option<usize>,
    strict_fp: bool,
    tune: bool,
    cuda_aware_mpi: bool,
    gradient_memory: Option<u64>,
    output: Box<dyn Write>,
    pace: Option<Pace>,
}

impl Setup {
    /// A `.stn` file, or a folder or plan file that `stencilc build` wrote.
    ///
    /// A built program that does not fit the device, the rank count or this release is compiled
    /// again from the sources in it; see [`Simulation::recompiled`]. Without the compiler, that is
    /// an error.
    pub fn from_path(path: impl Into<PathBuf>) -> Self {
        Self::new(Origin::Path(path.into()))
    }

    /// A program's text. Diagnostics show the `name`, and imports are files relative to it.
    #[cfg(feature = "compiler")]
    pub fn from_source(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self::new(Origin::Text(stencilc_plan::Source { name: name.into(), text: text.into() }))
    }

    pub(super) fn new(origin: Origin) -> Self {
        Self {
            origin,
            defines: Vec::new(),
            exports: Vec::new(),
            device: Device::Auto,
            threads: None,
            strict_fp: false,
            tune: true,
            cuda_aware_mpi: true,
            gradient_memory: None,
            output: Box::new(io::stdout()),
            pace: None,
        }
    }

    /// Gives a param another value, as `-D` does. Those of a built program are fixed.
    pub fn define(mut self, name: &str, value: impl Display) -> Self {
        self.defines.push((name.into(), value.to_string()));
        self
    }

    /// Compiles a stencil, exchange or proc at the start, and not at its first [call](Simulation::call).
    ///
    /// The signature is its name, with the type of each parameter if it has any: `"diffuse"`, or
    /// `"advance(i64, f64, bool)"`. A field, a buffer or an integer may stand for a type. A built
    /// program has the exports that `stencilc build --export` gave it. `"misfit(i64) by c, t"` is for
    /// [`Simulation::gradient`].
    pub fn export(mut self, signature: &str) -> Self {
        self.exports.push(signature.into());
        self
    }

    /// Where to compute.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// The CPU threads of each rank. By default the ranks on a node share its cores evenly.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Whether to round each operation as it is written. Off by default.
    pub fn strict_fp(self, strict_fp: bool) -> Self {
        Self { strict_fp, ..self }
    }

    /// Whether to time schedules, and to keep the best in the user's cache folder. On by default.
    pub fn tune(self, tune: bool) -> Self {
        Self { tune, ..self }
    }

    /// Whether to give device pointers to an MPI that is known to take them. On by default.
    pub fn cuda_aware_mpi(self, cuda_aware_mpi: bool) -> Self {
        Self { cuda_aware_mpi, ..self }
    }

    /// The bytes that a gradient may keep on each rank. By default, half of what is free at the start.
    pub fn gradient_memory(self, bytes: u64) -> Self {
        Self { gradient_memory: Some(bytes), ..self }
    }

    /// Where rank 0 writes what the program prints, instead of standard output.
    pub fn output(self, output: impl Write + 'static) -> Self {
        Self { output: Box::new(output), ..self }
    }

    /// `report` is called after a call's first steps, and then several times a second, as far as the
    /// steps are that short. If it breaks, the call ends with an [interruption](Error::is_interruption).
    ///
    /// On one rank the simulation can go on after that: the fields are as some step has left them, and
    /// the variables as they were before the call. On several it counts as a failure.
    pub fn on_progress(
        self,
        mut report: impl FnMut(Progress) -> ControlFlow<()> + 'static,
    ) -> Self {
        let show = move |Position { cell_updates, iterations }| {
            let (iterations, total) =
                (iterations.map(|it| it.done as u64), iterations.and_then(|it| it.total));
            report(Progress { cell_updates, iterations, total })
        };
        Self { pace: Some(Pace::new(show)), ..self }
    }

    /// Starts on one rank, without MPI. All fields and buffers are zero, and nothing has run.
    pub fn start(self) -> Result<Simulation, Error> {
        self.start_in(World::in_process(1).remove(0), false)
    }

    /// Collective. Starts on the ranks of a communicator, which must all have the same setup.
    /// Only `threads`, `cuda_aware_mpi` and `output` may differ.
    ///
    /// The simulation works on a duplicate of it, and calls MPI only from this thread. It has
    /// other threads too, so start MPI with `Threading::Funneled` or more. Drop it before MPI ends.
    #[cfg(feature = "mpi")]
    pub fn start_on(
        self,
        communicator: &impl mpi::traits::Communicator,
    ) -> Result<Simulation, Error> {
        self.start_in(World::within(communicator).map_err(Error::of)?, true)
    }

    /// Collective. Like `start_on`, with the MPI that the host program links, and the Fortran handle of
    /// one of its communicators. It needs no feature.
    ///
    /// # Safety
    /// The handle is that of a live communicator.
    pub unsafe fn start_on_fortran(self, handle: i32) -> Result<Simulation, Error> {
        // SAFETY: passed on to the caller.
        self.start_in(unsafe { World::within_loaded(None, Some(handle)) }.map_err(Error::of)?, true)
    }

    /// Collective. Starts on all processes of a launcher such as `mpirun`, once the host has started MPI.
    /// Without a launcher it starts on one rank.
    pub fn start_as_launched(self) -> Result<Simulation, Error> {
        if !library::is_launched() {
            return self.start();
        }
        // SAFETY: no handle is given.
        let world = unsafe { World::within_loaded(None, None) }.map_err(|cause| {
            let refusal =
                Diagnostic::error(format!("a launcher has started this process, but {cause}"));
            Error::of(refusal.help("start MPI first, or run the program without a launcher"))
        })?;
        library::check_launched(world.count()).map_err(Error::of)?;
        self.start_in(world, true)
    }

    fn start_in(self, world: World, uses_mpi: bool) -> Result<Simulation, Error> {
        stacker::grow(STACK_BYTES, || {
            let mut notes = Notes::default();
            let mut note = |notice: Notice| match notice {
                Notice::Warned(warning) => notes.warnings.push(warning.render_warning(false)),
                Notice::Recompiling(reason) => notes.recompiled = Some(reason.into()),
                Notice::PassedOverGpu(obstacle) => {
                    notes.passed_over_gpu = Some(format!("running on the CPU: {obstacle}"));
                }
                Notice::Opened(_) => {}
            };
            let loaded = telling_of_panics(&world, || load(&self.order()?, &world, &mut note));
            let loaded = conclude(&world, loaded)?;
            let Self { cuda_aware_mpi, tune, gradient_memory, output, pace, threads, .. } = self;
            let settings = Settings {
                frees_fields: false,
                cuda_aware_mpi,
                tune,
                strict_fp: loaded.strict_fp,
                schedule: None,
                gradient_memory,
            };
            Simulation::new(
                loaded,
                (world, pace),
                Host { settings, threads, uses_mpi, output },
                notes,
            )
        })
    }

    fn order(&self) -> stencilc_plan::Result<Order<'_>> {
        let Self { origin, defines, exports, threads, strict_fp, .. } = self;
        if threads.is_some_and(|threads| !(1..=MOST_THREADS).contains(&threads)) {
            return Err(Diagnostic::error(format!("a rank has from 1 to {MOST_THREADS} threads")));
        }
        let device = match self.device {
            Device::Auto => DeviceChoice::Auto,
            Device::Cpu => DeviceChoice::Cpu,
            Device::Cuda => DeviceChoice::Cuda,
        };
        let (threads, strict_fp) = (*threads, *strict_fp);
        Ok(Order {
            origin,
            defines,
            earlier: None,
            exports,
            is_hosted: true,
            device,
            threads,
            strict_fp,
            trap_nan: false,
            needs_sources: None,
            shared_settings: self.tune.to_string(),
        })
    }
}
