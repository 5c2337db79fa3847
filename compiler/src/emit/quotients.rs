//! Correctly rounded quotients and roots of `F64`s from multiplications, for a loop that would wait for the divider.
//!
//! With Newton's method the true result is enclosed between two bounds that are each rounded once. If they round alike, that
//! is the correctly rounded result. If not, as for one lane in millions or any special value, the divider decides.

use inkwell::FloatPredicate::UNE;
use inkwell::IntPredicate::EQ;
use inkwell::values::InstructionOpcode::{Add, And, BitCast, FDiv, FMul, Or};
use stencilc_plan::{Scalar, Type, Unary};

use super::code::{Code, Value, lanes_of};

/// An estimate is good to 2^-14, and one step of third order leaves less than this relative error.
const SLACK: f64 = 1.0 / (1u64 << 40) as f64;
/// The exponent bits that are all 0 below 2^-959, where a remainder might underflow.
const HIGH_BITS: i64 = 0x7c00_0000_0000_0000;

impl<'c> Code<'_, 'c> {
    /// `a / b`, where `a` may be `known`. `None` if the instruction set has no estimates.
    pub fn iterated_quotient(
        &self,
        [a, b]: [Value<'c>; 2],
        known: Option<Scalar>,
    ) -> Option<Value<'c>> {
        let (estimate, minus_b) = (self.estimate(self.isa.estimates?[0], b)?, self.negate_real(b));
        // It aims a little low, and so gives one of the two bounds of the reciprocal.
        let error = self.fma(minus_b, estimate, self.real_like(a, 1.0 - SLACK));
        let low = self.fma(estimate, self.fma(error, error, error), estimate);
        let (rough, high) = (self.op(FMul, a, low), self.scaled(low, 1.0 + 2.0 * SLACK));
        let remainder = self.fma(minus_b, rough, a);
        let [result, other] = [low, high].map(|reciprocal| self.fma(remainder, reciprocal, rough));
        let (is_open, divided) = (self.compare_reals(UNE, result, other), || self.op(FDiv, a, b));
        Some(match known.is_some_and(|it| it.bits as i64 & HIGH_BITS != 0) {
            true => self.unless(is_open, result, divided),
            // Adding a remainder of 0 may lose the sign of a zero.
            false => self.unless(
                self.op(Or, is_open, self.is_tiny(a)),
                self.apply("llvm.copysign", &[result, rough]),
                divided,
            ),
        })
    }

    /// `a / b`, where `b` has this exact reciprocal.
    pub fn quotient_by_products(
        &self,
        [a, b]: [Value<'c>; 2],
        reciprocal: [Scalar; 2],
    ) -> Value<'c> {
        let [high, low] = reciprocal.map(|part| self.constant(part, lanes_of(a)));
        let result = self.fma(a, high, self.op(FMul, a, low));
        self.unless(self.is_tiny(a), result, || self.op(FDiv, a, b))
    }

    pub fn iterated_root(&self, square: Value<'c>) -> Option<Value<'c>> {
        let (estimate, real) =
            (self.estimate(self.isa.estimates?[1], square)?, |it| self.real_like(square, it));
        let error =
            self.fma(self.negate_real(self.op(FMul, square, estimate)), estimate, real(1.0));
        let series = self.op(FMul, error, self.fma(error, real(0.375), real(0.5)));
        let inverse = self.fma(estimate, series, estimate);
        let rough = self.op(FMul, square, inverse);
        let remainder = self.fma(self.negate_real(rough), rough, square);
        let [result, other] = [0.5 - SLACK, 0.5 + SLACK]
            .map(|half| self.fma(remainder, self.scaled(inverse, half), rough));
        let is_open = self.op(Or, self.compare_reals(UNE, result, other), self.is_tiny(square));
        Some(self.unless(is_open, result, || self.unary(Unary::Sqrt, Type::F64, square)))
    }

    fn estimate(&self, intrinsic: &str, of: Value<'c>) -> Option<Value<'c>> {
        let all_lanes = self.context.i8_type().const_all_ones().into();
        self.intrinsic(intrinsic, &[], &[of, of, all_lanes])
    }

    fn unless(
        &self,
        is_open: Value<'c>,
        result: Value<'c>,
        exact: impl FnOnce() -> Value<'c>,
    ) -> Value<'c> {
        let chosen = self.variable(result);
        self.rarely(is_open, || self.set(chosen, self.fenced(exact())));
        self.get(chosen)
    }

    /// A zero is not: taking 1 from its bits sets the whole exponent.
    fn is_tiny(&self, value: Value<'c>) -> Value<'c> {
        let below = self.with(Add, self.convert(BitCast, value, Type::I64), -1);
        self.compare(EQ, self.with(And, below, HIGH_BITS), self.like(below, 0))
    }

    fn scaled(&self, value: Value<'c>, factor: f64) -> Value<'c> {
        self.op(FMul, value, self.real_like(value, factor))
    }

    fn real_like(&self, like: Value<'c>, value: f64) -> Value<'c> {
        self.constant(value, lanes_of(like))
    }
}
