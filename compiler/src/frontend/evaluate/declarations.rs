//! Declarations come in any order, so each is evaluated when first needed.
//!
//! Invariant: nothing is evaluated while it is being evaluated; that is a cycle, and an error.

use stencilc_grammar::syntax::{Binding, ForClause, Iterable};
use stencilc_plan::{Diagnostic, Result, Slot, SourceSpan};

use super::{Evaluator, Scoped};
use crate::frontend::algebra::Context;
use crate::frontend::symbols::{Global, Meaning, Site};
use crate::frontend::terms::{Held, Kind, NO_LOOP, Op, Stage, Value};
use crate::frontend::{At, setting, sources};
use crate::limits;

impl<'a> Evaluator<'a> {
    /// Evaluates all declarations that need no use to have a meaning.
    pub fn check_declarations(&mut self) -> Result<()> {
        self.check_defines()?;
        let algebra = self.algebra;
        for global in algebra.globals().flat_map(|it| algebra.each_turn(it)) {
            match global.meaning {
                Meaning::Constant { binding, is_param } => {
                    let value = self.constant_value(global, binding, is_param)?;
                    if is_param {
                        self.record_param(global, binding, value);
                    }
                }
                Meaning::Variable(binding) => drop(self.variable_value(global, binding)?),
                Meaning::Grid(grid) => self.check_grid(grid)?,
                Meaning::Layout(layout) => drop(self.layout(layout, global.span)?),
                Meaning::Field(field) => self.prepare_field(field)?,
                Meaning::Buffer(buffer) => self.prepare_buffer(buffer)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// The turns of a `for` among the declarations.
    pub fn count_levels(&mut self, file: u32, clause: &'a ForClause) -> Result<usize> {
        self.in_declaration(sources::locate(file, clause.span), |this| {
            this.budget.spend(this.globals.len() + this.field_symbols.len())?;
            match &clause.iterable {
                Iterable::Range { start, end, stride: None }
                    if this.eval_constant_integer("this range's start", start)? == 0 =>
                {
                    Ok(this.eval_count("the count of levels", end, 0..=limits::LEVELS)? as usize)
                }
                _ => Err(Diagnostic::error("levels are counted from 0, one by one")
                    .help("write `for l in 0..depth`; outside it, `u[l]` is the `u` of turn `l`")),
            }
        })
    }

    /// The slot of a `var` among the declarations.
    pub fn variable_value(&mut self, global: Global<'a>, binding: &'a Binding) -> Result<Value> {
        if let Some(&known) = self.constants.get(&global.site()) {
            return Ok(known);
        }
        let start = self.in_declaration(global.site(), |this| {
            this.eval_as(&binding.value, |this, value| match this.kind(value) {
                Kind::List => {
                    Err(this.mismatch("a scalar", value).help("a list that changes is a `buffer`"))
                }
                kind if kind.machine().is_none() && kind != Kind::Text => {
                    Err(this.mismatch("a scalar", value))
                }
                _ if this.stage(value) == Stage::Constant => Ok(value),
                _ => {
                    let what = format!("the first value of `{}`", binding.name.text);
                    Err(this.not_constant_with(
                        &what,
                        value,
                        "start it as a constant, and assign it in `run`",
                    ))
                }
            })
        })?;
        let held = Held {
            slot: Slot(self.variables.len()),
            changes: true,
            per_rank: false,
            level: NO_LOOP,
        };
        let value = self.make(Op::Slot(held), &[], self.kind(start))?;
        self.variables.push((global, start));
        self.constants.insert(global.site(), value);
        Ok(value)
    }

    /// All of an argument that a constant condition could go by.
    pub fn constants_in(&self, value: Value) -> Result<Value> {
        match self[value].op {
            _ if self.stage(value) == Stage::Constant || self.as_axis(value).is_some() => Ok(value),
            Op::List => self.rebuild(value, |item| self.constants_in(item)),
            _ => self.constant(self.length(value).map_or(-1, |length| length as i64)),
        }
    }

    /// The error for names of which each needs the next, and the last the first.
    pub fn cycle(&self, names: &[SourceSpan]) -> Box<Diagnostic> {
        const SHOWN: usize = 8;
        let first = self.text_at(names[0]);
        let mut path: Vec<_> = names.iter().take(SHOWN).map(|&name| self.text_at(name)).collect();
        path.extend((names.len() > SHOWN).then_some("..."));
        let is_called =
            |global: Global<'_>| matches!(global.meaning, Meaning::Function(_) | Meaning::Proc(_));
        let (fault, help) = match self.global(first).is_some_and(is_called) {
            true => (
                "calls itself without end",
                "only a condition on constant arguments can end a recursion",
            ),
            false => {
                ("depends on itself", "declarations may come in any order, but not in a cycle")
            }
        };
        Diagnostic::error(format!("`{first}` {fault}: {} -> {first}", path.join(" -> ")))
            .at(names[0])
            .help(help)
    }

    /// Evaluates part of the declaration of `name`, which means the same wherever it is needed.
    pub fn in_declaration<T>(
        &mut self,
        name: impl Into<Site>,
        evaluate: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (algebra, name) = (self.algebra, name.into());
        let apart = |this: &mut Self| {
            algebra.in_context(Context::default(), || algebra.owing(|| evaluate(this)))
        };
        let result = setting(&algebra.is_conditional, false, || {
            self.without_cycle(name, &[], |this| this.in_frame(name, [], apart))
        });
        result.map(|(result, _)| result).at(name.span)
    }
}
