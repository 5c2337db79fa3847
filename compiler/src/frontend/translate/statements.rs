//! The statements of `run` and of procs.

use stencilc_grammar::syntax::{
    self, BinaryOperator, Binding, Block, Branch, Expr, ExprKind, StatementKind,
};
use stencilc_plan::{Action, Diagnostic, Field, Result};

use super::Translator;
use crate::frontend::At;
use crate::frontend::build::Nested;
use crate::frontend::symbols::{Global, Meaning};
use crate::frontend::terms::{Flags, Held, Kind, NO_LOOP, Op, Value};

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
                this.temporaries.clear();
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

    /// Like `evaluate`, for what a `let` or `var` is given. The call of a proc has `returned` it already.
    pub fn evaluate_plain<T>(
        &mut self,
        expr: &'a Expr,
        returned: Option<Value>,
        demand: impl FnOnce(&mut Self, Value) -> Result<T>,
    ) -> Result<T> {
        self.algebra.with_plain(true, || match returned {
            Some(value) => self.algebra.about(self.locate(expr.span), || demand(self, value)),
            None => self.evaluate(expr, demand),
        })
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
            StatementKind::Var(binding) => {
                let returned = self.result_of(&binding.value)?;
                self.as_rolled(|this| this.check_var(binding, returned))
            }
            StatementKind::Assign { target, operator, value } => {
                self.check_assignment(target, *operator, value)
            }
            StatementKind::Call(call) => match self.returned_by(call) {
                Some(result) => self.check_return(result),
                None => self.check_call(call).map(drop),
            },
            StatementKind::Return(result) => self.check_return(result),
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
            StatementKind::Load { target, path, options } => self.check_load(target, path, options),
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
        let returned = self.result_of(value)?;
        let readings = self.algebra.with_plain(true, || {
            self.capture_readings(&key, self.locate(value.span), |this| {
                returned.map_or_else(|| this.eval_as(value, scalars), Ok)
            })
        })?;
        self.define_readings(name, readings).map(|local| local.is_let = true)
    }

    fn check_var(
        &mut self,
        Binding { name, value }: &'a Binding,
        returned: Option<Value>,
    ) -> Result<()> {
        let key = self.key(&name.text, self.locate(name.span))?;
        let variable = self.evaluate_plain(value, returned, |this, value| {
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

    /// The `var` that a target is, and its key unless it is the program's.
    pub fn variable_named(&mut self, target: &'a Expr) -> Result<Option<(Value, Option<String>)>> {
        let ExprKind::Name(name) = &target.kind else { return Ok(None) };
        Ok(match (self.local(&name.text), self.global(&name.text)) {
            (Some(local), _) => local.variable.clone().map(|key| (local.value, Some(key))),
            (None, Some(Global { meaning: Meaning::Variable(_), .. })) => {
                Some((self.eval_name(name)?, None))
            }
            _ => None,
        })
    }

    fn check_assignment(
        &mut self,
        target: &'a Expr,
        operator: Option<BinaryOperator>,
        value: &'a Expr,
    ) -> Result<()> {
        let Some((variable, key)) = self.variable_named(target)? else {
            return self.as_rolled(|this| {
                let place = this.paying(|this| this.eval_target(target))?;
                if place.is_whole() && this.as_buffer(place.value).is_some() {
                    return this.assign_buffer(place.value, operator, value);
                }
                this.assign_field(target, place, operator, value)
            });
        };
        let (name, returned) =
            (format!("`{}`", self.source_text(target.span)), self.result_of(value)?);
        let Op::Slot(held) = self[variable].op else { return Ok(()) };
        self.as_rolled(|this| {
            this.evaluate_plain(value, returned, |this, mut value| {
                this.demand_scalar(&format!("the value of {name}"), value)?;
                if let Some(operator) = operator {
                    value = this.operate(operator, variable, value, this.statement)?;
                }
                let value = this.convert(value, this.kind(variable), &name)?;
                match &key {
                    None => drop(this.demand_uniform("a variable of the program", value)?),
                    Some(key) if this.has(value, Flags::PER_RANK) && !held.per_rank => {
                        this.is_outdated |= this.per_rank.insert(key.clone());
                    }
                    Some(_) => {}
                }
                this.store(held.slot, value)
            })
        })
    }

    fn check_swap(&mut self, a: &'a Expr, b: &'a Expr) -> Result<()> {
        let mut field = |expr: &'a Expr| {
            let target = self.paying(|this| this.eval_target(expr))?;
            if !target.is_whole() {
                return Err(self
                    .error(expr.span, "`swap` takes whole fields")
                    .help("trade some cells in a stencil: `u[x = 0] = v; v[x = 0] = old(u)`"));
            }
            self.demand_field(target.value).at(self.locate(expr.span))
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
