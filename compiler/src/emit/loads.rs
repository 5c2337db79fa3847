//! Loads at computed indices. Where those rise evenly from lane to lane, one wide load and a
//! shuffle take the place of a gather. For those that mostly rise by 1, see `drift`.

use inkwell::IntPredicate::EQ;
use inkwell::values::InstructionOpcode::{Add, And};
use itertools::Itertools;
use stencilc_plan::{Binary, Scalar, Type};

use super::cells::{Cells, Frame};
use super::code::Value;
use super::drift::{Drift, drifts, narrowest, terms};
use super::prefetch::ask_ahead;
use crate::ir::{Instance, NodeId, Op};
use crate::kernel::Source;
use crate::memory::CACHE_LINE;
use crate::target::Entry;

/// The lanes that lie outside the box then stay within an allocation's slack.
const STEEPEST: i64 = 4;

/// How a node's value changes from one lane to the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Slope {
    Even(i64),
    /// As a node that rises by 1, divided by a number.
    Stairs(NodeId, i64),
}

pub const FLAT: Option<Slope> = Some(Slope::Even(0));

/// What is known of a body's loads.
#[derive(Clone)]
pub struct Loads {
    /// By node.
    slopes: Vec<Option<Slope>>,
    drifts: Vec<Drift>,
}

impl Frame<'_, '_> {
    /// The same for one lane.
    pub fn scalar(&self) -> Self {
        Self { lanes: 1, loads: Default::default(), buffered: Default::default(), ..self.clone() }
    }

    fn loads(&self) -> &Loads {
        self.loads.get_or_init(|| {
            let slopes = self.find_slopes();
            let has_vectors = self.lanes > 1 && self.code.isa.entry == Entry::Function;
            let drifts =
                if has_vectors { drifts(&self.body.graph, self.axis, &slopes) } else { Vec::new() };
            Loads { slopes, drifts }
        })
    }

    fn find_slopes(&self) -> Vec<Option<Slope>> {
        let (graph, mut slopes) = (&self.body.graph, Vec::<Option<Slope>>::new());
        for (_, node) in graph.nodes() {
            let of = |id: NodeId| slopes[id.index()];
            let constant = |id: NodeId| graph.as_constant(id).map(|it| it.as_i64());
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
        if let Some(drift) = loads.drifts.iter().find(|it| it.has(id)) {
            self.load_drifting(drift, array, at, self.known(last));
            return self.known((id, at));
        }
        let starts = (loads.slopes[index.0.index()].is_some()).then(|| {
            // Summed in 64 bits, the terms that stay the same along a row leave its loop.
            let terms = terms(&body.graph, narrowest(&body.graph, index.0)).into_iter();
            terms.map(|term| code.resize(self.first_lane((term, index.1)), Type::I64)).collect_vec()
        });
        let first = |skipped: i64| {
            let sum = starts
                .iter()
                .flatten()
                .fold(code.constant(skipped, 1), |sum, &term| code.op(Add, sum, term));
            code.element(array, ty, sum)
        };
        let run = |skipped, count| code.load(first(skipped), code.ty(ty, count), ty.bytes(), true);
        if let Some(Slope::Even(rise @ 2..=STEEPEST)) = loads.slopes[index.0.index()]
            && self.are_inside
        {
            let mut row = terms(&body.graph, narrowest(&body.graph, index.0));
            row.retain(|term| loads.slopes[term.index()] == FLAT);
            // Neighbours along the row differ in a small constant.
            let fixed = |term: &NodeId| match body.graph[*term].op {
                Op::Constant(it) => Err(it.as_i64() * ty.bytes() as i64 / (4 * CACHE_LINE)),
                _ => Ok(*term),
            };
            let row = (array, row.iter().map(fixed).collect_vec());
            if !self.asked.contains(&row) {
                let lines = (0..rise * i64::from(lanes)).step_by(CACHE_LINE as usize / ty.bytes());
                lines.for_each(|skipped| ask_ahead(code, first(skipped)));
                self.asked.push(row);
            }
        }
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

    /// The index of a lane outside the box may be anything, so it is kept within `0..=last`.
    fn safe_index(&self, index: Instance, last: Instance) -> (Value<'c>, Type) {
        let (code, graph) = (self.frame.code, &self.frame.body.graph);
        let index = graph.resolve(narrowest(graph, index.0), index.1);
        let ty = graph[index.0].ty;
        if self.are_inside {
            return (self.known(index), ty);
        }
        let most = if ty == Type::I32 { i32::MAX.into() } else { i64::MAX };
        let last =
            code.resize(code.fold("smin", self.known(last), code.like(self.known(last), most)), ty);
        (code.fold("umin", self.known(index), last), ty)
    }

    /// Computed as a scalar, so that no vector is needed for it.
    fn first_lane(&self, (id, at): Instance) -> Value<'c> {
        let (&Frame { code, axis, lanes, .. }, mut position) = (self.frame, self.position.clone());
        // It changes nothing, but tells LLVM where vectors begin.
        position[axis] = code.with(And, position[axis], -i64::from(lanes));
        Cells { jammed: self.jammed, ..self.frame.scalar().at(&position) }.value(id, at)
    }
}
