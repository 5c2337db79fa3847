//! Turns partials into the result of a reduction, in a kernel, to the bits of `stencilc_plan::Reducer`.

use inkwell::values::InstructionOpcode as I;
use inkwell::{FloatPredicate as Reals, IntPredicate as Ints};
use stencilc_plan::{DIGIT_BITS, PARTIAL_WORDS, Reducer, Type, Unary};

use super::code::{Code, Value, lanes_of};
use super::reduce::{MANTISSA_BITS, folding, lowered, scale_at, special_across};

/// As `Reducer::result`, for a partial of at most 2^20 terms.
pub fn result<'c>(
    code: &Code<'_, 'c>,
    reducer: Reducer,
    words: [Value<'c>; PARTIAL_WORDS],
) -> Value<'c> {
    let [level, special, high, _, middle, _, low, _] = words;
    result_of(code, reducer, [level, special, high], || rounded_sum(code, [high, middle, low]))
}

/// Emits a loop that visits a thread's share of some partials.
pub type Partials<'a, 'c> = dyn Fn(&dyn Fn([Value<'c>; PARTIAL_WORDS])) + 'a;

/// As `Reducer::merge` and `Reducer::result`, for the partials of a GPU's blocks, whose digits each fit a
/// word. `across` is that of `Accumulator::finish`.
pub fn merged_result<'c>(
    code: &Code<'_, 'c>,
    reducer: Reducer,
    partials: &Partials<'_, 'c>,
    across: impl Fn(&str, Value<'c>) -> Value<'c>,
) -> Value<'c> {
    let zero = code.constant(0_i64, 1);
    let folded = |op, word: usize, neutral: i64| {
        let total = code.variable(code.constant(neutral, 1));
        partials(&|words| code.set(total, code.fold(op, code.get(total), words[word])));
        across(op, code.get(total))
    };
    if reducer != Reducer::RealSum {
        let key = folded(folding(reducer), 2, reducer.neutral_key());
        return result_of(code, reducer, [zero, zero, key], || zero);
    }
    let (level, special) = (folded("smax", 0, 0), code.variable(code.constant(0.0, 1)));
    // A whole grid's digits may outgrow a word, so each gives its upper half to the place above.
    let places = [(); 4].map(|()| code.variable(zero));
    partials(&|[own, not_finite, high, _, middle, _, low, _]| {
        code.set(
            special,
            code.op(I::FAdd, code.get(special), code.convert(I::BitCast, not_finite, Type::F64)),
        );
        let digits = lowered(code, [high, middle, low], code.op(I::Sub, level, own));
        for (digit, places) in digits.into_iter().zip(places.windows(2)) {
            for (&place, half) in places.iter().zip(halves(code, digit)) {
                code.set(place, code.op(I::Add, code.get(place), half));
            }
        }
    });
    let (special, places) = (
        special_across(code, code.get(special), &across),
        places.map(|it| across("add", code.get(it))),
    );
    result_of(code, reducer, [level, special, zero], || rounded_long_sum(code, places))
}

/// What a word carries to the digit above, and what it keeps.
fn halves<'c>(code: &Code<'_, 'c>, word: Value<'c>) -> [Value<'c>; 2] {
    [code.with(I::AShr, word, DIGIT_BITS), code.with(I::And, word, (1 << DIGIT_BITS) - 1)]
}

/// Like [`rounded_sum`], with one more digit above the top one.
fn rounded_long_sum<'c>(code: &Code<'_, 'c>, mut places: [Value<'c>; 4]) -> Value<'c> {
    for place in (1..4).rev() {
        let [carry, kept] = halves(code, places[place]);
        (places[place - 1], places[place]) = (code.op(I::Add, places[place - 1], carry), kept);
    }
    let [top, high, middle, low] = places;
    let short = [code.op(I::Add, code.with(I::Shl, top, DIGIT_BITS), high), middle, low];
    // If the top two digits do not fit a real, all that counts of the last is whether it is 0.
    let long = [top, high, code.op(I::Or, middle, code.fold("smin", low, code.like(low, 1)))];
    let (long, bound) = (rounded_sum(code, long), 1 << (MANTISSA_BITS - DIGIT_BITS));
    let is_short =
        code.compare(Ints::ULT, code.with(I::Add, top, bound), code.like(top, 2 * bound));
    code.select(is_short, rounded_sum(code, short), code.with(I::FMul, long, 1 << DIGIT_BITS))
}

/// `units` gives a real sum in units of its top digit.
fn result_of<'c>(
    code: &Code<'_, 'c>,
    reducer: Reducer,
    [level, special, key]: [Value<'c>; 3],
    units: impl FnOnce() -> Value<'c>,
) -> Value<'c> {
    let real = match reducer {
        Reducer::RealSum => {
            let special = code.convert(I::BitCast, special, Type::F64);
            let sum = code.op(I::FDiv, units(), scale_at(code, level));
            code.select(
                code.compare_reals(Reals::UNE, special, code.like(special, 0)),
                special,
                sum,
            )
        }
        Reducer::RealMin | Reducer::RealMax => {
            let is_negative = code.compare(Ints::SLT, key, code.like(key, 0));
            code.convert(
                I::BitCast,
                code.select(is_negative, code.with(I::Xor, key, i64::MAX), key),
                Type::F64,
            )
        }
        _ => return code.cast(key, Type::I64, reducer.result_type()),
    };
    code.select(
        code.compare_reals(Reals::UNO, real, real),
        code.constant(f64::NAN, lanes_of(real)),
        real,
    )
}

/// The digits' sum in units of the top one, rounded once.
fn rounded_sum<'c>(code: &Code<'_, 'c>, [high, middle, low]: [Value<'c>; 3]) -> Value<'c> {
    let carried = |to, from| code.op(I::Add, to, halves(code, from)[0]);
    let middle = carried(middle, low);
    let power = |exponent: i64| code.constant(2_f64.powi(exponent as i32), lanes_of(high));
    let digit = |word, place: i64| {
        let bits = code.convert(I::SIToFP, halves(code, word)[1], Type::F64);
        code.op(I::FMul, bits, power(-place * DIGIT_BITS))
    };
    let (high, middle, low) = (
        code.convert(I::SIToFP, carried(high, middle), Type::F64),
        digit(middle, 1),
        digit(low, 2),
    );
    let rounded = code.op(I::FAdd, high, middle);
    let error = code.op(I::FSub, middle, code.op(I::FSub, rounded, high));
    // Beside a large error the last digit would not fit, and all that counts is whether it is 0.
    let is_large = code.compare_reals(
        Reals::OGE,
        code.unary(Unary::Abs, Type::F64, error),
        power(8 - DIGIT_BITS),
    );
    let is_sticky =
        code.op(I::And, is_large, code.compare_reals(Reals::OGT, low, code.like(low, 0)));
    code.op(
        I::FAdd,
        rounded,
        code.op(I::FAdd, error, code.select(is_sticky, power(-1 - DIGIT_BITS), low)),
    )
}
