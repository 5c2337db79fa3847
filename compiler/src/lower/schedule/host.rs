//! The CPU's schedule: vector width, rows computed together, and tiles that fit the caches.

use itertools::Itertools;
use stencilc_plan::{MAX_HOST_CELLS, Point};

use super::{LARGE_BODY, Scheduler};
use crate::emit::Host;
use crate::ir::{Instance, Op, along};
use crate::lower::is_contiguous;
use crate::lower::kernel::{HostNest, Nest, Parameter, Schedule};

const CACHE_LINE: i64 = 64;
/// In operations: a body that leaves half the registers free.
const LIGHT_BODY: usize = 24;
/// In operations: about as much as rows computed together can do without many spills.
const JAMMED_BODY: usize = 150;
/// With fewer cells than this, compiling a faster kernel takes longer than it saves.
const FEW_CELLS: i64 = 1 << 12;

impl Scheduler<'_> {
    /// For one pass over all cells.
    pub fn for_host(&self, host: &Host) -> Schedule {
        let only_written =
            |parameter: &Parameter| matches!(parameter, Parameter::Field { read: false, .. });
        let streaming =
            self.bytes() > 2 * host.shared_cache && self.body.parameters.iter().any(only_written);
        self.host_schedule(host, streaming)
    }

    /// For small boxes, whose results the next step finds in the caches.
    pub fn for_skewed_tiles(&self, host: &Host) -> Option<Schedule> {
        let mut schedule = self.repeated.then(|| self.host_schedule(host, false))?;
        // Skewed slabs straddle the layout's tiles, and their rows are to stay together all the same.
        if let Nest::Host(HostNest { bricks, jam: Some((jammed, _)), .. }) = &mut schedule.nest {
            bricks.retain(|(axis, _)| axis != jammed);
        }
        Some(schedule)
    }

    fn host_schedule(&self, host: &Host, streaming: bool) -> Schedule {
        let order = self.order();
        let instances = self.body.instances(&[[0; _]]);
        let is_light = instances.len() <= LIGHT_BODY && self.body.reducer().is_none();
        let tiled = self.lead().filter(|lead| lead.axes.iter().any(|map| map.tile > 1));
        let mut bricks = tiled.map_or(Vec::new(), |lead| {
            let outermost_first = order.iter().sorted_by_key(|&&axis| -lead.axes[axis].tile_stride);
            outermost_first.map(|&axis| (axis, lead.axes[axis].tile)).collect()
        });

        // A streaming store pays only if it fills a whole cache line at once, and a light body needs
        // as much to hide the loop's own cost.
        let vector_bytes = if streaming || is_light { CACHE_LINE } else { host.vector_bytes };
        let mut lanes = self.lanes(&order, vector_bytes / self.element_bytes().max(4));
        while let Some((lead, &axis)) = tiled.zip(order.last())
            && lead.axes[axis].step() == 1
            && !is_contiguous(lead, axis, lanes)
        {
            lanes /= 2;
        }
        // Lanes are masked by the box alone, so a vector that straddled two bricks would run twice.
        for (_, size) in bricks.iter_mut().filter(|(axis, _)| Some(axis) == order.last()) {
            *size <<= lanes.ilog2().saturating_sub(size.trailing_zeros());
        }

        let is_long_reduction = self.body.reducer().is_some() && self.cells() > 16 * FEW_CELLS;
        let peel = (self.repeated || is_long_reduction) && instances.len() < LARGE_BODY;
        let can_jam = peel && self.body.domain.sweep.is_none() && self.cells() > FEW_CELLS;
        let jam = can_jam.then(|| self.jam(&order, streaming && tiled.is_none())).flatten();
        let fits_tiles = |&(axis, rows): &(usize, i32)| {
            tiled.is_none_or(|lead| lead.axes[axis].tile % i64::from(rows) == 0)
        };
        let jam = jam.filter(fits_tiles);
        // The processor's own prefetcher keeps up with a few streams, but not with tiles.
        let prefetch = (!is_light || tiled.is_some()) && self.bytes() > host.shared_cache;
        let tile = self.host_tile(host, &order, &instances, &bricks);
        let nest = Nest::Host(HostNest { bricks, jam, peel, streaming, prefetch });
        Schedule { order, lanes, tile, nest }
    }

    fn cells(&self) -> i64 {
        self.extents.iter().product()
    }

    fn bytes(&self) -> i64 {
        let cell: usize = self.fields().map(|field| field.element.bytes() * field.components).sum();
        self.cells().saturating_mul(cell as i64)
    }

    /// Of the two axes around the rows, the outer one if rows share work along it, since its
    /// neighbours are the dearer to load.
    fn jam(&self, order: &[usize], few: bool) -> Option<(usize, i32)> {
        let work = |axis, rows| {
            let instances =
                self.body.instances(&(0..rows).map(|row| along(axis, row)).collect_vec());
            instances
                .iter()
                .filter(|(id, _)| !matches!(self.body.graph[*id].op, Op::Constant(_)))
                .count()
        };
        let shares =
            |&axis: &usize| self.extents[axis] >= 8 && work(axis, 4) * 10 <= work(axis, 1) * 39;
        let axis = order.iter().rev().skip(1).take(2).rev().copied().find(shares)?;
        let rows = if !few && work(axis, 4) <= JAMMED_BODY { 4 } else { 2 };
        (work(axis, rows) <= 2 * JAMMED_BODY).then_some((axis, rows))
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
            cut(inner, host.private_cache / 2 / (planes as i64 * self.element_bytes()));
        }
        if self.body.reducer().is_some() {
            cut(order, MAX_HOST_CELLS / 4);
        }
        tile
    }
}
