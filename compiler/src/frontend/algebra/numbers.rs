//! The types of numbers, and the operators on them.
//!
//! Invariant: the operands of every operation made here have one kind, which is never `u8`, `f16` or `bf16`.

use stencilc_grammar::syntax::BinaryOperator;
use stencilc_plan::{
    Binary, Diagnostic, Function, Reducer, Result, Scalar, SourceSpan, Type, Unary,
};

use super::Algebra;
use crate::frontend::terms::{Check, INTEGER, Kind, Op, REAL, Stage, Store, Value};

/// The largest constant power of a real that is multiplied out.
const MULTIPLIED_OUT: u64 = 8;

/// The kind in which two numbers meet.
fn common(a: Kind, b: Kind) -> Kind {
    match (a, b) {
        (Kind::Typed(a), Kind::Typed(b)) => Kind::Typed(a.promoted(b)),
        (Kind::Typed(ty), plain) | (plain, Kind::Typed(ty)) if ty.is_real() || plain == INTEGER => {
            Kind::Typed(ty.computed())
        }
        (INTEGER, INTEGER) => INTEGER,
        _ => REAL,
    }
}

fn real(kind: Kind) -> Kind {
    if kind.is_real() { kind } else { REAL }
}

impl<'a> Algebra<'a> {
    pub fn wide_integer(&self, value: i128) -> Result<Value> {
        self.constant(i64::try_from(value).map_err(|_| too_wide())?)
    }

    /// Converts a number or truth value as a cast does.
    pub fn cast(&self, value: Value, kind: Kind) -> Result<Value> {
        if self.kind(value) == kind {
            return Ok(value);
        }
        if let (Some(scalar), INTEGER, Kind::Typed(ty)) =
            (self.as_constant(value), self.kind(value), kind)
            && !ty.is_real()
            && scalar.cast(ty).as_i64() != scalar.as_i64()
        {
            return Err(Diagnostic::error(format!("the constant {scalar:?} does not fit {ty}"))
                .help("work in a wider type, such as `i64(...)`"));
        }
        if self.stage(value) == Stage::Scalar && kind == Kind::Typed(Type::F32) {
            self.warn_of_lost_picks(value)?;
        }
        if self.stage(value) > Stage::Constant && kind == Kind::Typed(Type::F32) {
            self.warn_of_lost_product(value);
        }
        // Casting the scalars that a cell picks from keeps f64 instructions out of f32 kernels.
        if self.stage(value) == Stage::Cell && kind.is_real() {
            let operands = self.operands(value);
            match self[value].op {
                Op::Element(Store::Table(table)) => {
                    let table = self.rebuild(table, |item| self.cast(item, kind))?;
                    return self.make(Op::Element(Store::Table(table)), &operands, kind);
                }
                ref op @ (Op::Choose | Op::Select)
                    if operands[1..].iter().all(|&item| self.stage(item) < Stage::Cell) =>
                {
                    let (op, mut cast) = (op.clone(), vec![operands[0]]);
                    for &item in &operands[1..] {
                        cast.push(self.cast(item, kind)?);
                    }
                    return self.make(op, &cast, kind);
                }
                _ => {}
            }
        }
        self.make(Op::Cast, &[value], kind)
    }

    /// Converts a value as an assignment to a `target` of this kind does.
    pub fn convert(&self, value: Value, kind: Kind, target: &str) -> Result<Value> {
        if !kind.is_number() {
            let wanted = if kind == Kind::Text { "a string" } else { "a truth value" };
            let fits = self.kind(value) == kind;
            return if fits { Ok(value) } else { Err(self.mismatch(wanted, value)) };
        }
        if self.kind(self.demand_number(value)?).is_real() && !kind.is_real() {
            let help = match kind {
                Kind::Typed(ty) => format!("cut it toward zero with `{ty}(...)`"),
                _ => {
                    "start the variable as a real, such as `0.0`, or cut the value with `i64(...)`"
                        .into()
                }
            };
            let message = format!("{target} holds integers, but is given a real");
            return Err(Diagnostic::error(message).help(help));
        }
        self.cast(value, kind)
    }

    /// A number as it takes part in arithmetic.
    pub fn promote(&self, value: Value) -> Result<Value> {
        let kind = self.kind(self.demand_number(value)?);
        self.cast(value, common(kind, kind))
    }

    fn common_kind(&self, values: &[Value]) -> Result<Kind> {
        values.iter().try_fold(INTEGER, |kind, &value| {
            Ok(common(kind, self.kind(self.demand_number(value)?)))
        })
    }

    /// Casts numbers to the kind in which they meet. Truth values and strings meet only their like.
    pub fn unify(&self, values: &[Value]) -> Result<Vec<Value>> {
        let first = values.first().map(|&value| self.kind(value));
        if let Some(kind @ (Kind::Truth | Kind::Text)) = first {
            return values.iter().map(|&value| self.convert(value, kind, "")).collect();
        }
        let kind = self.common_kind(values)?;
        values.iter().map(|&value| self.cast(value, kind)).collect()
    }

    fn apply(&self, op: Op, operands: &[Value], kind: Kind) -> Result<Value> {
        let operands: Vec<_> =
            operands.iter().map(|&value| self.cast(value, kind)).collect::<Result<_>>()?;
        let is_truth = match op {
            Op::Binary(binary) => binary.is_comparison(),
            _ => op == Op::Unary(Unary::IsFinite),
        };
        self.make(op, &operands, if is_truth { Kind::Truth } else { kind })
    }

    /// Applies an operation that takes reals.
    pub fn on_reals(&self, op: Op, operands: &[Value]) -> Result<Value> {
        let kind = real(self.common_kind(operands)?);
        self.apply(op, operands, kind)
    }

    pub fn unary(&self, op: Unary, value: Value) -> Result<Value> {
        let kind = self.common_kind(&[value])?;
        if kind == INTEGER && op != Unary::Sign && self.as_constant(value) == Some(i64::MIN.into())
        {
            return Err(too_wide());
        }
        self.apply(Op::Unary(op), &[value], kind)
    }

    /// Applies an operation that cannot fail at run time.
    pub fn binary(&self, op: Binary, a: Value, b: Value) -> Result<Value> {
        let kind = self.common_kind(&[a, b])?;
        if let (INTEGER, Some(a), Some(b)) = (kind, self.as_constant(a), self.as_constant(b))
            && overflows(op, a.as_i64(), b.as_i64())
        {
            return Err(too_wide());
        }
        self.apply(Op::Binary(op), &[a, b], if op == Binary::Div { real(kind) } else { kind })
    }

    /// Like `binary`, where the terms of `a` may be regrouped with those around the result.
    pub fn chained(&self, op: Binary, a: Value, b: Value) -> Result<Value> {
        let kind = self.common_kind(&[a, b])?;
        if kind.is_typed_real() && self.stage(a) == Stage::Cell {
            return self.apply(Op::Chained(op), &[a, b], kind);
        }
        self.binary(op, a, b)
    }

    /// Applies any operator but `and` and `or`.
    pub fn operate(
        &self,
        operator: BinaryOperator,
        a: Value,
        b: Value,
        span: SourceSpan,
    ) -> Result<Value> {
        let op = match operator {
            BinaryOperator::Power => return self.power(a, b, span),
            BinaryOperator::Equal => return self.equal(Binary::Equal, a, b),
            BinaryOperator::NotEqual => return self.equal(Binary::NotEqual, a, b),
            BinaryOperator::FloorDivide => {
                return self.partial(Binary::FloorDiv, Check::Divisor, [a, b], span);
            }
            BinaryOperator::Modulo => {
                return self.partial(Binary::Mod, Check::Divisor, [a, b], span);
            }
            BinaryOperator::Multiply => Binary::Mul,
            BinaryOperator::Divide => Binary::Div,
            BinaryOperator::Add => Binary::Add,
            BinaryOperator::Subtract => Binary::Sub,
            BinaryOperator::Less => Binary::Less,
            BinaryOperator::LessEqual => Binary::LessEqual,
            BinaryOperator::Greater => Binary::Greater,
            BinaryOperator::GreaterEqual => Binary::GreaterEqual,
            BinaryOperator::And => Binary::And,
            BinaryOperator::Or => Binary::Or,
        };
        self.binary(op, a, b)
    }

    /// An operation whose right operand must pass a check if both are scalar integers.
    fn partial(
        &self,
        op: Binary,
        check: Check,
        [a, b]: [Value; 2],
        span: SourceSpan,
    ) -> Result<Value> {
        let kind = self.common_kind(&[a, b])?;
        if kind.is_real() || self.stage(a).max(self.stage(b)) == Stage::Cell {
            return self.binary(op, a, b);
        }
        let b = self.cast(b, kind)?;
        let b = self.checked(check, b, span)?;
        self.binary(op, a, b)
    }

    /// An integer that must pass a check: now if that can be told, or else when the run gets there.
    pub fn checked(&self, check: Check, value: Value, span: SourceSpan) -> Result<Value> {
        let known = self.constant_if_known(value)?;
        match self.as_constant(known).map(Scalar::as_i64) {
            Some(known) if !check.passes(known) && !self.is_conditional.get() => {
                Err(check.failure(self, known).at(span))
            }
            _ => self.make(Op::Checked(check, span), &[value], self.kind(value)),
        }
    }

    pub fn power(&self, base: Value, exponent: Value, span: SourceSpan) -> Result<Value> {
        let kind = self.common_kind(&[base, exponent])?;
        // Only as a constant does a negative exponent make a real of an integer.
        let known = self.constant_if_known(exponent)?;
        let is_negative = self.as_constant(known).is_some_and(|it| it.as_f64() < 0.0);
        let exponent = if is_negative && !kind.is_real() { known } else { exponent };
        let whole = self.as_constant(exponent).filter(|it| !it.ty.is_real()).map(Scalar::as_i64);
        if !kind.is_real() && whole.is_none_or(|power| power >= 0) {
            return self.partial(Binary::Pow, Check::Exponent, [base, exponent], span);
        }
        let Some(power) = whole.filter(|power| power.unsigned_abs() <= MULTIPLIED_OUT) else {
            return self.on_reals(Op::Binary(Binary::Call(Function::Pow)), &[base, exponent]);
        };
        let (base, one) = (self.cast(base, real(kind))?, self.constant(1.0)?);
        let one = self.cast(one, real(kind))?;
        if power == 0 && self.checks_cells(base)? {
            // The base stays in the graph, so that a bad index in it still stops the run.
            let either_way = self.on_reals(Op::Unary(Unary::IsFinite), &[base])?;
            return self.select(either_way, one, one);
        }
        if power == 0 {
            return self.make(Op::After, &[base, one], real(kind));
        }
        let product =
            (1..power.abs()).try_fold(base, |so_far, _| self.binary(Binary::Mul, so_far, base))?;
        if power < 0 { self.binary(Binary::Div, one, product) } else { Ok(product) }
    }

    fn checks_cells(&self, value: Value) -> Result<bool> {
        let per_cell = |part| self.stage(part) == Stage::Cell;
        let mut parts = self.parts(value, per_cell)?.into_iter();
        Ok(parts
            .any(|part| per_cell(part) && matches!(self[part].op, Op::Checked(..) | Op::At(..))))
    }

    fn equal(&self, op: Binary, a: Value, b: Value) -> Result<Value> {
        match (self.kind(a), self.kind(b)) {
            (Kind::Truth, Kind::Truth) => {
                let numbers =
                    [self.cast(a, Kind::Typed(Type::I32))?, self.cast(b, Kind::Typed(Type::I32))?];
                self.make(Op::Binary(op), &numbers, Kind::Truth)
            }
            (Kind::Text, Kind::Text) | (Kind::Type, Kind::Type) => {
                match [a, b].into_iter().find(|&side| self.stage(side) > Stage::Constant) {
                    Some(side) => Err(self.not_constant("a string that is compared", side)),
                    None => self.constant((a == b) == (op == Binary::Equal)),
                }
            }
            (Kind::Text, _) => Err(self.mismatch("a string to compare with", b)),
            (Kind::Type, _) => Err(self.mismatch("a type to compare with", b)),
            _ => self.binary(op, a, b),
        }
    }

    /// Picks between two values by a condition that is no constant.
    pub fn select(&self, condition: Value, a: Value, b: Value) -> Result<Value> {
        if self.kind(a).is_number() && self.kind(b).is_number() {
            let both = self.unify(&[a, b])?;
            return self.make(Op::Select, &[condition, both[0], both[1]], self.kind(both[0]));
        }
        match (self.kind(a), self.kind(b)) {
            (Kind::Text, Kind::Text) => {
                self.demand_scalar("a condition that picks a string", condition)?;
                self.make(Op::Select, &[condition, a, b], Kind::Text)
            }
            (Kind::Truth, Kind::Truth) => self.make(Op::Select, &[condition, a, b], Kind::Truth),
            (Kind::List, Kind::List) if self.length(a) == self.length(b) => {
                let (a, b) = (self.demand_items(a)?, self.demand_items(b)?);
                let pairs = a.into_iter().zip(b).map(|(a, b)| self.select(condition, a, b));
                let items = pairs.collect::<Result<Vec<_>>>()?;
                self.list(&items)
            }
            _ => {
                let (a, b) = (self.describe(a), self.describe(b));
                Err(Diagnostic::error(format!("the branches of this `if` do not go together: {a} and {b}"))
                    .help("unless the condition is a constant, both are numbers, truth values, strings or lists of one length"))
            }
        }
    }

    /// How a term is reduced, and the term in the kind of the result.
    pub fn reducer(&self, op: Binary, term: Value) -> Result<(Reducer, Value)> {
        let (reducer, kind) = match (op, self.kind(term).is_real()) {
            (Binary::Or, _) => (Reducer::Any, Kind::Truth),
            (Binary::And, _) => (Reducer::All, Kind::Truth),
            (Binary::Add, true) => (Reducer::RealSum, REAL),
            (Binary::Min, true) => (Reducer::RealMin, REAL),
            (_, true) => (Reducer::RealMax, REAL),
            (Binary::Add, false) => (Reducer::IntegerSum, INTEGER),
            (Binary::Min, false) => (Reducer::IntegerMin, INTEGER),
            (_, false) => (Reducer::IntegerMax, INTEGER),
        };
        Ok((reducer, self.convert(term, kind, "")?))
    }

    pub fn clamp(&self, value: Value, least: i64, most: i64) -> Result<Value> {
        let (least, most) = (self.constant(least)?, self.constant(most)?);
        let raised = self.binary(Binary::Max, value, least)?;
        self.binary(Binary::Min, raised, most)
    }
}

fn overflows(op: Binary, a: i64, b: i64) -> bool {
    match op {
        Binary::Add => a.checked_add(b).is_none(),
        Binary::Sub => a.checked_sub(b).is_none(),
        Binary::Mul => a.checked_mul(b).is_none(),
        Binary::FloorDiv => (a, b) == (i64::MIN, -1),
        Binary::Pow => a.unsigned_abs() > 1 && a.checked_pow(b.clamp(0, 64) as u32).is_none(),
        _ => false,
    }
}

fn too_wide() -> Box<Diagnostic> {
    Diagnostic::error("this integer constant does not fit 64 bits")
        .help("make it a real, as in `1e20` or `2.0**70`")
}
