//! Sends launches to a stream, singly or as a CUDA graph, which costs the host one call for all.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys;
use stencilc_plan::Result;

use super::errors::call;
use super::repeats::Sink;

/// A loaded kernel, and what each of its blocks needs.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Entry {
    pub function: sys::CUfunction,
    pub threads: u32,
    pub shared_bytes: u32,
}

/// Whoever makes one vouches that the words suit the kernel until the stream has run it.
#[derive(Clone, PartialEq)]
pub(super) struct KernelLaunch {
    pub entry: Entry,
    pub blocks: u32,
    pub words: Vec<u64>,
}

/// One of a context's streams.
pub(super) struct Stream(pub sys::CUstream);

pub(super) struct Graph(sys::CUgraphExec);

impl Sink for Stream {
    type Launch = KernelLaunch;
    type Batch = Graph;

    fn send(&self, launch: &KernelLaunch) -> Result<()> {
        let (Entry { function, threads, shared_bytes }, blocks) = (launch.entry, launch.blocks);
        let mut words: Vec<*mut c_void> =
            launch.words.iter().map(|word| std::ptr::from_ref(word).cast_mut().cast()).collect();
        let (words, extra) = (words.as_mut_ptr(), null_mut());
        // SAFETY: the driver only reads the words, and copies them before it returns.
        unsafe {
            call!(cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared_bytes,
                self.0,
                words,
                extra
            ))
        }
    }

    fn make_batch(&self, launches: &[KernelLaunch]) -> Result<Graph> {
        // Other threads, such as MPI's, may call the driver meanwhile.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        let (mut graph, mut executable) = (null_mut(), null_mut());
        // SAFETY: the results go to live places, the capture always ends, and the graph is freed.
        unsafe {
            call!(cuStreamBeginCapture_v2(self.0, mode))?;
            let captured = launches.iter().try_for_each(|launch| self.send(launch));
            let ended = call!(cuStreamEndCapture(self.0, &mut graph));
            let made = (captured.and(ended))
                .and_then(|()| call!(cuGraphInstantiateWithFlags(&mut executable, graph, 0)));
            if !graph.is_null() {
                sys::cuGraphDestroy(graph);
            }
            made.map(|()| Graph(executable))
        }
    }

    fn send_batch(&self, graph: &Graph) -> Result<()> {
        // SAFETY: each launch of the graph has just been asked for again, with the same words.
        unsafe { call!(cuGraphLaunch(graph.0, self.0)) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once; the driver waits with that until it has run.
        unsafe { sys::cuGraphExecDestroy(self.0) };
    }
}
