//! Where ghost cells come from. Along each axis a ghost region falls into segments, each a run of
//! one block's cells, forward, mirrored or repeated. A piece is one segment from every axis.
//!
//! Invariant: the rank that has a ghost region and the rank that supplies it list the pieces
//! between them in the same order, so messages need no headers.

use itertools::Itertools;
use stencilc_plan::{Axis, CellBox, Field, Grid, MAX_AXES, Point, Rule};

/// A box of one rank's ghost cells that derive from one rank's cells, or from none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Piece {
    pub receiver: usize,
    /// In the receiver's local coordinates.
    pub ghosts: CellBox,
    /// `None` beyond a `constant` side.
    pub source: Option<Source>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Source {
    pub owner: usize,
    /// The ghost cell `ghosts.lo + i` copies the owner's local cell `start + step * i`.
    pub start: Point,
    pub step: Point,
    pub is_antisymmetric: bool,
}

#[derive(Clone, Copy)]
struct Segment {
    /// The receiver's block, and its local cells.
    block: i64,
    lo: i64,
    len: i64,
    /// That of the first cell.
    origin: Option<Origin>,
    step: i64,
}

#[derive(Clone, Copy, PartialEq)]
struct Origin {
    block: i64,
    local: i64,
    is_antisymmetric: bool,
}

/// A ghost region of a field, on all ranks. `depth` is as in a `Need`.
pub(super) struct Halo<'a> {
    pub grid: &'a Grid,
    pub field: &'a Field,
    pub depth: Point,
}

impl Halo<'_> {
    /// The pieces of a rank's region, but for those beyond a side without a rule.
    pub fn wanted_by(&self, rank: usize) -> Vec<Piece> {
        let position = self.grid.position(rank);
        self.pieces(|axis| self.segments(axis, position[axis]))
    }

    /// The pieces of all ranks' regions that derive from a rank's cells.
    pub fn supplied_by(&self, rank: usize) -> Vec<Piece> {
        let position = self.grid.position(rank);
        self.pieces(|axis| {
            (0..self.grid.axes[axis].blocks)
                .flat_map(|block| self.segments(axis, block))
                .filter(|segment| segment.origin.is_some_and(|at| at.block == position[axis]))
                .collect()
        })
    }

    /// Whether any rank reads the region when the cells of this global box look `depth` away.
    pub fn is_read_from(&self, cells: &CellBox) -> bool {
        !cells.is_empty()
            && self.shifted_axes().all(|(index, axis)| {
                let (lo, hi, depth) = (cells.lo[index], cells.hi[index], self.depth[index]);
                spans_a_seam(axis, lo + depth.min(0), hi + depth.max(0))
            })
    }

    /// Whether any rank's region may derive from cells of this global box.
    pub fn may_derive_from(&self, cells: &CellBox) -> bool {
        !cells.is_empty()
            && self.shifted_axes().all(|(index, axis)| {
                // `reflect` skips the cell at the wall, and so looks one further.
                let distance = self.depth[index].abs() + 1;
                spans_a_seam(axis, cells.lo[index] - distance, cells.hi[index] + distance)
            })
    }

    fn shifted_axes(&self) -> impl Iterator<Item = (usize, &Axis)> {
        self.grid.axes.iter().enumerate().filter(|&(index, _)| self.depth[index] != 0)
    }

    fn pieces(&self, segments: impl Fn(usize) -> Vec<Segment>) -> Vec<Piece> {
        let combinations = (0..self.grid.axes.len()).map(segments).multi_cartesian_product();
        combinations.map(|segments| self.piece(&segments)).collect()
    }

    fn piece(&self, segments: &[Segment]) -> Piece {
        let (mut receiver, mut owner, mut ghosts) = ([0; MAX_AXES], [0; MAX_AXES], CellBox::UNIT);
        let (mut start, mut step) = ([0; MAX_AXES], [1; MAX_AXES]);
        let (mut is_antisymmetric, mut is_constant) = (false, false);
        for (axis, segment) in segments.iter().enumerate() {
            receiver[axis] = segment.block;
            (ghosts.lo[axis], ghosts.hi[axis]) = (segment.lo, segment.lo + segment.len);
            is_constant |= segment.origin.is_none();
            if let Some(origin) = segment.origin {
                (owner[axis], start[axis], step[axis]) = (origin.block, origin.local, segment.step);
                is_antisymmetric |= origin.is_antisymmetric;
            }
        }
        let source = Source { owner: self.grid.rank_at(&owner), start, step, is_antisymmetric };
        Piece {
            receiver: self.grid.rank_at(&receiver),
            ghosts,
            source: (!is_constant).then_some(source),
        }
    }

    fn segments(&self, index: usize, block: i64) -> Vec<Segment> {
        let (axis, depth) = (&self.grid.axes[index], self.depth[index]);
        let first = axis.block_start(block);
        let size =
            if self.field.space.has(index) { axis.block_start(block + 1) - first } else { 1 };
        if depth == 0 {
            let origin = Some(Origin { block, local: 0, is_antisymmetric: false });
            return vec![Segment { block, lo: 0, len: size, origin, step: 1 }];
        }
        let rules = self.field.boundary.get(index).copied().unwrap_or_default();
        let mut segments: Vec<Segment> = Vec::new();
        for lo in if depth < 0 { depth..0 } else { size..size + depth } {
            let Some(origin) = trace(axis, rules, first + lo) else { continue };
            if !segments.last_mut().is_some_and(|last| last.extend(lo, origin)) {
                segments.push(Segment { block, lo, len: 1, origin, step: 1 });
            }
        }
        segments
    }
}

impl Segment {
    /// Takes in the next ghost cell, if it continues the run.
    fn extend(&mut self, cell: i64, origin: Option<Origin>) -> bool {
        let step = match (self.origin, origin) {
            (Some(first), Some(next)) if self.len == 1 => (next.local - first.local).clamp(-1, 1),
            _ => self.step,
        };
        let expected = self.origin.map(|at| Origin { local: at.local + step * self.len, ..at });
        let continues = cell == self.lo + self.len && origin == expected;
        if continues {
            (self.len, self.step) = (self.len + 1, step);
        }
        continues
    }
}

/// Follows a global coordinate into the grid: `Some(None)` if it meets a `constant` side, and
/// `None` if it meets a side without a rule.
fn trace(axis: &Axis, rules: [Option<Rule>; 2], mut cell: i64) -> Option<Option<Origin>> {
    let (last, mut is_antisymmetric) = (axis.extent - 1, false);
    if axis.periodic {
        cell = cell.rem_euclid(axis.extent);
    } else if let Some(period) = Rule::period(rules, axis.extent) {
        // Enough laps stay to meet both sides.
        cell -= cell.signum() * (cell.abs() / period - 2).max(0) * period;
    }
    while !(0..=last).contains(&cell) {
        let (rule, wall, outward) =
            if cell < 0 { (rules[0]?, 0, -1) } else { (rules[1]?, last, 1) };
        is_antisymmetric |= rule == Rule::Antisymmetric;
        cell = match rule {
            Rule::Constant => return Some(None),
            Rule::Reflect if last > 0 => 2 * wall - cell,
            Rule::Edge | Rule::Reflect => wall,
            Rule::Symmetric | Rule::Antisymmetric => 2 * wall + outward - cell,
        };
    }
    let block = axis.block_of(cell);
    Some(Some(Origin { block, local: cell - axis.block_start(block), is_antisymmetric }))
}

/// Whether the cells `lo..hi` lie in several blocks, or not all in the grid.
fn spans_a_seam(axis: &Axis, lo: i64, hi: i64) -> bool {
    lo < 0 || hi > axis.extent || axis.block_of(lo) != axis.block_of(hi - 1)
}

#[cfg(test)]
mod tests;
