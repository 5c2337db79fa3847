//! The cells that a statement computes.

use stencilc_plan::{CellBox, Grid, Point, Program, Selection, Space};

use crate::ir::{LoopNest, Read};

/// The cells that a statement may compute, as far as that is known when compiling.
#[derive(Clone, Copy)]
pub struct Domain {
    /// A bound that depends on the run is taken as the grid's.
    pub cells: CellBox,
    pub whole: CellBox,
    /// Bit `a` is set if `=` fixes axis `a`, wherever that turns out to be.
    fixed: u8,
}

impl Domain {
    pub fn of(grids: &[Grid], space: Space, selection: Option<&Selection>) -> Self {
        let whole = space.whole(grids);
        let (mut cells, mut fixed) = (whole, 0);
        for (axis, range) in selection.iter().flat_map(|it| &it.ranges).enumerate() {
            let extent = whole.hi[axis];
            cells.lo[axis] = range.lo.known().map_or(0, |lo| lo.clamp(0, extent));
            cells.hi[axis] = range.hi.known().map_or(extent, |hi| hi.clamp(0, extent));
            fixed |= u8::from(range.fixed) << axis;
        }
        Self { cells, whole, fixed }
    }

    /// At most how many cells it has along an axis.
    pub fn extent(&self, axis: usize) -> i64 {
        if self.fixed >> axis & 1 == 1 { 1 } else { self.cells.extent(axis) }
    }

    /// A box of the size that it has at most.
    pub fn typical(&self) -> CellBox {
        let hi = std::array::from_fn(|axis| self.cells.lo[axis] + self.extent(axis));
        CellBox { lo: self.cells.lo, hi }
    }

    /// Whether it leaves out at least half of an axis, as a wall does and an interior does not.
    pub fn is_narrow(&self, axis: usize) -> bool {
        2 * self.extent(axis) <= self.whole.extent(axis)
    }
}

impl LoopNest {
    pub fn domain(&self, program: &Program) -> Domain {
        Domain::of(&program.grids, self.space, self.selection.as_ref().map(|(_, cells)| cells))
    }

    /// At most how many cells a rank computes along each axis.
    pub fn extents(&self, program: &Program) -> Point {
        let (domain, axes) = (self.domain(program), &program.grids[self.space.grid.0].axes);
        std::array::from_fn(|axis| match self.space.has(axis) {
            true => domain.extent(axis).clamp(1, axes[axis].largest_block()) + 2 * self.margin,
            false => 1,
        })
    }

    pub fn covers_all(&self, program: &Program) -> bool {
        self.selection.as_ref().is_none_or(|(_, cells)| is_whole(&program.grids, self.space, cells))
    }
}

/// Whether a selection is sure to hold all cells.
pub fn is_whole(grids: &[Grid], space: Space, selection: &Selection) -> bool {
    selection.bounds().all(|bound| bound.known().is_some())
        && Domain::of(grids, space, Some(selection)).cells == space.whole(grids)
}

/// Whether a read provably misses what `writer` selects. Reads beyond the block do not count, as
/// they find ghost cells that were copied beforehand.
pub fn misses(program: &Program, reader: &LoopNest, read: &Read, writer: &LoopNest) -> bool {
    let (from, written) = (reader.domain(program).cells, writer.domain(program).cells);
    program.fields[read.field.0].space.axes().any(|axis| {
        let shift = i64::from(read.offset[axis]);
        let same_plane =
            reader.range(axis).is_some_and(|r| r.fixed && writer.range(axis) == Some(r));
        from.hi[axis] + shift <= written.lo[axis]
            || written.hi[axis] <= from.lo[axis] + shift
            || same_plane && shift != 0
    })
}

/// Whether a nest leaves out no more than a thin rim, such as a ring of solid cells, and always the same.
pub fn covers_nearly_all(program: &Program, nest: &LoopNest) -> bool {
    let Domain { cells, whole, .. } = nest.domain(program);
    let is_thin = |axis: usize| {
        let rim = (cells.lo[axis] - whole.lo[axis]).max(whole.hi[axis] - cells.hi[axis]);
        rim <= (whole.extent(axis) / 64).max(2)
    };
    let mut bounds = nest.selection.iter().flat_map(|it| it.1.bounds());
    bounds.all(|it| it.known().is_some()) && !cells.is_empty() && nest.space.axes().all(is_thin)
}
