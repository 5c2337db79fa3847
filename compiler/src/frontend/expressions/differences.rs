//! Finite differences: `weights` and `diff`.

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{One, ToPrimitive, Zero};
use stencilc_grammar::syntax::Call;
use stencilc_plan::{Binary, Diagnostic, Result, Scalar, Type};

use crate::frontend::Checker;
use crate::frontend::demands::counted;
use crate::frontend::value::{Kind, Op, Place, Value};
use crate::limits;

impl<'a> Checker<'a> {
    pub fn call_weights(&mut self, call: &'a Call) -> Result<Value> {
        let arguments = self.positional(call, 2)?;
        let derivative = self.eval_as(&arguments[0].value, Self::demand_derivative)?;
        let points: Vec<_> = self.eval_as(&arguments[1].value, |this, list| {
            let items = this.demand_items(list)?;
            items.into_iter().map(|item| this.demand_constant_number("a point", item)).collect()
        })?;
        let weights = self.weights(derivative, &points)?;
        let weights: Vec<_> =
            weights.into_iter().map(|it| self.constant(it)).collect::<Result<_>>()?;
        self.list(&weights)
    }

    pub fn call_diff(&mut self, call: &'a Call, place: Place) -> Result<Value> {
        let arguments = self.positional(call, 4)?;
        let value = self.eval_as(&arguments[0].value, |this, value| this.demand_number(value))?;
        let axis = self.eval_as(&arguments[1].value, Self::demand_axis)?;
        let derivative = self.eval_as(&arguments[2].value, Self::demand_derivative)?;
        let order = self.eval_constant_integer("the order of accuracy", &arguments[3].value)?;
        if order < 2 || order % 2 != 0 {
            return Err(self
                .error(
                    arguments[3].span,
                    format!("the order of accuracy is {order}, but must be even and positive"),
                )
                .help("for a one-sided difference, use `weights`"));
        }
        self.facts(value).grid.map(|grid| self.position(grid, axis)).transpose()?;
        let reach = ((derivative as i64 + 1) / 2 - 1 + order / 2).min(limits::POINTS as i64);
        let points: Vec<_> = (-reach..=reach).map(Scalar::from).collect();
        let mut terms = Vec::new();
        for (weight, point) in self.weights(derivative, &points)?.into_iter().zip(-reach..) {
            if weight != 0.0 {
                let (weight, shifted) =
                    (self.constant(weight)?, self.shift(value, &[(axis, point as i32)])?);
                terms.push(self.binary(Binary::Mul, weight, shifted)?);
            }
        }
        let terms = self.list(&terms)?;
        let total = self.fold(Binary::Add, terms)?;
        let spacing = self.spacing_value(axis)?;
        self.over_spacing(total, spacing, derivative, place)
    }

    /// `total / spacing**power`, also where that power is beyond the range of the total's type.
    pub fn over_spacing(
        &mut self,
        total: Value,
        spacing: Value,
        power: usize,
        place: Place,
    ) -> Result<Value> {
        let (kind, exponent) = (self.kind(total), self.constant(power as i64)?);
        let scale = self.power(spacing, exponent, self.scope.span)?;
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

    fn demand_derivative(&mut self, value: Value) -> Result<usize> {
        let derivative = self.demand_constant_integer("the derivative's degree", value)?;
        usize::try_from(derivative).ok().filter(|&it| it < limits::POINTS).ok_or_else(|| {
            let most = limits::POINTS - 1;
            Diagnostic::error(format!(
                "a derivative's degree is from 0 to {most}, not {derivative}"
            ))
        })
    }

    fn weights(&mut self, derivative: usize, points: &[Scalar]) -> Result<Vec<f64>> {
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
