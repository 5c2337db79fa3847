//! Loads at computed indices. Where those rise evenly from lane to lane, one wide load and a
//! shuffle take the place of a gather.

use inkwell::FloatPredicate;
use inkwell::IntPredicate::{EQ, SGT, UGE};
use inkwell::values::InstructionOpcode::{Add, FPToSI, Sub};
use stencilc_plan::{Binary, Scalar, Type, Unary};

use super::cells::{Cells, Frame};
use super::code::{Code, Value, lanes_of};
use crate::ir::{Instance, NodeId, Op};
use crate::kernel::Source;

/// The lanes that lie outside the box then stay within an allocation's slack.
const STEEPEST: i64 = 4;

/// How a node's value changes from one lane to the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Slope {
    Even(i64),
    /// As a node that rises by 1, divided by a number.
    Stairs(NodeId, i64),
}

const FLAT: Option<Slope> = Some(Slope::Even(0));

impl Frame<'_, '_> {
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
    /// The index of a lane outside the box may be anything, so a gather keeps it within `0..=last`.
    pub fn load_at(
        &self,
        array: Value<'c>,
        ty: Type,
        index: Instance,
        last: Instance,
    ) -> Value<'c> {
        let Frame { code, lanes, body, .. } = *self.frame;
        let slope = (lanes > 1)
            .then(|| self.frame.slopes.get_or_init(|| self.frame.find_slopes())[index.0.index()])
            .flatten();
        let run = |skipped: i64, count: u32| {
            let first = code.with(Add, self.first_lane(index), skipped);
            code.load(code.element(array, ty, first), code.ty(ty, count), ty.bytes(), true)
        };
        match slope {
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
            _ => {
                let (mut wanted, mut last) = (self.values[&index], self.values[&last]);
                if let Op::Cast(narrow) = body.graph[index.0].op
                    && body.graph[narrow].ty == Type::I32
                {
                    wanted = self.values[&body.graph.resolve(narrow, index.1)];
                    last = code.resize(
                        code.fold("smin", last, code.like(last, i32::MAX.into())),
                        Type::I32,
                    );
                }
                let safe = code.clamp(wanted, code.like(wanted, 0), last);
                match lanes {
                    1 => code.load(code.element(array, ty, safe), code.ty(ty, 1), ty.bytes(), true),
                    _ => code.gather(array, ty, safe),
                }
            }
        }
    }

    /// Computed as a scalar, so that no vector is needed for it.
    fn first_lane(&self, (id, at): Instance) -> Value<'c> {
        let frame = Frame {
            lanes: 1,
            slopes: Default::default(),
            arguments: self.frame.arguments.clone(),
            origin: self.frame.origin.clone(),
            bounds: self.frame.bounds.clone(),
            ..*self.frame
        };
        frame.at(&self.position).value(id, at)
    }
}

impl<'c> Code<'_, 'c> {
    /// `Op::Near`.
    pub fn divide_near(&self, op: Binary, a: Value<'c>, divisor: Scalar) -> Value<'c> {
        let (number, slowly) = (divisor.as_i64(), || self.binary_constant(op, a, divisor));
        if number.count_ones() == 1 {
            return slowly();
        }
        let (is_below, is_above) =
            (self.compare(SGT, self.like(a, 0), a), self.compare(SGT, a, self.like(a, number - 1)));
        let one_of = |[below, above]: [i64; 2]| {
            self.select(
                is_below,
                self.like(a, below),
                self.select(is_above, self.like(a, above), self.like(a, 0)),
            )
        };
        let rest = self.op(Sub, a, one_of([-number, number]));
        let result = self.variable(if op == Binary::Mod { rest } else { one_of([-1, 1]) });
        self.rarely(self.compare(UGE, rest, self.like(a, number)), || self.set(result, slowly()));
        self.get(result)
    }

    /// To an `I64` that most likely fits 32 bits. Many vector units convert only to those.
    pub fn cast_small(&self, value: Value<'c>, from: Type) -> Value<'c> {
        if lanes_of(value) == 1 || !from.is_real() {
            return self.cast(value, from, Type::I64);
        }
        let is_large = self.compare_reals(
            FloatPredicate::UGE,
            self.unary(Unary::Abs, from, value),
            self.like(value, 1 << 31),
        );
        let small =
            self.convert(FPToSI, self.select(is_large, self.like(value, 0), value), Type::I32);
        let result = self.variable(self.resize(small, Type::I64));
        self.rarely(is_large, || self.set(result, self.cast(value, from, Type::I64)));
        self.get(result)
    }

    /// `Op::Bounce`.
    pub fn bounce(
        &self,
        ty: Type,
        value: Value<'c>,
        laps: Value<'c>,
        [a, b]: [Value<'c>; 2],
    ) -> Value<'c> {
        let (result, left) = (self.variable(value), self.variable(laps));
        let goes_on = || self.compare(SGT, self.get(left), self.like(laps, 0));
        self.repeat_while(
            || self.across_lanes("or", goes_on()),
            || {
                let bounced = self.binary(
                    Binary::Sub,
                    ty,
                    a,
                    self.binary(Binary::Sub, ty, b, self.get(result)),
                );
                self.set(result, self.select(goes_on(), bounced, self.get(result)));
                self.set(left, self.with(Sub, self.get(left), 1));
            },
        );
        self.get(result)
    }
}
