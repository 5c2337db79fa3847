//! How kernels are called.
//!
//! Every argument is one 64-bit word: an address, an integer, or `Scalar::bits`. A GPU kernel takes
//! them as `.u64` parameters, a host kernel as an array.

use serde::{Deserialize, Serialize};

use crate::{CellBox, KernelId, MAX_AXES, Plan, Point, Result};

/// Goes up with every change to the plan or to how kernels are called, so that built programs recompile.
pub const CALLING_CONVENTION: u32 = 12;

pub type HostKernel = unsafe extern "C" fn(arguments: *const u64);

/// A list of memory that a thread will soon need, for its kernels to prefetch as they work.
///
/// The first word is the position of the stretch that is due. Each stretch has a start and an end
/// address. A kernel moves the start and the position on, until it meets an empty stretch.
pub static NOTHING_UPCOMING: [u64; 3] = [1, 0, 0];

/// Where the runtime gets a plan and its code: the compiler, or a built directory. Host code stays valid for as
/// long as this lives.
pub trait KernelSource: Send + Sync {
    fn plan(&self) -> &Plan;
    /// A module with at least these kernels, for a GPU of this compute capability (90 for 9.0).
    fn ptx(&self, kernels: &[KernelId], capability: u32) -> Result<String>;
    fn host(&self, kernels: &[KernelId]) -> Result<Vec<HostKernel>>;
    /// Gives back what only compiling needs. It can still compile afterwards.
    fn release_memory(&self) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    /// The PTX entry.
    pub name: String,
    /// The GPU's block size. Grids and blocks are one-dimensional.
    pub threads: u32,
    /// The dynamic shared memory that each block of a GPU launch gets.
    pub shared_bytes: u32,
    /// Whether it is for the host, and needs up to [`MOST_SCRATCH_BYTES`].
    pub has_scratch: bool,
    /// Whether the run is expected to need it, so that it is best compiled beforehand.
    pub expected: bool,
    pub shape: KernelShape,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum KernelShape {
    Cells(Tiling),
    /// Works through a table of [`Region`]s. Its arguments are the table's address, the address of the
    /// linear memory (0 if it has none), and then those of its fields. A GPU launch has one block
    /// for each region; a host call does the first region of the table only.
    Regions,
    /// One block of a GPU, for an [`Update`](crate::Update) or a [`Merge`](crate::Merge).
    Block,
    /// One block of a GPU that carries out several small launches of these kernels, one after another.
    Bundle(Vec<Bundled>),
}

/// A kernel whose launches may be part of a bundle's.
///
/// A bundle takes [`BUNDLE_WORDS`] arguments: for each launch a [header](Self::header) and its own
/// arguments, and then zeroes, at least one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Bundled {
    pub kernel: KernelId,
    /// How many of the bundle's threads stand in for one of the kernel's blocks: a power of two.
    pub team: u32,
}

pub const BUNDLE_WORDS: usize = 256;
pub const BUNDLE_THREADS: u32 = 512;

impl Bundled {
    /// Each part of a header has so many bits.
    pub const BITS: u32 = 16;

    /// From the low bits up: the position in the bundle's list plus 1, the team, and the blocks.
    /// `None` if each team would get more than two blocks, which other multiprocessors do sooner.
    pub fn header(self, position: usize, blocks: u32) -> Option<u64> {
        let parts = [position as u64 + 1, self.team.into(), blocks.into()];
        (blocks <= 2 * BUNDLE_THREADS / self.team)
            .then(|| parts.into_iter().rfold(0, |word, part| word << Self::BITS | part))
    }
}

/// A kernel over a box of cells. For each of the grid's `axes` in turn it takes three arguments: the
/// box's `lo` and `hi` in local coordinates, and the block's first global coordinate. The launch's
/// operands follow.
///
/// On the GPU a launch has [`Tiling::blocks`] blocks. On the host a call takes any box of at most
/// [`MAX_HOST_CELLS`] cells (more for what is no reduction); tiles are what fits the caches, and
/// threads may cut them further, along any axis but `serial`, preferably the first of `order`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tiling {
    pub axes: usize,
    /// Tiles begin at multiples of this size, in local coordinates. 1 beyond the grid's axes.
    pub tile: Point,
    /// The axes of the space, from the outermost loop to the innermost.
    pub order: Vec<usize>,
    /// A sweep's axis. A box always spans it whole, and its tile is the extent.
    pub serial: Option<usize>,
    /// How many rows a host call computes together. It is fastest on multiples of that.
    pub together: i64,
    /// The layout's tile. A host call is fastest on boxes that do not cut one.
    pub grain: Point,
    /// A reduction writes its `Partials` for each GPU block or host call.
    pub reduces: bool,
}

/// What a host kernel with stages may take of the stack of whichever thread calls it.
pub const MOST_SCRATCH_BYTES: i64 = 3 << 20;
pub const MAX_HOST_CELLS: i64 = 1 << 21;

impl Tiling {
    /// How many tiles a box that is not empty touches along an axis.
    pub fn tiles_along(&self, cells: &CellBox, axis: usize) -> i64 {
        let tile = |cell: i64| cell.div_euclid(self.tile[axis]);
        tile(cells.hi[axis] - 1) - tile(cells.lo[axis]) + 1
    }

    /// The GPU blocks to launch. Those of a reduction take several tiles each, but few enough that
    /// a thread's digit sums stay exact.
    pub fn blocks(&self, cells: &CellBox) -> i64 {
        let tiles: i64 = (0..MAX_AXES).map(|axis| self.tiles_along(cells, axis)).product();
        if self.reduces { tiles.min(2048).max(tiles / 512 + 1) } else { tiles }
    }
}

/// One entry of a region kernel's table: a box of one component of one of its fields. For each
/// `i` in `0..extent` there is the field's cell `start + step * i`, in local coordinates, and:
///
/// | kernel | does | `other` is |
/// | --- | --- | --- |
/// | pack | `linear[offset + other · i] = cell` | strides in bytes |
/// | unpack | `cell = combine(cell, linear[offset + other · i])` | strides in bytes |
/// | copy | `to[other + i] = cell`; each field has two arguments, `from` and `to` | a local start |
/// | boundary | applies the rules to the ghost `cell` | the block's first global cell |
///
/// The list kernels have two fields, `from` and `to`, which are flat arrays, and their linear memory
/// is a list of `i64` indices. For `i` in `0..extent[0]` and within that `j` in `0..extent[1]`:
///
/// | kernel | does | with |
/// | --- | --- | --- |
/// | move | `to[list[2k + 1] + j] = from[list[2k] + j]` | `k = offset + i` |
/// | scatter | `to[list[k]] = operator(to[list[k]], from[k])`, in order | `k = offset + i + j * extent[0]` |
///
/// A GPU scatters with an `extent[0]` of 1, and equal indices must be neighbours in one region.
///
/// No two regions of a launch write the same cell, and none reads what another writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Region {
    /// The position among the kernel's fields.
    pub field: i64,
    pub component: i64,
    /// In bytes, a multiple of the element's size.
    pub offset: i64,
    /// From 1 up, with a product below 2^31; 1 on axes that the field lacks.
    pub extent: Point,
    pub start: Point,
    /// 1, or -1 for a mirror, or 0 for a repeated edge.
    pub step: Point,
    pub other: Point,
}
