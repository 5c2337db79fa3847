//! The model behind skewed tiles: how many turns a chain has, and how large its tiles are.
//!
//! A tile is a thin slab of long rows that fits a core's own cache. The band that its skew sweeps
//! over should fit the shared cache, which limits the turns.

use itertools::Itertools;
use stencilc_plan::{CellBox, Operand, Plan, Point, Space, Step, Tiling};

use crate::device::skew::{Capacity, TileShape};
use crate::tune::PLAIN;

/// Cuts across rows keep whole vectors and cache lines together.
const LINE: i64 = 16;
/// How many times its own cache a thread may expect of the shared one.
const SHARED_CACHE: i64 = 16;
/// A tile has at least this many rows across, before rows are cut.
const FEWEST_ROWS: i64 = 8;
/// More arrays than this, walked side by side, come no faster from the shared cache than from memory.
const MOST_STREAMS: usize = 16;
const MOST_TURNS: i64 = 40;
const IN_PLACE: &str = "inplace";

pub(super) struct Blocking {
    /// This rank's, in global coordinates.
    pub block: CellBox,
    pub order: Vec<usize>,
    pub shape: TileShape,
    /// The innermost axis, if neither tiles nor ranks cut it. Tiles fill its ghost cells themselves.
    pub whole: Option<usize>,
    pub in_place: bool,
    grain: Point,
}

impl Blocking {
    pub fn round_skew(&self, axis: usize, skew: i64) -> i64 {
        round_up(skew, self.grain[axis])
    }
}

fn round_up(cells: i64, unit: i64) -> i64 {
    (cells + unit - 1) / unit * unit
}

pub(super) struct Candidate {
    pub name: String,
    pub turns: usize,
    /// Empty if each step makes a pass of its own.
    shape: TileShape,
}

/// What matters of a step.
pub(super) struct Model {
    space: Space,
    order: Vec<usize>,
    /// The rows that its kernel computes together.
    together: i64,
    /// Tiles and skews are multiples of this.
    grain: Point,
    /// The layout's tiles.
    bricks: Point,
    /// The largest block.
    block: CellBox,
    /// Over all the allocations that it touches.
    pub cell_bytes: i64,
    /// The components of those allocations.
    streams: usize,
    reach: Point,
    capacity: Capacity,
    pub in_place: bool,
}

impl Model {
    /// `tiling` is that of the step's first kernel.
    pub fn new(
        plan: &Plan,
        step: &Step,
        tiling: &Tiling,
        capacity: Capacity,
        in_place: bool,
    ) -> Self {
        let space = step.launches[0].space;
        let operands = step.launches.iter().flat_map(|launch| &launch.operands).unique();
        let fields = operands.filter_map(|operand| match operand {
            Operand::Next(_) if in_place => None,
            Operand::Current(field) | Operand::Next(field) => Some(&plan.program.fields[field.0]),
            _ => None,
        });
        let fields = fields.filter(|field| field.space == space).collect_vec();
        let bytes = fields.iter().map(|field| field.element.bytes() * field.component_count());
        let mut grain = [1; _];
        if let Some(&axis) = tiling.order.last() {
            grain[axis] = round_up(LINE, tiling.grain[axis]);
        }
        let sides = || step.launches.iter().flat_map(|launch| launch.reach);
        Self {
            space,
            order: tiling.order.clone(),
            together: tiling.together,
            grain,
            bricks: tiling.grain,
            block: space.block(&plan.program.grids, 0),
            cell_bytes: bytes.sum::<usize>().max(1) as i64,
            streams: fields.iter().map(|field| field.component_count()).sum(),
            reach: std::array::from_fn(|axis| sides().map(|side| side[axis]).max().unwrap_or(0)),
            capacity,
            in_place,
        }
    }

    pub fn outgrows_caches(&self) -> bool {
        let Capacity { threads, cache } = self.capacity;
        self.block.cells().saturating_mul(self.cell_bytes) > 4 * cache * threads
    }

    /// Chains are best a multiple of this many turns long.
    pub fn period(&self) -> usize {
        if self.in_place { 2 } else { 1 }
    }

    /// The most promising first.
    pub fn candidates(&self) -> Vec<Candidate> {
        let (cache, thin) = (self.capacity.cache, self.together);
        let variants =
            [(cache, thin, 1), (cache / 2, thin, 1), (cache, thin, 2), (cache, 2 * thin, 1)];
        let family = if self.in_place { IN_PLACE } else { "skew" };
        let skewed = variants.into_iter().map(|(bytes, thickness, divisor)| {
            let shape = self.shape(bytes, thickness);
            let turns = (self.turns(&shape) / divisor).max(2) as usize;
            let turns = turns.next_multiple_of(self.period());
            let name = format!("{family}{turns}-{}", shape.iter().map(|cut| cut.1).join("x"));
            Candidate { name, turns, shape }
        });
        let mut all =
            skewed.filter(|c| !c.shape.is_empty()).unique_by(|c| c.name.clone()).collect_vec();
        let keeps_threads_busy = all.first().is_some_and(|best| {
            let strips =
                best.shape.iter().skip(1).map(|&(axis, size)| self.block.extent(axis) / size);
            strips.product::<i64>() >= self.capacity.threads
        });
        let name = if self.in_place { format!("{IN_PLACE}-untiled") } else { PLAIN.into() };
        let plain = Candidate { name, turns: 2, shape: Vec::new() };
        if keeps_threads_busy && (self.in_place || self.streams <= MOST_STREAMS) {
            all.push(plain);
            return all;
        }
        // A trial that is likely to be lost should be short.
        [plain].into_iter().chain(all.into_iter().min_by_key(|c| c.turns)).collect()
    }

    fn shape(&self, bytes: i64, thickness: i64) -> TileShape {
        let (mut room, mut shape) = ((bytes / self.cell_bytes / thickness).max(1), Vec::new());
        for (depth, &axis) in self.order.iter().enumerate().rev() {
            let extent = self.block.extent(axis);
            let share = extent / (2 * self.capacity.threads);
            let size = match depth {
                2.. if depth + 1 == self.order.len() && extent * FEWEST_ROWS <= room => extent,
                _ if depth + 1 == self.order.len() => {
                    (room / FEWEST_ROWS).min(share).max(LINE) / LINE * LINE
                }
                0 => thickness,
                // The side of a strip costs more where it cuts bricks, so it takes whole ones if they are small.
                _ if (2..=room / 4).contains(&self.bricks[axis]) => {
                    round_up(room.min(share).max(1), self.bricks[axis])
                }
                _ => room.min(share).max(self.together) / self.together * self.together,
            };
            let size = round_up(size, self.grain[axis]);
            if size < extent {
                shape.insert(0, (axis, size));
            }
            room = (room / size.min(extent)).max(1);
        }
        shape
    }

    fn turns(&self, shape: &TileShape) -> i64 {
        let skew = |axis: usize| round_up(self.reach[axis], self.grain[axis]);
        // A step that streams in place finds nothing in its own cache, so it leans more on the shared one.
        let room = SHARED_CACHE * self.capacity.cache / if self.in_place { 2 } else { 1 };
        let fits = |&turns: &i64| {
            let band =
                self.order.iter().map(|&axis| match shape.iter().find(|cut| cut.0 == axis) {
                    Some(&(_, size)) => size + turns * skew(axis),
                    None => self.block.extent(axis),
                });
            let bytes = band.fold(self.cell_bytes, i64::saturating_mul);
            // The rims beside changing ghost cells are as wide as the skew, and gain nothing.
            let is_narrow =
                |&(axis, _): &(usize, i64)| turns * skew(axis) * 4 <= self.block.extent(axis);
            bytes <= room && shape.iter().all(is_narrow)
        };
        (2..=MOST_TURNS).take_while(fits).last().unwrap_or(2)
    }

    pub fn blocking(&self, plan: &Plan, candidate: &Candidate, rank: usize) -> Option<Blocking> {
        let grids = &plan.program.grids;
        let is_whole = |&axis: &usize| {
            grids[self.space.grid.0].axes[axis].blocks == 1
                && candidate.shape.iter().all(|cut| cut.0 != axis)
        };
        let is_tiled = !candidate.shape.is_empty();
        (is_tiled || self.in_place).then(|| Blocking {
            in_place: self.in_place,
            block: self.space.block(grids, rank),
            order: self.order.clone(),
            shape: candidate.shape.clone(),
            grain: self.grain,
            whole: self.order.last().copied().filter(|axis| is_tiled && is_whole(axis)),
        })
    }
}
