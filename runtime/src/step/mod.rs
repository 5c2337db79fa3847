//! Runs one step or reduction, now. A step's messages travel while its first launch works on the
//! cells that do not wait for them: pack, send, interior, unpack, boundary regions.

mod along;
mod overlap;
mod prepare;

use std::rc::Rc;
use std::sync::Arc;

use stencilc_plan::{
    CellBox, Diagnostic, DoubleBuffered, FieldId, Partials, Ranks, ReductionId, Result, Scalar,
    ScatterId, StepId, Sweep, ViewId,
};

use self::overlap::{in_whole_groups, queue_for};
use self::prepare::Routines;
pub use self::prepare::{Commit, Prepared, Routine};
use crate::boxes::around;
use crate::device::Queue;
use crate::device::points::Points;
use crate::halo::{Halos, Job};
use crate::launch::{CellCall, Subdomain};
use crate::places::{Sampled, Samplers, Scatters, Windows};

pub struct Stepper<'a> {
    pub own: Subdomain<'a>,
    pub halos: Halos<'a>,
    windows: Windows,
    scatters: Scatters,
    samplers: Samplers,
    routines: Routines,
}

impl<'a> Stepper<'a> {
    pub fn new(own: Subdomain<'a>, halos: Halos<'a>) -> Self {
        let (windows, scatters) =
            (Windows::new(own.plan.windows.len()), Scatters::new(own.plan.scatters.len()));
        Self {
            routines: Routines::new(own.plan),
            own,
            halos,
            windows,
            scatters,
            samplers: Samplers::default(),
        }
    }

    pub fn prepared(&mut self, routine: Routine, selections: &[CellBox]) -> Result<Rc<Prepared>> {
        self.routines.get(&mut self.own, &self.halos.ghosts, routine, selections)
    }

    /// Collective. Runs one of the program's own steps.
    pub fn run(&mut self, prepared: &Prepared, slots: &[Scalar]) -> Result<()> {
        self.own.launcher.enter(|| prepared.routine.activity())?;
        self.compute(prepared, slots, None)?;
        self.note_work(prepared, 1)?;
        self.own.launcher.leave()
    }

    /// Collective. If the step's kernel also reduces, it adds to the partials.
    pub fn compute(
        &mut self,
        prepared: &Prepared,
        slots: &[Scalar],
        mut reducing: Option<(ReductionId, &mut Partials)>,
    ) -> Result<()> {
        self.own.arrays.forget_storage();
        if prepared.reads_at_places {
            self.provide(prepared, slots)?;
        }
        if let Some(sweep) = prepared.divided_sweep {
            return self.take_turns(prepared, sweep, slots);
        }
        let Self { own, halos, .. } = self;
        let (launches, double_buffered, pack_kernels) = prepared.routine.parts(own.plan);
        let exchange = halos.plan_for(own, Job::ALL, &prepared.needs, pack_kernels, None)?;
        let mut under_way = match &exchange {
            Some(plan) => {
                let queue = queue_for(&mut *own.launcher.device, plan, launches, double_buffered);
                Some((plan, halos.messenger.start(own, plan, queue)?))
            }
            None => own.world.keep_pace().map(|()| None)?,
        };
        for (buffered, back) in double_buffered.iter().zip(&prepared.back_buffers) {
            own.fields.reserve(own.plan, buffered)?;
            if let Some(carry) = &back.carry {
                let ends = [own.fields.current(buffered.field), own.fields.next(buffered.field)];
                // SAFETY: the table was built for this field's storage, which both allocations have.
                unsafe { own.launcher.regions(carry, 0, ends)? };
            }
        }

        for (launch, place) in launches.iter().zip(&prepared.places) {
            let call = CellCall { launch, origin: &place.block.lo, slots, output: None };
            let mut compute =
                |own: &mut Subdomain, cells: &CellBox, meanwhile: &mut dyn FnMut()| {
                    match &mut reducing {
                        Some((id, total)) => own.launch_reduction(&call, cells, (*id, total)),
                        None => own.launch(&call, cells, meanwhile),
                    }
                };
            if let Some((plan, mut request)) = under_way.take() {
                let (tiling, queue) = (own.launcher.tiling(launch.kernel)?, request.queue);
                let mut interior = place.interior(&launch.reach, &plan.waits);
                if let (Queue::Urgent, Some(&axis)) = (queue, tiling.order.last()) {
                    interior =
                        in_whole_groups(interior, axis, place.block.extent(axis), launch, plan);
                }
                own.launcher.order(Queue::Main, queue)?;
                compute(own, &interior, &mut || request.nudge())?;
                own.launcher.select(queue);
                halos.messenger.complete(own, plan, request)?;
                if interior != place.local {
                    // A sweep's axis is whole here, so no region cuts across it.
                    for region in around(&place.local, &interior, &tiling.order) {
                        compute(own, &region, &mut || ())?;
                    }
                }
                own.launcher.select(Queue::Main);
                own.launcher.order(queue, Queue::Main)?;
            } else {
                compute(own, &place.local, &mut || ())?;
            }
            own.await_checks(launch, &place.local, slots)?;
        }
        self.commit(double_buffered, prepared)
    }

    /// Collective. The blocks along a sweep's axis follow one another, each with fresh ghost cells.
    fn take_turns(
        &mut self,
        prepared: &Prepared,
        Sweep { axis, backward }: Sweep,
        slots: &[Scalar],
    ) -> Result<()> {
        let (launch, place) = (&prepared.routine.parts(self.own.plan).0[0], &prepared.places[0]);
        let along = &self.own.plan.program.grids[launch.space.grid.0].axes[axis];
        for turn in 0..along.blocks {
            self.refresh(prepared)?;
            if along.block_of_rank(self.own.rank)
                == if backward { along.blocks - 1 - turn } else { turn }
            {
                self.own.launch(
                    &CellCall { launch, origin: &place.block.lo, slots, output: None },
                    &place.local,
                    &mut || (),
                )?;
                self.own.await_checks(launch, &place.local, slots)?;
            }
            self.commit(&[], prepared)?;
        }
        Ok(())
    }

    /// Makes a step's results the fields' values.
    pub fn commit(
        &mut self,
        double_buffered: &[DoubleBuffered],
        prepared: &Prepared,
    ) -> Result<()> {
        let Subdomain { fields, launcher, .. } = &mut self.own;
        for (buffered, back) in double_buffered.iter().zip(&prepared.back_buffers) {
            let Commit::CopyBack(table) = &back.commit else {
                fields.flip(buffered);
                continue;
            };
            if let Some(table) = table {
                let ends = [fields.next(buffered.field), fields.current(buffered.field)];
                // SAFETY: as for the carry.
                unsafe { launcher.regions(table, 0, ends)? };
            }
            fields.release(buffered.field);
        }
        prepared.spoilt.iter().for_each(|it| fields.ghosts_of(it.field).fresh[it.region] = false);
        Ok(())
    }

    /// The step that swaps two fields, unless they just trade allocations.
    pub fn copying_swap(&self, a: FieldId, b: FieldId) -> Option<usize> {
        self.own.plan.swaps.iter().position(|swap| swap.0 == [a, b] || swap.0 == [b, a])
    }

    /// Collective.
    pub fn swap(&mut self, a: FieldId, b: FieldId) -> Result<()> {
        let plan = self.own.plan;
        if let Some(index) = self.copying_swap(a, b) {
            let all = plan.program.fields[a.0].space.whole(&plan.program.grids);
            let prepared = self.prepared(Routine::Swap(index), &[all])?;
            return self.run(&prepared, &[]);
        }
        if plan.fields[a.0].storage != plan.fields[b.0].storage {
            return Err(Diagnostic::bug("a swap", "the fields are stored differently"));
        }
        self.own.arrays.forget_storage();
        self.own.fields.swap(a, b);
        [a, b].into_iter().for_each(|field| self.own.versions.raise(field));
        Ok(())
    }

    /// Collective. Brings up to date the ghost cells that a routine reads.
    pub fn refresh(&mut self, prepared: &Prepared) -> Result<()> {
        let pack_kernels = prepared.routine.parts(self.own.plan).2;
        self.halos.update(&mut self.own, Job::ALL, &prepared.needs, pack_kernels)
    }

    /// Collective. Like [`Self::refresh`], and then fills the routine's windows.
    fn provide(&mut self, prepared: &Prepared, slots: &[Scalar]) -> Result<()> {
        self.refresh(prepared)?;
        for (launch, place) in prepared.routine.parts(self.own.plan).0.iter().zip(&prepared.places)
        {
            for window in launch.windows() {
                self.windows.fill(
                    &mut self.own,
                    &mut self.halos.messenger,
                    window,
                    &place.global,
                    slots,
                )?;
            }
        }
        Ok(())
    }

    /// Collective.
    pub fn prepare_view(&mut self, view: ViewId, cells: &CellBox, slots: &[Scalar]) -> Result<()> {
        let prepared = self.prepared(Routine::View(view), std::slice::from_ref(cells))?;
        self.provide(&prepared, slots)
    }

    /// Collective.
    pub fn collect(&mut self, id: ScatterId, cells: &CellBox, slots: &[Scalar]) -> Result<()> {
        let scatter = &self.own.plan.program.scatters[id.0];
        if self.scatters.has_new_places(&self.own, id, cells, slots) {
            self.prepare_view(scatter.places, cells, slots)?;
            self.scatters.route(&mut self.own, &mut self.halos.messenger, id, cells, slots)?;
        }
        self.prepare_view(scatter.values, cells, slots)?;
        self.scatters.collect(&mut self.own, id, cells, slots)
    }

    /// Collective.
    pub fn scatter(&mut self, id: ScatterId) -> Result<()> {
        self.scatters.apply(&mut self.own, &mut self.halos.messenger, id)
    }

    /// Collective. See [`Scatters::put_off`].
    pub fn put_off_scatter(&mut self, id: ScatterId) -> Result<(Arc<Points>, Vec<u64>)> {
        self.scatters.put_off(&mut self.own, &mut self.halos.messenger, id)
    }

    /// See [`Samplers::note`].
    pub fn note_samples(
        &mut self,
        id: StepId,
        prepared: &Prepared,
        slots: &[Scalar],
        wanted: bool,
    ) -> Result<Option<Vec<Sampled>>> {
        self.samplers.note(
            &mut self.own,
            &self.windows,
            (id, &prepared.places[0].global),
            slots,
            wanted,
        )
    }

    /// Collective.
    pub fn reduce(&mut self, prepared: &Prepared, slots: &[Scalar]) -> Result<Partials> {
        let Routine::Reduction(id) = prepared.routine else {
            return Err(Diagnostic::bug("a reduction", "another routine has been prepared"));
        };
        self.provide(prepared, slots)?;
        let (launch, place) = (&prepared.routine.parts(self.own.plan).0[0], &prepared.places[0]);
        let call = CellCall { launch, origin: &place.block.lo, slots, output: None };
        self.own.launcher.enter(|| prepared.routine.activity())?;
        let mut total = self.own.plan.program.empty_partials(id);
        self.own.launch_reduction(&call, &place.local, (id, &mut total))?;
        self.own.await_checks(launch, &place.local, slots)?;
        self.note_work(prepared, 1)?;
        self.own.launcher.leave().map(|()| total)
    }

    /// Tells the watch that the device has been given the work of so many calls of a routine.
    #[inline]
    pub fn note_work(&mut self, prepared: &Prepared, calls: u64) -> Result<()> {
        let Subdomain { plan, launcher, .. } = &mut self.own;
        launcher.credit(|account| {
            for (launch, place) in prepared.routine.parts(plan).0.iter().zip(&prepared.places) {
                *account.cells.entry(launch.kernel).or_default() +=
                    calls * place.local.cells() as u64;
            }
            account.calls += calls;
        });
        if let (Some(pace), Routine::Step(_)) = (launcher.watch.pace, prepared.routine)
            && pace.advance(calls, calls * prepared.cell_updates)
        {
            launcher.device.finish()?;
            pace.look();
        }
        Ok(())
    }
}
