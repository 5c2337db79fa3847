//! Where ghost cells come from. Along each axis a ghost region falls into segments, each a run of
//! one block's cells, forward, mirrored or repeated. A piece is one segment from every axis.
//!
//! Invariant: the rank that has a ghost region and the rank that supplies it list the pieces
//! between them in the same order, so messages need no headers.

use std::ops::Range;

use itertools::Itertools;
use stencilc_plan::{
    Axis, CellBox, Field, FieldId, GhostRegion, Grid, MAX_AXES, Point, Program, Rule,
};

use crate::boxes::around;

/// A box of one rank's ghost cells that derive from one rank's cells, or from none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece {
    pub receiver: usize,
    /// In the receiver's local coordinates.
    pub ghosts: CellBox,
    /// `None` beyond a `constant` side.
    pub source: Option<Source>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Source {
    pub owner: usize,
    /// The ghost cell `ghosts.lo + i` copies the owner's local cell `start + step * i`.
    pub start: Point,
    pub step: Point,
    pub is_odd: bool,
}

impl Piece {
    /// For some of its ghost cells.
    pub fn part(self, ghosts: CellBox) -> Self {
        let skipped = ghosts.relative_to(&self.ghosts.lo).lo;
        let source = self.source.map(|it| Source {
            start: std::array::from_fn(|axis| it.start[axis] + it.step[axis] * skipped[axis]),
            ..it
        });
        Self { ghosts, source, ..self }
    }
}

#[derive(Clone, Copy)]
struct Segment {
    /// The receiver's local cells.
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
    is_odd: bool,
}

/// The ghost cells of a component in some regions of one side, on all ranks.
pub struct Halo<'a> {
    pub grid: &'a Grid,
    pub field: &'a Field,
    pub component: usize,
    pub regions: &'a [GhostRegion],
}

impl<'a> Halo<'a> {
    pub fn new(
        program: &'a Program,
        field: FieldId,
        component: usize,
        regions: &'a [GhostRegion],
    ) -> Self {
        Self { grid: program.grid_of(field), field: &program.fields[field.0], component, regions }
    }

    pub fn side(&self) -> Point {
        self.regions[0].side()
    }

    /// The pieces of a rank's regions, each cell once, but for those beyond a side without a rule.
    pub fn wanted_by(&self, rank: usize) -> Vec<Piece> {
        let (position, axes) = (self.grid.position(rank), 0..self.grid.axes.len());
        let mut boxes: Vec<CellBox> = Vec::new();
        for region in self.regions {
            let mut cells = CellBox::UNIT;
            for axis in axes.clone() {
                Range { start: cells.lo[axis], end: cells.hi[axis] } =
                    self.cells(region, axis, position[axis]);
            }
            let parts = Vec::from_iter((!cells.is_empty()).then_some(cells));
            boxes.extend(boxes.iter().fold(parts, |parts, earlier| {
                parts.iter().flat_map(|part| around(part, earlier, &[])).collect()
            }));
        }
        let pieces = boxes.iter().flat_map(|cells| {
            let along =
                |axis: usize| self.segments(axis, position[axis], cells.lo[axis]..cells.hi[axis]);
            axes.clone().map(along).multi_cartesian_product()
        });
        pieces.map(|segments| self.piece(rank, &segments)).collect()
    }

    /// The pieces of all ranks' regions that derive from a rank's cells.
    pub fn supplied_by(&self, rank: usize) -> Vec<Piece> {
        let position = self.grid.position(rank);
        let takers = self.grid.axes.iter().enumerate().map(|(index, axis)| {
            let takes = |&block: &i64| {
                let segments =
                    |region| self.segments(index, block, self.cells(region, index, block));
                let mut origins = self.regions.iter().flat_map(segments).filter_map(|it| it.origin);
                origins.any(|origin| origin.block == position[index])
            };
            (0..axis.blocks).filter(takes).collect_vec()
        });
        let ranks = takers.multi_cartesian_product().map(|blocks| {
            self.grid
                .rank_at(&std::array::from_fn(|axis| blocks.get(axis).copied().unwrap_or(0)), rank)
        });
        let pieces = ranks.flat_map(|receiver| self.wanted_by(receiver));
        pieces.filter(|piece| piece.source.is_some_and(|source| source.owner == rank)).collect()
    }

    fn cells(&self, region: &GhostRegion, axis: usize, block: i64) -> Range<i64> {
        let cells = region.along(axis, &self.grid.axes[axis], block);
        if self.field.space.has(axis) { cells } else { 0..i64::from(!cells.is_empty()) }
    }

    fn piece(&self, receiver: usize, segments: &[Segment]) -> Piece {
        let (mut owner, mut ghosts) = ([0; MAX_AXES], CellBox::UNIT);
        let (mut start, mut step) = ([0; MAX_AXES], [1; MAX_AXES]);
        let (mut is_odd, mut is_constant) = (false, false);
        for (axis, segment) in segments.iter().enumerate() {
            (ghosts.lo[axis], ghosts.hi[axis]) = (segment.lo, segment.lo + segment.len);
            is_constant |= segment.origin.is_none();
            if let Some(origin) = segment.origin {
                (owner[axis], start[axis], step[axis]) = (origin.block, origin.local, segment.step);
                is_odd |= origin.is_odd;
            }
        }
        let source = Source { owner: self.grid.rank_at(&owner, receiver), start, step, is_odd };
        Piece { receiver, ghosts, source: (!is_constant).then_some(source) }
    }

    fn segments(&self, index: usize, block: i64, cells: Range<i64>) -> Vec<Segment> {
        let axis = &self.grid.axes[index];
        if self.regions[0].depth[index] == 0 {
            let (lo, len) = (cells.start, cells.end - cells.start);
            let origin = Some(Origin { block, local: lo, is_odd: false });
            return Vec::from_iter((len > 0).then_some(Segment { lo, len, origin, step: 1 }));
        }
        let rules = self.field.rules(self.component)[index];
        let mut segments: Vec<Segment> = Vec::new();
        for lo in cells {
            let Some(origin) = trace(axis, rules, axis.block_start(block) + lo) else { continue };
            if !segments.last_mut().is_some_and(|last| last.extend(lo, origin)) {
                segments.push(Segment { lo, len: 1, origin, step: 1 });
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
    let (last, mut is_odd) = (axis.extent - 1, false);
    if axis.periodic {
        cell = cell.rem_euclid(axis.extent);
    } else if let Some(period) = Rule::period(rules, axis.extent) {
        // Enough laps stay to meet both sides.
        cell -= cell.signum() * (cell.abs() / period - 2).max(0) * period;
    }
    while !(0..=last).contains(&cell) {
        let side = usize::from(cell > 0);
        let rule = rules[side]?;
        if rule == Rule::Constant {
            return Some(None);
        }
        is_odd |= rule.is_odd();
        cell = rule.mirror(side, axis.extent).map_or(cell.clamp(0, last), |sum| sum - cell);
    }
    let block = axis.block_of(cell);
    Some(Some(Origin { block, local: cell - axis.block_start(block), is_odd }))
}

/// Whether any rank reads the layers at `depth` when the cells of this global box look that far.
pub fn is_read_from(grid: &Grid, depth: Point, cells: &CellBox) -> bool {
    meets_interfaces(grid, depth, cells, |depth| [depth.min(0), depth.max(0)])
}

/// Whether any rank's layers at `depth` may derive from cells of this global box.
pub fn may_derive_from(grid: &Grid, depth: Point, cells: &CellBox) -> bool {
    // `reflect` skips the cell at the wall, and so looks one further.
    meets_interfaces(grid, depth, cells, |depth| [-depth.abs() - 1, depth.abs() + 1])
}

fn meets_interfaces(
    grid: &Grid,
    depth: Point,
    cells: &CellBox,
    growth: fn(i64) -> [i64; 2],
) -> bool {
    let mut shifted = grid.axes.iter().enumerate().filter(|&(index, _)| depth[index] != 0);
    !cells.is_empty()
        && shifted.all(|(index, axis)| {
            let [below, above] = growth(depth[index]);
            spans_an_interface(axis, cells.lo[index] + below, cells.hi[index] + above)
        })
}

/// Whether the cells `lo..hi` lie in several blocks, or not all in the grid.
fn spans_an_interface(axis: &Axis, lo: i64, hi: i64) -> bool {
    lo < 0 || hi > axis.extent || axis.block_of(lo) != axis.block_of(hi - 1)
}

#[cfg(test)]
mod tests;
