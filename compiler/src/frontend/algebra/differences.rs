//! Finite differences: `weights` and `diff`.

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{One, ToPrimitive, Zero};
use stencilc_plan::{Binary, Diagnostic, Result, Scalar, Type};

use super::Algebra;
use crate::frontend::symbols::AxisName;
use crate::frontend::terms::{Kind, Op, Place, Value};
use crate::limits;
use crate::wording::counted;

impl<'a> Algebra<'a> {
    /// `total / spacing**power`, also where that power is beyond the range of the total's type.
    pub fn over_spacing(
        &self,
        total: Value,
        spacing: Value,
        power: usize,
        place: Place,
    ) -> Result<Value> {
        let (kind, exponent) = (self.kind(total), self.constant(power as i64)?);
        let scale = self.power(spacing, exponent, self.site.get())?;
        let Some(known) = self.as_constant(scale) else {
            return self.make(Op::OverSpacing(power, place), &[total, spacing], kind);
        };
        let is_single = kind == Kind::Typed(Type::F32);
        if known.cast(if is_single { Type::F32 } else { Type::F64 }).is_normal() {
            return match place {
                Place::InSum => self.chained(Binary::Div, total, scale),
                Place::Alone => self.binary(Binary::Div, total, scale),
            };
        }
        // Each of these quotients lies between the total and the result.
        let wide = self.cast(total, if is_single { Kind::Typed(Type::F64) } else { kind })?;
        let result =
            (0..power).try_fold(wide, |so_far, _| self.binary(Binary::Div, so_far, spacing))?;
        self.cast(result, kind)
    }

    /// The axis of a `diff`, and how far along it the derivative is taken.
    pub fn demand_centre(&self, value: Value) -> Result<(AxisName, f64)> {
        let Some((axis, steps)) = self.as_shift(value).filter(|it| !it.1.is_empty()) else {
            return Ok((self.demand_axis(value)?, 0.0));
        };
        let mut centre = 0.0;
        for (op, step) in steps {
            let step = self.demand_constant_number("the distance of a derivative", step)?.as_f64();
            centre += if op == Binary::Add { step } else { -step };
        }
        if centre.abs() == 0.5 {
            return Ok((axis, centre));
        }
        let name = self.axis_name(axis);
        Err(Diagnostic::error(format!(
            "a derivative is taken at `{name}`, `{name} + 1/2` or `{name} - 1/2`"
        ))
        .help(format!(
            "shift the result for whole cells, as in `diff(...)[{name}+1]`, or use `weights`"
        )))
    }

    pub fn demand_derivative(&self, value: Value) -> Result<usize> {
        let derivative = self.demand_constant_integer("the derivative's degree", value)?;
        usize::try_from(derivative).ok().filter(|&it| it < limits::POINTS).ok_or_else(|| {
            let most = limits::POINTS - 1;
            Diagnostic::error(format!(
                "a derivative's degree is from 0 to {most}, not {derivative}"
            ))
        })
    }

    pub fn weights(&self, derivative: usize, points: &[Scalar]) -> Result<Vec<f64>> {
        if points.len() <= derivative {
            let (needed, given) = (counted(derivative + 1, "point", "points"), points.len());
            return Err(Diagnostic::error(format!(
                "derivative {derivative} needs at least {needed}, but is given {given}"
            )));
        }
        if points.len() > limits::POINTS {
            let limit = limits::POINTS;
            return Err(Diagnostic::error(format!(
                "a finite difference has at most {limit} points"
            )));
        }
        let exact = points.iter().map(|point| match point.ty.is_real() {
            true => BigRational::from_float(point.as_f64()),
            false => Some(BigInt::from(point.as_i64()).into()),
        });
        let exact: Vec<_> = exact
            .collect::<Option<_>>()
            .ok_or_else(|| Diagnostic::error("the points of a finite difference must be finite"))?;
        // Denominators are powers of two, so the largest makes integers of all points.
        let scale = exact.iter().map(|point| point.denom().clone()).max().unwrap_or_default();
        let whole: Vec<_> = exact.iter().map(|point| (point * &scale).to_integer()).collect();
        let words = whole.iter().map(|point| point.bits() as usize / 64 + 1).max().unwrap_or(1);
        self.budget.spend(whole.len().pow(2) * (derivative + 2) * words.pow(2))?;
        (0..whole.len()).map(|at| weight(derivative, &whole, at, &scale)).collect()
    }
}

/// The derivative at 0 of the polynomial that is 1 at one of `points / scale` and 0 at the others.
fn weight(derivative: usize, points: &[BigInt], at: usize, scale: &BigInt) -> Result<f64> {
    let mut coefficients = vec![BigInt::zero(); derivative + 1];
    coefficients[0] = BigInt::one();
    let mut denominator = BigInt::one();
    for (_, point) in points.iter().enumerate().filter(|&(other, _)| other != at) {
        denominator *= &points[at] - point;
        let negated = -point;
        for power in (0..=derivative).rev() {
            let (lower, rest) = coefficients.split_at_mut(power);
            rest[0] *= &negated;
            if let Some(lower) = lower.last() {
                rest[0] += lower;
            }
        }
    }
    if denominator.is_zero() {
        return Err(Diagnostic::error("the points of a finite difference must all differ"));
    }
    let numerator = (1..=derivative)
        .fold(coefficients[derivative].clone(), |so_far, factor| so_far * factor * scale);
    // Adding 0 turns the -0 of a negative denominator into +0.
    Ok(BigRational::new_raw(numerator, denominator).to_f64().unwrap_or(f64::NAN) + 0.0)
}
