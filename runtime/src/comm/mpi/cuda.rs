//! Decides whether MPI is given pointers to a GPU's memory.
//!
//! A wrong yes crashes the run and a wrong no only slows it, so any doubt means no.

use std::ffi::{c_int, c_void};
use std::mem::transmute;

/// For users who know better, where there is doubt.
const OVERRIDE: &str = "STENCILC_CUDA_AWARE_MPI";
const MPIX_GPU_SUPPORT_CUDA: c_int = 0;
const SAYS_NO: &str = "it does not say that it takes device pointers";

/// Or else why not. MPI must be running.
pub fn takes_device_pointers(hides_gpus: bool) -> Result<(), &'static str> {
    if is_on(OVERRIDE) {
        return Ok(());
    }
    // On a node MPI copies through CUDA IPC, which fails if the peer's GPU is in another cgroup.
    require(!hides_gpus, "a rank cannot see the GPU of its neighbour")?;
    let library = super::library_name();
    if library.to_uppercase().contains("CRAY") {
        require(is_on("MPICH_GPU_SUPPORT_ENABLED"), "MPICH_GPU_SUPPORT_ENABLED is not 1")?;
    }
    if let Some(query) = find("MPIX_GPU_query_support") {
        type Query = unsafe extern "C" fn(c_int, *mut c_int) -> c_int;
        let mut answer = 0;
        // SAFETY: where this extension exists, it has this signature.
        let status =
            unsafe { transmute::<*mut c_void, Query>(query)(MPIX_GPU_SUPPORT_CUDA, &mut answer) };
        return require(status == 0 && answer == 1, SAYS_NO);
    }
    // The older query mostly tells how the library was built, and not whether that is turned on.
    // Some builds of MPICH 3 even abort in it, so only libraries that are known get to answer.
    match open_mpi_major(&library) {
        Some(5..) => {}
        Some(_) => {
            // SAFETY: where Open MPI has this variable, it is a C `bool`.
            let is_set = |flag: *mut c_void| unsafe { flag.cast::<u8>().read() != 0 };
            require(
                find("opal_cuda_support").is_some_and(is_set),
                "its `opal_cuda_support` is off",
            )?;
        }
        None if library.starts_with("MVAPICH2") => {
            require(is_on("MV2_USE_CUDA"), "MV2_USE_CUDA is not 1")?;
        }
        None => return Err(SAYS_NO),
    }
    let query = find("MPIX_Query_cuda_support").ok_or(SAYS_NO)?;
    // SAFETY: where this extension exists, it has this signature.
    let answer = unsafe { transmute::<*mut c_void, unsafe extern "C" fn() -> c_int>(query)() };
    require(answer == 1, SAYS_NO)
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn is_on(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| value == "1")
}

fn find(symbol: &str) -> Option<*mut c_void> {
    super::mpi().scope.find(symbol)
}

fn open_mpi_major(library: &str) -> Option<u32> {
    library.strip_prefix("Open MPI v")?.split('.').next()?.parse().ok()
}
