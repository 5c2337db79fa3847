//! Which fields statements use, so that no others are copied from and to a host program's arrays, or take memory.

use crate::{
    Action, Effects, FieldId, Launch, LoadTarget, Operand, Plan, ProcId, Scatter, Statement,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    #[default]
    Unused,
    Read,
    /// And maybe read.
    Written,
}

impl Plan {
    /// By field.
    pub fn uses(&self, entry: ProcId) -> Vec<Use> {
        let mut uses = vec![Use::Unused; self.fields.len()];
        self.each_use(&self.program.procs[entry.0].body, &mut |field, how| {
            uses[field.0] = uses[field.0].max(how)
        });
        uses
    }

    /// In doubt a field counts as read.
    pub fn each_use(&self, block: &[Statement], visit: &mut dyn FnMut(FieldId, Use)) {
        let (program, all) = (&self.program, (0..self.fields.len()).map(FieldId));
        program.walk_block(block, 0, &mut |statement, _| {
            let (mut read, mut written) = (Vec::new(), Vec::new());
            let mut views: Vec<_> = statement.action.views().into_iter().map(|it| it.0).collect();
            match &statement.action {
                Action::Step { step, .. } => {
                    read.extend(self.steps[step.0].launches.iter().flat_map(fields_of));
                    written.extend(self.steps[step.0].targets());
                }
                Action::Reduce { reduction, .. } => {
                    read.extend(fields_of(&self.reductions[reduction.0].launch));
                }
                Action::ReduceAlong { reduction, target, .. } => {
                    read.extend(fields_of(&self.reductions[reduction.0].launch).chain([*target]));
                }
                Action::Collect { scatter, .. } => {
                    let Scatter { places, values, .. } = program.scatters[scatter.0];
                    views.extend([places, values]);
                }
                &Action::Swap(a, b) => written.extend([a, b]),
                Action::Exchange(id) => {
                    written.extend(program.exchanges[id.0].lines.iter().map(|it| it.field))
                }
                Action::Scatter(id) => written.push(program.scatters[id.0].field),
                &Action::Load { target: LoadTarget::Field(field), .. } => written.push(field),
                Action::Checkpoint { .. } | Action::Tape(_) => read.extend(all.clone()),
                action if action.effects().contains(Effects::BUFFERS) => read.extend(all.clone()),
                _ => {}
            }
            read.extend(views.iter().flat_map(|view| fields_of(&self.views[view.0].launch)));
            read.into_iter().for_each(|field| visit(field, Use::Read));
            written.into_iter().for_each(|field| visit(field, Use::Written));
        });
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
