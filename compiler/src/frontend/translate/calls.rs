//! The calls of stencils, exchanges and procs, and what a proc returns.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_grammar::syntax::{Argument, Call, Expr, ExprKind, Proc};
use stencilc_plan::{Action, Diagnostic, Result, Role, Statement};

use super::Translator;
use crate::frontend::build::Nested;
use crate::frontend::evaluate::{Readings, Scoped, traced};
use crate::frontend::sources;
use crate::frontend::symbols::builtins::is_builtin;
use crate::frontend::symbols::{Global, Meaning};
use crate::frontend::terms::{Flags, Held, INTEGER, Kind, NO_LOOP, Op, REAL, Value};
use crate::limits;

impl<'a> Translator<'a> {
    /// Gives what a proc returns.
    pub fn check_call(&mut self, call: &'a Call) -> Result<Option<Value>> {
        if self.is_gradient(call) {
            return self.check_gradient(call).map(Some);
        }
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
                    _ => {
                        let value = this.evaluate(expr, |this, value| this.capture(value, &key))?;
                        [this.beforehand(value, &mut FxHashMap::default())?; 3]
                    }
                });
            }
            this.call(global, arguments).map_err(|error| traced(error, span, "in this call"))
        };
        self.within(&format!("{}@{position}/", name.text), |this| match global.meaning {
            Meaning::Proc(_) => check(this),
            _ => this.as_rolled(check),
        })
    }

    pub fn call(&mut self, global: Global<'a>, arguments: Vec<Readings>) -> Result<Option<Value>> {
        match global.meaning {
            Meaning::Stencil(stencil) => {
                self.run_stencil(global, stencil, arguments.iter().map(|it| it[0]).collect())?
            }
            Meaning::Proc(proc) => return self.run_proc(global, proc, arguments),
            Meaning::Exchange(exchange) => self.emit(Action::Exchange(exchange))?,
            _ => {}
        }
        Ok(None)
    }

    fn run_proc(
        &mut self,
        global: Global<'a>,
        proc: &'a Proc,
        arguments: Vec<Readings>,
    ) -> Result<Option<Value>> {
        let last = proc.body.statements.last().map(|it| sources::locate(global.span.file, it.span));
        let outer = (self.breaks.take(), std::mem::replace(&mut self.ending, last));
        self.scope.called.insert(global.span);
        let values = arguments.iter().map(|readings| readings[0]).collect_vec();
        let body = self.without_cycle(global.site(), &values, |this| {
            this.in_frame(global.site(), proc.parameters.iter().zip(arguments), |this| {
                this.nested(|this| this.check_block(&proc.body))
            })
        });
        (self.breaks, self.ending) = outer;
        let (returned, (body, _)) = (self.returned.take(), body?);
        self.budget.spend(body.len() / 8)?;
        if !body.is_empty() {
            let callee = self.add_proc(&proc.name.text, Role::Called, body);
            let call = Statement { span: self.statement, action: Action::Call(callee) };
            self.block.push(call);
        }
        Ok(returned)
    }

    /// What `return(e)` returns, unless the program has something of that name to call.
    pub fn returned_by(&self, call: &'a Call) -> Option<&'a Expr> {
        let name = call.callee.text.as_str();
        let is_free = name == "return" && self.local(name).is_none() && self.global(name).is_none();
        let [Argument { name: None, value, .. }] = &call.arguments[..] else { return None };
        is_free.then_some(value)
    }

    pub fn check_return(&mut self, expr: &'a Expr) -> Result<()> {
        if self.ending != Some(self.statement) {
            return Err(Diagnostic::error("`return` stands only at the end of a `proc`")
                .help("keep the result in a `var`, and return that in the proc's last line"));
        }
        let result = self.as_rolled(|this| {
            this.evaluate_plain(expr, None, |this, value| {
                this.algebra.map_leaves(value, &mut |leaf| {
                    let kind = match this.kind(this.demand_scalar("what a `proc` returns", leaf)?) {
                        kind if kind.is_real() => REAL,
                        kind if kind.is_number() => INTEGER,
                        kind @ (Kind::Truth | Kind::Text) => kind,
                        _ => return Err(this.mismatch("a scalar", leaf)),
                    };
                    let (plain, slot) = (this.cast(leaf, kind)?, this.new_slot(kind));
                    this.store(slot, plain)?;
                    let per_rank = this.has(plain, Flags::PER_RANK);
                    this.make(
                        Op::Slot(Held { slot, changes: false, per_rank, level: NO_LOOP }),
                        &[],
                        kind,
                    )
                })
            })
        })?;
        self.returned = Some(result);
        Ok(())
    }

    /// Makes the call and gives its result, if an expression is the call of a proc.
    pub fn result_of(&mut self, expr: &'a Expr) -> Result<Option<Value>> {
        let ExprKind::Call(call) = &expr.kind else { return Ok(None) };
        if self.is_gradient(call) {
            return self.check_gradient(call).map(Some);
        }
        let name = &call.callee.text;
        let Some(Global { meaning: Meaning::Proc(_), span, .. }) =
            self.global(name).filter(|_| self.local(name).is_none())
        else {
            return Ok(None);
        };
        let result = self.check_call(call)?.ok_or_else(|| {
            self.error(expr.span, format!("`{name}` returns nothing"))
                .label(span, "it is declared here")
                .help("end it in `return e`, or call it on a line of its own")
        })?;
        self.computed.clear();
        Ok(Some(result))
    }
}
