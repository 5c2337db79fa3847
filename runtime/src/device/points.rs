//! Single cells of a field, listed so that each tile finds its own.

use std::ops::Range;

use itertools::Itertools;
use stencilc_plan::{CellBox, MAX_AXES, Point, Storage};

pub struct Points {
    /// Local, and sorted along `axis`.
    cells: Vec<Point>,
    axis: usize,
    /// For a list kernel: the same number of words for each cell.
    pub list: Vec<i64>,
}

impl Points {
    /// The list holds the indices. Those of one cell keep their order. With it come the items, in
    /// their new order. An index that names no cell of the block is left out.
    pub fn new<T>(
        storage: &Storage,
        block: &CellBox,
        indices: impl Iterator<Item = (i64, T)>,
    ) -> (Self, Vec<T>) {
        let (cell_at, axis) =
            (storage.cell_at(block), storage.axis_order().first().copied().unwrap_or(0));
        let found = indices.filter_map(|(index, item)| Some((cell_at(index)?, index, item)));
        let (cells, list, items) =
            found.sorted_by_key(|&(cell, ..)| (cell[axis], cell)).multiunzip();
        (Self { cells, axis, list }, items)
    }

    /// The stretches of the list whose cells lie in a box.
    pub fn within<'a>(&'a self, cells: &'a CellBox) -> impl Iterator<Item = Range<usize>> + 'a {
        let [first, end] = [cells.lo, cells.hi]
            .map(|corner| self.cells.partition_point(|cell| cell[self.axis] < corner[self.axis]));
        let is_inside = |&number: &usize| {
            (0..MAX_AXES)
                .all(|axis| (cells.lo[axis]..cells.hi[axis]).contains(&self.cells[number][axis]))
        };
        let single = (first..end).filter(is_inside).map(|number| number..number + 1);
        single.coalesce(|a, b| if a.end == b.start { Ok(a.start..b.end) } else { Err((a, b)) })
    }
}
