//! Grids, their division among ranks, and boxes of cells.

use serde::{Deserialize, Serialize};

use crate::GridId;

pub const MAX_AXES: usize = 8;

/// A position or a distance, by the grid's axes. Entries beyond them are 0.
pub type Point = [i64; MAX_AXES];

/// The cells `lo..hi`. Axes that the grid or space lacks run over `0..1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CellBox {
    pub lo: Point,
    pub hi: Point,
}

impl CellBox {
    pub const UNIT: Self = Self { lo: [0; MAX_AXES], hi: [1; MAX_AXES] };
    pub const EMPTY: Self = Self { lo: [0; MAX_AXES], hi: [0; MAX_AXES] };

    /// The smallest box around all cells of the boxes.
    pub fn hull(boxes: impl IntoIterator<Item = Self>) -> Self {
        let join = |a: Self, b: Self| Self {
            lo: std::array::from_fn(|axis| a.lo[axis].min(b.lo[axis])),
            hi: std::array::from_fn(|axis| a.hi[axis].max(b.hi[axis])),
        };
        boxes.into_iter().filter(|cells| !cells.is_empty()).reduce(join).unwrap_or(Self::EMPTY)
    }

    pub fn extent(&self, axis: usize) -> i64 {
        (self.hi[axis] - self.lo[axis]).max(0)
    }

    pub fn cells(&self) -> i64 {
        (0..MAX_AXES).map(|axis| self.extent(axis)).product()
    }

    pub fn is_empty(&self) -> bool {
        (0..MAX_AXES).any(|axis| self.hi[axis] <= self.lo[axis])
    }

    pub fn intersect(&self, other: &Self) -> Self {
        Self {
            lo: std::array::from_fn(|axis| self.lo[axis].max(other.lo[axis])),
            hi: std::array::from_fn(|axis| self.hi[axis].min(other.hi[axis])),
        }
    }

    pub fn shifted(&self, by: &Point) -> Self {
        Self {
            lo: std::array::from_fn(|axis| self.lo[axis] + by[axis]),
            hi: std::array::from_fn(|axis| self.hi[axis] + by[axis]),
        }
    }

    /// The same cells, counted from `origin`.
    pub fn relative_to(&self, origin: &Point) -> Self {
        self.shifted(&origin.map(|coordinate| -coordinate))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grid {
    pub name: String,
    pub axes: Vec<Axis>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    pub name: String,
    pub extent: i64,
    pub periodic: bool,
    pub spacing: f64,
    /// The coordinate of the first cell in files.
    pub origin: f64,
    /// How many blocks the axis is divided into. If their product over the grid is less than the
    /// rank count, several ranks hold copies of each block.
    pub blocks: i64,
    /// How many ranks on the next block is. So each axis is one digit of a rank's number.
    pub pitch: i64,
}

impl Axis {
    /// The first cell of a block; `block` may be one past the last.
    pub fn block_start(&self, block: i64) -> i64 {
        block * (self.extent / self.blocks) + block.min(self.extent % self.blocks)
    }

    /// The block that holds a cell of the grid.
    pub fn block_of(&self, cell: i64) -> i64 {
        let (size, larger) = (self.extent / self.blocks, self.extent % self.blocks);
        if cell < larger * (size + 1) { cell / (size + 1) } else { (cell - larger) / size }
    }

    pub fn block_of_rank(&self, rank: usize) -> i64 {
        rank as i64 / self.pitch % self.blocks
    }

    pub fn largest_block(&self) -> i64 {
        self.block_start(1)
    }
}

impl Grid {
    /// Which block a rank has along each axis.
    pub fn position(&self, rank: usize) -> Point {
        std::array::from_fn(|axis| self.axes.get(axis).map_or(0, |it| it.block_of_rank(rank)))
    }

    /// The rank with the block at `position`, in the same copy of the grid as `beside`.
    pub fn rank_at(&self, position: &Point, beside: usize) -> usize {
        let moves = self.axes.iter().zip(position);
        let moves = moves.map(|(axis, at)| (at - axis.block_of_rank(beside)) * axis.pitch);
        (beside as i64 + moves.sum::<i64>()) as usize
    }

    pub fn block_count(&self) -> i64 {
        self.axes.iter().map(|axis| axis.blocks).fold(1, i64::saturating_mul)
    }

    /// Divides it so that ranks number the blocks row-major, in each copy.
    pub fn divide(&mut self, blocks: &[i64]) {
        let mut pitch = 1;
        for (axis, &count) in self.axes.iter_mut().zip(blocks).rev() {
            (axis.blocks, axis.pitch) = (count, pitch);
            pitch *= count;
        }
    }
}

/// Some or all axes of a grid. Ranks that differ only along the others hold the same cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Space {
    pub grid: GridId,
    /// Bit `a` is set if the grid's axis `a` is present.
    pub mask: u8,
}

impl Space {
    pub fn has(self, axis: usize) -> bool {
        self.mask >> axis & 1 == 1
    }

    pub fn axes(self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..MAX_AXES).filter(move |&axis| self.has(axis))
    }

    pub fn whole(self, grids: &[Grid]) -> CellBox {
        let mut cells = CellBox::UNIT;
        for axis in self.axes() {
            cells.hi[axis] = grids[self.grid.0].axes[axis].extent;
        }
        cells
    }

    /// A rank's cells, in global coordinates.
    pub fn block(self, grids: &[Grid], rank: usize) -> CellBox {
        let grid = &grids[self.grid.0];
        let (mut cells, position) = (CellBox::UNIT, grid.position(rank));
        for axis in self.axes() {
            cells.lo[axis] = grid.axes[axis].block_start(position[axis]);
            cells.hi[axis] = grid.axes[axis].block_start(position[axis] + 1);
        }
        cells
    }

    /// The first of the ranks that hold the same block as this one. It numbers the block.
    pub fn primary(self, grids: &[Grid], rank: usize) -> usize {
        let axes = self.axes().map(|axis| &grids[self.grid.0].axes[axis]);
        axes.map(|axis| axis.block_of_rank(rank) * axis.pitch).sum::<i64>() as usize
    }

    /// Whether this rank speaks for its block.
    pub fn is_primary(self, grids: &[Grid], rank: usize) -> bool {
        self.primary(grids, rank) == rank
    }

    /// Of the ranks that hold the same block as `primary`, the one in the same copy as `beside`.
    pub fn holder(self, grids: &[Grid], primary: usize, beside: usize) -> usize {
        primary + beside - self.primary(grids, beside)
    }
}
