//! Walks the syntax of an expression.

use stencilc_grammar::Span;
use stencilc_grammar::syntax::{
    Argument, BinaryOperator, Call, Expr, ExprKind, ForClause, Generator, Iterable, Operation,
    StringPart, UnaryOperator,
};
use stencilc_plan::{Binary, Diagnostic, Result, Unary};

use super::{Evaluator, Scoped};
use crate::frontend::At;
use crate::frontend::terms::{Kind, Op, Place, Value};
use crate::limits;
use crate::wording::counted;

impl<'a> Evaluator<'a> {
    pub fn eval(&mut self, expr: &'a Expr) -> Result<Value> {
        self.eval_in(expr, Place::Alone)
    }

    pub fn eval_in(&mut self, expr: &'a Expr, place: Place) -> Result<Value> {
        let place = if expr.in_parentheses { Place::Alone } else { place };
        let span = self.locate(expr.span);
        self.budget.spend(1).at(span)?;
        if self.scope.depth == limits::EVALUATION_DEPTH {
            return Err(limits::too_deep("expressions", limits::EVALUATION_DEPTH).at(span));
        }
        self.scope.depth += 1;
        let value = self.algebra.about(span, || match self.eval_kind(expr, place)? {
            value if !self.has_lost_types(value) => Ok(value),
            _ => self.algebra.with_plain(false, || self.eval_kind(expr, place)),
        });
        self.scope.depth -= 1;
        value
    }

    /// Evaluates what an operation works on, which is no selection.
    pub fn eval_operand(&mut self, expr: &'a Expr, place: Place) -> Result<Value> {
        let value = self.eval_in(expr, place)?;
        self.algebra.about(self.locate(expr.span), || self.per_cell(value))
    }

    /// Evaluates an expression and asks something of its value, at the expression's place.
    pub fn eval_as<T>(
        &mut self,
        expr: &'a Expr,
        demand: impl FnOnce(&mut Self, Value) -> Result<T>,
    ) -> Result<T> {
        let value = self.eval(expr)?;
        self.algebra.about(self.locate(expr.span), || demand(self, value))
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
            ExprKind::String(parts) => self.algebra.with_plain(false, || self.eval_string(parts)),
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
                let condition = self
                    .eval_as(condition, |this, value| this.demand_truth(this.per_cell(value)?))?;
                self.algebra.either(condition, |holds| {
                    let arm = if holds { then } else { otherwise };
                    match self.as_constant(condition) {
                        Some(_) => self.eval(arm),
                        None => self.eval_operand(arm, Place::Alone),
                    }
                })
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
        let value = self.eval_operand(operand, place)?;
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
        let mut value = self.eval_operand(first, place)?;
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
                self.algebra.logical(op, value, || {
                    self.eval_as(operand, |this, b| this.demand_joinable(this.per_cell(b)?))
                })
            } else {
                let other = self.eval_operand(operand, place)?;
                if !matches!(operator, BinaryOperator::Equal | BinaryOperator::NotEqual) {
                    self.demand_number(value).at(left)?;
                    self.demand_number(other).at(right)?;
                }
                self.algebra.about(self.locate(span), || {
                    let result = match operator {
                        BinaryOperator::Add if index > 0 => self.chained(Binary::Add, value, other),
                        BinaryOperator::Subtract if index > 0 => {
                            self.chained(Binary::Sub, value, other)
                        }
                        _ => self.operate(*operator, value, other, self.site.get()),
                    }?;
                    self.note_result(*operator, [value, other], result);
                    Ok(result)
                })
            }
            .at(self.locate(span))?;
        }
        Ok(value)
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
        for iteration in self.iterated(clause)? {
            self.in_block(|this| {
                this.define(&clause.variable, iteration)?;
                this.generate(generator, at + 1, place, items)
            })?;
        }
        Ok(())
    }

    /// The values that an unrolled loop's variable takes.
    pub fn iterated(&mut self, clause: &'a ForClause) -> Result<Vec<Value>> {
        match &clause.iterable {
            Iterable::List(list) => self.eval_as(list, |this, list| {
                this.items(list)?.ok_or_else(|| this.mismatch("a list or a range `a..b`", list))
            }),
            Iterable::Range { start, end, stride } => {
                let span = self.locate(start.span.to(end.span));
                let start = self.eval_constant_integer("this range's start", start)?;
                let end = self.eval_constant_integer("this range's end", end)?;
                if stride.is_none() {
                    self.note_range(span, start, end);
                }
                let stride = self.eval_stride(stride.as_deref())?;
                self.count_through(start, end, stride).at(self.locate(clause.span))
            }
        }
    }

    /// What stands after `by`.
    pub fn eval_stride(&mut self, stride: Option<&'a Expr>) -> Result<i64> {
        let Some(expr) = stride else { return Ok(1) };
        match self.eval_constant_integer("the step after `by`", expr)? {
            0 => Err(self
                .error(expr.span, "the step after `by` is 0")
                .help("a range with it would never end")),
            stride => Ok(stride),
        }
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
            let wanted = counted(count, "argument", "arguments");
            let given = call.arguments.len();
            return Err(Diagnostic::error(format!(
                "`{callee}` takes {wanted}, but is given {given}"
            )));
        }
        Ok(&call.arguments)
    }

    /// Those of a built-in function.
    pub fn eval_arguments(&mut self, call: &'a Call, count: usize) -> Result<Vec<Value>> {
        self.positional(call, count)?
            .iter()
            .map(|argument| self.eval_operand(&argument.value, Place::Alone))
            .collect()
    }

    pub fn eval_string(&mut self, parts: &'a [StringPart]) -> Result<Value> {
        let mut pieces = Vec::new();
        for part in parts {
            pieces.push(match part {
                StringPart::Text { text, .. } => self.literal(text)?,
                StringPart::Value { value, spec, span } => {
                    let inner = self.locate(value.span);
                    let item = self.eval_as(value, |this, value| this.showable(value, inner))?;
                    self.format(item, spec.as_ref().map_or("", |spec| &spec.text))
                        .at(self.locate(*span))?
                }
            });
        }
        self.concat(&pieces)
    }
}
