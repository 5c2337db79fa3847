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
        // Cells with the same coordinate along `axis` are sorted, so most outside the box are skipped at once.
        let mut next = first;
        std::iter::from_fn(move || {
            let is_inside = |cell: &Point| {
                (0..MAX_AXES).all(|axis| (cells.lo[axis]..cells.hi[axis]).contains(&cell[axis]))
            };
            while next < end && !is_inside(&self.cells[next]) {
                let (cell, rest) = (&self.cells[next], &self.cells[next..end]);
                let axis = (0..MAX_AXES)
                    .find(|&axis| !(cells.lo[axis]..cells.hi[axis]).contains(&cell[axis]))?;
                let bound = if cell[axis] < cells.lo[axis] { cells.lo[axis] } else { i64::MAX };
                next += rest.partition_point(|it| {
                    it[self.axis] == cell[self.axis]
                        && it[..axis] == cell[..axis]
                        && it[axis] < bound
                });
            }
            let start = next;
            next += self.cells[start..end].iter().take_while(|it| is_inside(it)).count();
            (next > start).then_some(start..next)
        })
    }
}
