//! Arithmetic on boxes of cells.

use std::array::from_fn;

use stencilc_plan::{CellBox, MAX_AXES, Point, Space};

/// The ends of an axis that has none.
pub const OPEN: [i64; 2] = [i64::MIN / 2, i64::MAX / 2];
pub const EVERYWHERE: CellBox = CellBox { lo: [OPEN[0]; MAX_AXES], hi: [OPEN[1]; MAX_AXES] };

pub fn extents(cells: &CellBox) -> Point {
    from_fn(|axis| cells.extent(axis))
}

pub fn grown(cells: &CellBox, space: Space, margin: i64) -> CellBox {
    let margin = |axis| if space.has(axis) && !cells.is_empty() { margin } else { 0 };
    CellBox { lo: from_fn(|a| cells.lo[a] - margin(a)), hi: from_fn(|a| cells.hi[a] + margin(a)) }
}

/// Only the first cell along each axis whose bit in `varying` is not set.
pub fn flattened(cells: &CellBox, varying: u8) -> CellBox {
    let end = |axis: usize| if varying >> axis & 1 == 1 { i64::MAX } else { cells.lo[axis] + 1 };
    CellBox { lo: cells.lo, hi: from_fn(|axis| cells.hi[axis].min(end(axis))) }
}

/// The cells of `outer` that are not in `hole`, as disjoint boxes. Those across the first axes of
/// `order` are the largest, which keeps rows whole.
pub fn around(outer: &CellBox, hole: &CellBox, order: &[usize]) -> Vec<CellBox> {
    let (hole, mut rest, mut parts) = (hole.intersect(outer), *outer, Vec::new());
    if hole.is_empty() {
        parts.push(rest);
    } else {
        for axis in order.iter().copied().chain(0..MAX_AXES) {
            let (mut below, mut above) = (rest, rest);
            (below.hi[axis], above.lo[axis]) = (hole.lo[axis], hole.hi[axis]);
            (rest.lo[axis], rest.hi[axis]) = (hole.lo[axis], hole.hi[axis]);
            parts.extend([below, above].into_iter().filter(|part| !part.is_empty()));
        }
    }
    parts.retain(|part| !part.is_empty());
    parts
}

/// Cuts a box into parts of at most `limit` cells. Laid out with the last axis of `order`
/// innermost, each part is contiguous and follows the one before.
pub fn cut(cells: &CellBox, order: &[usize], limit: i64) -> impl Iterator<Item = CellBox> {
    let (mut size, mut room) = (extents(cells), limit.max(1));
    for &axis in order.iter().rev() {
        size[axis] = size[axis].clamp(1, room);
        room = if size[axis] < cells.extent(axis) { 1 } else { room / size[axis] };
    }
    let next = move |lo: &Point| {
        let mut lo = *lo;
        for &axis in order.iter().rev() {
            lo[axis] += size[axis];
            if lo[axis] < cells.hi[axis] {
                return Some(lo);
            }
            lo[axis] = cells.lo[axis];
        }
        None
    };
    std::iter::successors((!cells.is_empty()).then_some(cells.lo), next)
        .map(move |lo| CellBox { lo, hi: from_fn(|a| cells.hi[a].min(lo[a] + size[a])) })
}

/// The strides of a dense array of these extents with the last axis of `order` innermost.
pub fn dense_strides(extents: &Point, order: &[usize], cell: i64) -> Point {
    let (mut strides, mut stride) = ([0; MAX_AXES], cell);
    for &axis in order.iter().rev() {
        strides[axis] = stride;
        stride *= extents[axis];
    }
    strides
}

pub fn dot(a: &Point, b: &Point) -> i64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[cfg(test)]
pub mod tests {
    use itertools::Itertools;

    use super::*;

    pub fn cell_box<const N: usize>(ranges: [std::ops::Range<i64>; N]) -> CellBox {
        let mut cells = CellBox::UNIT;
        for (axis, range) in ranges.into_iter().enumerate() {
            (cells.lo[axis], cells.hi[axis]) = (range.start, range.end);
        }
        cells
    }

    /// In row-major order.
    pub fn points(cells: &CellBox) -> Vec<Point> {
        let ranges = (0..MAX_AXES).map(|axis| cells.lo[axis]..cells.hi[axis]);
        ranges.multi_cartesian_product().map(|point| from_fn(|axis| point[axis])).collect()
    }

    #[test]
    fn parts_follow_each_other_and_keep_to_the_limit() {
        let cells = cell_box([-1..3, 2..7, 0..3]);
        for limit in 1..70 {
            let parts: Vec<_> = cut(&cells, &[0, 1, 2], limit).collect();
            assert!(parts.iter().all(|part| (1..=limit).contains(&part.cells())));
            assert_eq!(parts.iter().flat_map(points).collect_vec(), points(&cells));
        }
        assert_eq!(cut(&cells, &[0, 1, 2], 60).count(), 1);
        assert_eq!(cut(&CellBox::EMPTY, &[0, 1, 2], 60).count(), 0);
    }

    #[test]
    fn the_parts_around_a_hole_hold_every_other_cell_once() {
        let outer = cell_box([-1..4, 0..5]);
        for hole in [cell_box([0..2, 1..3]), cell_box([2..9, -4..3]), outer, CellBox::EMPTY] {
            let parts = around(&outer, &hole, &[1, 0]);
            let found = parts.iter().flat_map(points).sorted().collect_vec();
            let mut expected = points(&outer);
            expected.retain(|point| !points(&hole).contains(point));
            assert_eq!(found, expected);
        }
    }
}
