//! Chains of one step that streams in place; see `stencilc_plan::InPlace`.
//!
//! Invariant: fields are displaced only within a chain.

use stencilc_plan::{FieldId, InPlace, KernelId, Plan, Result, StepId};

use crate::engine::Engine;

/// One turn of such a chain.
#[derive(Clone, Copy)]
pub(super) struct Phase<'a> {
    way: &'a InPlace,
    pub finds_displaced: bool,
}

impl<'a> Phase<'a> {
    pub fn of(plan: &'a Plan, step: StepId, turn: usize) -> Option<Self> {
        let way = plan.steps[step.0].launches.first()?.in_place.as_ref()?;
        Some(Self { way, finds_displaced: turn % 2 == 1 })
    }

    pub fn kernel(self) -> KernelId {
        self.way.kernels[usize::from(self.finds_displaced)]
    }

    /// How many bytes from its place the turn finds a component, if the field streams in place.
    pub fn displacement(self, plan: &Plan, field: FieldId, component: usize) -> Option<i64> {
        let (_, by) = self.way.fields.iter().find(|streamed| streamed.0 == field)?;
        let bytes = by[component].distance * plan.program.fields[field.0].element.bytes() as i64;
        Some(if self.finds_displaced { bytes } else { 0 })
    }
}

impl Engine<'_> {
    /// The turn has written over the ghost cells, or moved their places.
    pub(super) fn end_phase(&mut self, phase: Phase) {
        phase.way.fields.iter().for_each(|(field, _)| self.fields.ghosts_of(*field).forget());
    }

    /// After an odd number of turns, lets partners trade their memory to put all cells in place.
    pub(super) fn end_displacement(&mut self, last: Phase) -> Result<()> {
        for (field, by) in last.way.fields.iter().filter(|_| !last.finds_displaced) {
            let storage = self.plan.storage(*field);
            let space = self.plan.program.fields[field.0].space;
            let block = space.block(&self.plan.program.grids, self.rank);
            let corners = [[0; _], std::array::from_fn(|axis| block.extent(axis) - 1)];
            let (base, size) = (self.fields.current(*field), storage.element.bytes());
            for (component, to) in by.iter().enumerate().filter(|(own, to)| *own < to.partner) {
                // The component's own places, and those that the partner's cells have taken.
                let own = corners.map(|cell| storage.index(component, &cell));
                let taken = corners.map(|cell| storage.index(to.partner, &cell) - to.distance);
                let (first, last) = (own[0].min(taken[0]), own[1].max(taken[1]));
                let addresses =
                    [first, first + to.distance].map(|at| base + at as u64 * size as u64);
                // SAFETY: both stretches begin and end with cells that the step has written or
                // read, each within its own component.
                unsafe {
                    self.launcher.skewing()?.trade(addresses, (last - first + 1) as usize * size)
                };
            }
        }
        Ok(())
    }
}
