//! What statements and expressions read and write.

use indexmap::IndexSet;
use rustc_hash::FxHashSet;
use stencilc_plan::{Action, FieldId, LoadTarget, Quantity, Statement};

use crate::ir::{Input, Ir, NodeId, Op};

/// The values of a field's boundary rules.
pub fn rules_of(ir: &Ir, field: FieldId) -> impl Iterator<Item = NodeId> {
    ir.boundaries[field.0].iter().flatten().flatten().copied()
}

/// The nodes that these use, within placements and rules too. Of the operands it follows those that `follows` gives.
pub fn nodes_along(
    ir: &Ir,
    roots: impl IntoIterator<Item = NodeId>,
    follows: impl Fn(NodeId) -> Vec<NodeId>,
) -> Vec<NodeId> {
    let (mut pending, mut seen, mut found) =
        (Vec::from_iter(roots), FxHashSet::default(), Vec::new());
    while let Some(id) = pending.pop() {
        if seen.insert(id) {
            found.push(id);
            pending.extend(follows(id));
            match ir.graph[id].op {
                Op::Placed(placement, _) => pending.push(ir.placements[placement.0].value),
                Op::Input(Input::Read(field, _)) => pending.extend(rules_of(ir, field)),
                _ => {}
            }
        }
    }
    found
}

pub fn nodes(ir: &Ir, roots: impl IntoIterator<Item = NodeId>) -> Vec<NodeId> {
    nodes_along(ir, roots, |id| ir.graph[id].op.operands().collect())
}

pub fn quantity(ir: &Ir, id: NodeId) -> Option<Quantity> {
    match ir.graph[id].op {
        Op::Input(Input::Read(field, _)) => Some(Quantity::Field(field)),
        Op::Input(Input::Slot(slot)) => Some(Quantity::Variable(slot)),
        _ => None,
    }
}

/// A statement's own expressions in cells.
pub fn roots_of(ir: &Ir, action: &Action) -> Vec<NodeId> {
    match *action {
        Action::Step { step, .. } => {
            ir.steps[step.0].assignments.iter().map(|it| it.value).collect()
        }
        Action::Reduce { reduction, .. } | Action::ReduceAlong { reduction, .. } => {
            vec![ir.reductions[reduction.0]]
        }
        Action::Collect { scatter, .. } => {
            let scatter = &ir.program.scatters[scatter.0];
            [&ir.views[scatter.places.0][..], &ir.views[scatter.values.0]].concat()
        }
        _ => action.views().into_iter().flat_map(|it| ir.views[it.0.0].clone()).collect(),
    }
}

pub fn fields_written(ir: &Ir, action: &Action) -> IndexSet<FieldId> {
    match *action {
        Action::Step { step, .. } => {
            ir.steps[step.0].assignments.iter().map(|it| it.field).collect()
        }
        Action::Swap(a, b) => [a, b].into(),
        Action::ReduceAlong { target, .. }
        | Action::Load { target: LoadTarget::Field(target), .. } => [target].into(),
        Action::Scatter(scatter) => [ir.program.scatters[scatter.0].field].into(),
        _ => IndexSet::new(),
    }
}

/// All that some statements read, in their blocks too.
pub fn read_in(ir: &Ir, block: &[Statement]) -> IndexSet<Quantity> {
    let (mut read, mut roots) = (IndexSet::new(), Vec::new());
    ir.program.walk_block(block, 0, &mut |Statement { action, .. }, _| {
        read.extend(action.uses().into_iter().map(Quantity::Variable));
        roots.extend(roots_of(ir, action));
    });
    read.extend(nodes(ir, roots).into_iter().filter_map(|id| quantity(ir, id)));
    read
}

/// All that they write.
pub fn written_in(ir: &Ir, block: &[Statement]) -> IndexSet<Quantity> {
    let mut written = IndexSet::new();
    ir.program.walk_block(block, 0, &mut |Statement { action, .. }, _| {
        written.extend(action.sets().iter().copied().map(Quantity::Variable));
        written.extend(fields_written(ir, action).into_iter().map(Quantity::Field));
    });
    written
}
