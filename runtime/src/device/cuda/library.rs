//! Loads the driver's library, and calls its functions.
//!
//! Only the types are cudarc's. Its loader tries `libcuda.so` first, which on a machine with the
//! toolkit is often a stub for linking, and it panics at a missing function.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::sync::LazyLock;

use cudarc::driver::sys::{self, *};

/// The driver installs the first. The toolkit's stub has only the second name.
const NAMES: [&CStr; 2] = [c"libcuda.so.1", c"libcuda.so"];
/// There if the kernel has NVIDIA's module.
const CONTROL_DEVICE: &str = "/dev/nvidiactl";

/// A `CUresult`, which as an enum could not hold the codes of a newer driver.
pub(super) type Status = c_uint;

pub(super) enum Library {
    /// The loader's handle, which is never closed.
    Loaded(usize),
    /// There is no sign of a driver.
    Absent,
    /// With the loader's complaint.
    Unloadable(String),
}

pub(super) static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let mut complaints = Vec::new();
    for name in NAMES {
        // SAFETY: the name ends in a zero, and after a failure `dlerror` gives a string.
        unsafe {
            let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
            if !handle.is_null() {
                return Library::Loaded(handle as usize);
            }
            complaints.push(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned());
        }
        // A file that is there and does not load is the driver's, and the next would be a stub.
        if !complaints[0].starts_with(&*NAMES[0].to_string_lossy()) {
            return Library::Unloadable(complaints.remove(0));
        }
    }
    match Path::new(CONTROL_DEVICE).exists() {
        true => Library::Unloadable(complaints.remove(0)),
        false => Library::Absent,
    }
});

fn address_of(name: &str) -> Option<*mut c_void> {
    let Library::Loaded(handle) = *LIBRARY else { return None };
    let name = CStr::from_bytes_with_nul(name.as_bytes()).ok()?;
    // SAFETY: the handle is open, and the name ends in a zero.
    Some(unsafe { libc::dlsym(handle as _, name.as_ptr()) }).filter(|address| !address.is_null())
}

/// The file that was loaded.
pub(super) fn path() -> Option<String> {
    // SAFETY: zeroes are a valid record, and a call that succeeds leaves a string in it.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address_of("cuInit\0")?, &mut found) != 0)
            .then(|| CStr::from_ptr(found.dli_fname).to_string_lossy().into_owned())
    }
}

/// Each function is looked up at its first call, and fails with `NOT_FOUND` if the driver lacks it.
macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        /// # Safety
        /// As the driver API documents it.
        #[allow(non_snake_case, clippy::too_many_arguments)]
        pub(super) unsafe fn $name($($argument: $type),*) -> Status {
            // The signature must be that of NVIDIA's header.
            const _: unsafe fn($($type),*) -> CUresult = sys::$name;
            type Function = unsafe extern "C" fn($($type),*) -> Status;
            static FUNCTION: LazyLock<Option<Function>> = LazyLock::new(|| {
                let address = address_of(concat!(stringify!($name), "\0"))?;
                // SAFETY: the driver's function of this name has this signature.
                Some(unsafe { std::mem::transmute::<*mut c_void, Function>(address) })
            });
            let Some(function) = *FUNCTION else { return CUresult::CUDA_ERROR_NOT_FOUND as Status };
            // SAFETY: passed on to the caller.
            unsafe { function($($argument),*) }
        }
    )*};
}

functions! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, room: c_int, device: CUdevice);
    cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);

    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuCtxSynchronize();
    cuCtxGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemHostAlloc(host: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemFreeHost(host: *mut c_void);
    cuMemsetD8Async(to: CUdeviceptr, byte: u8, bytes: usize, stream: CUstream);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);

    cuModuleLoadDataEx(
        module: *mut CUmodule, ptx: *const c_void,
        count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void
    );
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    cuLaunchKernel(
        function: CUfunction,
        grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared_bytes: c_uint, stream: CUstream, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );

    cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventQuery(event: CUevent);
    cuEventSynchronize(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);

    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
    cuGraphDestroy(graph: CUgraph);
    cuGraphExecDestroy(executable: CUgraphExec);
}

/// The driver's words for an error.
pub(super) fn describe(status: Status) -> Option<String> {
    type Function = unsafe extern "C" fn(Status, *mut *const c_char) -> Status;
    let mut text = std::ptr::null();
    // SAFETY: the function has this signature, and gives a static string or leaves the pointer null.
    unsafe {
        std::mem::transmute::<*mut c_void, Function>(address_of("cuGetErrorString\0")?)(
            status, &mut text,
        );
        (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
    }
}
