//! The model behind skewed tiles: how many iterations a chain has, and how large its tiles are.
//!
//! A tile is a thin slab of long rows that fits a core's own cache. The band that its skew sweeps
//! over should fit the shared cache, which limits the iterations.

use itertools::Itertools;
use stencilc_plan::{
    Candidate, CellBox, KernelShape, Launch, MOST_TILED_ITERATIONS, Operand, Plan, Point, Slabs,
    Space, Step, StepId, Storage, Strategy, Tiles, Tiling,
};

use crate::target::Cpu;

/// A core's own cache counts for no more than this: larger tiles leave the threads too few strips.
const MOST_CACHE: i64 = 2 << 20;
/// Cuts across rows keep whole vectors and cache lines together.
const LINE: i64 = 16;
/// How many times its own cache a thread may expect of the shared one.
const SHARED_CACHE: i64 = 16;
/// In a core's own caches: a tile that lives in the shared one.
const WIDE: i64 = 4;
/// A tile has at least this many rows across, before rows are cut.
const FEWEST_ROWS: i64 = 8;
/// In cells. A shorter piece of a row is over before the processor's prefetcher has caught on.
const LONG_ROW: i64 = 512;
/// In skews: what a thread takes of tiles that are cut along one axis only. The wedges beside it gain little.
const WORTHWHILE_STRETCH: i64 = 8;
/// Each costs the tuner a trial or more.
const MOST_SHAPES: usize = 4;
/// More arrays than this, walked side by side, come no faster from the shared cache than from memory.
const MOST_STREAMS: usize = 16;
/// In lags: the least size of a tile that finds most of its cells in a core's own cache.
const SQUAT: i64 = 4;
/// So many iterations within a core's own cache are better than more in the shared one.
const FEWEST_OWN: i64 = 4;
/// Enough work for all threads, and still in the caches when it is copied back.
const SLAB_BYTES: i64 = 2 << 20;
const FEWEST_SLABS: i64 = 16;
/// In cells: slabs keep jammed rows together, and vectors aligned.
const ROWS: i64 = 4;
const VECTOR: i64 = 64;

/// The size along each axis that is cut.
type Shape = Vec<(usize, i64)>;

/// What a candidate is made from.
#[derive(Clone, Copy)]
struct Variant {
    /// Of a tile, and its planes.
    bytes: i64,
    thickness: i64,
    /// The bytes that the band may have, and by what the iterations that fit it are divided.
    band: i64,
    divisor: i64,
}

fn reach_of(step: &Step) -> Point {
    let sides = || step.launches.iter().flat_map(|launch| launch.reach);
    std::array::from_fn(|axis| sides().map(|side| side[axis]).max().unwrap_or(0))
}

fn round_up(cells: i64, unit: i64) -> i64 {
    (cells + unit - 1) / unit * unit
}

/// What matters of a step.
pub struct Model<'a> {
    space: Space,
    /// That of its first kernel.
    tiling: &'a Tiling,
    /// How many planes a tile has at least.
    thin: i64,
    /// Tiles and skews are multiples of this.
    grain: Point,
    /// The largest block, and all blocks together.
    block: CellBox,
    whole: CellBox,
    /// Over all the allocations that it touches.
    pub cell_bytes: i64,
    /// The components of those allocations.
    streams: usize,
    reach: Point,
    /// How far an iteration lags behind the one before.
    lag: Point,
    threads: i64,
    /// The bytes that each thread has to itself.
    cache: i64,
    /// Those of the shared cache that it can count on, while all threads fill it.
    shared_share: i64,
    has_large_cache: bool,
    has_slow_shared_cache: bool,
    in_place: bool,
    /// Whether a reduction goes through the tiles too.
    reduces: bool,
}

impl<'a> Model<'a> {
    /// `None` if the step has no such kernel.
    pub fn new(plan: &'a Plan, id: StepId, cpu: &Cpu, in_place: bool) -> Option<Self> {
        let (step, first) = (&plan.steps[id.0], plan.steps[id.0].launches.first()?);
        let kernel = match in_place {
            true => first.in_place.as_ref()?.kernels[0],
            false => first.cached.unwrap_or(first.kernel),
        };
        let (KernelShape::Cells(tiling), space) = (&plan.kernels[kernel.0].shape, first.space)
        else {
            return None;
        };
        let operands = step.launches.iter().flat_map(|launch| &launch.operands).unique();
        let fields = operands.filter_map(|operand| match operand {
            Operand::Next(_) if in_place => None,
            Operand::Current(field) | Operand::Next(field) => Some(&plan.program.fields[field.0]),
            _ => None,
        });
        let fields = fields.filter(|field| field.space == space).collect_vec();
        let bytes = fields.iter().map(|field| field.element.bytes() * field.component_count());
        let (mut grain, cache) = ([1; _], cpu.private_cache.min(MOST_CACHE));
        if let Some(&axis) = tiling.order.last() {
            grain[axis] = round_up(LINE, tiling.grain[axis]);
        }
        Some(Self {
            space,
            tiling,
            thin: tiling.together,
            grain,
            block: space.block(&plan.program.grids, 0),
            whole: space.whole(&plan.program.grids),
            cell_bytes: bytes.sum::<usize>().max(1) as i64,
            streams: fields.iter().map(|field| field.component_count()).sum(),
            reach: reach_of(step),
            lag: reach_of(step),
            threads: cpu.threads,
            cache,
            shared_share: (cpu.shared_cache / cpu.threads)
                .clamp(WIDE * cache, SHARED_CACHE * cache),
            has_large_cache: cpu.has_large_own_cache(),
            has_slow_shared_cache: cpu.slow_shared_cache,
            in_place,
            reduces: false,
        })
    }

    /// For an iteration that calls each of these steps so many times.
    pub fn among(
        mut self,
        steps: impl Iterator<Item = (StepId, f64)> + Clone,
        plan: &Plan,
    ) -> Self {
        for (axis, lag) in self.lag.iter_mut().enumerate() {
            let lags =
                steps.clone().map(|(id, times)| reach_of(&plan.steps[id.0])[axis] as f64 * times);
            *lag = (lags.sum::<f64>().min(self.block.extent(axis) as f64).ceil() as i64).max(*lag);
        }
        self
    }

    /// For tiles that this launch goes through too.
    pub fn with(mut self, launch: Option<&Launch>, plan: &Plan) -> Self {
        if let Some(KernelShape::Cells(tiling)) = launch.map(|it| &plan.kernels[it.kernel.0].shape)
        {
            (self.thin, self.reduces) = (self.thin.max(tiling.together), true);
        }
        self
    }

    /// Tiles that go through one iteration only save too little to beat the shared cache.
    pub fn outgrows_caches(&self, cpu: &Cpu, repeats: bool) -> bool {
        let room = (4 * self.cache * self.threads).max(if repeats { 0 } else { cpu.shared_cache });
        self.block.cells().saturating_mul(self.cell_bytes) > room
    }

    fn lag_if(&self, repeats: bool) -> Point {
        if repeats { self.lag } else { self.reach }
    }

    fn squat_thickness(&self, repeats: bool) -> i64 {
        let lag = self.tiling.order.first().map_or(0, |&axis| self.lag_if(repeats)[axis]);
        round_up((SQUAT * lag).max(1), self.thin)
    }

    /// For a large own cache, if the tile is much wider than what an iteration adds to it.
    fn squat_variant(&self, repeats: bool) -> Option<Variant> {
        let (lag, bytes, thickness) =
            (self.lag_if(repeats), self.cache / 2, self.squat_thickness(repeats));
        let shape = self.shape(bytes, thickness);
        // Rows that are cut only for this would be too short.
        let is_squat = shape.iter().all(|&(axis, size)| size >= SQUAT * lag[axis])
            && shape.len() <= self.shape(bytes, self.thin).len();
        is_squat.then_some(Variant {
            bytes,
            thickness,
            band: SHARED_CACHE * self.cache,
            divisor: 1,
        })
    }

    /// The most promising first.
    fn variants(&self, repeats: bool) -> Vec<Variant> {
        let mut variants = self.slab_variants(repeats);
        if self.tiling.order.len() == 2 && !self.in_place && (repeats || !self.reduces) {
            // On two axes all tiles cut the rows, and mostly those gain that cut them least.
            let (bytes, band) = (FEWEST_ROWS * self.cache, SHARED_CACHE * self.cache / 2);
            let long =
                Variant { bytes, thickness: self.squat_thickness(repeats), band, divisor: 1 };
            let first = self.shape(variants[0].bytes, variants[0].thickness);
            let is_short = first.last().is_some_and(|row| row.1 < LONG_ROW);
            let leads = self.has_large_cache && (is_short || !self.has_slow_shared_cache);
            variants.insert(usize::from(!leads), long);
        }
        variants
    }

    fn slab_variants(&self, repeats: bool) -> Vec<Variant> {
        let Self { cache, thin, .. } = *self;
        let shared = SHARED_CACHE * cache;
        let variant = |bytes, thickness| Variant { bytes, thickness, band: shared, divisor: 1 };
        let (usual, small) = (variant(cache, thin), variant(cache / 2, thin));
        let (short, doubled) = (Variant { divisor: 2, ..usual }, variant(cache, 2 * thin));
        if self.in_place {
            // It finds nothing in its own cache, so it leans more on the shared one. Tiles beyond the
            // own have longer streams, and the threads wait for each other less often.
            let (wide, halved) =
                (variant(WIDE * cache, thin), |it| Variant { band: shared / 2, ..it });
            // A piece of a single row is over too soon.
            let of_rows = |rows| Variant { divisor: 2, ..variant(shared, rows) };
            return match self.tiling.order.len() {
                2 => vec![
                    halved(of_rows(FEWEST_ROWS)),
                    wide,
                    of_rows(4 * FEWEST_ROWS),
                    halved(doubled),
                ],
                _ => vec![halved(usual), wide, halved(short), halved(doubled)],
            };
        }
        if !repeats && self.reduces {
            return vec![variant(WIDE * cache, thin), usual, small, variant(2 * cache, thin)];
        }
        // A slab that is thinner than its reach fetches most of what it reads anew for each step.
        let reach = self.tiling.order.first().map_or(0, |&axis| self.reach[axis]);
        let thickness = |reaches: i64| round_up((reaches * reach).max(1), thin);
        let thick = Variant { band: cache, ..variant(cache, thickness(2)) };
        if thick.thickness > 2 * thin
            && self.iterations(&self.shape(cache, thick.thickness), cache) >= FEWEST_OWN
        {
            return vec![thick, usual, small, short];
        } else if !self.has_large_cache {
            return vec![usual, small, short, doubled];
        }
        // Of a deep tile only the planes that one step reads stay in the own cache, as they do without tiles.
        let deep = variant(cache * thickness(2 * SQUAT) / (2 * reach + 2), thickness(2 * SQUAT));
        match self.squat_variant(repeats) {
            Some(squat) => vec![squat, small, usual, doubled],
            None if self.has_slow_shared_cache => vec![deep, small, usual, doubled],
            None => vec![Variant { band: shared, ..thick }, small, usual, deep],
        }
    }

    pub fn candidates(&self, repeats: bool) -> Vec<Candidate> {
        // The AA pattern is back in its even phase after every second iteration.
        let (family, period) = if self.in_place { ("inplace", 2) } else { ("skew", 1) };
        let shapes = self.variants(repeats).into_iter().map(
            |Variant { bytes, thickness, band, divisor }| {
                let shape = self.shape(bytes, thickness);
                let iterations = self.iterations(&shape, band) / divisor;
                (shape, iterations)
            },
        );
        let mut shapes = shapes.filter(|(shape, _)| !shape.is_empty()).collect_vec();
        if let Some(uncut) = self.uncut_rows(repeats) {
            let leads = !repeats || self.has_large_cache && !self.has_slow_shared_cache;
            shapes.insert(usize::from(!leads).min(shapes.len()), uncut);
        }
        shapes.truncate(MOST_SHAPES);
        let keeps_threads_busy = shapes.first().is_some_and(|(best, iterations)| match best[..] {
            [cut] => {
                self.threads == 1 || self.in_stretches(cut) >= if repeats { *iterations } else { 1 }
            }
            _ => {
                let strips =
                    best.iter().skip(1).map(|&(axis, size)| self.block.extent(axis) / size);
                strips.product::<i64>() >= self.threads
            }
        });
        let tiled = shapes.into_iter().map(|(shape, iterations)| {
            let iterations = round_up(iterations.max(2), period) as u64;
            let name = format!("{family}{iterations}-{}", shape.iter().map(|cut| cut.1).join("x"));
            Candidate { name, iterations, strategy: self.strategy(shape) }
        });
        let tiled = tiled.unique_by(|it| it.name.clone());
        let untiled = match self.in_place {
            true => Candidate {
                name: format!("{family}-untiled"),
                iterations: 2,
                strategy: self.strategy(Vec::new()),
            },
            // The tuner times two iterations at once.
            false => Candidate { iterations: 2, ..Candidate::plain() },
        };
        if keeps_threads_busy && (self.in_place || self.streams <= MOST_STREAMS) {
            let mut all = tiled.collect_vec();
            all.insert(if self.in_place { all.len() } else { 1 }, untiled);
            return all;
        }
        // A trial that is likely to be lost should be short.
        [untiled].into_iter().chain(tiled.min_by_key(|it| it.iterations)).collect()
    }

    /// The most iterations for which each thread gets a stretch of tiles that are cut along one axis only.
    fn in_stretches(&self, (axis, size): (usize, i64)) -> i64 {
        let (share, skew) =
            (self.block.extent(axis) / self.threads, round_up(self.lag[axis], self.grain[axis]));
        if share < size {
            0
        } else if skew == 0 {
            i64::MAX
        } else {
            share / (WORTHWHILE_STRETCH * skew)
        }
    }

    /// On two axes: tiles of whole rows, if they fit, and their iterations.
    fn uncut_rows(&self, repeats: bool) -> Option<(Shape, i64)> {
        let [outer, row] = self.tiling.order[..] else { return None };
        let cut = (outer, if repeats { self.squat_thickness(true) } else { self.thin });
        let iterations =
            self.iterations(&vec![cut], SHARED_CACHE * self.cache / 2).min(self.in_stretches(cut));
        let suits = self.block.extent(row).saturating_mul(cut.1 * self.cell_bytes)
            <= WIDE * self.cache
            && cut.1 < self.block.extent(outer)
            && iterations >= if repeats { FEWEST_OWN } else { 1 };
        suits.then(|| (vec![cut], iterations))
    }

    fn strategy(&self, shape: Shape) -> Strategy {
        let is_whole = |&axis: &usize| {
            self.block.extent(axis) == self.whole.extent(axis)
                && shape.iter().all(|cut| cut.0 != axis)
        };
        let order = self.tiling.order.clone();
        let whole = order.last().copied().filter(|axis| !shape.is_empty() && is_whole(axis));
        let cached_cells = (self.shared_share / self.cell_bytes).max(1);
        let tiles =
            Tiles { space: self.space, order, shape, grain: self.grain, whole, cached_cells };
        if self.in_place { Strategy::InPlace(tiles) } else { Strategy::Skewed(tiles) }
    }

    fn shape(&self, bytes: i64, thickness: i64) -> Shape {
        let (mut room, mut shape) = ((bytes / self.cell_bytes / thickness).max(1), Vec::new());
        for (depth, &axis) in self.tiling.order.iter().enumerate().rev() {
            let extent = self.block.extent(axis);
            let share = extent / (if bytes > self.cache { 1 } else { 2 } * self.threads);
            let size = match depth {
                2.. if depth + 1 == self.tiling.order.len() && extent * FEWEST_ROWS <= room => {
                    extent
                }
                // Such strips are few, so each thread must get as many.
                1 if self.tiling.order.len() == 2 && bytes > self.cache => {
                    let each = (share.max(1) as u64).div_ceil((room / FEWEST_ROWS).max(1) as u64);
                    (share / each as i64).max(LINE) / LINE * LINE
                }
                _ if depth + 1 == self.tiling.order.len() => {
                    (room / FEWEST_ROWS).min(share).max(LINE) / LINE * LINE
                }
                0 => thickness,
                // The side of a strip costs more where it cuts bricks, so it takes whole ones if they are small.
                _ if (2..=room / 4).contains(&self.tiling.grain[axis]) => {
                    round_up(room.min(share).max(1), self.tiling.grain[axis])
                }
                _ => {
                    room.min(share).max(self.tiling.together) / self.tiling.together
                        * self.tiling.together
                }
            };
            let size = round_up(size, self.grain[axis]);
            if size < extent {
                shape.insert(0, (axis, size));
            }
            room = (room / size.min(extent)).max(1);
        }
        shape
    }

    /// As many as keep the band within so many bytes.
    fn iterations(&self, shape: &Shape, room: i64) -> i64 {
        let skew = |axis: usize| round_up(self.lag[axis], self.grain[axis]);
        let fits = |&iterations: &i64| {
            let band = self.tiling.order.iter().map(|&axis| {
                match shape.iter().find(|cut| cut.0 == axis) {
                    Some(&(_, size)) => size + iterations * skew(axis),
                    None => self.block.extent(axis),
                }
            });
            let bytes = band.fold(self.cell_bytes, i64::saturating_mul);
            // The boundary regions beside changing ghost cells are as wide as the skew, and gain nothing.
            let is_narrow =
                |&(axis, _): &(usize, i64)| iterations * skew(axis) * 4 <= self.block.extent(axis);
            bytes <= room && shape.iter().all(is_narrow)
        };
        (2..=MOST_TILED_ITERATIONS).take_while(fits).last().unwrap_or(2)
    }
}

/// For a step that may be deferred.
pub fn slabs(plan: &Plan, id: StepId) -> Option<Slabs> {
    let Step { launches, double_buffered, .. } = &plan.steps[id.0];
    let [launch] = &launches[..] else { return None };
    if double_buffered.iter().any(|it| !it.rotated.is_empty()) {
        return None;
    }
    let storages = || double_buffered.iter().map(|it| plan.storage(it.field));
    let outermost = |it: &Storage| it.axes.iter().position_max_by_key(|map| map.tile_stride);
    let axis = storages().map(outermost).all_equal_value().ok()??;
    let plane = |storage: &Storage| {
        let map = storage.axes[axis];
        map.tile_stride / map.tile * (storage.arrays() * storage.element.bytes()) as i64
    };
    let tiles: i64 = storages().map(|storage| storage.axes[axis].tile).unique().product();
    let is_row = storages().any(|storage| storage.axis_order().last() == Some(&axis));
    let reach = launch.reach[0][axis].max(launch.reach[1][axis]);
    let fitting = SLAB_BYTES / storages().map(plane).sum::<i64>().max(1);
    let extent = launch.space.block(&plan.program.grids, 0).extent(axis);
    let least = fitting.min(extent / FEWEST_SLABS).max(reach).max(1);
    Some(Slabs { axis, thickness: round_up(least, tiles * if is_row { VECTOR } else { ROWS }) })
}
