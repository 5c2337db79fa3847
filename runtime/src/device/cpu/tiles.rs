//! Divides a box among threads, and each thread's share into the boxes of single calls.
//!
//! Invariant: the division depends on the box alone, so a thread meets the same memory every step.

use stencilc_plan::{CellBox, MAX_HOST_CELLS, Point, Tiling};

/// A share has this many calls if they are large enough, so that a late thread can be helped.
const CALLS_PER_SHARE: usize = 8;
const SMALL_CALL: i64 = 1 << 13;
/// A cut may miss the even division by one part in this many.
const EVENNESS: i64 = 32;
/// Cuts across the innermost axis keep whole vectors and cache lines together.
const LINE: i64 = 64;

/// One thread's cells, cut at the multiples of `size`.
pub(super) struct Tiles {
    cells: CellBox,
    size: Point,
}

/// Appends a share for each thread. Some may be empty. The number of boxes must divide that of the threads.
pub(super) fn divide(tiling: &Tiling, boxes: &[CellBox], threads: usize, shares: &mut Vec<Tiles>) {
    let calls = if threads > 1 { CALLS_PER_SHARE } else { 1 };
    for &cells in boxes {
        bisect(tiling, cells, (threads / boxes.len()) as i64, &mut |share| {
            shares.push(Tiles::new(tiling, share, calls));
        });
    }
}

fn cuttable(tiling: &Tiling) -> impl DoubleEndedIterator<Item = usize> {
    tiling.order.iter().copied().filter(|&axis| Some(axis) != tiling.serial)
}

/// Cuts across the first axis that can be divided evenly, and else across the longest.
fn bisect(tiling: &Tiling, cells: CellBox, threads: i64, emit: &mut impl FnMut(CellBox)) {
    if threads == 1 {
        return emit(cells);
    }
    let fewer = threads / 2;
    // The multiple of `unit` that is nearest to the even cut, and whether it is near enough.
    let cut = |axis: usize, unit: i64| {
        let even = cells.lo[axis] * threads + cells.extent(axis) * fewer;
        let at = (even + unit * threads / 2).div_euclid(unit * threads) * unit;
        let is_even = (at * threads - even).abs() * EVENNESS <= cells.extent(axis) * fewer;
        (axis, at.clamp(cells.lo[axis], cells.hi[axis]), is_even)
    };
    let units = |axis| {
        let least = if tiling.order.last() == Some(&axis) { LINE } else { 1 };
        [tiling.tile[axis], 4 * least, least].map(|unit| cut(axis, unit))
    };
    let even = cuttable(tiling).flat_map(units).find(|&(_, _, is_even)| is_even);
    let longest = || cuttable(tiling).rev().max_by_key(|&axis| cells.extent(axis));
    let (mut low, mut high) = (cells, cells);
    match even.or_else(|| longest().map(|axis| cut(axis, 1))) {
        Some((axis, at, _)) => (low.hi[axis], high.lo[axis]) = (at, at),
        None => high.hi = high.lo,
    }
    bisect(tiling, low, fewer, emit);
    bisect(tiling, high, threads - fewer, emit);
}

impl Tiles {
    fn new(tiling: &Tiling, cells: CellBox, calls: usize) -> Self {
        let mut tiles = Self { cells, size: tiling.tile };
        if let Some(serial) = tiling.serial {
            tiles.size[serial] = i64::MAX;
        }
        let is_too_coarse = |tiles: &Self| {
            let cells = tiles.largest_call();
            tiling.reduces && cells > MAX_HOST_CELLS || cells > SMALL_CALL && tiles.count() < calls
        };
        for axis in cuttable(tiling) {
            while tiles.span(axis) > 1 && is_too_coarse(&tiles) {
                tiles.size[axis] = 1 << (tiles.span(axis) - 1).ilog2();
            }
        }
        tiles
    }

    fn span(&self, axis: usize) -> i64 {
        self.size[axis].min(self.cells.extent(axis))
    }

    fn largest_call(&self) -> i64 {
        (0..self.size.len()).map(|axis| self.span(axis)).product()
    }

    /// The first tile along an axis, and how many there are.
    fn along(&self, axis: usize) -> (i64, i64) {
        if self.cells.extent(axis) <= self.size[axis] {
            return (0, 1);
        }
        let first = self.cells.lo[axis].div_euclid(self.size[axis]);
        (first, (self.cells.hi[axis] - 1).div_euclid(self.size[axis]) - first + 1)
    }

    pub fn count(&self) -> usize {
        let tiles = (0..self.size.len()).map(|axis| self.along(axis).1 as usize);
        if self.cells.is_empty() { 0 } else { tiles.product() }
    }

    /// Tiles follow each other along the outermost axis first: a call then begins with the planes
    /// that the one before has left in the cache.
    pub fn tile(&self, tiling: &Tiling, index: usize) -> CellBox {
        let (mut tile, mut rest) = (self.cells, index as i64);
        for &axis in &tiling.order {
            let (first, count) = self.along(axis);
            if count > 1 {
                let start = (first + rest % count) * self.size[axis];
                tile.lo[axis] = tile.lo[axis].max(start);
                tile.hi[axis] = tile.hi[axis].min(start + self.size[axis]);
                rest /= count;
            }
        }
        tile
    }
}

#[cfg(test)]
mod tests {
    use itertools::{Itertools, iproduct};

    use super::*;

    fn point(first: [i64; 3], rest: i64) -> Point {
        std::array::from_fn(|axis| first.get(axis).copied().unwrap_or(rest))
    }

    fn calls(tiling: &Tiling, cells: &CellBox, threads: usize) -> Vec<Vec<CellBox>> {
        let mut shares = Vec::new();
        divide(tiling, &[*cells], threads, &mut shares);
        let calls = |share: &Tiles| (0..share.count()).map(|i| share.tile(tiling, i)).collect();
        shares.iter().map(calls).collect()
    }

    #[test]
    fn calls_cover_the_box_once_and_threads_get_even_loads() {
        let boxes =
            [([1, 1, 1], [99, 63, 70]), ([-2, -2, -2], [1, 200, 300]), ([0; 3], [1, 1, 9001])];
        let orders = [vec![0, 1, 2], vec![2, 1, 0]];
        for ((lo, hi), order, threads) in iproduct!(boxes, orders, [1, 2, 3, 7]) {
            let tile = point([64, 16, 512], 1);
            let tiling = Tiling {
                axes: 3,
                tile,
                order,
                serial: None,
                together: 1,
                grain: [1; _],
                reduces: false,
            };
            let cells = CellBox { lo: point(lo, 0), hi: point(hi, 1) };
            let shares = calls(&tiling, &cells, threads);
            let all = shares.concat();
            assert!(all.iter().all(|call| !call.is_empty() && call.intersect(&cells) == *call));
            assert!(all.iter().tuple_combinations().all(|(a, b)| a.intersect(b).is_empty()));
            assert_eq!(all.iter().map(CellBox::cells).sum::<i64>(), cells.cells());
            for share in shares {
                let load: i64 = share.iter().map(CellBox::cells).sum();
                assert!(load * threads as i64 <= cells.cells() * 11 / 10, "{cells:?} {threads}");
            }
        }
    }

    #[test]
    fn a_sweep_is_never_cut_and_a_reduction_is_cut_small() {
        let cells = CellBox { lo: point([0; 3], 0), hi: point([4000, 3, 4000], 1) };
        let (tile, order) = (cells.hi, vec![0, 1, 2]);
        let sweep = Tiling {
            axes: 3,
            tile,
            order,
            serial: Some(0),
            together: 1,
            grain: [1; _],
            reduces: false,
        };
        assert!(calls(&sweep, &cells, 4).concat().iter().all(|call| call.extent(0) == 4000));
        let reduction = Tiling { serial: None, reduces: true, ..sweep };
        assert!(calls(&reduction, &cells, 1)[0].iter().all(|call| call.cells() <= MAX_HOST_CELLS));
    }
}
