//! Tells whether what was worked out from some fields and scalars still holds.
//!
//! Invariant: all ranks count a field's versions alike, as only collective calls raise them.

use stencilc_plan::{Action, FieldId, Plan, Scalar, Slot, Sources, Step};

pub struct Versions {
    /// How often each has been changed or asked to change.
    fields: Vec<u64>,
    /// Likewise by slot, for those whose values the host does not know.
    residents: Vec<u64>,
}

/// Versions, the bits of scalars, and whatever else its maker adds.
#[derive(Default, PartialEq)]
pub struct Stamp(pub Vec<u64>);

impl Versions {
    pub fn new(plan: &Plan) -> Self {
        Self { fields: vec![0; plan.fields.len()], residents: vec![0; plan.program.slots.len()] }
    }

    pub fn of(&self, field: FieldId) -> u64 {
        self.fields[field.0]
    }

    pub fn raise(&mut self, field: FieldId) {
        self.fields[field.0] += 1;
    }

    pub fn raise_resident(&mut self, slot: Slot) {
        self.residents[slot.0] += 1;
    }

    #[inline]
    pub fn raise_for(&mut self, step: &Step) {
        step.targets().for_each(|field| self.raise(field));
    }

    /// For the steps and swaps of an iteration.
    pub fn raise_for_all(&mut self, plan: &Plan, actions: &[Action]) {
        for action in actions {
            match *action {
                Action::Step { step, .. } => self.raise_for(&plan.steps[step.0]),
                Action::Swap(a, b) => [a, b].into_iter().for_each(|it| self.raise(it)),
                _ => {}
            }
        }
    }

    pub fn stamp(&self, sources: &Sources, slots: &[Scalar]) -> Stamp {
        let versions = sources.fields.iter().map(|&field| self.of(field));
        let scalars =
            sources.slots.iter().flat_map(|slot| [slots[slot.0].bits, self.residents[slot.0]]);
        Stamp(versions.chain(scalars).collect())
    }
}

impl Stamp {
    pub fn with(mut self, numbers: impl IntoIterator<Item = i64>) -> Self {
        self.0.extend(numbers.into_iter().map(|number| number as u64));
        self
    }
}
