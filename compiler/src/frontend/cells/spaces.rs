//! Puts values on a grid, and finds out which cells they read and along which axes they vary.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{Diagnostic, FieldId, GridId, MAX_AXES, Result, Space};

use crate::frontend::Checker;
use crate::frontend::demands::quoted;
use crate::frontend::value::{AxisName, Op, Stage, Value, flag};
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

impl Checker<'_> {
    /// The value and all in it that is reached through parts that `descend` accepts.
    pub fn parts(
        &mut self,
        value: Value,
        descend: impl Fn(&Self, Value) -> bool,
    ) -> Result<Vec<Value>> {
        let (mut seen, mut parts, mut next) = (FxHashSet::from_iter([value]), vec![value], 0);
        while let Some(&part) = parts.get(next) {
            if descend(self, part) {
                parts.extend(self[part].operands.iter().filter(|&&operand| seen.insert(operand)));
            }
            next += 1;
        }
        self.budget.spend(parts.len() / 2)?;
        Ok(parts)
    }

    /// Puts in what a value leaves to its grid.
    pub fn bind(&mut self, value: Value, grid: GridId) -> Result<Value> {
        match self.facts(value).grid {
            Some(other) if other != grid => Err(self.two_grids(grid, other)),
            _ => self.bind_parts(value, grid, &mut FxHashMap::default()),
        }
    }

    fn bind_parts(
        &mut self,
        value: Value,
        grid: GridId,
        bound: &mut FxHashMap<Value, Value>,
    ) -> Result<Value> {
        if !self.has(value, flag::NEEDS_GRID) {
            return Ok(value);
        }
        if let Some(&known) = bound.get(&value) {
            return Ok(known);
        }
        let result = match self[value].op {
            Op::Wall(_, at) => self.constant(at),
            Op::Extent(axis) => {
                self.extent(grid, self.position(grid, axis)?).and_then(|it| self.constant(it))
            }
            Op::Spacing(axis) => {
                self.spacing(grid, self.position(grid, axis)?).and_then(|it| self.constant(it))
            }
            Op::OverSpacing(power, place) => {
                let total = self.bind_parts(self.operand(value, 0), grid, bound)?;
                let spacing = self.bind_parts(self.operand(value, 1), grid, bound)?;
                self.over_spacing(total, spacing, power, place)
            }
            _ => self.rebuild(value, |this, operand| this.bind_parts(operand, grid, bound)),
        }?;
        bound.insert(value, result);
        Ok(result)
    }

    pub fn offset(&self, by: &[(AxisName, i32)], grid: GridId) -> Result<Offset> {
        let mut offset = [0; MAX_AXES];
        for &(axis, distance) in by {
            offset[self.position(grid, axis)?] = distance;
        }
        Ok(offset)
    }

    /// Visits each part once, after all its users, however many offsets it is used at.
    pub fn survey(&mut self, values: &[Value], grid: GridId) -> Result<Survey> {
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
                    let other = self.program.fields[field.0].space;
                    if other.grid != grid {
                        return Err(self.two_grids(grid, other.grid));
                    }
                    survey.varies |= other.mask;
                    survey.reads.entry(field).or_insert(reach).join(reach);
                }
                &Op::Coordinate(axis) | &Op::Local(axis) => {
                    survey.varies |= 1 << self.position(grid, axis)?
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
                        return Err(self.too_far());
                    }
                }
                _ => {}
            }
            for &operand in self[value].operands.iter() {
                pending.entry(operand).or_insert(reach).join(reach);
            }
        }
        Ok(survey)
    }

    /// The cells over which a value is reduced or shown.
    pub fn space_of(&mut self, value: Value, region: Option<Value>) -> Result<Space> {
        let selected: Vec<_> = match region.map(|region| &self[region].op) {
            Some(Op::Region { axes, .. }) => axes.iter().map(|axis| axis.0).collect(),
            _ => Vec::new(),
        };
        let Some(grid) = self.facts(value).grid else {
            return self.only_grid(value, selected).map(|grid| self.whole_space(grid));
        };
        let mut mask = self.survey(&[value], grid)?.varies;
        for axis in selected {
            mask |= 1 << self.position(grid, axis)?;
        }
        Ok(Space { grid, mask })
    }

    /// The one grid with these axes and all that a value names.
    fn only_grid(&mut self, value: Value, mut axes: Vec<AxisName>) -> Result<GridId> {
        let is_open =
            |this: &Self, part| this.stage(part) == Stage::Cell || this.has(part, flag::NEEDS_GRID);
        for part in self.parts(value, is_open)? {
            match &self[part].op {
                Op::Coordinate(axis) | Op::Local(axis) | Op::Extent(axis) | Op::Spacing(axis) => {
                    axes.push(*axis)
                }
                Op::Shift(by) => axes.extend(by.iter().map(|shift| shift.0)),
                _ => {}
            }
        }
        let axes: Vec<_> = axes.into_iter().sorted().dedup().collect();
        let has_axes = |grid: &GridId| axes.iter().all(|axis| self.axes_of(*grid).contains(axis));
        match self.grid_ids().filter(has_axes).collect::<Vec<_>>()[..] {
            [grid] => Ok(grid),
            [] if axes.is_empty() => {
                Err(Diagnostic::error("this needs a grid, but the program has none"))
            }
            [] => {
                let axes = quoted(axes.iter().map(|&axis| self.axis_name(axis)));
                Err(Diagnostic::error(format!("no grid has all of the axes {axes}")))
            }
            ref grids => {
                let grids = quoted(grids.iter().map(|&grid| self.grid_name(grid)));
                Err(Diagnostic::error(format!(
                    "this reads no field, so it could be on any of the grids {grids}"
                ))
                .help("assign it to a field first, or let it read one"))
            }
        }
    }

    /// Refuses to give a field on fewer axes a value that its copies would disagree on.
    pub fn refuse_other_axes(&self, field: FieldId, value: Value, survey: &Survey) -> Result<()> {
        let (name, space) = (self.field_name(field), self.program.fields[field.0].space);
        if let Some(axis) = (Space { mask: survey.varies & !space.mask, ..space }).axes().next() {
            let axis = self.name_at(space.grid, axis);
            return Err(Diagnostic::error(format!(
                "`{name}` lacks the axis `{axis}`, but this varies along it"
            ))
            .help(format!("give `{name}` that axis, or use only its own")));
        }
        if space != self.whole_space(space.grid) && self.has(value, flag::PER_RANK) {
            let cause = self.per_rank_cause(value);
            return Err(Diagnostic::error(format!(
                "`{name}` is on fewer axes than its grid, so it may not vary by rank, but this depends on {cause}"
            ))
            .help("use a `const` list, or scalars from `broadcast(a)` or `allreduce(a, max)`"));
        }
        Ok(())
    }
}
