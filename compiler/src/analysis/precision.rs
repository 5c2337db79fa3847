//! Which fields hold values that have passed through a narrow real type, and so are only as precise as that.

use stencilc_plan::{Action, Type};

use crate::ir::{Input, Ir, NodeId, Op};

/// By field.
pub fn rounded_to(ir: &Ir, narrow: Type) -> Vec<bool> {
    let program = &ir.program;
    let mut fields = Vec::from_iter(program.fields.iter().map(|field| field.element == narrow));
    let mut slots = Vec::from_iter(program.slots.iter().map(|&ty| ty == Some(narrow)));
    loop {
        let (before, mut nodes) = ((fields.clone(), slots.clone()), Vec::<bool>::new());
        for (_, node) in ir.graph.nodes() {
            let inherits = match node.op {
                Op::Input(Input::Read(field, _)) => fields[field.0],
                Op::Input(Input::Slot(slot)) => slots[slot.0],
                Op::Placed(placement, _) => nodes[ir.placements[placement.0].value.index()],
                _ => false,
            };
            nodes.push(
                inherits || node.ty == narrow || node.op.operands().any(|it| nodes[it.index()]),
            );
        }
        let any = |values: &[NodeId]| values.iter().any(|it| nodes[it.index()]);
        program.walk(|statement, _| match statement.action {
            Action::Step { step, .. } => ir.steps[step.0]
                .assignments
                .iter()
                .for_each(|line| fields[line.field.0] |= any(&[line.value])),
            Action::ReduceAlong { target, reduction, .. } => {
                fields[target.0] |= any(&[ir.reductions[reduction.0]])
            }
            Action::Reduce { target, reduction, .. } => {
                slots[target.0] |= any(&[ir.reductions[reduction.0]])
            }
            Action::Probe { ref targets, view, .. } => {
                targets.iter().for_each(|it| slots[it.0] |= any(&ir.views[view.0]))
            }
            Action::Scatter(id) => {
                fields[program.scatters[id.0].field.0] |=
                    any(&ir.views[program.scatters[id.0].values.0])
            }
            Action::Swap(a, b) => [fields[a.0], fields[b.0]] = [fields[a.0] || fields[b.0]; 2],
            Action::Set(slot, _) => {
                slots[slot.0] |= statement.action.uses().iter().any(|it| slots[it.0])
            }
            _ => {}
        });
        if (&fields, &slots) == (&before.0, &before.1) {
            return fields;
        }
    }
}
