//! The values and calls of built-in names.

use itertools::Itertools;
use stencilc_grammar::syntax::Call;
use stencilc_plan::{Binary, Diagnostic, Result, Scalar, SourceSpan, Type, Unary};

use super::Evaluator;
use super::reductions::over;
use crate::frontend::symbols::AxisName;
use crate::frontend::symbols::builtins::{
    COLLECTIVES, FUNCTIONS, LATTICES, TYPES, directions, is_builtin, maths_functions, type_named,
};
use crate::frontend::terms::{INTEGER, Kind, Op, Place, REAL, Value};
use crate::limits;

impl<'a> Evaluator<'a> {
    pub fn builtin_value(&mut self, name: &str) -> Result<Option<Value>> {
        self.sees_ranks |= matches!(name, "ranks" | "rank" | "own");
        if let Some(&(_, ty)) = TYPES.iter().find(|it| it.0 == name) {
            return self.type_value(ty).map(Some);
        }
        if let Some(&(_, axes, most)) = LATTICES.iter().find(|it| it.0 == name) {
            let mut lattice = Vec::new();
            for direction in directions(axes) {
                if direction.iter().filter(|&&entry| entry != 0).count() <= most {
                    let entries: Vec<_> =
                        direction.into_iter().map(|it| self.constant(it)).try_collect()?;
                    lattice.push(self.list(&entries)?);
                }
            }
            return self.list(&lattice).map(Some);
        }
        match name {
            "pi" => self.constant(std::f64::consts::PI),
            "ranks" => self.constant(self.request.ranks as i64),
            "rank" => self.make(Op::Rank, &[], INTEGER),
            "own" => self.make(Op::Region { axes: [].into(), own: true }, &[], Kind::Region),
            _ if is_builtin(name) => {
                Err(Diagnostic::error(format!("`{name}` is a built-in function, not a value"))
                    .help(format!(
                        "call it, as in `{name}(...)`, or declare a `{name}` of your own"
                    )))
            }
            _ => return Ok(None),
        }
        .map(Some)
    }

    pub fn type_value(&mut self, ty: Type) -> Result<Value> {
        self.make(Op::Type(ty), &[], Kind::Type)
    }

    pub fn call_cast(&mut self, call: &'a Call, ty: Type) -> Result<Value> {
        let value = self.eval_arguments(call, 1)?[0];
        if self.kind(value) != Kind::Truth {
            self.demand_number(value)?;
        }
        self.cast(value, Kind::Typed(ty))
    }

    pub fn call_builtin(
        &mut self,
        call: &'a Call,
        span: SourceSpan,
        place: Place,
    ) -> Result<Value> {
        let name = call.callee.text.as_str();
        if !is_builtin(name) {
            return Err(self.unknown_name(&call.callee));
        }
        match name {
            "min" | "max" if call.arguments.len() > 1 && over(call).is_none() => {
                return self.call_extreme(call);
            }
            "sum" => return self.call_fold(call, Binary::Add, span),
            "min" => return self.call_fold(call, Binary::Min, span),
            "max" => return self.call_fold(call, Binary::Max, span),
            "any" => return self.call_fold(call, Binary::Or, span),
            "all" => return self.call_fold(call, Binary::And, span),
            _ => self.refuse_generator(call)?,
        }
        if let Ok(ty) = type_named(name) {
            return self.call_cast(call, ty);
        }
        if let Some(function) = maths_functions().find(|function| function.name() == name) {
            let op = match function.arity() {
                1 => Op::Unary(Unary::Call(function)),
                _ => Op::Binary(Binary::Call(function)),
            };
            let arguments = self.eval_arguments(call, function.arity())?;
            return self.on_reals(op, &arguments);
        }
        match name {
            _ if COLLECTIVES.contains(&name) => self.call_collective(call),
            "gradient" => Err(Diagnostic::error("`gradient` calls a proc, and cannot stand in an expression")
                .help("give it a statement, as in `let j = gradient(misfit(), dc = c)`; for a derivative along an axis, see `diff`")),
            "weights" => self.call_weights(call),
            "diff" => self.call_diff(call, place),
            "fma" => {
                let arguments = self.eval_arguments(call, 3)?;
                self.on_reals(Op::Fma, &arguments)
            }
            "clock" => {
                self.positional(call, 0)?;
                self.refuse_in_stencil("`clock()`")?;
                self.make(Op::Clock(span), &[], REAL)
            }
            _ if FUNCTIONS.contains(&name) => {
                let argument = self.eval_arguments(call, 1)?[0];
                self.call_with_one(name, argument)
            }
            _ => Err(Diagnostic::error(format!("`{name}` is a value, not a function"))
                .help("leave out the parentheses")),
        }
    }

    fn call_with_one(&mut self, name: &str, argument: Value) -> Result<Value> {
        let of_real = |op| self.on_reals(Op::Unary(op), &[argument]);
        match name {
            "sqrt" => of_real(Unary::Sqrt),
            "floor" => of_real(Unary::Floor),
            "ceil" => of_real(Unary::Ceil),
            "round" => of_real(Unary::Round),
            "isfinite" => of_real(Unary::IsFinite),
            "abs" => self.unary(Unary::Abs, argument),
            "sign" => self.unary(Unary::Sign, argument),
            "len" => match (self.length(argument), self.as_axis(argument)) {
                (Some(length), _) => self.constant(length as i64),
                (_, Some(axis)) => self.extent_value(axis),
                _ => Err(self.mismatch("a list or an axis", argument)),
            },
            "spacing" => self.demand_axis(argument).and_then(|axis| self.spacing_value(axis)),
            "local" => {
                self.sees_ranks = true;
                let axis: AxisName = self.demand_axis(argument)?;
                self.make(Op::Local(axis), &[], INTEGER)
            }
            "random" => {
                let seed = self.demand_integer("a seed", argument)?;
                self.make(Op::Random, &[seed], REAL)
            }
            "old" => self.as_of(argument, 0),
            _ => self.storage_value(argument),
        }
    }

    pub fn refuse_in_stencil(&self, what: &str) -> Result<()> {
        if !self.context.get().in_stencil {
            return Ok(());
        }
        Err(Diagnostic::error(format!("{what} cannot stand in a stencil"))
            .help("compute it in `run`, and pass it to the stencil as an argument"))
    }

    fn call_extreme(&mut self, call: &'a Call) -> Result<Value> {
        let name = &call.callee.text;
        if call.arguments.len() > 2 {
            return Err(Diagnostic::error(format!("`{name}` takes two numbers, or one list"))
                .help(format!("put them in a list: `{name}([a, b, c])`")));
        }
        let arguments = self.eval_arguments(call, 2)?;
        self.binary(
            if name == "min" { Binary::Min } else { Binary::Max },
            arguments[0],
            arguments[1],
        )
    }

    pub fn call_weights(&mut self, call: &'a Call) -> Result<Value> {
        let arguments = self.positional(call, 2)?;
        let derivative =
            self.eval_as(&arguments[0].value, |this, it| this.demand_derivative(it))?;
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
        let value = self.eval_as(&arguments[0].value, |this, value| {
            this.demand_number(this.per_cell(value)?)
        })?;
        let (axis, centre) =
            self.eval_as(&arguments[1].value, |this, it| this.demand_centre(it))?;
        let derivative =
            self.eval_as(&arguments[2].value, |this, it| this.demand_derivative(it))?;
        let order = self.eval_constant_integer("the order of accuracy", &arguments[3].value)?;
        if order < 2 || order % 2 != 0 {
            return Err(self
                .error(
                    arguments[3].span,
                    format!("the order of accuracy is {order}, but must be even and positive"),
                )
                .help("for a one-sided difference, use `weights`"));
        }
        self.sole_grid(value).map(|grid| self.position(grid, axis)).transpose()?;
        let half = (order / 2).min(limits::POINTS as i64);
        let [first, last] = match (centre, derivative as i64) {
            (0.0, degree) => [-1, 1].map(|side| side * ((degree + 1) / 2 - 1 + half)),
            (0.5, degree) => [1 - degree / 2 - half, degree / 2 + half],
            (_, degree) => [-degree / 2 - half, degree / 2 + half - 1],
        };
        let points: Vec<_> =
            (first..=last).map(|point| Scalar::from(point as f64 - centre)).collect();
        let mut terms = Vec::new();
        for (weight, point) in self.weights(derivative, &points)?.into_iter().zip(first..) {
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
}
