//! Declared exchanges. Every rank looks at all blocks, and takes what concerns its own.

use stencilc_plan::{Binary, CellBox, Combine, ExchangeLine, Grid, Point, Result};

use super::Interpreter;
use super::patch::{Patch, each_cell};

impl Interpreter<'_> {
    pub(super) fn exchange_line(&mut self, line: &ExchangeLine) -> Result<()> {
        let (field, me) = (self.field(line.field), self.ranks.rank());
        let grid = &self.ir.program.grids[field.space.grid.0];
        let gathered = self.ranks.all_gather(&self.fields[line.field.0].bytes)?;
        let before: Vec<_> = (gathered.into_iter().enumerate())
            .map(|(rank, bytes)| Patch::holding(field, self.held_cells(field, rank), bytes))
            .collect();
        let pull = match line.combine {
            Combine::Copy => None,
            Combine::Add => Some(Binary::Add),
            Combine::Min => Some(Binary::Min),
            Combine::Max => Some(Binary::Max),
        };
        for direction in &line.directions {
            for (holder, held) in before.iter().enumerate() {
                let region = ghost_region(&self.block(field.space, holder), &held.cells, direction);
                let own = &mut self.fields[line.field.0];
                for ghost in each_cell(&region) {
                    let Some((owner, cell)) = owner_of(grid, ghost, me) else { continue };
                    for component in 0..field.component_count() {
                        match pull {
                            None if holder == me => {
                                own.set(&ghost, component, before[owner].get(&cell, component));
                            }
                            Some(operator) if owner == me => {
                                let (old, new) =
                                    (own.get(&cell, component), held.get(&ghost, component));
                                own.set(&cell, component, operator.apply(old, new));
                            }
                            _ => {}
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

fn ghost_region(block: &CellBox, with_ghosts: &CellBox, direction: &Point) -> CellBox {
    let mut region = *block;
    for (axis, &side) in direction.iter().enumerate() {
        if side < 0 {
            (region.lo[axis], region.hi[axis]) = (with_ghosts.lo[axis], block.lo[axis]);
        } else if side > 0 {
            (region.lo[axis], region.hi[axis]) = (block.hi[axis], with_ghosts.hi[axis]);
        }
    }
    region
}

/// The rank and cell that a ghost cell stands for; none beyond a non-periodic side.
fn owner_of(grid: &Grid, mut cell: Point, beside: usize) -> Option<(usize, Point)> {
    let mut position = Point::default();
    for (axis, line) in grid.axes.iter().enumerate() {
        if line.periodic {
            cell[axis] = cell[axis].rem_euclid(line.extent);
        } else if !(0..line.extent).contains(&cell[axis]) {
            return None;
        }
        position[axis] = line.block_of(cell[axis]);
    }
    Some((grid.rank_at(&position, beside), cell))
}
