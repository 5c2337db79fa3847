//! Tells which cells of which fields some values read.
//!
//! Invariant: a short footprint is listed cell by cell, and any other by the box around it.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use stencilc_plan::{FieldId, GridId, Result};

use crate::check::Checker;
use crate::check::value::{Op, Stage, Value};
use crate::ir::{Offset, add_offsets};

const LISTED_CELLS: usize = 9;
/// Nested shifts multiply the offsets, so only so many are followed.
const FOLLOWED_OFFSETS: usize = 1 << 20;

type Cells = BTreeMap<FieldId, BTreeSet<Offset>>;

impl Checker<'_> {
    /// A line for each field that is read.
    pub(super) fn footprint(&mut self, values: &[Value]) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        let grids = values.iter().filter_map(|&value| self.facts(value).grid);
        for grid in grids.unique().collect::<Vec<_>>() {
            let on_grid = values.iter().copied().filter(|&it| self.facts(it).grid == Some(grid));
            let values: Vec<_> = on_grid.collect();
            let survey = self.survey(&values, grid)?;
            let cells = self.cells_read(&values, grid)?;
            for (field, reach) in survey.reads {
                lines.push(match cells.get(&field) {
                    Some(cells) if cells.len() <= LISTED_CELLS => {
                        format!(
                            "reads {}",
                            cells.iter().map(|&at| self.show_box(field, at, at)).join(", ")
                        )
                    }
                    Some(cells) => {
                        format!(
                            "reads {} cells in {}",
                            cells.len(),
                            self.show_box(field, reach.low, reach.high)
                        )
                    }
                    None => {
                        format!("reads cells in {}", self.show_box(field, reach.low, reach.high))
                    }
                });
            }
        }
        Ok(lines)
    }

    /// Nothing if there are too many to follow.
    fn cells_read(&self, values: &[Value], grid: GridId) -> Result<Cells> {
        let (mut cells, mut followed) = (Cells::new(), 0);
        let here = BTreeSet::from([Offset::default()]);
        let mut pending: BTreeMap<_, _> =
            values.iter().map(|&value| (value, here.clone())).collect();
        while let Some((value, mut offsets)) = pending.pop_last() {
            match &self[value].op {
                &Op::Read(field, _) | &Op::Pending(field, _) => {
                    // A read ignores the axes that its field lacks.
                    let space = self.program.fields[field.0].space;
                    let own = |at: &Offset| {
                        std::array::from_fn(|axis| if space.has(axis) { at[axis] } else { 0 })
                    };
                    cells.entry(field).or_default().extend(offsets.iter().map(own));
                }
                Op::Shift(by) => {
                    let by = self.offset(by, grid)?;
                    offsets = offsets.into_iter().map(|offset| add_offsets(offset, by)).collect();
                }
                _ => {}
            }
            for &operand in self[value].operands.iter().filter(|&&it| self.stage(it) == Stage::Cell)
            {
                followed += offsets.len();
                if followed > FOLLOWED_OFFSETS {
                    return Ok(Cells::new());
                }
                pending.entry(operand).or_default().extend(&offsets);
            }
        }
        Ok(cells)
    }

    /// Such as `u`, `u[x-1]` or `u[x-2 to x+2, y+1]`.
    fn show_box(&self, field: FieldId, low: Offset, high: Offset) -> String {
        let space = self.program.fields[field.0].space;
        let shifts = space.axes().filter(|&axis| (low[axis], high[axis]) != (0, 0)).map(|axis| {
            let name = self.name_at(space.grid, axis);
            let shift = |by| if by == 0 { name.to_owned() } else { format!("{name}{by:+}") };
            [low[axis], high[axis]].into_iter().dedup().map(shift).join(" to ")
        });
        match (self.field_name(field), shifts.format(", ").to_string()) {
            (name, shifts) if shifts.is_empty() => name.into(),
            (name, shifts) => format!("{name}[{shifts}]"),
        }
    }
}
