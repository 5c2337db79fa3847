//! The run scalars that live on a GPU, and the launches that set them.

use stencilc_plan::{
    CellBox, Diagnostic, KernelId, Merge, Operand, PARTIAL_BYTES, Partials, Plan, ReductionId,
    Result, Scalar, Slot,
};

use super::{CellCall, Subdomain};
use crate::device::{Blocks, Device, Memory};

const WORD: usize = size_of::<u64>();

pub struct ResidentScalars {
    /// None if the plan has no such slots.
    words: Option<Memory>,
    /// Whether a kernel has set one since the host took them.
    are_newer: bool,
}

impl ResidentScalars {
    pub fn allocate(plan: &Plan, device: &mut dyn Device) -> Result<Self> {
        let bytes = WORD * plan.residents.slots.len();
        Ok(Self {
            words: (bytes > 0).then(|| device.allocate(bytes)).transpose()?,
            are_newer: false,
        })
    }

    pub fn address(&self, plan: &Plan, slot: Slot) -> u64 {
        let found = self.words.as_ref().zip(plan.residents.position(slot));
        found.map_or(0, |(words, position)| words.address + (WORD * position) as u64)
    }
}

impl Subdomain<'_> {
    pub fn deposit(&mut self, slots: &[Scalar]) -> Result<()> {
        let (Some(memory), resident) = (&self.residents.words, &self.plan.residents.slots) else {
            return Ok(());
        };
        let words: Vec<u64> = resident.iter().map(|slot| slots[slot.0].bits).collect();
        resident.iter().for_each(|&slot| self.versions.raise_resident(slot));
        self.residents.are_newer = false;
        // SAFETY: the memory has a word for each slot.
        unsafe { self.launcher.device.write(bytemuck::cast_slice(&words), memory.address) }
    }

    pub fn fetch(&mut self, slots: &mut [Scalar]) -> Result<()> {
        let ResidentScalars { words: Some(memory), are_newer: are_newer @ true } =
            &mut self.residents
        else {
            return Ok(());
        };
        let mut words = vec![0; memory.bytes];
        // SAFETY: that is the memory's size.
        unsafe { self.launcher.device.read(memory.address, &mut words)? };
        for (slot, word) in self.plan.residents.slots.iter().zip(words.chunks(WORD)) {
            slots[slot.0] = Scalar::read(slots[slot.0].ty, word);
        }
        *are_newer = false;
        Ok(())
    }

    pub fn update(&mut self, number: usize, slots: &[Scalar]) -> Result<()> {
        let update = &self.plan.residents.updates[number];
        let arguments = update.operands.iter().map(|&operand| match operand {
            Operand::Scalar(slot) => slots[slot.0].bits,
            Operand::Resident(slot) => self.residents.address(self.plan, slot),
            _ => 0,
        });
        self.set_by(update.kernel, arguments.collect(), &update.sets)
    }

    /// Reduces a local box into resident slots. It waits only if the pass has other results too.
    pub(super) fn launch_merged(
        &mut self,
        call: &CellCall,
        cells: &CellBox,
        (id, total): (ReductionId, &mut Partials),
    ) -> Result<()> {
        let (plan, mut left) = (self.plan, [0; 2]);
        let merges = || plan.program.pass_of(id).map(|it| plan.reductions[it.0].merge);
        if !cells.is_empty() {
            let output = self.output_argument(call.launch)?;
            let (device, job) = self.job(call, cells)?;
            // SAFETY: the arguments follow the plan's operands, and the box lies in the block.
            left = unsafe { blocks(device)?.leave_partials(job, output, total.0.len())? };
        }
        for (position, merge) in merges().enumerate() {
            let Some(Merge { kernel, slot }) = merge else { continue };
            self.set_by(
                kernel,
                vec![left[0] + (position * PARTIAL_BYTES) as u64, left[1]],
                &[slot],
            )?;
        }
        if cells.is_empty() || merges().all(|it| it.is_some()) {
            return Ok(());
        }
        // SAFETY: no other reduction has come between.
        unsafe { blocks(&mut *self.launcher.device)?.take_partials(left, total) }
    }

    fn set_by(&mut self, kernel: KernelId, mut arguments: Vec<u64>, sets: &[Slot]) -> Result<()> {
        self.launcher.require([kernel])?;
        for &slot in sets {
            arguments.push(self.residents.address(self.plan, slot));
            self.versions.raise_resident(slot);
        }
        self.residents.are_newer = true;
        // SAFETY: the arguments are those that the plan gives for the kernel.
        unsafe { blocks(&mut *self.launcher.device)?.launch_block(kernel, &arguments) }
    }
}

fn blocks(device: &mut dyn Device) -> Result<&mut dyn Blocks> {
    device.blocks().ok_or_else(|| Diagnostic::bug("a scalar", "the device keeps none"))
}
