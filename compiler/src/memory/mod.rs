//! What a program's steps and queries ask of memory: address maps and back buffers.

mod layout;
mod lent;

use itertools::Itertools;
pub use layout::{CACHE_LINE, SLACK, is_aligned, is_contiguous};
use stencilc_plan::{FieldId, Result, Storage, StorageId};

use crate::ir::{Nests, StepNests};
use crate::target::Target;

/// A device's memory, as in a plan.
pub struct Memory {
    pub target: Target,
    pub storages: Vec<Storage>,
    pub storage_of: Vec<StorageId>,
    pub back_buffers: Vec<usize>,
}

/// Memory for the program's own nests, and for these fused steps too.
pub fn lay_out(nests: &Nests, fused: &[&StepNests], target: Target) -> Result<Memory> {
    let steps = || nests.steps.iter().chain(fused.iter().copied());
    let all = steps().flat_map(|step| &step.nests).chain(&nests.reductions).chain(&nests.views);
    let buffered = steps().flat_map(|step| &step.double_buffered);
    let rotations = buffered.flat_map(|it| it.rotated.iter().map(|&other| [it.field, other]));
    let traders = nests.trades.iter().copied().chain(rotations).collect_vec();
    let all = all.collect_vec();
    let lent = lent::lent_storages(nests, &steps().collect_vec(), &all, &traders);
    let (storages, storage_of) = layout::address_maps(&nests.ir, &all, &traders, lent, target)?;
    let needed = |step: &StepNests, storage| {
        let fresh = step.double_buffered.iter().filter(|it| !it.reuses_oldest);
        fresh.filter(|it| storage_of[it.field.0] == StorageId(storage)).count()
    };
    // A kernel that reduces too gets further ones when it is chosen, if the device has room.
    let planned = || steps().filter(|step| step.nests.iter().all(|nest| nest.reduced.is_empty()));
    let back_buffers = (0..storages.len())
        .map(|storage| planned().map(|step| needed(step, storage)).max().unwrap_or(0))
        .collect();
    Ok(Memory { target, storages, storage_of, back_buffers })
}

impl Memory {
    pub fn storage(&self, field: FieldId) -> &Storage {
        &self.storages[self.storage_of[field.0].0]
    }

    /// The distinct address maps, and that of each field.
    pub fn maps(&self) -> (&[Storage], &[StorageId]) {
        (&self.storages, &self.storage_of)
    }

    pub fn bytes(&self) -> f64 {
        let bytes = |storage: &Storage| storage.len as f64 * storage.element.bytes() as f64;
        let fields = self.storage_of.iter().map(|id| bytes(&self.storages[id.0]));
        let others =
            self.storages.iter().zip(&self.back_buffers).map(|(at, &n)| bytes(at) * n as f64);
        fields.chain(others).sum()
    }
}
