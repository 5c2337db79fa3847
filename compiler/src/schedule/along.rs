//! The schedule of a reduction along axes. Few results are cut into slices, to give all threads work.

use std::array::from_fn;

use stencilc_plan::{Along, MAX_AXES, Point, Space, Type};

use super::Scheduler;
use crate::kernel::{AlongNest, Nest, Schedule};

/// The sums of a slice's digits stay exact, and so do their carries.
const MOST_TERMS: i64 = 1 << 20;
/// For a CPU and a GPU: how many positions fill it, and the fewest terms that are worth a partial.
const POSITIONS: [i64; 2] = [1 << 12, 1 << 16];
const FEWEST_TERMS: [i64; 2] = [1 << 10, 1 << 8];
/// A vector of digits fills a cache line at most.
const MOST_LANES: i64 = 8;
const WARP: i64 = 32;
const GPU_THREADS: i64 = 256;

impl Scheduler<'_> {
    /// `result` is the target's type, if no other rank has terms of the same results.
    pub fn along(&self, reduced: Space, result: Option<Type>) -> Schedule {
        let (order, host) = (self.order(), self.target.cpu());
        let innermost = order[order.len() - 1];
        let team =
            if host.is_none() && reduced.has(innermost) && self.extents[innermost] >= WARP / 2 {
                WARP
            } else {
                1
            };
        let (device, cells) = (usize::from(host.is_none()), self.extents.iter().product::<i64>());
        let mut room = (cells / POSITIONS[device])
            .max(FEWEST_TERMS[device])
            .saturating_mul(team)
            .min(MOST_TERMS);
        let mut slices = [0; MAX_AXES];
        for &axis in order.iter().rev().filter(|&&axis| reduced.has(axis)) {
            slices[axis] = self.extents[axis].clamp(1, room.max(1));
            room /= slices[axis];
        }
        let positions: Point = from_fn(|axis| (self.extents[axis] - 1) / slices[axis].max(1) + 1);
        let along = Along {
            slices,
            result: result.filter(|_| reduced.axes().all(|axis| positions[axis] == 1)),
        };
        let Some(host) = host else {
            let (mut tile, mut left) = ([1; MAX_AXES], GPU_THREADS / team);
            for &axis in order.iter().rev() {
                tile[axis] = left.min((positions[axis] as u64).next_power_of_two() as i64);
                left /= tile[axis];
            }
            return Schedule {
                order,
                lanes: 1,
                tile,
                nest: Nest::Along(AlongNest { along, team: Some(team) }),
            };
        };
        let lanes =
            self.lanes(&order, (host.vector_bytes / self.element_bytes().max(4)).min(MOST_LANES));
        let tile =
            from_fn(|axis| if order.contains(&axis) { self.body.domain.extents[axis] } else { 1 });
        Schedule { order, lanes, tile, nest: Nest::Along(AlongNest { along, team: None }) }
    }
}
