//! Works out once what a step or query does on given selections, so that running it is cheap.

use std::rc::Rc;

use itertools::Itertools;
use stencilc_plan::{
    CellBox, DoubleBuffered, Launch, MAX_AXES, PackKernels, Plan, Point, ReductionId, Region,
    Result, Step, StepId, Sweep, ViewId,
};

use crate::boxes::{around, grown};
use crate::halo::{Ghost, Ghosts};
use crate::launch::{RegionTable, Subdomain, region};
use crate::watch::Activity;

/// How many different selections are remembered for each routine.
const REMEMBERED: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Routine {
    Step(StepId),
    /// An index into `Plan::swaps`.
    Swap(usize),
    Reduction(ReductionId),
    View(ViewId),
}

impl Routine {
    pub fn activity(self) -> Activity {
        match self {
            Self::Step(id) => Activity::Step(id),
            Self::Swap(index) => Activity::Swap(index),
            Self::Reduction(id) => Activity::Reduction(id),
            Self::View(_) => Activity::Control,
        }
    }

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
pub struct Routines([Vec<Vec<Rc<Prepared>>>; 4]);

impl Routines {
    pub fn new(plan: &Plan) -> Self {
        let counts = [plan.steps.len(), plan.swaps.len(), plan.reductions.len(), plan.views.len()];
        Self(counts.map(|count| vec![Vec::new(); count]))
    }

    pub fn get(
        &mut self,
        own: &mut Subdomain,
        ghosts: &Ghosts,
        routine: Routine,
        selections: &[CellBox],
    ) -> Result<Rc<Prepared>> {
        let known = match routine {
            Routine::Step(id) => &mut self.0[0][id.0],
            Routine::Swap(index) => &mut self.0[1][index],
            Routine::Reduction(id) => &mut self.0[2][id.0],
            Routine::View(id) => &mut self.0[3][id.0],
        };
        if let Some(prepared) = known.iter().rev().find(|known| known.selections == selections) {
            return Ok(Rc::clone(prepared));
        }
        if known.len() == REMEMBERED {
            known.remove(0);
        }
        let prepared = Rc::new(prepare(own, ghosts, routine, selections)?);
        known.push(Rc::clone(&prepared));
        Ok(prepared)
    }
}

pub struct Prepared {
    pub routine: Routine,
    selections: Vec<CellBox>,
    /// One for each launch.
    pub places: Vec<Place>,
    pub needs: Vec<Ghost>,
    /// One for each double-buffered field.
    pub back_buffers: Vec<BackBuffer>,
    /// The ghost regions of fields that change in place.
    pub spoilt: Vec<Ghost>,
    pub cell_updates: u64,
    pub reads_at_places: bool,
    /// Unless the ranks need not take turns.
    pub divided_sweep: Option<Sweep>,
}

pub struct Place {
    pub global: CellBox,
    /// This rank's part, with the margin.
    pub local: CellBox,
    pub block: CellBox,
}

pub struct BackBuffer {
    /// From the current allocation to the next, before the launches.
    pub carry: Option<RegionTable>,
    /// The regions of that table.
    pub carried: Vec<Region>,
    pub commit: Commit,
}

pub enum Commit {
    Flip,
    CopyBack(Option<RegionTable>),
}

fn prepare(
    own: &mut Subdomain,
    ghosts: &Ghosts,
    routine: Routine,
    selections: &[CellBox],
) -> Result<Prepared> {
    let (launches, double_buffered, _) = routine.parts(own.plan);
    let places = launches.iter().map(|launch| Place::of(own, launch, selections)).collect_vec();
    let back_buffers = double_buffered.iter().map(|it| back_buffer(own, it, launches, &places));
    let back_buffers: Vec<_> = back_buffers.try_collect()?;
    let flips = |field| {
        let mut all = double_buffered.iter().zip(&back_buffers);
        all.any(|(buffered, back)| buffered.field == field && matches!(back.commit, Commit::Flip))
    };
    let (mut needs, mut spoilt) = (Vec::new(), Vec::new());
    for (launch, Place { global, .. }) in launches.iter().zip(&places) {
        needs.extend(ghosts.read_by(launch, global));
        for &written in launch.writes.iter().filter(|&&(field, _)| !flips(field)) {
            spoilt.extend(ghosts.spoilt_by(written, global));
        }
    }
    let cell_updates = places.iter().map(|place| place.global.cells() as u64).max().unwrap_or(0);
    let [needs, spoilt] = [needs, spoilt].map(|it| it.into_iter().sorted().dedup().collect());
    let selections = selections.to_vec();
    let reads_at_places =
        launches.iter().any(|it| !it.placed_needs.is_empty() || it.windows().next().is_some());
    let divided_sweep = launches.iter().find_map(|launch| {
        launch
            .sweep
            .filter(|sweep| own.plan.program.grids[launch.space.grid.0].axes[sweep.axis].blocks > 1)
    });
    Ok(Prepared {
        routine,
        selections,
        places,
        needs,
        back_buffers,
        spoilt,
        cell_updates,
        reads_at_places,
        divided_sweep,
    })
}

fn back_buffer(
    own: &mut Subdomain,
    buffered: &DoubleBuffered,
    launches: &[Launch],
    places: &[Place],
) -> Result<BackBuffer> {
    let (program, id) = (&own.plan.program, buffered.field);
    let writers = |component: usize| {
        let all = launches.iter().zip(places);
        all.filter(move |(launch, _)| launch.writes.contains(&(id, component))).map(|(_, at)| at)
    };
    let flips =
        buffered.flips(program, |component| writers(component).map(|at| at.global).collect());
    let field = &program.fields[id.0];
    let block = field.space.block(&program.grids, own.rank);
    let all = grown(&block.relative_to(&block.lo), field.space, field.manual_halo.unwrap_or(0));
    let (order, mut carried, mut returned) =
        (own.plan.storage(id).axis_order(), Vec::new(), Vec::new());
    for component in 0..field.component_count() {
        let in_place = |cells: &CellBox| Region { other: cells.lo, ..region(0, component, cells) };
        let mut written = writers(component).map(|place| place.local);
        let scope = if flips { all } else { CellBox::hull(written.clone()) };
        let first = written.next().unwrap_or(CellBox::EMPTY);
        carried.extend(around(&scope, &first, &order).iter().map(in_place));
        returned.push(in_place(&scope));
    }
    let commit =
        if flips { Commit::Flip } else { Commit::CopyBack(own.copy_table(id, &returned)?) };
    Ok(BackBuffer { carry: own.copy_table(id, &carried)?, carried, commit })
}

impl Place {
    fn of(own: &Subdomain, launch: &Launch, selections: &[CellBox]) -> Self {
        let (space, grids) = (launch.space, &own.plan.program.grids);
        let global = launch.selection.map_or(space.whole(grids), |index| selections[index]);
        let (global, block) = (global.intersect(&space.whole(grids)), space.block(grids, own.rank));
        let local = grown(&global.intersect(&block).relative_to(&block.lo), space, launch.margin);
        Self { global, local, block }
    }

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
