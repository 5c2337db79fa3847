//! Takes adjoints back through an expression, to the cells and scalars that it reads.
//!
//! Invariant: all adjoints are expressions on the statement's own cells, however deep in placements they are.

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{Atom, Binary, FieldId, Result, Slot, Space};

use super::Adjoint;
use super::linear::Linear;
use super::partials::{apply, factors, passes_through};
use crate::ir::{Input, NodeId, Offset, Op, Placement};

/// More are summed before they go further.
const MOST_TERMS: usize = 4;

/// What each cell of a statement contributes.
#[derive(Default)]
pub struct Pulled {
    pub slots: IndexMap<Slot, Linear>,
    /// To the cell at an offset, which may lie beyond the grid.
    pub near: IndexMap<(FieldId, usize, Offset), Linear>,
    /// To what the earlier lines have left.
    pub pending: IndexMap<(FieldId, usize), Linear>,
    /// To the cell with these coordinates, which are inside the grid unless they wrap.
    pub far: IndexMap<(FieldId, usize, Vec<Place>), Linear>,
}

/// One coordinate.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub node: NodeId,
    /// The statement's axis of the same name, if it is just that.
    pub follows: Option<usize>,
    pub is_inside: bool,
}

/// Where an expression is evaluated.
pub struct Frame<'f> {
    /// The statement's.
    pub space: Space,
    /// For each axis of the expression's grid that it varies along.
    pub places: Vec<Option<Place>>,
    /// Unless it is the statement's own: who reads it, through what, with which list of places and at which offset.
    pub outer: Option<(&'f Frame<'f>, Placement, NodeId, Offset)>,
}

impl Adjoint<'_> {
    pub(super) fn own_frame(&mut self, space: Space) -> Frame<'static> {
        // A scalar's expression has no grid.
        let axes = 0..self.to.ir.program.grids.get(space.grid.0).map_or(0, |it| it.axes.len());
        let place = |axis| Place {
            node: self.to.ir.graph.exact(Op::Coordinate(axis), stencilc_plan::Type::I64),
            follows: Some(axis),
            is_inside: true,
        };
        Frame { space, places: axes.map(place).map(Some).collect(), outer: None }
    }

    /// Each seed is an expression and its adjoint.
    pub(super) fn pull(
        &mut self,
        space: Space,
        seeds: impl IntoIterator<Item = (NodeId, NodeId)>,
    ) -> Result<Pulled> {
        let (frame, mut pulled) = (self.own_frame(space), Pulled::default());
        let seeds = seeds.into_iter().map(|(root, adjoint)| {
            let graph = &mut self.to.ir.graph;
            (root, Linear::of(graph.cast(adjoint, graph[root].ty.computed())))
        });
        let seeds = seeds.collect();
        self.pull_in(&frame, seeds, &mut pulled).map(|()| pulled)
    }

    pub(super) fn pull_in(
        &mut self,
        frame: &Frame,
        seeds: Vec<(NodeId, Linear)>,
        pulled: &mut Pulled,
    ) -> Result<()> {
        let mut adjoints = FxHashMap::<_, Linear>::default();
        let seeds = seeds.into_iter().filter(|it| self.is_active(it.0)).collect_vec();
        for (root, adjoint) in &seeds {
            adjoints.entry(self.to.ir.graph.resolve(*root, [0; _])).or_default().add(adjoint, 1.0);
        }
        for (id, at) in
            self.to.ir.graph.instances(&seeds.iter().map(|it| it.0).collect_vec()).into_iter().rev()
        {
            let Some(mut adjoint) = adjoints.remove(&(id, at)) else { continue };
            adjoint.0.retain(|_, weight| *weight != 0.0);
            if adjoint.0.is_empty() {
                continue;
            }
            self.to.spend()?;
            let node = self.to.ir.graph[id];
            match node.op {
                Op::Input(Input::Slot(slot)) => {
                    pulled.slots.entry(slot).or_default().add(&adjoint, 1.0)
                }
                Op::Input(Input::Pending(field, component)) => {
                    pulled.pending.entry((field, component)).or_default().add(&adjoint, 1.0)
                }
                Op::Input(Input::Read(field, component)) if frame.outer.is_none() => {
                    let own = self.to.field(field).space;
                    let at = std::array::from_fn(|axis| if own.has(axis) { at[axis] } else { 0 });
                    pulled.near.entry((field, component, at)).or_default().add(&adjoint, 1.0);
                }
                Op::Input(Input::Read(field, component)) => {
                    let places = self.places_of(frame, field, at);
                    self.pull_at(frame.space, (field, component), places, adjoint, true, pulled)?;
                }
                Op::Placed(placement, list) => {
                    let placement = self.to.ir.placements[placement.0].clone();
                    let value = placement.value;
                    let inner = self.frame_of(frame, placement, list, at);
                    self.pull_in(&inner, vec![(value, adjoint)], pulled)?;
                }
                _ => {
                    if adjoint.0.len() > MOST_TERMS {
                        adjoint = Linear::of(adjoint.value(&mut self.to.ir.graph));
                    }
                    let operands = node.op.operands().collect_vec();
                    let values = operands
                        .iter()
                        .chain([&id])
                        .map(|&it| self.lift(frame, it, at))
                        .collect_vec();
                    for &position in passes_through(&self.to.ir.graph, id) {
                        if self.is_active(operands[position]) {
                            let graph = &mut self.to.ir.graph;
                            let factors = factors(graph, node, position, &values);
                            let share = apply(graph, adjoint.clone(), factors);
                            adjoints
                                .entry(graph.resolve(operands[position], at))
                                .or_default()
                                .add(&share, 1.0);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// The value of a frame's node at an offset, as the statement's cells get it.
    fn lift(&mut self, frame: &Frame, id: NodeId, at: Offset) -> NodeId {
        if self.as_atom(id).is_some() {
            return id;
        }
        let value = self.to.ir.graph.shift(id, at);
        let Some((outer, placement, list, at)) = &frame.outer else {
            return self.without_pending(value);
        };
        let placed = self.to.placed(Placement { value, ..placement.clone() }, *list);
        self.lift(outer, placed, *at)
    }

    pub(super) fn as_atom(&self, id: NodeId) -> Option<Atom> {
        match self.to.ir.graph[id].op {
            Op::Constant(value) => Some(Atom::Constant(value)),
            Op::Input(Input::Slot(slot)) => Some(Atom::Slot(slot)),
            _ => None,
        }
    }

    fn frame_of<'f>(
        &mut self,
        outer: &'f Frame,
        placement: Placement,
        list: NodeId,
        at: Offset,
    ) -> Frame<'f> {
        let mut places = vec![None; self.to.ir.program.grids[placement.space.grid.0].axes.len()];
        for (&(axis, is_inside), item) in placement.placed.iter().zip(self.to.ir.graph.items(list))
        {
            places[axis] =
                Some(Place { node: self.lift(outer, item, at), follows: None, is_inside });
        }
        for &(own, its) in &placement.matched {
            places[own] = Some(self.place(outer, its, at));
        }
        Frame { space: outer.space, places, outer: Some((outer, placement, list, at)) }
    }

    fn place(&mut self, frame: &Frame, axis: usize, at: Offset) -> Place {
        let graph = &mut self.to.ir.graph;
        let place = frame.places[axis].unwrap_or_else(|| Place {
            node: graph.constant(0_i64),
            follows: None,
            is_inside: true,
        });
        match at[axis] {
            0 => place,
            shift => Place {
                node: graph.with(Binary::Add, place.node, shift.into()),
                follows: None,
                is_inside: false,
            },
        }
    }

    /// One for each of the field's axes.
    pub(super) fn places_of(&mut self, frame: &Frame, field: FieldId, at: Offset) -> Vec<Place> {
        let space = self.to.field(field).space;
        let place = |axis| {
            let place = self.place(frame, axis, at);
            let known = self.as_atom(place.node).and_then(Atom::known);
            Place {
                is_inside: known
                    .map_or(place.is_inside, |it| (0..self.to.extent(space, axis)).contains(&it)),
                ..place
            }
        };
        space.axes().map(place).collect()
    }
}
