//! Computes integers in 32 bits where their range provably fits: vector units and GPUs are several
//! times faster at that, and coordinates are 64-bit in the language.

use stencilc_plan::{Binary, Scalar, Type, Unary};

use super::Body;
use crate::ir::{Graph, NARROW, Node, NodeId, Op};

/// The least and greatest value of an `I64` node.
type Range = (i64, i64);

pub fn narrow(body: Body) -> Body {
    let offsets = body.instances(&[[0; _]]).into_iter().flat_map(|(_, offset)| offset);
    let outside =
        offsets.map(|distance| i64::from(distance).abs()).max().unwrap_or(0) + body.domain.margin;
    let mut graph = Graph::default();
    // For each node its copy, and for one that fits, its range and its `I32` twin.
    let (mut copies, mut twins) = (Vec::<NodeId>::new(), Vec::<Option<(Range, NodeId)>>::new());
    for (_, &Node { op, ty, .. }) in body.graph.nodes() {
        // Its check is an effect by now.
        if let Op::Guard { value, .. } = op {
            copies.push(copies[value.index()]);
            twins.push(twins[value.index()]);
            continue;
        }
        let range_of = |id: NodeId| twins[id.index()].map(|(range, _)| range);
        let range = match op {
            _ if ty != Type::I64 => None,
            Op::Constant(value) => Some((value.as_i64(), value.as_i64())),
            Op::Coordinate(axis) | Op::Local(axis) => {
                Some((-outside, body.domain.extents[axis] + outside))
            }
            Op::Cast(of) if matches!(body.graph[of].op, Op::Narrowed { .. }) => {
                Some((-NARROW, NARROW))
            }
            Op::Cast(of) => match body.graph[of].ty {
                Type::Bool | Type::U8 => Some((0, 255)),
                Type::I32 => Some((i32::MIN.into(), i32::MAX.into())),
                _ => None,
            },
            _ => operation_range(op, range_of),
        };
        let fits = |&(lo, hi): &Range| i32::try_from(lo).is_ok() && i32::try_from(hi).is_ok();
        let narrowed = |id: NodeId| twins[id.index()].map_or(copies[id.index()], |(_, twin)| twin);
        let twin = range.filter(fits).map(|range| match op {
            Op::Constant(value) => {
                (range, graph.constant(Scalar::integer(Type::I32, value.as_i64())))
            }
            _ => (range, graph.exact(op.map(narrowed, |input| input), Type::I32)),
        });
        let takes_twins = match op {
            Op::Binary(op, a, b) => op.is_comparison() && range_of(a).and(range_of(b)).is_some(),
            _ => matches!(op, Op::Cast(_)),
        };
        let op = match twin {
            Some((_, twin)) if !matches!(op, Op::Constant(_)) => Op::Cast(twin),
            _ if takes_twins => op.map(narrowed, |input| input),
            _ => op.map(|id| copies[id.index()], |input| input),
        };
        copies.push(graph.exact(op, ty));
        twins.push(twin);
    }
    let effects = body.effects.iter().map(|effect| effect.map(|id| copies[id.index()]));
    Body { graph, effects: effects.collect(), ..body }
}

/// The operands' ranges fit 32 bits, so nothing here overflows.
fn operation_range<I>(op: Op<I>, range_of: impl Fn(NodeId) -> Option<Range>) -> Option<Range> {
    let hull = |a: Range, b: Range| (a.0.min(b.0), a.1.max(b.1));
    Some(match op {
        Op::Shift(of, _) => range_of(of)?,
        Op::Select(_, a, b) => hull(range_of(a)?, range_of(b)?),
        Op::InRange { index, len, .. } => range_of(index).and(Some((0, len)))?,
        Op::Near(Binary::Mod, of, extent) if extent < i64::from(i32::MAX / 2) => {
            range_of(of).and(Some((0, extent)))?
        }
        Op::Unary(Unary::Neg | Unary::Abs | Unary::Sign, of) => {
            let (lo, hi) = range_of(of)?;
            hull(hull((lo, hi), (-hi, -lo)), (-1, 1))
        }
        Op::Binary(op, a, b) => {
            let (a, b) = (range_of(a)?, range_of(b)?);
            match op {
                Binary::Add => (a.0 + b.0, a.1 + b.1),
                Binary::Sub => (a.0 - b.1, a.1 - b.0),
                Binary::Mul => {
                    let corners = [a.0 * b.0, a.0 * b.1, a.1 * b.0, a.1 * b.1];
                    corners.map(|corner| (corner, corner)).into_iter().reduce(hull)?
                }
                Binary::Min | Binary::Max => hull(a, b),
                Binary::Mod if b.0 > 0 => (0, b.1),
                Binary::FloorDiv if b.0 > 0 => hull(a, (-1, 0)),
                _ => return None,
            }
        }
        _ => return None,
    })
}
