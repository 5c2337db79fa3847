//! Chooses a program and how to run it, and starts and ends it.

use std::ffi::{CString, OsStr, c_char, c_int};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;

use stencilc::{Device, Setup, Simulation};

use crate::boundary::{Outcome, bytes, c_string, live, status, text};

/// A program and its settings. Nothing is read before the start.
pub struct stencilc_setup {
    /// After a mistake, its message: the start then fails too, for callers that check only there.
    setup: Result<Setup, String>,
    ranks: Ranks,
}

enum Ranks {
    Launched,
    One,
    Communicator(c_int),
}

/// One rank's fields on its device, and the code that works on them.
pub struct stencilc_sim {
    pub(crate) simulation: Simulation,
    /// The strings that have last been given out.
    pub(crate) texts: Vec<CString>,
    device: CString,
}

fn boxed(setup: Outcome<Setup>) -> *mut stencilc_setup {
    let setup = setup.map(|it| it.output(Stdout)).map_err(|error| error.to_string());
    Box::into_raw(Box::new(stencilc_setup { setup, ranks: Ranks::Launched }))
}

unsafe fn change(
    setup: *mut stencilc_setup,
    change: impl FnOnce(Setup) -> Outcome<Setup>,
) -> c_int {
    status(|| {
        let held = &mut unsafe { live(setup, "the setup") }?.setup;
        *held = std::mem::replace(held, Err(String::new()))
            .and_then(|it| change(it).map_err(|error| error.to_string()));
        held.as_ref().map(drop).map_err(|message| message.as_str().into())
    })
}

/// From a .stn file, or a program that `stencilc build` wrote. It is never NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_setup_from_path(path: *const c_char) -> *mut stencilc_setup {
    boxed(
        unsafe { bytes(path, "the path") }
            .map(|path| Setup::from_path(OsStr::from_bytes(path.to_bytes()))),
    )
}

/// From a program's text. Diagnostics show the name, and imports are files relative to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_setup_from_source(
    name: *const c_char,
    source: *const c_char,
) -> *mut stencilc_setup {
    boxed(unsafe {
        text(name, "the name")
            .and_then(|name| Ok(Setup::from_source(name, text(source, "the source")?)))
    })
}

/// For a setup that is not started. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_setup_free(setup: *mut stencilc_setup) {
    drop((!setup.is_null()).then(|| unsafe { Box::from_raw(setup) }));
}

/// Gives a param another value, as -D does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_define(
    setup: *mut stencilc_setup,
    name: *const c_char,
    value: *const c_char,
) -> c_int {
    unsafe { change(setup, |it| Ok(it.define(text(name, "the name")?, text(value, "the value")?))) }
}

/// Compiles a call at the start, and not when it is first made: "step", or "advance(i64, f64)".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_export(
    setup: *mut stencilc_setup,
    signature: *const c_char,
) -> c_int {
    unsafe { change(setup, |it| Ok(it.export(text(signature, "the signature")?))) }
}

/// "cpu", "cuda", or by default "auto": GPUs if every rank has one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_device(
    setup: *mut stencilc_setup,
    device: *const c_char,
) -> c_int {
    let choose = |setup: Setup| match unsafe { text(device, "the device") }? {
        "auto" => Ok(setup.device(Device::Auto)),
        "cpu" => Ok(setup.device(Device::Cpu)),
        "cuda" => Ok(setup.device(Device::Cuda)),
        other => Err(format!("the device is auto, cpu or cuda, not {other:?}").into()),
    };
    unsafe { change(setup, choose) }
}

/// The CPU threads of each rank. By default the ranks on a node share its cores.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_threads(setup: *mut stencilc_setup, threads: c_int) -> c_int {
    unsafe { change(setup, |it| Ok(it.threads(threads.max(0) as usize))) }
}

/// Whether to round each operation as it is written. Off by default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_strict_fp(setup: *mut stencilc_setup, strict: bool) -> c_int {
    unsafe { change(setup, |it| Ok(it.strict_fp(strict))) }
}

/// Whether to time the schedules, and to remember the best. On by default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_tune(setup: *mut stencilc_setup, tune: bool) -> c_int {
    unsafe { change(setup, |it| Ok(it.tune(tune))) }
}

/// Runs on a communicator's ranks, given by its Fortran handle: MPI_Comm_c2f(comm). The default is
/// MPI_COMM_WORLD under a launcher, and else one rank. Start MPI with MPI_THREAD_FUNNELED or more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_communicator(setup: *mut stencilc_setup, handle: c_int) -> c_int {
    status(|| unsafe { live(setup, "the setup") }.map(|it| it.ranks = Ranks::Communicator(handle)))
}

/// Runs on this process alone and without MPI, even under a launcher.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_alone(setup: *mut stencilc_setup) -> c_int {
    status(|| unsafe { live(setup, "the setup") }.map(|it| it.ranks = Ranks::One))
}

/// Collective. Takes the setup, also if it fails; *sim is then NULL. All fields are 0, and nothing has run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_start(
    setup: *mut stencilc_setup,
    sim: *mut *mut stencilc_sim,
) -> c_int {
    status(|| unsafe {
        let setup = live(setup, "the setup").map(|it| Box::from_raw(it));
        let sim = live(sim, "the place for the simulation")?;
        *sim = null_mut();
        let stencilc_setup { setup, ranks } = *setup?;
        let simulation = match ranks {
            Ranks::Launched => setup?.start_as_launched(),
            Ranks::One => setup?.start(),
            Ranks::Communicator(handle) => setup?.start_on_fortran(handle),
        }?;
        if simulation.rank() == 0 {
            for warning in simulation.warnings().iter().chain(&simulation.fallbacks()) {
                _ = writeln!(io::stderr(), "{warning}");
            }
        }
        let device = c_string(&simulation.device());
        *sim = Box::into_raw(Box::new(stencilc_sim { simulation, texts: Vec::new(), device }));
        Ok(())
    })
}

/// Collective, and due before MPI ends. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_free(sim: *mut stencilc_sim) {
    status(|| {
        drop((!sim.is_null()).then(|| unsafe { Box::from_raw(sim) }));
        Ok(())
    });
}

/// This rank's device in words, which last as long as the simulation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stencilc_device_name(sim: *const stencilc_sim) -> *const c_char {
    unsafe { sim.as_ref() }.map_or(c"".as_ptr(), |it| it.device.as_ptr())
}

/// The program's lines come after what the host has printed so far.
struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unsafe { libc::fflush(null_mut()) };
        io::stdout().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
