//! The allocations of a gradient's tape and snapshots. They pass to and from the fields, as back buffers do.

use std::collections::BTreeSet;
use std::sync::Arc;

use stencilc_plan::{FieldId, Plan, Result, Shelf};

use super::{Allocation, Fields, GhostState};
use crate::device::{Device, Memory, Span};

/// Indices of allocations.
#[derive(Default)]
pub struct Shelved {
    /// Those on a shelf.
    held: BTreeSet<usize>,
    /// By storage. They stay for the next gradient, as new memory is slow.
    spare: Vec<Vec<usize>>,
    /// Those whose memory has been given back.
    empty: Vec<usize>,
}

/// Storages of nearly one size get shelves of the same, so that memory can pass between tape and snapshots.
pub fn shelf_bytes(plan: &Plan, field: FieldId) -> usize {
    let own = plan.storage(field).bytes();
    let sizes = plan.storages.iter().map(|it| it.bytes());
    sizes.filter(|&bytes| bytes <= own + own / 16).fold(own, usize::max)
}

impl Fields {
    /// Allocates a shelf for each field. New memory is slow, and at the start the system can provide it meanwhile.
    pub fn prepare_shelves(
        &mut self,
        plan: &Plan,
        device: &mut dyn Device,
        fields: &[FieldId],
    ) -> Result<Vec<Span>> {
        let made: Vec<_> = fields
            .iter()
            .map(|&field| self.spare_for(plan, device, field))
            .collect::<Result<_>>()?;
        let span = |index: usize| {
            let Allocation { address, ref memory, storage, .. } = self.allocations[index];
            self.shelves.spare[storage].push(index);
            Span { address, bytes: memory.bytes }
        };
        Ok(made.into_iter().map(span).collect())
    }

    pub fn clear_shelves(&mut self) {
        for index in std::mem::take(&mut self.shelves.held) {
            self.free_shelf(Shelf(index));
        }
    }

    pub fn shelve(
        &mut self,
        plan: &Plan,
        device: &mut dyn Device,
        field: FieldId,
        copies: bool,
    ) -> Result<Shelf> {
        let mut index = self.spare_for(plan, device, field)?;
        if copies {
            self.copy(device, self.current[field.0], index)?;
        } else {
            self.allocations[index].ghosts.fresh.fill(false);
            std::mem::swap(&mut self.current[field.0], &mut index);
        }
        self.shelves.held.insert(index);
        Ok(Shelf(index))
    }

    pub fn unshelve(
        &mut self,
        device: &mut dyn Device,
        field: FieldId,
        Shelf(index): Shelf,
        copies: bool,
    ) -> Result<()> {
        if copies {
            return self.copy(device, index, self.current[field.0]);
        }
        self.shelves.held.remove(&index);
        let replaced = std::mem::replace(&mut self.current[field.0], index);
        self.free_shelf(Shelf(replaced));
        Ok(())
    }

    pub fn free_shelf(&mut self, Shelf(index): Shelf) {
        self.shelves.held.remove(&index);
        self.shelves.spare[self.allocations[index].storage].push(index);
    }

    fn copy(&mut self, device: &mut dyn Device, from: usize, to: usize) -> Result<()> {
        self.allocations[to].ghosts.forget();
        let (from, to) = (&self.allocations[from], &self.allocations[to]);
        // SAFETY: they are two allocations of one storage, which fits into the smaller.
        unsafe { device.copy(from.address, to.address, from.memory.bytes.min(to.memory.bytes)) }
    }

    /// Spare memory of other storages goes first, so that all of it stays within the budget.
    #[expect(
        clippy::arc_with_non_send_sync,
        reason = "a host program may count references on any thread"
    )]
    fn spare_for(&mut self, plan: &Plan, device: &mut dyn Device, field: FieldId) -> Result<usize> {
        let (storage, Shelved { spare, empty, .. }) =
            (plan.fields[field.0].storage.0, &mut self.shelves);
        spare.resize(plan.storages.len(), Vec::new());
        if let Some(index) = spare[storage].pop() {
            return Ok(index);
        }
        let (bytes, mut freed) = (shelf_bytes(plan, field), 0);
        let fits = |index: &mut usize| self.allocations[*index].memory.bytes == bytes;
        if let Some(index) = spare.iter_mut().find_map(|all| all.extract_if(.., fits).next()) {
            let ghosts =
                GhostState::stale(self.allocations[self.current[field.0]].ghosts.fresh.len());
            (self.allocations[index].storage, self.allocations[index].ghosts) = (storage, ghosts);
            return Ok(index);
        }
        while freed < bytes
            && let Some(index) = spare.iter_mut().find_map(Vec::pop)
        {
            device.finish()?;
            freed +=
                std::mem::replace(&mut self.allocations[index].memory, Arc::new(Memory::none()))
                    .bytes;
            empty.push(index);
        }
        let like = &self.allocations[self.current[field.0]];
        let allocation = Allocation { is_inherited: true, ..like.sibling(device.allocate(bytes)?) };
        let index = empty.pop().unwrap_or(self.allocations.len());
        match self.allocations.get_mut(index) {
            Some(place) => *place = allocation,
            None => self.allocations.push(allocation),
        }
        Ok(index)
    }
}
