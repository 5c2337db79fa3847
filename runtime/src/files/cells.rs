//! Cuts boxes of cells into chunks, and finds where their cells lie in a dense array.

use std::ops::Range;

use stencilc_plan::{CellBox, MAX_AXES};

/// Large enough to hide the cost of a call, small enough to stay in cache between two copies.
pub const CHUNK_BYTES: usize = 2 << 20;

/// Which axis is contiguous in a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fastest {
    Last,
    First,
}

impl Fastest {
    /// The box that is row-major where `cells` has this order, and the other way round.
    pub fn as_row_major(self, cells: &CellBox) -> CellBox {
        if self == Self::Last { *cells } else { reversed(cells) }
    }
}

/// The few boxes that make up a stretch of a row-major array over `whole`, in order.
pub fn boxes_between(whole: CellBox, mut stretch: Range<i64>) -> impl Iterator<Item = CellBox> {
    let strides = strides(&whole);
    std::iter::from_fn(move || {
        let (at, left) = (stretch.start, stretch.end - stretch.start);
        let cut = strides.iter().position(|&stride| stride <= left && at % stride == 0)?;
        let mut cells = whole;
        for (axis, stride) in strides.into_iter().enumerate().take(cut + 1) {
            cells.lo[axis] += at / stride % whole.extent(axis);
            let length = if axis == cut { left / stride } else { 1 };
            cells.hi[axis] = whole.hi[axis].min(cells.lo[axis] + length);
        }
        stretch.start += cells.cells();
        Some(cells)
    })
}

/// Disjoint boxes that cover `cells`, each of at most `CHUNK_BYTES` or one cell.
pub fn chunks(cells: CellBox, cell_bytes: usize, file: Fastest) -> impl Iterator<Item = CellBox> {
    let limit = (CHUNK_BYTES / cell_bytes.max(1)).max(1) as i64;
    let first = first_long_axis(&cells);
    let mut pending = Vec::from_iter((!cells.is_empty()).then_some(cells));
    std::iter::from_fn(move || {
        let mut chunk = pending.pop()?;
        while chunk.cells() > limit {
            // A transposed chunk needs long rows both ways, and most of all in the file.
            let excess = |&axis: &usize| chunk.extent(axis) * if axis == first { 1 } else { 32 };
            let axis = match file {
                Fastest::Last => first_long_axis(&chunk),
                Fastest::First => long_axes(&chunk).max_by_key(excess).unwrap_or(first),
            };
            let mut rest = chunk;
            chunk.hi[axis] = chunk.lo[axis] + chunk.extent(axis) / 2;
            rest.lo[axis] = chunk.hi[axis];
            pending.push(rest);
        }
        Some(chunk)
    })
}

/// The stretches that `part` takes up in a row-major array over `whole`: their length in cells,
/// and where each starts.
pub fn runs(whole: &CellBox, part: &CellBox) -> (usize, impl Iterator<Item = usize> + use<>) {
    let cut = (0..MAX_AXES).rfind(|&axis| part.extent(axis) != whole.extent(axis)).unwrap_or(0);
    let length: i64 = (cut..MAX_AXES).map(|axis| part.extent(axis)).product();
    let (part, strides) = (part.relative_to(&whole.lo), strides(whole));
    let corner: i64 = part.lo.iter().zip(strides).map(|(at, stride)| at * stride).sum();
    let starts = (0..part.cells() / length.max(1))
        .map(move |run| (corner + offset(&part, cut, run, &strides)) as usize);
    (length as usize, starts)
}

/// The box that is row-major where `cells` is column-major.
pub fn reversed(cells: &CellBox) -> CellBox {
    let mut cells = *cells;
    cells.lo.reverse();
    cells.hi.reverse();
    cells
}

/// Copies values of `size` bytes, row-major over `cells`, to column-major places `step` bytes apart.
pub fn transpose(cells: &CellBox, size: usize, from: &[u8], to: &mut [u8], step: usize) {
    #[inline(always)]
    fn copy(cells: &CellBox, size: usize, from: &[u8], to: &mut [u8], step: usize) {
        let last = long_axes(cells).last().unwrap_or(0);
        let mut strides = strides(&reversed(cells)).map(|stride| stride * step as i64);
        strides.reverse();
        for (index, row) in from.chunks_exact(cells.extent(last) as usize * size).enumerate() {
            let mut at = offset(cells, last, index as i64, &strides) as usize;
            for value in row.chunks_exact(size) {
                to[at..at + size].copy_from_slice(value);
                at += strides[last] as usize;
            }
        }
    }
    // A constant size makes each copy a single move.
    match size {
        1 => copy(cells, 1, from, to, step),
        4 => copy(cells, 4, from, to, step),
        8 => copy(cells, 8, from, to, step),
        _ => copy(cells, size, from, to, step),
    }
}

fn long_axes(cells: &CellBox) -> impl Iterator<Item = usize> {
    (0..MAX_AXES).filter(|&axis| cells.extent(axis) > 1)
}

fn first_long_axis(cells: &CellBox) -> usize {
    long_axes(cells).next().unwrap_or(0)
}

fn strides(cells: &CellBox) -> [i64; MAX_AXES] {
    std::array::from_fn(|axis| (axis + 1..MAX_AXES).map(|later| cells.extent(later)).product())
}

/// The distance, by `strides`, of the `index`th position along the first `axes` axes of `cells`.
fn offset(cells: &CellBox, axes: usize, mut index: i64, strides: &[i64; MAX_AXES]) -> i64 {
    let mut offset = 0;
    for axis in (0..axes).rev().filter(|&axis| cells.extent(axis) > 1) {
        offset += index % cells.extent(axis) * strides[axis];
        index /= cells.extent(axis);
    }
    offset
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::boxes::tests::{cell_box, points};

    #[test]
    fn the_boxes_between_two_cells_hold_just_those_in_order() {
        let whole = cell_box([-1..2, 4..5, 2..6, 0..3]);
        let all = points(&whole);
        for (from, to) in (0..=all.len()).tuple_combinations() {
            let boxes = boxes_between(whole, from as i64..to as i64).collect_vec();
            assert_eq!(boxes.iter().flat_map(points).collect_vec(), all[from..to]);
            assert!(boxes.len() <= 5);
        }
    }
}
