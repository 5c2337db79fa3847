//! Keeps the types of fields and buffers out of run variables, so that `t += dt[x = 0]` adds in f64.
//!
//! Invariant: in what a `let` or `var` is given, a scalar is typed only through a cast.

use stencilc_plan::Result;

use super::Algebra;
use crate::frontend::terms::{Flags, INTEGER, Kind, Op, REAL, Stage, Store, Value};

const FETCHED: Flags = Flags::FETCHES.union(Flags::COLLECTIVE).union(Flags::UNCAST);

impl<'a> Algebra<'a> {
    /// What is fetched from a cell, a buffer or other ranks, in the kind that it has here.
    pub fn fetched(&self, value: Value) -> Result<Value> {
        match self.kind(value) {
            _ if !self.context.get().is_plain => Ok(value),
            Kind::Typed(ty) if ty.is_real() => self.cast(value, REAL),
            Kind::Typed(_) => self.cast(value, INTEGER),
            _ => Ok(value),
        }
    }

    /// Whether a value must be evaluated again: what is fetched keeps its type in a per-cell
    /// expression, so that a reduction has the same bits in a `let` as anywhere else.
    pub fn has_lost_types(&self, value: Value) -> bool {
        self.context.get().is_plain && self.stage(value) == Stage::Cell && self.has(value, FETCHED)
    }

    fn mark_where_plain(&self, value: Value, plain: Value) -> Result<Value> {
        if self[value].op == Op::List && self[plain].op == Op::List {
            let twins = self.operands(plain);
            let mut twins = twins.iter();
            return self.rebuild(value, |item| {
                twins.next().map_or(Ok(item), |&twin| self.mark_where_plain(item, twin))
            });
        }
        let is_scalar = |it| self.stage(it) == Stage::Scalar && self.kind(it).machine().is_some();
        if value == plain || !is_scalar(value) || !is_scalar(plain) {
            return Ok(value);
        }
        let (kind, is_cast) = (self.kind(value), !matches!(self.kind(plain), Kind::Plain(_)));
        let typed = match (&self[value].op, &*self[value].operands) {
            (Op::Uncast, &[_, typed]) => return self.make(Op::Uncast, &[plain, typed], kind),
            (Op::Uncast, &[typed]) => typed,
            (Op::Probe | Op::Element(Store::Buffer(_) | Store::Storage(_)), _) => value,
            _ => return self.make(Op::Uncast, &[plain, value], kind),
        };
        // One cell or element loses nothing in its own type, so it need not be fetched twice.
        if is_cast { Ok(typed) } else { self.make(Op::Uncast, &[typed], kind) }
    }

    /// A local's value, in the kind that it has here.
    pub fn read_argument(&self, value: Value) -> Result<Value> {
        match self[value].op {
            _ if !self.context.get().is_plain => Ok(value),
            Op::Uncast => match *self.operands(value) {
                // The mark stays, for `has_lost_types`.
                [plain, _] => self.make(Op::Uncast, &[plain, plain], self.kind(plain)),
                _ => self.fetched(value),
            },
            Op::List if self.has(value, Flags::UNCAST) => {
                self.rebuild(value, |it| self.read_argument(it))
            }
            _ => Ok(value),
        }
    }

    /// Evaluates an argument. Each scalar in it also gets the value that it would have if a `let`
    /// were given its text.
    pub fn eval_with_plain_twins(
        &self,
        mut evaluate: impl FnMut() -> Result<Value>,
    ) -> Result<Value> {
        let argument = evaluate()?;
        if !self.has(argument, FETCHED) {
            return Ok(argument);
        }
        // Text that makes sense only with typed values leaves them typed.
        match self.with_plain(true, || self.owing(evaluate)) {
            Ok((plain, _)) => self.mark_where_plain(argument, plain),
            Err(_) => Ok(argument),
        }
    }
}
