//! Which fields an entry point uses, so that no others are copied from and to a host program's arrays.

use crate::{Action, Effects, FieldId, Launch, LoadTarget, Operand, Plan, ProcId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    #[default]
    Unused,
    Read,
    /// And maybe read.
    Written,
}

impl Plan {
    /// By field. In doubt a field counts as read.
    pub fn uses(&self, entry: ProcId) -> Vec<Use> {
        let (program, mut uses) = (&self.program, vec![Use::Unused; self.fields.len()]);
        program.walk_block(&program.procs[entry.0].body, 0, &mut |statement, _| {
            let (mut read, mut written) = (Vec::new(), Vec::new());
            match &statement.action {
                Action::Step { step, .. } => {
                    read.extend(self.steps[step.0].launches.iter().flat_map(fields_of));
                    written.extend(self.steps[step.0].targets());
                }
                Action::Reduce { reduction, .. } | Action::ReduceAlong { reduction, .. } => {
                    read.extend(fields_of(&self.reductions[reduction.0].launch));
                }
                &Action::Swap(a, b) => written.extend([a, b]),
                Action::Exchange(id) => {
                    written.extend(program.exchanges[id.0].lines.iter().map(|it| it.field))
                }
                Action::Scatter(id) => written.push(program.scatters[id.0].field),
                &Action::Load { target: LoadTarget::Field(field), .. } => written.push(field),
                action if action.effects().intersects(Effects::WAITS | Effects::BUFFERS) => {
                    read.extend((0..self.fields.len()).map(FieldId));
                }
                _ => {}
            }
            read.into_iter().for_each(|field| uses[field.0] = uses[field.0].max(Use::Read));
            written.into_iter().for_each(|field| uses[field.0] = Use::Written);
        });
        uses
    }
}

fn fields_of(launch: &Launch) -> impl Iterator<Item = FieldId> {
    let operands = launch.operands.iter().filter_map(|operand| match *operand {
        Operand::Current(field)
        | Operand::Next(field)
        | Operand::Memory(field)
        | Operand::Array(crate::Array::Storage(field)) => Some(field),
        _ => None,
    });
    operands.chain(launch.accesses.iter().map(|access| access.field))
}
