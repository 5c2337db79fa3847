//! The operations that bring a place inside its grid. Each is fast for places that lie near it.

use inkwell::FloatPredicate;
use inkwell::IntPredicate::{EQ, SGT, UGE};
use inkwell::values::InstructionOpcode::{FPToSI, Sub};
use stencilc_plan::{Binary, Scalar, Type, Unary};

use super::code::{Code, Value};
use crate::ir::NARROW;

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

    /// NaN counts as far.
    fn is_far(&self, place: Value<'c>, ty: Type) -> Value<'c> {
        self.compare_reals(
            FloatPredicate::UGE,
            self.unary(Unary::Abs, ty, place),
            self.like(place, NARROW / 2),
        )
    }

    /// `Op::Narrowed`. The test is on what the value was rounded from, which serves both cells around a place.
    pub fn narrowed(
        &self,
        [value, unrounded]: [Value<'c>; 2],
        from: Type,
        modulus: Option<i64>,
    ) -> Value<'c> {
        let result = self.variable(self.convert(FPToSI, value, Type::I32));
        self.rarely(self.is_far(unrounded, from), || {
            let wide = self.cast(value, from, Type::I64);
            let clamped = self.clamp(wide, self.like(wide, -NARROW), self.like(wide, NARROW));
            let far = modulus
                .map_or(clamped, |modulus| self.binary_constant(Binary::Mod, wide, modulus.into()));
            self.set(
                result,
                self.resize(self.select(self.compare(EQ, wide, clamped), wide, far), Type::I32),
            );
        });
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
        // Each mirror rounds to the field's type.
        let mirror = |wall, inner| {
            let inner = self.cast(inner, ty, ty.computed());
            self.cast(self.binary(Binary::Sub, ty.computed(), wall, inner), ty.computed(), ty)
        };
        let goes_on = || self.compare(SGT, self.get(left), self.like(laps, 0));
        self.repeat_while(
            || self.across_lanes("or", goes_on()),
            || {
                let bounced = mirror(a, mirror(b, self.get(result)));
                self.set(result, self.select(goes_on(), bounced, self.get(result)));
                self.set(left, self.with(Sub, self.get(left), 1));
            },
        );
        self.get(result)
    }
}
