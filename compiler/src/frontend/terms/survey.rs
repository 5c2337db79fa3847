//! Finds out which cells a value reads, and along which axes it varies.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use stencilc_plan::{Diagnostic, FieldId, GridId, Result, Space};

use super::{Flags, Op, Stage, Store, Terms, Value};
use crate::ir::{Offset, add_offsets};
use crate::limits;

/// The least and greatest offset along each axis.
#[derive(Clone, Copy, Default)]
pub struct Reach {
    pub low: Offset,
    pub high: Offset,
}

impl Reach {
    fn join(&mut self, other: Self) {
        self.low = std::array::from_fn(|axis| self.low[axis].min(other.low[axis]));
        self.high = std::array::from_fn(|axis| self.high[axis].max(other.high[axis]));
    }

    pub fn is_shifted(&self, axis: usize) -> bool {
        self.low[axis] != 0 || self.high[axis] != 0
    }
}

#[derive(Default)]
pub struct Survey {
    pub reads: BTreeMap<FieldId, Reach>,
    /// The axes of the fields that are read, and those whose coordinates are used.
    pub varies: u8,
}

impl<'a> Terms<'a> {
    /// The value and all in it that is reached through parts that `descend` accepts.
    pub fn parts(&self, value: Value, descend: impl Fn(Value) -> bool) -> Result<Vec<Value>> {
        let (mut seen, mut parts, mut next) = (FxHashSet::from_iter([value]), vec![value], 0);
        while let Some(&part) = parts.get(next) {
            if descend(part) {
                parts.extend(self[part].operands.iter().filter(|&&operand| seen.insert(operand)));
            }
            next += 1;
        }
        self.budget.spend(parts.len() / 2)?;
        Ok(parts)
    }

    /// Of values that are bound to the grid, without what they read at places. It visits each part
    /// once, after all its users, however many offsets it is used at.
    pub fn survey(&self, values: &[Value], grid: GridId) -> Result<Survey> {
        let mut survey = Survey::default();
        let mut pending: BTreeMap<_, _> =
            values.iter().map(|&value| (value, Reach::default())).collect();
        while let Some((value, mut reach)) = pending.pop_last() {
            self.budget.spend(1)?;
            if self.stage(value) < Stage::Cell {
                continue;
            }
            match &self[value].op {
                &Op::Read(field, _) | &Op::Pending(field, _) => {
                    survey.varies |= self.field_space(field).mask;
                    survey.reads.entry(field).or_insert(reach).join(reach);
                }
                &Op::Coordinate(axis) | &Op::Local(axis) => {
                    survey.varies |= 1 << self.position(grid, axis)?
                }
                Op::Over(_, space) => survey.varies |= space.mask,
                Op::Placed(placed) => {
                    for axis in self.names_in(placed.matched()) {
                        survey.varies |= 1 << self.position(grid, axis)?;
                    }
                }
                Op::Shift(by) => {
                    let by = self.offset(by, grid)?;
                    reach = Reach {
                        low: add_offsets(reach.low, by),
                        high: add_offsets(reach.high, by),
                    };
                    if reach
                        .low
                        .iter()
                        .chain(&reach.high)
                        .any(|&it| i64::from(it).abs() > limits::SHIFT)
                    {
                        return Err(too_far());
                    }
                }
                _ => {}
            }
            let skipped = usize::from(matches!(self[value].op, Op::Placed(_)));
            for &operand in &self[value].operands[skipped..] {
                pending.entry(operand).or_insert(reach).join(reach);
            }
        }
        Ok(survey)
    }

    /// Refuses to give a field on fewer axes a value that its copies would disagree on.
    pub fn refuse_other_axes(&self, field: FieldId, value: Value, survey: &Survey) -> Result<()> {
        let (name, space) = (self.field_name(field), self.field_space(field));
        if let Some(axis) = (Space { mask: survey.varies & !space.mask, ..space }).axes().next() {
            let axis = self.name_at(space.grid, axis);
            return Err(Diagnostic::error(format!(
                "`{name}` lacks the axis `{axis}`, but this varies along it"
            ))
            .help(format!("reduce along it, as in `sum(e, over = {axis})`, fix it, as in `e[{axis} = 0]`, or give `{name}` that axis")));
        }
        if space != self.whole_space(space.grid) && self.has(value, Flags::PER_RANK) {
            let cause = self.per_rank_cause(value);
            return Err(Diagnostic::error(format!(
                "`{name}` is on fewer axes than its grid, so it may not vary by rank, but this depends on {cause}"
            ))
            .help("use a `const` list, or scalars from `broadcast(a)` or `allreduce(a, max)`"));
        }
        Ok(())
    }

    /// The fields whose `storage` a value reads.
    pub fn storages_in(&self, value: Value) -> Result<Vec<FieldId>> {
        let parts = self.parts(value, |part| self.has(part, Flags::FETCHES))?;
        let field = |part: Value| match self[part].op {
            Op::Array(Store::Storage(field), _)
            | Op::Element(Store::Storage(field))
            | Op::Fold(_, Store::Storage(field), _) => Some(field),
            _ => None,
        };
        Ok(parts.into_iter().filter_map(field).unique().collect())
    }
}

pub fn too_far() -> Box<Diagnostic> {
    Diagnostic::error(format!("this shift is too far: the limit is {} cells", limits::SHIFT))
}
