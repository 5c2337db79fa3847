//! What stands on the left of an assignment.

use std::ops::Range;

use stencilc_grammar::syntax::{BinaryOperator, Expr, ExprKind, Name};
use stencilc_plan::{Diagnostic, FieldId, Result, SourceSpan};

use super::Translator;
use crate::frontend::At;
use crate::frontend::evaluate::Target;
use crate::frontend::symbols::Meaning;
use crate::frontend::terms::{Flags, Kind, Op, Stage, Value};

impl<'a> Translator<'a> {
    /// What an assignment's left side stands for: cells of a field, or part of a buffer.
    pub fn eval_target(&mut self, target: &'a Expr) -> Result<Target> {
        match &target.kind {
            ExprKind::Index { base, items } => {
                let base = self.eval_target(base)?;
                self.target_brackets(base, items).at(self.locate(target.span))
            }
            ExprKind::Name(name) => self.target_named(name).and_then(|it| self.target_of(it)),
            _ => self.eval(target).map(Target::new),
        }
    }

    /// What a name stands for where it is written to. A `let` may list fields, but one that is a
    /// field is refused: `let before = u` looks like a copy, and writing to it would change `u`.
    fn target_named(&mut self, name: &'a Name) -> Result<Value> {
        let span = self.locate(name.span);
        let mut value = self.eval_name(name).at(span)?;
        if self.has(value, Flags::OLD) {
            value = self.algebra.map_leaves(value, &mut |mut leaf| {
                while let Op::AsOf(_) = self[leaf].op {
                    leaf = self.operand(leaf, 0);
                }
                Ok(leaf)
            })?;
        }
        let declared = match self.local(&name.text) {
            Some(local) => local.is_let.then_some(local.span),
            None => self
                .global(&name.text)
                .and_then(|it| matches!(it.meaning, Meaning::Let(_)).then_some(it.span)),
        };
        let is_list = self[value].op == Op::List && self.as_field(value).is_none();
        let Some(declared) = declared.filter(|_| !is_list) else { return Ok(value) };
        let help = match self.kind(value) {
            _ if self.has(value, Flags::READS) => {
                "it names an expression, and is no copy: declare a `field`, and assign that"
            }
            Kind::List => "it names an expression, and is no copy: declare a `buffer`",
            _ => "a scalar that changes is a `var` in `run`",
        };
        Err(Diagnostic::error(format!("`{}` cannot be assigned here: it is a `let`", name.text))
            .at(span)
            .label(declared, "it is defined here")
            .help(help))
    }

    /// The error for trying to `verb` a scalar argument or a loop's variable, if `name` is one.
    pub fn copy_error(
        &self,
        name: &str,
        place: Value,
        verb: &str,
        span: SourceSpan,
    ) -> Option<Box<Diagnostic>> {
        let is_scalar = self.stage(place) < Stage::Cell && !self.context.get().in_stencil;
        let local =
            self.local(name).filter(|it| is_scalar && it.variable.is_none() && !it.is_let)?;
        let (what, help) = match local.is_parameter {
            true => (
                "an argument",
                "a `proc` gets a copy of a scalar, even of a `var`: `return` the new value, or declare the `var` among the declarations".into(),
            ),
            false => (
                "a loop's variable",
                format!("it is a copy of a scalar, even of a `var`: {verb} that by its own name"),
            ),
        };
        let error = Diagnostic::error(format!("`{name}` cannot be {verb}ed here: it is {what}"));
        Some(error.at(span).label(local.span, "it is defined here").help(help))
    }

    /// The field and the components that a target stands for, and their count if they are a list.
    pub fn components_of(
        &mut self,
        target: &'a Expr,
        value: Value,
    ) -> Result<(FieldId, Range<usize>, Option<usize>)> {
        match (self.as_field(value), &self[value].op) {
            (_, &Op::Read(field, component)) => Ok((field, component..component + 1, None)),
            (Some(field), _) => Ok((field, 0..self[value].operands.len(), self.length(value))),
            _ => Err(self.not_assignable(target, value)),
        }
    }

    fn not_assignable(&mut self, mut target: &'a Expr, place: Value) -> Box<Diagnostic> {
        self.blame_loops(place);
        let span = self.locate(target.span);
        while let ExprKind::Index { base, .. } = &target.kind {
            target = base;
        }
        let name = self.source_text(target.span);
        if let Some(error) = self.copy_error(name, place, "assign", span) {
            return error;
        }
        let global = self.global(name).filter(|_| self.local(name).is_none());
        let what = match global.map(|global| global.meaning) {
            Some(meaning @ (Meaning::Constant { .. } | Meaning::Let(_) | Meaning::Variable(_))) => {
                meaning.noun().into()
            }
            _ => self.describe(place),
        };
        let error =
            Diagnostic::error(format!("`{name}` cannot be assigned here: it is {what}")).at(span);
        error.help(match self.context.get().in_stencil {
            true => "a stencil assigns only fields; name other values with `let`",
            false => "only a field, a buffer or a `var` can be given a new value",
        })
    }

    pub fn assign_buffer(
        &mut self,
        place: Value,
        operator: Option<BinaryOperator>,
        expr: &'a Expr,
    ) -> Result<()> {
        self.demand_scalar("the index of a buffer that is assigned", place)?;
        let Some(part) = self.as_buffer(place) else { return Ok(()) };
        self.evaluate(expr, |this, value| {
            if let (&Op::Collective(collective), Kind::Collective, None) =
                (&this[value].op, this.kind(value), operator)
            {
                return this.receive(&part, collective, value);
            }
            if !matches!(this.kind(value), Kind::Collective | Kind::Selection) {
                this.demand_scalar("what a buffer is given", value)?;
            }
            match this[value].op {
                Op::List => this.write_list(place, &part, operator, value),
                _ => this.write_whole(&part, operator, value),
            }
        })
    }
}
