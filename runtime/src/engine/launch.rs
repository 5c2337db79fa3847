//! Launches kernels, which are fetched at their first use, and builds the tables of region kernels.

use std::array::from_fn;

use stencilc_plan::{
    Array, CellBox, Diagnostic, IndexCheck, KernelId, KernelShape, Launch, MAX_AXES,
    NOTHING_UPCOMING, Operand, Partial, Point, Reducer, Region, Result, Scalar, Tiling,
};

use super::Engine;
use crate::boxes::{cut, dot, extents};
use crate::device::skew::Skewing;
use crate::device::{CellJob, Code, Device, Memory, Span};
use crate::watch::{Activity, Watch};

pub(super) struct Launcher<'a> {
    pub device: Box<dyn Device>,
    pub watch: Watch<'a>,
    code: Code<'a>,
    loaded: Vec<bool>,
    /// Those of the next launch.
    arguments: Vec<u64>,
    status: Memory,
}

/// A region kernel with its regions, in device memory.
pub(super) struct RegionTable {
    kernel: KernelId,
    memory: Memory,
    regions: usize,
    cells: i64,
}

/// What a region's `other` means.
#[derive(Clone, Copy)]
pub(super) enum RegionKind {
    Linear,
    Copy,
    Boundary,
}

/// The dense array that a view writes.
#[derive(Default)]
pub(super) struct Output {
    pub address: u64,
    pub start: i64,
    pub strides: Point,
}

/// The cells of a local box, in their own order.
pub(super) fn region(field: usize, component: usize, cells: &CellBox) -> Region {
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
    pub fn new(mut device: Box<dyn Device>, code: Code<'a>) -> Result<Self> {
        let (status, loaded) =
            (device.allocate(size_of::<u64>())?, vec![false; code.kernels.len()]);
        Ok(Self { device, watch: Watch::default(), code, loaded, arguments: Vec::new(), status })
    }

    /// # Safety
    /// `unused` holds zeroes, and nothing else uses it meanwhile.
    pub unsafe fn load(&mut self, kernels: &[KernelId], unused: &[Span]) -> Result<()> {
        self.enter(|| Activity::Compiling)?;
        // SAFETY: passed on to the caller.
        let outcome = unsafe { self.device.load(self.code, kernels, unused) };
        kernels.iter().for_each(|kernel| self.loaded[kernel.0] |= outcome.is_ok());
        outcome.and(self.leave())
    }

    fn require(&mut self, kernel: KernelId) -> Result<()> {
        // SAFETY: no memory is given.
        if self.loaded[kernel.0] { Ok(()) } else { unsafe { self.load(&[kernel], &[]) } }
    }

    pub fn require_all(&mut self, kernels: &[KernelId]) -> Result<()> {
        let missing = kernels.iter().copied().filter(|kernel| !self.loaded[kernel.0]);
        let missing: Vec<_> = itertools::Itertools::unique(missing).collect();
        // SAFETY: no memory is given.
        if missing.is_empty() { Ok(()) } else { unsafe { self.load(&missing, &[]) } }
    }

    pub fn skewing(&mut self) -> Result<&mut dyn Skewing> {
        if let Some(timeline) = self.watch.timeline {
            timeline.enter_tiles();
        }
        self.device.skewing().ok_or_else(|| Diagnostic::bug("a chain", "the device does not skew"))
    }

    pub fn tiling(&self, kernel: KernelId) -> Result<&'a Tiling> {
        match &self.code.kernels[kernel.0].shape {
            KernelShape::Cells(tiling) => Ok(tiling),
            KernelShape::Regions => Err(Diagnostic::bug("a launch", "it has a region kernel")),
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
        let (mut parts, mut cells) = (Vec::new(), 0);
        for region in regions {
            let all = CellBox { lo: [0; MAX_AXES], hi: region.extent };
            cells += all.cells();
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
        if parts.is_empty() {
            return Ok(None);
        }
        let memory = self.device.allocate(size_of_val(&*parts))?;
        // SAFETY: a region is whole words without padding, and the memory has the table's size.
        unsafe {
            let bytes = std::slice::from_raw_parts(parts.as_ptr().cast(), memory.bytes);
            self.device.write(bytes, memory.address)?;
        }
        Ok(Some(RegionTable { kernel, memory, regions: parts.len(), cells }))
    }

    /// # Safety
    /// The table's regions lie within the linear memory and the allocations of its fields.
    pub unsafe fn regions(
        &mut self,
        table: &RegionTable,
        linear: u64,
        fields: impl IntoIterator<Item = u64>,
    ) -> Result<()> {
        self.require(table.kernel)?;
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

impl Engine<'_> {
    /// `cells` are local.
    pub(super) fn launch(
        &mut self,
        call: &CellCall,
        cells: &CellBox,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<()> {
        if cells.is_empty() || self.launch_if_reducing(call, cells)? {
            return Ok(());
        }
        let (device, job) = self.job(call, cells)?;
        // SAFETY: the arguments follow the plan's operands, and the box lies in the block.
        unsafe { device.launch(job, meanwhile) }
    }

    pub(super) fn launch_reduction(
        &mut self,
        call: &CellCall,
        cells: &CellBox,
        reducer: Reducer,
    ) -> Result<Partial> {
        if cells.is_empty() {
            return Ok(reducer.empty());
        }
        let output = call.launch.operands.iter().position(|&operand| operand == Operand::Output);
        let output = output.ok_or_else(|| Diagnostic::bug("a reduction", "it has no output"))?;
        let (device, job) = self.job(call, cells)?;
        let output = 3 * job.tiling.axes + output;
        // SAFETY: the arguments follow the plan's operands, and the box lies in the block.
        unsafe { device.reduce(job, output, reducer) }
    }

    fn job<'s>(
        &'s mut self,
        call: &CellCall,
        cells: &'s CellBox,
    ) -> Result<(&'s mut dyn Device, CellJob<'s>)> {
        let kernel = call.launch.kernel;
        self.launcher.require(kernel)?;
        let (tiling, weight) =
            (self.launcher.tiling(kernel)?, call.launch.writes.len().max(1) as i64);
        self.arguments(call)?;
        let Launcher { device, arguments, .. } = &mut self.launcher;
        Ok((&mut **device, CellJob { kernel, tiling, cells, arguments, weight }))
    }

    /// A launch's arguments, complete but for the box.
    pub(super) fn arguments(&mut self, call: &CellCall) -> Result<&[u64]> {
        let launcher = &mut self.launcher;
        let tiling = launcher.tiling(call.launch.kernel)?;
        let arguments = &mut launcher.arguments;
        arguments.clear();
        for &first in &call.origin[..tiling.axes] {
            arguments.extend([0, 0, first as u64]);
        }
        arguments.extend(call.launch.operands.iter().map(|&operand| match operand {
            Operand::Current(field) => self.fields.current(field),
            Operand::Next(field) => self.fields.next(field),
            Operand::Array(Array::Buffer(buffer)) => self.arrays.buffers[buffer.0].address,
            Operand::Array(Array::Table(table)) => self.arrays.tables[table.0].address,
            Operand::Array(Array::Storage(field)) => {
                let storage = self.plan.storage(field);
                self.fields.current(field) + storage.start as u64 * storage.element.bytes() as u64
            }
            Operand::Scalar(slot) => call.slots[slot.0].bits,
            Operand::Status => launcher.status.address,
            Operand::Output => call.output.address,
            Operand::OutputStart => call.output.start as u64,
            Operand::OutputStride(axis) => call.output.strides[axis] as u64,
            Operand::Upcoming => NOTHING_UPCOMING.as_ptr() as u64,
        }));
        for &(position, component) in &call.launch.first_components {
            if let Operand::Current(field) | Operand::Next(field) = call.launch.operands[position] {
                let storage = self.plan.storage(field);
                let skipped = component * storage.component_stride as usize;
                arguments[3 * tiling.axes + position] += (skipped * storage.element.bytes()) as u64;
            }
        }
        Ok(arguments)
    }

    /// Fails if the launch that has just run has met an index out of range.
    pub(super) fn check_indices(&mut self, launch: &Launch) -> Result<()> {
        if launch.checks.is_empty() {
            return Ok(());
        }
        let mut status = [0; size_of::<u64>()];
        // SAFETY: the status is one word.
        unsafe { self.launcher.device.read(self.launcher.status.address, &mut status)? };
        let Some((check, index)) = IndexCheck::decode(u64::from_le_bytes(status)) else {
            return Ok(());
        };
        Err(match launch.checks.get(check) {
            Some(check) => check.failure(index),
            None => Diagnostic::bug("a launch", format!("it has no index check {check}")),
        })
    }
}

/// A launch with the values of its operands.
pub(super) struct CellCall<'a> {
    pub launch: &'a Launch,
    /// The block's first cell.
    pub origin: &'a Point,
    pub slots: &'a [Scalar],
    pub output: &'a Output,
}
