//! The memory of a window, and where its values lie in it.

use stencilc_plan::{Measure, Point, WINDOW_SLACK};

use crate::device::Memory;

#[derive(Default)]
pub struct WindowMemory {
    /// None while this rank has had no cell to read for.
    pub memory: Option<Memory>,
    pub layout: WindowLayout,
}

/// See [`Measure`].
#[derive(Clone, Default, PartialEq)]
pub struct WindowLayout {
    /// How many values there are.
    pub len: i64,
    pub component_stride: i64,
    pub read_stride: i64,
    pub first: Point,
    pub strides: Point,
    pub first_cell: Point,
    pub cell_strides: Point,
}

impl WindowMemory {
    pub fn address(&self) -> u64 {
        self.memory.as_ref().map_or(0, |memory| memory.address)
    }
}

impl WindowLayout {
    pub fn measure(&self, measure: Measure) -> i64 {
        match measure {
            Measure::Start => WINDOW_SLACK,
            Measure::Last => WINDOW_SLACK + self.len - 1,
            Measure::ComponentStride => self.component_stride,
            Measure::ReadStride => self.read_stride,
            Measure::First(axis) => self.first[usize::from(axis)],
            Measure::Stride(axis) => self.strides[usize::from(axis)],
            Measure::FirstCell(axis) => self.first_cell[usize::from(axis)],
            Measure::CellStride(axis) => self.cell_strides[usize::from(axis)],
        }
    }
}
