//! Reductions whose result does not depend on the order or grouping of their terms.
//!
//! A real sum cuts each term into 32-bit digits at fixed binary positions, and adds up exactly the
//! three highest positions that any term reaches. A term's digits depend on nothing but the term,
//! and what is dropped of it is less than 2^-64 of the largest term.

use serde::{Deserialize, Serialize};

use crate::{Binary, Operator, Scalar, Type};

/// The width of a digit.
pub const DIGIT_BITS: i64 = 32;
/// The top digit at level `k` counts units of `2^(32k + LOWEST_UNIT)`. At level 0 the third digit
/// counts the smallest subnormal.
pub const LOWEST_UNIT: i64 = -1010;
/// The size of a [`Partial`] as kernels write it and ranks exchange it.
pub const PARTIAL_WORDS: usize = 8;
pub const PARTIAL_BYTES: usize = size_of::<[u64; PARTIAL_WORDS]>();
/// How many reductions may share a pass. The sums of more would not stay in registers.
pub const MOST_JOINED: usize = 4;

/// Terms have the result's type: `F64` for reals, `I64` for integers, `Bool` for `any` and `all`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reducer {
    RealSum,
    RealMin,
    RealMax,
    IntegerSum,
    IntegerMin,
    IntegerMax,
    Any,
    All,
}

/// The reduction of some of the terms. All but a real sum use only the first digit, for a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Partial {
    level: i64,
    /// The sum of the terms that are not finite.
    special: f64,
    /// The most significant first, without carries between them.
    digits: [i128; 3],
}

/// Those of the reductions that share a pass.
#[derive(Clone, Debug, PartialEq)]
pub struct Partials(pub Vec<(Reducer, Partial)>);

impl Partials {
    pub fn empty(reducers: impl Iterator<Item = Reducer>) -> Self {
        Self(reducers.map(|reducer| (reducer, reducer.empty())).collect())
    }

    /// Takes in what kernels have written: for each block or call, the partials in their order.
    pub fn add(&mut self, written: &[[u64; PARTIAL_WORDS]]) {
        for of_block in written.chunks(self.0.len()) {
            for ((reducer, total), words) in self.0.iter_mut().zip(of_block) {
                *total = reducer.merge(*total, Partial::from_words(words));
            }
        }
    }
}

impl Partial {
    pub fn to_words(self) -> [u64; PARTIAL_WORDS] {
        let [a, b, c] = self.digits.map(|digit| [digit as u64, (digit >> 64) as u64]);
        [self.level as u64, self.special.to_bits(), a[0], a[1], b[0], b[1], c[0], c[1]]
    }

    pub fn from_words(words: &[u64; PARTIAL_WORDS]) -> Self {
        let digit = |at: usize| i128::from(words[at]) | i128::from(words[at + 1]) << 64;
        let digits = [digit(2), digit(4), digit(6)];
        Self { level: words[0] as i64, special: f64::from_bits(words[1]), digits }
    }

    fn of_key(key: i64) -> Self {
        Self { level: 0, special: 0.0, digits: [key.into(), 0, 0] }
    }

    fn key(self) -> i64 {
        self.digits[0] as i64
    }

    fn of_real(term: f64) -> Self {
        if !term.is_finite() {
            return Self { special: term, ..Self::of_key(0) };
        }
        let biased = (term.to_bits() >> 52 & 0x7ff) as i64;
        let mantissa = i128::from(term.to_bits() & ((1 << 52) - 1) | u64::from(biased != 0) << 52);
        let level = (biased - 1023 - LOWEST_UNIT).max(0) / DIGIT_BITS;
        let units = mantissa << (biased.max(1) - 1075 - lowest_unit(level));
        let sign = if term < 0.0 { -1 } else { 1 };
        let digits = [2, 1, 0].map(|place| sign * (units >> (place * DIGIT_BITS) & 0xffff_ffff));
        Self { level, special: 0.0, digits }
    }

    fn plus(self, other: Self) -> Self {
        let (mut high, low) = if self.level < other.level { (other, self) } else { (self, other) };
        let below = (high.level - low.level) as usize;
        for (digit, term) in high.digits.iter_mut().skip(below).zip(low.digits) {
            *digit += term;
        }
        Self { special: self.special + other.special, ..high }
    }

    fn real_sum(self) -> f64 {
        if self.special != 0.0 {
            return self.special;
        }
        let [high, middle, low] = self.digits;
        let middle = middle + (low >> DIGIT_BITS);
        let mut units = (high << DIGIT_BITS) + middle;
        let (low, mut unit) = (low & 0xffff_ffff, lowest_unit(self.level));
        if units.unsigned_abs() < 1 << 90 {
            units = (units << DIGIT_BITS) + low;
        } else {
            // Far below the rounding position, all that counts is whether anything is left.
            (units, unit) = (units | i128::from(low != 0), unit + DIGIT_BITS);
        }
        // Two factors, as one could be out of range. A subnormal sum has too few bits to round.
        let power = |exponent: i64| f64::from_bits(((exponent + 1023) as u64) << 52);
        units as f64 * power(unit / 2) * power(unit - unit / 2)
    }
}

fn lowest_unit(level: i64) -> i64 {
    (level - 2) * DIGIT_BITS + LOWEST_UNIT
}

/// Maps the bits of a real to an integer of the same order, with -0 below +0, and back.
fn ordered(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

impl Operator {
    /// Combines two dense runs element by element. Real extremes are those of reductions over cells.
    pub fn fold_into(self, totals: &mut [u8], terms: &[u8], element: Type) {
        let extreme = |reducer: Reducer, a, b| {
            reducer.result(reducer.merge(reducer.of_term(a), reducer.of_term(b)))
        };
        for (total, term) in totals.chunks_mut(element.bytes()).zip(terms.chunks(element.bytes())) {
            let [a, b] = [&*total, term].map(|bytes| Scalar::read(element, bytes));
            let result = match (self, element.is_real()) {
                (Self::Sum, _) => Binary::Add.apply(a, b),
                (Self::Product, _) => Binary::Mul.apply(a, b),
                (Self::Min, false) => Binary::Min.apply(a, b),
                (Self::Max, false) => Binary::Max.apply(a, b),
                (Self::Min, true) => {
                    extreme(Reducer::RealMin, a.cast(Type::F64), b.cast(Type::F64))
                }
                (Self::Max, true) => {
                    extreme(Reducer::RealMax, a.cast(Type::F64), b.cast(Type::F64))
                }
            };
            result.cast(element).write(total);
        }
    }
}

impl Reducer {
    pub fn result_type(self) -> Type {
        match self {
            Self::RealSum | Self::RealMin | Self::RealMax => Type::F64,
            Self::IntegerSum | Self::IntegerMin | Self::IntegerMax => Type::I64,
            Self::Any | Self::All => Type::Bool,
        }
    }

    /// Whether reducing no cells is an error.
    pub fn needs_cells(self) -> bool {
        matches!(self, Self::RealMin | Self::RealMax | Self::IntegerMin | Self::IntegerMax)
    }

    /// The key of no terms.
    pub fn neutral_key(self) -> i64 {
        match self {
            Self::RealSum | Self::IntegerSum | Self::Any => 0,
            Self::RealMin | Self::IntegerMin => i64::MAX,
            Self::RealMax | Self::IntegerMax => i64::MIN,
            Self::All => 1,
        }
    }

    pub fn empty(self) -> Partial {
        Partial::of_key(self.neutral_key())
    }

    pub fn of_term(self, term: Scalar) -> Partial {
        match self {
            Self::RealSum => Partial::of_real(term.as_f64()),
            // The opposite of the neutral key beats every other, and reads back as a NaN.
            Self::RealMin | Self::RealMax if term.as_f64().is_nan() => {
                Partial::of_key(!self.neutral_key())
            }
            Self::RealMin | Self::RealMax => Partial::of_key(ordered(term.bits as i64)),
            _ => Partial::of_key(term.as_i64()),
        }
    }

    pub fn merge(self, a: Partial, b: Partial) -> Partial {
        Partial::of_key(match self {
            Self::RealSum => return a.plus(b),
            Self::IntegerSum => a.key().wrapping_add(b.key()),
            Self::RealMin | Self::IntegerMin | Self::All => a.key().min(b.key()),
            Self::RealMax | Self::IntegerMax | Self::Any => a.key().max(b.key()),
        })
    }

    pub fn result(self, total: Partial) -> Scalar {
        let real = match self {
            Self::RealSum => total.real_sum(),
            Self::RealMin | Self::RealMax => f64::from_bits(ordered(total.key()) as u64),
            _ => return Scalar::integer(self.result_type(), total.key()),
        };
        if real.is_nan() { f64::NAN } else { real }.into()
    }
}
