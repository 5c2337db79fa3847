//! A short cut for a sum of `F32`s: as long as they differ little in size, `F64`s add them without rounding.

use inkwell::IntPredicate::{SLE, SLT};
use inkwell::values::InstructionOpcode as I;
use stencilc_plan::Type;

use super::code::{Code, Value, Variable};

/// How many more bits an `F64` has than an `F32`.
const SPARE_BITS: i64 = 29;
const MANTISSA_BITS: i64 = 23;
/// With more terms, too few sums would qualify.
pub const MOST_TERMS: i64 = 1 << 11;

pub struct NarrowSum<'c> {
    total: Variable<'c>,
    /// The bits of the greatest size, and those of the least other than 0, less 1.
    greatest: Variable<'c>,
    least: Variable<'c>,
}

impl<'c> NarrowSum<'c> {
    pub fn new(code: &Code<'_, 'c>, lanes: u32) -> Self {
        let bits = |value| code.variable(code.like(code.numbers(0..lanes), value));
        Self { total: code.variable(code.constant(0.0, lanes)), greatest: bits(0), least: bits(-1) }
    }

    pub fn add(&self, code: &Code<'_, 'c>, term: Value<'c>, mask: Option<Value<'c>>) {
        let term = mask.map_or(term, |mask| code.select(mask, term, code.like(term, 0)));
        let size = code.with(I::And, code.convert(I::BitCast, term, Type::I32), i32::MAX.into());
        code.set(self.greatest, code.fold("smax", code.get(self.greatest), size));
        code.set(self.least, code.fold("umin", code.get(self.least), code.with(I::Sub, size, 1)));
        code.set(
            self.total,
            code.op(I::FAdd, code.get(self.total), code.cast(term, Type::F32, Type::F64)),
        );
    }

    /// The sum of at most so many terms, and whether it is exact.
    pub fn finish(&self, code: &Code<'_, 'c>, terms: i64) -> [Value<'c>; 2] {
        let [greatest, least] =
            [("smax", self.greatest), ("umin", self.least)].map(|(op, bits)| {
                code.with(I::LShr, code.across_lanes(op, code.get(bits)), MANTISSA_BITS)
            });
        let room = SPARE_BITS - i64::from((terms as u64).next_power_of_two().ilog2());
        let fits = code.compare(SLE, code.op(I::Sub, greatest, least), code.like(least, room));
        let is_finite = code.compare(SLT, greatest, code.like(greatest, 0xff));
        let (mut total, mut lanes) =
            (code.get(self.total), super::code::lanes_of(code.get(self.total)));
        while lanes > 2 {
            lanes /= 2;
            let [low, high] =
                [0, lanes].map(|first| code.shuffle(total, total, first..first + lanes));
            total = code.op(I::FAdd, low, high);
        }
        [
            code.op(I::FAdd, code.lane(total, 0), code.lane(total, 1)),
            code.op(I::And, fits, is_finite),
        ]
    }
}
