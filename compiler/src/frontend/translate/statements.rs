//! The statements of `run` and of procs.

use stencilc_grammar::syntax::{
    self, BinaryOperator, Binding, Block, Branch, Call, Expr, ExprKind, Name, Proc, StatementKind,
};
use stencilc_plan::{Action, Diagnostic, Field, Result, Role, Statement};

use super::Translator;
use crate::frontend::At;
use crate::frontend::build::Nested;
use crate::frontend::evaluate::{Readings, Scoped, traced};
use crate::frontend::symbols::builtins::is_builtin;
use crate::frontend::symbols::{Global, Meaning};
use crate::frontend::terms::{Flags, Held, Kind, NO_LOOP, Op, Value};
use crate::limits;

/// Whether the statements after one can be reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Continues,
    Breaks,
}

impl<'a> Translator<'a> {
    pub fn check_block(&mut self, block: &'a Block) -> Result<Flow> {
        self.within("", |this| {
            for statement in &block.statements {
                this.computed.clear();
                this.wanted_loop.set(NO_LOOP);
                let span = this.locate(statement.span);
                if this.at_span(span, |this| this.check_statement(statement))? == Flow::Breaks {
                    return Ok(Flow::Breaks);
                }
                this.is_conditional.update(|it| it || this.breaks.is_some_and(|breaks| breaks > 0));
            }
            Ok(Flow::Continues)
        })
    }

    /// Evaluates an expression of a statement, and computes what its calls owe.
    pub fn evaluate<T>(
        &mut self,
        expr: &'a Expr,
        demand: impl FnOnce(&mut Self, Value) -> Result<T>,
    ) -> Result<T> {
        let value = self.paying(|this| this.eval(expr))?;
        self.algebra.about(self.locate(expr.span), || demand(self, value))
    }

    /// Like `evaluate`, for what a `let` or `var` is given.
    fn evaluate_plain<T>(
        &mut self,
        expr: &'a Expr,
        demand: impl FnOnce(&mut Self, Value) -> Result<T>,
    ) -> Result<T> {
        self.algebra.with_plain(true, || self.evaluate(expr, demand))
    }

    pub fn paying<T>(&mut self, evaluate: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (result, owed) = self.algebra.owing(|| evaluate(self))?;
        owed.map(|owed| self.settle(owed)).transpose()?;
        Ok(result)
    }

    pub fn condition(&mut self, expr: &'a Expr) -> Result<Value> {
        self.evaluate_control(expr, |this, value| {
            let value =
                this.demand_uniform("a statement's condition", this.demand_truth(value)?)?;
            this.settle(value)
        })
    }

    fn check_statement(&mut self, statement: &'a syntax::Statement) -> Result<Flow> {
        self.budget.spend(1)?;
        match &statement.kind {
            StatementKind::If { branches, otherwise } => {
                return self.check_if(branches, otherwise.as_ref());
            }
            StatementKind::Break => {
                let outside = || {
                    Diagnostic::error("`break` stands outside a loop")
                        .help("it cannot leave a `proc`")
                };
                *self.breaks.as_mut().ok_or_else(outside)? += 1;
                return self.emit(Action::Break).map(|()| Flow::Breaks);
            }
            StatementKind::Let(binding) => self.check_let(binding),
            StatementKind::Var(binding) => self.as_rolled(|this| this.check_var(binding)),
            StatementKind::Assign { target, operator, value } => {
                self.as_rolled(|this| this.check_assignment(target, *operator, value))
            }
            StatementKind::Call(call) => self.check_call(call),
            StatementKind::Swap(a, b) => self.check_swap(a, b),
            StatementKind::Repeat { count, body } => self.check_repeat(count, body),
            StatementKind::For { clause, body } => self.check_for(clause, body),
            StatementKind::While { condition, body } => self.check_while(condition, body),
            StatementKind::Print { each, message } => {
                self.output_as_rolled(|this| this.check_print(*each, message))
            }
            StatementKind::Assert { condition, message } => {
                self.output_as_rolled(|this| this.check_assert(condition, message.as_ref()))
            }
            StatementKind::Load { target, path } => self.check_load(target, path),
            StatementKind::Save { outputs, path } => {
                self.output_as_rolled(|this| this.check_save(outputs, path, false))
            }
            StatementKind::Append { outputs, path } => {
                self.output_as_rolled(|this| this.check_save(outputs, path, true))
            }
            StatementKind::Checkpoint { path } => self.check_checkpoint(path),
        }?;
        Ok(Flow::Continues)
    }

    fn check_if(
        &mut self,
        mut branches: &'a [Branch],
        otherwise: Option<&'a Block>,
    ) -> Result<Flow> {
        while let Some((branch, rest)) = branches.split_first() {
            self.computed.clear();
            let condition = self.condition(&branch.condition)?;
            match self.as_constant(condition) {
                Some(known) if known.is_true() => return self.check_block(&branch.body),
                Some(_) => branches = rest,
                None => {
                    let condition = self.atom(condition)?;
                    let (then, _) = self
                        .algebra
                        .perhaps(|| self.nested(|this| this.check_block(&branch.body)))?;
                    let (otherwise, _) = self
                        .algebra
                        .perhaps(|| self.nested(|this| this.check_if(rest, otherwise)))?;
                    return self
                        .emit(Action::If { condition, then, otherwise })
                        .map(|()| Flow::Continues);
                }
            }
        }
        otherwise.map_or(Ok(Flow::Continues), |body| self.check_block(body))
    }

    fn check_let(&mut self, Binding { name, value }: &'a Binding) -> Result<()> {
        let key = self.key(&name.text, self.locate(name.span))?;
        let scalars = |this: &mut crate::frontend::evaluate::Evaluator, value| {
            this.algebra.map_leaves(value, &mut |leaf| {
                if matches!(this.kind(leaf), Kind::Region | Kind::Selection | Kind::Collective) {
                    return Err(this.mismatch("a scalar", leaf));
                }
                if this.has(leaf, Flags::NEEDS_GRID) {
                    return Err(this.needs_grid(leaf));
                }
                this.demand_scalar("a `let` in `run`", leaf).map_err(|error| {
                    error.help("name a per-cell expression with a `let` outside `run`, or reduce it, as in `max(u)`")
                })
            })
        };
        let readings = self.algebra.with_plain(true, || {
            self.capture_readings(&key, self.locate(value.span), |this| {
                this.eval_as(value, scalars)
            })
        })?;
        self.define_readings(name, readings).map(|local| local.is_let = true)
    }

    fn check_var(&mut self, Binding { name, value }: &'a Binding) -> Result<()> {
        let key = self.key(&name.text, self.locate(name.span))?;
        let variable = self.evaluate_plain(value, |this, value| {
            let kind = this.kind(this.demand_scalar("a `var`", value)?);
            if kind.machine().is_none() && kind != Kind::Text {
                let error = this.mismatch("a scalar", value);
                return Err(if kind == Kind::List {
                    error.help("a list that changes is a `buffer`")
                } else {
                    error
                });
            }
            let slot = this.new_slot(kind);
            this.store(slot, value)?;
            this.live.push((key.clone(), slot));
            let per_rank = this.has(value, Flags::PER_RANK) || this.per_rank.contains(&key);
            this.make(Op::Slot(Held { slot, changes: true, per_rank, level: NO_LOOP }), &[], kind)
        })?;
        self.define(name, variable)?.variable = Some(key);
        Ok(())
    }

    fn check_assignment(
        &mut self,
        target: &'a Expr,
        operator: Option<BinaryOperator>,
        value: &'a Expr,
    ) -> Result<()> {
        if let ExprKind::Name(name) = &target.kind
            && let Some(local) = self.local(&name.text)
            && let (Some(key), &Op::Slot(held)) = (local.variable.clone(), &self[local.value].op)
        {
            let (variable, span) = (local.value, self.statement);
            return self.evaluate_plain(value, |this, mut value| {
                this.demand_scalar(&format!("the value of `{}`", name.text), value)?;
                if let Some(operator) = operator {
                    value = this.operate(operator, variable, value, span)?;
                }
                let value =
                    this.convert(value, this.kind(variable), &format!("`{}`", name.text))?;
                if this.has(value, Flags::PER_RANK) && !held.per_rank {
                    this.is_outdated |= this.per_rank.insert(key);
                }
                this.store(held.slot, value)
            });
        }
        let place = self.paying(|this| this.eval_target(target))?;
        if self.as_buffer(place).is_some() {
            return self.assign_buffer(place, operator, value);
        }
        self.assign_field(target, place, operator, value)
    }

    fn check_call(&mut self, call: &'a Call) -> Result<()> {
        let name = &call.callee;
        let wanted = "a stencil, an exchange or a proc";
        if self.local(&name.text).is_some()
            || self.global(&name.text).is_none() && is_builtin(&name.text)
        {
            return Err(self
                .error(name.span, format!("`{}` is not {wanted}", name.text))
                .help("use a function's result, as in `recv = allreduce(send, sum)`"));
        }
        let global = self.global_of_kind(name, wanted, |global| {
            matches!(global.meaning, Meaning::Stencil(_) | Meaning::Proc(_) | Meaning::Exchange(_))
                .then_some(global)
        })?;
        let parameters = match global.meaning {
            Meaning::Stencil(stencil) => &stencil.parameters[..],
            Meaning::Proc(proc) => &proc.parameters[..],
            _ => &[],
        };
        self.refuse_generator(call)?;
        self.budget.spend(limits::CALL_WORK)?;
        let span = self.statement;
        let position = self.line_and_column(span);
        let check = |this: &mut Self| {
            let mut arguments = Vec::new();
            for (argument, parameter) in
                this.positional(call, parameters.len())?.iter().zip(parameters)
            {
                let key = this.key(&parameter.text, this.locate(argument.span))?;
                let expr = &argument.value;
                arguments.push(match global.meaning {
                    Meaning::Proc(_) => {
                        this.capture_readings(&key, this.locate(expr.span), |this| {
                            this.algebra.eval_with_plain_twins(|| this.eval(expr))
                        })?
                    }
                    _ => [this.evaluate(expr, |this, value| this.capture(value, &key))?; 3],
                });
            }
            this.call(global, arguments).map_err(|error| traced(error, span, "in this call"))
        };
        self.within(&format!("{}@{position}/", name.text), |this| match global.meaning {
            Meaning::Proc(_) => check(this),
            _ => this.as_rolled(check),
        })
    }

    pub fn call(&mut self, global: Global<'a>, arguments: Vec<Readings>) -> Result<()> {
        match global.meaning {
            Meaning::Stencil(stencil) => {
                self.run_stencil(global, stencil, arguments.iter().map(|it| it[0]).collect())
            }
            Meaning::Proc(proc) => self.run_proc(global, proc, arguments),
            Meaning::Exchange(exchange) => self.emit(Action::Exchange(exchange)),
            _ => Ok(()),
        }
    }

    pub fn run_proc(
        &mut self,
        global: Global<'a>,
        proc: &'a Proc,
        arguments: Vec<Readings>,
    ) -> Result<()> {
        let breaks = self.breaks.take();
        let body = self.without_cycle(global.span, |this| {
            let parameters = proc.parameters.iter().zip(arguments);
            this.in_frame(global.span.file, parameters, |this| {
                this.nested(|this| this.check_block(&proc.body))
            })
        });
        self.breaks = breaks;
        let (body, _) = body?;
        self.budget.spend(body.len() / 8)?;
        if !body.is_empty() {
            let callee = self.add_proc(&proc.name.text, Role::Called, Vec::new(), body);
            let call = Statement { span: self.statement, action: Action::Call(callee) };
            self.block.push(call);
        }
        Ok(())
    }

    fn check_swap(&mut self, a: &'a Name, b: &'a Name) -> Result<()> {
        let mut field = |name: &'a Name| {
            self.target_named(name)
                .and_then(|value| self.demand_field(value))
                .at(self.locate(name.span))
        };
        let (a, b) = (field(a)?, field(b)?);
        let (first, second): (&Field, &Field) = (&self.fields[a.0], &self.fields[b.0]);
        let difference = if (first.element, first.components) != (second.element, second.components)
        {
            "types"
        } else if first.space != second.space {
            "grids or axes"
        } else if first.manual_halo != second.manual_halo {
            "manual halos"
        } else {
            return if a == b { Ok(()) } else { self.emit(Action::Swap(a, b)) };
        };
        Err(Diagnostic::error(format!(
            "`{}` and `{}` cannot be swapped: their {difference} differ",
            first.name, second.name
        ))
        .at(self.statement)
        .label(first.span, "one is declared here")
        .label(second.span, "the other here")
        .help("declare them alike, or copy with `=`"))
    }
}
