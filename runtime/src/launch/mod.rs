//! Launches kernels, which are fetched at their first use, and builds the tables of region kernels.

mod dense;
mod moves;
mod residents;
mod subdomain;

use std::array::from_fn;

use itertools::Itertools;
use stencilc_plan::{CellBox, Diagnostic, KernelId, KernelShape, MAX_AXES, Region, Result, Tiling};

pub use self::dense::{Dense, Direction, Strided};
pub use self::moves::{Moves, Run, list_region};
pub use self::subdomain::{CellCall, Output, Subdomain};
use crate::Module;
use crate::boxes::{cut, dot, extents};
use crate::device::skew::Skewing;
use crate::device::{Device, Memory, Queue, Span};
use crate::watch::{Account, Activity, Watch};

pub struct Launcher<'a> {
    pub device: Box<dyn Device>,
    pub watch: Watch<'a>,
    module: &'a Module,
    loaded: Vec<bool>,
    /// Those of the next launch.
    arguments: Vec<u64>,
    status: Memory,
}

/// A region kernel with its regions, in device memory.
pub struct RegionTable {
    kernel: KernelId,
    memory: Memory,
    regions: usize,
    cells: i64,
}

/// What a region's `other` means.
#[derive(Clone, Copy)]
pub enum RegionKind {
    Linear,
    Copy,
    Boundary,
}

/// The cells of a local box, in their own order.
pub fn region(field: usize, component: usize, cells: &CellBox) -> Region {
    Region {
        field: field as i64,
        component: component as i64,
        offset: 0,
        extent: extents(cells),
        start: cells.lo,
        step: [1; MAX_AXES],
        other: [0; MAX_AXES],
    }
}

impl<'a> Launcher<'a> {
    pub fn new(mut device: Box<dyn Device>, module: &'a Module) -> Result<Self> {
        let (status, loaded) =
            (device.allocate(size_of::<u64>())?, vec![false; module.plan().kernels.len()]);
        Ok(Self { device, watch: Watch::default(), module, loaded, arguments: Vec::new(), status })
    }

    /// # Safety
    /// `unused` holds zeroes, and nothing else uses it meanwhile.
    pub unsafe fn load(&mut self, kernels: &[KernelId], unused: &[Span]) -> Result<()> {
        self.enter(|| Activity::Compiling)?;
        // SAFETY: passed on to the caller.
        let outcome = unsafe { self.device.load(self.module, kernels, unused) };
        kernels.iter().for_each(|kernel| self.loaded[kernel.0] |= outcome.is_ok());
        outcome.and(self.leave())
    }

    #[inline]
    pub fn require(&mut self, kernels: impl IntoIterator<Item = KernelId>) -> Result<()> {
        let missing = kernels.into_iter().filter(|kernel| !self.loaded[kernel.0]).collect_vec();
        if missing.is_empty() {
            return Ok(());
        }
        // SAFETY: no memory is given.
        unsafe { self.load(&missing.into_iter().unique().collect_vec(), &[]) }
    }

    /// Books the time from here to the matching [`Self::leave`]. Without a watch, that costs one test.
    #[inline]
    pub fn enter(&mut self, activity: impl FnOnce() -> Activity) -> Result<()> {
        let Some(timeline) = self.watch.timeline else { return Ok(()) };
        self.device.finish().map(|()| timeline.enter(activity()))
    }

    #[inline]
    pub fn leave(&mut self) -> Result<()> {
        let Some(timeline) = self.watch.timeline else { return Ok(()) };
        self.device.finish().map(|()| timeline.leave())
    }

    #[inline]
    pub fn credit(&self, note: impl FnOnce(&mut Account)) {
        if let Some(timeline) = self.watch.timeline {
            timeline.credit(note);
        }
    }

    pub fn select(&mut self, queue: Queue) {
        self.device.queues().into_iter().for_each(|queues| queues.select(queue));
    }

    pub fn order(&mut self, first: Queue, then: Queue) -> Result<()> {
        self.device.queues().map_or(Ok(()), |queues| queues.order(first, then))
    }

    pub fn skewing(&mut self) -> Result<&mut dyn Skewing> {
        if let Some(timeline) = self.watch.timeline {
            timeline.enter_tiles();
        }
        self.device.skewing().ok_or_else(|| Diagnostic::bug("a chain", "the device does not skew"))
    }

    pub fn tiling(&self, kernel: KernelId) -> Result<&'a Tiling> {
        match &self.module.plan().kernels[kernel.0].shape {
            KernelShape::Cells(tiling) => Ok(tiling),
            _ => Err(Diagnostic::bug("a launch", "its kernel is not for cells")),
        }
    }

    /// Cuts regions to the size that suits the device. `order` gives the axes of a kernel's field.
    pub fn table(
        &mut self,
        kernel: KernelId,
        kind: RegionKind,
        regions: &[Region],
        order: impl Fn(usize) -> Vec<usize>,
    ) -> Result<Option<RegionTable>> {
        let mut parts = Vec::new();
        for region in regions {
            let all = CellBox { lo: [0; MAX_AXES], hi: region.extent };
            for part in cut(&all, &order(region.field as usize), self.device.region_cells()) {
                let start = from_fn(|axis| region.start[axis] + region.step[axis] * part.lo[axis]);
                let mut entry = Region { start, extent: extents(&part), ..*region };
                match kind {
                    RegionKind::Linear => entry.offset += dot(&region.other, &part.lo),
                    RegionKind::Copy => entry.other = part.shifted(&region.other).lo,
                    RegionKind::Boundary => {}
                }
                parts.push(entry);
            }
        }
        self.uncut_table(kernel, &parts)
    }

    pub fn uncut_table(
        &mut self,
        kernel: KernelId,
        regions: &[Region],
    ) -> Result<Option<RegionTable>> {
        if regions.is_empty() {
            return Ok(None);
        }
        // SAFETY: a region is whole words without padding.
        let bytes =
            unsafe { std::slice::from_raw_parts(regions.as_ptr().cast(), size_of_val(regions)) };
        let cells = regions.iter().map(|region| region.extent.iter().product::<i64>()).sum();
        Ok(Some(RegionTable { kernel, memory: self.upload(bytes)?, regions: regions.len(), cells }))
    }

    pub fn upload(&mut self, bytes: &[u8]) -> Result<Memory> {
        let memory = self.device.allocate(bytes.len())?;
        // SAFETY: the memory has that size.
        unsafe { self.device.write(bytes, memory.address).map(|()| memory) }
    }

    /// The address of a memory with at least so many bytes. One that is too small is replaced.
    pub fn room(&mut self, memory: &mut Option<Memory>, bytes: usize) -> Result<u64> {
        let kept = memory.take().filter(|memory| memory.bytes >= bytes);
        Ok(memory.insert(kept.map_or_else(|| self.device.allocate(bytes), Ok)?).address)
    }

    /// # Safety
    /// The table's regions lie within the linear memory and the allocations of its fields.
    pub unsafe fn regions(
        &mut self,
        table: &RegionTable,
        linear: u64,
        fields: impl IntoIterator<Item = u64>,
    ) -> Result<()> {
        self.require([table.kernel])?;
        self.arguments.clear();
        self.arguments.extend([table.memory.address, linear]);
        self.arguments.extend(fields);
        // SAFETY: passed on to the caller.
        unsafe {
            self.device.launch_regions(
                table.kernel,
                &mut self.arguments,
                table.regions,
                table.cells,
            )
        }
    }
}
