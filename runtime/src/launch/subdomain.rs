//! Calls kernels on one rank's fields.

use rustc_hash::FxHashMap;
use stencilc_plan::{
    Array, CellBox, CellCheck, Diagnostic, FieldId, GridId, Launch, MAX_AXES, NOTHING_UPCOMING,
    Operand, Partials, Plan, Point, Ranks, ReductionId, Region, Result, Scalar, Space, ViewId,
    Word,
};

use super::residents::ResidentScalars;
use super::{Launcher, RegionKind, RegionTable};
use crate::boxes::{dense_strides, dot, extents};
use crate::comm::World;
use crate::device::{CellJob, Device, Memory};
use crate::memory::{Arrays, Fields, Stamp, Versions, WindowMemory};

/// One rank's part of a run: its memory, and the device that works on it.
pub struct Subdomain<'a> {
    pub plan: &'a Plan,
    pub world: &'a World,
    pub rank: usize,
    pub launcher: Launcher<'a>,
    pub fields: Fields,
    pub arrays: Arrays,
    pub windows: Vec<WindowMemory>,
    pub versions: Versions,
    pub(super) residents: ResidentScalars,
    /// For dense data on its way between the device and the host.
    pub(super) scratch: Option<Memory>,
    /// By a launch's address, for what its checks have passed.
    passed: FxHashMap<usize, Stamp>,
}

/// A launch with the values of its operands.
pub struct CellCall<'a> {
    pub launch: &'a Launch,
    /// The block's first cell.
    pub origin: &'a Point,
    pub slots: &'a [Scalar],
    pub output: Option<&'a Output>,
}

/// The array that a view, or a reduction along axes, writes.
pub struct Output {
    pub address: u64,
    pub start: i64,
    pub strides: Point,
    /// The local cells along the reduced axes, and `0..1` along the others.
    pub terms: CellBox,
}

impl Output {
    /// Row-major over a local box, with so many values for each cell.
    pub fn dense(address: u64, cells: &CellBox, values: i64) -> Self {
        let strides = dense_strides(
            &extents(cells),
            &std::array::from_fn::<_, MAX_AXES, _>(|axis| axis),
            values,
        );
        Self { address, start: -dot(&cells.lo, &strides), strides, terms: CellBox::UNIT }
    }
}

impl CellCall<'_> {
    /// As for a [`CellJob`].
    pub fn weight(&self) -> i64 {
        self.output.map_or(self.launch.writes.len() as i64, |it| it.terms.cells()).max(1)
    }
}

impl<'a> Subdomain<'a> {
    pub fn new(
        world: &'a World,
        mut launcher: Launcher<'a>,
        fields: Fields,
        arrays: Arrays,
    ) -> Result<Self> {
        let (plan, rank, passed) = (launcher.module.plan(), world.rank(), FxHashMap::default());
        let windows = plan.windows.iter().map(|_| WindowMemory::default()).collect();
        let residents = ResidentScalars::allocate(plan, &mut *launcher.device)?;
        Ok(Self {
            plan,
            world,
            rank,
            launcher,
            fields,
            arrays,
            windows,
            versions: Versions::new(plan),
            residents,
            scratch: None,
            passed,
        })
    }

    /// To be called, on all ranks, when anything but a step has changed a field.
    pub fn note_change(&mut self, field: FieldId) {
        self.arrays.forget_storage();
        self.fields.ghosts_of(field).fresh.fill(false);
        self.versions.raise(field);
    }

    /// Writes a view's values for a local box to an address, densely. It leaves the checks to the caller.
    pub fn write_view(
        &mut self,
        id: ViewId,
        cells: &CellBox,
        slots: &[Scalar],
        address: u64,
    ) -> Result<()> {
        let (program, launch) = (&self.plan.program, &self.plan.views[id.0].launch);
        let output = Output::dense(address, cells, program.views[id.0].values() as i64);
        let origin = &launch.space.block(&program.grids, self.rank).lo;
        self.launch(&CellCall { launch, origin, slots, output: Some(&output) }, cells, &mut || ())
    }

    /// `cells` are local.
    pub fn launch(
        &mut self,
        call: &CellCall,
        cells: &CellBox,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<()> {
        if cells.is_empty() {
            return Ok(());
        }
        let (device, job) = self.job(call, cells)?;
        // SAFETY: the arguments follow the plan's operands, and the box lies in the block.
        unsafe { device.launch(job, meanwhile) }
    }

    /// Adds to the partials of a pass. A result that goes to a resident slot must come from one launch.
    pub fn launch_reduction(
        &mut self,
        call: &CellCall,
        cells: &CellBox,
        (id, total): (ReductionId, &mut Partials),
    ) -> Result<()> {
        if self.plan.program.pass_of(id).any(|it| self.plan.reductions[it.0].merge.is_some()) {
            return self.launch_merged(call, cells, (id, total));
        }
        if cells.is_empty() {
            return Ok(());
        }
        let output = self.output_argument(call.launch)?;
        let (device, job) = self.job(call, cells)?;
        // SAFETY: the arguments follow the plan's operands, and the box lies in the block.
        unsafe { device.reduce(job, output, total) }
    }

    /// Its position among the kernel's arguments.
    pub fn output_argument(&self, launch: &Launch) -> Result<usize> {
        let output = launch.operands.iter().position(|&operand| operand == Operand::Output);
        let output = output.ok_or_else(|| Diagnostic::bug("a reduction", "it has no output"))?;
        Ok(3 * self.launcher.tiling(launch.kernel)?.axes + output)
    }

    pub(super) fn job<'s>(
        &'s mut self,
        call: &CellCall,
        cells: &'s CellBox,
    ) -> Result<(&'s mut dyn Device, CellJob<'s>)> {
        let kernel = call.launch.kernel;
        self.launcher.require([kernel])?;
        let (tiling, weight) = (self.launcher.tiling(kernel)?, call.weight());
        self.arguments(call)?;
        let Launcher { device, arguments, .. } = &mut self.launcher;
        Ok((&mut **device, CellJob { kernel, tiling, cells, arguments, weight }))
    }

    /// A launch's arguments, complete but for the box.
    pub fn arguments(&mut self, call: &CellCall) -> Result<&[u64]> {
        let launcher = &mut self.launcher;
        let tiling = launcher.tiling(call.launch.kernel)?;
        let arguments = &mut launcher.arguments;
        arguments.clear();
        for &first in &call.origin[..tiling.axes] {
            arguments.extend([0, 0, first as u64]);
        }
        let block = |grid: GridId, axis: usize| {
            let along = &self.plan.program.grids[grid.0].axes[axis];
            [0, 1].map(|next| along.block_start(along.block_of_rank(self.rank) + next))
        };
        arguments.extend(call.launch.operands.iter().map(|&operand| match operand {
            Operand::Current(field) | Operand::Memory(field) => self.fields.current(field),
            Operand::Window(window) => self.windows[window.0].address(),
            Operand::Word(Word::Window(window, measure)) => {
                self.windows[window.0].layout.measure(measure) as u64
            }
            Operand::Word(Word::Extreme { window, axis, part, end }) => {
                let (_, parts) = &self.windows[window.0].extremes[usize::from(axis)];
                parts.get(usize::from(part)).map_or(0, |it| it[usize::from(end)].bits)
            }
            Operand::Word(Word::Origin(grid, axis)) => block(grid, axis)[0] as u64,
            Operand::Word(Word::Extent(grid, axis)) => {
                (block(grid, axis)[1] - block(grid, axis)[0]) as u64
            }
            Operand::Bound(axis, end) => {
                call.output.map_or(0, |it| [it.terms.lo, it.terms.hi][end][axis] as u64)
            }
            Operand::Next(field) => self.fields.next(field),
            Operand::Array(Array::Buffer(buffer)) => self.arrays.buffers[buffer.0].address,
            Operand::Array(Array::Table(table)) => self.arrays.tables[table.0].address,
            Operand::Array(Array::Storage(field)) => {
                let storage = self.plan.storage(field);
                self.fields.current(field) + storage.start as u64 * storage.element.bytes() as u64
            }
            Operand::Scalar(slot) => call.slots[slot.0].bits,
            Operand::Resident(slot) => self.residents.address(self.plan, slot),
            Operand::Status => launcher.status.address,
            Operand::Output => call.output.map_or(0, |it| it.address),
            Operand::OutputStart => call.output.map_or(0, |it| it.start as u64),
            Operand::OutputStride(axis) => call.output.map_or(0, |it| it.strides[axis] as u64),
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

    /// A table for the field's copy kernel.
    pub fn copy_table(
        &mut self,
        field: FieldId,
        regions: &[Region],
    ) -> Result<Option<RegionTable>> {
        let (kernel, storage) =
            (self.plan.fields[field.0].pack_kernels.copy, self.plan.storage(field));
        self.launcher.table(kernel, RegionKind::Copy, regions, |_| storage.axis_order())
    }

    /// Runs a table on the fields' present allocations, each given so many times.
    ///
    /// # Safety
    /// The table was built for these fields, and for as much linear memory as there is.
    pub unsafe fn regions(
        &mut self,
        table: &RegionTable,
        linear: u64,
        fields: &[FieldId],
        times: usize,
    ) -> Result<()> {
        let addresses =
            fields.iter().flat_map(|&it| std::iter::repeat_n(self.fields.current(it), times));
        // SAFETY: passed on to the caller.
        unsafe { self.launcher.regions(table, linear, addresses) }
    }

    /// Fails if a check has failed in the launch that has just run on this local box. That waits for
    /// the device, unless the same checks have passed before.
    pub fn await_checks(
        &mut self,
        launch: &Launch,
        cells: &CellBox,
        slots: &[Scalar],
    ) -> Result<()> {
        if launch.checks.is_empty() || cells.is_empty() {
            return Ok(());
        }
        let (key, mut status) = (std::ptr::from_ref(launch).addr(), [0; size_of::<u64>()]);
        let stamp = launch.checked.as_ref().map(|sources| {
            let varying = Space { mask: sources.axes, ..launch.space }.axes();
            self.versions
                .stamp(sources, slots)
                .with(varying.flat_map(|axis| [cells.lo[axis], cells.hi[axis]]))
        });
        if stamp.is_some() && stamp.as_ref() == self.passed.get(&key) {
            return Ok(());
        }
        // SAFETY: the status is one word.
        unsafe { self.launcher.device.read(self.launcher.status.address, &mut status)? };
        let Some((check, found)) = CellCheck::decode(u64::from_le_bytes(status)) else {
            self.passed.extend(stamp.map(|stamp| (key, stamp)));
            return Ok(());
        };
        Err(match launch.checks.get(check) {
            Some(check) => check.failure(&self.plan.program, found),
            None => Diagnostic::bug("a launch", format!("it has no check {check}")),
        })
    }
}
