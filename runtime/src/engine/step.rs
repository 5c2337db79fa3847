//! Runs steps and reductions. A step's messages travel while the first launch works on the cells
//! that do not wait for them: pack, send, interior, unpack, rim.

use std::rc::Rc;

use stencilc_plan::{CellBox, DoubleBuffered, Partial, Ranks, ReductionId, Result, Scalar};

use super::Engine;
use super::launch::{CellCall, Output};
use super::overlap::in_whole_groups;
use super::prepare::{Commit, Prepared, Routine};
use crate::boxes::around;
use crate::device::Queue;

impl Engine<'_> {
    /// Collective.
    pub(super) fn run(
        &mut self,
        routine: Routine,
        prepared: &Prepared,
        slots: &[Scalar],
    ) -> Result<()> {
        let (launches, double_buffered, pack_kernels) = routine.parts(self.plan);
        self.launcher.enter(|| routine.activity())?;
        self.arrays.forget_storage();
        let route = self.route_for(&prepared.needs, pack_kernels)?;
        let mut under_way = match &route {
            Some(route) => {
                let queue = self.queue_for(route, launches, double_buffered);
                Some((route, self.depart(route, queue)?))
            }
            None => self.world.keep_pace().map(|()| None)?,
        };

        for (double_buffered, staging) in double_buffered.iter().zip(&prepared.stagings) {
            self.fields.stage(self.plan, double_buffered)?;
            if let Some(carry) = &staging.carry {
                let ends = [
                    self.fields.current(double_buffered.field),
                    self.fields.next(double_buffered.field),
                ];
                // SAFETY: the table was built for this field's storage, which both allocations have.
                unsafe { self.launcher.regions(carry, 0, ends)? };
            }
        }

        let output = &Output::default();
        for (launch, place) in launches.iter().zip(&prepared.places) {
            let call = CellCall { launch, origin: &place.block.lo, slots, output };
            if let Some((route, mut journey)) = under_way.take() {
                let (tiling, mut interior) = (
                    self.launcher.tiling(launch.kernel)?,
                    place.interior(&launch.reach, &route.waits),
                );
                let queue = journey.queue;
                if let (Queue::Urgent, Some(&axis)) = (queue, tiling.order.last()) {
                    interior =
                        in_whole_groups(interior, axis, place.block.extent(axis), launch, route);
                }
                self.order(Queue::Main, queue)?;
                self.launch(&call, &interior, &mut || journey.nudge())?;
                self.select(queue);
                self.arrive(route, journey)?;
                if interior != place.local {
                    // A sweep's axis is never divided among ranks, so no rim cuts across it.
                    for rim in around(&place.local, &interior, &tiling.order) {
                        self.launch(&call, &rim, &mut || ())?;
                    }
                }
                self.select(Queue::Main);
                self.order(queue, Queue::Main)?;
            } else {
                self.launch(&call, &place.local, &mut || ())?;
            }
            self.check_indices(launch)?;
        }
        self.commit(double_buffered, prepared)?;
        self.launcher.leave()
    }

    /// Makes a step's results the fields' values.
    pub(super) fn commit(
        &mut self,
        double_buffered: &[DoubleBuffered],
        prepared: &Prepared,
    ) -> Result<()> {
        for (double_buffered, staging) in double_buffered.iter().zip(&prepared.stagings) {
            match &staging.commit {
                Commit::Flip => self.fields.flip(double_buffered),
                Commit::CopyBack(table) => {
                    if let Some(table) = table {
                        let ends = [
                            self.fields.next(double_buffered.field),
                            self.fields.current(double_buffered.field),
                        ];
                        // SAFETY: as for the carry.
                        unsafe { self.launcher.regions(table, 0, ends)? };
                    }
                    self.fields.unstage(double_buffered.field);
                }
            }
        }
        for ghost in &prepared.spoilt {
            self.fields.ghosts_of(ghost.field).fresh[ghost.region] = false;
        }
        self.note_step(prepared)
    }

    /// Collective. Refreshes the ghost cells that a reduction or view reads.
    pub(super) fn ready_query(&mut self, query: Routine, cells: &CellBox) -> Result<Rc<Prepared>> {
        let prepared = self.prepared(query, std::slice::from_ref(cells))?;
        self.flush()?;
        self.refresh(&prepared.needs, query.parts(self.plan).2)?;
        Ok(prepared)
    }

    pub(super) fn run_reduction(
        &mut self,
        id: ReductionId,
        cells: &CellBox,
        slots: &[Scalar],
    ) -> Result<Partial> {
        let prepared = self.ready_query(Routine::Reduction(id), cells)?;
        let (launch, place) = (&self.plan.reductions[id.0].launch, &prepared.places[0]);
        let call = CellCall { launch, origin: &place.block.lo, slots, output: &Output::default() };
        let reducer = self.plan.program.reductions[id.0].reducer;
        self.launcher.enter(|| prepared.routine.activity())?;
        let partial = self.launch_reduction(&call, &place.local, reducer)?;
        self.check_indices(launch)?;
        self.note_work(&prepared, 1)?;
        self.launcher.leave()?;
        Ok(partial)
    }
}
