//! Divides a grid like those that it is read from, or read by, so that the cells meet on one rank.

use stencilc_plan::{Axis, Grid, GridId};

use crate::analysis::places::Relation;
use crate::ir::Split;

/// A coarser grid gathers onto fewer blocks before they get thinner than this.
const THINNEST: i64 = 4;
/// A rank holds a copy of this many cells sooner than it trades them.
pub const FEW_CELLS: i64 = 1 << 16;
const MANY_CELLS: i64 = 1 << 22;

/// The grid as divided, unless it has no divided relative, or would be too large that way.
pub fn inherit(
    id: GridId,
    grids: &[Grid],
    is_divided: &[bool],
    relations: &[Relation],
    split: &Split,
    ranks: i64,
) -> Option<Grid> {
    let (mut grid, mut is_related) = (grids[id.0].clone(), vec![false; grids[id.0].axes.len()]);
    for [(_, axis), (other, along)] in relatives(id, is_divided, relations) {
        if std::mem::replace(&mut is_related[axis], true) || split.counts[axis].is_some() {
            continue;
        }
        let (Axis { extent: theirs, mut blocks, mut pitch, .. }, extent) =
            (grids[other.0].axes[along].clone(), grid.axes[axis].extent);
        while let Some(factor) = (2..=blocks)
            .find(|it| blocks % it == 0)
            .filter(|_| extent < theirs && extent / blocks < THINNEST)
        {
            (blocks, pitch) = (blocks / factor, pitch * factor);
        }
        if gaps(&grid, ranks)
            .iter()
            .any(|&(first, size)| pitch % first == 0 && (first * size) % (pitch * blocks) == 0)
        {
            (grid.axes[axis].blocks, grid.axes[axis].pitch) = (blocks, pitch);
        }
    }
    let held = |grid: &Grid| grid.axes.iter().map(Axis::largest_block).product::<i64>();
    for (pitch, blocks) in gaps(&grid, ranks) {
        let is_free = |&at: &usize| {
            !is_related[at]
                && split.counts[at].is_none()
                && grid.axes[at].blocks == 1
                && grid.axes[at].extent >= blocks
        };
        if let Some(axis) = (0..grid.axes.len()).find(is_free).filter(|_| held(&grid) > FEW_CELLS) {
            (grid.axes[axis].blocks, grid.axes[axis].pitch) = (blocks, pitch);
        }
    }
    (is_related.contains(&true) && (grid.block_count() == ranks || held(&grid) <= MANY_CELLS))
        .then_some(grid)
}

/// The relations from a grid to those that are divided.
pub fn relatives(
    id: GridId,
    is_divided: &[bool],
    relations: &[Relation],
) -> impl Iterator<Item = Relation> {
    let both_ways = relations.iter().flat_map(|&[a, b]| [[a, b], [b, a]]);
    both_ways.filter(move |[own, other]| own.0 == id && is_divided[other.0.0])
}

/// The digits of a rank's number that no axis has, as their pitches and sizes.
fn gaps(grid: &Grid, ranks: i64) -> Vec<(i64, i64)> {
    let mut digits =
        Vec::from_iter(grid.axes.iter().filter(|it| it.blocks > 1).map(|it| (it.pitch, it.blocks)));
    digits.sort();
    let (mut gaps, mut below) = (Vec::new(), 1);
    for (pitch, blocks) in digits.into_iter().chain([(ranks, 1)]) {
        gaps.extend((pitch > below).then_some((below, pitch / below)));
        below = pitch * blocks;
    }
    gaps
}
