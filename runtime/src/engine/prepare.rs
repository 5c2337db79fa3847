//! Works out once what a step or query does on given selections, so that running it is cheap.

use std::rc::Rc;

use itertools::Itertools;
use stencilc_plan::{
    CellBox, DoubleBuffered, Launch, MAX_AXES, PackKernels, Plan, Point, ReductionId, Region,
    Result, Step, StepId, ViewId,
};

use super::Engine;
use super::ghosts::Ghost;
use super::launch::{RegionKind, RegionTable, region};
use crate::boxes::{EMPTY, around, grown, hull};

/// How many different selections are remembered for each routine.
const REMEMBERED: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum Routine {
    Step(StepId),
    /// An index into `Plan::swaps`.
    Swap(usize),
    Reduction(ReductionId),
    View(ViewId),
}

impl Routine {
    pub fn parts(self, plan: &Plan) -> (&[Launch], &[DoubleBuffered], Option<&PackKernels>) {
        fn of_step(step: &Step) -> (&[Launch], &[DoubleBuffered], Option<&PackKernels>) {
            (&step.launches, &step.double_buffered, step.pack_kernels.as_ref())
        }
        let query = match self {
            Self::Step(id) => return of_step(&plan.steps[id.0]),
            Self::Swap(index) => return of_step(&plan.swaps[index].1),
            Self::Reduction(id) => &plan.reductions[id.0],
            Self::View(id) => &plan.views[id.0],
        };
        (std::slice::from_ref(&query.launch), &[], query.pack_kernels.as_ref())
    }
}

/// For each kind of routine, what has been prepared of each.
pub(super) struct Routines([Vec<Vec<Rc<Prepared>>>; 4]);

impl Routines {
    pub fn new(plan: &Plan) -> Self {
        let counts = [plan.steps.len(), plan.swaps.len(), plan.reductions.len(), plan.views.len()];
        Self(counts.map(|count| vec![Vec::new(); count]))
    }

    fn of(&mut self, routine: Routine) -> &mut Vec<Rc<Prepared>> {
        match routine {
            Routine::Step(id) => &mut self.0[0][id.0],
            Routine::Swap(index) => &mut self.0[1][index],
            Routine::Reduction(id) => &mut self.0[2][id.0],
            Routine::View(id) => &mut self.0[3][id.0],
        }
    }
}

pub(super) struct Prepared {
    pub routine: Routine,
    selections: Vec<CellBox>,
    /// One for each launch.
    pub places: Vec<Place>,
    pub needs: Vec<Ghost>,
    /// One for each double-buffered field.
    pub stagings: Vec<Staging>,
    /// The ghost regions of fields that change in place.
    pub spoilt: Vec<Ghost>,
    pub cell_updates: u64,
}

pub(super) struct Place {
    global: CellBox,
    /// This rank's part, with the margin.
    pub local: CellBox,
    pub block: CellBox,
}

pub(super) struct Staging {
    /// From the current allocation to the next, before the launches.
    pub carry: Option<RegionTable>,
    /// The regions of that table.
    pub carried: Vec<Region>,
    pub commit: Commit,
}

pub(super) enum Commit {
    Flip,
    CopyBack(Option<RegionTable>),
}

impl Engine<'_> {
    pub(super) fn prepared(
        &mut self,
        routine: Routine,
        selections: &[CellBox],
    ) -> Result<Rc<Prepared>> {
        let known = self.routines.of(routine);
        if let Some(prepared) = known.iter().rev().find(|known| known.selections == selections) {
            return Ok(Rc::clone(prepared));
        }
        if known.len() == REMEMBERED {
            known.remove(0);
        }
        let prepared = Rc::new(self.prepare(routine, selections)?);
        self.routines.of(routine).push(Rc::clone(&prepared));
        Ok(prepared)
    }

    fn prepare(&mut self, routine: Routine, selections: &[CellBox]) -> Result<Prepared> {
        let (plan, (launches, double_buffered, _)) = (self.plan, routine.parts(self.plan));
        let places: Vec<_> = launches.iter().map(|launch| self.place(launch, selections)).collect();
        let stagings = double_buffered
            .iter()
            .map(|double_buffered| self.staging(double_buffered, launches, &places));
        let stagings = stagings.collect::<Result<Vec<_>>>()?;
        let flips = |field| {
            let mut all = double_buffered.iter().zip(&stagings);
            all.any(|(double_buffered, staging)| {
                double_buffered.field == field && matches!(staging.commit, Commit::Flip)
            })
        };
        let (mut needs, mut spoilt) = (Vec::new(), Vec::new());
        for (launch, Place { global, .. }) in launches.iter().zip(&places) {
            needs.extend(self.ghosts.read_by(plan, launch, global));
            for &written in launch.writes.iter().filter(|&&(field, _)| !flips(field)) {
                spoilt.extend(self.ghosts.spoilt_by(plan, written, global));
            }
        }
        let cell_updates =
            places.iter().map(|place| place.global.cells() as u64).max().unwrap_or(0);
        let [needs, spoilt] =
            [needs, spoilt].map(|ghosts| ghosts.into_iter().sorted().dedup().collect());
        Ok(Prepared {
            routine,
            selections: selections.to_vec(),
            places,
            needs,
            stagings,
            spoilt,
            cell_updates,
        })
    }

    fn place(&self, launch: &Launch, selections: &[CellBox]) -> Place {
        let (space, grids) = (launch.space, &self.plan.program.grids);
        let global = launch.selection.map_or(space.whole(grids), |index| selections[index]);
        let (global, block) =
            (global.intersect(&space.whole(grids)), space.block(grids, self.rank));
        let local = grown(&global.intersect(&block).relative_to(&block.lo), space, launch.margin);
        Place { global, local, block }
    }

    fn staging(
        &mut self,
        double_buffered: &DoubleBuffered,
        launches: &[Launch],
        places: &[Place],
    ) -> Result<Staging> {
        let (plan, id) = (self.plan, double_buffered.field);
        let (field, grids) = (&plan.program.fields[id.0], &plan.program.grids);
        let writers: Vec<Vec<&Place>> = (0..field.component_count())
            .map(|component| {
                let all = launches.iter().zip(places);
                all.filter(|(launch, _)| launch.writes.contains(&(id, component)))
                    .map(|(_, at)| at)
                    .collect()
            })
            .collect();
        let flips = flips(
            plan,
            double_buffered,
            launches,
            &places.iter().map(|at| at.global).collect_vec(),
        );

        let block = field.space.block(grids, self.rank);
        let all = grown(&block.relative_to(&block.lo), field.space, field.manual_halo.unwrap_or(0));
        let order = plan.storage(id).axis_order();
        let (mut carried, mut returned) = (Vec::new(), Vec::new());
        for (component, writers) in writers.iter().enumerate() {
            let in_place =
                |cells: &CellBox| Region { other: cells.lo, ..region(0, component, cells) };
            let scope = if flips { all } else { hull(writers.iter().map(|place| place.local)) };
            let first = writers.first().map_or(EMPTY, |place| place.local);
            carried.extend(around(&scope, &first, &order).iter().map(in_place));
            returned.push(in_place(&scope));
        }
        let kernel = plan.fields[id.0].pack_kernels.copy;
        let mut table =
            |regions| self.launcher.table(kernel, RegionKind::Copy, regions, |_| order.clone());
        let commit = if flips { Commit::Flip } else { Commit::CopyBack(table(&returned)?) };
        Ok(Staging { carry: table(&carried)?, carried, commit })
    }
}

/// Whether a double-buffered field trades allocations, as it does unless copying back moves fewer cells.
/// `boxes` are the launches' global ones.
pub(super) fn flips(
    plan: &Plan,
    double_buffered: &DoubleBuffered,
    launches: &[Launch],
    boxes: &[CellBox],
) -> bool {
    let field = &plan.program.fields[double_buffered.field.0];
    let (mut flip_cost, mut copy_back_cost) = (0, 0);
    for component in 0..field.component_count() {
        let writes = |(launch, _): &(&Launch, _)| {
            launch.writes.contains(&(double_buffered.field, component))
        };
        let written = launches.iter().zip(boxes).filter(writes).map(|(_, &cells)| cells);
        let first = written.clone().next().map_or(0, |cells| cells.cells());
        flip_cost += field.space.whole(&plan.program.grids).cells() - first;
        copy_back_cost += 2 * hull(written).cells() - first;
    }
    !double_buffered.rotated.is_empty() || flip_cost <= copy_back_cost
}

impl Place {
    /// The cells that read nothing beyond the sides that wait.
    pub fn interior(&self, reach: &[Point; 2], waits: &[[bool; MAX_AXES]; 2]) -> CellBox {
        let mut interior = self.local;
        for axis in 0..MAX_AXES {
            if waits[0][axis] {
                interior.lo[axis] = interior.lo[axis].max(reach[0][axis]);
            }
            if waits[1][axis] {
                interior.hi[axis] = interior.hi[axis].min(self.block.extent(axis) - reach[1][axis]);
            }
        }
        interior
    }
}
