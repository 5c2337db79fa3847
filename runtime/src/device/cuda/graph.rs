//! Sends launches to a stream, singly or as a CUDA graph, which costs the host one call for all.

use std::ffi::c_void;
use std::ops::RangeInclusive;
use std::ptr::null_mut;

use cudarc::driver::sys;
use stencilc_plan::Result;

use super::current::Primary;
use super::errors::{call, check};
use super::library::{Status, cuLaunchKernel};
use super::repeats::Sink;

const CAPTURE_ERRORS: RangeInclusive<Status> = sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
    as Status
    ..=sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD as Status;

/// A loaded kernel, and what each of its blocks needs.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Entry {
    pub function: sys::CUfunction,
    pub threads: u32,
    pub shared_bytes: u32,
}

/// Whoever makes one vouches that the arguments suit the kernel until the stream has run it.
#[derive(Clone, PartialEq)]
pub(super) struct KernelLaunch {
    pub entry: Entry,
    pub blocks: u32,
    pub arguments: Vec<u64>,
}

/// One of a context's streams.
pub(super) struct Stream(pub Primary, pub sys::CUstream);

pub(super) struct Graph(Primary, sys::CUgraphExec);

/// Records launches, and runs none. It has a stream of its own, so a failure spoils no other.
struct Capture(Stream);

impl Stream {
    pub fn create(context: Primary, priority: i32) -> Result<Self> {
        let (mut stream, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the result goes to a live handle.
        unsafe { call!(context => cuStreamCreateWithPriority(&mut stream, flags, priority))? };
        Ok(Self(context, stream))
    }

    pub fn synchronise(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { call!(self.0 => cuStreamSynchronize(self.1)) }
    }

    fn launch(&self, launch: &KernelLaunch) -> Result<Status> {
        let (Entry { function, threads, shared_bytes }, blocks) = (launch.entry, launch.blocks);
        let mut arguments: Vec<*mut c_void> = launch
            .arguments
            .iter()
            .map(|word| std::ptr::from_ref(word).cast_mut().cast())
            .collect();
        let (stream, arguments, extra) = (self.1, arguments.as_mut_ptr(), null_mut());
        let _current = self.0.push()?;
        // SAFETY: the driver only reads the arguments, and copies them before it returns.
        let status = unsafe {
            cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared_bytes,
                stream,
                arguments,
                extra,
            )
        };
        Ok(status)
    }
}

/// Fails if the driver refuses a launch. The kernel does not run, so its arguments may be any.
pub(super) fn rehearse(context: Primary, launch: &KernelLaunch) -> Result<()> {
    // A driver that cannot capture says nothing against the kernel.
    let Ok(capture) = Capture::begin(context) else { return Ok(()) };
    let status = capture.0.launch(launch);
    let _ = capture.end(|_| Ok(()));
    match status? {
        status if CAPTURE_ERRORS.contains(&status) => Ok(()),
        status => check("cuLaunchKernel", status),
    }
}

impl Capture {
    fn begin(context: Primary) -> Result<Self> {
        // Other threads, such as MPI's, may call the driver meanwhile.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        let stream = Stream::create(context, 0)?;
        // SAFETY: the stream is live.
        unsafe { call!(context => cuStreamBeginCapture_v2(stream.1, mode))? };
        Ok(Self(stream))
    }

    /// The graph lasts only as long as `using` does.
    fn end<T>(self, using: impl FnOnce(sys::CUgraph) -> Result<T>) -> Result<T> {
        let (Stream(context, stream), mut graph) = (&self.0, null_mut());
        // SAFETY: the result goes to a live handle, and is destroyed once.
        unsafe {
            call!(context => cuStreamEndCapture(*stream, &mut graph))?;
            let made = using(graph);
            let _ = call!(context => cuGraphDestroy(graph));
            made
        }
    }
}

impl Sink for Stream {
    type Launch = KernelLaunch;
    type Batch = Graph;

    fn send(&self, launch: &KernelLaunch) -> Result<()> {
        check("cuLaunchKernel", self.launch(launch)?)
    }

    fn make_batch(&self, launches: &[KernelLaunch]) -> Result<Graph> {
        let (capture, mut executable) = (Capture::begin(self.0)?, null_mut());
        let captured = launches.iter().try_for_each(|launch| capture.0.send(launch));
        let made = capture.end(|graph| {
            captured.clone()?;
            // SAFETY: the graph is live, and the result goes to a live handle.
            unsafe { call!(self.0 => cuGraphInstantiateWithFlags(&mut executable, graph, 0)) }
        });
        captured.and(made).map(|()| Graph(self.0, executable))
    }

    fn send_batch(&self, graph: &Graph) -> Result<()> {
        // SAFETY: each launch of the graph has just been asked for again, with the same arguments.
        unsafe { call!(self.0 => cuGraphLaunch(graph.1, self.1)) }
    }

    fn check(&self) -> Result<()> {
        self.synchronise()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once; the driver waits with that until its work is done.
        let _ = unsafe { call!(self.0 => cuStreamDestroy_v2(self.1)) };
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once; the driver waits with that until it has run.
        let _ = unsafe { call!(self.0 => cuGraphExecDestroy(self.1)) };
    }
}
