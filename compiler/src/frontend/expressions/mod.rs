//! Evaluates expressions to values. Nothing here emits a statement.

mod brackets;
mod builtins;
mod differences;
mod lists;
mod numbers;
mod plain;
mod scope;
mod text;
mod unknown;

use stencilc_grammar::Span;
use stencilc_grammar::syntax::{
    Argument, BinaryOperator, Call, Expr, ExprKind, ForClause, Generator, Iterable, Operation,
    UnaryOperator,
};
use stencilc_plan::{Binary, Diagnostic, Result, SourceSpan, Unary};

pub use self::builtins::is_builtin;
pub use self::scope::{Context, Scope};
use super::demands::At;
use super::value::{Kind, Op, Place, Stage, Value, flag};
use super::{Checker, limits};

impl<'a> Checker<'a> {
    pub fn eval(&mut self, expr: &'a Expr) -> Result<Value> {
        self.eval_in(expr, Place::Alone)
    }

    /// Gives this span to the warnings of `check`, and to an error that has none yet.
    pub fn about<T>(
        &mut self,
        span: SourceSpan,
        check: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = std::mem::replace(&mut self.scope.span, span);
        let result = check(self);
        self.scope.span = outer;
        result.at(span)
    }

    fn eval_in(&mut self, expr: &'a Expr, place: Place) -> Result<Value> {
        let place = if expr.in_parentheses { Place::Alone } else { place };
        let span = self.locate(expr.span);
        self.budget.spend(1).at(span)?;
        if self.scope.depth == limits::EVALUATION_DEPTH {
            return Err(limits::too_deep("expressions", limits::EVALUATION_DEPTH).at(span));
        }
        self.scope.depth += 1;
        let value = self.about(span, |this| match this.eval_kind(expr, place)? {
            value if !this.has_lost_types(value) => Ok(value),
            _ => this.with_plain(false, |this| this.eval_kind(expr, place)),
        });
        self.scope.depth -= 1;
        value
    }

    /// Evaluates an expression and asks something of its value, at the expression's place.
    pub fn eval_as<T>(
        &mut self,
        expr: &'a Expr,
        demand: impl FnOnce(&mut Self, Value) -> Result<T>,
    ) -> Result<T> {
        let value = self.eval(expr)?;
        self.about(self.locate(expr.span), |this| demand(this, value))
    }

    pub fn eval_constant_integer(&mut self, what: &str, expr: &'a Expr) -> Result<i64> {
        self.eval_as(expr, |this, value| this.demand_constant_integer(what, value))
    }

    fn eval_kind(&mut self, expr: &'a Expr, place: Place) -> Result<Value> {
        match &expr.kind {
            &ExprKind::Integer(value) => self.wide_integer(value),
            &ExprKind::Real(value) => {
                if value == 0.0 {
                    self.warn_of_lost_literal(self.source_text(expr.span));
                }
                self.constant(value)
            }
            &ExprKind::Truth(value) => self.constant(value),
            ExprKind::String(parts) => self.with_plain(false, |this| this.eval_string(parts)),
            ExprKind::Name(name) => self.eval_name(name),
            ExprKind::List(items) => {
                let items: Vec<_> =
                    items.iter().map(|item| self.eval_in(item, place)).collect::<Result<_>>()?;
                self.list(&items)
            }
            ExprKind::Comprehension(generator) | ExprKind::Generator(generator) => {
                let mut items = Vec::new();
                self.generate(generator, 0, place, &mut items)?;
                self.list(&items)
            }
            ExprKind::Call(call) => self.eval_call(call, expr.span, place),
            ExprKind::Index { base, items } => self.eval_brackets(base, items, expr.span),
            ExprKind::Unary { operator, operand } => self.eval_unary(*operator, operand, place),
            ExprKind::Binary { first, rest } => self.eval_operations(first, rest, place),
            ExprKind::If { condition, then, otherwise } => {
                let condition = self.eval_as(condition, |this, value| this.demand_truth(value))?;
                self.either(condition, |this| this.eval(then), |this| this.eval(otherwise))
            }
        }
    }

    fn eval_unary(
        &mut self,
        operator: UnaryOperator,
        operand: &'a Expr,
        place: Place,
    ) -> Result<Value> {
        if let (UnaryOperator::Negate, &ExprKind::Integer(value)) = (operator, &operand.kind) {
            // The most negative integer has no positive twin.
            return self.wide_integer(-value);
        }
        let value = self.eval_in(operand, place)?;
        match operator {
            UnaryOperator::Negate => self.unary(Unary::Neg, value),
            UnaryOperator::Plus => self.promote(value),
            UnaryOperator::Not => {
                self.make(Op::Unary(Unary::Not), &[self.demand_truth(value)?], Kind::Truth)
            }
        }
    }

    /// `// name` on a line of its own looks like a comment, and divides the line above.
    fn warn_of_comment(&mut self, dividend: Span, operator: Span) {
        if self.source_text(Span { start: dividend.end, end: operator.start }).contains('\n') {
            let warning = self.error(operator, "this `//` divides the line above");
            self.warn(
                *warning.help("start a comment with `#`; to divide, end that line with `//`"),
            );
        }
    }

    fn eval_operations(
        &mut self,
        first: &'a Expr,
        rest: &'a [Operation],
        place: Place,
    ) -> Result<Value> {
        let is_sum = matches!(rest[0].operator, BinaryOperator::Add | BinaryOperator::Subtract);
        let place = if is_sum { Place::InSum } else { place };
        let mut value = self.eval_in(first, place)?;
        let mut span = first.span;
        for (index, Operation { operator, operator_span, operand }) in rest.iter().enumerate() {
            if *operator == BinaryOperator::FloorDivide {
                self.warn_of_comment(span, *operator_span);
            }
            let (left, right) = (self.locate(span), self.locate(operand.span));
            span = span.to(operand.span);
            value = if let BinaryOperator::And | BinaryOperator::Or = operator {
                let op = if *operator == BinaryOperator::And { Binary::And } else { Binary::Or };
                self.demand_joinable(value).at(left)?;
                self.logical(op, value, |this| {
                    this.eval_as(operand, |this, b| this.demand_joinable(b))
                })
            } else {
                let other = self.eval_in(operand, place)?;
                if !matches!(operator, BinaryOperator::Equal | BinaryOperator::NotEqual) {
                    self.demand_number(value).at(left)?;
                    self.demand_number(other).at(right)?;
                }
                self.about(self.locate(span), |this| {
                    let result = match operator {
                        BinaryOperator::Add if index > 0 => this.chained(Binary::Add, value, other),
                        BinaryOperator::Subtract if index > 0 => {
                            this.chained(Binary::Sub, value, other)
                        }
                        _ => this.operate(*operator, value, other, this.scope.span),
                    }?;
                    this.note_result(*operator, [value, other], result);
                    Ok(result)
                })
            }
            .at(self.locate(span))?;
        }
        Ok(value)
    }

    /// An operand of `and` or `or`.
    fn demand_joinable(&self, value: Value) -> Result<Value> {
        self.demand_truth(value).map_err(|error| match self.kind(value).is_integer() {
            true => error.help(
                "compare it, as in `a != 0`; `and` and `or` do not work on bits, but `a // 4 % 2 == 1` tests one",
            ),
            false => error,
        })
    }

    /// `a and b` or `a or b`.
    pub fn logical(
        &mut self,
        op: Binary,
        a: Value,
        b: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<Value> {
        if self.stage(a) == Stage::Cell {
            let b = b(self)?;
            return self.make(Op::Binary(op), &[a, b], Kind::Truth);
        }
        match op {
            Binary::And => self.either(a, b, |this| this.constant(false)),
            _ => self.either(a, |this| this.constant(true), b),
        }
    }

    /// `if condition then a else b`.
    pub fn either(
        &mut self,
        condition: Value,
        a: impl FnOnce(&mut Self) -> Result<Value>,
        b: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<Value> {
        if let Some(known) = self.as_constant(condition) {
            return if known.is_true() { a(self) } else { b(self) };
        }
        if self.stage(condition) == Stage::Cell {
            let (a, b) = (a(self)?, b(self)?);
            return self.select(condition, a, b);
        }
        let (a, owed_by_a) = self.perhaps(|this| this.owing(a))?;
        let (b, owed_by_b) = self.perhaps(|this| this.owing(b))?;
        if owed_by_a.or(owed_by_b).is_some() {
            let nothing = self.constant(true)?;
            let owed = [condition, owed_by_a.unwrap_or(nothing), owed_by_b.unwrap_or(nothing)];
            let owed = self.make(Op::Select, &owed, Kind::Truth)?;
            self.owe(owed)?;
        }
        self.select(condition, a, b).inspect_err(|_| self.blame_loops(condition))
    }

    /// Checks something that the run may never reach, where a constant fault has to wait for it.
    pub fn perhaps<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.scope.is_conditional, true);
        let result = check(self);
        self.scope.is_conditional = outer;
        result
    }

    /// Gives a result with the scalar arguments of the calls in it that may stop the run. They are
    /// computed at the call, whether or not the function uses them.
    pub fn owing<T>(
        &mut self,
        evaluate: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Option<Value>)> {
        let outer = self.scope.owed.take();
        let result = evaluate(self);
        let owed = std::mem::replace(&mut self.scope.owed, outer);
        Ok((result?, owed))
    }

    pub fn owe(&mut self, value: Value) -> Result<()> {
        let is_due = self.stage(value) == Stage::Scalar && self.kind(value).machine().is_some();
        if is_due && self.has(value, flag::FALLIBLE) && !self.has(value, flag::NEEDS_GRID) {
            let done = self.constant(true)?;
            let owed = self.make(Op::After, &[value, done], Kind::Truth)?;
            let earlier = self.scope.owed.unwrap_or(done);
            self.scope.owed = Some(self.make(Op::After, &[earlier, owed], Kind::Truth)?);
        }
        Ok(())
    }

    fn generate(
        &mut self,
        generator: &'a Generator,
        at: usize,
        place: Place,
        items: &mut Vec<Value>,
    ) -> Result<()> {
        let Some(clause) = generator.clauses.get(at) else {
            items.push(self.eval_in(&generator.element, place)?);
            return limits::check_items(items.len());
        };
        for turn in self.turns(clause)? {
            self.in_block(|this| {
                this.define(&clause.variable, turn)?;
                this.generate(generator, at + 1, place, items)
            })?;
        }
        Ok(())
    }

    /// The values that an unrolled loop's variable takes.
    pub fn turns(&mut self, clause: &'a ForClause) -> Result<Vec<Value>> {
        match &clause.iterable {
            Iterable::List(list) => self.eval_as(list, |this, list| {
                this.items(list)?.ok_or_else(|| this.mismatch("a list or a range `a..b`", list))
            }),
            Iterable::Range { start, end } => {
                let span = self.locate(start.span.to(end.span));
                let start = self.eval_constant_integer("this range's start", start)?;
                let end = self.eval_constant_integer("this range's end", end)?;
                self.note_range(span, start, end);
                self.count_through(start, end).at(self.locate(clause.span))
            }
        }
    }

    pub fn count_through(&mut self, start: i64, end: i64) -> Result<Vec<Value>> {
        let count = end.saturating_sub(start);
        if count > limits::ITEMS as i64 {
            let limit = limits::ITEMS;
            return Err(Diagnostic::error(format!(
                "this range of {count} turns is too long to unroll: the limit is {limit}"
            )));
        }
        (start..end).map(|turn| self.constant(turn)).collect()
    }

    /// The arguments of a call that takes so many, and none by name.
    pub fn positional(&self, call: &'a Call, count: usize) -> Result<&'a [Argument]> {
        let callee = &call.callee.text;
        if let Some(name) = call.arguments.iter().find_map(|argument| argument.name.as_ref()) {
            return Err(self
                .error(name.span, format!("`{callee}` takes no argument by name"))
                .help("give the arguments in order"));
        }
        if call.arguments.len() != count {
            let wanted = super::demands::counted(count, "argument", "arguments");
            let given = call.arguments.len();
            return Err(Diagnostic::error(format!(
                "`{callee}` takes {wanted}, but is given {given}"
            )));
        }
        Ok(&call.arguments)
    }

    pub fn eval_arguments(&mut self, call: &'a Call, count: usize) -> Result<Vec<Value>> {
        self.positional(call, count)?.iter().map(|argument| self.eval(&argument.value)).collect()
    }
}
