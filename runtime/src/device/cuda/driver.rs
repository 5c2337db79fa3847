//! The driver's objects, each released exactly once.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;
use std::rc::Rc;

use cudarc::driver::sys::{self, CUresult};
use stencilc_plan::{Diagnostic, Kernel, Result};

use super::errors::{call, check};
use super::graph::{Entry, KernelLaunch, Stream};
use super::repeats::{Repeats, Sink};
use crate::device::{Memory, Queue, amount};

/// CUDA 11.4, the first with every function that is called here. PTX sets no further bound, as it
/// has the oldest version that knows the card.
pub const OLDEST_DRIVER: i32 = 11_040;
const LOG_BYTES: usize = 4096;

/// Such as "CUDA 12.4" for 12040.
pub fn version_name(version: i32) -> String {
    format!("CUDA {}.{}", version / 1000, version % 1000 / 10)
}

/// The newest CUDA that the driver serves, such as 12040 for 12.4; nothing without a driver.
pub fn driver_version() -> Result<Option<i32>> {
    let mut version = 0;
    // SAFETY: the library is called only if it is there, and the result goes to a live integer.
    unsafe {
        if !sys::is_culib_present() {
            return Ok(None);
        }
        call!(cuDriverGetVersion(&mut version))?;
    }
    Ok(Some(version))
}

/// How many GPUs there are, which is at least one.
pub fn count() -> Result<usize> {
    let instead = "use `--device cpu` to run without a GPU";
    let advise = |mut error: Box<Diagnostic>| {
        error.help.get_or_insert(instead.into());
        error
    };
    let Some(version) = driver_version().map_err(advise)? else {
        let message = "there is no CUDA driver: libcuda.so.1 cannot be loaded";
        return Err(Diagnostic::error(message).help(instead));
    };
    if version < OLDEST_DRIVER {
        let [found, needed] = [version, OLDEST_DRIVER].map(version_name);
        return Err(Diagnostic::error(format!(
            "the driver serves {found}, but stencilc needs {needed}"
        ))
        .help(format!("update NVIDIA's driver, or {instead}")));
    }
    let mut count = 0;
    // SAFETY: the library is there, and the result goes to a live integer.
    unsafe { call!(cuInit(0)).and_then(|()| call!(cuDeviceGetCount(&mut count))) }
        .map_err(advise)?;
    match count {
        1.. => Ok(count as usize),
        _ => Err(Diagnostic::error("the CUDA driver finds no GPU").help(instead)),
    }
}

/// One GPU's primary context, current on this thread, with our streams and events in it.
pub(super) struct Context {
    device: sys::CUdevice,
    main: sys::CUstream,
    /// Its blocks start before any that wait on the main stream.
    urgent: sys::CUstream,
    /// Launches for the main stream, which may be held back until something else needs it.
    repeats: RefCell<Repeats<Stream>>,
    passed: sys::CUevent,
    pub staged: sys::CUevent,
}

impl Context {
    pub fn open(ordinal: usize) -> Result<Rc<Self>> {
        let (mut device, mut handle, mut least, mut greatest) = (0, null_mut(), 0, 0);
        // SAFETY: the driver has been started, and all results go to live places.
        unsafe {
            call!(cuDeviceGet(&mut device, ordinal as c_int))?;
            call!(cuDevicePrimaryCtxRetain(&mut handle, device))?;
            let (stream, event) = (null_mut(), null_mut());
            let mut context = Self {
                device,
                main: stream,
                urgent: stream,
                repeats: RefCell::new(Repeats::new()),
                passed: event,
                staged: event,
            };
            call!(cuCtxSetCurrent(handle))?;
            call!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest))?;
            let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            call!(cuStreamCreateWithPriority(&mut context.main, flags, least))?;
            call!(cuStreamCreateWithPriority(&mut context.urgent, flags, greatest))?;
            for event in [&mut context.passed, &mut context.staged] {
                call!(cuEventCreate(event, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
            }
            Ok(Rc::new(context))
        }
    }

    /// Keeps the driver's context, but nothing of ours in it, until the process ends.
    pub fn outlast_run(&self) -> Result<()> {
        let mut handle = null_mut();
        // SAFETY: the result goes to a live handle.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, self.device)) }
    }

    pub fn name(&self) -> Result<String> {
        let mut name = [0_u8; 256];
        // SAFETY: the driver writes no more than it is told, which leaves the last zero.
        unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.device))? };
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    pub fn capability(&self) -> Result<u32> {
        use sys::CUdevice_attribute::{
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
        };
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the results go to live integers.
        unsafe {
            call!(cuDeviceGetAttribute(&mut major, MAJOR, self.device))?;
            call!(cuDeviceGetAttribute(&mut minor, MINOR, self.device))?;
        }
        Ok((10 * major + minor) as u32)
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the results go to live integers.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total))? };
        Ok(free as u64)
    }

    pub fn keeps_time(self: &Rc<Self>) -> Result<bool> {
        let (mut event, mut milliseconds) = (null_mut(), 0.0);
        // SAFETY: the results go to live places, and the event is destroyed once.
        unsafe {
            call!(cuEventCreate(&mut event, 0))?;
            let _owner = self.on_drop(move || sys::cuEventDestroy_v2(event));
            call!(cuEventRecord(event, self.stream(Queue::Main)?))?;
            call!(cuEventSynchronize(event))?;
            match sys::cuEventElapsedTime(&mut milliseconds, event, event) {
                CUresult::CUDA_ERROR_NOT_SUPPORTED => Ok(false),
                result => check("cuEventElapsedTime", result).map(|()| true),
            }
        }
    }

    /// The stream, once it has all launches that were held back.
    pub fn stream(&self, queue: Queue) -> Result<sys::CUstream> {
        self.repeats.borrow_mut().flush(&Stream(self.main))?;
        Ok(if queue == Queue::Main { self.main } else { self.urgent })
    }

    pub fn launch(&self, queue: Queue, launch: KernelLaunch) -> Result<()> {
        match queue {
            Queue::Main => self.repeats.borrow_mut().push(&Stream(self.main), launch),
            Queue::Urgent => Stream(self.stream(queue)?).send(&launch),
        }
    }

    /// Makes later work on `then` wait for all work so far on `first`.
    pub fn order(&self, first: Queue, then: Queue) -> Result<()> {
        if first == then {
            return Ok(());
        }
        // SAFETY: the streams and the event live as long as the context.
        unsafe {
            call!(cuEventRecord(self.passed, self.stream(first)?))?;
            call!(cuStreamWaitEvent(self.stream(then)?, self.passed, 0))
        }
    }

    pub fn synchronise(&self) -> Result<()> {
        let streams = [self.stream(Queue::Main)?, self.urgent];
        let mut streams = streams.into_iter().filter(|stream| !stream.is_null());
        // SAFETY: the streams live as long as the context.
        streams.try_for_each(|stream| unsafe { call!(cuStreamSynchronize(stream)) })
    }

    pub fn allocate(self: &Rc<Self>, bytes: usize) -> Result<Memory> {
        let mut address = 0;
        // SAFETY: the result goes to a live integer, and is freed once.
        unsafe {
            call!(cuMemAlloc_v2(&mut address, bytes.max(1))).map_err(unallocated(bytes))?;
            let owner = self.on_drop(move || sys::cuMemFree_v2(address));
            call!(cuMemsetD8Async(address, 0, bytes.max(1), self.stream(Queue::Main)?))?;
            Ok(Memory { address, bytes, _owner: Box::new(owner) })
        }
    }

    pub fn allocate_pinned(self: &Rc<Self>, bytes: usize) -> Result<Memory> {
        let mut host = null_mut();
        // SAFETY: the result goes to a live pointer, and is freed once.
        unsafe {
            call!(cuMemHostAlloc(&mut host, bytes.max(1), 0)).map_err(unallocated(bytes))?;
            let owner = self.on_drop(move || sys::cuMemFreeHost(host));
            Ok(Memory { address: host as u64, bytes, _owner: Box::new(owner) })
        }
    }

    /// The entries of a module, which are valid as long as the `Resource`.
    pub fn load(self: &Rc<Self>, ptx: &str, kernels: &[&Kernel]) -> Result<(Resource, Vec<Entry>)> {
        use sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as SHARED;
        let text = |text: &str| CString::new(text).map_err(|error| Diagnostic::bug("PTX", error));
        let (ptx, mut module) = (text(ptx)?, null_mut());
        let mut entries = Vec::new();
        let mut log = [0_u8; LOG_BYTES];
        let mut options = [
            sys::CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            sys::CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), LOG_BYTES as *mut c_void];
        let (count, options, values) =
            (options.len() as u32, options.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: the texts end in zeroes, the log has the size given, and the module is unloaded once.
        unsafe {
            let loaded =
                call!(cuModuleLoadDataEx(&mut module, ptx.as_ptr().cast(), count, options, values));
            loaded.map_err(|mut error| {
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                error.message.extend(log.lines().map(|line| format!("\n{line}")));
                error
            })?;
            let owner = self.on_drop(move || sys::cuModuleUnload(module));
            for &&Kernel { ref name, threads, shared_bytes, .. } in kernels {
                let mut function = null_mut();
                call!(cuModuleGetFunction(&mut function, module, text(name)?.as_ptr()))?;
                // A block gets more than 48 KiB only on request.
                if shared_bytes > 0 {
                    call!(cuFuncSetAttribute(function, SHARED, shared_bytes as c_int))?;
                }
                entries.push(Entry { function, threads, shared_bytes });
            }
            Ok((owner, entries))
        }
    }

    fn on_drop(self: &Rc<Self>, release: impl Fn() -> CUresult + 'static) -> Resource {
        Resource { context: Rc::clone(self), release: Box::new(release) }
    }
}

fn unallocated(bytes: usize) -> impl Fn(Box<Diagnostic>) -> Box<Diagnostic> {
    move |mut error| {
        error.message = format!("cannot allocate {}: {error}", amount(bytes as u64));
        error
    }
}

/// Something of the driver's that queued work may still be using.
pub(super) struct Resource {
    context: Rc<Context>,
    release: Box<dyn Fn() -> CUresult>,
}

// Errors while releasing are dropped: one that matters sticks, and the next call reports it.
impl Drop for Resource {
    fn drop(&mut self) {
        let _ = self.context.synchronise();
        (self.release)();
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let _ = self.synchronise();
        self.repeats.replace(Repeats::new());
        // SAFETY: all that was made in the context has been dropped, as it held on to it.
        unsafe {
            for event in [self.passed, self.staged] {
                if !event.is_null() {
                    sys::cuEventDestroy_v2(event);
                }
            }
            for stream in [self.main, self.urgent] {
                if !stream.is_null() {
                    sys::cuStreamDestroy_v2(stream);
                }
            }
            sys::cuDevicePrimaryCtxRelease_v2(self.device);
        }
    }
}
