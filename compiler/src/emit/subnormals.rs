//! Keeps subnormal `f32`s away from a multiplier that takes a hundred cycles for each. A wave has
//! them ahead of its front. Vectors that look so multiply in `f64`, to the same bits.

use inkwell::FloatPredicate::ONE;
use inkwell::IntPredicate::{EQ, NE, SLT};
use inkwell::values::InstructionOpcode::{
    self as I, Add, And, BitCast, FAdd, FMul, FPExt, FPTrunc, FSub, Or, Xor,
};
use stencilc_plan::Type;

use super::cells::Cells;
use super::code::{Code, Value, lanes_of};
use crate::ir::Instance;

/// The exponent bits that are all 0 below 2^-95.
const HIGH_BITS: i64 = 0x7000_0000;
/// Of `Isa::directed_fma`: its width, and how it is told to round down and up.
const DIRECTED_LANES: u32 = 8;
const DIRECTIONS: [i32; 2] = [9, 10];

impl<'c> Cells<'_, 'c> {
    /// The lanes in which the first of these values is tiny, or the largest of the others.
    pub fn look_tiny(&mut self, probes: &[Instance]) -> Value<'c> {
        let code = self.frame.code;
        let mut bits =
            probes.iter().map(|&(id, at)| code.convert(BitCast, self.value(id, at), Type::I32));
        let is_tiny = |bits| {
            let has = |how, mask| code.compare(how, code.with(And, bits, mask), code.like(bits, 0));
            code.op(And, has(EQ, HIGH_BITS), has(NE, i32::MAX.into()))
        };
        let both = [bits.next(), bits.reduce(|a, b| code.op(Or, a, b))].into_iter().flatten();
        both.map(is_tiny).fold(code.constant(false, self.frame.lanes), |a, b| code.op(Or, a, b))
    }
}

impl<'c> Code<'_, 'c> {
    /// A product or quotient of `F32`s. With more than twice the digits, rounding twice does no harm.
    pub fn through_doubles(&self, op: I, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        let [a, b] = [a, b].map(|it| self.convert(FPExt, it, Type::F64));
        self.convert(FPTrunc, self.fenced(self.op(op, a, b)), Type::F32)
    }

    /// The product is exact. An inexact sum is made odd, so that it cannot pass for a tie.
    pub fn fma_through_doubles(&self, operands: [Value<'c>; 3]) -> Value<'c> {
        let operands = operands.map(|it| self.convert(FPExt, it, Type::F64));
        let odd =
            match self.isa.directed_fma.filter(|_| lanes_of(operands[0]) == 2 * DIRECTED_LANES) {
                Some(intrinsic) => {
                    let half = |first| {
                        operands.map(|it| self.shuffle(it, it, first..first + DIRECTED_LANES))
                    };
                    let [low, high] = [0, DIRECTED_LANES]
                        .map(|first| self.odd_by_direction(intrinsic, half(first)));
                    self.shuffle(low, high, 0..2 * DIRECTED_LANES)
                }
                None => self.odd_by_error(operands),
            };
        self.convert(FPTrunc, odd, Type::F32)
    }

    /// Of an inexact sum's two neighbours, one is odd. The upper one has the right sign of a zero.
    fn odd_by_direction(&self, intrinsic: &str, [a, b, c]: [Value<'c>; 3]) -> Value<'c> {
        let [lower, upper] = DIRECTIONS
            .map(|it| self.intrinsic(intrinsic, &[], &[a, b, c, self.number(it)]).unwrap_or(a));
        let last_bit = self.with(And, self.convert(BitCast, lower, Type::I64), 1);
        self.select(self.compare(NE, last_bit, self.like(last_bit, 0)), lower, upper)
    }

    fn odd_by_error(&self, [a, b, c]: [Value<'c>; 3]) -> Value<'c> {
        let product = self.op(FMul, a, b);
        let sum = self.op(FAdd, product, c);
        let taken = self.op(FSub, sum, product);
        let error = self.op(
            FAdd,
            self.op(FSub, product, self.op(FSub, sum, taken)),
            self.op(FSub, c, taken),
        );
        let [bits, error_bits] = [sum, error].map(|it| self.convert(BitCast, it, Type::I64));
        let is_too_large = self.compare(SLT, self.op(Xor, bits, error_bits), self.like(bits, 0));
        let truncated = self.select(is_too_large, self.with(Add, bits, -1), bits);
        let odd = self.select(
            self.compare_reals(ONE, error, self.like(error, 0)),
            self.with(Or, truncated, 1),
            bits,
        );
        self.convert(BitCast, odd, Type::F64)
    }
}
