//! How one kind of device carries out a program: memory, launches and the ghost cells they need.

use serde::{Deserialize, Serialize};

use crate::{
    Access, Array, CellBox, CellCheck, FieldId, Kernel, KernelId, Loop, Merge, Need, Point,
    Program, Residents, ScatterPlan, Slot, Sources, Space, StepId, Storage, StorageId, Type,
    WindowId, WindowPlan, Word,
};

/// The lists are indexed by the ids of the program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub program: Program,
    pub storages: Vec<Storage>,
    /// For each storage, how many allocations beyond its fields' the steps need at once. One
    /// that also reduces may need more.
    pub back_buffers: Vec<usize>,
    pub fields: Vec<FieldPlan>,
    pub kernels: Vec<Kernel>,
    /// Those of the loops' candidates follow the program's own.
    pub steps: Vec<Step>,
    pub loops: Vec<Loop>,
    pub reductions: Vec<Query>,
    pub views: Vec<Query>,
    pub windows: Vec<WindowPlan>,
    pub scatters: Vec<ScatterPlan>,
    /// Their fields are the exchange's lines, one for one. The unpack kernel combines as the line
    /// says; the copy kernel always copies.
    pub exchanges: Vec<PackKernels>,
    /// For each pair of fields that is swapped but stored differently, a step that swaps the
    /// values, on the one selection of all cells. Other fields just trade allocations.
    pub swaps: Vec<([FieldId; 2], Step)>,
    pub residents: Residents,
}

impl Plan {
    pub fn storage(&self, field: FieldId) -> &Storage {
        &self.storages[self.fields[field.0].storage.0]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldPlan {
    pub storage: StorageId,
    /// Moves this field alone.
    pub pack_kernels: PackKernels,
    /// Present if the field has ghost layers and a rule with a value.
    ///
    /// Every ghost cell derives from at most one cell of the grid: wrap or mirror each coordinate,
    /// again and again if need be, until it is inside or meets a `constant` side. Once that cell
    /// has been copied into the ghost cell, this region kernel finishes a ghost cell that met an
    /// odd mirror, and must run on it exactly once. For one that met a `constant` side
    /// nothing need be copied, and the kernel writes the same value every time. Fields with the
    /// same kernel have the same such values.
    pub boundary: Option<KernelId>,
}

/// The region kernels for a list of fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PackKernels {
    pub fields: Vec<FieldId>,
    pub pack: KernelId,
    pub unpack: KernelId,
    pub copy: KernelId,
}

/// Refresh the ghost cells that all launches need, run the launches in order, and commit the
/// double-buffered fields. Other fields change in place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    pub launches: Vec<Launch>,
    pub double_buffered: Vec<DoubleBuffered>,
    /// Covers the fields in the launches' needs, if there are any.
    pub pack_kernels: Option<PackKernels>,
    /// For the CPU: how the step can run where its back buffers do not fit in memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slabs: Option<Slabs>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub samples: Option<Box<Samples>>,
}

/// For the CPU: how a step that reads a few cells of another grid, as receivers do, lets that grid's
/// steps go on in tiles. The tiles put those cells aside in passing, and the step runs afterwards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    /// That of the fields which it samples.
    pub space: Space,
    /// Those fields, each with the list kernel that moves its elements.
    pub fields: Vec<(FieldId, KernelId)>,
    /// Of its places, and of whether its checks pass.
    pub sources: Sources,
    /// A view of the indices that it reads without a window, and the field of each.
    pub indices: Option<(Launch, Vec<FieldId>)>,
}

impl Step {
    /// Whether it does the work of a reduction too, as a candidate's may.
    pub fn reduces(&self) -> bool {
        self.launches.iter().any(|it| it.operands.contains(&Operand::Output))
    }

    /// The fields that it changes, some more than once.
    pub fn targets(&self) -> impl Iterator<Item = FieldId> {
        let written = self.launches.iter().flat_map(|launch| &launch.writes).map(|it| it.0);
        written.chain(self.double_buffered.iter().flat_map(|it| &it.rotated).copied())
    }
}

/// The step works slab by slab. A slab's new values wait at the start of the back buffer until the
/// next slab has read the old ones. The rest of that buffer is never touched, and takes no memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slabs {
    pub axis: usize,
    pub thickness: i64,
}

/// A field whose new values go to a second allocation, `Operand::Next`.
///
/// For each component, every cell outside the box of the first launch that writes it is carried
/// over from the current allocation before the launches; then the two trade places. Unless it
/// [`flips`](Self::flips), it is carried within the launches' bounding box only, which is then copied
/// back. A manual field's ghost cells are cells like the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DoubleBuffered {
    pub field: FieldId,
    /// `p = old(u); q = old(p)` rotates `[p, q]`: each takes the allocation of the one before,
    /// and the last one's is freed. They share a storage, and no launch writes them.
    pub rotated: Vec<FieldId>,
    /// Whether `Next` is the last rotated buffer's allocation, and not a back buffer.
    pub reuses_oldest: bool,
}

impl DoubleBuffered {
    /// Whether the two allocations trade places, as they do unless copying back moves fewer cells.
    /// `written` gives the global boxes of the launches that write a component, in their order.
    pub fn flips(&self, program: &Program, written: impl Fn(usize) -> Vec<CellBox>) -> bool {
        let field = &program.fields[self.field.0];
        let (all, components) = (field.space.whole(&program.grids), field.component_count());
        let copied = (0..components).map(|it| 2 * CellBox::hull(written(it)).cells());
        !self.rotated.is_empty() || all.cells() * components as i64 <= copied.sum()
    }
}

/// A reduction or a view.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Query {
    pub launch: Launch,
    pub pack_kernels: Option<PackKernels>,
    pub along: Option<Along>,
    /// For a reduction into a resident slot.
    pub merge: Option<Merge>,
}

/// How a reduction along axes cuts up its terms. Along those axes, its kernel's box counts slices.
/// It writes a partial for each slice of each result, as a view writes values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Along {
    /// The cells of a slice along each reduced axis, and else 0.
    pub slices: Point,
    /// If one slice holds all terms, the kernel writes the results themselves, in this type.
    pub result: Option<Type>,
}

/// A cell kernel on this rank's part of a selection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub kernel: KernelId,
    /// The same kernel tuned for boxes that stay in the caches, if that differs.
    pub cached: Option<KernelId>,
    /// For the CPU, if this is a step's only launch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_place: Option<InPlace>,
    pub space: Space,
    /// An index into the statement's selections; `None` for all cells. A query has `Some(0)`.
    pub selection: Option<usize>,
    /// `with ghosts`: the box grows by this much on every side.
    pub margin: i64,
    pub sweep: Option<Sweep>,
    pub operands: Vec<Operand>,
    /// Positions among the operands, each with the component that the kernel takes for that field's
    /// first, and so gets the address of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub first_components: Vec<(usize, usize)>,
    pub needs: Vec<Need>,
    /// How far the launch reads fields with needs, toward the low and the high side.
    pub reach: [Point; 2],
    /// Fields and components.
    pub writes: Vec<(FieldId, usize)>,
    /// What the kernel checks, if it has a `Status` operand.
    pub checks: Vec<CellCheck>,
    /// Checks that have passed hold for as long as these stay the same.
    pub checked: Option<Sources>,
    pub accesses: Vec<Access>,
    /// The ghost cells that it reads at places, from whichever box. They come before the launches.
    pub placed_needs: Vec<Need>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sweep {
    pub axis: usize,
    pub backward: bool,
}

impl Launch {
    pub fn windows(&self) -> impl Iterator<Item = WindowId> {
        self.operands.iter().filter_map(|operand| match *operand {
            Operand::Window(window) => Some(window),
            _ => None,
        })
    }
}

/// A way to run a launch without second allocations, if it reads each component of the double-buffered
/// fields at one offset, and another component at the opposite one, as lattice Boltzmann does.
///
/// This is the AA pattern. A cell has the places that it reads to itself. The first kernel writes
/// each result where it read the partner, which leaves the field in its *odd phase*: every cell of a
/// component, ghost cells too, lies the same distance from its place. The second finds its inputs
/// among the cell's own places, and writes its results there. Both take one address for `Current`
/// and `Next`, and run on the whole block, even if the step leaves out a rim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InPlace {
    pub kernels: [KernelId; 2],
    /// For each component of each double-buffered field. Rows are consecutive in memory.
    pub fields: Vec<(FieldId, Vec<OddPhaseOffset>)>,
    pub keeping: Option<Keeping>,
    pub companions: Vec<Companion>,
}

/// A step that may run between two calls of one that streams in place, as one for an inflow does.
/// It has no back buffer, moves no wall, and reads no ghost cell of a field that streams.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Companion {
    pub step: StepId,
    /// For each launch, the one that finds the fields in their odd phase.
    pub kernels: Vec<KernelId>,
}

/// For half-way bounce-back, where a cell beside a wall reads one of its own values, whose place
/// belongs to a neighbour. The kernels of [`InPlace`] leave a copy for it in a back buffer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Keeping {
    /// Make the copies for the first call, and after a companion: in the even phase, and in the odd.
    pub kernels: [KernelId; 2],
    /// All four kernels take a back buffer for each, after the launch's fields and scalars.
    pub fields: Vec<FieldId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OddPhaseOffset {
    pub partner: usize,
    /// In elements. The partner's is the opposite.
    pub distance: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operand {
    /// The address of a field's allocation.
    Current(FieldId),
    Next(FieldId),
    /// The address of the array's first element.
    Array(Array),
    /// The same as `Current`, for reads at a place. Nothing writes there meanwhile.
    Memory(FieldId),
    Window(WindowId),
    Word(Word),
    Scalar(Slot),
    /// The address of a slot that lives on the device.
    Resident(Slot),
    /// For a reduction along axes, whose box counts slices there: the local `lo` or `hi` of its cells.
    Bound(usize, usize),
    /// The address of a word that is 0 until a check fails; see [`CellCheck::decode`].
    Status,
    /// The address of a reduction's partials, or of a view's dense data.
    Output,
    /// For a view: a cell's values begin at element `OutputStart + sum of local * OutputStride`.
    OutputStart,
    OutputStride(usize),
    /// For the CPU: the address of a list like [`crate::NOTHING_UPCOMING`]. It comes last, as only
    /// the `cached` kernel takes it.
    Upcoming,
}
