//! Declarations come in any order, so each is evaluated when first needed.
//!
//! Invariant: nothing is evaluated while it is being evaluated; that is a cycle, and an error.

use stencilc_plan::{Diagnostic, Result, SourceSpan};

use super::{Evaluator, Scoped};
use crate::frontend::algebra::Context;
use crate::frontend::symbols::{Global, Meaning};
use crate::frontend::{At, setting};

impl<'a> Evaluator<'a> {
    /// Evaluates all declarations that need no use to have a meaning.
    pub fn check_declarations(&mut self) -> Result<()> {
        self.check_defines()?;
        for global in self.algebra.globals() {
            match global.meaning {
                Meaning::Constant { binding, is_param } => {
                    let value = self.constant_value(global, binding, is_param)?;
                    if is_param {
                        self.record_param(global, binding, value);
                    }
                }
                Meaning::Grid(grid) => self.check_grid(grid)?,
                Meaning::Layout(layout) => drop(self.layout(layout, global.span)?),
                Meaning::Field(field) => self.prepare_field(field)?,
                Meaning::Buffer(buffer) => self.prepare_buffer(buffer)?,
                _ => {}
            }
        }
        Ok(())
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
            true => {
                ("calls itself", "there is no recursion: write a loop, or a fold such as `sum`")
            }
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
        name: SourceSpan,
        evaluate: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let algebra = self.algebra;
        let apart = |this: &mut Self| {
            algebra.in_context(Context::default(), || algebra.owing(|| evaluate(this)))
        };
        let result = setting(&algebra.is_conditional, false, || {
            self.without_cycle(name, |this| this.in_frame(name.file, [], apart))
        });
        result.map(|(result, _)| result).at(name)
    }
}
