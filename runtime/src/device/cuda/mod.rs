//! An NVIDIA GPU, through the driver alone. Each queue is a stream, and the copies of messages
//! always take the urgent one.

mod driver;
mod errors;
mod graph;
mod repeats;

use std::rc::Rc;

use cudarc::driver::sys::{self, CUresult};
use stencilc_plan::{Diagnostic, KernelId, PARTIAL_WORDS, Partial, Reducer, Result};

use super::node::Node;
use super::{CellJob, Code, Device, Memory, Queue, Queues, Span, not_loaded, set_box};
use crate::comm::library::is_launched;
use driver::{Context, Resource};
pub use driver::{OLDEST_DRIVER, count, driver_version, version_name};
use errors::call;
use graph::{Entry, KernelLaunch};

pub struct Card {
    pub name: String,
    pub capability: u32,
    pub free_bytes: u64,
}

/// Opens one of the [`count`] GPUs, just to ask about it.
pub fn card(ordinal: usize) -> Result<Card> {
    let context = Context::open(ordinal)?;
    let (name, capability) = (context.name()?, context.capability()?);
    Ok(Card { name, capability, free_bytes: context.free_bytes()? })
}

pub(super) struct Cuda {
    context: Rc<Context>,
    description: String,
    capability: u32,
    available: u64,
    modules: Vec<Resource>,
    /// By kernel.
    entries: Vec<Option<Entry>>,
    queue: Queue,
    /// Where a reduction's blocks leave their results, on the device and on the host.
    partials: Option<(Memory, Memory)>,
}

impl Cuda {
    pub fn open(gpus: usize, node: &Node) -> Result<Self> {
        let ordinal = node.rank % gpus;
        let sharers = (node.ranks - ordinal).div_ceil(gpus);
        let context = Context::open(ordinal)?;
        if is_launched() {
            // A CUDA-aware MPI has streams and mappings of its own in it, until `MPI_Finalize`.
            context.outlast_run()?;
        }
        let capability = context.capability()?;
        Ok(Self {
            description: format!("GPU {ordinal}, {} (sm_{capability})", context.name()?),
            capability,
            available: context.free_bytes()? / sharers as u64,
            context,
            modules: Vec::new(),
            entries: Vec::new(),
            queue: Queue::Main,
            partials: None,
        })
    }

    /// # Safety
    /// The words are what the kernel expects.
    unsafe fn enqueue(&mut self, kernel: KernelId, blocks: i64, words: &[u64]) -> Result<()> {
        let entry = self.entries.get(kernel.0).copied().flatten();
        let entry = entry.ok_or_else(|| not_loaded(kernel))?;
        let blocks = i32::try_from(blocks)
            .map_err(|_| Diagnostic::bug("a launch", format!("it has {blocks} blocks")))?
            as u32;
        let words = words.to_vec();
        self.context.launch(self.queue, KernelLaunch { entry, blocks, words })
    }

    fn stream(&self) -> Result<sys::CUstream> {
        self.context.stream(self.queue)
    }

    /// The addresses of at least this much room for partials, on the device and on the host.
    fn partials(&mut self, bytes: usize) -> Result<(u64, u64)> {
        let (device, host) = match self.partials.take() {
            Some(room) if room.0.bytes >= bytes => room,
            _ => (self.allocate(bytes)?, self.context.allocate_pinned(bytes)?),
        };
        let addresses = (device.address, host.address);
        self.partials = Some((device, host));
        Ok(addresses)
    }
}

impl Device for Cuda {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn gpu_capability(&self) -> Option<u32> {
        Some(self.capability)
    }

    fn keeps_time(&self) -> Result<bool> {
        self.context.keeps_time()
    }

    fn available_bytes(&self) -> u64 {
        self.available
    }

    fn allocate(&mut self, bytes: usize) -> Result<Memory> {
        let memory = self.context.allocate(bytes)?;
        self.context.order(Queue::Main, self.queue)?;
        Ok(memory)
    }

    fn allocate_staging(&mut self, bytes: usize) -> Result<Option<Memory>> {
        self.context.allocate_pinned(bytes).map(Some)
    }

    fn address_of(&self, _: *const u8) -> Option<u64> {
        None
    }

    unsafe fn read(&mut self, from: u64, to: &mut [u8]) -> Result<()> {
        let (host, stream) = (to.as_mut_ptr().cast(), self.stream()?);
        // SAFETY: the caller vouches for the address, and the copy ends before the borrow.
        unsafe {
            call!(cuMemcpyDtoHAsync_v2(host, from, to.len(), stream))?;
            call!(cuStreamSynchronize(stream))
        }
    }

    unsafe fn write(&mut self, from: &[u8], to: u64) -> Result<()> {
        let stream = self.stream()?;
        // SAFETY: the caller vouches for the address, and the copy ends before the borrow.
        unsafe {
            call!(cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), stream))?;
            call!(cuStreamSynchronize(stream))
        }
    }

    unsafe fn copy(&mut self, from: u64, to: u64, bytes: usize) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, bytes, self.stream()?)) }
    }

    unsafe fn load(&mut self, code: Code, kernels: &[KernelId], _: &[Span]) -> Result<()> {
        if kernels.is_empty() {
            return Ok(());
        }
        let ptx = code.source.ptx(kernels, self.capability)?;
        let wanted: Vec<_> = kernels.iter().map(|id| &code.kernels[id.0]).collect();
        let (module, entries) = self.context.load(&ptx, &wanted)?;
        self.modules.push(module);
        self.entries.resize(code.kernels.len(), None);
        for (id, entry) in kernels.iter().zip(entries) {
            self.entries[id.0] = Some(entry);
        }
        Ok(())
    }

    unsafe fn launch(&mut self, job: CellJob, _: &mut dyn FnMut()) -> Result<()> {
        set_box(job.words, job.tiling, job.cells);
        // SAFETY: passed on to the caller.
        unsafe { self.enqueue(job.kernel, job.tiling.blocks(job.cells), job.words) }
    }

    unsafe fn reduce(&mut self, job: CellJob, output: usize, reducer: Reducer) -> Result<Partial> {
        let blocks = job.tiling.blocks(job.cells) as usize;
        let bytes = blocks * size_of::<[u64; PARTIAL_WORDS]>();
        let (device, host) = self.partials(bytes)?;
        job.words[output] = device;
        // SAFETY: the caller vouches for the other words, and both rooms hold all partials.
        let partials = unsafe {
            self.launch(job, &mut || ())?;
            call!(cuMemcpyDtoHAsync_v2(host as _, device, bytes, self.stream()?))?;
            call!(cuStreamSynchronize(self.stream()?))?;
            std::slice::from_raw_parts(host as *const [u64; PARTIAL_WORDS], blocks)
        };
        let partials = partials.iter().map(Partial::from_words);
        Ok(partials.fold(reducer.empty(), |total, partial| reducer.merge(total, partial)))
    }

    fn region_cells(&self) -> i64 {
        1 << 11
    }

    unsafe fn launch_regions(
        &mut self,
        kernel: KernelId,
        words: &mut [u64],
        regions: usize,
        _: i64,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.enqueue(kernel, regions as i64, words) }
    }

    unsafe fn stage_out(&mut self, from: u64, to: u64, bytes: usize) -> Result<()> {
        self.context.order(self.queue, Queue::Urgent)?;
        let stream = self.context.stream(Queue::Urgent)?;
        // SAFETY: passed on to the caller.
        unsafe {
            if bytes > 0 {
                call!(cuMemcpyDtoHAsync_v2(to as _, from, bytes, stream))?;
            }
            call!(cuEventRecord(self.context.staged, stream))
        }
    }

    fn is_staged(&mut self) -> Result<bool> {
        // SAFETY: the event lives as long as the context.
        match unsafe { sys::cuEventQuery(self.context.staged) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            result => errors::check("cuEventQuery", result).map(|()| true),
        }
    }

    fn await_staged(&mut self) -> Result<()> {
        // SAFETY: the event lives as long as the context.
        unsafe { call!(cuEventSynchronize(self.context.staged)) }
    }

    unsafe fn stage_in(&mut self, from: u64, to: u64, bytes: usize) -> Result<()> {
        let stream = self.context.stream(Queue::Urgent)?;
        // SAFETY: passed on to the caller.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to, from as _, bytes, stream))? };
        self.context.order(Queue::Urgent, self.queue)
    }

    fn queues(&mut self) -> Option<&mut dyn Queues> {
        Some(self)
    }

    fn finish(&mut self) -> Result<()> {
        self.context.synchronise()
    }
}

impl Queues for Cuda {
    fn select(&mut self, queue: Queue) {
        self.queue = queue;
    }

    fn order(&mut self, first: Queue, then: Queue) -> Result<()> {
        self.context.order(first, then)
    }
}
