//! The GPU's plain schedule: the shape of a block, and each thread's cells and march.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use stencilc_plan::{MAX_AXES, Point};

use super::{LARGE_BODY, Scheduler};
use crate::ir::{Instance, Offset, Op, add_offsets, along};
use crate::kernel::{Body, GpuNest, Nest, Parameter, Schedule, Source};
use crate::memory::is_aligned;

const GPU_THREADS: i64 = 256;
/// Enough blocks to fill a large GPU several times over.
const GPU_BLOCKS: i64 = 2048;
const LONGEST_MARCH: i64 = 32;
/// The 32-bit registers that a thread may spend on values kept for later.
const GPU_REGISTERS: usize = 96;

impl Scheduler<'_> {
    pub fn for_gpu(&self) -> Schedule {
        if let Some(staged) = self.staged_for_gpu() {
            return staged;
        }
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
        // A run that juts out of a manual halo ends in the halo of the next row.
        let juts_out = self.body.domain.margin > 0;
        let races = self
            .loads(&instances)
            .any(|(source, at)| rewritten(source) && (juts_out || sweep.is_none() && at != [0; _]));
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
            let reuses = self.body.reduces() || !carried(self.body, &cells(1), axis).is_empty();
            let longest = if reuses { LONGEST_MARCH } else { 1 };
            share[axis] = match sweep {
                Some(_) => self.body.domain.extents[axis],
                None => (blocks.product::<i64>() / GPU_BLOCKS).clamp(longest.min(4), longest),
            };
        }
        let tile: Point = std::array::from_fn(|axis| threads[axis] * share[axis]);
        let narrow = self.is_narrow(&order, &tile);
        let march = march.filter(|&axis| sweep.is_some() || share[axis] > 1);
        let carry = march.is_some() && can_carry(lanes);
        Schedule { order, lanes, tile, nest: Nest::Gpu(GpuNest { threads, march, carry, narrow }) }
    }

    /// Whether every index fits 32 bits, even in tiles that jut out of the grid.
    pub(super) fn is_narrow(&self, order: &[usize], tile: &Point) -> bool {
        let small = |count: i64| count < i64::from(i32::MAX) / 2;
        let padded = order.iter().map(|&axis| self.extents[axis] + 2 * tile[axis]);
        self.fields().all(|field| small(field.len))
            && self.body.domain.extents.iter().all(|&extent| small(extent))
            && padded.into_iter().try_fold(1, i64::checked_mul).is_some_and(small)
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
}

/// The values that a thread, computing `cells` and then marching on along `axis`, has from its
/// previous iteration: there each was the same node one cell further on.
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
