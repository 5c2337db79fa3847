//! Gives a `~` at a whole place its slope. There its two corners are one cell, so on the way back they
//! are that cell and the next, or the one before where there is no next.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{Action, Atom, Binary, Compute, Fault, Scalar, Slot, Statement, Unary};

use super::Adjoint;
use super::linear::real;
use crate::analysis::places::readable;
use crate::ir::{Input, Ir, NodeId, Op};

#[derive(Default)]
pub struct Corners {
    /// By place, the greatest coordinate that its uses allow, where there is one.
    last: FxHashMap<NodeId, i64>,
    /// The scalars that stand for others on the way back.
    slots: FxHashMap<Slot, Slot>,
}

/// The scalars that one statement sets, and no other.
type Definitions = FxHashMap<Slot, Compute>;

impl Adjoint<'_> {
    /// Adds to a call the statements that compute such corners of scalars.
    pub(super) fn widen_corners(&mut self, call: &mut Vec<Statement>) {
        let (program, mut sets, mut required) = (&self.to.ir.program, Vec::new(), Vec::new());
        program.walk_block(call, 0, &mut |Statement { action, .. }, _| {
            sets.extend(action.sets().iter().map(|&slot| (slot, action)));
            required.extend(if let Action::Require { condition, .. } = action {
                condition.slot()
            } else {
                None
            });
        });
        let once =
            sets.into_iter().into_group_map().into_iter().filter_map(|(slot, all)| match all[..] {
                [Action::Set(_, compute)] if program.variables.iter().all(|it| it.slot != slot) => {
                    Some((slot, compute.clone()))
                }
                _ => None,
            });
        let definitions: Definitions = once.collect();
        // Nothing else has to be finite.
        let places = required.iter().filter_map(|slot| match definitions.get(slot)? {
            Compute::Unary(Unary::IsFinite, place) => {
                place.slot().filter(|it| self.slots.contains_key(it))
            }
            _ => None,
        });
        let places = places.collect();
        for (coordinate, last) in limits(self.to.ir) {
            if let Some(place) = self.place_of(coordinate, &definitions) {
                self.corners.last.entry(place).and_modify(|it| *it = last.min(*it)).or_insert(last);
            }
        }
        self.widen_scalars(call, &places, &definitions);
    }

    /// The place whose `ceil` a coordinate is.
    fn place_of(&mut self, coordinate: NodeId, definitions: &Definitions) -> Option<NodeId> {
        let inner = match self.to.ir.graph[coordinate].op {
            Op::Unary(Unary::Ceil, place) => return Some(place),
            Op::Cast(inner) => inner,
            Op::Input(Input::Slot(slot)) => match *definitions.get(&slot)? {
                Compute::Unary(Unary::Ceil, place) => return Some(self.to.node(place)),
                Compute::Cast(inner) => self.to.node(inner),
                _ => return None,
            },
            _ => return None,
        };
        self.place_of(inner, definitions)
    }

    fn widen_scalars(
        &mut self,
        block: &mut Vec<Statement>,
        places: &FxHashSet<Slot>,
        definitions: &Definitions,
    ) {
        for mut statement in std::mem::take(block) {
            statement
                .action
                .blocks_mut()
                .for_each(|inner| self.widen_scalars(inner, places, definitions));
            let Statement { span, action: Action::Set(slot, mut compute) } =
                block.push_mut(statement).clone()
            else {
                continue;
            };
            self.to.span = span;
            let outer = std::mem::replace(&mut self.to.block, std::mem::take(block));
            let changed = match compute {
                _ if !definitions.contains_key(&slot) => None,
                Compute::Unary(op @ (Unary::Floor | Unary::Ceil), place)
                    if place.slot().is_some_and(|it| places.contains(&it)) =>
                {
                    let place = self.to.node(place);
                    let last = self.corners.last.get(&place).copied();
                    corner(&mut self.to.ir.graph, op, place, last).map(|it| self.to.atom(it))
                }
                _ => self
                    .substitute(&mut compute)
                    .then(|| self.to.computed(self.to.type_of(slot), compute)),
            };
            *block = std::mem::replace(&mut self.to.block, outer);
            if let Some(Atom::Slot(other)) = changed {
                self.corners.slots.insert(slot, other);
                if self.slots.contains_key(&slot) {
                    self.activate(other);
                }
            }
        }
    }

    /// Whether it has changed anything.
    fn substitute(&self, compute: &mut Compute) -> bool {
        let atoms = match compute {
            Compute::Cast(a) | Compute::Unary(_, a) => vec![a],
            Compute::Binary(_, a, b) => vec![a, b],
            Compute::Fma(a, b, c) => vec![a, b, c],
            _ => Vec::new(),
        };
        let others = atoms
            .into_iter()
            .filter_map(|atom| Some((*self.corners.slots.get(&atom.slot()?)?, atom)));
        others.map(|(other, atom)| *atom = Atom::Slot(other)).count() > 0
    }

    pub(super) fn with_wide_corners(&mut self, values: Vec<NodeId>) -> Vec<NodeId> {
        let is_place = |op: Op<Input>| matches!(op, Op::Guard { check, .. } if matches!(check.fault, Fault::NotFinite(_)));
        let places = super::reach::nodes(self.to.ir, values.iter().copied())
            .into_iter()
            .filter(|&it| is_place(self.to.ir.graph[it].op));
        let places =
            places.collect_vec().into_iter().filter(|&it| self.is_active(it)).collect_vec();
        if places.is_empty() && self.corners.slots.is_empty() {
            return values;
        }
        // A place may hold another, so it is known by its check.
        let check_of = |graph: &crate::ir::Graph<Input>, place: NodeId| {
            if let Op::Guard { check, .. } = graph[place].op { Some(check) } else { None }
        };
        let Corners { last, slots } = &self.corners;
        let limits = places
            .iter()
            .map(|it| (check_of(&self.to.ir.graph, *it), last.get(it).copied()))
            .collect_vec();
        self.to.rewrite(&values, &mut |to, node| match node.op {
            Op::Input(Input::Slot(slot)) => slots.get(&slot).map(|&it| to.node(Atom::Slot(it))),
            Op::Unary(op @ (Unary::Floor | Unary::Ceil), place) => {
                let own = limits
                    .iter()
                    .filter(|it| it.0 == check_of(&to.ir.graph, place))
                    .map(|it| it.1.unwrap_or(i64::MAX))
                    .min()?;
                corner(&mut to.ir.graph, op, place, Some(own))
            }
            _ => None,
        })
    }
}

/// What stands for the `floor` or the `ceil` of a place. An axis of one cell has no slope.
fn corner(
    graph: &mut crate::ir::Graph<Input>,
    op: Unary,
    place: NodeId,
    last: Option<i64>,
) -> Option<NodeId> {
    let (ty, last) = (graph[place].ty, last.filter(|&it| it < i64::MAX / 2));
    let mut low = graph.exact(Op::Unary(Unary::Floor, place), ty);
    if let Some(last) = last {
        let before = graph.constant(Scalar::from(Some(last - 1).filter(|&it| it >= 0)?).cast(ty));
        low = graph.binary(Binary::Min, low, before);
    }
    let one = real(graph, ty, 1.0);
    Some(if op == Unary::Floor { low } else { graph.binary(Binary::Add, low, one) })
}

/// Each coordinate of a placement or a scatter, with the greatest that it may be.
fn limits(ir: &Ir) -> Vec<(NodeId, i64)> {
    let mut all = Vec::new();
    for (_, node) in ir.graph.nodes() {
        let Op::Placed(id, list) = node.op else { continue };
        let placement = &ir.placements[id.0];
        all.extend(
            ir.graph
                .items(list)
                .into_iter()
                .zip(&placement.placed)
                .map(|(item, it)| (item, last_readable(ir, placement.value, it.0))),
        );
    }
    for scatter in &ir.program.scatters {
        let axes = ir.program.fields[scatter.field.0]
            .space
            .axes()
            .map(|axis| &ir.program.grid_of(scatter.field).axes[axis]);
        let lasts = axes.map(|axis| if axis.periodic { i64::MAX } else { axis.extent - 1 });
        all.extend(ir.views[scatter.places.0].iter().copied().zip(lasts.cycle()));
    }
    all
}

fn last_readable(ir: &Ir, value: NodeId, axis: usize) -> i64 {
    let lasts = ir.graph.instances(&[value]).into_iter().filter_map(|(id, at)| {
        let last = match ir.graph[id].op {
            Op::Input(Input::Read(field, component)) => {
                let (own, along) =
                    (&ir.program.fields[field.0], &ir.program.grid_of(field).axes[axis]);
                (own.space.has(axis) && !along.periodic)
                    .then(|| readable(own.rules(component)[axis], along.extent)[1])?
            }
            Op::Placed(id, _) => {
                let inner = &ir.placements[id.0];
                last_readable(ir, inner.value, inner.matched.iter().find(|it| it.1 == axis)?.0)
            }
            _ => return None,
        };
        Some(last.saturating_sub(at[axis].into()))
    });
    lasts.min().unwrap_or(i64::MAX)
}
