//! Chains of one step that streams in place, and its companions; see `stencilc_plan::InPlace`.
//!
//! Invariant: fields are in their odd phase only within a chain.

use stencilc_plan::{FieldId, InPlace, KernelId, Plan, Result, StepId};

use crate::launch::Subdomain;
use crate::memory::Fields;

/// The state in which a call of such a chain finds the fields.
#[derive(Clone, Copy)]
pub struct Phase<'a> {
    pub step: StepId,
    way: &'a InPlace,
    is_odd: bool,
}

impl<'a> Phase<'a> {
    /// The first of a chain, if the step can stream in place.
    pub fn of(plan: &'a Plan, step: StepId) -> Option<Self> {
        let way = plan.steps[step.0].launches.first()?.in_place.as_ref()?;
        Some(Self { step, way, is_odd: false })
    }

    /// After a call of its step.
    pub fn next(self) -> Self {
        Self { is_odd: !self.is_odd, ..self }
    }

    /// Whether a step may be part of the chain.
    pub fn admits(self, step: StepId) -> bool {
        step == self.step || self.way.companions.iter().any(|it| it.step == step)
    }

    /// For a launch of the step or a companion, unless that takes its usual one.
    pub fn kernel(self, step: StepId, launch: usize) -> Option<KernelId> {
        match self.way.companions.iter().find(|it| it.step == step) {
            Some(companion) => self.is_odd.then(|| companion.kernels[launch]),
            None => Some(self.way.kernels[usize::from(self.is_odd)]),
        }
    }

    pub fn kept_fields(self) -> &'a [FieldId] {
        self.way.keeping.as_ref().map_or(&[], |keeping| &keeping.fields)
    }

    pub fn keeper(self) -> Option<KernelId> {
        self.way.keeping.as_ref().map(|keeping| keeping.kernels[usize::from(self.is_odd)])
    }

    pub fn streams(self, field: FieldId) -> bool {
        self.way.fields.iter().any(|streamed| streamed.0 == field)
    }

    /// How many elements from their places it finds the cells of a component.
    pub fn offset(self, field: FieldId, component: usize) -> i64 {
        let streamed = self.way.fields.iter().find(|it| self.is_odd && it.0 == field);
        streamed.map_or(0, |(_, by)| by[component].distance)
    }

    /// Tells exchanges where to find the components.
    pub fn begin(self, fields: &mut Fields) {
        for (field, by) in self.way.fields.iter().filter(|_| self.is_odd) {
            fields.offsets[field.0].extend(by.iter().map(|it| it.distance));
        }
    }

    /// The iteration has written over the ghost cells, or moved their places.
    pub fn end(self, fields: &mut Fields) {
        for (field, _) in &self.way.fields {
            fields.offsets[field.0].clear();
            fields.ghosts_of(*field).forget();
        }
    }

    /// If a chain ends with this one, lets partners trade their memory to put all cells in place.
    pub fn settle(self, own: &mut Subdomain) -> Result<()> {
        for (field, by) in self.way.fields.iter().filter(|_| !self.is_odd) {
            let (program, storage) = (&own.plan.program, own.plan.storage(*field));
            let block = program.fields[field.0].space.block(&program.grids, own.rank);
            let corners = [[0; _], std::array::from_fn(|axis| block.extent(axis) - 1)];
            let (base, size) = (own.fields.current(*field), storage.element.bytes());
            for (component, to) in by.iter().enumerate().filter(|(it, to)| *it < to.partner) {
                // The component's own places, and those that the partner's cells have taken.
                let usual = corners.map(|cell| storage.index(component, &cell));
                let taken = corners.map(|cell| storage.index(to.partner, &cell) - to.distance);
                let (first, last) = (usual[0].min(taken[0]), usual[1].max(taken[1]));
                let addresses =
                    [first, first + to.distance].map(|at| base + at as u64 * size as u64);
                // SAFETY: both stretches begin and end with cells that the step has written or
                // read, each within its own component.
                unsafe {
                    own.launcher.skewing()?.trade(addresses, (last - first + 1) as usize * size)
                };
            }
        }
        Ok(())
    }
}
