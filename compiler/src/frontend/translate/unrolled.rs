//! Keeps the unrolling of a loop from showing in bits and in the names of files.
//!
//! The variable of an unrolled loop, and each local that is made from it, has one value for each
//! `Reading`. A statement is checked with the variable as a run scalar, and only if that fails with
//! the variable as a constant.
//!
//! Invariant: a statement that would do in a loop that is not unrolled has the same per-cell
//! arithmetic in one that is, within `limits::ROLLED_WORK`.

use stencilc_grammar::syntax::Expr;
use stencilc_plan::{Result, SourceSpan};

use super::Translator;
use crate::frontend::build::Nested;
use crate::frontend::evaluate::{Reading, Readings, Scoped};
use crate::frontend::terms::{Flags, Kind, NO_LOOP, Op, Stage, Value};

impl<'a> Translator<'a> {
    /// Undoes what `check` has done if it gives nothing.
    pub fn attempt<T>(&mut self, check: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let (live, spent) = (self.live.len(), self.budget.spent());
        let (result, differs) =
            self.noting_differences(|this| this.tentatively(check, Option::is_some));
        // No program is refused for work that it would not need with constants.
        if differs.contains(&true) {
            self.scope.rolled_work += self.budget.refund(spent);
        }
        if result.is_none() {
            self.live.truncate(live);
            self.wanted_loop.set(NO_LOOP);
        }
        result
    }

    /// Checks something as if no loop over a range were unrolled, if that works and is `wanted`.
    fn as_rolled_if<T>(
        &mut self,
        check: impl Fn(&mut Self) -> Result<T>,
        wanted: impl FnOnce(&Self) -> bool,
    ) -> Result<T> {
        let rolled = self.attempt(|this| {
            let (result, differs) =
                this.noting_differences(|this| this.reading(Reading::Rolled, &check));
            (!differs[Reading::Rolled as usize] || result.is_ok() && wanted(this)).then_some(result)
        });
        rolled.unwrap_or_else(|| check(self))
    }

    pub fn as_rolled<T>(&mut self, check: impl Fn(&mut Self) -> Result<T>) -> Result<T> {
        self.as_rolled_if(check, |_| true)
    }

    /// An output that looks at no cells shows constants as they are: `[1, 0.5][i]` as `1`, not `1.0`.
    pub fn output_as_rolled(&mut self, check: impl Fn(&mut Self) -> Result<()>) -> Result<()> {
        let queries = |this: &Self| this.ir.program.reductions.len() + this.ir.program.views.len();
        let before = queries(self);
        self.as_rolled_if(check, |this| queries(this) > before)
    }

    /// Like `evaluate`, for a condition or a bound, which stays a constant if it can.
    pub fn evaluate_control(
        &mut self,
        expr: &'a Expr,
        demand: impl Fn(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let (result, differs) =
            self.noting_differences(|this| this.algebra.owing(|| this.eval(expr)));
        let (value, owed) = result?;
        if differs[Reading::Rolled as usize] && self.stage(value) > Stage::Constant {
            return self.as_rolled(|this| this.evaluate(expr, &demand));
        }
        owed.map(|owed| self.settle(owed)).transpose()?;
        self.algebra.about(self.locate(expr.span), || demand(self, value))
    }

    /// Evaluates and captures what a local is given.
    pub fn capture_readings(
        &mut self,
        key: &str,
        span: SourceSpan,
        evaluate: impl Fn(&mut Self) -> Result<Value>,
    ) -> Result<Readings> {
        let (value, differs) = self.noting_differences(|this| this.paying(&evaluate));
        let mut readings = [value?; 3];
        for reading in [Reading::Rolled, Reading::Numbered] {
            let at = reading as usize;
            if differs[at] {
                let other = self.attempt(|this| {
                    this.reading(reading, |this| this.algebra.owing(|| evaluate(this))).ok()
                });
                readings[at] = other.map_or(readings[at - 1], |it| it.0);
            }
        }
        self.algebra.about(span, || self.capture_together(readings, key))
    }

    /// Only what is no constant gets a slot, so a checkpoint holds no more than the constants need.
    fn capture_together(&mut self, readings: Readings, key: &str) -> Result<Readings> {
        let [value, rolled, numbered] = readings;
        if readings == [value; 3] {
            return Ok([self.capture(value, key)?; 3]);
        }
        if self.stage(value) == Stage::Constant {
            return Ok([value, self.keep_known(rolled)?, self.keep_known(numbered)?]);
        }
        let is_alike = |it: Value| self[it].op == Op::List && self.length(it) == self.length(value);
        if readings.into_iter().all(is_alike) {
            let mut lists: [Vec<Value>; 3] = Default::default();
            for index in 0..self[value].operands.len() {
                let items = readings.map(|list| self.operand(list, index));
                let items = self.capture_together(items, &format!("{key}[{index}]"))?;
                lists.iter_mut().zip(items).for_each(|(list, item)| list.push(item));
            }
            return Ok([self.list(&lists[0])?, self.list(&lists[1])?, self.list(&lists[2])?]);
        }
        let is_by_name = self.stage(rolled) == Stage::Cell || self.has(rolled, Flags::NEEDS_GRID);
        if is_by_name && self.kind(value) != Kind::List {
            return Ok([self.capture(value, key)?, rolled, rolled]);
        }
        let traits = |it| (self.kind(it), self.stage(it), self.has(it, Flags::PER_RANK));
        let is_scalar = self.kind(value).machine().is_some() || self.kind(value) == Kind::Text;
        let rolled = match is_scalar && traits(rolled) == traits(value) {
            true => self.attempt(|this| this.capture(rolled, key).ok()),
            false => None,
        };
        Ok([rolled.map_or_else(|| self.capture(value, key), Ok)?; 3])
    }

    /// Puts one known scalar wherever a loop that is not unrolled would capture one in a slot.
    pub fn keep_known(&mut self, value: Value) -> Result<Value> {
        match self[value].op {
            _ if !self.has(value, Flags::KNOWN) => Ok(value),
            Op::Known(..) => Ok(value),
            Op::List => self.algebra.rebuild(value, |it| self.keep_known(it)),
            _ => match self.known_constant(value)? {
                Some(constant) => self.disguise(constant, self.statement, value),
                None => Ok(value),
            },
        }
    }
}
