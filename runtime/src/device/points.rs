//! Single cells of a field, listed so that each tile finds its own.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{CellBox, MAX_AXES, Point, Storage};

/// The stretches of more boxes than this are forgotten, and sought again.
const MOST_BOXES: usize = 1 << 12;

type Stretches = Arc<[Range<usize>]>;

pub struct Points {
    /// Local, and sorted along `axis`.
    cells: Vec<Point>,
    axis: usize,
    /// The least box around them.
    pub hull: CellBox,
    /// For a list kernel: the same number of words for each cell.
    pub list: Vec<i64>,
    /// Each time block has the same tiles, and a search among many cells misses the caches.
    found: Mutex<FxHashMap<CellBox, Stretches>>,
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
        let (cells, list, items): (Vec<Point>, _, _) =
            found.sorted_by_key(|&(cell, ..)| (cell[axis], cell)).multiunzip();
        let hull = CellBox::hull(cells.iter().map(|&lo| CellBox { lo, hi: lo.map(|it| it + 1) }));
        (Self { cells, axis, hull, list, found: Mutex::default() }, items)
    }

    /// The stretches of the list whose cells lie in a box.
    pub fn within(&self, cells: &CellBox) -> Stretches {
        let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        if found.len() >= MOST_BOXES {
            found.clear();
        }
        Arc::clone(found.entry(*cells).or_insert_with(|| self.search(cells).collect()))
    }

    fn search<'a>(&'a self, cells: &'a CellBox) -> impl Iterator<Item = Range<usize>> + 'a {
        let [first, end] = [cells.lo, cells.hi]
            .map(|corner| self.cells.partition_point(|cell| cell[self.axis] < corner[self.axis]));
        // Cells with the same coordinate along `axis` are sorted, so most outside the box are skipped at once.
        let mut next = first;
        let covered = cells.intersect(&self.hull);
        let cuts =
            |&axis: &usize| axis != self.axis && covered.extent(axis) < self.hull.extent(axis);
        let last_cut = (0..MAX_AXES).rfind(cuts);
        std::iter::from_fn(move || {
            let is_inside = |cell: &Point| {
                (0..MAX_AXES).all(|axis| (cells.lo[axis]..cells.hi[axis]).contains(&cell[axis]))
            };
            while next < end && !is_inside(&self.cells[next]) {
                let cell = &self.cells[next];
                let axis = (0..MAX_AXES)
                    .find(|&axis| !(cells.lo[axis]..cells.hi[axis]).contains(&cell[axis]))?;
                let bound = if cell[axis] < cells.lo[axis] { cells.lo[axis] } else { i64::MAX };
                next += self.before(&self.cells[next..end], axis, bound);
            }
            let start = next;
            // So are most inside it taken.
            next = last_cut.map_or(end, |axis| {
                next + self.before(&self.cells[next..end], axis, cells.hi[axis])
            });
            (next > start).then_some(start..next)
        })
    }

    /// How many of these cells lie below a bound along an axis, and agree with the first in all that sorts before it.
    fn before(&self, cells: &[Point], axis: usize, bound: i64) -> usize {
        cells.partition_point(|it| {
            it[self.axis] == cells[0][self.axis]
                && it[..axis] == cells[0][..axis]
                && it[axis] < bound
        })
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;
    use crate::boxes::tests::{cell_box, points};

    #[test]
    fn a_box_finds_just_its_own_cells() {
        let hull = cell_box([1..6, 2..7, 0..5]);
        let ranges = [-9..99, 0..3, 2..5, 4..5, 4..99, 7..9];
        for axis in 0..3 {
            let scattered = points(&hull).into_iter().filter(|it| (it[0] * it[1] + it[2]) % 3 > 0);
            let cells = scattered.sorted_by_key(|&cell| (cell[axis], cell)).collect_vec();
            let all = Points { cells, axis, hull, list: Vec::new(), found: Mutex::default() };
            for (x, y, z) in
                iproduct!(&ranges, &ranges, &ranges).cycle().take(2 * ranges.len().pow(3))
            {
                let wanted = cell_box([x, y, z].map(Range::clone));
                let is_inside = |cell: &Point| (0..3).all(|it| [x, y, z][it].contains(&cell[it]));
                let expected = all.cells.iter().positions(is_inside).collect_vec();
                assert_eq!(
                    all.within(&wanted).iter().cloned().flatten().collect_vec(),
                    expected,
                    "{wanted:?}"
                );
            }
        }
    }
}
