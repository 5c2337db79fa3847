//! Finds the operations of a wave's stencil that meet subnormals, and the reads that tell when they do.

use itertools::Itertools;
use stencilc_plan::{Binary, Type, Unary};

use crate::ir::{Instance, NodeId, Offset, Op};
use crate::kernel::{Body, Size, Source, Subnormals};

/// In cells along one axis.
const WIDE_DIFFERENCE: usize = 4;

/// For a body that takes wide differences of `f32` fields, as those of waves do. A narrower one has no time to look.
pub fn subnormals(body: &Body, order: &[usize]) -> Option<Subnormals> {
    let graph = &body.graph;
    let is_read = |&(id, _): &Instance| {
        matches!(graph[id].op, Op::Input(Source::Cell { .. })) && graph[id].ty == Type::F32
    };
    let reads = body.instances(&[[0; _]]).into_iter().filter(is_read).into_group_map();
    let is_wide = |offsets: &[Offset]| {
        let cells = |axis: usize| offsets.iter().map(|at| at[axis]).unique().count();
        order.iter().any(|&axis| cells(axis) >= WIDE_DIFFERENCE)
    };
    let in_differences: usize = reads.values().filter(|it| is_wide(it)).map(Vec::len).sum();
    let (&probed, offsets) = reads.iter().max_by_key(|(id, offsets)| (offsets.len(), **id))?;
    if offsets.len().max(in_differences) <= WIDE_DIFFERENCE * order.len() {
        return None;
    }
    let centre = offsets.iter().min_by_key(|at| at.map(i32::abs).iter().sum::<i32>());
    let ends = order.iter().rev().skip(1).flat_map(|&axis| {
        [offsets.iter().min_by_key(|at| at[axis]), offsets.iter().max_by_key(|at| at[axis])]
    });
    let probes = centre.into_iter().chain(ends.flatten()).map(|&at| (probed, at)).unique();
    let sizes = sizes(body, |id| id == probed || reads.get(&id).is_some_and(|it| is_wide(it)));
    Some(Subnormals { probes: probes.collect(), sizes })
}

fn sizes(body: &Body, is_wave: impl Fn(NodeId) -> bool) -> Vec<Size> {
    let (graph, mut sizes) = (&body.graph, Vec::<Size>::new());
    for (id, node) in graph.nodes() {
        let inherited = node.op.operands().map(|it| sizes[it.index()]).max();
        let is_offset = |it| graph.as_constant(it).is_some_and(|it| it.as_f64() != 0.0);
        sizes.push(match (node.op, inherited) {
            _ if node.ty != Type::F32 => Size::Ordinary,
            _ if is_wave(id) => Size::Wave,
            (Op::Input(Source::Cell { .. }) | Op::Load(..) | Op::Cast(_), _) => Size::Unknown,
            (Op::Binary(Binary::Add | Binary::Sub, a, b), _) if is_offset(a) || is_offset(b) => {
                Size::Ordinary
            }
            (Op::Fma(_, _, c), _) if is_offset(c) => Size::Ordinary,
            (Op::Unary(Unary::Sqrt | Unary::Sign, _), _) | (_, None) => Size::Ordinary,
            (_, Some(size)) => size,
        });
    }
    // What only serves as a wave's coefficient, or as a divisor, is of ordinary size too.
    let mut counts = vec![false; sizes.len()];
    body.roots(&[[0; _]]).iter().for_each(|root| counts[root.0.index()] = true);
    for (id, node) in graph.nodes().collect_vec().into_iter().rev() {
        if !counts[id.index()] && sizes[id.index()] != Size::Wave {
            sizes[id.index()] = Size::Ordinary;
            continue;
        }
        let coefficient = match node.op {
            Op::Binary(Binary::Mul, a, b) | Op::Fma(a, b, _) => [(0, a, b), (1, b, a)]
                .into_iter()
                .find(|it| sizes[it.1.index()] < sizes[it.2.index()])
                .map(|it| it.0),
            Op::Binary(Binary::Div, ..) => Some(1),
            _ => None,
        };
        for (position, operand) in node.op.operands().enumerate() {
            counts[operand.index()] |= Some(position) != coefficient;
        }
    }
    sizes
}
