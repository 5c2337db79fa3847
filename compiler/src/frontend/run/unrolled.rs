//! Keeps the unrolling of a loop from showing in bits and in the names of files.
//!
//! The variable of an unrolled loop, and each local that is made from it, has one value for each
//! `Reading`. A statement is checked with the variable as a run scalar, and only if that fails with
//! the variable as a constant.
//!
//! Invariant: a statement that would do in a loop that is not unrolled has the same per-cell
//! arithmetic in one that is, within `limits::ROLLED_WORK`.

use rustc_hash::FxHashMap;
use stencilc_grammar::syntax::Expr;
use stencilc_plan::{Result, SourceSpan};

use crate::frontend::Checker;
use crate::frontend::value::{Kind, NO_TURN, Op, Stage, Value, flag};
use crate::limits;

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

#[derive(Default)]
pub struct Unrolled {
    reading: Reading,
    /// For each reading, how often a local was read that has another value in it than as a constant.
    differences: [usize; 3],
    known: FxHashMap<Value, Value>,
    /// What the attempts at other readings have cost. Past its limit, only constants are read.
    work: usize,
}

impl Unrolled {
    pub fn read(&mut self, readings: Readings) -> Value {
        if self.work > limits::ROLLED_WORK {
            return readings[0];
        }
        for (count, value) in self.differences.iter_mut().zip(readings) {
            *count += usize::from(value != readings[0]);
        }
        readings[self.reading as usize]
    }
}

impl<'a> Checker<'a> {
    pub(super) fn reading<T>(&mut self, reading: Reading, check: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.run.unrolled.reading, reading);
        let result = check(self);
        self.run.unrolled.reading = outer;
        result
    }

    /// Tells, for each reading, whether `check` could come out otherwise than with constants.
    fn noting_differences<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> (T, [bool; 3]) {
        let before = self.run.unrolled.differences;
        let result = check(self);
        (result, std::array::from_fn(|at| self.run.unrolled.differences[at] != before[at]))
    }

    /// Undoes what `check` has done if it gives nothing.
    pub(super) fn attempt<T>(&mut self, check: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let (live, spent) = (self.run.live.len(), self.budget.spent());
        let (result, differs) =
            self.noting_differences(|this| this.tentatively(check, Option::is_some));
        // No program is refused for work that it would not need with constants.
        if differs.contains(&true) {
            self.run.unrolled.work += self.budget.refund(spent);
        }
        if result.is_none() {
            self.run.live.truncate(live);
            self.run.wanted_turn = NO_TURN;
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

    pub(super) fn as_rolled<T>(&mut self, check: impl Fn(&mut Self) -> Result<T>) -> Result<T> {
        self.as_rolled_if(check, |_| true)
    }

    /// An output that looks at no cells shows constants as they are: `[1, 0.5][i]` as `1`, not `1.0`.
    pub(super) fn output_as_rolled(
        &mut self,
        check: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let queries = |this: &Self| this.program.reductions.len() + this.program.views.len();
        let before = queries(self);
        self.as_rolled_if(check, |this| queries(this) > before)
    }

    /// Like `evaluate`, for a condition or a bound, which stays a constant if it can.
    pub(super) fn evaluate_control(
        &mut self,
        expr: &'a Expr,
        demand: impl Fn(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let (result, differs) = self.noting_differences(|this| this.owing(|this| this.eval(expr)));
        let (value, owed) = result?;
        if differs[Reading::Rolled as usize] && self.stage(value) > Stage::Constant {
            return self.as_rolled(|this| this.evaluate(expr, &demand));
        }
        owed.map(|owed| self.settle(owed)).transpose()?;
        self.about(self.locate(expr.span), |this| demand(this, value))
    }

    /// Evaluates and captures what a local is given.
    pub(super) fn capture_readings(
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
                let other =
                    self.attempt(|this| this.reading(reading, |this| this.owing(&evaluate)).ok());
                readings[at] = other.map_or(readings[at - 1], |it| it.0);
            }
        }
        self.about(span, |this| this.capture_together(readings, key))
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
        let is_by_name = self.stage(rolled) == Stage::Cell || self.has(rolled, flag::NEEDS_GRID);
        if is_by_name && self.kind(value) != Kind::List {
            return Ok([self.capture(value, key)?, rolled, rolled]);
        }
        let traits = |it| (self.kind(it), self.stage(it), self.has(it, flag::PER_RANK));
        let is_scalar = self.kind(value).machine().is_some() || self.kind(value) == Kind::Text;
        let rolled = match is_scalar && traits(rolled) == traits(value) {
            true => self.attempt(|this| this.capture(rolled, key).ok()),
            false => None,
        };
        Ok([rolled.map_or_else(|| self.capture(value, key), Ok)?; 3])
    }

    /// A constant, as a run scalar that is told from others by where and what it is made `from`.
    pub(super) fn disguise(
        &mut self,
        constant: Value,
        span: SourceSpan,
        from: Value,
    ) -> Result<Value> {
        self.make(Op::Known(span, from), &[constant], self.kind(constant))
    }

    /// The numbers in an item of a list that a `for` goes over, as run scalars.
    pub(super) fn disguise_numbers(&mut self, item: Value, span: SourceSpan) -> Result<Value> {
        match self[item].op {
            Op::List if self.stage(item) < Stage::Cell => {
                self.rebuild(item, |this, item| this.disguise_numbers(item, span))
            }
            Op::Constant(_) if self.kind(item).is_number() => self.disguise(item, span, item),
            _ => Ok(item),
        }
    }

    /// Puts one known scalar wherever a loop that is not unrolled would capture one in a slot.
    pub(super) fn keep_known(&mut self, value: Value) -> Result<Value> {
        match self[value].op {
            _ if !self.has(value, flag::KNOWN) => Ok(value),
            Op::Known(..) => Ok(value),
            Op::List => self.rebuild(value, Self::keep_known),
            _ => match self.known_constant(value)? {
                Some(constant) => self.disguise(constant, self.run.span, value),
                None => Ok(value),
            },
        }
    }

    /// The number or truth value that a run scalar is bound to have in this turn.
    pub fn known_constant(&mut self, value: Value) -> Result<Option<Value>> {
        if !self.has(value, flag::KNOWN) || self.stage(value) == Stage::Cell {
            return Ok(None);
        }
        let known = self.with_constants(value)?;
        Ok(self.as_constant(known).map(|_| known))
    }

    pub fn constant_if_known(&mut self, value: Value) -> Result<Value> {
        Ok(self.known_constant(value)?.unwrap_or(value))
    }

    /// The value with constants for the known scalars in it, outside its queries.
    pub(super) fn with_constants(&mut self, value: Value) -> Result<Value> {
        if !self.has(value, flag::KNOWN) {
            return Ok(value);
        }
        if let Some(&known) = self.run.unrolled.known.get(&value) {
            return Ok(known);
        }
        let first = self.operand(value, 0);
        let result = match self[value].op.clone() {
            Op::Known(..) => first,
            Op::Cells(_) => value,
            Op::Select if let Some(condition) = self.known_constant(first)? => {
                let holds = self.as_constant(condition).is_some_and(|it| it.is_true());
                self.with_constants(self.operand(value, if holds { 1 } else { 2 }))?
            }
            Op::Format(spec) => self.with_constants(first).and_then(|it| self.format(it, &spec))?,
            Op::Concat => {
                let pieces = self.rebuild(value, Self::with_constants)?;
                self.concat(&self.operands(pieces))?
            }
            _ => self.rebuild(value, Self::with_constants)?,
        };
        self.run.unrolled.known.insert(value, result);
        Ok(result)
    }

    /// Sets a slot to a scalar that is known, or is picked by a known condition. One statement with
    /// no `If` around it is no obstacle to fusion.
    pub(super) fn settle_known(&mut self, value: Value) -> Result<Option<Value>> {
        let is_scalar = self.stage(value) == Stage::Scalar && self.kind(value).machine().is_some();
        if !is_scalar || !self.has(value, flag::KNOWN) {
            return Ok(None);
        }
        let mut known = self.about(self.run.span, |this| this.known_constant(value))?;
        if known.is_none() && self[value].op == Op::Select {
            let condition = self.known_constant(self.operand(value, 0))?;
            let holds = condition.and_then(|it| self.as_constant(it)).map(|it| it.is_true());
            known = holds.map(|holds| self.operand(value, if holds { 1 } else { 2 }));
        }
        let Some(known) = known else { return Ok(None) };
        let slot = self.new_slot(self.kind(value));
        self.store(slot, known)?;
        self.held(slot, value).map(Some)
    }
}
