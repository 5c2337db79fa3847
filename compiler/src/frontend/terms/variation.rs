//! Finds out by their names along which axes a value varies, before it is bound to a grid.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxHashSet;
use stencilc_plan::{Diagnostic, GridId, Result, Space};

use super::{Flags, Op, Stage, Terms, Value};
use crate::frontend::symbols::AxisName;
use crate::wording::quoted;

#[derive(Default)]
pub struct Variation {
    pub axes: BTreeSet<AxisName>,
    /// For the fields that are read along axes which have no place, those axes.
    pub reads: IndexSet<Space>,
    /// The other axes that it shifts along, or measures.
    named: BTreeSet<AxisName>,
}

impl<'a> Terms<'a> {
    pub fn variation(&self, value: Value) -> Result<Variation> {
        let (mut variation, mut seen) = (Variation::default(), FxHashSet::default());
        // Each part comes with the axes that brackets around it have placed.
        let mut pending = vec![(value, Vec::new())];
        while let Some((value, placed)) = pending.pop() {
            let is_open = self.stage(value) == Stage::Cell || self.has(value, Flags::NEEDS_GRID);
            if !is_open || !seen.insert((value, placed.clone())) {
                continue;
            }
            self.budget.spend(1)?;
            let (mut operands, mut read) = (&self[value].operands[..], None);
            match &self[value].op {
                &Op::Read(field, _) => read = Some(self.field_space(field)),
                &Op::Over(_, space) => read = Some(space),
                Op::Coordinate(axis) | Op::Local(axis) if !placed.contains(axis) => {
                    variation.axes.insert(*axis);
                }
                Op::Extent(axis) | Op::Spacing(axis) if placed.is_empty() => {
                    variation.named.insert(*axis);
                }
                Op::Shift(by) if placed.is_empty() => {
                    variation.named.extend(by.iter().map(|it| it.0))
                }
                Op::At(axes, _) => {
                    let axes = axes.iter().map(|axis| axis.0);
                    if !self.has(operands[0], Flags::READS) {
                        variation.named.extend(axes.clone());
                    }
                    pending
                        .push((operands[0], axes.chain(placed.clone()).sorted().dedup().collect()));
                    // A scalar place measures the grid that it is on.
                    let places = operands[1..].iter().filter(|&&it| self.stage(it) == Stage::Cell);
                    pending.extend(places.map(|&place| (place, placed.clone())));
                    operands = &[];
                }
                _ => {}
            }
            if let Some(space) = read {
                let open =
                    space.axes().zip(self.names_in(space)).filter(|it| !placed.contains(&it.1));
                let open = Space { mask: open.map(|it| 1 << it.0).sum(), ..space };
                variation.axes.extend(self.names_in(open));
                variation.reads.extend((open.mask != 0).then_some(open));
            }
            pending.extend(operands.iter().map(|&operand| (operand, placed.clone())));
        }
        Ok(variation)
    }

    /// The one grid with these axes and all that a value names.
    pub fn only_grid(&self, variation: &Variation, also: &[AxisName]) -> Result<GridId> {
        let axes = variation.axes.iter().chain(&variation.named).chain(also);
        let axes = axes.copied().sorted().dedup().collect_vec();
        let has_axes = |grid: &GridId| axes.iter().all(|axis| self.axes_of(*grid).contains(axis));
        match self.grid_ids().filter(has_axes).collect_vec()[..] {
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
                    "no field tells the grid of this, so it could be on any of {grids}"
                ))
                .help("assign it to a field first, or let it read one"))
            }
        }
    }
}
