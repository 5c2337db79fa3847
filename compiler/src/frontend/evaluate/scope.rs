//! What names mean where they stand.
//!
//! Invariant: a local hides a declaration, which hides a built-in, and a declaration's body sees
//! none of its caller's locals.

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use stencilc_grammar::syntax::Name;
use stencilc_plan::{Diagnostic, Result, SourceSpan};

use super::Evaluator;
use crate::frontend::algebra::Context;
use crate::frontend::symbols::Site;
use crate::frontend::terms::Value;
use crate::limits;

#[derive(Default)]
pub struct Scope<'a> {
    pub(super) depth: usize,
    locals: Vec<Local<'a>>,
    innermost: FxHashMap<&'a str, usize>,
    /// The first local of the declaration and of the block that are being evaluated.
    frame: usize,
    block: usize,
    /// The value of a declaration for some arguments, and what it owes.
    pub remembered: FxHashMap<Use, (Value, Option<Value>)>,
    /// The names that are being evaluated, outermost first, each with the constants in its arguments.
    pub under_way: IndexSet<(Site, Vec<Value>), FxBuildHasher>,
    /// The functions and procs that have been called.
    pub called: FxHashSet<SourceSpan>,
    reading: Reading,
    /// For each reading, how often a local was read that has another value in it than as a constant.
    differences: [usize; 3],
    /// What the attempts at other readings have cost. Past its limit, only constants are read.
    pub rolled_work: usize,
}

/// Which variables of unrolled loops are read as run scalars.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reading {
    /// None.
    #[default]
    Constant,
    /// Those that go over a range.
    Rolled,
    /// Those that go over a list too. It is for the names of files.
    Numbered,
}

/// A local's value in each reading.
pub type Readings = [Value; 3];

/// A declaration's name, where it is used, and its arguments.
type Use = (Site, Context, Vec<Value>);

#[derive(Clone)]
pub struct Local<'a> {
    name: &'a str,
    pub value: Value,
    pub readings: Readings,
    pub span: SourceSpan,
    /// The key of a `var`.
    pub variable: Option<String>,
    pub is_let: bool,
    pub is_parameter: bool,
    hides: Option<usize>,
}

/// Scopes, for the evaluator and the layers on it.
pub trait Scoped<'a>: Sized {
    fn evaluator(&mut self) -> &mut Evaluator<'a>;

    fn in_block<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> T {
        let scope = &mut self.evaluator().scope;
        let first = scope.locals.len();
        let outer = std::mem::replace(&mut scope.block, first);
        let result = check(self);
        let scope = &mut self.evaluator().scope;
        for local in scope.locals.drain(first..).rev() {
            match local.hides {
                Some(hidden) => scope.innermost.insert(local.name, hidden),
                None => scope.innermost.remove(local.name),
            };
        }
        scope.block = outer;
        result
    }

    /// Evaluates part of a declaration, which sees its parameters and no other locals.
    fn in_frame<T>(
        &mut self,
        site: Site,
        parameters: impl IntoIterator<Item = (&'a Name, Readings)>,
        check: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let Evaluator { algebra, scope, .. } = self.evaluator();
        let outer = (
            algebra.file.replace(site.span.file),
            algebra.level.replace(site.level),
            std::mem::replace(&mut scope.frame, scope.locals.len()),
        );
        let result = self.in_block(|this| {
            for (name, readings) in parameters {
                this.evaluator().define_readings(name, readings)?.is_parameter = true;
            }
            this.in_block(check)
        });
        self.evaluator().file.set(outer.0);
        self.evaluator().level.set(outer.1);
        self.evaluator().scope.frame = outer.2;
        result
    }

    /// A call may lead to another of the same name if that has other constants, as only those can
    /// end the recursion.
    fn without_cycle<T>(
        &mut self,
        name: Site,
        arguments: &[Value],
        evaluate: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let evaluator = self.evaluator();
        let constants = arguments.iter().map(|&it| evaluator.constants_in(it)).try_collect()?;
        if let (first, false) = evaluator.scope.under_way.insert_full((name, constants)) {
            let names = evaluator.scope.under_way.iter().skip(first).map(|it| it.0.span);
            evaluator.blame_loops(evaluator.list(arguments)?);
            return Err(evaluator.cycle(&names.collect_vec()));
        }
        let result = evaluate(self);
        self.evaluator().scope.under_way.pop();
        result
    }

    fn reading<T>(&mut self, reading: Reading, check: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.evaluator().scope.reading, reading);
        let result = check(self);
        self.evaluator().scope.reading = outer;
        result
    }

    /// Tells, for each reading, whether `check` could come out otherwise than with constants.
    fn noting_differences<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> (T, [bool; 3]) {
        let before = self.evaluator().scope.differences;
        let result = check(self);
        (result, std::array::from_fn(|at| self.evaluator().scope.differences[at] != before[at]))
    }
}

impl<'a> Scoped<'a> for Evaluator<'a> {
    fn evaluator(&mut self) -> &mut Self {
        self
    }
}

impl Scope<'_> {
    pub fn read(&mut self, readings: Readings) -> Value {
        if self.rolled_work > limits::ROLLED_WORK {
            return readings[0];
        }
        for (count, value) in self.differences.iter_mut().zip(readings) {
            *count += usize::from(value != readings[0]);
        }
        readings[self.reading as usize]
    }
}

impl<'a> Evaluator<'a> {
    pub fn local(&self, name: &str) -> Option<&Local<'a>> {
        let index = *self.scope.innermost.get(name)?;
        (index >= self.scope.frame).then(|| &self.scope.locals[index])
    }

    pub fn define(&mut self, name: &'a Name, value: Value) -> Result<&mut Local<'a>> {
        self.define_readings(name, [value; 3])
    }

    pub fn define_readings(
        &mut self,
        name: &'a Name,
        readings: Readings,
    ) -> Result<&mut Local<'a>> {
        let value = readings[0];
        let (span, index) = (self.locate(name.span), self.scope.locals.len());
        let hides = self.scope.innermost.get(name.text.as_str()).copied();
        if let Some(earlier) = hides.filter(|&earlier| earlier >= self.scope.block) {
            return Err(Diagnostic::error(format!("`{}` is defined twice", name.text))
                .at(span)
                .label(self.scope.locals[earlier].span, "it is first defined here")
                .help("choose another name; in `run`, a `var` can be given a new value"));
        }
        self.watch.see(span, value);
        self.scope.innermost.insert(&name.text, index);
        self.scope.locals.push(Local {
            name: &name.text,
            value,
            readings,
            span,
            variable: None,
            is_let: false,
            is_parameter: false,
            hides,
        });
        Ok(&mut self.scope.locals[index])
    }

    pub fn unknown_name(&self, name: &Name) -> Box<Diagnostic> {
        let locals = self.scope.locals[self.scope.frame..].iter().map(|local| local.name);
        self.unknown_among(name, locals)
    }
}
