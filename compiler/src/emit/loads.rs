//! Loads at computed indices. Where those rise evenly from lane to lane, one wide load and a
//! shuffle take the place of a gather. Where they mostly rise by 1, a few wide loads do.

use inkwell::IntPredicate::EQ;
use inkwell::values::InstructionOpcode::{Add, And, Sub, Xor};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{Binary, Scalar, Type, Unary};

use super::cells::{Cells, Frame};
use super::code::Value;
use super::prefetch::ask_ahead;
use crate::ir::{Graph, Instance, NodeId, Op};
use crate::kernel::Source;
use crate::target::Entry;

/// The corners of a cube. The values of more loads would not stay in registers.
const MOST_TOGETHER: usize = 8;
/// The lanes that lie outside the box then stay within an allocation's slack.
const STEEPEST: i64 = 4;

/// How a node's value changes from one lane to the next.
#[derive(Clone, Copy, PartialEq)]
enum Slope {
    Even(i64),
    /// As a node that rises by 1, divided by a number.
    Stairs(NodeId, i64),
}

const FLAT: Option<Slope> = Some(Slope::Even(0));

/// What is known of a body's loads.
#[derive(Clone)]
pub struct Loads {
    /// By node.
    slopes: Vec<Option<Slope>>,
    /// For each load whose place drifts with its cell, all those that are served together with it.
    together: FxHashMap<NodeId, Vec<NodeId>>,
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

impl Frame<'_, '_> {
    fn loads(&self) -> &Loads {
        self.loads.get_or_init(|| {
            let slopes = self.find_slopes();
            let drifts = self.lanes > 1 && self.code.isa.entry == Entry::Function;
            let together = if drifts { self.find_drifting(&slopes) } else { FxHashMap::default() };
            Loads { slopes, together }
        })
    }

    /// The loads at places such as `x - u*dt`. Those of the same ingredients jump in the same lanes.
    fn find_drifting(&self, slopes: &[Option<Slope>]) -> FxHashMap<NodeId, Vec<NodeId>> {
        let (graph, mut follows, mut loads) = (&self.body.graph, Vec::new(), Vec::new());
        for (id, node) in graph.nodes() {
            follows.push(match node.op {
                Op::Coordinate(axis) | Op::Local(axis) => axis == self.axis,
                // A stride, which is no part of a place.
                Op::Binary(Binary::Mul, a, _)
                    if slopes[a.index()].is_some() && !node.ty.is_real() =>
                {
                    false
                }
                Op::Load(array, index, _) => {
                    if follows[index.index()] && slopes[index.index()].is_none() {
                        loads.push(((array, ingredients(graph, index)), id));
                    }
                    false
                }
                op => op.operands().any(|it| follows[it.index()]),
            });
        }
        let alike = loads.into_iter().into_group_map();
        let groups = alike.values().flat_map(|loads| loads.chunks(MOST_TOGETHER));
        groups.flat_map(|group| group.iter().map(|&id| (id, group.to_vec()))).collect()
    }

    fn find_slopes(&self) -> Vec<Option<Slope>> {
        let (graph, mut slopes) = (&self.body.graph, Vec::<Option<Slope>>::new());
        for (_, node) in graph.nodes() {
            let of = |id: NodeId| slopes[id.index()];
            let constant = |id: NodeId| {
                if let Op::Constant(it) = graph[id].op { Some(it.as_i64()) } else { None }
            };
            let slope = match node.op {
                Op::Coordinate(axis) | Op::Local(axis) => {
                    Some(Slope::Even((axis == self.axis).into()))
                }
                Op::Input(Source::Cell { field, .. })
                | Op::Element(Source::Cell { field, .. }, _)
                    if self.field(field).0.axes[self.axis].step() != 0 =>
                {
                    None
                }
                Op::Random(_) => None,
                op if op.operands().all(|it| of(it) == FLAT) => FLAT,
                _ if !matches!(node.ty, Type::I32 | Type::I64) => None,
                Op::Cast(a) => of(a),
                Op::Binary(op, a, b) => match (op, of(a), of(b), constant(b)) {
                    (Binary::Add | Binary::Sub, slope, FLAT, _) | (Binary::Add, FLAT, slope, _) => {
                        slope
                    }
                    (Binary::Mul, Some(Slope::Even(rise)), _, Some(factor)) => {
                        rise.checked_mul(factor).map(Slope::Even)
                    }
                    (Binary::FloorDiv, Some(Slope::Even(1)), _, Some(divisor @ 2..=STEEPEST)) => {
                        Some(Slope::Stairs(a, divisor))
                    }
                    _ => None,
                },
                _ => None,
            };
            slopes.push(slope);
        }
        slopes
    }
}

impl<'c> Cells<'_, 'c> {
    pub fn load_at(
        &mut self,
        (id, at): Instance,
        array: Value<'c>,
        [index, last]: [NodeId; 2],
    ) -> Value<'c> {
        let frame @ &Frame { code, lanes, body, .. } = self.frame;
        let (ty, [index, last]) =
            (body.graph[id].ty, [index, last].map(|it| body.graph.resolve(it, at)));
        let load =
            |index| code.load(code.element(array, ty, index), code.ty(ty, 1), ty.bytes(), true);
        if lanes == 1 {
            return load(self.safe_index(index, last).0);
        }
        let loads = frame.loads();
        if let Some(group) = loads.together.get(&id) {
            let values =
                self.runs(array, &group.iter().map(|&it| (it, at)).collect_vec(), self.known(last));
            self.values.extend(group.iter().map(|&it| (it, at)).zip(values));
            return self.known((id, at));
        }
        let run = |skipped: i64, count: u32| {
            let first = code.with(Add, self.first_lane(index), skipped);
            code.load(code.element(array, ty, first), code.ty(ty, count), ty.bytes(), true)
        };
        match loads.slopes[index.0.index()] {
            FLAT => code.splat(run(0, 1), lanes),
            Some(Slope::Even(rise)) if rise.unsigned_abs() <= STEEPEST as u64 => {
                let lowest = rise.min(0) * i64::from(lanes - 1);
                let cells = run(lowest, lanes * rise.unsigned_abs() as u32);
                code.shuffle(
                    cells,
                    cells,
                    (0..lanes).map(|lane| (rise * i64::from(lane) - lowest) as u32),
                )
            }
            Some(Slope::Stairs(dividend, divisor)) => {
                let (cells, ty) = (run(0, lanes), body.graph[dividend].ty);
                let phase = code.binary_constant(
                    Binary::Mod,
                    self.first_lane((dividend, index.1)),
                    Scalar::integer(ty, divisor),
                );
                let from = |first: i64| {
                    code.shuffle(
                        cells,
                        cells,
                        (0..lanes).map(|lane| (first as u32 + lane) / divisor as u32),
                    )
                };
                (1..divisor).fold(from(0), |other, first| {
                    code.select(
                        code.compare(EQ, phase, code.like(phase, first)),
                        from(first),
                        other,
                    )
                })
            }
            // The processor's own gathers are no faster, and on some several times slower.
            _ => {
                let (indices, width) = self.safe_index(index, last);
                code.vector(&code.lanes_apart(indices, width).into_iter().map(load).collect_vec())
            }
        }
    }

    /// Takes the first lane that is not yet served, loads whole vectors from where its indices
    /// point, and serves all lanes that this suits. In a smooth flow one or two rounds serve all.
    fn runs(&mut self, array: Value<'c>, loads: &[Instance], last: Value<'c>) -> Vec<Value<'c>> {
        let Frame { code, lanes, body, .. } = *self.frame;
        let (ty, last) = (body.graph[loads[0].0].ty, code.lane(last, 0));
        let start = |&(id, at): &Instance| {
            let Op::Load(_, index, _) = body.graph[id].op else { unreachable!("it is a load") };
            let ((index, at), width) = self.narrowest(body.graph.resolve(index, at));
            // Where the vector begins that holds a lane's element in that very lane.
            let starts =
                code.op(Sub, self.value(index, at), code.resize(code.numbers(0..lanes), width));
            let buffer = code.buffer(i64::from(lanes) * width.bytes() as i64);
            code.store(buffer, starts, width.bytes(), false);
            (starts, buffer, width, code.variable(code.ty(ty, lanes).const_zero()))
        };
        let (loads, left) =
            (loads.iter().map(start).collect_vec(), code.variable(code.constant(true, lanes)));
        let round = |lane, is_first: bool| {
            let mut suits = code.constant(true, lanes);
            for (number, &(starts, buffer, width, value)) in loads.iter().enumerate() {
                let start = code.load(
                    code.element(buffer, width, lane),
                    code.ty(width, 1),
                    width.bytes(),
                    false,
                );
                suits = code.op(And, suits, code.compare(EQ, starts, code.splat(start, lanes)));
                // The index of a lane outside the box may be anything.
                let safe = code.fold("umin", code.resize(start, Type::I64), last);
                let run =
                    code.load(code.element(array, ty, safe), code.ty(ty, lanes), ty.bytes(), true);
                // The first and the last corner lie in different planes.
                if is_first && (number == 0 || number + 1 == loads.len()) {
                    ask_ahead(code, code.element(array, ty, safe));
                }
                code.set(value, code.select(code.get(left), run, code.get(value)));
            }
            code.set(left, code.op(And, code.get(left), code.with(Xor, suits, 1)));
        };
        round(code.constant(0_i64, 1), true);
        code.repeat_while(
            || code.across_lanes("or", code.get(left)),
            || round(code.first_true(code.get(left)), false),
        );
        loads.iter().map(|load| code.get(load.3)).collect()
    }

    /// An index in the narrowest type that it had.
    fn narrowest(&self, index: Instance) -> (Instance, Type) {
        let graph = &self.frame.body.graph;
        match graph[index.0].op {
            Op::Cast(narrow) if graph[narrow].ty == Type::I32 => {
                (graph.resolve(narrow, index.1), Type::I32)
            }
            _ => (index, Type::I64),
        }
    }

    /// The index of a lane outside the box may be anything, so it is kept within `0..=last`.
    fn safe_index(&self, index: Instance, last: Instance) -> (Value<'c>, Type) {
        let (code, (index, ty)) = (self.frame.code, self.narrowest(index));
        let most = if ty == Type::I32 { i32::MAX.into() } else { i64::MAX };
        let last =
            code.resize(code.fold("smin", self.known(last), code.like(self.known(last), most)), ty);
        (code.fold("umin", self.known(index), last), ty)
    }

    /// Computed as a scalar, so that no vector is needed for it.
    fn first_lane(&self, (id, at): Instance) -> Value<'c> {
        let Frame { arguments, origin, bounds, stored, .. } = self.frame;
        let (arguments, origin, bounds, stored) =
            (arguments.clone(), origin.clone(), bounds.clone(), stored.clone());
        Frame {
            lanes: 1,
            loads: Default::default(),
            arguments,
            origin,
            bounds,
            stored,
            ..*self.frame
        }
        .at(&self.position)
        .value(id, at)
    }
}
