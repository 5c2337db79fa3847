//! The CPU's schedule: vector width, rows computed together, and tiles that fit the caches.

use itertools::Itertools;
use stencilc_plan::{MAX_HOST_CELLS, Point};

use super::{LARGE_BODY, Scheduler};
use crate::emit::Host;
use crate::ir::{Instance, along};
use crate::lower::is_contiguous;
use crate::lower::kernel::{HostNest, Nest, Parameter, Schedule};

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
}

fn knob(name: &str, default: i64) -> i64 {
    std::env::var(name).ok().and_then(|v| v.parse().ok()).unwrap_or(default)
}
