//! The operations on values, for constants, run scalars and the reference interpreter.
//!
//! Every operation is total, as it is in a cell. Where scalars must fail instead (a division by
//! zero, say), the frontend puts a `Require` in front. Both operands have the same type.

use serde::{Deserialize, Serialize};

use crate::{Function, Scalar, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Unary {
    Neg,
    Abs,
    Sign,
    /// Of a truth value.
    Not,
    // The rest take reals only.
    Sqrt,
    Floor,
    Ceil,
    Round,
    IsFinite,
    Call(Function),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Of reals only.
    Div,
    FloorDiv,
    Mod,
    /// Of integers only; 0 for a negative exponent. Reals use `Call(Function::Pow)`.
    Pow,
    Min,
    Max,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Equal,
    NotEqual,
    And,
    Or,
    Call(Function),
}

impl Unary {
    pub fn result_type(self, operand: Type) -> Type {
        if self == Self::IsFinite { Type::Bool } else { operand }
    }

    pub fn apply(self, a: Scalar) -> Scalar {
        if !a.ty.is_real() {
            let value = a.as_i64();
            return match self {
                Self::Not => (!a.is_true()).into(),
                Self::Neg => Scalar::integer(a.ty, value.wrapping_neg()),
                Self::Abs => Scalar::integer(a.ty, value.wrapping_abs()),
                Self::Sign => Scalar::integer(a.ty, value.signum()),
                Self::IsFinite => true.into(),
                _ => a,
            };
        }
        // An f64 is wide enough that rounding these results to f32 gives the f32 result.
        let value = a.as_f64();
        let result = match self {
            Self::Neg => -value,
            Self::Abs => value.abs(),
            Self::Sign if value == 0.0 => 0.0,
            Self::Sign => value.signum(),
            Self::Sqrt => value.sqrt(),
            Self::Floor => value.floor(),
            Self::Ceil => value.ceil(),
            Self::Round => value.round_ties_even(),
            Self::Not => return (value == 0.0).into(),
            Self::IsFinite => return value.is_finite().into(),
            Self::Call(function) => return call(function, a, a),
        };
        Scalar::real(a.ty, result)
    }
}

impl Binary {
    pub fn is_comparison(self) -> bool {
        use Binary::*;
        matches!(self, Less | LessEqual | Greater | GreaterEqual | Equal | NotEqual)
    }

    pub fn result_type(self, operands: Type) -> Type {
        if self.is_comparison() { Type::Bool } else { operands }
    }

    pub fn apply(self, a: Scalar, b: Scalar) -> Scalar {
        use std::cmp::Ordering::{Equal, Greater, Less};
        let order = || {
            if a.ty.is_real() {
                a.as_f64().partial_cmp(&b.as_f64())
            } else {
                Some(a.as_i64().cmp(&b.as_i64()))
            }
        };
        match self {
            Self::Less => (order() == Some(Less)).into(),
            Self::LessEqual => matches!(order(), Some(Less | Equal)).into(),
            Self::Greater => (order() == Some(Greater)).into(),
            Self::GreaterEqual => matches!(order(), Some(Greater | Equal)).into(),
            Self::Equal => (order() == Some(Equal)).into(),
            Self::NotEqual => (order() != Some(Equal)).into(),
            Self::Min if order() == Some(Less) => a,
            Self::Max if order() == Some(Greater) => a,
            Self::Min | Self::Max => b,
            Self::And => (a.is_true() && b.is_true()).into(),
            Self::Or => (a.is_true() || b.is_true()).into(),
            Self::Call(function) => call(function, a, b),
            _ if a.ty.is_real() => self.of_reals(a, b),
            _ => Scalar::integer(a.ty, self.of_integers(a.as_i64(), b.as_i64())),
        }
    }

    fn of_reals(self, a: Scalar, b: Scalar) -> Scalar {
        let (x, y) = (a.as_f64(), b.as_f64());
        let result = match self {
            Self::Add => x + y,
            Self::Sub => x - y,
            Self::Mul => x * y,
            Self::FloorDiv => divide_down(a.ty, x, y).0,
            Self::Mod => divide_down(a.ty, x, y).1,
            Self::Pow => return call(Function::Pow, a, b),
            _ => x / y,
        };
        Scalar::real(a.ty, result)
    }

    fn of_integers(self, a: i64, b: i64) -> i64 {
        let rounds_down = || a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Pow if b < 0 => 0,
            Self::Pow => (0..63).rev().fold(1, |power: i64, bit| {
                power.wrapping_mul(power).wrapping_mul(if b >> bit & 1 == 1 { a } else { 1 })
            }),
            _ if b == 0 => 0,
            Self::Mod => a.wrapping_rem(b) + if rounds_down() { b } else { 0 },
            _ => a.wrapping_div(b) - i64::from(rounds_down()),
        }
    }
}

/// `a * b + c` for reals of one type, rounded once.
pub fn fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar {
    match a.ty {
        Type::F32 => (a.as_f64() as f32).mul_add(b.as_f64() as f32, c.as_f64() as f32).into(),
        _ => a.as_f64().mul_add(b.as_f64(), c.as_f64()).into(),
    }
}

fn call(function: Function, a: Scalar, b: Scalar) -> Scalar {
    match a.ty {
        Type::F32 => function.apply_f32(a.as_f64() as f32, b.as_f64() as f32).into(),
        _ => function.apply_f64(a.as_f64(), b.as_f64()).into(),
    }
}

/// Quotient and remainder as `numpy.divmod` gives them, each step rounded to `ty`.
fn divide_down(ty: Type, a: f64, b: f64) -> (f64, f64) {
    let round = |value| Scalar::real(ty, value).as_f64();
    let mut remainder = a % b;
    if b == 0.0 {
        return (a / b, remainder);
    }
    let mut quotient = round(round(a - remainder) / b);
    if remainder == 0.0 {
        remainder = 0f64.copysign(b);
    } else if (b < 0.0) != (remainder < 0.0) {
        remainder += b;
        quotient = round(quotient - 1.0);
    }
    if quotient == 0.0 {
        return (0f64.copysign(a / b), remainder);
    }
    let whole = quotient.floor();
    (if quotient - whole > 0.5 { whole + 1.0 } else { whole }, remainder)
}
