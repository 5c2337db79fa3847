//! Finds the names in a declaration, without evaluating it.

use rustc_hash::FxHashMap;
use stencilc_grammar::syntax::{
    Argument, BinaryOperator, Block, Call, DeclarationKind, Expr, ExprKind, ForClause, Item,
    ItemKind, Iterable, Name, StatementKind, StringPart,
};

use super::builtins::takes_operator;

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
    pub own: Vec<&'a str>,
    in_branch: bool,
}

impl<'a> Mentions<'a> {
    /// Gives the name of a declaration that is evaluated where it is used.
    pub fn declaration(&mut self, kind: &'a DeclarationKind) -> Option<&'a Name> {
        match kind {
            DeclarationKind::Param(binding)
            | DeclarationKind::Const(binding)
            | DeclarationKind::Let(binding)
            | DeclarationKind::Var(binding) => {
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
            StatementKind::Swap(a, b) => [a, b].into_iter().for_each(|it| self.expr(it)),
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
            | StatementKind::Return(expr)
            | StatementKind::Checkpoint { path: expr } => self.expr(expr),
            StatementKind::Assert { condition, message } => {
                self.expr(condition);
                message.iter().for_each(|it| self.expr(it));
            }
            StatementKind::Load { target, path, options } => {
                [target, path].into_iter().for_each(|it| self.expr(it));
                options.iter().for_each(|option| self.expr(&option.value));
            }
            StatementKind::Save { outputs, path } | StatementKind::Append { outputs, path } => {
                outputs.iter().for_each(|output| self.expr(&output.value));
                self.expr(path);
            }
        }
    }

    pub fn clause(&mut self, clause: &'a ForClause) {
        match &clause.iterable {
            Iterable::Range { start, end, stride } => {
                [start, end].into_iter().chain(stride.as_deref()).for_each(|it| self.expr(it))
            }
            Iterable::List(list) => self.expr(list),
        }
        self.bind(&clause.variable);
    }

    fn call(&mut self, call: &'a Call) {
        // `return(a)` need not be a call.
        self.scoped(call.callee.text == "return", |this| this.name(&call.callee));
        for Argument { name, value, .. } in &call.arguments {
            // A gradient's left sides are the program's own names. A proc of that name has others.
            if let Some(left) = name.as_ref().filter(|_| call.callee.text == "gradient") {
                self.scoped(true, |this| this.name(left));
            }
            // A collective's operator is a word, and `prod` is no name otherwise.
            let is_operator = matches!(&value.kind, ExprKind::Name(word) if word.text == "prod");
            self.scoped(is_operator && takes_operator(&call.callee.text), |this| this.expr(value));
        }
    }

    fn items(&mut self, items: &'a [Item]) {
        for item in items {
            match &item.kind {
                ItemKind::Plain(value) => self.expr(value),
                ItemKind::At { axis, value } | ItemKind::Between { axis, value } => {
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
