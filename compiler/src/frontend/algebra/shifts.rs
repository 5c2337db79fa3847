//! Moves a per-cell value in space, and back to before the lines of a stencil.

use rustc_hash::FxHashMap;
use stencilc_plan::{Binary, Result, Scalar};

use super::Algebra;
use crate::frontend::symbols::AxisName;
use crate::frontend::terms::{Flags, INTEGER, Kind, Op, Stage, Value};

impl<'a> Algebra<'a> {
    pub fn coordinate(&self, axis: AxisName) -> Result<Value> {
        match self.context.get().wall {
            Some((wall, at)) if wall == axis => {
                self.make(Op::Wall(axis, at), &[], Kind::Plain(at.ty))
            }
            _ => self.make(Op::Coordinate(axis), &[], INTEGER),
        }
    }

    /// The axis of `x + a - b`, and what is added to it and taken from it.
    pub fn as_shift(&self, mut value: Value) -> Option<(AxisName, Vec<(Binary, Value)>)> {
        let mut steps = Vec::new();
        loop {
            match self[value].op {
                Op::Binary(op @ (Binary::Add | Binary::Sub)) => {
                    steps.push((op, self.operand(value, 1)))
                }
                Op::Cast if !steps.is_empty() => {}
                _ => return self.as_axis(value).map(|axis| (axis, steps)),
            }
            value = self.operand(value, 0);
        }
    }

    pub fn shift(&self, value: Value, by: &[(AxisName, i32)]) -> Result<Value> {
        let mut by: Vec<_> = by.iter().copied().filter(|shift| shift.1 != 0).collect();
        if by.is_empty() {
            return Ok(value);
        }
        by.sort();
        self.map_leaves(value, &mut |leaf| {
            if self.kind(leaf).machine().is_none() {
                return Err(self.mismatch("a per-cell value to shift", leaf));
            }
            if self.stage(leaf) < Stage::Cell {
                return Ok(leaf);
            }
            self.refuse_reduced(leaf, "shifted")?;
            let leaf = self.move_wall(leaf, &by, &mut FxHashMap::default())?;
            self.make(Op::Shift(by.as_slice().into()), &[leaf], self.kind(leaf))
        })
    }

    /// A wall's coordinate ends as a constant, which no shift would move later.
    fn move_wall(
        &self,
        value: Value,
        by: &[(AxisName, i32)],
        moved: &mut FxHashMap<Value, Value>,
    ) -> Result<Value> {
        if self.context.get().wall.is_none() || !self.has(value, Flags::NEEDS_GRID) {
            return Ok(value);
        }
        if let Some(&known) = moved.get(&value) {
            return Ok(known);
        }
        let result = if let Op::Wall(axis, at) = self[value].op {
            let distance = by.iter().find(|shift| shift.0 == axis).map_or(0, |shift| shift.1);
            let at = Binary::Add.apply(at, Scalar::integer(at.ty, distance.into()));
            self.make(Op::Wall(axis, at), &[], self.kind(value))
        } else {
            self.rebuild(value, |operand| self.move_wall(operand, by, moved))
        }?;
        moved.insert(value, result);
        Ok(result)
    }

    /// The value, read as if the stencil had only its first so many assignments.
    pub fn as_of(&self, value: Value, assignments: usize) -> Result<Value> {
        for field in self.storages_in(value)? {
            self.storage_as_of.borrow_mut().push((field, assignments));
        }
        let queries = if self.context.get().in_stencil { Flags::COLLECTIVE } else { Flags::READS };
        let value = self.per_cell(value)?;
        match self.kind(value) {
            _ if !self.has(value, Flags::READS | queries) => Ok(value),
            Kind::List => self.map_leaves(value, &mut |leaf| self.as_of(leaf, assignments)),
            Kind::Selection => Err(self.mismatch("a per-cell value", value)),
            Kind::Region | Kind::Text => Ok(value),
            kind => self.make(Op::AsOf(assignments), &[value], kind),
        }
    }

    /// An argument of a stencil, whose reductions and single cells are no reads of the stencil's.
    pub fn beforehand(&self, value: Value, marked: &mut FxHashMap<Value, Value>) -> Result<Value> {
        if !self.has(value, Flags::COLLECTIVE) {
            return Ok(value);
        }
        if let Some(&known) = marked.get(&value) {
            return Ok(known);
        }
        let result = match self[value].op {
            Op::Reduce(_) | Op::Over(..) | Op::Probe => {
                self.make(Op::Beforehand, &[value], self.kind(value))
            }
            _ => self.rebuild(value, |operand| self.beforehand(operand, marked)),
        }?;
        marked.insert(value, result);
        Ok(result)
    }
}
