//! Finds the fields and slots that both depend on a gradient's inputs and reach its result.
//!
//! Invariant: the order of the statements plays no part, so some may have an adjoint that stays 0.

use indexmap::IndexSet;
use itertools::Itertools;
use stencilc_plan::{Action, Atom, Binary, Compute, Quantity, Slot, Statement, Unary};

use super::Adjoint;
use super::partials::passes_through;
use super::reach::{nodes_along, quantity, rules_of};
use crate::ir::{Input, Ir, NodeId, Op};

pub fn find(
    ir: &Ir,
    call: &[Statement],
    inputs: impl Iterator<Item = Quantity>,
    result: Slot,
) -> IndexSet<Quantity> {
    use Quantity::{Field, Variable};
    let (program, mut edges) = (&ir.program, Vec::new());
    let sources = |roots: &[NodeId]| {
        let nodes = nodes_along(ir, roots.iter().copied(), |id| differentiated(ir, id).collect());
        nodes.into_iter().filter_map(|id| quantity(ir, id)).collect_vec()
    };
    let mut flow =
        |from: Vec<Quantity>, to: Quantity| edges.extend(from.into_iter().map(|from| (from, to)));
    program.walk_block(call, 0, &mut |Statement { action, .. }, _| match *action {
        Action::Set(
            _,
            Compute::Unary(Unary::Sign | Unary::Floor | Unary::Ceil | Unary::Round, _)
            | Compute::Binary(Binary::FloorDiv, ..),
        ) => {}
        Action::Set(slot, _) => {
            flow(action.uses().into_iter().map(Variable).collect(), Variable(slot))
        }
        Action::Step { step, .. } => {
            for (field, values) in
                ir.steps[step.0].assignments.iter().map(|it| (it.field, it.value)).into_group_map()
            {
                flow(sources(&values), Field(field));
            }
        }
        Action::Swap(a, b) => {
            [(a, b), (b, a)].into_iter().for_each(|(from, to)| flow(vec![Field(from)], Field(to)))
        }
        Action::Reduce { target, reduction, .. } => {
            flow(sources(&[ir.reductions[reduction.0]]), Variable(target))
        }
        Action::ReduceAlong { target, reduction, .. } => {
            flow(sources(&[ir.reductions[reduction.0]]), Field(target))
        }
        Action::Scatter(id) => flow(
            sources(&ir.views[program.scatters[id.0].values.0]),
            Field(program.scatters[id.0].field),
        ),
        Action::Probe { ref targets, view, .. } => {
            targets
                .iter()
                .zip(&ir.views[view.0])
                .for_each(|(&slot, &value)| flow(sources(&[value]), Variable(slot)));
        }
        _ => {}
    });
    let is_real = |quantity: Quantity| match quantity {
        Field(field) => program.fields[field.0].element.is_real(),
        Variable(slot) => program.slots[slot.0].is_some_and(|ty| ty.is_real()),
    };
    edges.retain(|&(from, to)| is_real(from) && is_real(to));
    let varied = closure(inputs.collect(), edges.iter().copied());
    let useful = closure([Variable(result)].into(), edges.iter().map(|&(from, to)| (to, from)));
    varied.intersection(&useful).copied().sorted().collect()
}

fn closure(
    mut found: IndexSet<Quantity>,
    edges: impl Iterator<Item = (Quantity, Quantity)>,
) -> IndexSet<Quantity> {
    let (edges, mut next) = (edges.into_group_map(), 0);
    while let Some(from) = found.get_index(next) {
        found.extend(edges.get(from).cloned().unwrap_or_default());
        next += 1;
    }
    found
}

fn differentiated(ir: &Ir, id: NodeId) -> impl Iterator<Item = NodeId> + use<> {
    let positions = passes_through(&ir.graph, id);
    ir.graph[id].op.operands().enumerate().filter(|it| positions.contains(&it.0)).map(|it| it.1)
}

impl Adjoint<'_> {
    pub(super) fn is_active(&mut self, id: NodeId) -> bool {
        if let Some(&known) = self.active.get(&id) {
            return known;
        }
        let is_active = match self.to.ir.graph[id].op {
            Op::Input(Input::Slot(slot)) => self.slots.contains_key(&slot),
            Op::Input(Input::Pending(field, _)) => self.fields.contains_key(&field),
            Op::Input(Input::Read(field, _)) => {
                self.fields.contains_key(&field) || self.has_active_rule(field)
            }
            Op::Placed(placement, _) => self.is_active(self.to.ir.placements[placement.0].value),
            _ => differentiated(self.to.ir, id).any(|operand| self.is_active(operand)),
        };
        self.active.insert(id, is_active);
        is_active
    }

    pub(super) fn has_active_rule(&self, field: stencilc_plan::FieldId) -> bool {
        let ir = &*self.to.ir;
        let nodes = nodes_along(ir, rules_of(ir, field), |id| differentiated(ir, id).collect());
        nodes.into_iter().filter_map(|id| quantity(ir, id)).any(|it| match it {
            Quantity::Field(field) => self.fields.contains_key(&field),
            Quantity::Variable(slot) => self.slots.contains_key(&slot),
        })
    }

    pub(super) fn adjoint_of(&self, atom: Atom) -> Option<Slot> {
        self.slots.get(&atom.slot()?).copied()
    }
}
