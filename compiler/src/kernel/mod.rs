//! Kernels as data: what the lowering hands to the emitter. Equal values give equal code.

pub mod body;
pub mod boundary;
mod checks;
pub mod components;
mod index;
pub mod interior;
pub mod joint;
pub mod links;
mod narrow;
pub mod siblings;
pub mod stream;

use std::collections::BTreeMap;

use stencilc_plan::{
    Along, BUNDLE_WORDS, Binary, Bundled, Combine, Point, Reducer, StorageId, Type,
};

use self::links::Walls;
use self::stream::StreamNest;
use crate::ir::{Graph, Instance, NodeId, Offset, Sweep};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::large_enum_variant, reason = "most kernels are of the large one")]
pub enum KernelBody {
    Cells(Body, Schedule),
    Pack(Vec<StorageId>),
    Unpack(Vec<(StorageId, Combine)>),
    Copy(Vec<StorageId>),
    /// Its parameters are the field, at the region's component, and that component's number.
    Boundary(Body),
    Move(Type),
    /// Values of one type are applied to elements of another.
    Scatter {
        element: Type,
        values: Type,
        operator: Option<Binary>,
    },
    /// See `stencilc_plan::Update`. Its effects are the values to set.
    Scalars(Body),
    /// With how many partials each block writes.
    Merge(Reducer, usize),
    Bundle(Vec<Bundled>),
}

impl KernelBody {
    /// For each of the kernel's arguments, whether it is an address.
    pub fn address_arguments(&self) -> Vec<bool> {
        let fields = match self {
            Self::Cells(body, _) => return body.address_arguments().collect(),
            Self::Scalars(body) => {
                return body.address_arguments().chain(body.effects.iter().map(|_| true)).collect();
            }
            Self::Merge(..) => return vec![true, false, true],
            Self::Bundle(_) => return vec![false; BUNDLE_WORDS],
            Self::Pack(fields) => fields.len(),
            Self::Unpack(fields) => fields.len(),
            Self::Copy(fields) => 2 * fields.len(),
            Self::Boundary(_) => 1,
            Self::Move(_) | Self::Scatter { .. } => 2,
        };
        vec![true; 2 + fields]
    }
}

/// What a kernel does for one cell. Integer nodes, coordinates too, may be narrowed to `I32`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Body {
    pub graph: Graph<Source>,
    pub parameters: Vec<Parameter>,
    pub effects: Vec<Effect>,
    pub domain: Domain,
    /// Groups of nodes that are best computed together; see [`siblings`]. All their other users come after them.
    pub siblings: Vec<Vec<NodeId>>,
    /// The scalars among the parameters that come as addresses.
    pub resident: Vec<usize>,
    /// Those that are a window's strides, with their values for its usual form.
    pub usual_strides: Vec<(usize, i64)>,
    /// Parameters whose components lie so many elements from their places.
    pub odd_phase: Vec<(usize, Vec<i64>)>,
    pub walls: Walls,
}

/// The numbers are positions in `Body::parameters`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// A scalar, or the array of an `Element` or a `Load`.
    Parameter(usize),
    /// As the subject of an `Element`, the cell at that coordinate of the sweep's axis.
    Cell { field: usize, component: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Parameter {
    Field { storage: StorageId, read: bool, written: bool },
    Array,
    Scalar(Type),
    Bound(usize, usize),
    Status,
    Output,
    OutputStart,
    OutputStride(usize),
    Upcoming,
}

impl Parameter {
    fn is_address(&self) -> bool {
        matches!(
            self,
            Self::Field { .. } | Self::Array | Self::Status | Self::Output | Self::Upcoming
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    Store {
        field: usize,
        component: usize,
        value: NodeId,
    },
    /// Raises the status word to `code` if `failed`.
    Check {
        failed: NodeId,
        code: NodeId,
    },
    Reduce(Reducer, NodeId),
    /// One of a view's values, in their order.
    Output(NodeId),
}

impl Effect {
    pub fn map(self, mut new: impl FnMut(NodeId) -> NodeId) -> Self {
        match self {
            Self::Store { field, component, value } => {
                Self::Store { field, component, value: new(value) }
            }
            Self::Check { failed, code } => Self::Check { failed: new(failed), code: new(code) },
            Self::Reduce(reducer, term) => Self::Reduce(reducer, new(term)),
            Self::Output(value) => Self::Output(new(value)),
        }
    }

    pub fn nodes(self) -> impl Iterator<Item = NodeId> {
        let (first, second) = match self {
            Self::Store { value, .. } | Self::Reduce(_, value) | Self::Output(value) => {
                (value, None)
            }
            Self::Check { failed, code } => (failed, Some(code)),
        };
        [first].into_iter().chain(second)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Domain {
    /// The grid's.
    pub extents: Vec<i64>,
    /// The axes on which coordinates wrap.
    pub periodic: Vec<bool>,
    /// The axes that ranks divide. Along the others, a block begins at 0.
    pub divided: Vec<bool>,
    /// The axes of the space.
    pub axes: Vec<usize>,
    /// How far outside the grid the cell itself may lie.
    pub margin: i64,
    pub sweep: Option<Sweep>,
}

impl Body {
    /// The position of the first parameter among the kernel's arguments.
    pub fn first_parameter(&self) -> usize {
        3 * self.domain.extents.len()
    }

    fn address_arguments(&self) -> impl Iterator<Item = bool> {
        let parameters = self.parameters.iter().enumerate();
        let parameters =
            parameters.map(|(position, it)| it.is_address() || self.resident.contains(&position));
        std::iter::repeat_n(false, self.first_parameter()).chain(parameters)
    }

    /// What the effects need for the cells at these offsets.
    pub fn roots(&self, cells: &[Offset]) -> Vec<Instance> {
        let nodes = || self.effects.iter().flat_map(|effect| effect.nodes());
        cells.iter().flat_map(|&at| nodes().map(move |id| self.graph.resolve(id, at))).collect()
    }

    pub fn instances(&self, cells: &[Offset]) -> Vec<Instance> {
        self.graph.instances_until(&self.roots(cells), |_| false)
    }

    /// Roughly, in additions.
    pub fn work(&self, instances: &[Instance]) -> usize {
        instances.iter().map(|it| self.graph.work_of(it.0)).sum()
    }

    /// The address map of a parameter that is a field.
    pub fn storage_of(&self, field: usize) -> StorageId {
        let Parameter::Field { storage, .. } = self.parameters[field] else {
            unreachable!("a cell belongs to a field");
        };
        storage
    }

    pub fn storages(&self) -> impl Iterator<Item = StorageId> {
        self.parameters.iter().filter_map(|parameter| match parameter {
            Parameter::Field { storage, .. } => Some(*storage),
            _ => None,
        })
    }

    pub fn reduced(&self) -> impl Iterator<Item = (Reducer, NodeId)> {
        self.effects.iter().filter_map(|effect| match *effect {
            Effect::Reduce(reducer, term) => Some((reducer, term)),
            _ => None,
        })
    }

    pub fn reduces(&self) -> bool {
        self.reduced().next().is_some()
    }

    pub fn real_sums(&self) -> usize {
        self.reduced().filter(|it| it.0 == Reducer::RealSum).count()
    }
}

/// The loops around a body. No schedule changes a result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Schedule {
    /// The axes of the space, from the outermost loop to the innermost.
    pub order: Vec<usize>,
    /// How many cells along the innermost axis are computed at once: a power of two.
    pub lanes: u32,
    pub tile: Point,
    pub nest: Nest,
}

impl Schedule {
    pub fn with_taped(mut self, parameters: &[usize]) -> Self {
        if let Nest::Host(nest) = &mut self.nest {
            nest.taped = parameters.to_vec();
        }
        self
    }

    pub fn has_stages(&self) -> bool {
        !self.stages().is_empty()
    }

    pub fn stages(&self) -> &[ScratchStage] {
        match &self.nest {
            Nest::Host(nest) => &nest.stages,
            Nest::Staged(nest) => &nest.stages,
            _ => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Nest {
    Host(HostNest),
    Gpu(GpuNest),
    Stream(Box<StreamNest>),
    Staged(StagedNest),
    Along(AlongNest),
}

/// On a GPU, a block marches through its tile, and shares out the cells of each plane and stage among
/// its threads. The scratch memory is its shared memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StagedNest {
    pub threads: i64,
    /// The tile along the axes of a plane.
    pub bricks: Vec<(usize, i64)>,
    pub stages: Vec<ScratchStage>,
}

/// The loops of a reduction along axes. A *position* is one slice of one result's terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AlongNest {
    pub along: Along,
    /// On a GPU, how many threads share a position: one, or a warp. A block takes a tile of them.
    pub team: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostNest {
    /// Axes and sizes of the layout's tiles, which are walked one by one, the outermost first.
    pub bricks: Vec<(usize, i64)>,
    /// Outer axes, and how many of their rows are computed together to share their work.
    pub jam: Vec<(usize, i32)>,
    /// Whether those rows begin with an even one.
    pub jams_even_rows: bool,
    pub window: Option<Box<Window>>,
    /// Of the effects' loop.
    pub fission: Fission,
    /// They come before the effects, for each plane of each brick, in this order.
    pub stages: Vec<ScratchStage>,
    /// Whether a whole row of a brick is unrolled, which tells where the layout's tiles meet.
    pub unroll: bool,
    /// Whether whole vectors get a loop of their own, at the price of more code.
    pub peel: bool,
    /// Whether a row's ends are whole vectors too, which compute some cells twice and need no mask.
    pub has_whole_ends: bool,
    /// The host's array at whose cache lines the vectors begin, wherever it lies.
    pub anchor: Option<usize>,
    /// Whether fields that are only written bypass the caches.
    pub streaming: bool,
    /// The parameters whose cells go to a gradient's tape or come from there. The caches are no place for those.
    pub taped: Vec<usize>,
    /// How many bytes ahead the rows that are new to the cache are asked for.
    pub prefetch: Option<i64>,
    /// How many bytes of `Parameter::Upcoming` each vector asks for, or each unrolled row.
    pub upcoming: Option<i64>,
    pub subnormals: Option<Subnormals>,
    /// The reads of fields whose neighbours along a row are shuffled out of whole cache lines.
    pub realigned: Vec<NodeId>,
    /// The quotients, roots and sums that come from the multipliers, while the divider and the adders work on the others.
    pub multiplied: Vec<NodeId>,
}

/// A second way through a wave's stencil, for the vectors ahead of its front.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subnormals {
    /// The reads that tell whether a vector is one of those: a cell, and then its furthest neighbours.
    pub probes: Vec<Instance>,
    /// By node.
    pub sizes: Vec<Size>,
}

/// How likely a value is to be subnormal there. A wrong guess costs only time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Size {
    Ordinary,
    Unknown,
    Wave,
}

/// Intermediate results that are read at several offsets, and so are computed once into a scratch memory.
/// That holds a ring of planes along the outermost axis, each as large as a brick and its surroundings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ScratchStage {
    pub nodes: Vec<NodeId>,
    /// The least and the greatest offset from a cell of the box at which they are needed.
    pub reach: [Offset; 2],
    /// The least offset at which each is needed by the last cell of a box. What lies before that is overwritten.
    pub oldest: BTreeMap<NodeId, Offset>,
    pub fission: Fission,
}

/// On the CPU, the loops that run along a row before its last one. Each is given by what it leaves to the later ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fission(pub Vec<Vec<Instance>>);

impl Fission {
    /// The loops take turns on stretches of so many.
    pub const VECTORS: i64 = 8;
    /// Or of so many, where they have few buffers: in stages, and for reads between cells.
    pub const LONG_VECTORS: i64 = 32;
}

impl ScratchStage {
    /// Along how many axes stages march on a CPU, and on a GPU, whose threads share out a plane.
    pub fn marches(order: &[usize], on_gpu: bool) -> usize {
        (order.len() - 1).min(if on_gpu { 1 } else { 2 })
    }

    /// The cells before and after a brick along an axis, which has so many lanes.
    pub fn margins(&self, axis: usize, lanes: u32) -> [i64; 2] {
        let whole = |cells: i32| -(-i64::from(cells)).div_euclid(lanes.into()) * i64::from(lanes);
        [whole(-self.reach[0][axis]), whole(self.reach[1][axis])]
    }

    /// The cells that a brick needs along each axis of the loops.
    pub fn shape(&self, order: &[usize], bricks: &[(usize, i64)], lanes: u32) -> Vec<i64> {
        let needed = |&axis: &usize| {
            let [before, after] =
                self.margins(axis, if order.last() == Some(&axis) { lanes } else { 1 });
            before + brick_size(bricks, axis).unwrap_or(1) + after
        };
        order.iter().map(needed).collect()
    }

    /// How many turns of the march a value is kept for, in a ring. On a CPU a turn is a row, so a
    /// new one takes the place of the row that was read last, which is still in the core's own cache.
    pub fn ring(&self, id: NodeId, marched: &[usize], shape: &[i64]) -> i64 {
        let age = |axis: usize| i64::from(self.reach[1][axis] - self.oldest[&id][axis]);
        1 + marched.iter().zip(shape).fold(0, |turns, (&axis, cells)| turns * cells + age(axis))
    }

    /// Of one value's ring.
    pub fn ring_bytes(&self, body: &Body, id: NodeId, marched: &[usize], shape: &[i64]) -> i64 {
        let turn: i64 = shape[marched.len()..].iter().product();
        self.ring(id, marched, shape) * turn * body.graph[id].ty.bytes() as i64
    }

    /// Of all its rings.
    pub fn bytes(&self, body: &Body, marched: &[usize], shape: &[i64]) -> i64 {
        self.nodes.iter().map(|&id| self.ring_bytes(body, id, marched, shape)).sum()
    }
}

/// The cells of a brick along an axis, if `bricks` cut it.
pub fn brick_size(bricks: &[(usize, i64)], axis: usize) -> Option<i64> {
    bricks.iter().find(|brick| brick.0 == axis).map(|brick| brick.1)
}

/// Intermediate results that one row leaves to the next, each in a buffer of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// From one row, or group of rows, to the next.
    pub step: Offset,
    /// A row finds these, and leaves those that are a step further.
    pub carried: Vec<Instance>,
    /// The size of a buffer and of the bricks along a row: a power of two.
    pub cells: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GpuNest {
    /// A block's threads along each axis: powers of two.
    pub threads: Point,
    /// The axis along which a thread loops over its share of the tile.
    pub march: Option<usize>,
    /// Whether values stay in registers from one iteration of that loop to the next.
    pub carry: bool,
    /// Whether every index provably fits 32 bits.
    pub narrow: bool,
}
