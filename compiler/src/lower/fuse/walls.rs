//! Boundary rules for a value that is computed on the spot, and so has no ghost cells.
//!
//! Invariant: a read at some distance uses the value no further away than that, on either side.

use itertools::Itertools;
use stencilc_plan::{Axis, Binary, Field, MAX_AXES, Rule, Type};

use super::compose::Component;
use crate::ir::{Graph, Input, Ir, NodeId, Offset, Op};

/// For each axis, its low and its high side.
#[derive(Clone, Copy, Default)]
pub struct Sides([[bool; 2]; MAX_AXES]);

impl Sides {
    pub fn include(&mut self, offset: Offset) {
        for (sides, distance) in self.0.iter_mut().zip(offset) {
            sides[usize::from(distance > 0)] |= distance != 0;
        }
    }

    pub fn meet_a_mirror(self, field: &Field, component: usize) -> bool {
        self.rules(field, component).any(|(_, _, rule)| rule != Rule::Constant)
    }

    /// The axis, side and rule of each that has one, in the order in which they pad.
    fn rules(self, field: &Field, component: usize) -> impl Iterator<Item = (usize, usize, Rule)> {
        let sides = field.space.axes().cartesian_product(0..2);
        sides
            .filter(move |&(axis, side)| self.0[axis][side])
            .filter_map(move |(axis, side)| Some((axis, side, field.rules(component)[axis][side]?)))
    }
}

pub struct Walls<'a> {
    graph: &'a mut Graph<Input>,
    field: &'a Field,
    axes: &'a [Axis],
    expressions: &'a [[Vec<NodeId>; 2]],
    component: usize,
    value: NodeId,
}

impl<'a> Walls<'a> {
    pub fn new(ir: &'a mut Ir, (id, component): Component, value: NodeId) -> Self {
        let Ir { program, graph, boundaries, .. } = ir;
        let field = &program.fields[id.0];
        let axes = &program.grids[field.space.grid.0].axes;
        Self { graph, field, axes, expressions: &boundaries[id.0], component, value }
    }

    /// The value, also beyond these sides, whose rules must be `constant`.
    pub fn padded(&mut self, sides: Sides) -> NodeId {
        let sides = sides
            .rules(self.field, self.component)
            .map(|(axis, side, _)| (axis, side))
            .collect_vec();
        let (expressions, component) = (self.expressions, self.component);
        let constant = |(axis, side): (usize, usize)| expressions[axis][side][component];
        let mut padded = self.value;
        for alike in sides.chunk_by(|&a, &b| constant(a) == constant(b)) {
            let mut outside = self.is_beyond(alike[0].0, alike[0].1, 0);
            for &(axis, side) in &alike[1..] {
                let beyond = self.is_beyond(axis, side, 0);
                outside = self.graph.binary(Binary::Or, outside, beyond);
            }
            padded = self.graph.select(outside, constant(alike[0]), padded);
        }
        padded
    }

    /// What a cell of the grid reads at an offset that is shorter than the grid.
    pub fn read_at(&mut self, at: Offset) -> NodeId {
        let space = self.field.space;
        let at = std::array::from_fn(|axis| if space.has(axis) { at[axis] } else { 0 });
        self.read_along(&space.axes().collect_vec(), at)
    }

    /// Later axes go first, as they pad what the earlier ones have padded.
    fn read_along(&mut self, axes: &[usize], at: Offset) -> NodeId {
        let Some((&axis, earlier)) = axes.split_last() else {
            return self.graph.shift(self.value, at);
        };
        let (distance, side) = (at[axis], usize::from(at[axis] > 0));
        let mut read = self.read_along(earlier, at);
        let Some(rule) = self.field.rules(self.component)[axis][side].filter(|_| distance != 0)
        else {
            return read;
        };
        let expression =
            self.expressions[axis][side].get(self.component).filter(|_| rule.has_value());
        let expression = expression.map(|&expression| self.graph.shift(expression, at));
        if let (Rule::Constant, Some(constant)) = (rule, expression) {
            let beyond = self.is_beyond(axis, side, distance);
            return self.graph.select(beyond, constant, read);
        }
        let outward = distance.signum();
        for depth in 1..=distance.abs() {
            // Counted inward from the cell at the wall: the reader, and the cell that it gets.
            let reader = distance.abs() - depth;
            let source = rule.mirror(0, self.axes[axis].extent).map_or(0, |sum| sum as i32 + depth);
            let mut moved = at;
            moved[axis] = outward * (reader - source);
            let mut image = self.read_along(earlier, moved);
            if let Some(doubled_wall) = expression {
                image = self.subtract(doubled_wall, image);
            }
            let here = self.compare(Binary::Equal, axis, side, outward * reader);
            read = self.graph.select(here, image, read);
        }
        read
    }

    /// Whether the cell at this distance lies beyond a side.
    fn is_beyond(&mut self, axis: usize, side: usize, distance: i32) -> NodeId {
        self.compare([Binary::Less, Binary::Greater][side], axis, side, distance)
    }

    /// Compares the coordinate at a distance with that of the cell at a wall.
    fn compare(&mut self, how: Binary, axis: usize, side: usize, distance: i32) -> NodeId {
        let wall = [0, self.axes[axis].extent - 1][side];
        let coordinate = self.graph.exact(Op::Coordinate(axis), Type::I64);
        let bound = self.graph.constant(wall - i64::from(distance));
        self.graph.binary(how, coordinate, bound)
    }

    fn subtract(&mut self, a: NodeId, b: NodeId) -> NodeId {
        let (stored, computed) = (self.field.element, self.field.element.computed());
        let [a, b] = [a, b].map(|id| self.graph.exact(Op::Cast(id), computed));
        let difference = self.graph.binary(Binary::Sub, a, b);
        self.graph.exact(Op::Cast(difference), stored)
    }
}
