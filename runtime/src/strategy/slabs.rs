//! Updates fields through a few planes of buffer, where whole back buffers would not fit; see
//! `stencilc_plan::Slabs`.

use itertools::Itertools;
use stencilc_plan::{
    CellBox, FieldId, Launch, Plan, Ranks, Region, Result, Scalar, Slabs, Step, StepId,
};

use super::Chooser;
use crate::comm::World;
use crate::device::Device;
use crate::launch::{CellCall, Subdomain, region};
use crate::step::{Prepared, Stepper};
use crate::tune::DecisionId;
use crate::{Allocations, Settings};

const NAME: &str = "buffered";
/// What each component's buffer may touch beyond its size: a huge page at either end.
const PAGE_SLACK: u128 = 4 << 20;

/// The steps that run this way.
pub struct Buffered {
    steps: Vec<Option<(Slabs, DecisionId)>>,
    /// For each storage, the bytes of each back buffer that no step touches.
    pub untouched: Vec<u128>,
}

impl Buffered {
    /// Collective. Buffers what can be if that is asked for, and else only if memory is short.
    pub fn choose(
        plan: &Plan,
        device: &dyn Device,
        world: &World,
        settings: &Settings,
        chooser: &mut Chooser,
    ) -> Result<Self> {
        let is_forced = settings.schedule.as_deref() == Some(NAME);
        let is_short = Allocations::of(plan).total() > device.available_bytes().into();
        let is_wanted = match settings.schedule {
            Some(_) => is_forced,
            None => world.all_gather(&[u8::from(is_short)])?.concat().contains(&1),
        };
        let slabs = |step: &Step| step.slabs.filter(|_| is_wanted);
        let storage = |field: FieldId| plan.fields[field.0].storage.0;
        let mut least = vec![None; plan.storages.len()];
        for step in plan.steps.iter().chain(plan.swaps.iter().map(|(_, step)| step)) {
            for buffered in step.double_buffered.iter().filter(|it| !it.reuses_oldest) {
                let bytes = slabs(step).map_or(0, |slabs| untouched(plan, slabs, buffered.field));
                let least = least[storage(buffered.field)].get_or_insert(bytes);
                *least = bytes.min(*least);
            }
        }
        let untouched = least.into_iter().map(Option::unwrap_or_default).collect_vec();
        let steps = plan.steps.iter().enumerate().map(|(index, step)| {
            let saves = step.double_buffered.iter().any(|it| untouched[storage(it.field)] > 0);
            let slabs = slabs(step).filter(|_| saves || is_forced)?;
            Some((slabs, chooser.tuner.decision(&format!("{}#{index}", step.name), &[NAME.into()])))
        });
        Ok(Self { steps: steps.collect(), untouched })
    }

    pub fn has(&self, step: StepId) -> bool {
        self.steps[step.0].is_some()
    }

    pub fn saved_bytes(&self, plan: &Plan) -> u128 {
        plan.back_buffers.iter().zip(&self.untouched).map(|(&n, bytes)| n as u128 * bytes).sum()
    }

    /// Collective. Runs a step, in slabs if that was chosen for it.
    pub fn run(
        &self,
        stepper: &mut Stepper,
        chooser: &mut Chooser,
        id: StepId,
        prepared: &Prepared,
        slots: &[Scalar],
    ) -> Result<()> {
        let Some((slabs, decision)) = self.steps[id.0] else { return stepper.run(prepared, slots) };
        chooser.tuner.choose(decision);
        chooser.scheduled_blocks += 1;
        stepper.own.launcher.enter(|| prepared.routine.activity())?;
        stepper.refresh(prepared)?;
        let (own, place) = (&mut stepper.own, &prepared.places[0]);
        let step = &own.plan.steps[id.0];
        own.arrays.forget_storage();
        step.double_buffered.iter().try_for_each(|it| own.fields.reserve(own.plan, it))?;

        let launch = &step.launches[0];
        let launch = &Launch { kernel: launch.cached.unwrap_or(launch.kernel), ..launch.clone() };
        let call = CellCall { launch, origin: &place.block.lo, slots, output: None };
        let (cells, Slabs { axis, thickness }) = (place.local, slabs);
        let numbers = cells.lo[axis] / thickness..(cells.hi[axis] + thickness - 1) / thickness;
        for number in numbers.clone().filter(|_| !cells.is_empty()) {
            let slab = enter_slab(own, step, slabs, number, &cells);
            own.launch(&call, &slab, &mut || ())?;
            let finished =
                (number - 1).max(numbers.start)..number + i64::from(number + 1 == numbers.end);
            for number in finished {
                let slab = enter_slab(own, step, slabs, number, &cells);
                step.double_buffered
                    .iter()
                    .try_for_each(|it| copy_back(own, it.field, launch, &slab))?;
            }
        }
        for buffered in &step.double_buffered {
            own.fields.release(buffered.field);
            own.fields.ghosts_of(buffered.field).fresh.fill(false);
        }
        stepper.commit(&[], prepared)?;
        stepper.note_work(prepared, 1)?;
        stepper.own.launcher.leave()
    }
}

/// The bytes of a back buffer beyond two slabs.
fn untouched(plan: &Plan, Slabs { axis, thickness }: Slabs, field: FieldId) -> u128 {
    let (storage, space) = (plan.storage(field), plan.program.fields[field.0].space);
    let extent = space.block(&plan.program.grids, 0).extent(axis);
    let (planes, beyond) = (extent + storage.axes[axis].before, (extent - 2 * thickness).max(0));
    let bytes = storage.len as u128 * storage.element.bytes() as u128;
    (bytes / planes.max(1) as u128 * beyond as u128)
        .saturating_sub(PAGE_SLACK * storage.components as u128)
}

/// Gives a slab's cells, and lets their new values lie in one of the back buffers' first two slabs.
fn enter_slab(
    own: &mut Subdomain,
    step: &Step,
    slabs: Slabs,
    number: i64,
    cells: &CellBox,
) -> CellBox {
    let Slabs { axis, thickness } = slabs;
    for buffered in &step.double_buffered {
        let storage = own.plan.storage(buffered.field);
        let map = storage.axes[axis];
        let elements = map.offset((number - number % 2) * thickness) - map.offset(0);
        own.fields.rewind_next(buffered.field, elements as u64 * storage.element.bytes() as u64);
    }
    let mut slab = *cells;
    slab.lo[axis] = cells.lo[axis].max(number * thickness);
    slab.hi[axis] = cells.hi[axis].min((number + 1) * thickness);
    slab
}

fn copy_back(own: &mut Subdomain, field: FieldId, launch: &Launch, slab: &CellBox) -> Result<()> {
    let written = launch.writes.iter().filter(|write| write.0 == field);
    let regions = written.map(|write| Region { other: slab.lo, ..region(0, write.1, slab) });
    let Some(table) = own.copy_table(field, &regions.collect_vec())? else { return Ok(()) };
    let ends = [own.fields.next(field), own.fields.current(field)];
    // SAFETY: the slab lies in the block, and once rewound in the back buffer's first planes.
    unsafe { own.launcher.regions(&table, 0, ends) }
}
