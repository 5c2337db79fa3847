//! What can be told of the MPI library outside a run.

use std::path::Path;

use stencilc_plan::Result;

use super::launcher::Launcher;
use super::mpi::{self, abi};

/// Such as "Open MPI v4.1.4"; nothing if none is linked in or adopted.
pub fn name() -> Option<String> {
    abi::library().map(|it| it.functions.library_name())
}

/// From now on, uses the MPI that this loaded library links.
pub fn adopt(user: &Path) -> Result<()> {
    abi::adopt(Some(user)).map(drop)
}

/// Whether a launcher, if any, numbers this process 0. That is known without starting MPI.
pub fn is_first_process() -> bool {
    Launcher::find().is_none_or(|launcher| launcher.rank == 0)
}

/// Whether a launcher has started this process, maybe with others.
pub fn is_launched() -> bool {
    Launcher::find().is_some_and(|launcher| !launcher.is_alone())
}

/// Fails if a launcher has started several processes, but MPI knows only of so many ranks.
pub fn check_launched(ranks: usize) -> Result<()> {
    Launcher::find()
        .filter(|it| ranks == 1 && it.has_company())
        .map_or(Ok(()), |it| Err(it.foreign()))
}

/// Whether MPI has been started, and not yet ended.
pub fn is_running() -> bool {
    mpi::is_running()
}

/// Ends all ranks at once, if MPI runs.
pub fn abort(status: u8) {
    if is_running() {
        mpi::abort(status);
    }
}

/// Why MPI would not be given device pointers, if not. Unless it runs already, this starts and ends
/// it, which a process can do only once.
pub fn why_not_cuda_aware() -> Result<Option<&'static str>> {
    let started = (!is_running()).then(mpi::start).transpose()?;
    let answer = mpi::cuda::takes_device_pointers(false);
    if started.is_some() {
        mpi::end();
    }
    Ok(answer.err())
}
