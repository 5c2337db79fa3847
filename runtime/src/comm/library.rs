//! What can be told of the MPI library outside a run.

/// Such as "Open MPI v4.1.4"; nothing in a build without MPI.
pub fn name() -> Option<String> {
    cfg_select! {
        feature = "mpi" => Some(super::mpi::library_name()),
        _ => None,
    }
}

/// Whether a launcher, if any, numbers this process 0. That is known without starting MPI.
pub fn is_first_process() -> bool {
    super::launcher::Launcher::find().is_none_or(|launcher| launcher.rank == 0)
}

/// Whether MPI has been started, and not yet ended.
pub fn is_running() -> bool {
    cfg_select! {
        feature = "mpi" => super::mpi::is_running(),
        _ => false,
    }
}

/// Ends all ranks at once, if MPI runs.
pub fn abort(status: u8) {
    cfg_select! {
        feature = "mpi" => {
            if is_running() {
                super::mpi::abort(status);
            }
        }
        _ => _ = status,
    }
}

/// Whether MPI, which must be running, is given device pointers; or else why not.
pub(super) fn takes_device_pointers(hides_gpus: bool) -> Result<(), &'static str> {
    cfg_select! {
        feature = "mpi" => super::mpi::cuda::takes_device_pointers(hides_gpus),
        _ => {
            _ = hides_gpus;
            Err("it is left out of this build")
        }
    }
}

/// Why MPI would not be given device pointers, if not. Unless it runs already, this starts and ends
/// it, which a process can do only once.
pub fn why_not_cuda_aware() -> stencilc_plan::Result<Option<&'static str>> {
    #[cfg(feature = "mpi")]
    if !is_running() {
        let _world = super::mpi::start()?;
        let answer = takes_device_pointers(false);
        super::mpi::end();
        return Ok(answer.err());
    }
    Ok(takes_device_pointers(false).err())
}
