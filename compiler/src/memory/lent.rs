//! Decides which of a host program's arrays the kernels work on directly. The others are copied.

use stencilc_plan::{Action, FieldId, Storage, Tape};

use crate::analysis::ghosts;
use crate::ir::{LoopNest, Nests, StepNests};

/// In operations. A heavier stencil gains more from stages, which compute beyond an array, than copies cost.
const HEAVY: usize = 300;

/// By field. Such a field needs no ghost cells, and stays in one allocation.
pub fn lent_storages(
    nests: &Nests,
    steps: &[&StepNests],
    all: &[&LoopNest],
    traders: &[[FieldId; 2]],
) -> Vec<Option<Storage>> {
    let (ir, program) = (&nests.ir, &nests.ir.program);
    let hinders = |nest: &LoopNest, field: FieldId| {
        let values: Vec<_> = nest.assignments.iter().map(|it| it.value).collect();
        let is_used = nest.assigns(field) || nest.reads.iter().any(|read| read.field == field);
        let mut reads = ghosts::inferred_reads(program, nest).filter(|read| read.field == field);
        nest.accesses.iter().any(|access| access.0.field == field)
            || is_used && (nest.sweep.is_some() || ir.graph.instances(&values).len() > HEAVY)
            || reads.any(|read| ghosts::depth(program, nest, read) != [0; _])
    };
    let mut taped = Vec::new();
    program.walk(|statement, _| {
        if let Action::Tape(Tape::Begin { fields, .. }) = &statement.action {
            taped.extend(fields.iter().copied());
        }
    });
    let can_be_lent = |field: FieldId| {
        let mut buffered = steps.iter().flat_map(|step| &step.double_buffered);
        let mut swapped = traders.iter().chain(nests.swaps.iter().map(|it| &it.0));
        let declared = &program.fields[field.0];
        declared.manual_halo.is_none()
            && declared.layout.is_none()
            && !taped.contains(&field)
            && buffered.all(|it| it.field != field)
            && swapped.all(|pair| !pair.contains(&field))
            && program.scatters.iter().all(|it| it.field != field)
            && !all.iter().any(|nest| hinders(nest, field))
    };
    let mut storages = vec![None; program.fields.len()];
    for array in ir.host_arrays.iter().filter(|it| it.storage.is_some() && can_be_lent(it.field)) {
        storages[array.field.0].clone_from(&array.storage);
    }
    storages
}
