//! Skewed tiles: a device with caches takes one tile through many launches before the next.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use stencilc_plan::{
    CellBox, HostKernel, KernelId, MOST_JOINED, PARTIAL_WORDS, Partials, Point, Region, Result,
    Storage, Tiling,
};

use super::points::Points;

/// One launch of a chain. Its part of the tile `lo..hi` is `lo - skew..hi - skew`, which is far
/// enough behind the earlier launches to find their results, and to overwrite nothing they need.
#[derive(Clone)]
pub struct Link<'a> {
    pub(crate) kernel: KernelId,
    pub(crate) arguments: Vec<u64>,
    pub(crate) work: Work<'a>,
    /// The cells to write, in local coordinates.
    pub(crate) cells: CellBox,
    pub(crate) skew: Point,
    /// As for a `CellJob`.
    pub(crate) weight: i64,
    /// If the kernel prefetches for later tiles. Its last argument is then `Operand::Upcoming`.
    pub(crate) footprint: Option<Footprint<'a>>,
    /// If the kernel reduces.
    pub(crate) total: Option<Arc<Total>>,
}

impl<'a> Link<'a> {
    /// Without a skew so far.
    pub(crate) fn new(
        kernel: KernelId,
        arguments: Vec<u64>,
        work: Work<'a>,
        cells: CellBox,
    ) -> Self {
        Self {
            kernel,
            arguments,
            work,
            cells,
            skew: [0; _],
            weight: 1,
            footprint: None,
            total: None,
        }
    }
}

/// See `stencilc_plan::Overlap`. The reduction is the chain's last link.
pub struct Overlapping {
    pub(crate) kernel: KernelId,
    /// The number of the step's link.
    pub(crate) step: usize,
    /// For each of its operands, the bytes by which it moves for a cell along each axis.
    pub(crate) strides: Vec<Point>,
}

/// Where a host's threads gather their partials.
pub(crate) struct Total {
    /// The position of the argument that takes the place of the partials.
    output: usize,
    so_far: Mutex<Partials>,
}

impl Total {
    pub fn new(output: usize, so_far: Partials) -> Self {
        Self { output, so_far: so_far.into() }
    }

    /// # Safety
    /// The kernel is that of these reductions, and its other arguments are what it expects.
    pub unsafe fn add_call(&self, kernel: HostKernel, arguments: &mut [u64]) {
        let mut written = [[0; PARTIAL_WORDS]; MOST_JOINED];
        arguments[self.output] = written.as_mut_ptr() as u64;
        // SAFETY: passed on to the caller.
        unsafe { kernel(arguments.as_ptr()) };
        let mut so_far = self.lock();
        let joined = so_far.0.len();
        so_far.add(&written[..joined]);
    }

    pub fn so_far(&self) -> Partials {
        self.lock().clone()
    }

    pub fn lock(&self) -> MutexGuard<'_, Partials> {
        self.so_far.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The memory that a link works on.
#[derive(Clone)]
pub(crate) struct Footprint<'a> {
    pub allocations: Vec<(u64, &'a Storage)>,
    /// How far beyond its cells it reads.
    pub reach: Point,
}

#[derive(Clone)]
pub(crate) enum Work<'a> {
    Cells(&'a Tiling),
    /// A region, which writes the box given.
    Copy(Region, CellBox),
    Boundary(Region, CellBox),
    /// A list kernel.
    Points(Arc<Points>),
}

#[allow(clippy::missing_safety_doc)]
pub trait Skewing {
    /// Gives the results of running the links one after the other. Trusts their arguments and skews.
    unsafe fn run_chain(
        &mut self,
        links: &[Link],
        shape: &[(usize, i64)],
        overlap: Option<&Overlapping>,
    ) -> Result<()>;
    /// Runs one link on boxes that do not overlap.
    unsafe fn run_link(&mut self, link: &Link, boxes: &[CellBox]) -> Result<()>;
    /// Swaps the bytes of two stretches of memory that do not overlap.
    unsafe fn trade(&mut self, addresses: [u64; 2], bytes: usize);
}
