//! The driver's errors as messages, with a way out where one is known.

use cudarc::driver::sys::CUresult;
use stencilc_plan::{Diagnostic, Result};

use super::library::{self, Status};

/// Calls the driver, and names the call if it fails. `context => call` has that context current.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::device::cuda::errors::check(
            stringify!($name),
            $crate::device::cuda::library::$name($($argument),*),
        )
    };
    ($context:expr => $name:ident($($argument:expr),* $(,)?)) => {
        $context.within(|| call!($name($($argument),*)))
    };
}
pub(super) use call;

const REMEDIES: [(CUresult, &str); 4] = [
    (
        CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE,
        "the GPU may admit only one process: start one rank for each GPU",
    ),
    (
        CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
        "install libnvidia-ptxjitcompiler, which belongs to the driver",
    ),
    (CUresult::CUDA_ERROR_JIT_COMPILATION_DISABLED, "unset CUDA_DISABLE_PTX_JIT"),
    (
        CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH,
        "libcuda.so and the kernel's module differ in version: restart after updating the driver",
    ),
];

pub(super) fn check(call: &str, status: Status) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS as Status {
        return Ok(());
    }
    // The stubs of toolkits before CUDA 11.1 answer -1.
    if [CUresult::CUDA_ERROR_STUB_LIBRARY as Status, Status::MAX].contains(&status) {
        let path = library::path().unwrap_or("libcuda.so".into());
        return Err(Diagnostic::error(format!("`{path}` is the toolkit's stub, and no driver"))
            .help("install NVIDIA's driver, and keep the stub's folder out of LD_LIBRARY_PATH"));
    }
    let text = library::describe(status).unwrap_or("unknown error".into());
    let message = format!("the CUDA driver failed in {call}: {text} (error {status})");
    let remedy = REMEDIES.iter().find(|&&(known, _)| known as Status == status);
    Err(Box::new(Diagnostic {
        help: remedy.map(|&(_, remedy)| remedy.into()),
        ..*Diagnostic::error(message)
    }))
}

/// For a module that the driver has refused. `log` is its compiler's.
pub(super) fn check_module(status: Status, ptx: &str, log: &str) -> Result<()> {
    check("cuModuleLoadDataEx", status).map_err(|mut error| {
        error.message.extend(log.lines().map(|line| format!("\n{line}")));
        if status != CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION as Status {
            return error;
        }
        let version = ptx.lines().find_map(|line| line.trim().strip_prefix(".version"));
        error.help(match version.unwrap_or_default().trim() {
            "8.1" => {
                "PTX 8.1, which a kernel with more than 512 arguments has, needs a driver for \
                      CUDA 12.1 or later"
                    .into()
            }
            version => format!("update NVIDIA's driver to one that knows PTX {version}"),
        })
    })
}
