//! The ghost cells that a launch reads.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Axis, FieldId, Point};

/// Manual fields have no needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Need {
    pub field: FieldId,
    pub component: usize,
    pub region: GhostRegion,
}

/// A box beside every block. Cells beyond a side without a rule are never read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GhostRegion {
    /// Along each axis: `-d` for `d` layers below the block, `d` for `d` layers above it, 0 for
    /// the block's own extent.
    pub depth: Point,
    /// At most one for each axis.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<Limit>,
}

/// Narrows a region to what a block's part of `readers` finds at `offsets`. For example,
/// `v[y = 0] = u[x+700]` needs one row of `u` on the blocks that hold `y = 0`, and no ghost cell
/// that is nearer than 700 to all of the block's own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Limit {
    pub axis: usize,
    /// In global coordinates.
    pub readers: Range<i64>,
    pub offsets: Range<i64>,
}

impl GhostRegion {
    pub fn layers(depth: Point) -> Self {
        Self { depth, limits: Vec::new() }
    }

    pub fn side(&self) -> Point {
        self.depth.map(i64::signum)
    }

    /// A block's cells along an axis, counted from its first. They may be none.
    pub fn along(&self, index: usize, axis: &Axis, block: i64) -> Range<i64> {
        let first = axis.block_start(block);
        let (size, depth) = (axis.block_start(block + 1) - first, self.depth[index]);
        let all = [depth..0, 0..size, size..size + depth][(depth.signum() + 1) as usize].clone();
        let Some(Limit { readers, offsets, .. }) = self.limit(index) else { return all };
        let (lo, hi) = ((readers.start - first).max(0), (readers.end - first).min(size));
        if lo < hi {
            all.start.max(lo + offsets.start)..all.end.min(hi - 1 + offsets.end)
        } else {
            0..0
        }
    }

    /// Whether that holds on every block. It may say no when in doubt.
    pub fn is_within(&self, outer: &Self) -> bool {
        let within = |a: &Range<i64>, b: &Range<i64>| b.start <= a.start && a.end <= b.end;
        let keeps_to = |theirs: &Limit| {
            self.limit(theirs.axis).is_some_and(|own| {
                within(&own.readers, &theirs.readers) && within(&own.offsets, &theirs.offsets)
            })
        };
        self.side() == outer.side()
            && self.depth.iter().zip(outer.depth).all(|(own, theirs)| own.abs() <= theirs.abs())
            && outer.limits.iter().all(keeps_to)
    }

    fn limit(&self, axis: usize) -> Option<&Limit> {
        self.limits.iter().find(|limit| limit.axis == axis)
    }
}
