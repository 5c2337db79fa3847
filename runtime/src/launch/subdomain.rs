//! Calls kernels on one rank's fields.

use stencilc_plan::{
    Array, CellBox, Diagnostic, FieldId, IndexCheck, Launch, NOTHING_UPCOMING, Operand, Partial,
    Plan, Point, Reducer, Region, Result, Scalar,
};

use super::{Launcher, RegionKind, RegionTable};
use crate::comm::World;
use crate::device::{CellJob, Device};
use crate::memory::{Arrays, Fields};

/// One rank's part of a run: its memory, and the device that works on it.
pub struct Subdomain<'a> {
    pub plan: &'a Plan,
    pub world: &'a World,
    pub rank: usize,
    pub launcher: Launcher<'a>,
    pub fields: Fields,
    pub arrays: Arrays,
}

/// A launch with the values of its operands.
pub struct CellCall<'a> {
    pub launch: &'a Launch,
    /// The block's first cell.
    pub origin: &'a Point,
    pub slots: &'a [Scalar],
    pub output: Option<&'a Output>,
}

/// The dense array that a view writes.
pub struct Output {
    pub address: u64,
    pub start: i64,
    pub strides: Point,
}

impl Subdomain<'_> {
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

    pub fn launch_reduction(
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
        self.launcher.require([kernel])?;
        let (tiling, weight) =
            (self.launcher.tiling(kernel)?, call.launch.writes.len().max(1) as i64);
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

    /// Fails if the launch that has just run has met an index out of range.
    pub fn check_indices(&mut self, launch: &Launch) -> Result<()> {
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
