//! The memory of a window, and where its values lie in it.

use stencilc_plan::{MAX_AXES, Measure, Point, Scalar};

use super::Stamp;
use crate::device::Memory;

#[derive(Default)]
pub struct WindowMemory {
    /// None while this rank has had no cell to read for.
    pub memory: Option<Memory>,
    pub layout: WindowLayout,
    /// The field's allocation, while that is the window.
    pub field: Option<u64>,
    /// By axis: the extremes of an estimate's parts, and what they were found for.
    pub extremes: [(Stamp, Vec<[Scalar; 2]>); MAX_AXES],
}

/// See [`Measure`].
#[derive(Clone, Default, PartialEq)]
pub struct WindowLayout {
    /// The indices of the first value, and of the last.
    pub start: i64,
    pub last: i64,
    pub component_stride: i64,
    pub read_stride: i64,
    pub first: Point,
    pub strides: Point,
    pub first_cell: Point,
    pub cell_strides: Point,
}

impl WindowMemory {
    pub fn address(&self) -> u64 {
        self.field.or(self.memory.as_ref().map(|memory| memory.address)).unwrap_or(0)
    }
}

impl WindowLayout {
    pub fn measure(&self, measure: Measure) -> i64 {
        match measure {
            Measure::Start => self.start,
            Measure::Last => self.last,
            Measure::ComponentStride => self.component_stride,
            Measure::ReadStride => self.read_stride,
            Measure::First(axis) => self.first[usize::from(axis)],
            Measure::Stride(axis) => self.strides[usize::from(axis)],
            Measure::FirstCell(axis) => self.first_cell[usize::from(axis)],
            Measure::CellStride(axis) => self.cell_strides[usize::from(axis)],
        }
    }
}
