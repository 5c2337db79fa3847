//! The lines of a sweep, which share one kernel and read their targets as these change.

use rustc_hash::FxHashMap;
use stencilc_plan::{Atom, Binary, FieldId, Result, Selection, Type, Word};

use super::BodyBuilder;
use crate::ir::{Input, Instance, LoopNest, Node, NodeId, Offset, Op};
use crate::kernel::boundary::GhostCell;

impl BodyBuilder<'_> {
    /// Copies with every shift pushed down, so that each read of a target knows its distance.
    pub(super) fn copy_for_sweep(&mut self, nest: &LoopNest, root: NodeId) -> Result<NodeId> {
        let (source, fields) = (&self.ir.graph, &self.ir.program.fields);
        let axis = nest.sweep.map_or(0, |sweep| sweep.axis);
        let mut copies = FxHashMap::<Instance, NodeId>::default();
        for (id, at) in source.instances(&[root]) {
            let Node { op, ty, .. } = source[id];
            let copy = match op {
                Op::Input(Input::Read(field, component))
                    if at[axis] != 0
                        && nest.assigns(field)
                        && fields[field.0].manual_halo.is_none() =>
                {
                    self.read_in_column(field, component, axis, at)?
                }
                Op::Input(Input::Read(..)) | Op::Coordinate(_) | Op::Local(_) => {
                    let leaf = self.add(op, ty);
                    self.graph.shift(leaf, at)
                }
                Op::Random(seed) => {
                    let seed = copies[&source.resolve(seed, at)];
                    let seed = self.graph.shift(seed, at.map(|distance| -distance));
                    let random = self.add(Op::Random(seed), ty);
                    self.graph.shift(random, at)
                }
                _ => self
                    .add(op.map(|operand| copies[&source.resolve(operand, at)], |input| input), ty),
            };
            copies.insert((id, at), copy);
        }
        Ok(copies[&source.resolve(root, [0; _])])
    }

    /// Ghost cells would be stale in the middle of a sweep, so the rules are applied on the spot.
    /// Only those that derive from another rank's block stay right throughout this rank's turn.
    fn read_in_column(
        &mut self,
        field: FieldId,
        component: usize,
        axis: usize,
        at: Offset,
    ) -> Result<NodeId> {
        let (ty, read) = (self.ir.program.fields[field.0].element, Input::Read(field, component));
        let mut ghost = GhostCell::new(self.ir, (field, component), &mut self.graph, at);
        ghost.fold(&mut self.graph, axis, i64::from(at[axis]).abs())?;
        let global = ghost.outside.coordinates[axis];
        if self.ir.program.grid_of(field).axes[axis].blocks == 1 {
            let inside = self.add(Op::Element(read, global), ty);
            return Ok(ghost.value(&mut self.graph, inside));
        }
        let words =
            [Word::Origin, Word::Extent].map(|word| Input::Word(word(self.space.grid, axis)));
        let [origin, extent] = words.map(|word| self.add(Op::Input(word), Type::I64));
        let (local, last) = (
            self.graph.binary(Binary::Sub, global, origin),
            self.graph.with(Binary::Sub, extent, 1),
        );
        let raised = self.graph.with(Binary::Max, local, 0);
        let nearest = self.graph.binary(Binary::Min, raised, last);
        let (inside, cell) =
            (self.add(Op::Element(read, nearest), ty), self.add(Op::Input(read), ty));
        let (own, other) = (ghost.value(&mut self.graph, inside), self.graph.shift(cell, at));
        let is_own = self.graph.binary(Binary::Equal, local, nearest);
        Ok(self.graph.select(is_own, own, other))
    }

    pub(super) fn is_selected(&mut self, selection: &Selection) -> NodeId {
        let whole = self.space.whole(&self.ir.program.grids);
        let mut selected = self.graph.constant(true);
        for axis in self.space.axes() {
            let range = selection.ranges[axis];
            let sides =
                [(range.lo, 0, Binary::GreaterEqual), (range.hi, whole.hi[axis], Binary::Less)];
            for (bound, wall, inside) in sides {
                let bound = match bound {
                    Atom::Constant(value) if value.as_i64() == wall => continue,
                    Atom::Constant(value) => self.graph.constant(value),
                    Atom::Slot(slot) => self.add(Op::Input(Input::Slot(slot)), Type::I64),
                };
                let coordinate = self.graph.exact(Op::Coordinate(axis), Type::I64);
                let inside = self.graph.binary(inside, coordinate, bound);
                selected = self.graph.binary(Binary::And, selected, inside);
            }
        }
        selected
    }
}
