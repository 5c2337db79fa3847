//! Finds where an iteration's tests for the grid's walls all come out as they do in its middle.
//!
//! Boundary rules between time steps cost about as much as a small stencil. Iterations that stay within
//! the interior run a copy of the code without them.

use stencilc_plan::{Binary, MAX_AXES, Scalar, Type, Unary};

use super::Iteration;
use crate::ir::{Graph, Instance, NodeId, Op};
use crate::kernel::{Body, Source};

/// Along a shorter axis of the cross-section, too many blocks touch a wall: its tests stay.
const LONG_AXIS: i64 = 1024;

pub struct Interior {
    /// For each node, its value there if it is a condition with only one.
    pub truth: Vec<Option<bool>>,
    /// The iteration's tests, with their values.
    pub tests: Vec<(Instance, bool)>,
    /// Along each axis that is tested, the least and greatest global coordinate of a patch.
    pub range: [Option<[i64; 2]>; MAX_AXES],
}

/// A comparison that gives `value` while the coordinate `distance` cells away is in `range`.
#[derive(Clone, Copy)]
struct Test {
    axis: usize,
    distance: i64,
    range: [i64; 2],
    value: bool,
}

impl Interior {
    pub fn of(body: &Body, iteration: &Iteration) -> Self {
        let graph = &body.graph;
        let is_long =
            |axis| axis == iteration.flow.march_axis || body.domain.extents[axis] >= LONG_AXIS;
        let test = |id| test(body, id).filter(|test| is_long(test.axis));
        let mut truth = Vec::<Option<bool>>::new();
        for (id, node) in graph.nodes() {
            let of = |id: NodeId| truth[id.index()];
            truth.push(match node.op {
                Op::Constant(value) if value.ty == Type::Bool => Some(value.bits != 0),
                Op::Shift(a, _) => of(a),
                Op::Unary(Unary::Not, a) => of(a).map(|a| !a),
                Op::Binary(Binary::And, a, b) => of(a).zip(of(b)).map(|(a, b)| a && b),
                Op::Binary(Binary::Or, a, b) => of(a).zip(of(b)).map(|(a, b)| a || b),
                _ => test(id).map(|test| test.value),
            });
        }
        let mut interior = Self { truth, tests: Vec::new(), range: [None; _] };
        for instance @ (id, at) in graph.instances_until(&iteration.load_free, |_| false) {
            let Some(Test { axis, distance, range, value }) = test(id) else { continue };
            let [lo, hi] = range.map(|end| end - distance - i64::from(at[axis]));
            let known = interior.range[axis].get_or_insert([lo, hi]);
            *known = [known[0].max(lo), known[1].min(hi)];
            interior.tests.push((instance, value));
        }
        interior
    }
}

/// The node as a test, if it compares a coordinate with a constant in an outer quarter of its axis.
fn test(body: &Body, id: NodeId) -> Option<Test> {
    let graph = &body.graph;
    let Op::Binary(op, a, b) = graph[id].op else { return None };
    let (moving, bound, flipped) = match (integer(graph, a), integer(graph, b)) {
        (None, Some(bound)) if op.is_comparison() => (a, bound, false),
        (Some(bound), None) if op.is_comparison() => (b, bound, true),
        _ => return None,
    };
    let (axis, distance, added) = coordinate(graph, moving)?;
    let (extent, threshold) = (body.domain.extents[axis], bound - added);
    let middle = extent / 2;
    let range = match threshold - middle {
        gap if gap.abs() <= extent / 4 => return None,
        ..0 => [(threshold + 1).max(0), extent - 1],
        _ => [0, (threshold - 1).min(extent - 1)],
    };
    let [left, right] = if flipped { [threshold, middle] } else { [middle, threshold] };
    Some(Test { axis, distance, range, value: op.apply(left.into(), right.into()) == true.into() })
}

/// A constant that is small enough for sums with coordinates never to wrap.
fn integer(graph: &Graph<Source>, id: NodeId) -> Option<i64> {
    match graph[id].op {
        Op::Constant(value @ Scalar { ty: Type::I32 | Type::I64, .. }) => {
            Some(value.as_i64()).filter(|value| value.unsigned_abs() < 1 << 28)
        }
        _ => None,
    }
}

/// The node as the coordinate along an axis, at a distance along that axis, plus a constant.
fn coordinate(graph: &Graph<Source>, id: NodeId) -> Option<(usize, i64, i64)> {
    let (id, at) = graph.resolve(id, [0; _]);
    let (of, added) = match graph[id].op {
        Op::Binary(Binary::Add, a, b) => (a, integer(graph, b)?),
        Op::Binary(Binary::Sub, a, b) => (a, -integer(graph, b)?),
        _ => (id, 0),
    };
    let (of, at) = graph.resolve(of, at);
    let Op::Coordinate(axis) = graph[of].op else { return None };
    Some((axis, at[axis].into(), added))
}
