//! Boundary rules as arithmetic on coordinates.

use std::hash::Hash;

use stencilc_plan::{Axis, Binary, Rule};

use super::{Graph, NodeId, Op};

/// A cell that may lie outside the grid, on its way to the cell that it derives from. Later axes
/// must be folded first, as they pad what the earlier ones have padded.
pub struct Outside {
    /// By the grid's axes.
    pub coordinates: Vec<NodeId>,
    /// The outermost first.
    pub crossings: Vec<Crossing>,
}

#[derive(Clone)]
pub struct Crossing {
    pub happens: NodeId,
    pub axis: usize,
    pub side: usize,
    /// Where the cell was until then.
    pub coordinates: Vec<NodeId>,
}

impl Outside {
    pub fn new(coordinates: Vec<NodeId>) -> Self {
        Self { coordinates, crossings: Vec::new() }
    }

    /// Takes the cell back across one of these sides, if it lies beyond one. A side that does not
    /// mirror stops it at the wall.
    pub fn fold<I: Copy + Eq + Hash>(
        &mut self,
        graph: &mut Graph<I>,
        (axis, along): (usize, &Axis),
        rules: [Option<Rule>; 2],
        sides: [bool; 2],
    ) {
        let (before, at) = (self.coordinates.clone(), self.coordinates[axis]);
        let walls = [(0, Binary::Less, 0), (1, Binary::Greater, along.extent - 1)];
        for (side, beyond, wall) in walls.into_iter().filter(|wall| sides[wall.0]) {
            let wall = graph.constant(wall);
            let happens = graph.binary(beyond, at, wall);
            let image = rules[side].and_then(|rule| rule.mirror(side, along.extent));
            let image = image.map_or(wall, |sum| {
                let sum = graph.constant(sum);
                graph.binary(Binary::Sub, sum, at)
            });
            self.coordinates[axis] = graph.select(happens, image, self.coordinates[axis]);
            self.crossings.push(Crossing { happens, axis, side, coordinates: before.clone() });
        }
    }
}

impl Crossing {
    /// The cell's value before this crossing, from its rule's value and the cell's after it.
    pub fn undo<I: Copy + Eq + Hash>(
        &self,
        graph: &mut Graph<I>,
        rule: Rule,
        mut given: NodeId,
        after: NodeId,
    ) -> NodeId {
        if rule.is_odd() {
            let element = graph[after].ty;
            let [twice, mirrored] =
                [given, after].map(|id| graph.exact(Op::Cast(id), element.computed()));
            let difference = graph.binary(Binary::Sub, twice, mirrored);
            given = graph.exact(Op::Cast(difference), element);
        }
        graph.select(self.happens, given, after)
    }
}
