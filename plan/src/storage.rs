//! Where each cell of a rank's block lies in memory. All ranks use the map of the largest block.

use serde::{Deserialize, Serialize};

use crate::{CellBox, Point, Type};

/// Allocations start at a multiple of this many bytes.
pub const ALLOCATION_ALIGNMENT: usize = 256;

/// An address map. In elements, a cell lies at
/// `start + component * component_stride + sum of AxisMap::offset over the axes`.
/// Cells never share a place, but a tile may hold ghost cells of two rows, or of two components.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Storage {
    pub element: Type,
    pub components: usize,
    pub component_stride: i64,
    /// For each axis of the grid. The strides of an axis that the field lacks are 0.
    pub axes: Vec<AxisMap>,
    /// Where the first tile begins, and with it `storage(field)`.
    pub start: i64,
    /// The elements to allocate, all zero at first, with slack at both ends for wide loads.
    pub len: i64,
    /// Whether it is a host program's array. That has no slack, and only its elements are aligned.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_lent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AxisMap {
    /// The ghost layers on the low and high side.
    pub ghosts: [i64; 2],
    /// The cells stored in front of the block's first: ghost layers, filled up to whole tiles.
    pub before: i64,
    /// 1 if the axis is not tiled.
    pub tile: i64,
    pub tile_stride: i64,
    /// From one cell of a tile to the next.
    pub stride: i64,
}

impl AxisMap {
    pub fn offset(&self, local: i64) -> i64 {
        let stored = local + self.before;
        stored / self.tile * self.tile_stride + stored % self.tile * self.stride
    }

    /// The distance between most neighbours.
    pub fn step(&self) -> i64 {
        if self.tile == 1 { self.tile_stride } else { self.stride }
    }
}

impl Storage {
    pub fn bytes(&self) -> usize {
        self.len as usize * self.element.bytes()
    }

    /// How many arrays lie one after the other: 1 if the components are interleaved.
    pub fn arrays(&self) -> usize {
        if self.component_stride > 1 { self.components } else { 1 }
    }

    /// `local` counts from the block's first cell.
    pub fn index(&self, component: usize, local: &Point) -> i64 {
        let cell: i64 = self.axes.iter().zip(local).map(|(map, &at)| map.offset(at)).sum();
        self.start + component as i64 * self.component_stride + cell
    }

    /// The cell of a local box that lies at an index, in any component.
    pub fn cell_at(&self, block: &CellBox) -> impl Fn(i64) -> Option<Point> {
        // An index is a number in mixed radix. Each digit with its stride, its axis and its cells.
        let mut digits =
            Vec::from_iter((self.components > 1).then_some((self.component_stride, None, 1)));
        for (axis, map) in self.axes.iter().enumerate() {
            let has_tiles = map.before + block.hi[axis] > map.tile;
            digits.extend(has_tiles.then_some((map.tile_stride, Some(axis), map.tile)));
            digits.extend((map.tile > 1).then_some((map.stride, Some(axis), 1)));
        }
        digits.sort_by_key(|digit| std::cmp::Reverse(digit.0));
        move |index| {
            let (mut rest, mut component) = (index - self.start, 0);
            let mut cell =
                std::array::from_fn(|axis| self.axes.get(axis).map_or(0, |map| -map.before));
            for &(stride, axis, cells) in &digits {
                *axis.map_or(&mut component, |axis| &mut cell[axis]) += rest / stride * cells;
                rest %= stride;
            }
            let is_inside =
                (0..cell.len()).all(|axis| (block.lo[axis]..block.hi[axis]).contains(&cell[axis]));
            (is_inside && rest == 0 && (0..self.components as i64).contains(&component))
                .then_some(cell)
        }
    }

    /// The field's axes, from the one with the longest step to the one with the shortest.
    pub fn axis_order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.axes.len()).filter(|&a| self.axes[a].step() > 0).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(self.axes[axis].step()));
        order
    }
}
