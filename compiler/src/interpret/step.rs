//! Runs a stencil. New values collect in copies of the targets, so that reads see the old ones.

use std::cell::RefCell;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{CellBox, FieldId, Result, Scalar};

use super::Interpreter;
use super::boundary::Reader;
use super::evaluate::Formula;
use crate::ir::{Assignment, Stencil, Sweep};

/// Consecutive assignments to different targets on the same cells, which share their terms.
struct Group<'a> {
    assignments: &'a [Assignment],
    cells: CellBox,
    formula: Formula<'a>,
}

impl Interpreter<'_> {
    pub(super) fn run_stencil(
        &mut self,
        stencil: &Stencil,
        selections: &[CellBox],
        slots: &[Scalar],
    ) -> Result<()> {
        let groups = self.groups(stencil, selections, slots);
        match stencil.sweep {
            None => self.assign(&groups, |cells| cells)?,
            Some(sweep) => self.sweep(&groups, sweep)?,
        }
        // A sweep reads its targets in their own columns only, so this can wait until its end.
        for (field, selection) in
            stencil.assignments.iter().map(|a| (a.field, a.selection)).unique()
        {
            self.share(field, &selections[selection])?;
        }
        Ok(())
    }

    fn groups<'a>(
        &self,
        stencil: &'a Stencil,
        selections: &[CellBox],
        slots: &'a [Scalar],
    ) -> Vec<Group<'a>> {
        let place = |a: &Assignment| (self.field(a.field).space, a.selection);
        let (mut groups, mut rest) = (Vec::new(), stencil.assignments.as_slice());
        while let Some(first) = rest.first() {
            let mut targets = FxHashSet::default();
            let joins = |a: &&Assignment| {
                place(a) == place(first) && targets.insert((a.field, a.component))
            };
            let (assignments, later) = rest.split_at(rest.iter().take_while(joins).count());
            let (field, rank) = (self.field(first.field), self.ranks.rank());
            let cells = if stencil.with_ghosts {
                self.held_cells(field, rank)
            } else {
                let (mut own, whole) =
                    (self.block(field.space, rank), field.space.whole(&self.ir.program.grids));
                // Every rank sweeps whole columns, so that none waits for another.
                if let Some(Sweep { axis, .. }) = stencil.sweep {
                    (own.lo[axis], own.hi[axis]) = (0, whole.hi[axis]);
                }
                selections[first.selection].intersect(&own)
            };
            let values = assignments.iter().map(|a| a.value).collect_vec();
            let formula = Formula::new(self.ir, field.space, &values, Reader { slots, span: None });
            groups.push(Group { assignments, cells, formula });
            rest = later;
        }
        groups
    }

    fn sweep(&mut self, groups: &[Group], Sweep { axis, backward }: Sweep) -> Result<()> {
        let Some(all) = groups.iter().map(|group| group.cells).reduce(bounding_box) else {
            return Ok(());
        };
        for iteration in 0..all.extent(axis) {
            let plane =
                if backward { all.hi[axis] - 1 - iteration } else { all.lo[axis] + iteration };
            self.assign(groups, |mut cells| {
                cells.lo[axis] = cells.lo[axis].max(plane);
                cells.hi[axis] = cells.hi[axis].min(plane + 1);
                cells
            })?;
        }
        Ok(())
    }

    /// One step, on what `narrow` leaves of each group's cells.
    fn assign(&mut self, groups: &[Group], narrow: impl Fn(CellBox) -> CellBox) -> Result<()> {
        let work = groups.iter().map(|group| (group, narrow(group.cells)));
        let work = work.filter(|(_, cells)| !cells.is_empty()).collect_vec();
        let written = work
            .iter()
            .flat_map(|(group, cells)| group.assignments.iter().map(|a| (a.field, *cells)))
            .into_grouping_map()
            .reduce(|so_far, _: &FieldId, cells| bounding_box(so_far, cells));
        let mut pending = FxHashMap::default();
        for (field, cells) in written {
            pending.insert(field, self.fields[field.0].cut(self.field(field), cells)?);
        }
        let pending = RefCell::new(pending);
        for (group, cells) in work {
            group.formula.evaluate(self, &cells, Some(&pending), |cell, number, value| {
                let Assignment { field, component, .. } = group.assignments[number];
                if let Some(patch) = pending.borrow_mut().get_mut(&field) {
                    patch.set(cell, component, value);
                }
            })?;
        }
        for (field, patch) in pending.into_inner() {
            self.fields[field.0].write(&patch.cells, &patch.bytes);
        }
        Ok(())
    }
}

fn bounding_box(a: CellBox, b: CellBox) -> CellBox {
    CellBox {
        lo: std::array::from_fn(|axis| a.lo[axis].min(b.lo[axis])),
        hi: std::array::from_fn(|axis| a.hi[axis].max(b.hi[axis])),
    }
}
