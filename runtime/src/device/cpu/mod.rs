//! The host's cores as a device. All work is done when its call returns.

mod memory;
mod overlap;
mod pipeline;
mod pool;
mod tiles;
mod upcoming;
mod wavefront;

use std::cell::RefCell;

use stencilc_plan::{CellBox, HostKernel, KernelId, Partials, Region, Result, Tiling};

use super::skew::Total;
use super::{CellJob, Device, Memory, Span, not_loaded, set_box};
use crate::Module;
use pool::Pool;
use tiles::Tiles;

/// Less work than this, in values, is done sooner than another thread is told of it.
const SMALL_WORK: i64 = 1 << 14;
/// The parts into which each thread's share of the first touch is cut.
const TOUCHES_PER_THREAD: usize = 16;
/// So many are done while the kernels compile. The others take the memory that the compiler leaves.
const EARLY_TOUCHES: usize = 12;

/// Fewer kernels are not worth the memory that another thread would take to compile them.
const KERNELS_PER_COMPILER: usize = 10;
/// In bytes: one that all threads share.
const LARGE_COPY: usize = 1 << 19;

thread_local! {
    /// The arguments of the call that this thread is making.
    static ARGUMENTS: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Cpu {
    pool: Pool,
    available: u64,
    allocator: memory::Allocator,
    kernels: Vec<Option<HostKernel>>,
    /// Whether any kernel keeps a scratch memory on the stack.
    has_scratch: bool,
    /// Each thread's part of the present launch.
    shares: Vec<Tiles>,
}

impl Cpu {
    /// `cores` has one for each thread, or none.
    pub fn open(threads: usize, cores: &[usize], available: u64) -> Result<Self> {
        let (pool, allocator) = (Pool::start(threads, cores)?, memory::Allocator::default());
        Ok(Self {
            pool,
            available,
            allocator,
            kernels: Vec::new(),
            has_scratch: false,
            shares: Vec::new(),
        })
    }

    fn kernel(&self, id: KernelId) -> Result<HostKernel> {
        self.kernels.get(id.0).copied().flatten().ok_or_else(|| not_loaded(id))
    }

    /// Calls `call` with the arguments for each of some boxes that make up the job's.
    fn spread(
        &mut self,
        job: CellJob,
        call: impl Fn(&mut [u64]) + Sync,
        between: &mut dyn FnMut(),
    ) {
        if job.cells.cells().saturating_mul(job.weight) < SMALL_WORK {
            set_box(job.arguments, job.tiling, job.cells);
            return call(job.arguments);
        }
        self.share_out(job.tiling, std::slice::from_ref(job.cells), job.arguments, call, between);
    }

    /// Likewise on all threads, of which each of these boxes gets as many.
    fn share_out(
        &mut self,
        tiling: &Tiling,
        boxes: &[CellBox],
        arguments: &[u64],
        call: impl Fn(&mut [u64]) + Sync,
        between: &mut dyn FnMut(),
    ) {
        self.shares.clear();
        tiles::divide(tiling, boxes, self.pool.threads(), &mut self.shares);
        let shares = &self.shares;
        let work = |share: usize, item| {
            let cells = shares[share].tile(tiling, item);
            with_copy(arguments, |arguments| {
                set_box(arguments, tiling, &cells);
                call(arguments);
            });
        };
        self.pool.run(|share| shares[share].count(), &work, between);
    }
}

/// The calling thread may be a host program's, with a small stack.
fn with_stack(has_scratch: bool, work: impl FnOnce()) {
    if has_scratch {
        stacker::maybe_grow(pool::STACK_BYTES / 2, pool::STACK_BYTES, work)
    } else {
        work()
    }
}

fn with_copy(arguments: &[u64], work: impl FnOnce(&mut [u64])) {
    ARGUMENTS.with_borrow_mut(|copy| {
        copy.clear();
        copy.extend_from_slice(arguments);
        work(copy);
    });
}

impl Device for Cpu {
    fn describe(&self) -> String {
        match self.pool.threads() {
            1 => "CPU, 1 thread".into(),
            threads => format!("CPU, {threads} threads"),
        }
    }

    fn threads(&self) -> usize {
        self.pool.threads()
    }

    fn gpu_capability(&self) -> Option<u32> {
        None
    }

    fn available_bytes(&self) -> u64 {
        self.available
    }

    fn allocate(&mut self, bytes: usize) -> Result<Memory> {
        self.allocator.allocate(bytes)
    }

    fn allocate_staging(&mut self, _: usize) -> Result<Option<Memory>> {
        Ok(None)
    }

    fn address_of(&self, host: *const u8) -> Option<u64> {
        Some(host as u64)
    }

    unsafe fn read(&mut self, from: u64, to: &mut [u8]) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.copy(from, to.as_mut_ptr() as u64, to.len()) }
    }

    unsafe fn write(&mut self, from: &[u8], to: u64) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.copy(from.as_ptr() as u64, to, from.len()) }
    }

    unsafe fn copy(&mut self, from: u64, to: u64, bytes: usize) -> Result<()> {
        let is_shared = bytes >= LARGE_COPY && from.abs_diff(to) >= bytes as u64;
        let parts = if is_shared { self.pool.threads() } else { 1 };
        let copy = |part: usize, _| {
            let [start, end] = [part, part + 1].map(|it| bytes * it / parts);
            // SAFETY: passed on to the caller. Where there are several parts, none overlaps another.
            unsafe {
                std::ptr::copy(
                    (from as usize + start) as *const u8,
                    (to as usize + start) as *mut u8,
                    end - start,
                )
            };
        };
        if is_shared {
            self.pool.run(|_| 1, &copy, &mut || ())
        } else {
            copy(0, 0)
        }
        Ok(())
    }

    unsafe fn load(
        &mut self,
        module: &Module,
        kernels: &[KernelId],
        unused: &[Span],
    ) -> Result<()> {
        let parts = self.pool.threads() * TOUCHES_PER_THREAD;
        let touch = |share: usize, item: usize| {
            for span in unused {
                // SAFETY: the caller vouches that the span holds zeroes and is not in use.
                unsafe { memory::touch(span, share * TOUCHES_PER_THREAD + item, parts) };
            }
        };
        let items = if unused.is_empty() { 0 } else { EARLY_TOUCHES };
        // A kernel with stages is so large that it is worth a thread of its own.
        let (large, small): (Vec<KernelId>, Vec<_>) =
            kernels.iter().partition(|id| module.plan().kernels[id.0].has_scratch);
        let compilers =
            large.len().max(kernels.len() / KERNELS_PER_COMPILER).clamp(1, self.pool.threads());
        // The small ones are left to the threads that have the fewest of those.
        let busier = large.len() % compilers;
        // A failure comes again below, where it can be reported.
        let compile = |share: usize| {
            let small = small.iter().skip(share.checked_sub(busier).unwrap_or(small.len()));
            let own = large
                .iter()
                .skip(share)
                .step_by(compilers)
                .chain(small.step_by(compilers - busier));
            _ = module.host(&own.copied().collect::<Vec<_>>())
        };
        let compiles = |share| usize::from((1..compilers).contains(&share));
        let work = |share, item: usize| {
            item.checked_sub(compiles(share))
                .map_or_else(|| compile(share), |item| touch(share, item))
        };
        self.pool.run_after(|| compile(0), |share| compiles(share) + items, &work);
        let entries = module.host(kernels)?;
        if items > 0 {
            memory::trim_heap();
            module.release_memory();
            let late = |share, item| touch(share, EARLY_TOUCHES + item);
            self.pool.run(|_| TOUCHES_PER_THREAD - EARLY_TOUCHES, &late, &mut || ());
        }
        self.has_scratch |= !large.is_empty();
        self.kernels.resize(module.plan().kernels.len(), None);
        for (id, entry) in kernels.iter().zip(entries) {
            self.kernels[id.0] = Some(entry);
        }
        Ok(())
    }

    unsafe fn launch(&mut self, job: CellJob, meanwhile: &mut dyn FnMut()) -> Result<()> {
        let kernel = self.kernel(job.kernel)?;
        // SAFETY: the caller vouches for the arguments, and the boxes of the calls are disjoint.
        let call = |arguments: &mut [u64]| unsafe { kernel(arguments.as_ptr()) };
        with_stack(self.has_scratch, || self.spread(job, call, meanwhile));
        Ok(())
    }

    unsafe fn reduce(&mut self, job: CellJob, output: usize, total: &mut Partials) -> Result<()> {
        let (kernel, shared) = (self.kernel(job.kernel)?, Total::new(output, total.clone()));
        // SAFETY: passed on to the caller.
        self.spread(job, |arguments| unsafe { shared.add_call(kernel, arguments) }, &mut || ());
        *total = shared.so_far();
        Ok(())
    }

    fn region_cells(&self) -> i64 {
        1 << 14
    }

    unsafe fn launch_regions(
        &mut self,
        kernel: KernelId,
        arguments: &mut [u64],
        regions: usize,
        cells: i64,
    ) -> Result<()> {
        let (kernel, table) = (self.kernel(kernel)?, arguments[0]);
        let call = |arguments: &mut [u64], region: usize| {
            arguments[0] = table + (region * size_of::<Region>()) as u64;
            // SAFETY: the caller vouches for the arguments, and regions are independent of each other.
            unsafe { kernel(arguments.as_ptr()) };
        };
        if cells < SMALL_WORK {
            (0..regions).for_each(|region| call(arguments, region));
        } else {
            let threads = self.pool.threads();
            let first = |share: usize| regions * share / threads;
            let work = |share, item| {
                with_copy(arguments, |arguments| call(arguments, first(share) + item))
            };
            self.pool.run(|share| first(share + 1) - first(share), &work, &mut || ());
        }
        Ok(())
    }

    unsafe fn stage_out(&mut self, from: u64, to: u64, bytes: usize) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.copy(from, to, bytes) }
    }

    fn is_staged(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn await_staged(&mut self) -> Result<()> {
        Ok(())
    }

    unsafe fn stage_in(&mut self, from: u64, to: u64, bytes: usize) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.copy(from, to, bytes) }
    }

    fn skewing(&mut self) -> Option<&mut dyn super::skew::Skewing> {
        Some(self)
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
