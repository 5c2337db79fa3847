//! Checks what `run` never reaches, as far as that is possible.
//!
//! In the main file, every name outside a branch must be known, no declaration may lead back to
//! itself, and one that takes no arguments and that nothing mentions is checked as if it were used.
//! One that only a discarded branch mentions may well not suit the params, and an imported one
//! may be meant for other programs' grids.

use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_grammar::syntax::{DeclarationKind, File};
use stencilc_plan::{Result, SourceSpan};

use super::Translator;
use crate::frontend::evaluate::Scoped;
use crate::frontend::sources;
use crate::frontend::symbols::builtins::is_builtin;
use crate::frontend::symbols::{Global, Meaning, Mentions, declarations};
use crate::limits;

impl<'a> Translator<'a> {
    pub fn check_unused(&mut self, files: &'a [File]) -> Result<()> {
        let (mut mentioned, mut needs, mut order) =
            (FxHashSet::default(), FxHashMap::default(), Vec::new());
        for (file, outer, declaration) in declarations(files).flat_map(|(file, it)| {
            let (clause, inner) = match &it.kind {
                DeclarationKind::Levels(levels) => (Some(&levels.clause), &levels.declarations[..]),
                _ => (None, std::slice::from_ref(it)),
            };
            inner.iter().map(move |inner| (file, clause, inner))
        }) {
            self.file.set(file);
            let mut mentions = Mentions::default();
            outer.inspect(|clause| mentions.clause(clause));
            let name = mentions.declaration(&declaration.kind);
            let mut needed = Vec::new();
            for &(used, in_branch) in &mentions.free {
                match self.global(&used.text) {
                    Some(global) => {
                        mentioned.insert(global.span);
                        // The calls of one that has been called have come to an end.
                        let may_recur = !self.scope.called.contains(&global.span);
                        needed.extend((!in_branch && may_recur).then_some(global.span));
                    }
                    None if in_branch || file > 0 || is_builtin(&used.text) => {}
                    None => return Err(self.unknown_among(used, mentions.own.iter().copied())),
                }
            }
            if let Some(name) = name.map(|name| sources::locate(file, name.span)) {
                needs.insert(name, needed);
                order.push(name);
            }
        }
        order.into_iter().try_for_each(|name| self.refuse_cycles(name, &mut needs))?;
        let globals = self.globals.values().copied();
        let unused = globals.filter(|it| it.span.file == 0 && !mentioned.contains(&it.span));
        let unused: Vec<_> = unused.flat_map(|it| self.each_turn(it)).collect();
        unused.into_iter().try_for_each(|global| self.without_effect(|this| this.try_out(global)))
    }

    /// Walks what a declaration needs, and takes from `needs` whatever it has cleared.
    fn refuse_cycles(
        &mut self,
        name: SourceSpan,
        needs: &mut FxHashMap<SourceSpan, Vec<SourceSpan>>,
    ) -> Result<()> {
        if self.scope.under_way.len() > limits::EVALUATION_DEPTH {
            return Ok(());
        }
        self.without_cycle(name.into(), &[], |this| {
            let needed = needs.remove(&name).unwrap_or_default();
            needed.into_iter().try_for_each(|other| this.refuse_cycles(other, needs))
        })
    }

    pub fn try_out(&mut self, global: Global<'a>) -> Result<()> {
        match global.meaning {
            Meaning::Let(binding) => {
                self.remember(global, &[], Vec::new(), |this| this.eval(&binding.value)).map(drop)
            }
            Meaning::Region(region) => self
                .remember(global, &[], Vec::new(), |this| this.eval_region(&region.items))
                .map(drop),
            Meaning::Function(function) if function.parameters.is_empty() => {
                self.apply_function(global, function, Vec::new()).map(drop)
            }
            Meaning::Stencil(stencil) if stencil.parameters.is_empty() => {
                self.run_stencil(global, stencil, Vec::new())
            }
            Meaning::Proc(proc) if proc.parameters.is_empty() => {
                self.call(global, Vec::new()).map(drop)
            }
            _ => Ok(()),
        }
    }
}
