//! How a launch gets at cells that it reads at a place, and how scatters reach theirs.
//!
//! An *address* names a value of a field on any rank: the [primary](crate::Space::primary) rank of its
//! block, times the length of the field's storage, plus its index there.

use serde::{Deserialize, Serialize};

use crate::{FieldId, GridId, KernelId, ReductionId, Slot, Space, ViewId, WindowId};

/// All that a value of a cell depends on. What is worked out from it keeps while these do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sources {
    pub fields: Vec<FieldId>,
    pub slots: Vec<Slot>,
    /// Bit `a` is set if it varies along axis `a`.
    pub axes: u8,
}

/// A read of a field at a place, or from another grid.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    pub field: FieldId,
    /// `None` for affine places.
    pub sources: Option<Sources>,
    pub route: Route,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Route {
    /// The cells lie in the rank's own block.
    Block,
    /// They lie in the block or its ghost layers.
    Halo,
    Window(WindowId),
}

/// A copy of the cells of a field that a launch reads on this rank, wherever they come from.
///
/// It is either the box around them, or a list with one value for each read of each of the launch's
/// cells. The kernel finds a value by the [`Word`]s of the window, and need not know which.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub field: FieldId,
    /// That of the launches which read it.
    pub space: Space,
    pub components: Vec<usize>,
    /// For each axis of the field's grid, unless the box spans it whole. They are not wrapped.
    pub bounds: Vec<Option<Bounds>>,
    /// The addresses of each cell's reads. With them, a box holds a periodic axis at most once, and
    /// the kernel wraps into it. Without them it is always a box.
    pub addresses: Option<ViewId>,
    /// The axes of a box, from the outermost to the consecutive one.
    pub order: Vec<usize>,
    pub sources: Sources,
    /// Whether the field itself is the window while the box fits into its ghost layers. No launch
    /// then writes the allocation that it reads.
    pub may_be_field: bool,
    /// Those that its places read.
    pub inner: Vec<WindowId>,
}

/// Finds the least and the greatest coordinate that is read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    pub exact: Extremes,
    pub estimate: Option<Estimate>,
}

/// The reductions for the least and the greatest of some values. They share a pass.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extremes {
    pub reductions: [ReductionId; 2],
    /// Bit `a` is set if the values vary along the launch's axis `a`.
    pub axes: u8,
}

/// Bounds for places such as `x - u*dt` that need no pass over the fields while only scalars change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// Of each part that reads fields, and no scalar.
    pub parts: Vec<Extremes>,
    pub sources: Sources,
    /// Of the places, before they are rounded or folded, from those of the parts. NaN where that fails.
    pub places: Extremes,
}

impl Window {
    pub fn reductions(&self) -> impl Iterator<Item = ReductionId> {
        let extremes = self.bounds.iter().flatten().flat_map(|Bounds { exact, estimate }| {
            estimate.iter().flat_map(|it| it.parts.iter().chain([&it.places])).chain([exact])
        });
        extremes.flat_map(|it| it.reductions)
    }
}

/// The slack at both ends of a window, in elements, for the discarded lanes of wide loads.
pub const WINDOW_SLACK: i64 = 256;

/// A number that differs from rank to rank, which the runtime passes to kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Word {
    /// The first cell of the rank's block, along an axis.
    Origin(GridId, usize),
    /// How many cells the block has there.
    Extent(GridId, usize),
    Window(WindowId, Measure),
    /// For the window's [`Estimate`] along an axis: an `F64` at one end of a part's values.
    Extreme {
        window: WindowId,
        axis: u8,
        part: u8,
        end: u8,
    },
}

/// A value lies at the sum of `Start`, of its component's and its read's numbers times their strides,
/// of its coordinates less `First` times `Stride`, and of the reader's coordinates less `FirstCell` times
/// `CellStride`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Measure {
    Start,
    /// The greatest index of a value.
    Last,
    ComponentStride,
    ReadStride,
    First(u8),
    Stride(u8),
    FirstCell(u8),
    CellStride(u8),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowPlan {
    pub window: Window,
    /// The list kernel that moves the field's elements.
    pub mover: KernelId,
}

/// The scatter's view of places gives addresses here: one for each of its values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScatterPlan {
    /// Of the places.
    pub sources: Sources,
    /// The fields that its places and values come from.
    pub reads: Vec<FieldId>,
    /// The list kernels that move the values, and that apply them.
    pub mover: KernelId,
    pub applier: KernelId,
}
