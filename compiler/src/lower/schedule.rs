//! Chooses the loops around a body, from its reads and the target's registers and caches.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use stencilc_plan::{MAX_AXES, MAX_HOST_CELLS, Point, Storage};

use super::kernel::{Body, Effect, GpuNest, HostNest, Nest, Parameter, Schedule, Source};
use super::storage::{is_aligned, is_contiguous};
use crate::emit::Host;
use crate::ir::{Instance, Offset, Op, add_offsets, along};

const GPU_THREADS: i64 = 256;
/// Enough blocks to fill a large GPU several times over.
const GPU_BLOCKS: i64 = 2048;
const LONGEST_MARCH: i64 = 32;
/// The 32-bit registers that a thread may spend on values kept for later.
const GPU_REGISTERS: usize = 96;
/// Larger bodies are not repeated for lanes or rows: compiling would cost more than it gains.
const LARGE_BODY: usize = 1500;

pub struct Scheduler<'a> {
    pub body: &'a Body,
    pub storages: &'a [Storage],
    /// At most how many cells a launch has along each axis.
    pub extents: Point,
    /// Whether the kernel runs in a loop.
    pub repeated: bool,
}

impl Scheduler<'_> {
    pub fn for_host(&self, host: &Host) -> Schedule {
        let order = self.order();
        let instances = self.body.instances(&[[0; _]]);
        let cells: i64 = order.iter().map(|&axis| self.extents[axis]).product();
        let bytes_per_cell: i64 =
            self.fields().map(|field| (field.element.bytes() * field.components) as i64).sum();

        let lead = self.lead().filter(|lead| lead.axes.iter().any(|map| map.tile > 1));
        let bricks = lead.map_or(Vec::new(), |lead| {
            let outermost_first = order.iter().sorted_by_key(|&&axis| -lead.axes[axis].tile_stride);
            outermost_first.map(|&axis| (axis, lead.axes[axis].tile)).collect()
        });
        let only_written =
            |parameter: &Parameter| matches!(parameter, Parameter::Field { read: false, .. });
        let streaming = cells * bytes_per_cell > 2 * host.shared_cache
            && self.body.parameters.iter().any(only_written)
            && knob("STREAM", 1) == 1;
        // A streaming store pays only if it fills a whole cache line at once.
        let vector_bytes = if streaming { 64 } else { host.vector_bytes };
        let mut lanes = self.lanes(&order, knob("VB", vector_bytes) / self.element_bytes().max(4));
        while let Some((lead, &axis)) = lead.zip(order.last())
            && lead.axes[axis].step() == 1
            && !is_contiguous(lead, axis, lanes)
        {
            lanes /= 2;
        }

        let peel = (self.repeated || cells > 1 << 16 && self.body.reducer().is_some())
            && instances.len() < LARGE_BODY;
        let can_jam =
            peel && bricks.is_empty() && self.body.domain.sweep.is_none() && cells > 1 << 12;
        let jam = order.iter().rev().skip(1).take(2).filter(|_| can_jam).filter_map(|&axis| {
            let pair = self.body.instances(&[[0; _], along(axis, 1)]).len();
            let saves = self.extents[axis] >= 8 && pair * 10 <= instances.len() * 18;
            saves.then_some((pair, axis))
        });
        let mut jam = jam.min_by_key(|&(pair, _)| pair).map(|(_, axis)| (axis, 2));
        if knob("JAM", -1) >= 0 && can_jam {
            jam = Some((knob("JAXIS", 0) as usize, knob("JAM", 0) as i32)).filter(|j| j.1 > 1);
        }
        let tile = self.host_tile(host, &order, &instances, &bricks);
        Schedule { order, lanes, tile, nest: Nest::Host(HostNest { bricks, jam, peel, streaming }) }
    }

    /// Whole rows, and so few of them that the planes which a row reads stay in the cache until
    /// the outermost loop comes back for them.
    fn host_tile(
        &self,
        host: &Host,
        order: &[usize],
        instances: &[Instance],
        bricks: &[(usize, i64)],
    ) -> Point {
        let mut tile: Point = std::array::from_fn(|axis| match order.contains(&axis) {
            true => self.body.domain.extents[axis],
            false => 1,
        });
        let Some((&outermost, inner)) = order.split_first() else { return tile };
        let unit = |axis| bricks.iter().find(|brick| brick.0 == axis).map_or(1, |brick| brick.1);
        let planes =
            self.loads(instances).map(|(source, at)| (source, at[outermost])).unique().count();
        let streams = self.loads(instances).map(|(source, _)| source).unique().count();
        let mut cut = |axes: &[usize], mut room: i64| {
            for (position, &axis) in axes.iter().enumerate().rev() {
                let step = unit(axis) * if position + 1 == axes.len() { 64 } else { 2 };
                if self.body.domain.sweep.is_none_or(|sweep| sweep.axis != axis)
                    && self.extents[axis] > room
                {
                    let pieces = (self.extents[axis] as u64).div_ceil(room.max(1) as u64);
                    let even = self.extents[axis] / pieces as i64;
                    tile[axis] = tile[axis].min((even + step - 1) / step * step);
                }
                room /= tile[axis].min(self.extents[axis]);
            }
        };
        if planes > streams && bricks.is_empty() {
            cut(
                inner,
                knob("CACHE", host.private_cache / 2048) * 1024
                    / (planes as i64 * self.element_bytes()),
            );
        }
        if self.body.reducer().is_some() {
            cut(order, MAX_HOST_CELLS / 4);
        }
        tile
    }

    pub fn for_gpu(&self) -> Schedule {
        let order = self.order();
        let instances = self.body.instances(&[[0; _]]);
        let words = (self.element_bytes() as usize).div_ceil(4);
        let streams = self.loads(&instances).map(|(source, _)| source).unique().count();
        let sweep = self.body.domain.sweep.map(|sweep| sweep.axis);
        let outer = order.iter().rev().skip(1).rev().copied().find(|&axis| self.extents[axis] > 1);
        let march = sweep.or(outer);

        // Wide loads take in cells that other threads may be writing in place.
        let rewritten = |source| {
            let Source::Cell { field, .. } = source else { return false };
            matches!(self.body.parameters[field], Parameter::Field { written: true, .. })
        };
        let races = sweep.is_none()
            && self.loads(&instances).any(|(source, at)| rewritten(source) && at != [0; _]);
        let innermost = order.last().copied().unwrap_or(0);
        let cells = |lanes: u32| (0..lanes as i32).map(|lane| along(innermost, lane)).collect_vec();
        let can_carry = |lanes| {
            let kept = march.map(|axis| carried(self.body, &cells(lanes), axis).len());
            sweep.is_none() && !races && kept.is_some_and(|kept| kept * words <= GPU_REGISTERS)
        };
        let mut lanes = self.lanes(&order, (16 / self.element_bytes()).min(4));
        while lanes > 1
            && (races
                || instances.len() * lanes as usize > LARGE_BODY
                || streams * words * lanes as usize > GPU_REGISTERS / 2
                || can_carry(1) && !can_carry(lanes)
                || self
                    .fields()
                    .any(|f| f.axes[innermost].step() != 0 && !is_aligned(f, innermost, lanes)))
        {
            lanes /= 2;
        }

        let mut share = [1; MAX_AXES];
        share[innermost] = lanes.into();
        let threads = self.gpu_threads(&order, &share);
        if let Some(axis) = march {
            let blocks = order.iter().map(|&a| (self.extents[a] / (threads[a] * share[a])).max(1));
            let reuses =
                self.body.reducer().is_some() || !carried(self.body, &cells(1), axis).is_empty();
            let longest = if reuses { LONGEST_MARCH } else { 1 };
            share[axis] = match sweep {
                Some(_) => self.body.domain.extents[axis],
                None => (blocks.product::<i64>() / GPU_BLOCKS).clamp(longest.min(4), longest),
            };
        }
        let tile: Point = std::array::from_fn(|axis| threads[axis] * share[axis]);
        let small = |count: i64| count < i64::from(i32::MAX) / 2;
        let padded = order.iter().map(|&axis| self.extents[axis] + 2 * tile[axis]);
        let narrow = self.fields().all(|field| small(field.len))
            && self.body.domain.extents.iter().all(|&extent| small(extent))
            && padded.into_iter().try_fold(1, i64::checked_mul).is_some_and(small);
        let march = march.filter(|&axis| sweep.is_some() || share[axis] > 1);
        let carry = march.is_some() && can_carry(lanes);
        Schedule { order, lanes, tile, nest: Nest::Gpu(GpuNest { threads, march, carry, narrow }) }
    }

    /// Fills a block from the innermost axis outward, leaving few threads idle.
    fn gpu_threads(&self, order: &[usize], share: &Point) -> Point {
        let (mut threads, mut left) = ([1; MAX_AXES], GPU_THREADS);
        let parallel =
            |axis: &usize| self.body.domain.sweep.is_none_or(|sweep| sweep.axis != *axis);
        let axes = order.iter().rev().copied().filter(parallel).collect_vec();
        for (position, &axis) in axes.iter().enumerate() {
            let wanted = (self.extents[axis] + share[axis] - 1) / share[axis];
            let mut count = left.min((wanted as u64).next_power_of_two() as i64);
            // A warp per row lets the rows of a block share what they read through the cache.
            if position == 0 && axes.len() > 2 {
                count = count.min(32);
            }
            while count > 16 && (wanted + count - 1) / count * count * 10 > wanted * 11 {
                count /= 2;
            }
            threads[axis] = count;
            left /= count;
        }
        // Shuffles need whole warps.
        if let Some(&axis) = axes.first() {
            threads[axis] *= (32 * left / GPU_THREADS).max(1);
        }
        threads
    }

    fn fields(&self) -> impl Iterator<Item = &Storage> {
        self.body.storages().map(|id| &self.storages[id.0])
    }

    /// The field whose memory order the loops follow: a target, or else one with the most axes.
    fn lead(&self) -> Option<&Storage> {
        let target = self.body.effects.iter().find_map(|effect| match *effect {
            Effect::Store { field, .. } => match self.body.parameters[field] {
                Parameter::Field { storage, .. } => Some(&self.storages[storage.0]),
                _ => None,
            },
            _ => None,
        });
        target
            .or(self.fields().find(|field| field.axis_order().len() == self.body.domain.axes.len()))
    }

    /// Memory order, except that the innermost axis is one with cells to compute side by side.
    fn order(&self) -> Vec<usize> {
        let domain = &self.body.domain;
        let mut order = self.lead().map_or(domain.axes.clone(), Storage::axis_order);
        let wide =
            |&axis: &usize| domain.extents[axis] > 1 && domain.sweep.is_none_or(|s| s.axis != axis);
        if let Some(position) = order.iter().rposition(wide) {
            order[position..].rotate_left(1);
        }
        order
    }

    fn lanes(&self, order: &[usize], most: i64) -> u32 {
        let parallel =
            |&&axis: &&usize| self.body.domain.sweep.is_none_or(|sweep| sweep.axis != axis);
        let cells = order.last().filter(parallel).map_or(1, |&axis| self.extents[axis]);
        (cells.min(most) as u32).next_power_of_two()
    }

    fn element_bytes(&self) -> i64 {
        self.fields().map(|field| field.element.bytes() as i64).max().unwrap_or(8)
    }

    fn loads<'a>(&'a self, instances: &'a [Instance]) -> impl Iterator<Item = (Source, Offset)> {
        instances.iter().filter_map(|&(id, at)| match self.body.graph[id].op {
            Op::Input(source @ Source::Cell { .. }) => Some((source, at)),
            _ => None,
        })
    }
}

fn knob(name: &str, default: i64) -> i64 {
    std::env::var(name).ok().and_then(|v| v.parse().ok()).unwrap_or(default)
}

/// The values that a thread, computing `cells` and then marching on along `axis`, has from its
/// previous turn: there each was the same node one cell further on.
pub fn carried(body: &Body, cells: &[Offset], axis: usize) -> Vec<Instance> {
    let reads_cells = body.graph.uses(|op| matches!(op, Op::Input(Source::Cell { .. })));
    let used: FxHashSet<_> = body.instances(cells).into_iter().collect();
    let ahead = |(id, at): Instance, distance| (id, add_offsets(at, along(axis, distance)));
    let (mut kept, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), body.roots(cells));
    while let Some(instance @ (id, at)) = pending.pop() {
        if !seen.insert(instance) || !reads_cells[id.index()] {
            continue;
        }
        // One cell in between may be kept merely to pass it on, as for `u[x-1] + u[x+1]`.
        if used.contains(&ahead(instance, 1)) || used.contains(&ahead(instance, 2)) {
            kept.push(instance);
            pending.push(ahead(instance, 1));
        } else {
            pending.extend(
                body.graph[id].op.operands().map(|operand| body.graph.resolve(operand, at)),
            );
        }
    }
    kept
}
