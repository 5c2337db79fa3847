//! Updates fields in place through a few planes of buffer, where second copies would not fit.
//!
//! A step works slab by slab. A slab's new values wait at the start of the spare allocation until
//! the next slab has read the old ones. The rest of the spare is never touched, and takes no memory.

use itertools::Itertools;
use stencilc_plan::{
    CellBox, FieldId, Launch, Plan, Ranks, Region, Result, Scalar, Step, StepId, Storage,
};

use super::chain::tiling_to_skew;
use super::launch::{CellCall, Output, RegionKind, region};
use super::prepare::Prepared;
use super::survey::Allocations;
use super::{Engine, EngineOptions};
use crate::comm::World;
use crate::device::Device;
use crate::tune::{DecisionId, Tuner};

const NAME: &str = "buffered";
/// Enough work for all threads, and still in the caches when it is copied back.
const SLAB_BYTES: i64 = 2 << 20;
const FEWEST_SLABS: i64 = 16;
/// In cells: slabs keep jammed rows together, and vectors aligned.
const ROWS: i64 = 4;
const VECTOR: i64 = 64;
/// What each component's buffer may touch beyond its size: a huge page at either end.
const PAGE_SLACK: u128 = 4 << 20;

#[derive(Clone, Copy)]
pub(super) struct Slabs {
    axis: usize,
    thickness: i64,
}

/// The steps that run this way.
pub(super) struct Buffered {
    steps: Vec<Option<(Slabs, DecisionId)>>,
    /// For each storage, the bytes of each spare that no step touches.
    untouched: Vec<u128>,
}

impl Slabs {
    fn of(plan: &Plan, step: &Step) -> Option<Self> {
        let [launch] = &step.launches[..] else { return None };
        if tiling_to_skew(plan, step).is_err()
            || step.double_buffered.iter().any(|it| !it.rotated.is_empty())
        {
            return None;
        }
        let storages = || {
            step.double_buffered.iter().map(|double_buffered| plan.storage(double_buffered.field))
        };
        let outermost =
            |storage: &Storage| storage.axes.iter().position_max_by_key(|map| map.tile_stride);
        let axis = storages().map(outermost).all_equal_value().ok()??;
        let plane = |storage: &Storage| {
            let map = storage.axes[axis];
            map.tile_stride / map.tile * (storage.arrays() * storage.element.bytes()) as i64
        };
        let tiles: i64 = storages().map(|storage| storage.axes[axis].tile).unique().product();
        let is_row = storages().any(|storage| storage.axis_order().last() == Some(&axis));
        let unit = tiles * if is_row { VECTOR } else { ROWS };
        let reach = launch.reach[0][axis].max(launch.reach[1][axis]);
        let fitting = SLAB_BYTES / storages().map(plane).sum::<i64>().max(1);
        let extent = launch.space.block(&plan.program.grids, 0).extent(axis);
        let least = fitting.min(extent / FEWEST_SLABS).max(reach).max(1);
        Some(Self { axis, thickness: (least + unit - 1) / unit * unit })
    }

    /// The bytes of a spare beyond two slabs.
    fn untouched(self, plan: &Plan, field: FieldId) -> u128 {
        let (storage, space) = (plan.storage(field), plan.program.fields[field.0].space);
        let map = storage.axes[self.axis];
        let planes = space.block(&plan.program.grids, 0).extent(self.axis) + map.before;
        let beyond = (planes - map.before - 2 * self.thickness).max(0) as u128;
        let bytes = storage.len as u128 * storage.element.bytes() as u128;
        (bytes / planes.max(1) as u128 * beyond)
            .saturating_sub(PAGE_SLACK * storage.components as u128)
    }
}

impl Buffered {
    /// Collective. Buffers what can be if that is asked for, and else only if memory is short.
    pub fn choose(
        plan: &Plan,
        device: &mut dyn Device,
        world: &World,
        options: &EngineOptions,
        tuner: &mut Tuner,
    ) -> Result<Self> {
        let is_forced = options.schedule.as_deref() == Some(NAME);
        let is_short = Allocations::of(plan).total() > device.available_bytes().into();
        let is_wanted = match (device.skewing(), &options.schedule) {
            (None, _) => false,
            (_, Some(_)) => is_forced,
            (_, None) => world.all_gather(&[u8::from(is_short)])?.concat().contains(&1),
        };
        let slabs = plan.steps.iter().map(|step| Slabs::of(plan, step).filter(|_| is_wanted));
        let slabs = slabs.collect_vec();
        let swaps = plan.swaps.iter().map(|(_, step)| (step, &None));
        let mut untouched = vec![u128::MAX; plan.storages.len()];
        for (step, slabs) in plan.steps.iter().zip(&slabs).chain(swaps) {
            for double_buffered in
                step.double_buffered.iter().filter(|double_buffered| !double_buffered.reuses_oldest)
            {
                let least = &mut untouched[plan.fields[double_buffered.field.0].storage.0];
                *least = slabs
                    .map_or(0, |slabs| slabs.untouched(plan, double_buffered.field))
                    .min(*least);
            }
        }
        untouched.iter_mut().filter(|bytes| **bytes == u128::MAX).for_each(|bytes| *bytes = 0);
        let steps = plan.steps.iter().zip(slabs).enumerate().map(|(index, (step, slabs))| {
            let saves = step
                .double_buffered
                .iter()
                .any(|it| untouched[plan.fields[it.field.0].storage.0] > 0);
            let slabs = slabs.filter(|_| saves || is_forced)?;
            Some((slabs, tuner.decision(&format!("{}#{index}", step.name), &[NAME.into()])))
        });
        Ok(Self { steps: steps.collect(), untouched })
    }

    pub fn has(&self, step: StepId) -> bool {
        self.steps[step.0].is_some()
    }

    pub fn leaves_spares(&self, storage: usize) -> bool {
        self.untouched[storage] > 0
    }

    pub fn saved_bytes(&self, plan: &Plan) -> u128 {
        plan.back_buffers
            .iter()
            .zip(&self.untouched)
            .map(|(&count, bytes)| count as u128 * bytes)
            .sum()
    }
}

impl Engine<'_> {
    /// Collective. Runs a step in the way that was chosen for it.
    pub(super) fn run_step(
        &mut self,
        id: StepId,
        prepared: &Prepared,
        slots: &[Scalar],
    ) -> Result<()> {
        let Some((slabs, decision)) = self.buffered.steps[id.0] else {
            return self.run(prepared.routine, prepared, slots);
        };
        let (plan, step, place) = (self.plan, &self.plan.steps[id.0], &prepared.places[0]);
        self.tuner.choose(decision);
        self.ledger.statistics.scheduled_passes += 1;
        self.launcher.enter(|| prepared.routine.activity())?;
        self.arrays.forget_storage();
        self.refresh(&prepared.needs, step.pack_kernels.as_ref())?;
        step.double_buffered
            .iter()
            .try_for_each(|double_buffered| self.fields.stage(plan, double_buffered))?;

        let launch = &step.launches[0];
        let launch = &Launch { kernel: launch.cached.unwrap_or(launch.kernel), ..launch.clone() };
        let call = CellCall { launch, origin: &place.block.lo, slots, output: &Output::default() };
        let (cells, Slabs { axis, thickness }) = (place.local, slabs);
        let numbers = cells.lo[axis] / thickness..(cells.hi[axis] + thickness - 1) / thickness;
        for number in numbers.clone().filter(|_| !cells.is_empty()) {
            let slab = self.enter_slab(step, slabs, number, &cells);
            self.launch(&call, &slab, &mut || ())?;
            let finished =
                (number - 1).max(numbers.start)..number + i64::from(number + 1 == numbers.end);
            for number in finished {
                let slab = self.enter_slab(step, slabs, number, &cells);
                step.double_buffered
                    .iter()
                    .try_for_each(|it| self.copy_back(it.field, launch, &slab))?;
            }
        }
        for double_buffered in &step.double_buffered {
            self.fields.unstage(double_buffered.field);
            self.fields.ghosts_of(double_buffered.field).fresh.fill(false);
        }
        self.commit(&[], prepared)?;
        self.launcher.leave()
    }

    /// Gives a slab's cells, and lets their new values lie in one of the spares' first two slabs.
    fn enter_slab(&mut self, step: &Step, slabs: Slabs, number: i64, cells: &CellBox) -> CellBox {
        let Slabs { axis, thickness } = slabs;
        for double_buffered in &step.double_buffered {
            let storage = self.plan.storage(double_buffered.field);
            let map = storage.axes[axis];
            let elements = map.offset((number - number % 2) * thickness) - map.offset(0);
            self.fields.rewind_next(
                double_buffered.field,
                elements as u64 * storage.element.bytes() as u64,
            );
        }
        let mut slab = *cells;
        slab.lo[axis] = cells.lo[axis].max(number * thickness);
        slab.hi[axis] = cells.hi[axis].min((number + 1) * thickness);
        slab
    }

    fn copy_back(&mut self, field: FieldId, launch: &Launch, slab: &CellBox) -> Result<()> {
        let written = launch.writes.iter().filter(|write| write.0 == field);
        let regions = written.map(|write| Region { other: slab.lo, ..region(0, write.1, slab) });
        let (kernel, storage) =
            (self.plan.fields[field.0].pack_kernels.copy, self.plan.storage(field));
        let table =
            self.launcher.table(kernel, RegionKind::Copy, &regions.collect_vec(), |_| {
                storage.axis_order()
            })?;
        let ends = [self.fields.next(field), self.fields.current(field)];
        // SAFETY: the slab lies in the block, and once rewound in the spare's first planes.
        table.map_or(Ok(()), |table| unsafe { self.launcher.regions(&table, 0, ends) })
    }
}
