//! The two devices behind one trait: memory, kernel launches and the way to the network.
//!
//! Invariant: work takes effect in the order of the calls, though a call may return before. Only
//! [`Queues`] loosens that order.

mod cpu;
pub mod cuda;
mod node;
pub(crate) mod points;
pub(crate) mod skew;

use std::any::Any;

use stencilc_plan::{CellBox, Diagnostic, KernelId, Partials, Result, Tiling};

use crate::Module;
use crate::comm::World;

pub const MOST_THREADS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    /// GPUs if every rank has one.
    Auto,
    Cpu,
    Cuda,
}

/// Collective. All ranks get the same kind of device, and those on one node share what it has.
pub fn open(
    choice: DeviceChoice,
    threads: Option<usize>,
    world: &World,
) -> Result<Box<dyn Device>> {
    open_explained(choice, threads, world).map(|(device, _)| device)
}

/// The reason if `Auto` takes the CPU although a driver or a card is there.
pub type GpuObstacle = Option<Box<Diagnostic>>;

/// As [`open`].
pub fn open_explained(
    choice: DeviceChoice,
    threads: Option<usize>,
    world: &World,
) -> Result<(Box<dyn Device>, GpuObstacle)> {
    let (node, mut obstacle) = (node::Node::survey(world)?, None);
    if choice != DeviceChoice::Cpu {
        match cuda::bind(&node, world)? {
            cuda::Binding::Bound(device) => return Ok((device, None)),
            cuda::Binding::Unbound { mut cause, .. } if choice == DeviceChoice::Cuda => {
                let first = cause.help.take().map(|help| help + "; or ").unwrap_or_default();
                return Err(cause.help(first + "use `--device cpu` to run without a GPU"));
            }
            cuda::Binding::Unbound { cause, is_worth_a_note } => {
                obstacle = is_worth_a_note.then_some(cause);
            }
        }
    }
    let threads = threads.unwrap_or(node.cores).max(1);
    // A job that leaves cores free may have neighbours, which would all choose the same ones.
    let cores = if threads == node.own_cores.len() { &node.own_cores[..] } else { &[] };
    Ok((Box::new(cpu::Cpu::open(threads, cores, node.memory)?), obstacle))
}

/// What the time that work takes on a device is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// A simulator's, which gives no timings.
    Absent,
    /// A simulator's, which gives those that a test has asked for.
    MadeUp,
    Real,
}

/// Addresses are the device's. The `unsafe` methods trust them, and trust the arguments of a launch to
/// be what its kernel expects.
#[allow(clippy::missing_safety_doc)]
pub trait Device {
    /// Such as "CPU, 8 threads".
    fn describe(&self) -> String;
    /// 90 for a GPU of compute capability 9.0.
    fn gpu_capability(&self) -> Option<u32>;
    /// The driver's number for a GPU.
    fn gpu_ordinal(&self) -> Option<usize> {
        None
    }
    /// Waits for all that a host program has given a GPU, on any stream.
    fn await_host(&self) -> Result<()> {
        Ok(())
    }
    /// Those of the host that run kernels.
    fn threads(&self) -> usize {
        0
    }
    fn clock(&self) -> Result<Clock> {
        Ok(Clock::Real)
    }
    fn start_timer(&mut self) -> Result<()> {
        Ok(())
    }
    /// The seconds from the timer's start to the end of all work, unless the host's clock serves.
    fn read_timer(&mut self) -> Result<Option<f64>> {
        Ok(None)
    }
    /// Whether any rank of the run cannot see the GPU of another rank on its node.
    fn hides_gpus(&self) -> bool {
        false
    }
    /// For calls of a library that is given the device's memory. The device's own need none.
    fn make_current(&self) -> Result<Current> {
        Ok(Current::default())
    }
    /// What the device has given up and does in a slower way, and why.
    fn fallback(&self) -> Option<String> {
        None
    }

    /// This rank's share of the memory that was free at the start.
    fn available_bytes(&self) -> u64;
    /// Zeroed, and aligned to `ALLOCATION_ALIGNMENT`.
    fn allocate(&mut self, bytes: usize) -> Result<Memory>;
    /// Host memory through which to pass messages, unless the device's memory is the host's.
    fn allocate_staging(&mut self, bytes: usize) -> Result<Option<Memory>>;
    /// Where kernels find this host memory, if they can reach it.
    fn address_of(&self, host: *const u8) -> Option<u64>;
    unsafe fn read(&mut self, from: u64, to: &mut [u8]) -> Result<()>;
    unsafe fn write(&mut self, from: &[u8], to: u64) -> Result<()>;
    unsafe fn copy(&mut self, from: u64, to: u64, bytes: usize) -> Result<()>;

    /// Makes kernels ready to launch. Meanwhile it may back `unused`, spans of zeroes that will each
    /// be worked through from end to end, with pages.
    unsafe fn load(&mut self, module: &Module, kernels: &[KernelId], unused: &[Span])
    -> Result<()>;
    /// Fails if a loaded kernel of so many arguments could not be launched. It runs nothing.
    fn rehearse(&mut self, _kernel: KernelId, _arguments: usize) -> Result<()> {
        Ok(())
    }
    /// Calls `meanwhile` now and then, if the work occupies the calling thread.
    unsafe fn launch(&mut self, job: CellJob, meanwhile: &mut dyn FnMut()) -> Result<()>;
    /// `output` is the position of the argument that the device sets to the place of the partials.
    unsafe fn reduce(&mut self, job: CellJob, output: usize, total: &mut Partials) -> Result<()>;
    /// The most cells that suit one region.
    fn region_cells(&self) -> i64;
    /// `arguments` begin with the address of a table of `regions` entries, with `cells` in all.
    unsafe fn launch_regions(
        &mut self,
        kernel: KernelId,
        arguments: &mut [u64],
        regions: usize,
        cells: i64,
    ) -> Result<()>;

    /// Copies to staging memory once all earlier work is done, beside later work. `bytes` may be 0.
    unsafe fn stage_out(&mut self, from: u64, to: u64, bytes: usize) -> Result<()>;
    /// Whether the last `stage_out` and all work before it are done.
    fn is_staged(&mut self) -> Result<bool>;
    fn await_staged(&mut self) -> Result<()>;
    /// Copies from staging memory, beside the work since `stage_out` and before any later work.
    unsafe fn stage_in(&mut self, from: u64, to: u64, bytes: usize) -> Result<()>;

    /// Present if the device can run two kernels side by side.
    fn queues(&mut self) -> Option<&mut dyn Queues> {
        None
    }

    /// Present if the device can keep scalars.
    fn blocks(&mut self) -> Option<&mut dyn Blocks> {
        None
    }

    /// The device as one that gains from skewed tiles, if it is one.
    fn skewing(&mut self) -> Option<&mut dyn skew::Skewing> {
        None
    }

    fn finish(&mut self) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Main,
    /// For small work that others wait for.
    Urgent,
}

/// Each queue keeps its own order.
pub trait Queues {
    /// Where later work goes.
    fn select(&mut self, queue: Queue);
    /// Makes later work on `then` wait for all work so far on `first`.
    fn order(&mut self, first: Queue, then: Queue) -> Result<()>;
}

/// What a GPU needs to end a reduction, and to compute with its result, by itself.
#[allow(clippy::missing_safety_doc)]
pub trait Blocks {
    /// Like [`Device::reduce`], with so many partials for each block. It gives their address and the
    /// count of blocks. They last until the next.
    unsafe fn leave_partials(
        &mut self,
        job: CellJob,
        output: usize,
        joined: usize,
    ) -> Result<[u64; 2]>;
    /// Waits for those.
    unsafe fn take_partials(&mut self, left: [u64; 2], total: &mut Partials) -> Result<()>;
    unsafe fn launch_block(&mut self, kernel: KernelId, arguments: &[u64]) -> Result<()>;
}

/// An allocation, which is freed when this is dropped.
pub struct Memory {
    pub(crate) address: u64,
    pub(crate) bytes: usize,
    _owner: Box<dyn Any>,
}

impl Memory {
    pub fn address(&self) -> u64 {
        self.address
    }

    pub(crate) fn none() -> Self {
        Self { address: 0, bytes: 0, _owner: Box::new(()) }
    }
}

/// The device is the thread's current one until this is dropped.
#[derive(Default)]
pub struct Current {
    _owner: Option<Box<dyn Any>>,
}

#[derive(Clone, Copy)]
pub struct Span {
    pub(crate) address: u64,
    pub(crate) bytes: usize,
}

/// A cell kernel on a box that is not empty, in local coordinates.
pub struct CellJob<'a> {
    pub(crate) kernel: KernelId,
    pub(crate) tiling: &'a Tiling,
    pub(crate) cells: &'a CellBox,
    /// Complete but for the box.
    pub(crate) arguments: &'a mut [u64],
    /// A rough measure of the work for one cell, from 1 up.
    pub(crate) weight: i64,
}

fn set_box(arguments: &mut [u64], tiling: &Tiling, cells: &CellBox) {
    for (axis, arguments) in arguments.chunks_exact_mut(3).take(tiling.axes).enumerate() {
        (arguments[0], arguments[1]) = (cells.lo[axis] as u64, cells.hi[axis] as u64);
    }
}

fn not_loaded(kernel: KernelId) -> Box<Diagnostic> {
    Diagnostic::bug("a launch", format!("kernel {} has not been loaded", kernel.0))
}

pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = text.trim().parse::<bytesize::ByteSize>();
    size.map(|it| it.0).map_err(|_| "write a number of bytes, or a size such as 500MB or 2GiB")
}

/// Such as "1.5 GB".
pub fn amount(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}
