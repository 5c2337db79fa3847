//! An NVIDIA GPU, through the driver alone. Each queue is a stream, and the copies of messages
//! always take the urgent one.

mod binding;
mod bundle;
mod cards;
mod current;
mod driver;
mod errors;
mod graph;
mod library;
mod repeats;

use std::rc::Rc;

use cudarc::driver::sys;
use stencilc_plan::{Bundled, Diagnostic, KernelId, KernelShape, PARTIAL_BYTES, Partials, Result};

use super::{
    Blocks, CellJob, Clock, Current, Device, Memory, Queue, Queues, Span, not_loaded, set_box,
};
use crate::Module;
pub(super) use binding::{Binding, bind};
pub use cards::{Card, cards, driver_version, has_driver, none_shown, version_name};
use driver::{Context, Resource};
use errors::call;
use graph::{Entry, KernelLaunch};

/// The simulator has this in its name while it gives timings.
const MADE_UP_CLOCK: &str = "made-up clock";

pub(super) struct Cuda {
    context: Rc<Context>,
    description: String,
    ordinal: usize,
    capability: u32,
    available: u64,
    hides_gpus: bool,
    modules: Vec<Resource>,
    /// By kernel.
    entries: Vec<Option<Entry>>,
    /// Once it is loaded, with the kernels that it can stand in for.
    bundle: Option<(Entry, Vec<Bundled>)>,
    queue: Queue,
    /// Where a reduction's blocks leave their results, on the device and on the host.
    partials: Option<(Memory, Memory)>,
}

impl Cuda {
    fn new(context: Rc<Context>, card: &Card, available: u64, hides_gpus: bool) -> Self {
        let Card { ordinal, name, capability, .. } = card;
        Self {
            context,
            description: format!("GPU {ordinal}, {name} (sm_{capability})"),
            ordinal: *ordinal,
            capability: *capability,
            available,
            hides_gpus,
            modules: Vec::new(),
            entries: Vec::new(),
            bundle: None,
            queue: Queue::Main,
            partials: None,
        }
    }

    fn entry(&self, kernel: KernelId) -> Result<Entry> {
        self.entries.get(kernel.0).copied().flatten().ok_or_else(|| not_loaded(kernel))
    }

    /// # Safety
    /// The arguments are what the kernel expects.
    unsafe fn enqueue(&mut self, kernel: KernelId, blocks: i64, arguments: &[u64]) -> Result<()> {
        let entry = self.entry(kernel)?;
        let blocks = i32::try_from(blocks)
            .map_err(|_| Diagnostic::bug("a launch", format!("it has {blocks} blocks")))?
            as u32;
        let launch = KernelLaunch { entry, blocks, arguments: arguments.to_vec() };
        if let (Some((bundle, members)), Queue::Main) = (&self.bundle, self.queue)
            && let Some(position) = members.iter().position(|it| it.kernel == kernel)
            && let Some(header) = members[position].header(position, blocks)
        {
            return self.context.launch_bundled(*bundle, header, launch);
        }
        self.context.launch(self.queue, launch)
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

    fn gpu_ordinal(&self) -> Option<usize> {
        Some(self.ordinal)
    }

    fn await_host(&self) -> Result<()> {
        // SAFETY: the call takes no arguments.
        unsafe { call!(self.context.primary => cuCtxSynchronize()) }
    }

    fn clock(&self) -> Result<Clock> {
        self.context.start_timer()?;
        Ok(match self.context.read_timer()? {
            None => Clock::Absent,
            Some(_) if self.description.contains(MADE_UP_CLOCK) => Clock::MadeUp,
            Some(_) => Clock::Real,
        })
    }

    fn start_timer(&mut self) -> Result<()> {
        self.context.start_timer()
    }

    fn read_timer(&mut self) -> Result<Option<f64>> {
        self.context.read_timer()
    }

    fn hides_gpus(&self) -> bool {
        self.hides_gpus
    }

    fn make_current(&self) -> Result<Current> {
        let pushed = self.context.primary.push()?;
        Ok(Current { _owner: Some(Box::new((pushed, Rc::clone(&self.context)))) })
    }

    fn fallback(&self) -> Option<String> {
        let cause = self.context.graph_failure()?;
        Some(format!("kernels are launched one by one, as no CUDA graph can be made: {cause}"))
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
            call!(self.context.primary => cuMemcpyDtoHAsync_v2(host, from, to.len(), stream))?;
            call!(self.context.primary => cuStreamSynchronize(stream))
        }
    }

    unsafe fn write(&mut self, from: &[u8], to: u64) -> Result<()> {
        let stream = self.stream()?;
        // SAFETY: the caller vouches for the address, and the copy ends before the borrow.
        unsafe {
            call!(self.context.primary => cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), stream))?;
            call!(self.context.primary => cuStreamSynchronize(stream))
        }
    }

    unsafe fn copy(&mut self, from: u64, to: u64, bytes: usize) -> Result<()> {
        let stream = self.stream()?;
        // SAFETY: passed on to the caller.
        unsafe { call!(self.context.primary => cuMemcpyDtoDAsync_v2(to, from, bytes, stream)) }
    }

    unsafe fn load(&mut self, module: &Module, kernels: &[KernelId], _: &[Span]) -> Result<()> {
        if kernels.is_empty() {
            return Ok(());
        }
        let ptx = module.ptx(kernels, self.capability)?;
        let wanted: Vec<_> = kernels.iter().map(|id| &module.plan().kernels[id.0]).collect();
        let (loaded, entries) = self.context.load(&ptx, &wanted)?;
        self.modules.push(loaded);
        self.entries.resize(module.plan().kernels.len(), None);
        for (id, entry) in kernels.iter().zip(entries) {
            self.entries[id.0] = Some(entry);
            if let KernelShape::Bundle(members) = &module.plan().kernels[id.0].shape {
                self.bundle = Some((entry, members.clone()));
            }
        }
        Ok(())
    }

    fn rehearse(&mut self, kernel: KernelId, arguments: usize) -> Result<()> {
        let launch =
            KernelLaunch { entry: self.entry(kernel)?, blocks: 1, arguments: vec![0; arguments] };
        graph::rehearse(self.context.primary, &launch)
    }

    unsafe fn launch(&mut self, job: CellJob, _: &mut dyn FnMut()) -> Result<()> {
        set_box(job.arguments, job.tiling, job.cells);
        // SAFETY: passed on to the caller.
        unsafe { self.enqueue(job.kernel, job.tiling.blocks(job.cells), job.arguments) }
    }

    unsafe fn reduce(&mut self, job: CellJob, output: usize, total: &mut Partials) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            let left = self.leave_partials(job, output, total.0.len())?;
            self.take_partials(left, total)
        }
    }

    fn region_cells(&self) -> i64 {
        1 << 11
    }

    unsafe fn launch_regions(
        &mut self,
        kernel: KernelId,
        arguments: &mut [u64],
        regions: usize,
        _: i64,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.enqueue(kernel, regions as i64, arguments) }
    }

    unsafe fn stage_out(&mut self, from: u64, to: u64, bytes: usize) -> Result<()> {
        self.context.order(self.queue, Queue::Urgent)?;
        let stream = self.context.stream(Queue::Urgent)?;
        // SAFETY: passed on to the caller.
        unsafe {
            if bytes > 0 {
                call!(self.context.primary => cuMemcpyDtoHAsync_v2(to as _, from, bytes, stream))?;
            }
        }
        self.context.staged.record(stream)
    }

    fn is_staged(&mut self) -> Result<bool> {
        self.context.staged.has_passed()
    }

    fn await_staged(&mut self) -> Result<()> {
        self.context.staged.synchronise()
    }

    unsafe fn stage_in(&mut self, from: u64, to: u64, bytes: usize) -> Result<()> {
        let stream = self.context.stream(Queue::Urgent)?;
        // SAFETY: passed on to the caller.
        unsafe {
            call!(self.context.primary => cuMemcpyHtoDAsync_v2(to, from as _, bytes, stream))?
        };
        self.context.order(Queue::Urgent, self.queue)
    }

    fn queues(&mut self) -> Option<&mut dyn Queues> {
        Some(self)
    }

    fn blocks(&mut self) -> Option<&mut dyn Blocks> {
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

impl Blocks for Cuda {
    unsafe fn leave_partials(
        &mut self,
        job: CellJob,
        output: usize,
        joined: usize,
    ) -> Result<[u64; 2]> {
        let blocks = job.tiling.blocks(job.cells) as usize;
        let (address, _) = self.partials(blocks * joined * PARTIAL_BYTES)?;
        job.arguments[output] = address;
        // SAFETY: the caller vouches for the other arguments, and the room holds all partials.
        unsafe { self.launch(job, &mut || ()).map(|()| [address, blocks as u64]) }
    }

    unsafe fn take_partials(
        &mut self,
        [device, blocks]: [u64; 2],
        total: &mut Partials,
    ) -> Result<()> {
        let count = blocks as usize * total.0.len();
        let (bytes, stream) = (count * PARTIAL_BYTES, self.stream()?);
        let (_, host) = self.partials(bytes)?;
        // SAFETY: both rooms hold all partials.
        total.add(unsafe {
            call!(self.context.primary => cuMemcpyDtoHAsync_v2(host as _, device, bytes, stream))?;
            call!(self.context.primary => cuStreamSynchronize(stream))?;
            std::slice::from_raw_parts(host as *const _, count)
        });
        Ok(())
    }

    unsafe fn launch_block(&mut self, kernel: KernelId, arguments: &[u64]) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.enqueue(kernel, 1, arguments) }
    }
}
