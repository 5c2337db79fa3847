//! Loads at places such as `x - u*dt`, whose indices mostly rise by 1 from lane to lane.
//!
//! A round takes the first lane that is not yet served, loads whole vectors from where its indices
//! point, and serves all lanes that this suits. In a smooth flow one or two rounds serve all.

use inkwell::IntPredicate::{EQ, NE};
use inkwell::values::InstructionOpcode::{Add, And, Sub, Xor};
use itertools::Itertools;
use rustc_hash::FxHashSet;
use stencilc_plan::{Binary, Type, Unary};

use super::cells::{Cells, Frame};
use super::code::Value;
use super::loads::{FLAT, Slope};
use super::prefetch::ask_for;
use crate::ir::{Graph, NodeId, Offset, Op};
use crate::kernel::Source;

/// The corners of a cube. The values of more loads would not stay in registers.
const MOST_TOGETHER: usize = 8;
/// Further on, the places would have drifted to other planes.
const AHEAD_BYTES: i64 = 1024;

/// Loads that are served together. A lane suits another if it has the same keys, and each rising term
/// is greater by their distance.
#[derive(Clone)]
pub struct Drift {
    /// Each with its index as a sum: the term that rises along the lanes, and the others.
    loads: Vec<(NodeId, NodeId, Vec<NodeId>)>,
    /// The integers from which those others follow, alike in all lanes. So they are computed as scalars.
    keys: Vec<NodeId>,
}

impl Drift {
    pub fn has(&self, load: NodeId) -> bool {
        self.loads.iter().any(|it| it.0 == load)
    }
}

/// `axis` is that of the lanes. Loads of the same ingredients jump in the same lanes.
pub fn drifts(graph: &Graph<Source>, axis: usize, slopes: &[Option<Slope>]) -> Vec<Drift> {
    let (mut follows, mut loads) = (Vec::new(), Vec::new());
    for (id, node) in graph.nodes() {
        follows.push(match node.op {
            Op::Coordinate(along) | Op::Local(along) => along == axis,
            // A stride, which is no part of a place.
            Op::Binary(Binary::Mul, a, _) if slopes[a.index()].is_some() && !node.ty.is_real() => {
                false
            }
            Op::Load(array, index, _) => {
                if follows[index.index()] && slopes[index.index()].is_none() {
                    loads.push(((array, ingredients(graph, index)), (id, index)));
                }
                false
            }
            op => op.operands().any(|it| follows[it.index()]),
        });
    }
    let drift = |loads: &[(NodeId, NodeId)]| {
        let mut drift = Drift { loads: Vec::new(), keys: Vec::new() };
        for &(load, index) in loads {
            let index = narrowest(graph, index);
            let (rising, others): (Vec<_>, Vec<_>) =
                terms(graph, index).into_iter().partition(|it| follows[it.index()]);
            if let [rising] = rising[..] {
                drift.keys.extend(
                    others.iter().flat_map(|&term| keys(graph, slopes, term).unwrap_or(vec![term])),
                );
                drift.loads.push((load, rising, others));
            } else {
                drift.loads.push((load, index, Vec::new()));
            }
        }
        Drift { keys: drift.keys.into_iter().unique().collect(), ..drift }
    };
    loads
        .into_iter()
        .into_group_map()
        .values()
        .flat_map(|alike| alike.chunks(MOST_TOGETHER))
        .map(drift)
        .collect()
}

/// The values that an index is made of, but for integer arithmetic and the way of rounding.
fn ingredients(graph: &Graph<Source>, index: NodeId) -> Vec<NodeId> {
    let (mut seen, mut found, mut pending) = (FxHashSet::default(), Vec::new(), vec![index]);
    while let Some(id) = pending.pop() {
        match graph[id].op {
            _ if !seen.insert(id) => {}
            Op::Unary(Unary::Floor | Unary::Ceil, real) => found.push(real),
            Op::Load(..) | Op::Element(..) | Op::Input(Source::Cell { .. }) => found.push(id),
            op => pending.extend(op.operands()),
        }
    }
    found.into_iter().sorted().dedup().collect()
}

/// An index in the narrowest type that it had.
pub fn narrowest(graph: &Graph<Source>, index: NodeId) -> NodeId {
    match graph[index].op {
        Op::Cast(narrow) if graph[narrow].ty == Type::I32 => narrowest(graph, narrow),
        _ => index,
    }
}

/// Indices are summed from left to right.
pub fn terms(graph: &Graph<Source>, mut sum: NodeId) -> Vec<NodeId> {
    let mut terms = Vec::new();
    while let Op::Binary(Binary::Add, rest, last) = graph[sum].op {
        terms.push(last);
        sum = rest;
    }
    terms.into_iter().chain([sum]).rev().collect()
}

/// Where what differs from lane to lane enters a term's integer arithmetic, if that is always as a
/// wide integer that lanes may have in common.
fn keys(graph: &Graph<Source>, slopes: &[Option<Slope>], term: NodeId) -> Option<Vec<NodeId>> {
    let (mut seen, mut keys, mut pending) = (FxHashSet::default(), Vec::new(), vec![term]);
    while let Some(id) = pending.pop() {
        let op = graph[id].op;
        let is_arithmetic = matches!(
            op,
            Op::Binary(..) | Op::Unary(..) | Op::Select(..) | Op::Cast(_) | Op::Near(..)
        ) && op.operands().all(|it| !graph[it].ty.is_real());
        if !seen.insert(id) || slopes[id.index()] == FLAT {
            continue;
        } else if is_arithmetic {
            pending.extend(op.operands());
        } else if matches!(graph[id].ty, Type::I32 | Type::I64)
            && !matches!(op, Op::Shift(..) | Op::Coordinate(_) | Op::Local(_))
        {
            keys.push(id);
        } else {
            return None;
        }
    }
    Some(keys)
}

impl<'c> Cells<'_, 'c> {
    /// Gives all of a drift's loads their values. `last` is the greatest index of the array.
    pub fn load_drifting(&mut self, drift: &Drift, array: Value<'c>, at: Offset, last: Value<'c>) {
        let Frame { code, lanes, body, .. } = *self.frame;
        let (graph, scalar, are_inside) = (&body.graph, self.frame.scalar(), self.are_inside);
        let (ty, last) = (graph[drift.loads[0].0].ty, code.lane(last, 0));
        let rising = drift.loads.iter().map(|load| load.1).unique().collect_vec();
        let compared =
            drift.keys.iter().map(|&it| (it, false)).chain(rising.iter().map(|&it| (it, true)));
        let compared = compared.map(|(id, rises)| {
            let (mut vector, width) = (self.value(id, at), graph[id].ty);
            // Where the vector begins that holds a lane's element in that very lane.
            if rises {
                vector = code.op(Sub, vector, code.resize(code.numbers(0..lanes), width));
            }
            let buffer = code.buffer(i64::from(lanes) * width.bytes() as i64);
            code.store(buffer, vector, width.bytes(), false);
            (vector, buffer, width)
        });
        let compared = compared.collect_vec();
        let values = drift
            .loads
            .iter()
            .map(|_| code.variable(code.ty(ty, lanes).const_zero()))
            .collect_vec();
        let left = code.variable(code.bits(code.constant(true, lanes)));
        let round = |lane, is_first: bool| {
            let (mut suits, mut own) = (code.constant(true, lanes), Vec::new());
            for &(vector, buffer, width) in &compared {
                // Two loads are cheaper than one that goes from a scalar register to a vector.
                let [scalar, same] =
                    [(); 2].map(|()| code.load_anew(code.element(buffer, width, lane), width));
                suits = code.op(And, suits, code.compare(EQ, vector, code.splat(same, lanes)));
                own.push(scalar);
            }
            let (keys, starts) = own.split_at(drift.keys.len());
            let mut cell = scalar.at(&self.position);
            cell.values.extend(
                drift.keys.iter().map(|&id| graph.resolve(id, at)).zip(keys.iter().copied()),
            );
            for (number, ((_, term, others), &value)) in drift.loads.iter().zip(&values).enumerate()
            {
                let start = starts[rising.iter().position(|it| it == term).unwrap_or(0)];
                let others = others.iter().map(|&it| cell.value(it, at)).collect_vec();
                // Summed in 64 bits, the constants become part of the loads.
                let wide = |it| code.resize(it, Type::I64);
                let terms = others.into_iter().chain([start]).map(wide);
                let start = terms.fold(code.constant(0_i64, 1), |sum, it| code.op(Add, sum, it));
                // The index of a lane outside the box may be anything.
                let start = if are_inside { start } else { code.fold("umin", start, last) };
                let first = code.element(array, ty, start);
                // Each half of the corners lies in a plane, and its last one in the furthest row.
                if [values.len() / 2, values.len()].contains(&(number + 1)) {
                    ask_for(code, code.element(first, Type::U8, code.constant(AHEAD_BYTES, 1)));
                }
                let run = code.load(first, code.ty(ty, lanes), ty.bytes(), true);
                code.set(
                    value,
                    if is_first { run } else { code.select(suits, run, code.get(value)) },
                );
            }
            code.set(left, code.op(And, code.get(left), code.with(Xor, code.bits(suits), -1)));
        };
        round(code.constant(0_i64, 1), true);
        code.repeat_while(
            || code.compare(NE, code.get(left), code.constant(0_i64, 1)),
            || round(code.first_bit(code.get(left)), false),
        );
        self.values.extend(
            drift.loads.iter().zip(values).map(|(load, value)| ((load.0, at), code.get(value))),
        );
    }
}
