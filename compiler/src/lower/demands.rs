//! What a program's steps and queries ask of memory: address maps and spare allocations.

use itertools::Itertools;
use stencilc_plan::{FieldId, Program, Result, Storage, StorageId};

use super::passes::{Pass, Passes};
use super::{ghosts, storage};
use crate::Target;

/// The lists are indexed by the ids of the program.
pub struct Demands<'a> {
    pub steps: &'a [Passes],
    pub reductions: &'a [Pass],
    pub views: &'a [Pass],
    /// The fields that swap by trading allocations.
    pub traders: &'a [[FieldId; 2]],
    pub target: Target,
}

/// A device's memory, as in a plan.
pub struct Memory {
    pub target: Target,
    pub storages: Vec<Storage>,
    pub storage_of: Vec<StorageId>,
    pub spares: Vec<usize>,
}

impl Demands<'_> {
    pub fn check_laps(&self, program: &Program) -> Result<()> {
        let steps = self.steps.iter().flat_map(|step| &step.passes);
        let passes = steps.chain(self.reductions).chain(self.views);
        let mut needs = passes.flat_map(|pass| ghosts::needs(program, pass));
        needs.try_for_each(|need| ghosts::check_laps(program, &need))
    }

    /// Memory that also serves these fused steps.
    pub fn lay_out(&self, program: &Program, fused: &[&Passes]) -> Result<Memory> {
        let steps = || self.steps.iter().chain(fused.iter().copied());
        let passes = steps().flat_map(|step| &step.passes).chain(self.reductions).chain(self.views);
        let staged = steps().flat_map(|step| &step.staged);
        let inherited =
            staged.flat_map(|staged| staged.heirs.iter().map(|&heir| [staged.field, heir]));
        let traders = self.traders.iter().copied().chain(inherited).collect_vec();
        let (storages, storage_of) =
            storage::lay_out(program, &passes.collect_vec(), &traders, self.target)?;
        let needed = |step: &Passes, storage| {
            let fresh = step.staged.iter().filter(|staged| !staged.reuses_last_heir);
            fresh.filter(|staged| storage_of[staged.field.0] == StorageId(storage)).count()
        };
        let spares = (0..storages.len())
            .map(|storage| steps().map(|step| needed(step, storage)).max().unwrap_or(0))
            .collect();
        Ok(Memory { target: self.target, storages, storage_of, spares })
    }
}

impl Memory {
    pub fn bytes(&self) -> f64 {
        let bytes = |storage: &Storage| storage.len as f64 * storage.element.bytes() as f64;
        let fields = self.storage_of.iter().map(|id| bytes(&self.storages[id.0]));
        let spares = self.storages.iter().zip(&self.spares).map(|(at, &n)| bytes(at) * n as f64);
        fields.chain(spares).sum()
    }
}
