//! The CPU's schedule: vector width, rows computed together, and tiles that fit the caches.

use itertools::Itertools;
use stencilc_plan::{Binary, MAX_HOST_CELLS, Point, Storage, Type};

use super::fission::{QUEUE, fission};
use super::multipliers::multiplied;
use super::subnormals::subnormals;
use super::window::window;
use super::{LARGE_BODY, Scheduler};
use crate::ir::{Instance, NodeId, Offset, Op, along, repeated};
use crate::kernel::{
    Effect, Fission, HostNest, Nest, Parameter, Schedule, Source, Window, brick_size,
};
use crate::limits::MANY_COMPONENTS;
use crate::memory::{CACHE_LINE, is_aligned, is_contiguous};
use crate::target::Cpu;

/// In operations: a body that leaves half the registers free.
const LIGHT_BODY: usize = 24;
/// In operations: about as much as rows computed together can do without many spills.
const JAMMED_BODY: usize = 150;
/// In operations: the most that a row of a brick may unroll to.
const UNROLLED_BODY: usize = 600;
/// How far ahead rows are asked for: in all, and at least in each of them.
const PREFETCH_BYTES: [i64; 2] = [4096, 512];
/// Of the bytes that skewed tiles work on, about one in this many comes from memory.
const COLD_SHARE: i64 = 10;
/// As many as share a tile in a multigrid cycle.
const FEW_STEPS: i64 = 3;
/// The processor drops prefetches when it has too many under way.
const MOST_UPCOMING_LINES: i64 = 8;

/// As many arrays as a wave in a medium reads.
const MANY_STREAMS: usize = 4;

const PAGE_BYTES: i64 = 4096;

/// Where a kernel's cells come from and go to.
#[derive(Clone, Copy, PartialEq)]
enum Traffic {
    /// They stay in a core's own cache.
    Tiled,
    Plain,
    /// A gradient's tape bypasses the caches.
    Taped,
    /// So do all fields that are only written.
    Streaming,
}

impl Scheduler<'_> {
    /// For one sweep over all cells. The `taped` parameters go to a gradient's tape or come from there.
    pub fn for_host(&self, host: &Cpu, taped: &[usize]) -> Schedule {
        let only_written =
            |parameter: &Parameter| matches!(parameter, Parameter::Field { read: false, .. });
        let streaming =
            self.bytes() > 2 * host.shared_cache && self.body.parameters.iter().any(only_written);
        let is_worth_it = self.repeated && self.cells() > host.few_cells;
        let staged = is_worth_it.then(|| self.staged(host, streaming)).flatten();
        let fills_tape = taped.iter().any(|&it| only_written(&self.body.parameters[it]));
        let traffic = match (streaming, fills_tape) {
            (true, _) => Traffic::Streaming,
            (_, true) => Traffic::Taped,
            _ => Traffic::Plain,
        };
        staged.unwrap_or_else(|| self.host_schedule(host, traffic)).with_taped(taped)
    }

    /// For small boxes, whose results the next step finds in the caches.
    pub fn for_skewed_tiles(&self, host: &Cpu) -> Option<Schedule> {
        let mut schedule = self.repeated.then(|| self.host_schedule(host, Traffic::Tiled))?;
        if let Nest::Host(nest) = &mut schedule.nest {
            if nest.unroll && self.bytes() > host.shared_cache {
                let row = schedule.order.last().and_then(|&axis| brick_size(&nest.bricks, axis));
                nest.upcoming = row.map(|cells| self.upcoming_bytes(nest, cells, COLD_SHARE));
            }
            // A dense box of neighbours computes for so long that the next tile can arrive meanwhile.
            let is_dense = nest.jam.len() > 1 && !nest.jams_even_rows;
            if is_dense
                && !host.slow_shared_cache
                && !self.body.reduces()
                && nest.prefetch.take().is_some()
            {
                nest.upcoming = Some(self.upcoming_bytes(nest, schedule.lanes.into(), FEW_STEPS));
            }
            // Skewed slabs straddle the layout's tiles, and their rows are to stay together all the same.
            nest.bricks.retain(|brick| nest.jam.iter().all(|jam| jam.0 != brick.0));
        }
        Some(schedule)
    }

    /// One in so many of the bytes for these cells of the jammed rows.
    fn upcoming_bytes(&self, nest: &HostNest, cells: i64, share: i64) -> i64 {
        let cells = cells * nest.jam.iter().map(|jam| i64::from(jam.1)).product::<i64>();
        (cells * self.cell_bytes() / share / CACHE_LINE).clamp(1, MOST_UPCOMING_LINES) * CACHE_LINE
    }

    /// The schedule, and whether the fields are large enough for it to be used.
    pub fn for_in_place(&self, host: &Cpu) -> (Schedule, bool) {
        (self.host_schedule(host, Traffic::Tiled), self.bytes() > host.shared_cache)
    }

    fn host_schedule(&self, host: &Cpu, traffic: Traffic) -> Schedule {
        let (order, streaming) = (self.order(), traffic == Traffic::Streaming);
        let instances = self.body.instances(&[[0; _]]);
        let is_light = instances.len() <= LIGHT_BODY && !self.body.reduces();
        let tiled = self.lead().filter(|lead| lead.axes.iter().any(|map| map.tile > 1));
        let mut bricks = tiled.map_or(Vec::new(), |lead| {
            let outermost_first = order.iter().sorted_by_key(|&&axis| -lead.axes[axis].tile_stride);
            outermost_first.map(|&axis| (axis, lead.axes[axis].tile)).collect()
        });

        // A streaming store pays only if it fills a whole cache line at once, and a light body needs
        // as much to hide the loop's own cost.
        // But the wider a vector of places between cells, the less often they lie in one row.
        let drifts = self.body.graph.nodes().any(|it| matches!(it.1.op, Op::Narrowed { .. }));
        let vector_bytes = if (streaming || traffic == Traffic::Taped) && !drifts || is_light {
            CACHE_LINE
        } else {
            host.vector_bytes
        };
        let mut lanes = self.lanes(&order, vector_bytes / self.element_bytes().max(4));
        if self.scatters_many_components() {
            lanes = 1;
        }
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

        let is_long_reduction = self.body.reduces() && self.cells() > 16 * host.few_cells;
        let peel = (self.repeated || is_long_reduction) && instances.len() < LARGE_BODY;
        let can_jam = peel
            && self.body.domain.sweep.is_none()
            && self.body.walls.links.is_empty()
            && self.cells() > host.few_cells;
        let jam =
            can_jam.then(|| self.jam(&order, streaming && tiled.is_none(), traffic)).flatten();
        let fits_tiles = |&(axis, rows): &(usize, i32)| {
            tiled.is_none_or(|lead| lead.axes[axis].tile % i64::from(rows) == 0)
        };
        let anchor = self.anchor().filter(|_| peel && lanes > 1);
        // Only rows that lie alike in their cache lines can all stream. But if they lie alike in
        // their pages too, the loads of each wait for the streaming stores of the others.
        let lie_alike = |&(axis, _): &(usize, i32)| {
            let mut streamed = anchor.iter().filter(|_| streaming).map(|&it| self.storage(it));
            streamed.all(|it| {
                let bytes = it.axes[axis].step() * it.element.bytes() as i64;
                bytes % CACHE_LINE == 0 && bytes % PAGE_BYTES != 0
            })
        };
        let lacks_jam = jam.is_some_and(|it| !lie_alike(&it));
        let jam = jam.filter(fits_tiles).filter(lie_alike);
        let rows = jam.map_or(vec![[0; _]], |(axis, count)| repeated(&[[0; _]], axis, count));
        // The processor's own prefetcher keeps up with a few streams, but not with tiles, and one is too few.
        let prefetch =
            (!is_light || lacks_jam || tiled.is_some()) && self.bytes() > host.shared_cache;
        let streams =
            (self.streams(&instances) * rows.len()).max(1 + usize::from(lacks_jam)) as i64;
        let prefetch = prefetch.then_some((PREFETCH_BYTES[0] / streams).max(PREFETCH_BYTES[1]));
        let tile = self.host_tile(host, &order, &instances, &bricks);

        let brick_row = order.last().and_then(|&axis| Some((axis, brick_size(&bricks, axis)?)));
        let work = rows.len() * instances.len();
        let unroll = peel
            && self.body.walls.links.is_empty()
            && brick_row.is_some_and(|row| self.can_unroll(row, lanes, work));
        let window = (can_jam && tiled.is_none() && lanes > 1 && !self.has_lent_field())
            .then(|| self.window(&order, jam, &rows))
            .flatten();
        bricks
            .extend(order.last().zip(window.as_ref()).map(|(&axis, window)| (axis, window.cells)));
        let second = jam.filter(|_| tiled.is_none() && window.is_none() && !streaming);
        let second = second.and_then(|(jammed, _)| self.second_jam(&order, jammed, &rows));
        let halved =
            self.halved_axes(&order).filter(|_| can_jam && tiled.is_none() && window.is_none());
        let halved = halved.map(|axis| (axis, 2)).collect_vec();
        let jams_even_rows = !halved.is_empty() && instances.len() << halved.len() <= LARGE_BODY;
        let jam = if jams_even_rows { halved } else { jam.into_iter().chain(second).collect_vec() };
        let window = window.map(Box::new);
        // A loop over many components has a graph of its own, in which this one's nodes mean nothing.
        let names_nodes = can_jam && self.body.effects.len() < MANY_COMPONENTS;
        let may_be_wave = names_nodes && instances.len() <= JAMMED_BODY && !self.body.reduces();
        let subnormals =
            (host.slow_subnormals && may_be_wave).then(|| subnormals(self.body, &order)).flatten();
        let may_be_cut = peel
            && !self.has_lent_field()
            && self.cells() > host.few_cells
            && lanes > 1
            && tiled.is_none()
            && window.is_none()
            && subnormals.is_none();
        let together =
            jam.iter().fold(vec![[0; _]], |rows, &(axis, count)| repeated(&rows, axis, count));
        let fission = order.last().filter(|_| may_be_cut).map_or_else(Default::default, |&axis| {
            fission(self.body, &self.body.roots(&together), &Default::default(), axis, QUEUE)
        });
        // The last loop then asks for the next stretch, which the first would wait for.
        let stretch = Fission::VECTORS * i64::from(lanes) * self.element_bytes() + CACHE_LINE;
        let is_cut_in_tiles = traffic == Traffic::Tiled && !fission.0.is_empty();
        let prefetch = prefetch.map(|bytes| if is_cut_in_tiles { stretch } else { bytes });
        let has_whole_ends = peel
            && !streaming
            && (is_light || self.has_lent_field())
            && window.is_none()
            && fission.0.is_empty()
            && self.vectors_begin_anywhere()
            && self.is_repeatable();
        let mut nest = HostNest {
            has_whole_ends,
            anchor,
            fission,
            jams_even_rows,
            bricks,
            jam,
            window,
            stages: Vec::new(),
            unroll,
            peel,
            streaming,
            taped: Vec::new(),
            prefetch,
            upcoming: None,
            subnormals,
            realigned: Vec::new(),
            multiplied: Vec::new(),
        };
        if let Some(&axis) = order.last().filter(|_| names_nodes) {
            nest.multiplied =
                multiplied(self.body, host, &nest, &self.body.roots(&together), (axis, lanes));
            nest.realigned = self.realigned(host, axis, lanes);
        }
        Schedule { order, lanes, tile, nest: Nest::Host(nest) }
    }

    fn vectors_begin_anywhere(&self) -> bool {
        self.fields().all(|field| field.axes.iter().all(|map| map.tile == 1))
            && self.body.walls.links.is_empty()
            && !self.body.graph.nodes().any(|it| matches!(it.1.op, Op::Load(..)))
    }

    /// Whether computing a cell twice does no harm.
    fn is_repeatable(&self) -> bool {
        self.body.odd_phase.is_empty()
            && self.body.effects.iter().all(|effect| {
                matches!(*effect, Effect::Store { field, .. }
                    if matches!(self.body.parameters[field], Parameter::Field { read: false, .. }))
            })
    }

    fn anchor(&self) -> Option<usize> {
        let lent = self.body.effects.iter().find_map(|effect| match *effect {
            Effect::Store { field, .. } if self.storage(field).is_lent => Some(field),
            _ => None,
        });
        lent.filter(|_| self.vectors_begin_anywhere())
    }

    /// The reads of fields that fill a cache line with a vector, and have a row with several cells to give.
    pub(super) fn realigned(&self, host: &Cpu, axis: usize, lanes: u32) -> Vec<NodeId> {
        let is_suited = |&(id, _): &Instance| {
            let Op::Input(Source::Cell { field, .. }) = self.body.graph[id].op else {
                return false;
            };
            let storage = self.storage(field);
            let fills_line = storage.element.bytes() as i64 * i64::from(lanes) == CACHE_LINE;
            // Small imagined hosts take any plain rows, so that tests meet them.
            (fills_line && is_aligned(storage, axis, lanes) || host.few_cells == 0)
                && is_contiguous(storage, axis, lanes)
                && storage.axes[axis].tile == 1
                && matches!(storage.element, Type::F32 | Type::F64)
        };
        if !host.slow_split_loads || self.has_lent_field() || !self.body.odd_phase.is_empty() {
            return Vec::new();
        }
        let rows =
            self.body.instances(&[[0; _]]).into_iter().filter(is_suited).map(|(id, mut at)| {
                at[axis] = 0;
                (id, at)
            });
        rows.duplicates().map(|row| row.0).sorted().dedup().collect()
    }

    /// Then vectors would gain nothing, and multiply the code by their lanes.
    fn scatters_many_components(&self) -> bool {
        let is_view = self.body.parameters.contains(&Parameter::OutputStart);
        is_view && self.body.effects.len() >= MANY_COMPONENTS
            || self.fields().any(|field| field.components >= MANY_COMPONENTS && field.arrays() == 1)
    }

    fn cells(&self) -> i64 {
        self.extents.iter().product()
    }

    pub(super) fn bytes(&self) -> i64 {
        self.cells().saturating_mul(self.cell_bytes())
    }

    fn cell_bytes(&self) -> i64 {
        self.fields().map(|field| (field.element.bytes() * field.components) as i64).sum()
    }

    /// Lanes that are gathered do not all lie where the brick begins.
    fn can_unroll(&self, (axis, cells): (usize, i64), lanes: u32, work: usize) -> bool {
        let is_loaded_whole =
            |field: &Storage| field.axes[axis].step() == 0 || is_contiguous(field, axis, lanes);
        lanes > 1
            && cells % i64::from(lanes) == 0
            && cells as usize / lanes as usize * work <= UNROLLED_BODY
            && self.fields().all(is_loaded_whole)
    }

    /// In operations.
    fn work(&self, rows: &[Offset]) -> usize {
        let is_work = |(id, _): &Instance| !matches!(self.body.graph[*id].op, Op::Constant(_));
        self.body.instances(rows).into_iter().filter(is_work).count()
    }

    /// Pairs of rows along the inner axis too, if they share much, as in a dense box of neighbours.
    fn second_jam(&self, order: &[usize], jammed: usize, rows: &[Offset]) -> Option<(usize, i32)> {
        let &axis = order.iter().rev().nth(1).filter(|&&axis| axis != jammed)?;
        let (single, double) = (self.work(rows), self.work(&repeated(rows, axis, 2)));
        let pays = double * 10 <= single * 17 && double <= 2 * JAMMED_BODY;
        (pays && self.extents[axis] >= 8).then_some((axis, 2))
    }

    /// Of the two axes around the rows, those along which two cells read the same one of a coarser grid.
    fn halved_axes(&self, order: &[usize]) -> impl Iterator<Item = usize> {
        let graph = &self.body.graph;
        let is_halved = |&axis: &usize| {
            let follows = graph.uses(|op| *op == Op::Coordinate(axis));
            let halves = graph.uses(|op| {
                matches!(*op, Op::Binary(Binary::FloorDiv, of, by)
                    if follows[of.index()] && matches!(graph[by].op, Op::Constant(it) if it.as_i64() == 2))
            });
            graph
                .nodes()
                .any(|it| matches!(it.1.op, Op::Load(_, index, _) if halves[index.index()]))
        };
        order
            .iter()
            .rev()
            .skip(1)
            .take(2)
            .rev()
            .copied()
            .filter(move |&axis| self.extents[axis] >= 8)
            .filter(is_halved)
    }

    /// The arrays that are read side by side.
    fn streams(&self, instances: &[Instance]) -> usize {
        self.loads(instances).map(|(source, _)| source).unique().count()
    }

    /// Along the axis that the loop around the rows follows.
    fn window(
        &self,
        order: &[usize],
        jam: Option<(usize, i32)>,
        rows: &[Offset],
    ) -> Option<Window> {
        let &axis = order.iter().rev().nth(1).filter(|&&axis| self.extents[axis] >= 8)?;
        let distance = jam.filter(|jam| jam.0 == axis).map_or(1, |jam| jam.1);
        window(self.body, rows, along(axis, distance))
    }

    /// Of the two axes around the rows, the outer one if rows share work along it, since its
    /// neighbours are the dearer to load.
    fn jam(&self, order: &[usize], few: bool, traffic: Traffic) -> Option<(usize, i32)> {
        let work = |axis, rows| self.work(&repeated(&[[0; _]], axis, rows));
        let streams = self.streams(&self.body.instances(&[[0; _]]));
        // One stream cannot use all the memory's bandwidth.
        let wants_streams = self.body.reduces() && streams <= 2;
        // Neighbouring rows find their loads in the nearest cache anyway, and with many arrays they
        // are more streams than the processor's prefetcher follows.
        let is_crowded = traffic != Traffic::Tiled && streams >= MANY_STREAMS;
        let shares = |&axis: &usize| {
            let is_next = order.iter().rev().nth(1) == Some(&axis);
            let most_tenths = if is_crowded && is_next { 30 } else { 39 };
            self.extents[axis] >= 8
                && (wants_streams || work(axis, 4) * 10 <= work(axis, 1) * most_tenths)
        };
        let axis = order.iter().rev().skip(1).take(2).rev().copied().find(shares)?;
        let rows = if !few && work(axis, 4) <= JAMMED_BODY { 4 } else { 2 };
        (work(axis, rows) <= 2 * JAMMED_BODY).then_some((axis, rows))
    }

    /// Whole rows, and so few of them that the planes which a row reads stay in the cache until
    /// the outermost loop comes back for them.
    pub(super) fn host_tile(
        &self,
        host: &Cpu,
        order: &[usize],
        instances: &[Instance],
        bricks: &[(usize, i64)],
    ) -> Point {
        let mut tile: Point = std::array::from_fn(|axis| match order.contains(&axis) {
            true => self.body.domain.extents[axis],
            false => 1,
        });
        let Some((&outermost, inner)) = order.split_first() else { return tile };
        let unit = |axis| brick_size(bricks, axis).unwrap_or(1);
        let planes =
            self.loads(instances).map(|(source, at)| (source, at[outermost])).unique().count();
        let streams = self.streams(instances);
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
        if self.body.reduces() {
            cut(order, MAX_HOST_CELLS / 4);
        }
        tile
    }
}
