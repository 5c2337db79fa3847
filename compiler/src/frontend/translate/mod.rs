//! Walks the statements of `run`, and of the procs and stencils that it calls.
//!
//! Invariant: every `If` and loop around a statement that needs other ranks is the same on all.

mod boundaries;
mod calls;
mod exports;
mod gradients;
mod inputs;
mod locals;
mod loops;
mod outputs;
mod paths;
mod scatters;
mod statements;
mod stencils;
mod sweeps;
mod targets;
mod unrolled;
mod unused;

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use stencilc_grammar::syntax::{DeclarationKind, File};
use stencilc_plan::{Cause, Diagnostic, FieldId, Result, Role, Slot, SourceSpan, Start, Variable};

use crate::frontend::algebra::Algebra;
use crate::frontend::build::{Builder, Nested};
use crate::frontend::evaluate::{Evaluator, Scoped};
use crate::frontend::sources;
use crate::frontend::symbols::declarations;
use crate::frontend::terms::{LoopLevel, Op, Value};
use crate::ir::Ir;

pub struct Translator<'a> {
    builder: Builder<'a>,
    /// The calls and the iterations of unrolled loops that lead here.
    place: String,
    /// By file, where its lines start.
    line_starts: FxHashMap<u32, Vec<usize>>,
    /// The slots that later statements may read, with their keys in a checkpoint.
    live: Vec<(String, Slot)>,
    /// How many `break`s the innermost loop has so far, if there is a loop.
    breaks: Option<usize>,
    /// The loops around here that could yet be unrolled.
    rolled_loops: LoopLevel,
    /// The last statement of the proc that is being checked, and what it has returned.
    ending: Option<SourceSpan>,
    returned: Option<Value>,
    /// The keys of the `var`s that are given a per-rank value after their first.
    pub per_rank: BTreeSet<String>,
    /// Whether a per-rank `var` or a swept axis was found after a line that depends on it.
    pub is_outdated: bool,
}

layer!(Translator on &mut builder: Builder);

impl<'a> Scoped<'a> for Translator<'a> {
    fn evaluator(&mut self) -> &mut Evaluator<'a> {
        self
    }
}

impl<'a> Nested<'a> for Translator<'a> {
    fn builder(&mut self) -> &mut Builder<'a> {
        self
    }
}

impl<'a> Translator<'a> {
    pub fn new(algebra: &'a Algebra<'a>) -> Self {
        let (place, line_starts, live, breaks, rolled_loops, per_rank, is_outdated) =
            Default::default();
        let builder = Builder::new(Evaluator::new(algebra));
        Self {
            builder,
            ending: None,
            returned: None,
            place,
            line_starts,
            live,
            breaks,
            rolled_loops,
            per_rank,
            is_outdated,
        }
    }

    pub fn check_program(&mut self, files: &'a [File]) -> Result<Ir> {
        self.check_all_declarations(files)?;
        self.check_run(files)?;
        self.check_exports(&self.algebra.request.exports)?;
        self.check_unused(files)?;
        let ir = self.finish()?;
        if ir.program.procs.is_empty() && !self.algebra.request.is_hosted {
            let error =
                Diagnostic::error("the program has no `run` block").caused_by(Cause::NoRunBlock);
            return Err(error.at(SourceSpan::default()).help("say what to do in `run { ... }`"));
        }
        Ok(ir)
    }

    pub fn check_all_declarations(&mut self, files: &'a [File]) -> Result<()> {
        self.check_declarations()?;
        for (global, start) in self.variables.clone() {
            let kind = self.kind(start);
            let slot = self.new_slot(kind);
            let start = match &self[start].op {
                Op::Literal(text) => Start::Text(text.to_string()),
                _ => Start::Scalar(self.as_constant(start).unwrap_or(false.into())),
            };
            let name = self.text_at(global.span).into();
            self.ir.program.variables.push(Variable { name, slot, start });
            // Checkpoints store this key.
            self.live.push((format!("{}@program", self.text_at(global.span)), slot));
        }
        (0..self.fields.len()).try_for_each(|field| self.check_boundary(FieldId(field)))?;
        for (file, declaration) in declarations(files) {
            if let DeclarationKind::Exchange(exchange) = &declaration.kind {
                let span = sources::locate(file, exchange.name.span);
                let exchange = self.in_declaration(span, |this| this.exchange(exchange))?;
                self.ir.program.exchanges.push(exchange);
            }
        }
        Ok(())
    }

    /// Checks something that is no part of the program.
    pub fn without_effect(&mut self, check: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let before = (self.per_rank.clone(), self.swept.clone(), self.is_outdated, self.sees_ranks);
        let result = self.tentatively(check, |_| false);
        (self.per_rank, self.swept, self.is_outdated, self.sees_ranks) = before;
        result
    }

    pub fn check_run(&mut self, files: &'a [File]) -> Result<()> {
        let mut first = None;
        for (file, declaration) in declarations(files) {
            let DeclarationKind::Run(body) = &declaration.kind else { continue };
            let span = sources::locate(file, declaration.span);
            let span = SourceSpan { end: span.start + "run".len() as u32, ..span };
            if file > 0 {
                return Err(Diagnostic::error("an imported file cannot have a `run` block")
                    .at(span)
                    .help("make it a `proc`, and call that from the main file"));
            }
            if let Some(first) = first.replace(span) {
                return Err(Diagnostic::error("the program has two `run` blocks")
                    .at(span)
                    .label(first, "the first is here")
                    .help("join them, or make one a `proc`"));
            }
            self.in_frame(span.into(), [], |this| this.check_block(body))?;
            let body = std::mem::take(&mut self.block);
            self.add_proc("run", Role::RunBlock, body);
        }
        Ok(())
    }
}
