//! The GPU's streaming nest: a block marches a tile along an outer axis, one plane in each iteration.
//!
//! Each thread owns a patch of the plane: a few rows of a few lanes. Intermediates that neighbours
//! share are *stages*, computed once for each cell, some planes ahead of their users:
//!
//! ```text
//! plane t+2   load u         earlier planes wait in registers,
//! plane t+1   lap(u)         other lanes come by shuffle,
//! plane t     out(lap, u)    other rows through shared memory
//! ```
//!
//! Blocks overlap, and begin some planes early, by as much as the stages reach. What is computed
//! there from cells that nobody loaded is wrong, and is never used for a cell of the tile.

mod interior;
mod iteration;
mod stages;

pub use interior::Interior;
pub use iteration::{Iteration, Load, Step};
pub use stages::{Keep, Stage, Stages};
use stencilc_plan::{Point, Storage};

use super::Body;
use crate::ir::{Instance, Offset, add_offsets, along};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StreamNest {
    pub flow: Flow,
    pub patch: Patch,
    /// A block's threads along each axis. Those along the lanes share a warp.
    pub threads: Point,
    /// How far before its tile a block begins, along each axis.
    pub overlap: Offset,
    /// The iterations in one round of the loop, so that queues advance by renaming and not by moves.
    pub unroll: i32,
    /// How many planes `cp.async` has under way to shared memory; 0 if cells go straight to registers.
    pub ring_depth: i32,
    pub shared: SharedMemory,
    /// Whether every index provably fits 32 bits.
    pub narrow: bool,
}

/// A block's shared memory: the rows that its threads exchange, and then the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SharedMemory {
    pub rows_bytes: i64,
    pub ring_bytes: i64,
    /// Whether iterations alternate between two halves of the rows' bytes, which saves a barrier in each.
    pub is_double_buffered: bool,
    /// Whether the launch gives its size, which may then pass 48 KiB.
    pub is_dynamic: bool,
}

impl SharedMemory {
    pub fn bytes(self) -> i64 {
        self.rows_bytes + self.ring_bytes
    }
}

/// What decides a body's stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    pub march_axis: usize,
    pub row_axis: Option<usize>,
    pub lane_axis: usize,
    pub keep: Keep,
    /// How many iterations before its first use a cell is loaded into a register.
    pub prefetch: i32,
}

impl Flow {
    /// The axes along which stages pass values on. Along any other, each offset is computed anew.
    pub fn axes(self) -> impl Iterator<Item = usize> {
        [self.march_axis, self.lane_axis].into_iter().chain(self.row_axis)
    }

    pub fn row_of(self, at: Offset) -> i32 {
        self.row_axis.map_or(0, |axis| at[axis])
    }

    /// The offset of so many rows.
    pub fn rows(self, rows: i32) -> Offset {
        self.row_axis.map_or([0; _], |axis| along(axis, rows))
    }
}

/// The cells of a plane that one thread owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Patch {
    pub rows: i32,
    pub lanes: i32,
}

impl StreamNest {
    pub fn all_threads(&self) -> i64 {
        self.threads.iter().product()
    }

    /// The size of a patch.
    pub fn cells_along(&self, axis: usize) -> i32 {
        match axis {
            _ if axis == self.flow.lane_axis => self.patch.lanes,
            _ if Some(axis) == self.flow.row_axis => self.patch.rows,
            _ => 1,
        }
    }

    /// The stages and the iteration, which the scheduler has made before.
    pub fn unfold(&self, body: &Body, storages: &[Storage]) -> (Stages, Iteration) {
        let stages = Stages::of(body, self.flow).expect("the scheduler found these stages");
        let iteration = Iteration::of(body, storages, &stages, self.patch);
        (stages, iteration)
    }
}

/// The same node, `distance` cells further along an axis.
pub fn moved((id, at): Instance, axis: usize, distance: i32) -> Instance {
    (id, add_offsets(at, along(axis, distance)))
}

/// Local coordinates along an axis of an untiled field, outside which nothing is stored.
pub fn stored_range(storage: &Storage, axis: usize, extent: i64) -> [i64; 2] {
    let map = storage.axes[axis];
    let strides = storage.axes.iter().map(|other| other.step()).chain([storage.component_stride]);
    let room = strides.filter(|&stride| stride > map.step()).min().map_or(1, |s| s / map.step());
    [-map.before, (room - map.before).min(extent + map.ghosts[1])]
}
