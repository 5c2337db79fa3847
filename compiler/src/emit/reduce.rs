//! Accumulates a reduction in each lane or thread, as `stencilc_plan::Partial` defines it.
//!
//! A real sum scales each term so that its top digit is the integer part, and peels off the digits
//! by truncation. All of that is exact, and so are the digits' sums for 2^21 terms.

use inkwell::values::InstructionOpcode as I;
use inkwell::{FloatPredicate as Reals, IntPredicate as Ints};
use stencilc_plan::{DIGIT_BITS, LOWEST_UNIT, PARTIAL_WORDS, Reducer, Type, Unary};

use super::cells::Cells;
use super::code::{Code, Value, Variable, lanes_of};
use crate::ir::Offset;
use crate::kernel::Body;

/// One for each of a body's reductions.
pub struct Accumulators<'c>(Vec<Accumulator<'c>>);

impl<'c> Accumulators<'c> {
    pub fn new(code: &Code<'_, 'c>, body: &Body, lanes: u32) -> Self {
        Self(body.reduced().map(|(reducer, _)| Accumulator::new(code, reducer, lanes)).collect())
    }

    pub fn add(&self, cells: &mut Cells<'_, 'c>, at: Offset, mask: Option<Value<'c>>) {
        for ((_, term), total) in cells.frame.body.reduced().zip(&self.0) {
            total.add(cells.frame.code, cells.value(term, at), mask);
        }
    }

    /// The words of the partials; see [`Accumulator::finish`].
    pub fn finish(
        &self,
        code: &Code<'_, 'c>,
        across: impl Fn(&str, Value<'c>) -> Value<'c>,
    ) -> Vec<Value<'c>> {
        self.0.iter().flat_map(|total| total.finish(code, &across)).collect()
    }
}

pub enum Accumulator<'c> {
    Key(Reducer, Variable<'c>),
    Sum(Sum<'c>),
}

pub struct Sum<'c> {
    /// A power of two: the inverse of the top digit's unit.
    scale: Variable<'c>,
    digits: [Variable<'c>; 3],
    special: Variable<'c>,
}

const EXPONENT_BIAS: i64 = 1023;
pub const MANTISSA_BITS: i64 = 52;

impl<'c> Accumulator<'c> {
    /// At most how many vectors of 64-bit lanes it holds.
    pub const VECTORS: i64 = 5;

    pub fn new(code: &Code<'_, 'c>, reducer: Reducer, lanes: u32) -> Self {
        Self::with(code, reducer, lanes, |empty| code.variable(empty))
    }

    /// One that lies in a buffer from this address on. It is emptied if `is_new`.
    pub fn at(
        code: &Code<'_, 'c>,
        reducer: Reducer,
        lanes: u32,
        address: Value<'c>,
        is_new: bool,
    ) -> Self {
        let mut next = address;
        Self::with(code, reducer, lanes, |empty| {
            let variable = code.variable_at(next, empty.get_type());
            next = code.element(next, Type::I64, code.constant(i64::from(lanes), 1));
            if is_new {
                code.set(variable, empty);
            }
            variable
        })
    }

    fn with(
        code: &Code<'_, 'c>,
        reducer: Reducer,
        lanes: u32,
        mut variable: impl FnMut(Value<'c>) -> Variable<'c>,
    ) -> Self {
        if reducer != Reducer::RealSum {
            return Self::Key(reducer, variable(code.constant(reducer.neutral_key(), lanes)));
        }
        let [high, middle, low, special] = [(); 4].map(|()| variable(code.constant(0.0, lanes)));
        let scale = variable(scale_at(code, code.constant(0i64, lanes)));
        Self::Sum(Sum { scale, digits: [high, middle, low], special })
    }

    /// Takes in the lanes of `term` that are in `mask`.
    pub fn add(&self, code: &Code<'_, 'c>, term: Value<'c>, mask: Option<Value<'c>>) {
        let masked = |value, neutral| {
            mask.map_or(value, |mask| code.select(mask, value, code.like(value, neutral)))
        };
        match *self {
            Self::Sum(ref sum) => sum.add(code, masked(term, 0)),
            Self::Key(reducer, total) => {
                let key = masked(key(code, reducer, term), reducer.neutral_key());
                code.set(total, code.fold(folding(reducer), code.get(total), key));
            }
        }
    }

    /// The words of the partial. `across` folds an `I64` over all lanes or threads, as `Code::fold`.
    pub fn finish(
        &self,
        code: &Code<'_, 'c>,
        across: impl Fn(&str, Value<'c>) -> Value<'c>,
    ) -> [Value<'c>; PARTIAL_WORDS] {
        let zero = code.constant(0i64, 1);
        let (level, special, digits) = match *self {
            Self::Key(reducer, total) => {
                (zero, zero, [across(folding(reducer), code.get(total)), zero, zero])
            }
            Self::Sum(ref sum) => {
                let own = sum.level(code);
                let level = across("smax", own);
                sum.rise(code, own, code.splat(level, lanes_of(own)));
                let digits = sum.digits.map(|digit| {
                    across("add", code.convert(I::FPToSI, code.get(digit), Type::I64))
                });
                (level, special_across(code, code.get(sum.special), &across), digits)
            }
        };
        let [a, b, c] = digits.map(|digit| [digit, code.with(I::AShr, digit, 63)]);
        [level, special, a[0], a[1], b[0], b[1], c[0], c[1]]
    }
}

impl<'c> Code<'_, 'c> {
    /// Two integers' `add`, `or`, `smin` or `smax`.
    pub fn fold(&self, op: &str, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        match op {
            "add" => self.op(I::Add, a, b),
            "or" => self.op(I::Or, a, b),
            _ => self.apply(&format!("llvm.{op}"), &[a, b]),
        }
    }
}

pub fn folding(reducer: Reducer) -> &'static str {
    match reducer {
        Reducer::RealSum | Reducer::IntegerSum => "add",
        Reducer::RealMin | Reducer::IntegerMin | Reducer::All => "smin",
        Reducer::RealMax | Reducer::IntegerMax | Reducer::Any => "smax",
    }
}

/// As `Reducer::of_term`.
fn key<'c>(code: &Code<'_, 'c>, reducer: Reducer, term: Value<'c>) -> Value<'c> {
    if reducer.result_type() != Type::F64 {
        return code.cast(term, reducer.result_type(), Type::I64);
    }
    let bits = code.convert(I::BitCast, term, Type::I64);
    let negative = code.compare(Ints::SLT, bits, code.like(bits, 0));
    let ordered = code.select(negative, code.with(I::Xor, bits, i64::MAX), bits);
    code.select(
        code.compare_reals(Reals::UNO, term, term),
        code.like(bits, !reducer.neutral_key()),
        ordered,
    )
}

/// The digits of a sum at a level that is higher `by` so much.
pub fn lowered<'c>(code: &Code<'_, 'c>, digits: [Value<'c>; 3], by: Value<'c>) -> [Value<'c>; 3] {
    std::array::from_fn(|place| {
        (0..=place).fold(code.like(digits[0], 0), |other, distance| {
            let is_case = code.compare(Ints::EQ, by, code.like(by, distance as i64));
            code.select(is_case, digits[place - distance], other)
        })
    })
}

pub fn scale_at<'c>(code: &Code<'_, 'c>, level: Value<'c>) -> Value<'c> {
    let exponent =
        code.with(I::Add, code.with(I::Mul, level, -DIGIT_BITS), EXPONENT_BIAS - LOWEST_UNIT);
    code.convert(I::BitCast, code.with(I::Shl, exponent, MANTISSA_BITS), Type::F64)
}

fn biased_exponent<'c>(code: &Code<'_, 'c>, positive: Value<'c>) -> Value<'c> {
    code.with(I::LShr, code.convert(I::BitCast, positive, Type::I64), MANTISSA_BITS)
}

impl<'c> Sum<'c> {
    fn add(&self, code: &Code<'_, 'c>, term: Value<'c>) {
        let size = |value| code.unary(Unary::Abs, Type::F64, value);
        let (zero, base) = (code.like(term, 0), code.like(term, 1 << DIGIT_BITS));
        let scaled = code.variable(code.op(I::FMul, term, code.get(self.scale)));
        code.rarely(code.compare_reals(Reals::UGE, size(code.get(scaled)), base), || {
            let finite = code.unary(Unary::IsFinite, Type::F64, term);
            code.set(
                self.special,
                code.op(I::FAdd, code.get(self.special), code.select(finite, zero, term)),
            );
            let term = code.select(finite, term, zero);
            let above_lowest =
                code.with(I::Sub, biased_exponent(code, size(term)), EXPONENT_BIAS + LOWEST_UNIT);
            let level = self.level(code);
            self.rise(
                code,
                level,
                code.fold("smax", level, code.floor_divide(above_lowest, DIGIT_BITS)),
            );
            code.set(scaled, code.op(I::FMul, term, code.get(self.scale)));
        });
        // Each digit is the difference of two truncations, so that none waits for the one before.
        let (mut shifted, mut above) = (code.get(scaled), None);
        for total in self.digits {
            let whole = code.apply("llvm.trunc", &[shifted]);
            let digit = above.map_or(whole, |above| code.fma(above, code.negate_real(base), whole));
            code.set(total, code.op(I::FAdd, code.get(total), digit));
            (shifted, above) = (code.op(I::FMul, shifted, base), Some(whole));
        }
    }

    fn level(&self, code: &Code<'_, 'c>) -> Value<'c> {
        let exponent = biased_exponent(code, code.get(self.scale));
        code.floor_divide(
            code.op(I::Sub, code.like(exponent, EXPONENT_BIAS - LOWEST_UNIT), exponent),
            DIGIT_BITS,
        )
    }

    /// Moves up to a higher level, dropping the digits that fall out at the bottom.
    fn rise(&self, code: &Code<'_, 'c>, from: Value<'c>, to: Value<'c>) {
        let moved =
            lowered(code, self.digits.map(|digit| code.get(digit)), code.op(I::Sub, to, from));
        self.digits.into_iter().zip(moved).for_each(|(digit, moved)| code.set(digit, moved));
        code.set(self.scale, scale_at(code, to));
    }
}

/// The bits of the sum of the terms that are not finite. A NaN counts as both infinities.
pub fn special_across<'c>(
    code: &Code<'_, 'c>,
    special: Value<'c>,
    across: &impl Fn(&str, Value<'c>) -> Value<'c>,
) -> Value<'c> {
    let flag = |how| {
        code.cast(code.compare_reals(how, special, code.like(special, 0)), Type::Bool, Type::I64)
    };
    let flags =
        across("or", code.op(I::Or, flag(Reals::UGT), code.with(I::Shl, flag(Reals::ULT), 1)));
    let sums = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    (1..).zip(sums).fold(code.like(flags, 0), |other, (case, sum)| {
        let is_case = code.compare(Ints::EQ, flags, code.like(flags, case));
        code.select(is_case, code.like(flags, sum.to_bits() as i64), other)
    })
}
