//! Keeps subnormal `f32`s away from a multiplier that takes a hundred cycles for each. A wave has
//! them ahead of its front. Vectors that look so compute with 2^63 times their values, to the same bits.
//!
//! Invariant: a *scaled* value is 2^63 times an `f32`. So it is never subnormal itself, and below
//! `LEAST_NORMAL` it is a multiple of the *quantum*, 2^-86. Sums keep that, and products are rounded to it.

use std::cmp::Ordering;

use inkwell::IntPredicate::{EQ, NE, UGE, ULT};
use inkwell::values::InstructionOpcode::{
    Add, And, BitCast, FAdd, FDiv, FMul, FPExt, FPTrunc, FSub, Or, Shl, Sub,
};
use rustc_hash::FxHashMap;
use stencilc_plan::{Binary, Type, Unary};

use super::cells::Cells;
use super::code::{Code, Value, lanes_of};
use crate::ir::{Instance, NodeId, Op};
use crate::kernel::{Size, Subnormals};

// These are bits of `F32`s.
const SIGN: i64 = i32::MIN as i64;
const BINADE: i64 = 1 << 23;
const INFINITY: i64 = 255 * BINADE;
/// The exponent bits that are all 0 below 2^-111.
const HIGH_BITS: i64 = 0x7800_0000;
/// Added to a normal number's bits, it scales it.
const SCALE: i64 = 63 * BINADE;
/// Scaled. The exponent bits `NORMAL_BITS` are all 0 below it.
const LEAST_NORMAL: i64 = SCALE + BINADE;
const NORMAL_BITS: i64 = 0x6000_0000;
/// A product that cancels so large a term has no digit below the quantum.
const COARSE: i64 = LEAST_NORMAL + 24 * BINADE;

impl<'c> Cells<'_, 'c> {
    /// Computes the roots in the way that suits their size, and then has the `effects`.
    pub fn around_subnormals(
        &mut self,
        Subnormals { probes, sizes }: &Subnormals,
        roots: &[Instance],
        effects: impl Fn(&mut Cells<'_, 'c>),
    ) {
        let (code, graph) = (self.frame.code, &self.frame.body.graph);
        // In this order jammed rows take turns, and the processor overlaps their long chains.
        let mut operations = self.missing(roots);
        operations.retain(|it| !matches!(graph[it.0].op, Op::Input(_) | Op::Constant(_)));
        operations.sort();
        let is_left = code.variable(code.constant(true, 1));
        code.rarely(self.look_tiny(probes), || {
            let largest = code.splat(code.number(0), self.frame.lanes);
            let mut scaler =
                Scaler { cells: self.clone(), sizes, scaled: FxHashMap::default(), largest };
            operations.iter().for_each(|&instance| scaler.compute(instance));
            roots.iter().for_each(|&root| _ = scaler.plain(root));
            let overflows = code.compare(UGE, scaler.largest, code.like(largest, INFINITY));
            code.branch(
                code.seldom(overflows),
                || {},
                || {
                    effects(&mut scaler.cells);
                    code.set(is_left, code.constant(false, 1));
                },
            );
        });
        code.when(code.get(is_left), || {
            operations.iter().for_each(|&(id, at)| _ = self.value(id, at));
            effects(self);
        });
    }

    /// The lanes in which the first of these values is tiny, or the largest of the others.
    fn look_tiny(&mut self, probes: &[Instance]) -> Value<'c> {
        let code = self.frame.code;
        let mut bits = probes.iter().map(|&(id, at)| code.bits_of(self.value(id, at)));
        let is_tiny = |bits| {
            let has = |how, mask| code.compare(how, code.with(And, bits, mask), code.like(bits, 0));
            code.op(And, has(EQ, HIGH_BITS), has(NE, !SIGN))
        };
        let both = [bits.next(), bits.reduce(|a, b| code.op(Or, a, b))].into_iter().flatten();
        both.map(is_tiny).fold(code.constant(false, self.frame.lanes), |a, b| code.op(Or, a, b))
    }
}

/// Holds each value scaled, plain or both, as its uses ask.
struct Scaler<'a, 'c> {
    cells: Cells<'a, 'c>,
    sizes: &'a [Size],
    scaled: FxHashMap<Instance, Value<'c>>,
    /// The bits of the largest magnitude that has left the scaled values. An overflow does, as an infinity or a NaN.
    largest: Value<'c>,
}

impl<'c> Scaler<'_, 'c> {
    fn compute(&mut self, instance @ (id, at): Instance) {
        let (code, graph) = (self.cells.frame.code, &self.cells.frame.body.graph);
        let (op, of) = (graph[id].op, |id| graph.resolve(id, at));
        let is_tiny = self.sizes[id.index()] != Size::Ordinary;
        let follows_scaled = op
            .operands()
            .any(|it| self.scaled.contains_key(&of(it)) && graph[of(it).0].op.work() > 0);
        let is_whole =
            |it: NodeId| graph.as_constant(it).is_some_and(|it| it.as_f64().fract() == 0.0);
        let scaled = match op {
            Op::Binary(Binary::Mul, a, b) if is_tiny => {
                let [factor, wave] = self.factors(of(a), of(b));
                if is_whole(a) || is_whole(b) {
                    code.op(FMul, factor, wave)
                } else {
                    code.scaled_product(factor, wave)
                }
            }
            Op::Fma(a, b, c) if is_tiny => {
                let ([factor, wave], term) = (self.factors(of(a), of(b)), self.scaled(of(c)));
                if is_whole(a) || is_whole(b) {
                    code.fma(factor, wave, term)
                } else {
                    code.scaled_fma(factor, wave, term)
                }
            }
            Op::Unary(Unary::Neg, a) if is_tiny && follows_scaled => {
                code.negate_real(self.scaled(of(a)))
            }
            Op::Binary(op @ (Binary::Add | Binary::Sub), a, b) if is_tiny && follows_scaled => {
                code.binary(op, Type::F32, self.scaled(of(a)), self.scaled(of(b)))
            }
            // With more than twice the digits, rounding twice does no harm.
            Op::Binary(Binary::Div, a, b) if is_tiny => {
                let [a, b] = [a, b].map(|it| code.convert(FPExt, self.plain(of(it)), Type::F64));
                let quotient = code.convert(FPTrunc, code.fenced(code.op(FDiv, a, b)), Type::F32);
                self.cells.values.insert(instance, quotient);
                return;
            }
            _ => {
                op.operands().for_each(|it| _ = self.plain(of(it)));
                self.cells.value(id, at);
                return;
            }
        };
        self.scaled.insert(instance, scaled);
    }

    /// A plain one, and a scaled one: that which is likelier to be tiny, or else the smaller in each lane.
    fn factors(&mut self, a: Instance, b: Instance) -> [Value<'c>; 2] {
        let code = self.cells.frame.code;
        match self.sizes[a.0.index()].cmp(&self.sizes[b.0.index()]) {
            Ordering::Less => [self.plain(a), self.scaled(b)],
            Ordering::Greater => [self.plain(b), self.scaled(a)],
            Ordering::Equal => {
                let [a, b] = [a, b].map(|it| self.plain(it));
                let is_less = code.compare(ULT, code.magnitude(a), code.magnitude(b));
                [code.select(is_less, b, a), self.scale_up(code.select(is_less, a, b))]
            }
        }
    }

    fn scaled(&mut self, instance: Instance) -> Value<'c> {
        if let Some(&scaled) = self.scaled.get(&instance) {
            return scaled;
        }
        let plain = self.plain(instance);
        let scaled = self.scale_up(plain);
        self.scaled.insert(instance, scaled);
        scaled
    }

    fn plain(&mut self, instance @ (id, at): Instance) -> Value<'c> {
        if let Some(&scaled) = self.scaled.get(&instance)
            && !self.cells.values.contains_key(&instance)
        {
            let plain = self.scale_down(scaled);
            self.cells.values.insert(instance, plain);
        }
        self.cells.value(id, at)
    }

    fn scale_up(&mut self, plain: Value<'c>) -> Value<'c> {
        let code = self.cells.frame.code;
        if let Some(scaled) = code.with_exponent_raised(plain) {
            return scaled;
        }
        // Raising a subnormal's exponent gives it a leading 1 and half its size. Undoing that makes a normal number larger.
        let raised = code.with(Add, code.magnitude(plain), SCALE);
        let raised = code.fold("umin", raised, code.like(raised, INFINITY));
        let [two, least] = [code.like(plain, 2), code.real_with_bits(plain, SIGN | LEAST_NORMAL)];
        let subnormal = code.bits_of(code.fma(code.real_of(raised), two, least));
        code.with_sign_of(code.fold("umin", raised, subnormal), plain)
    }

    fn scale_down(&mut self, scaled: Value<'c>) -> Value<'c> {
        let (code, lanes) = (self.cells.frame.code, self.cells.frame.lanes);
        let magnitude = code.magnitude(scaled);
        self.largest = code.fold("umax", self.largest, magnitude);
        let [half, least] = [code.constant(0.5_f32, lanes), code.real_with_bits(scaled, SCALE)];
        let subnormal = code.bits_of(code.fma(code.real_of(magnitude), half, least));
        code.with_sign_of(code.with(Sub, code.fold("umax", magnitude, subnormal), SCALE), scaled)
    }
}

impl<'c> Code<'_, 'c> {
    /// Scales a value, if the instruction set can take it apart.
    fn with_exponent_raised(&self, plain: Value<'c>) -> Option<Value<'c>> {
        let [exponent, mantissa, join] = self.isa.exponents.filter(|_| lanes_of(plain) == 16)?;
        let all_lanes = self.context.i16_type().const_all_ones().into();
        let [from_one_to_two, usual_rounding] = [0, 4].map(|it| self.number(it));
        let call = |name, operands: &[Value<'c>]| {
            self.intrinsic(name, &[], &[operands, &[plain, all_lanes, usual_rounding]].concat())
        };
        let raised = self.with(FAdd, call(exponent, &[plain])?, SCALE / BINADE);
        call(join, &[call(mantissa, &[plain, from_one_to_two])?, raised])
    }

    /// Numbers from `LEAST_NORMAL` to its double lie a quantum apart, so a sum that falls there is rounded as a subnormal is.
    fn scaled_product(&self, factor: Value<'c>, wave: Value<'c>) -> Value<'c> {
        let usual = self.op(FMul, factor, wave);
        let offset = self.with_sign_of(self.like(self.bits_of(usual), LEAST_NORMAL), usual);
        let rounded = self.op(FSub, self.fma(factor, wave, offset), offset);
        self.select(
            self.is_subnormal(usual),
            self.with_sign_of(self.bits_of(rounded), usual),
            usual,
        )
    }

    /// Likewise, but the offset has the term's sign and is taken from it, which is exact. It is twice
    /// `LEAST_NORMAL` if the result has that sign too, and else once.
    fn scaled_fma(&self, factor: Value<'c>, wave: Value<'c>, term: Value<'c>) -> Value<'c> {
        let usual = self.fma(factor, wave, term);
        let [mean, half] = [(LEAST_NORMAL + BINADE / 2, term), (SCALE, usual)]
            .map(|(bits, signed)| self.with_sign_of(self.like(self.bits_of(term), bits), signed));
        let offset = self.op(FAdd, mean, half);
        let rounded = self.op(FAdd, self.fma(factor, wave, self.op(FSub, term, offset)), offset);
        let unsigned = self.with(Shl, self.bits_of(term), 1);
        let is_fine = self.compare(ULT, unsigned, self.like(unsigned, COARSE << 1));
        let is_rounded = self.op(And, self.is_subnormal(usual), is_fine);
        self.select(is_rounded, self.with_sign_of(self.bits_of(rounded), usual), usual)
    }

    fn is_subnormal(&self, scaled: Value<'c>) -> Value<'c> {
        let bits = self.with(And, self.bits_of(scaled), NORMAL_BITS);
        self.compare(EQ, bits, self.like(bits, 0))
    }

    /// For bits whose own sign is that one already, or positive.
    fn with_sign_of(&self, bits: Value<'c>, signed: Value<'c>) -> Value<'c> {
        self.real_of(self.op(Or, bits, self.with(And, self.bits_of(signed), SIGN)))
    }

    fn magnitude(&self, real: Value<'c>) -> Value<'c> {
        self.with(And, self.bits_of(real), !SIGN)
    }

    fn bits_of(&self, real: Value<'c>) -> Value<'c> {
        self.convert(BitCast, real, Type::I32)
    }

    fn real_of(&self, bits: Value<'c>) -> Value<'c> {
        self.convert(BitCast, bits, Type::F32)
    }

    fn real_with_bits(&self, like: Value<'c>, bits: i64) -> Value<'c> {
        self.real_of(self.like(self.bits_of(like), bits))
    }
}
