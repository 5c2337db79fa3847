//! The driver's objects, each released exactly once.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;
use std::rc::Rc;

use cudarc::driver::sys::{self, CUresult};
use stencilc_plan::{Diagnostic, Kernel, Result};

use super::bundle::Bundle;
use super::current::{Primary, Retained};
use super::errors::{call, check, check_module};
use super::graph::{Entry, KernelLaunch, Stream};
use super::library;
use super::repeats::{Repeats, Sink};
use crate::device::{Memory, Queue, amount};

const LOG_BYTES: usize = 4096;

/// One GPU's primary context, with our streams and events in it.
pub(super) struct Context {
    pub primary: Primary,
    /// Launches for the main stream, which may be held back until something else needs it.
    repeats: RefCell<Repeats<Stream>>,
    /// They come after those.
    bundle: RefCell<Bundle>,
    main: Stream,
    /// Its blocks start before any that wait on the main stream.
    urgent: Stream,
    passed: Event,
    pub staged: Event,
    /// The start and the end of what is timed.
    marks: [Event; 2],
    /// Comes last, and so is dropped after all that lies in it.
    retained: Retained,
}

pub(super) struct Event(Primary, sys::CUevent);

impl Context {
    pub fn open(device: sys::CUdevice) -> Result<Rc<Self>> {
        use sys::CUevent_flags::{CU_EVENT_DEFAULT as TIMED, CU_EVENT_DISABLE_TIMING as UNTIMED};
        let retained = Retained::new(device)?;
        let (primary, mut least, mut greatest) = (retained.context, 0, 0);
        // SAFETY: the results go to live integers.
        unsafe { call!(primary => cuCtxGetStreamPriorityRange(&mut least, &mut greatest))? };
        let event = |flags| Event::create(primary, flags);
        Ok(Rc::new(Self {
            primary,
            repeats: RefCell::new(Repeats::new()),
            bundle: RefCell::default(),
            main: Stream::create(primary, least)?,
            urgent: Stream::create(primary, greatest)?,
            passed: event(UNTIMED)?,
            staged: event(UNTIMED)?,
            marks: [event(TIMED)?, event(TIMED)?],
            retained,
        }))
    }

    /// Keeps the driver's context, but nothing of ours in it, until the process ends. It may stay
    /// current only where there is no host program.
    pub fn outlast_run(&self, stays_current: bool) -> Result<()> {
        std::mem::forget(Retained::new(self.retained.device)?);
        if stays_current {
            std::mem::forget(self.primary.push()?);
        }
        Ok(())
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the results go to live integers.
        unsafe { call!(self.primary => cuMemGetInfo_v2(&mut free, &mut total))? };
        Ok(free as u64)
    }

    pub fn start_timer(&self) -> Result<()> {
        self.marks[0].record(self.stream(Queue::Main)?)
    }

    /// The seconds from the start of the timer to the end of the main stream's work, if the driver
    /// keeps time.
    pub fn read_timer(&self) -> Result<Option<f64>> {
        let ([start, end], mut milliseconds) = (&self.marks, 0.0);
        end.record(self.stream(Queue::Main)?)?;
        end.synchronise()?;
        // SAFETY: the events are live, and the result goes to a live number.
        let ask = || Ok(unsafe { library::cuEventElapsedTime(&mut milliseconds, start.1, end.1) });
        match self.primary.within(ask)? {
            status if status == CUresult::CUDA_ERROR_NOT_SUPPORTED as u32 => Ok(None),
            status => {
                check("cuEventElapsedTime", status).map(|()| Some(f64::from(milliseconds) / 1e3))
            }
        }
    }

    /// The stream, once it has all launches that were held back.
    pub fn stream(&self, queue: Queue) -> Result<sys::CUstream> {
        self.push(self.bundle.borrow_mut().take())?;
        self.repeats.borrow_mut().flush(&self.main)?;
        Ok(if queue == Queue::Main { self.main.1 } else { self.urgent.1 })
    }

    pub fn launch(&self, queue: Queue, launch: KernelLaunch) -> Result<()> {
        match queue {
            Queue::Main => self.push(self.bundle.borrow_mut().take().into_iter().chain([launch])),
            Queue::Urgent => self.stream(queue).and_then(|_| self.urgent.send(&launch)),
        }
    }

    /// Launches on the main stream, in the bundle whose kernel is `entry` if others follow.
    pub fn launch_bundled(&self, entry: Entry, header: u64, launch: KernelLaunch) -> Result<()> {
        self.push(self.bundle.borrow_mut().add(entry, header, launch))
    }

    fn push(&self, launches: impl IntoIterator<Item = KernelLaunch>) -> Result<()> {
        launches.into_iter().try_for_each(|it| self.repeats.borrow_mut().push(&self.main, it))
    }

    /// Why no more graphs are made, if it has come to that.
    pub fn graph_failure(&self) -> Option<String> {
        self.repeats.borrow().failure().map(String::from)
    }

    /// Makes later work on `then` wait for all work so far on `first`.
    pub fn order(&self, first: Queue, then: Queue) -> Result<()> {
        if first == then {
            return Ok(());
        }
        self.passed.record(self.stream(first)?)?;
        let stream = self.stream(then)?;
        // SAFETY: the stream and the event live as long as the context.
        unsafe { call!(self.primary => cuStreamWaitEvent(stream, self.passed.1, 0)) }
    }

    pub fn synchronise(&self) -> Result<()> {
        self.stream(Queue::Main)?;
        self.main.synchronise()?;
        self.urgent.synchronise()
    }

    pub fn allocate(self: &Rc<Self>, bytes: usize) -> Result<Memory> {
        let (primary, mut address) = (self.primary, 0);
        // SAFETY: the result goes to a live integer, and is freed once.
        unsafe {
            call!(primary => cuMemAlloc_v2(&mut address, bytes.max(1)))
                .map_err(unallocated(bytes))?;
            let owner = self.on_drop(move || call!(primary => cuMemFree_v2(address)));
            let stream = self.stream(Queue::Main)?;
            call!(primary => cuMemsetD8Async(address, 0, bytes.max(1), stream))?;
            Ok(Memory { address, bytes, _owner: Box::new(owner) })
        }
    }

    pub fn allocate_pinned(self: &Rc<Self>, bytes: usize) -> Result<Memory> {
        let (primary, mut host) = (self.primary, null_mut());
        // SAFETY: the result goes to a live pointer, and is freed once.
        unsafe {
            call!(primary => cuMemHostAlloc(&mut host, bytes.max(1), 0))
                .map_err(unallocated(bytes))?;
            let owner = self.on_drop(move || call!(primary => cuMemFreeHost(host)));
            Ok(Memory { address: host as u64, bytes, _owner: Box::new(owner) })
        }
    }

    /// The entries of a module, which are valid as long as the `Resource`.
    pub fn load(self: &Rc<Self>, ptx: &str, kernels: &[&Kernel]) -> Result<(Resource, Vec<Entry>)> {
        use sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as SHARED;
        let text = |text: &str| CString::new(text).map_err(|error| Diagnostic::bug("PTX", error));
        let (primary, image, mut module) = (self.primary, text(ptx)?, null_mut());
        let mut entries = Vec::new();
        let mut log = [0_u8; LOG_BYTES];
        let mut options = [
            sys::CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            sys::CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), LOG_BYTES as *mut c_void];
        let (count, options, values) =
            (options.len() as u32, options.as_mut_ptr(), values.as_mut_ptr());
        let _current = primary.push()?;
        // SAFETY: the texts end in zeroes, the log has the size given, and the module is unloaded once.
        unsafe {
            let image = image.as_ptr().cast();
            let status = library::cuModuleLoadDataEx(&mut module, image, count, options, values);
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            check_module(status, ptx, &log)?;
            let owner = self.on_drop(move || call!(primary => cuModuleUnload(module)));
            for &&Kernel { ref name, threads, shared_bytes, .. } in kernels {
                let mut function = null_mut();
                call!(cuModuleGetFunction(&mut function, module, text(name)?.as_ptr()))?;
                // A block gets more than 48 KiB only on request.
                if shared_bytes > 0 {
                    call!(cuFuncSetAttribute(function, SHARED, shared_bytes as c_int))
                        .map_err(unshared(name, shared_bytes))?;
                }
                entries.push(Entry { function, threads, shared_bytes });
            }
            Ok((owner, entries))
        }
    }

    fn on_drop(self: &Rc<Self>, release: impl Fn() -> Result<()> + 'static) -> Resource {
        Resource { context: Rc::clone(self), release: Box::new(release) }
    }
}

impl Event {
    fn create(context: Primary, flags: sys::CUevent_flags) -> Result<Self> {
        let mut event = null_mut();
        // SAFETY: the result goes to a live handle.
        unsafe { call!(context => cuEventCreate(&mut event, flags as u32))? };
        Ok(Self(context, event))
    }

    /// The stream is one of the event's context.
    pub fn record(&self, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the event is live, and so are its context's streams.
        unsafe { call!(self.0 => cuEventRecord(self.1, stream)) }
    }

    pub fn has_passed(&self) -> Result<bool> {
        // SAFETY: the event is live.
        match self.0.within(|| Ok(unsafe { library::cuEventQuery(self.1) }))? {
            status if status == CUresult::CUDA_ERROR_NOT_READY as u32 => Ok(false),
            status => check("cuEventQuery", status).map(|()| true),
        }
    }

    pub fn synchronise(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { call!(self.0 => cuEventSynchronize(self.1)) }
    }
}

fn unallocated(bytes: usize) -> impl Fn(Box<Diagnostic>) -> Box<Diagnostic> {
    move |mut error| {
        error.message = format!("cannot allocate {}: {error}", amount(bytes as u64));
        error
    }
}

fn unshared(kernel: &str, bytes: u32) -> impl Fn(Box<Diagnostic>) -> Box<Diagnostic> {
    move |mut error| {
        error.message = format!("`{kernel}` cannot have {bytes} bytes of shared memory: {error}");
        error
    }
}

/// Something of the driver's that queued work may still be using.
pub(super) struct Resource {
    context: Rc<Context>,
    release: Box<dyn Fn() -> Result<()>>,
}

// Errors while releasing are dropped: one that matters sticks, and the next call reports it.
impl Drop for Resource {
    fn drop(&mut self) {
        let _ = self.context.synchronise();
        let _ = (self.release)();
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        let _ = unsafe { call!(self.0 => cuEventDestroy_v2(self.1)) };
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let _ = self.synchronise();
    }
}
