//! `Storage::index` as nodes, for a cell whose coordinates a kernel computes.

use stencilc_plan::{Binary, Scalar, Storage, Type};

use super::Source;
use crate::ir::{Graph, NodeId, Op};

/// `local` has the field's axes, each with a coordinate. With a rank, the result is an address.
///
/// What is constant is added last, so that neighbours share the rest.
pub fn index(
    graph: &mut Graph<Source>,
    storage: &Storage,
    component: usize,
    local: &[(usize, NodeId)],
    rank: Option<NodeId>,
) -> NodeId {
    let is_narrow = local.iter().any(|it| graph[it.1].ty == Type::I32)
        && rank.is_none()
        && storage.len < i32::MAX.into();
    let ty = if is_narrow { Type::I32 } else { Type::I64 };
    let with = |graph: &mut Graph<Source>, op, a, b| match (op, b) {
        (Binary::Add, 0) | (Binary::Mul, 1) => a,
        _ => {
            let b = graph.constant(Scalar::integer(ty, b));
            graph.binary(op, a, b)
        }
    };
    let mut fixed = storage.start + component as i64 * storage.component_stride;
    let mut terms = Vec::from_iter(rank.map(|rank| with(graph, Binary::Mul, rank, storage.len)));
    let mut local = local.to_vec();
    local.sort_by_key(|it| -storage.axes[it.0].step());
    for (axis, coordinate) in local {
        let (map, (moving, shift)) = (storage.axes[axis], without_constant(graph, coordinate));
        let moving = graph.cast(moving, ty);
        if map.tile == 1 {
            fixed += (shift + map.before) * map.tile_stride;
            terms.push(with(graph, Binary::Mul, moving, map.tile_stride));
            continue;
        }
        let stored = with(graph, Binary::Add, moving, shift + map.before);
        for (op, stride) in [(Binary::FloorDiv, map.tile_stride), (Binary::Mod, map.stride)] {
            let count = with(graph, op, stored, map.tile);
            terms.push(with(graph, Binary::Mul, count, stride));
        }
    }
    let moving = terms.into_iter().reduce(|sum, term| graph.binary(Binary::Add, sum, term));
    let moving = moving.unwrap_or_else(|| graph.constant(Scalar::zero(ty)));
    let index = with(graph, Binary::Add, moving, fixed);
    graph.cast(index, Type::I64)
}

/// A coordinate as the sum of a node and a small number.
fn without_constant(graph: &mut Graph<Source>, coordinate: NodeId) -> (NodeId, i64) {
    match graph[coordinate].op {
        Op::Binary(Binary::Add, rest, number)
            if let Op::Constant(number) = graph[number].op
                && i8::try_from(number.as_i64()).is_ok() =>
        {
            (rest, number.as_i64())
        }
        Op::Binary(Binary::Sub, global, origin) if matches!(graph[origin].op, Op::Input(_)) => {
            let (rest, number) = without_constant(graph, global);
            (graph.binary(Binary::Sub, rest, origin), number)
        }
        _ => (coordinate, 0),
    }
}
