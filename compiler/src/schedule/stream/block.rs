//! Fits a block of threads around an iteration: its tile, its length of march, and its modelled cost.

use itertools::{Itertools, iproduct};
use stencilc_plan::{MAX_AXES, Point};

use super::tally::Tally;
use crate::kernel::stream::{Iteration, SharedMemory, Stages, StreamNest};
use crate::kernel::{Nest, Schedule};
use crate::schedule::card::{self, MULTIPROCESSORS, REDUCTION_BYTES, SECTOR, WARP, Work};
use crate::schedule::{PricedSchedule, Scheduler};

/// A march is at least so many times as long as its warm-up, and so many planes.
const WARM_UPS: i64 = 5;
const SHORTEST_MARCH: i64 = 8;
const LONGEST_MARCH: i64 = 1024;
/// The terms that a thread may add up for one tile; see `Tiling::blocks`.
const MOST_TERMS: i64 = 4096;
/// A ring is deep enough to keep so many bytes under way for a multiprocessor, within these depths.
const BYTES_UNDER_WAY: i64 = 32 << 10;
const RING_DEPTHS: [i64; 2] = [2, 4];
/// The assembler counts loads to registers on few scoreboards, so a wait for the oldest also waits
/// for newer ones. However early they begin, they gain about this share of an iteration.
const PREFETCHED_ITERATIONS: f64 = 0.5;
/// The cycles from one instruction of a warp to its next, if nothing else is in the way.
const ISSUE_CYCLES: f64 = 2.0;
/// Up to so many threads, each may have all the registers that an instruction can name.
const UNCAPPED_THREADS: i64 = 256;
const MOST_UNROLLED_ITERATIONS: i32 = 5;
const MOST_UNROLLED_INSTRUCTIONS: f64 = 2400.0;
/// The share of a tile's overlap that the neighbouring blocks have not left in the cache.
const OVERLAP_MISSES: f64 = 0.3;

pub struct Design<'a> {
    pub scheduler: &'a Scheduler<'a>,
    pub stages: &'a Stages,
    pub iteration: &'a Iteration,
    pub tally: &'a Tally,
    pub uses_ring: bool,
}

impl Design<'_> {
    /// The schedule with so many threads along a row and in all, if it fits, and how much it uses
    /// of the sectors that it loads.
    pub fn candidate(&self, row_threads: i64, all_threads: i64) -> Option<(PricedSchedule, f64)> {
        let (flow, patch, scheduler) = (self.iteration.flow, self.iteration.patch, self.scheduler);
        let (lanes, [lo, hi]) = (i64::from(patch.lanes), self.stages.footprint());
        let (mut threads, mut tile) = ([1; MAX_AXES], [1; MAX_AXES]);
        let mut overlap = lo.map(|distance| -distance);

        // Stores fill whole sectors, and the overlap takes whole threads.
        let axis = flow.lane_axis;
        overlap[axis] = round_up(overlap[axis].into(), lanes) as i32;
        let room = row_threads * lanes - i64::from(overlap[axis] + hi[axis]);
        let unit = SECTOR / scheduler.element_bytes();
        (threads[axis], tile[axis]) = (row_threads, self.even_share(axis, room, unit)?);
        let mut name = format!("stream-{}", row_threads * lanes);
        if let Some(axis) = flow.row_axis {
            threads[axis] = all_threads / row_threads;
            let rows = threads[axis] * i64::from(patch.rows);
            tile[axis] = self.even_share(axis, rows - i64::from(hi[axis] - lo[axis]), 1)?;
            name = format!("{name}x{rows}");
        } else if all_threads != row_threads {
            return None;
        }
        if !self.uses_ring
            && card::copies_asynchronously(scheduler.target)
            && self.iteration.copied_bytes() > 0
        {
            name += "-registers";
        }

        let (resident, shared, ring_depth) = self.share_out(all_threads)?;
        tile[flow.march_axis] = self.march(&tile, resident, ring_depth);

        let (order, unroll) = (scheduler.order(), self.unroll());
        let narrow = scheduler.is_narrow(&order, &tile);
        let nest = StreamNest { flow, patch, threads, overlap, unroll, ring_depth, shared, narrow };
        let cost = self.work(&nest, &tile, resident).seconds();
        let [used, fetched] =
            [lanes, unit].map(|run| self.loaded_bytes(&tile.map(|size| size as f64), run));
        let schedule =
            Schedule { order, lanes: lanes as u32, tile, nest: Nest::Stream(nest.into()) };
        let warps = resident * all_threads / WARP;
        Some((PricedSchedule { name, schedule, cost, warps }, used / fetched))
    }

    /// The resident blocks, their shared memory and the depth of their ring. A barrier less
    /// counts first, and then a ring that never runs empty.
    fn share_out(&self, threads: i64) -> Option<(i64, SharedMemory, i32)> {
        // A large block caps its threads' registers, so one that the tally has missed is spilled.
        let margin = if threads > UNCAPPED_THREADS { self.tally.registers / 10 } else { 0 };
        let (target, registers) = (self.scheduler.target, self.tally.registers + margin);
        let reserved = self.scheduler.body.reduced().count() as i64 * REDUCTION_BYTES;
        let (rows, slot) =
            (self.tally.published as i64 * threads, self.iteration.copied_bytes() * threads);
        let depths = if self.uses_ring {
            let wanted =
                parts(BYTES_UNDER_WAY, slot * card::resident_blocks(threads, registers, 0)?);
            1..=wanted.clamp(RING_DEPTHS[0], RING_DEPTHS[1])
        } else {
            0..=0
        };
        let options = iproduct!([false, true], depths).filter_map(|(is_double_buffered, depth)| {
            let shared = SharedMemory {
                rows_bytes: if is_double_buffered { 2 * rows } else { rows },
                ring_bytes: depth * slot,
                is_double_buffered,
                is_dynamic: card::copies_asynchronously(target),
            };
            let bytes = Some(shared.bytes() + reserved)
                .filter(|&bytes| bytes <= card::most_shared_bytes(target))?;
            Some((card::resident_blocks(threads, registers, bytes)?, shared, depth as i32))
        });
        options.max_by_key(|&(resident, shared, depth)| {
            (shared.is_double_buffered, depth > 1, resident, depth)
        })
    }

    /// The cycles that a block needs for an iteration on its own, if its loads do not arrive in time.
    fn exposed_latency(&self, nest: &StreamNest) -> f64 {
        let lead = match (nest.ring_depth, nest.flow.prefetch) {
            (0, 0) => 0.0,
            (0, _) => PREFETCHED_ITERATIONS,
            (depth, _) => f64::from(depth),
        };
        let sharing_a_scheduler = (nest.all_threads() / WARP) as f64 / card::SCHEDULERS as f64;
        let working = self.tally.instructions * sharing_a_scheduler.max(ISSUE_CYCLES);
        (card::LATENCY_CYCLES + (1.0 - lead).max(0.0) * working) / lead.max(1.0)
    }

    /// The size, in whole units, of the fewest equal tiles that cover an axis and fit the room.
    fn even_share(&self, axis: usize, room: i64, unit: i64) -> Option<i64> {
        let (most, extent) = (room / unit * unit, self.scheduler.extents[axis]);
        (most > 0).then(|| round_up(parts(extent, parts(extent, most)), unit))
    }

    fn warm_up(&self) -> i64 {
        (-self.stages.footprint()[0][self.iteration.flow.march_axis]).into()
    }

    /// Long marches waste less on warming up, and on the planes that a ring copies past their end.
    /// Short ones fill the card's last wave of blocks better.
    fn march(&self, cross_section: &Point, resident: i64, ring_depth: i32) -> i64 {
        let (extents, axis) = (self.scheduler.extents, self.iteration.flow.march_axis);
        let others = (0..MAX_AXES).filter(|&other| other != axis);
        let columns = others.map(|a| parts(extents[a], cross_section[a]) as f64).product::<f64>();
        let (extent, patch) = (extents[axis], self.iteration.patch);
        let wasted = self.warm_up() + i64::from(ring_depth);
        let longest = match self.scheduler.body.reduces() {
            true => MOST_TERMS / i64::from(patch.rows * patch.lanes),
            false => LONGEST_MARCH,
        };
        let shortest = (WARM_UPS * wasted).max(SHORTEST_MARCH).min(longest).min(extent);
        let time = |&planes: &i64| {
            let waves =
                columns * parts(extent, planes) as f64 / (resident * MULTIPROCESSORS) as f64;
            // Blocks drift apart, and cards differ, so waves are whole only in part.
            ((planes + wasted) as f64 * (waves.ceil() + waves + 0.5)) as i64
        };
        let lengths =
            (shortest..=longest.min(extent)).map(|most| parts(extent, parts(extent, most)));
        lengths.filter(|&planes| planes >= shortest).dedup().min_by_key(time).unwrap_or(shortest)
    }

    /// The iterations through which the longest-lived value keeps its register.
    fn lifetime(&self) -> i32 {
        let axis = self.iteration.flow.march_axis;
        let age = |&value| Some(self.stages.holding(value)?.base[axis] - value.1[axis]);
        self.iteration.carried.iter().filter_map(age).max().unwrap_or(0) + 1
    }

    fn unroll(&self) -> i32 {
        // Beside the code of an exact sum, the moves that unrolling would save hardly count.
        if self.scheduler.body.real_sums() > 0 {
            return 1;
        }
        let affordable = (MOST_UNROLLED_INSTRUCTIONS / self.tally.instructions) as i32;
        self.lifetime().min(MOST_UNROLLED_ITERATIONS).min(affordable).max(1)
    }

    fn work(&self, nest: &StreamNest, tile: &Point, resident: i64) -> Work {
        let (scheduler, tally, flow) = (self.scheduler, self.tally, nest.flow);
        let filled: [f64; MAX_AXES] = std::array::from_fn(|axis| {
            scheduler.extents[axis] as f64 / parts(scheduler.extents[axis], tile[axis]) as f64
        });
        let iterations_per_cell =
            (round_up(tile[flow.march_axis] + self.warm_up(), nest.unroll.into()) as f64)
                / filled.iter().product::<f64>();
        let threads = nest.all_threads();

        let fetched = self.loaded_bytes(&filled, SECTOR / scheduler.element_bytes());
        let streams = scheduler.loaded(self.stages).unique_by(|(stage, ..)| stage.node);
        let streamed = streams.map(|(_, field, _)| scheduler.storage(field).element.bytes());
        let (streamed, stored) = (streamed.sum::<usize>() as f64, scheduler.stored_bytes());

        let moves = if self.lifetime() > nest.unroll { tally.carried_registers } else { 0 };
        let instructions = tally.instructions + moves as f64 / f64::from(nest.unroll);
        let barriers = match tally.published {
            0 => 0.0,
            _ if nest.shared.is_double_buffered => 1.0,
            _ => 2.0,
        };
        let waiting = barriers * card::BARRIER_INSTRUCTIONS / resident as f64;
        // Few warps leave gaps between instructions that depend on each other.
        let gaps = 1.0 + 2.0 / (resident * threads / WARP) as f64;
        let from_ring = if self.uses_ring { self.iteration.copied_bytes() } else { 0 };
        let exchanged = (tally.exchanged as i64 + from_ring) * threads;
        Work {
            memory: stored + streamed + (fetched - streamed) * OVERLAP_MISSES,
            run: filled[flow.lane_axis] * scheduler.element_bytes() as f64,
            cache: stored + fetched,
            local: stored + fetched + exchanged as f64 * iterations_per_cell,
            instructions: (instructions * threads as f64 * gaps + waiting) * iterations_per_cell,
            latency: self.exposed_latency(nest) * iterations_per_cell / resident as f64,
        }
    }

    /// What is loaded for each cell of a tile, with rows widened to whole runs of so many cells.
    fn loaded_bytes(&self, tile: &[f64; MAX_AXES], run: i64) -> f64 {
        let (flow, scheduler) = (self.iteration.flow, self.scheduler);
        let loads = scheduler.loaded(self.stages).map(|(stage, field, _)| {
            let share = |axis: usize| {
                let unit = if axis == flow.lane_axis { run as f64 } else { 1.0 };
                let [lo, hi] = stage.need.map(|end| f64::from(end[axis]) / unit);
                1.0 + (hi.ceil() - lo.floor()) * unit / tile[axis]
            };
            scheduler.storage(field).element.bytes() as f64
                * flow.axes().map(share).product::<f64>()
        });
        loads.sum()
    }
}

/// Into how many parts of at most this size a positive count falls.
fn parts(count: i64, size: i64) -> i64 {
    (count + size - 1) / size
}

fn round_up(count: i64, unit: i64) -> i64 {
    parts(count, unit) * unit
}
