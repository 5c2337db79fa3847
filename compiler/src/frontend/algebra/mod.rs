//! The language's operations on values, with their types and checks. Nothing here sees syntax.

mod demands;
mod differences;
mod known;
mod lists;
mod numbers;
mod places;
mod plain;
mod shifts;
mod text;

pub use self::lists::Part;
pub use self::places::Spot;

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;
use stencilc_plan::{Binary, FieldId, Result, Scalar, Type};

use crate::frontend::setting;
use crate::frontend::symbols::AxisName;
use crate::frontend::terms::{Flags, Kind, Op, Stage, Store, Terms, Value};

pub struct Algebra<'a> {
    terms: Terms<'a>,
    pub context: Cell<Context>,
    /// Whether a run-time condition stands between the start of the run and here.
    pub is_conditional: Cell<bool>,
    /// See [`Self::owing`].
    owed: Cell<Option<Value>>,
    /// Those of the buffers and `storage`s that have been named.
    pub elements: RefCell<FxHashMap<Store, Type>>,
    /// The constant lists that were indexed at run time, as arrays where they can be.
    tables: RefCell<FxHashMap<Value, Option<Value>>>,
    /// The results of [`Self::with_constants`].
    known: RefCell<FxHashMap<Value, Value>>,
    /// For each `storage` that the present stencil has read through `old` or a `let`, the number
    /// of assignments before that.
    pub storage_as_of: RefCell<Vec<(FieldId, usize)>>,
}

layer!(Algebra on &terms: Terms);

/// All that a declaration's value depends on, besides its arguments.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Context {
    /// Within a stencil's declaration.
    pub in_stencil: bool,
    /// Within what a `let` or `var` of the run block is given.
    pub is_plain: bool,
    /// Within the rule of an odd mirror: its axis and the wall's coordinate.
    pub wall: Option<(AxisName, Scalar)>,
}

impl<'a> Algebra<'a> {
    pub fn new(terms: Terms<'a>) -> Self {
        let (context, is_conditional, owed, elements, tables, known, storage_as_of) =
            Default::default();
        Self { terms, context, is_conditional, owed, elements, tables, known, storage_as_of }
    }

    pub fn in_context<T>(&self, context: Context, check: impl FnOnce() -> T) -> T {
        setting(&self.context, context, check)
    }

    /// Evaluates with single cells, buffer elements and the results of collectives plain, or typed.
    pub fn with_plain<T>(&self, is_plain: bool, check: impl FnOnce() -> T) -> T {
        self.in_context(Context { is_plain, ..self.context.get() }, check)
    }

    /// Checks something that the run may never reach, where a constant fault has to wait for it.
    pub fn perhaps<T>(&self, check: impl FnOnce() -> T) -> T {
        setting(&self.is_conditional, true, check)
    }

    /// Gives a result with the scalar arguments of the calls in it that may stop the run. They are
    /// computed at the call, whether or not the function uses them.
    pub fn owing<T>(&self, evaluate: impl FnOnce() -> Result<T>) -> Result<(T, Option<Value>)> {
        setting(&self.owed, None, || Ok((evaluate()?, self.owed.get())))
    }

    /// `a and b` or `a or b`.
    pub fn logical(
        &self,
        op: Binary,
        a: Value,
        mut b: impl FnMut() -> Result<Value>,
    ) -> Result<Value> {
        if self.stage(a) == Stage::Cell {
            return self.make(Op::Binary(op), &[a, b()?], Kind::Truth);
        }
        self.either(
            a,
            |holds| if holds == (op == Binary::And) { b() } else { self.constant(holds) },
        )
    }

    /// `if condition then arm(true) else arm(false)`.
    pub fn either(
        &self,
        condition: Value,
        mut arm: impl FnMut(bool) -> Result<Value>,
    ) -> Result<Value> {
        if let Some(known) = self.as_constant(condition) {
            return arm(known.is_true());
        }
        if self.stage(condition) == Stage::Cell {
            return self.select(condition, arm(true)?, arm(false)?);
        }
        let (a, owed_by_a) = self.perhaps(|| self.owing(|| arm(true)))?;
        let (b, owed_by_b) = self.perhaps(|| self.owing(|| arm(false)))?;
        if owed_by_a.or(owed_by_b).is_some() {
            let nothing = self.constant(true)?;
            let owed = [condition, owed_by_a.unwrap_or(nothing), owed_by_b.unwrap_or(nothing)];
            self.owe(self.make(Op::Select, &owed, Kind::Truth)?)?;
        }
        self.select(condition, a, b).inspect_err(|_| self.blame_loops(condition))
    }

    pub fn owe(&self, value: Value) -> Result<()> {
        let is_due = self.stage(value) == Stage::Scalar && self.kind(value).machine().is_some();
        if is_due && self.has(value, Flags::FALLIBLE) && !self.has(value, Flags::NEEDS_GRID) {
            let done = self.constant(true)?;
            let owed = self.make(Op::After, &[value, done], Kind::Truth)?;
            let earlier = self.owed.get().unwrap_or(done);
            self.owed.set(Some(self.make(Op::After, &[earlier, owed], Kind::Truth)?));
        }
        Ok(())
    }

    /// `and` or `or` of scalars that cannot fail, so that either may be the constant that decides.
    pub fn connect(&self, op: Binary, a: Value, b: Value) -> Result<Value> {
        match (self.as_constant(a), self.as_constant(b)) {
            (Some(_), _) => self.logical(op, a, || Ok(b)),
            (_, Some(_)) => self.logical(op, b, || Ok(a)),
            _ => self.make(Op::Binary(op), &[a, b], Kind::Truth),
        }
    }
}
