//! Run scalars whose values are known, as they come from the variable of an unrolled loop.

use stencilc_plan::{Result, SourceSpan};

use super::Algebra;
use crate::frontend::terms::{Flags, Op, Stage, Value};

impl<'a> Algebra<'a> {
    /// A constant, as a run scalar that is told from others by where and what it is made `from`.
    pub fn disguise(&self, constant: Value, span: SourceSpan, from: Value) -> Result<Value> {
        self.make(Op::Known(span, from), &[constant], self.kind(constant))
    }

    /// The numbers in an item of a list that a `for` goes over, as run scalars.
    pub fn disguise_numbers(&self, item: Value, span: SourceSpan) -> Result<Value> {
        match self[item].op {
            Op::List if self.stage(item) < Stage::Cell => {
                self.rebuild(item, |item| self.disguise_numbers(item, span))
            }
            Op::Constant(_) if self.kind(item).is_number() => self.disguise(item, span, item),
            _ => Ok(item),
        }
    }

    /// The number or truth value that a run scalar is bound to have in this iteration.
    pub fn known_constant(&self, value: Value) -> Result<Option<Value>> {
        if !self.has(value, Flags::KNOWN) || self.stage(value) == Stage::Cell {
            return Ok(None);
        }
        let known = self.with_constants(value)?;
        Ok(self.as_constant(known).map(|_| known))
    }

    pub fn constant_if_known(&self, value: Value) -> Result<Value> {
        Ok(self.known_constant(value)?.unwrap_or(value))
    }

    /// The value with constants for the known scalars in it, outside its queries.
    pub fn with_constants(&self, value: Value) -> Result<Value> {
        if !self.has(value, Flags::KNOWN) {
            return Ok(value);
        }
        if let Some(&known) = self.known.borrow().get(&value) {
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
                let pieces = self.rebuild(value, |it| self.with_constants(it))?;
                self.concat(&self.operands(pieces))?
            }
            _ => self.rebuild(value, |it| self.with_constants(it))?,
        };
        self.known.borrow_mut().insert(value, result);
        Ok(result)
    }
}
