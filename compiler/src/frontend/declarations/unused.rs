//! Checks what `run` never reaches, as far as that is possible.
//!
//! In the main file, every name outside a branch must be known, no declaration may lead back to
//! itself, and one that takes no arguments and that nothing mentions is checked as if it were used.
//! One that only a discarded branch mentions may well not suit the params, and an imported one
//! may be meant for other programs' grids.

use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_grammar::syntax::{
    Argument, BinaryOperator, Block, Call, DeclarationKind, Expr, ExprKind, File, ForClause, Item,
    ItemKind, Iterable, Name, StatementKind, StringPart,
};
use stencilc_plan::{Result, SourceSpan};

use super::{Global, Meaning, declarations};
use crate::frontend::expressions::is_builtin;
use crate::frontend::{Checker, sources};
use crate::limits;

/// The names in a declaration that it does not define itself.
#[derive(Default)]
pub struct Mentions<'a> {
    /// Each with whether a constant condition could discard it.
    pub free: Vec<(&'a Name, bool)>,
    /// The other names, each with its definition.
    pub locals: Vec<(&'a Name, &'a Name)>,
    /// The definitions of each name that are in force, and their order.
    bound: FxHashMap<&'a str, Vec<&'a Name>>,
    order: Vec<&'a str>,
    /// Every name that is defined somewhere in it.
    own: Vec<&'a str>,
    in_branch: bool,
}

impl<'a> Checker<'a> {
    pub fn check_unused(&mut self, files: &'a [File]) -> Result<()> {
        let (mut mentioned, mut needs, mut order) =
            (FxHashSet::default(), FxHashMap::default(), Vec::new());
        for (file, declaration) in declarations(files) {
            self.scope.file = file;
            let mut mentions = Mentions::default();
            let name = mentions.declaration(&declaration.kind);
            let mut needed = Vec::new();
            for &(used, in_branch) in &mentions.free {
                match self.global(&used.text) {
                    Some(global) => {
                        mentioned.insert(global.span);
                        let is_call =
                            matches!(global.meaning, Meaning::Function(_) | Meaning::Proc(_));
                        let is_own = name.is_some_and(|name| name.text == used.text);
                        needed.extend((!in_branch || is_call && is_own).then_some(global.span));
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
        let globals = self.declared.globals.values().copied();
        let unused: Vec<_> =
            globals.filter(|it| it.span.file == 0 && !mentioned.contains(&it.span)).collect();
        unused.into_iter().try_for_each(|global| self.without_effect(|this| this.try_out(global)))
    }

    /// Walks what a declaration needs, and takes from `needs` whatever it has cleared.
    fn refuse_cycles(
        &mut self,
        name: SourceSpan,
        needs: &mut FxHashMap<SourceSpan, Vec<SourceSpan>>,
    ) -> Result<()> {
        if self.declared.under_way.len() > limits::EVALUATION_DEPTH {
            return Ok(());
        }
        self.without_cycle(name, |this| {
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
                self.run_proc(global, proc, Vec::new())
            }
            _ => Ok(()),
        }
    }
}

impl<'a> Mentions<'a> {
    /// Gives the name of a declaration that is evaluated where it is used.
    pub fn declaration(&mut self, kind: &'a DeclarationKind) -> Option<&'a Name> {
        match kind {
            DeclarationKind::Param(binding)
            | DeclarationKind::Const(binding)
            | DeclarationKind::Let(binding) => {
                self.expr(&binding.value);
                Some(&binding.name)
            }
            DeclarationKind::Function(function) => {
                function.parameters.iter().for_each(|name| self.bind(name));
                for binding in &function.lets {
                    self.expr(&binding.value);
                    self.bind(&binding.name);
                }
                self.expr(&function.result);
                Some(&function.name)
            }
            DeclarationKind::Region(region) => {
                self.items(&region.items);
                Some(&region.name)
            }
            DeclarationKind::Stencil(stencil) => {
                stencil.parameters.iter().for_each(|name| self.bind(name));
                stencil.sweep.iter().for_each(|sweep| self.name(&sweep.axis));
                self.block(&stencil.body);
                Some(&stencil.name)
            }
            DeclarationKind::Proc(proc) => {
                proc.parameters.iter().for_each(|name| self.bind(name));
                self.block(&proc.body);
                Some(&proc.name)
            }
            DeclarationKind::Run(body) => {
                self.block(body);
                None
            }
            _ => None,
        }
    }

    fn bind(&mut self, name: &'a Name) {
        self.bound.entry(&name.text).or_default().push(name);
        self.locals.push((name, name));
        self.order.push(&name.text);
        self.own.push(&name.text);
    }

    pub fn name(&mut self, name: &'a Name) {
        match self.bound.get(name.text.as_str()).and_then(|definitions| definitions.last()) {
            Some(definition) => self.locals.push((name, definition)),
            None => self.free.push((name, self.in_branch)),
        }
    }

    fn scoped(&mut self, is_branch: bool, walk: impl FnOnce(&mut Self)) {
        let outer = (self.order.len(), self.in_branch);
        self.in_branch |= is_branch;
        walk(self);
        for name in self.order.drain(outer.0..) {
            self.bound.entry(name).or_default().pop();
        }
        self.in_branch = outer.1;
    }

    fn block(&mut self, block: &'a Block) {
        self.scoped(false, |this| block.statements.iter().for_each(|it| this.statement(&it.kind)));
    }

    fn statement(&mut self, kind: &'a StatementKind) {
        match kind {
            StatementKind::Let(binding) | StatementKind::Var(binding) => {
                self.expr(&binding.value);
                self.bind(&binding.name);
            }
            StatementKind::Assign { target, value, .. } => {
                [target, value].into_iter().for_each(|it| self.expr(it))
            }
            StatementKind::Call(call) => self.call(call),
            StatementKind::Swap(a, b) => [a, b].into_iter().for_each(|it| self.name(it)),
            StatementKind::Repeat { count, body } => {
                self.expr(count);
                self.block(body);
            }
            StatementKind::For { clause, body } => self.scoped(false, |this| {
                this.clause(clause);
                this.block(body);
            }),
            StatementKind::While { condition, body } => {
                self.expr(condition);
                self.scoped(true, |this| this.block(body));
            }
            StatementKind::Break => {}
            StatementKind::If { branches, otherwise } => {
                for (index, branch) in branches.iter().enumerate() {
                    self.scoped(index > 0, |this| this.expr(&branch.condition));
                    self.scoped(true, |this| this.block(&branch.body));
                }
                otherwise.iter().for_each(|body| self.scoped(true, |this| this.block(body)));
            }
            StatementKind::Print { message: expr, .. }
            | StatementKind::Checkpoint { path: expr } => self.expr(expr),
            StatementKind::Assert { condition, message } => {
                self.expr(condition);
                message.iter().for_each(|it| self.expr(it));
            }
            StatementKind::Load { target, path } => {
                self.name(target);
                self.expr(path);
            }
            StatementKind::Save { outputs, path } | StatementKind::Append { outputs, path } => {
                outputs.iter().for_each(|output| self.expr(&output.value));
                self.expr(path);
            }
        }
    }

    fn clause(&mut self, clause: &'a ForClause) {
        match &clause.iterable {
            Iterable::Range { start, end } => [start, end].into_iter().for_each(|it| self.expr(it)),
            Iterable::List(list) => self.expr(list),
        }
        self.bind(&clause.variable);
    }

    fn call(&mut self, call: &'a Call) {
        self.name(&call.callee);
        for Argument { value, .. } in &call.arguments {
            // A collective's operator is a word, and `prod` is no name otherwise.
            let is_operator = matches!(&value.kind, ExprKind::Name(word) if word.text == "prod");
            self.scoped(is_operator && Checker::takes_operator(&call.callee.text), |this| {
                this.expr(value)
            });
        }
    }

    fn items(&mut self, items: &'a [Item]) {
        for item in items {
            match &item.kind {
                ItemKind::Plain(value) => self.expr(value),
                ItemKind::At { axis, value } => {
                    self.name(axis);
                    self.expr(value);
                }
                ItemKind::In { axis, start, end } => {
                    self.name(axis);
                    self.expr(start);
                    self.expr(end);
                }
            }
        }
    }

    pub fn expr(&mut self, expr: &'a Expr) {
        match &expr.kind {
            ExprKind::Integer(_) | ExprKind::Real(_) | ExprKind::Truth(_) => {}
            ExprKind::String(parts) => {
                for part in parts {
                    if let StringPart::Value { value, .. } = part {
                        self.expr(value);
                    }
                }
            }
            ExprKind::Name(name) => self.name(name),
            ExprKind::List(items) => items.iter().for_each(|item| self.expr(item)),
            ExprKind::Comprehension(generator) | ExprKind::Generator(generator) => {
                self.scoped(false, |this| {
                    generator.clauses.iter().for_each(|clause| this.clause(clause));
                    this.expr(&generator.element);
                })
            }
            ExprKind::Call(call) => self.call(call),
            ExprKind::Index { base, items } => {
                self.expr(base);
                self.items(items);
            }
            ExprKind::Unary { operand, .. } => self.expr(operand),
            ExprKind::Binary { first, rest } => {
                self.expr(first);
                for operation in rest {
                    let is_lazy =
                        matches!(operation.operator, BinaryOperator::And | BinaryOperator::Or);
                    self.scoped(is_lazy, |this| this.expr(&operation.operand));
                }
            }
            ExprKind::If { condition, then, otherwise } => {
                self.expr(condition);
                self.scoped(true, |this| {
                    [then, otherwise].into_iter().for_each(|it| this.expr(it))
                });
            }
        }
    }
}
