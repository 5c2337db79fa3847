//! A constant divisor's reciprocal in two parts, so that a quotient is `a*high + a*low`.

use stencilc_plan::{Scalar, Type};

/// A quotient by a whole number up to this is never near the middle between two `F64`s.
const LARGEST_DIVISOR: f64 = 1024.0;

/// Both parts have one sign, or an infinite dividend would give a NaN, and -0 would give +0.
pub fn split_reciprocal(divisor: Scalar) -> Option<[Scalar; 2]> {
    let (ty, divisor) = (divisor.ty, divisor.as_f64());
    let shortfall = |high: Scalar| (-high.as_f64()).mul_add(divisor, 1.0);
    let mut high = Scalar::real(ty, divisor.recip());
    if high.is_normal() && shortfall(high) < 0.0 {
        // The next number toward 0.
        high.bits -= 1;
    }
    let low = Scalar::real(ty, shortfall(high) / divisor);
    (high.is_normal() && low.is_normal()).then_some([high, low])
}

/// The parts, if they give the correctly rounded quotient of any dividend that is not below 2^-959.
pub fn exact_reciprocal(divisor: Scalar) -> Option<[Scalar; 2]> {
    let size = divisor.as_f64().abs();
    let is_small_and_whole = size <= LARGEST_DIVISOR && size.fract() == 0.0;
    (divisor.ty == Type::F64 && is_small_and_whole).then(|| split_reciprocal(divisor))?
}
