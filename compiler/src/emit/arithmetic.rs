//! The language's operations as LLVM instructions, to the bit as `stencilc_plan` computes them.
//!
//! Invariant: no operand makes an instruction trap or give poison, so discarded lanes are harmless.

use inkwell::values::{BasicValue, InstructionOpcode as I};
use inkwell::{FloatPredicate as Reals, IntPredicate as Ints};
use stencilc_plan::{Binary, Function, Scalar, Type, Unary};

use super::code::{Code, Value, lanes_of};
use super::maths;
use crate::target::Entry;

impl<'c> Code<'_, 'c> {
    pub fn unary(&self, op: Unary, ty: Type, a: Value<'c>) -> Value<'c> {
        let number = |value| self.like(a, value);
        match op {
            Unary::Not => self.with(I::Xor, a, 1),
            Unary::Neg if ty.is_real() => self.negate_real(a),
            Unary::Neg => self.op(I::Sub, number(0), a),
            Unary::Abs if ty.is_real() => self.apply("llvm.fabs", &[a]),
            Unary::Abs => self.apply("llvm.smax", &[a, self.unary(Unary::Neg, ty, a)]),
            Unary::Sign => {
                let cases = [(Binary::Equal, 0), (Binary::Less, -1), (Binary::Greater, 1)];
                cases.into_iter().fold(a, |other, (test, sign)| {
                    self.select(self.binary(test, ty, a, number(0)), number(sign), other)
                })
            }
            Unary::IsFinite if ty.is_real() => {
                let infinity = self.constant(Scalar::real(ty, f64::INFINITY), lanes_of(a));
                self.compare_reals(Reals::OLT, self.unary(Unary::Abs, ty, a), infinity)
            }
            Unary::IsFinite => self.constant(true, lanes_of(a)),
            _ if !ty.is_real() => a,
            Unary::Sqrt => self.apply("llvm.sqrt", &[a]),
            Unary::Floor => self.apply("llvm.floor", &[a]),
            Unary::Ceil => self.apply("llvm.ceil", &[a]),
            Unary::Round => self.apply("llvm.rint", &[a]),
            Unary::Call(function) => maths::call(self, function, ty, &[a]),
        }
    }

    pub fn binary(&self, op: Binary, ty: Type, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        let pick = |real, integer| self.op(if ty.is_real() { real } else { integer }, a, b);
        let compare = |reals, signed, unsigned| match ty {
            Type::F32 | Type::F64 if a.is_const() => self.compare_reals(reals, self.fenced(a), b),
            Type::F32 | Type::F64 => self.compare_reals(reals, a, self.fenced(b)),
            Type::I32 | Type::I64 => self.compare(signed, a, b),
            _ => self.compare(unsigned, a, b),
        };
        match op {
            Binary::Add => pick(I::FAdd, I::Add),
            Binary::Sub => pick(I::FSub, I::Sub),
            Binary::Mul => pick(I::FMul, I::Mul),
            Binary::Div => self.op(I::FDiv, a, b),
            Binary::FloorDiv if ty.is_real() => self.divide_reals(ty, a, b).0,
            Binary::Mod if ty.is_real() => self.divide_reals(ty, a, b).1,
            Binary::FloorDiv => self.divide_integers(a, b).0,
            Binary::Mod => self.divide_integers(a, b).1,
            Binary::Pow if ty.is_real() => maths::call(self, Function::Pow, ty, &[a, b]),
            Binary::Pow => self.integer_power(a, b),
            Binary::Min | Binary::Max if ty.is_real() => {
                // With both fenced, x86 still finds its own `min`, which is exactly this select.
                let (a, b) = (self.fenced(a), self.fenced(b));
                let how = if op == Binary::Min { Reals::OLT } else { Reals::OGT };
                self.select(self.compare_reals(how, a, b), a, b)
            }
            // LLVM's pass that regroups these for a GPU may never end on a chain that repeats an operand.
            Binary::Min | Binary::Max
                if self.isa.entry == Entry::Grid && !a.is_const() && !b.is_const() =>
            {
                let (wide, register) = if ty == Type::I64 { (ty, "l") } else { (Type::I32, "r") };
                let name = if op == Binary::Min { "min" } else { "max" };
                let text = format!("{name}.s{} $0, $1, $2;", 8 * wide.bytes());
                let operands = [a, b].map(|it| self.cast(it, ty, wide));
                self.cast(
                    self.opaque(text, format!("={register},{register},{register}"), &operands),
                    wide,
                    ty,
                )
            }
            Binary::Min => self.select(self.binary(Binary::Less, ty, a, b), a, b),
            Binary::Max => self.select(self.binary(Binary::Greater, ty, a, b), a, b),
            Binary::Less => compare(Reals::OLT, Ints::SLT, Ints::ULT),
            Binary::LessEqual => compare(Reals::OLE, Ints::SLE, Ints::ULE),
            Binary::Greater => compare(Reals::OGT, Ints::SGT, Ints::UGT),
            Binary::GreaterEqual => compare(Reals::OGE, Ints::SGE, Ints::UGE),
            Binary::Equal => compare(Reals::OEQ, Ints::EQ, Ints::EQ),
            Binary::NotEqual => compare(Reals::UNE, Ints::NE, Ints::NE),
            Binary::And => self.op(I::And, a, b),
            Binary::Or => self.op(I::Or, a, b),
            Binary::Call(function) => maths::call(self, function, ty, &[a, b]),
        }
    }

    /// The same real, at no cost, but unknown to LLVM. It takes a select between a constant and what
    /// is compared with it for a minimum, and then loses the signs of zeros and the places of NaNs.
    pub fn fenced(&self, value: Value<'c>) -> Value<'c> {
        self.apply("llvm.arithmetic.fence", &[value])
    }

    /// `op` with a constant on its right, which is cheaper where that is a power of two or a power.
    pub fn binary_constant(&self, op: Binary, a: Value<'c>, b: Scalar) -> Value<'c> {
        let (ty, number) = (b.ty, b.as_i64());
        match op {
            _ if ty.is_real() || number <= 0 => {}
            Binary::FloorDiv => return self.floor_divide(a, number),
            Binary::Mod => {
                return self.op(I::Sub, a, self.with(I::Mul, self.floor_divide(a, number), number));
            }
            Binary::Pow => {
                return (0..number.ilog2()).rev().fold(a, |power, bit| {
                    let square = self.op(I::Mul, power, power);
                    if number >> bit & 1 == 1 { self.op(I::Mul, square, a) } else { square }
                });
            }
            _ => {}
        }
        self.binary(op, ty, a, self.constant(b, lanes_of(a)))
    }

    /// By a positive constant.
    pub fn floor_divide(&self, a: Value<'c>, divisor: i64) -> Value<'c> {
        if divisor.count_ones() == 1 {
            return self.with(I::AShr, a, divisor.ilog2().into());
        }
        // The quotient of a negative number is the complement of its complement's.
        let sign = self.select(
            self.compare(Ints::SLT, a, self.like(a, 0)),
            self.like(a, -1),
            self.like(a, 0),
        );
        self.op(I::Xor, self.with(I::UDiv, self.op(I::Xor, a, sign), divisor), sign)
    }

    pub fn clamp(&self, value: Value<'c>, least: Value<'c>, most: Value<'c>) -> Value<'c> {
        self.apply("llvm.smax", &[self.apply("llvm.smin", &[value, most]), least])
    }

    pub fn cast(&self, value: Value<'c>, from: Type, to: Type) -> Value<'c> {
        let unsigned = |ty| matches!(ty, Type::Bool | Type::U8);
        match (from, to) {
            _ if from == to => value,
            // The fences keep LLVM from narrowing the arithmetic around them.
            (Type::F16, Type::F32) => self.fenced(self.convert_half(value, to)),
            (Type::F32, Type::F16) => self.convert_half(self.fenced(value), to),
            (Type::BF16, Type::F32) => self.convert(
                I::BitCast,
                self.with(I::Shl, self.convert(I::ZExt, value, Type::I32), 16),
                to,
            ),
            (Type::F32, Type::BF16) => self.upper_half(value),
            _ if from.is_half() || to.is_half() => {
                self.cast(self.cast(value, from, Type::F32), Type::F32, to)
            }
            (_, Type::Bool) => self.binary(Binary::NotEqual, from, value, self.like(value, 0)),
            (Type::F32, Type::F64) => self.convert(I::FPExt, value, to),
            (Type::F64, Type::F32) => self.convert(I::FPTrunc, value, to),
            (Type::F32 | Type::F64, _) => self.saturate(value, from, to),
            _ if unsigned(from) && to.is_real() => {
                self.cast(self.cast(value, from, Type::I32), Type::I32, to)
            }
            _ if unsigned(from) => self.convert(I::ZExt, value, to),
            _ if to.is_real() => self.convert(I::SIToFP, value, to),
            _ => self.resize(value, to),
        }
    }

    /// The nearest `BF16`. x86's own instruction would flush subnormals to zero.
    fn upper_half(&self, value: Value<'c>) -> Value<'c> {
        const QUIET: i64 = 1 << 22;
        let bits = self.convert(I::BitCast, value, Type::I32);
        let is_odd = self.with(I::And, self.with(I::LShr, bits, 16), 1);
        let rounded = self.op(I::Add, self.with(I::Add, bits, 0x7fff), is_odd);
        let kept = self.select(
            self.compare_reals(Reals::UNO, value, value),
            self.with(I::Or, bits, QUIET),
            rounded,
        );
        self.resize(self.with(I::LShr, kept, 16), Type::BF16)
    }

    fn saturate(&self, value: Value<'c>, from: Type, to: Type) -> Value<'c> {
        let [least, most] = [f64::MIN, f64::MAX].map(|limit| Scalar::real(to, limit));
        let lanes = lanes_of(value);
        let bound = |limit: f64| self.constant(Scalar::real(from, limit), lanes);
        let below = self.compare_reals(Reals::OLT, value, bound(least.as_f64()));
        let above = self.compare_reals(Reals::OGE, value, bound(most.as_f64() + 1.0));
        let unfit = self.op(
            I::Or,
            self.op(I::Or, below, above),
            self.compare_reals(Reals::UNO, value, value),
        );
        let fit = self.select(unfit, self.like(value, 0), value);
        let whole = self.resize(self.convert(I::FPToSI, fit, to.computed()), to);
        self.select(
            below,
            self.constant(least, lanes),
            self.select(above, self.constant(most, lanes), whole),
        )
    }

    fn divide_integers(&self, a: Value<'c>, b: Value<'c>) -> (Value<'c>, Value<'c>) {
        let zero = self.like(a, 0);
        // Dividing by 0 traps, and so does dividing the least integer by -1.
        let trivial = self.compare(Ints::ULE, self.with(I::Add, b, 1), self.like(a, 1));
        let divisor = self.select(trivial, self.like(a, 1), b);
        let quotient = self.op(I::SDiv, a, divisor);
        let remainder = self.op(I::Sub, a, self.op(I::Mul, quotient, divisor));
        let opposite = self.compare(Ints::SLT, self.op(I::Xor, remainder, b), zero);
        let down = self.op(I::And, self.compare(Ints::NE, remainder, zero), opposite);
        let quotient = self.select(down, self.with(I::Sub, quotient, 1), quotient);
        let remainder = self.select(down, self.op(I::Add, remainder, b), remainder);
        (self.select(trivial, self.op(I::Mul, a, b), quotient), remainder)
    }

    fn integer_power(&self, base: Value<'c>, exponent: Value<'c>) -> Value<'c> {
        let zero = self.like(base, 0);
        let negative = self.compare(Ints::SLT, exponent, zero);
        let power = self.variable(self.select(negative, zero, self.like(base, 1)));
        let (square, bits) =
            (self.variable(base), self.variable(self.select(negative, zero, exponent)));
        self.repeat_while(
            || self.across_lanes("or", self.compare(Ints::NE, self.get(bits), zero)),
            || {
                let odd = self.compare(Ints::NE, self.with(I::And, self.get(bits), 1), zero);
                let product = self.op(I::Mul, self.get(power), self.get(square));
                self.set(power, self.select(odd, product, self.get(power)));
                self.set(square, self.op(I::Mul, self.get(square), self.get(square)));
                self.set(bits, self.with(I::LShr, self.get(bits), 1));
            },
        );
        self.get(power)
    }

    /// As `numpy.divmod`.
    fn divide_reals(&self, ty: Type, a: Value<'c>, b: Value<'c>) -> (Value<'c>, Value<'c>) {
        let zero = self.like(a, 0);
        let is = |how, value| self.compare_reals(how, value, zero);
        let (ratio, rest) = (self.op(I::FDiv, a, b), self.exact_remainder(ty, a, b));
        let quotient = self.op(I::FDiv, self.op(I::FSub, a, rest), b);
        let down = self.op(
            I::And,
            is(Reals::UNE, rest),
            self.op(I::Xor, is(Reals::OLT, b), is(Reals::OLT, rest)),
        );
        let quotient = self.select(down, self.with(I::FSub, quotient, 1), quotient);
        let remainder = self.select(down, self.op(I::FAdd, rest, b), rest);
        let remainder =
            self.select(is(Reals::OEQ, rest), self.apply("llvm.copysign", &[zero, b]), remainder);

        let whole = self.unary(Unary::Floor, ty, quotient);
        let half = self.constant(Scalar::real(ty, 0.5), lanes_of(a));
        let up = self.compare_reals(Reals::OGT, self.op(I::FSub, quotient, whole), half);
        let whole = self.select(up, self.with(I::FAdd, whole, 1), whole);
        let whole = self.select(
            is(Reals::OEQ, quotient),
            self.apply("llvm.copysign", &[zero, ratio]),
            whole,
        );
        (self.select(is(Reals::OEQ, b), ratio, whole), remainder)
    }

    /// C's `fmod` by long division, since `frem` is inexact on the GPU.
    fn exact_remainder(&self, ty: Type, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        let constant = |value| self.constant(Scalar::real(ty, value), lanes_of(a));
        let divisor = self.unary(Unary::Abs, ty, b);
        let positive = self.compare_reals(Reals::OGT, divisor, constant(0.0));
        let defined = self.op(I::And, self.unary(Unary::IsFinite, ty, a), positive);
        let rest =
            self.variable(self.select(defined, self.unary(Unary::Abs, ty, a), constant(f64::NAN)));
        let multiple = self.variable(divisor);
        let fits = |value| self.compare_reals(Reals::OLE, value, self.get(rest));
        let doubled = || self.with(I::FMul, self.get(multiple), 2);
        self.repeat_while(
            || self.across_lanes("or", fits(doubled())),
            || self.set(multiple, self.select(fits(doubled()), doubled(), self.get(multiple))),
        );
        self.repeat_while(
            || self.across_lanes("or", fits(divisor)),
            || {
                let subtract = self.op(I::And, fits(divisor), fits(self.get(multiple)));
                let less = self.op(I::FSub, self.get(rest), self.get(multiple));
                self.set(rest, self.select(subtract, less, self.get(rest)));
                self.set(multiple, self.op(I::FMul, self.get(multiple), constant(0.5)));
            },
        );
        self.apply("llvm.copysign", &[self.get(rest), a])
    }

    /// The real in [0, 1) that Philox4x32-10 gives for an `I64` key and counter.
    pub fn random(&self, key: Value<'c>, counter: Value<'c>) -> Value<'c> {
        let halves =
            |word| [word, self.with(I::LShr, word, 32)].map(|half| self.resize(half, Type::I32));
        let widen = |half| self.convert(I::ZExt, half, Type::I64);
        let ([first, second], mut key) = (halves(counter), halves(key));
        let mut state = [first, second, self.like(first, 0), self.like(first, 0)];
        for _ in 0..10 {
            let [low0, high0] = halves(self.with(I::Mul, widen(state[0]), 0xD251_1F53));
            let [low1, high1] = halves(self.with(I::Mul, widen(state[2]), 0xCD9E_8D57));
            let mix = |high, word, key| self.op(I::Xor, self.op(I::Xor, high, word), key);
            state = [mix(high1, state[1], key[0]), low1, mix(high0, state[3], key[1]), low0];
            let weyl = [0x9E37_79B9_u32, 0xBB67_AE85].map(|step| i64::from(step as i32));
            key = [0, 1].map(|half| self.with(I::Add, key[half], weyl[half]));
        }
        let high = self.with(I::Shl, widen(state[0]), 21);
        let top = self.op(I::Or, high, widen(self.with(I::LShr, state[1], 11)));
        let unit = self.constant(f64::EPSILON / 2.0, lanes_of(counter));
        self.op(I::FMul, self.convert(I::SIToFP, top, Type::F64), unit)
    }
}
