//! Finds the steps and scatters that touch so few cells of a field that its tiles can serve them.

use itertools::Itertools;
use stencilc_plan::{Array, FieldId, Launch, Operand, Program, Result, Samples, Space};

use super::Lowering;
use crate::analysis::places::sources;
use crate::ir::{Input, Op, StepNests};
use crate::kernel::KernelBody;
use crate::kernel::body::BodyBuilder;
use crate::kernel::components::rebase;

/// Values wait for a whole time block, so they may be one in this many of a field's cells.
const SPARSE: i64 = 128;
/// So many never matter.
const FEW_VALUES: i64 = 4096;

pub fn are_few(program: &Program, values: i64, among: Space) -> bool {
    values <= (among.whole(&program.grids).cells() / SPARSE).max(FEW_VALUES)
}

pub fn is_sparse(program: &Program, values: i64, field: FieldId) -> bool {
    let field = &program.fields[field.0];
    field.manual_halo.is_none() && are_few(program, values, field.space)
}

impl Lowering<'_> {
    pub(super) fn samples(
        &mut self,
        step: &StepNests,
        launches: &[Launch],
        repeated: bool,
    ) -> Result<Option<Samples>> {
        let (ir, program) = (self.ir, &self.ir.program);
        let ([nest], [launch], Some(_), true) = (&step.nests[..], launches, self.host, repeated)
        else {
            return Ok(None);
        };
        let space_of = |field: FieldId| program.fields[field.0].space;
        let accessed = || launch.accesses.iter().map(|access| access.field).unique();
        let Some(largest) = accessed().max_by_key(|&it| space_of(it).whole(&program.grids).cells())
        else {
            return Ok(None);
        };
        let space = space_of(largest);
        let operations = ir.graph.operations(nest.assignments.iter().map(|line| line.value));
        let loads = operations.iter().filter_map(|op| match *op {
            Op::Load(Input::Memory(field), index, _) => Some((field, index, true)),
            Op::Load(Input::Window(window), index, _) => {
                Some((ir.windows[window.0].field, index, false))
            }
            _ => None,
        });
        let loads = loads.collect_vec();
        let deciding = operations.iter().filter_map(|op| match *op {
            Op::Load(_, index, _) | Op::InRange { index, .. } => Some(index),
            Op::Guard { holds, .. } => Some(holds),
            _ => None,
        });
        let Some(mut sources) = sources(ir, deciding) else { return Ok(None) };
        for more in
            launch.checked.iter().chain(launch.windows().map(|id| &ir.windows[id.0].sources))
        {
            sources.fields.extend(&more.fields);
            sources.slots.extend(&more.slots);
            sources.axes |= more.axes;
        }
        let is_steady = |operand: &Operand| match *operand {
            Operand::Current(field) | Operand::Memory(field) => {
                program.fields[field.0].manual_halo.is_none()
            }
            _ => !matches!(operand, Operand::Array(Array::Buffer(_) | Array::Storage(_))),
        };
        let values = nest.domain(program).typical().cells().saturating_mul(loads.len() as i64);
        let (fields, indices): (Vec<_>, Vec<_>) = loads
            .iter()
            .filter(|it| it.2 && space_of(it.0) == space)
            .map(|it| (it.0, it.1))
            .unzip();
        let is_nested = !ir.accesses(&indices).is_empty();
        let can_wait = space.grid != nest.space.grid
            && is_sparse(program, values, largest)
            && step.double_buffered.is_empty()
            && nest.sweep.is_none()
            && launch.needs.is_empty()
            && launch.placed_needs.is_empty()
            && (launch.checks.is_empty() || launch.checked.is_some())
            && launch.operands.iter().all(is_steady)
            && sources.fields.iter().all(|&field| space_of(field) != space);
        if !can_wait || is_nested {
            return Ok(None);
        }
        let mut view = None;
        if !indices.is_empty() {
            let builder = BodyBuilder::new(ir, self.memory.maps(), &[], nest.space).unchecked();
            let built = rebase(builder.view(nest, &indices)?, &self.memory.storages);
            let launch = self.launch("indices", nest, built, false);
            self.table.postpone(launch.kernel);
            view = Some((launch, fields));
        }
        let mover = |field: FieldId| {
            (
                field,
                self.table.add("move", KernelBody::Move(program.fields[field.0].element), false),
            )
        };
        let fields = accessed().filter(|&field| space_of(field) == space).map(mover).collect();
        Ok(Some(Samples { space, fields, sources, indices: view }))
    }
}
