//! Tells which cells of which fields some values read.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use stencilc_plan::{FieldId, GridId, Result};

use crate::frontend::evaluate::Evaluator;
use crate::frontend::terms::{Flags, Op, Placed, Stage, Value};
use crate::ir::{Footprint, Offset, add_offsets};

/// Nested shifts multiply the offsets, so only so many are followed.
const FOLLOWED_OFFSETS: usize = 1 << 20;

type Cells = BTreeMap<FieldId, BTreeSet<Offset>>;

impl<'a> Evaluator<'a> {
    /// A line for each field that is read.
    pub fn footprint(&mut self, values: &[Value]) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        let (mut on_grids, mut placed) = (IndexMap::<_, Vec<_>>::new(), BTreeSet::new());
        for &value in values.iter().filter(|&&it| self.algebra.has(it, Flags::READS)) {
            let grid = self.space_of(value, None)?.grid;
            let value = self.bind(value, grid)?;
            on_grids.entry(grid).or_default().push(value);
            for part in self.parts(value, |part| self.has(part, Flags::PLACED))? {
                if let Op::Placed(Placed { space, .. }) = self[part].op {
                    placed.extend(
                        self.survey(&[self.operand(part, 0)], space.grid)?.reads.into_keys(),
                    );
                }
            }
        }
        for (grid, values) in on_grids {
            let survey = self.survey(&values, grid)?;
            let cells = self.cells_read(&values, grid)?;
            for (field, reach) in survey.reads {
                let space = self.fields[field.0].space;
                let axes = space.axes().map(|axis| (axis, self.name_at(grid, axis))).collect();
                let footprint = Footprint { field: self.field_name(field), axes };
                lines.push(match cells.get(&field) {
                    Some(cells) => format!("reads {}", footprint.of_cells(cells)),
                    None => format!("reads cells in {}", footprint.of_box(reach.low, reach.high)),
                });
            }
        }
        lines.extend(
            placed.into_iter().map(|field| format!("reads {} at a place", self.field_name(field))),
        );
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
                    let space = self.fields[field.0].space;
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
            let skipped = usize::from(matches!(self[value].op, Op::Placed(_)));
            for &operand in
                self[value].operands[skipped..].iter().filter(|&&it| self.stage(it) == Stage::Cell)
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
}
