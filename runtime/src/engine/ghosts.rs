//! Inferred exchanges: finds the ghost regions that are needed and stale, and a route for them.
//!
//! Invariant: no kernel reads a ghost cell that is older than the last write of its source.

use std::array::from_fn;
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use stencilc_plan::{
    CellBox, Diagnostic, FieldId, Launch, Need, PackKernels, Plan, Point, Ranks, Result, Rule,
    StepId,
};

use super::Engine;
use super::geometry::Halo;
use super::route::{Route, RouteBuilder};

/// More routes than this are forgotten, and built again when they come up.
const MAX_ROUTES: usize = 256;

pub(super) struct Ghosts {
    /// For each storage, the regions that any launch needs of any of its fields.
    regions: Vec<Vec<GhostRegion>>,
    routes: FxHashMap<RouteKey, Rc<Route>>,
    /// The last key, kept for its room.
    key: RouteKey,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct RouteKey {
    /// Its address.
    pack_kernels: usize,
    chores: Vec<Chore>,
    /// The step that has left its fields displaced.
    displacer: Option<StepId>,
}

struct GhostRegion {
    component: usize,
    depth: Point,
    /// The regions that lie within this one, itself among them.
    covers: Vec<usize>,
}

/// One of the ghost regions of a field's storage.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Ghost {
    pub field: FieldId,
    pub region: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Chore(Ghost, Job);

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Job {
    Refresh,
    FillConstants,
}

impl Ghosts {
    pub fn new(plan: &Plan) -> Self {
        let steps = plan.steps.iter().chain(plan.swaps.iter().map(|(_, step)| step));
        let queries = plan.reductions.iter().chain(&plan.views).map(|query| &query.launch);
        let mut regions: Vec<Vec<GhostRegion>> = plan.storages.iter().map(|_| Vec::new()).collect();
        for launch in steps.flat_map(|step| &step.launches).chain(queries) {
            for need @ &Need { field, component, depth } in &launch.needs {
                let regions = &mut regions[plan.fields[field.0].storage.0];
                if !regions.iter().any(|region| region.is(need)) {
                    regions.push(GhostRegion { component, depth, covers: Vec::new() });
                }
            }
        }
        for regions in &mut regions {
            for outer in 0..regions.len() {
                let is_within = |inner: &usize| regions[*inner].is_within(&regions[outer]);
                regions[outer].covers = (0..regions.len()).filter(is_within).collect();
            }
        }
        Self { regions, routes: FxHashMap::default(), key: RouteKey::default() }
    }

    /// From now on, routes find this step's fields displaced; see `stencilc_plan::InPlace`.
    pub fn displace(&mut self, step: Option<StepId>) {
        self.key.displacer = step;
    }

    pub fn count(&self, storage: usize) -> usize {
        self.regions[storage].len()
    }

    /// The regions that a launch needs, but for those that it never gets to from this global box.
    pub fn read_by(
        &self,
        plan: &Plan,
        launch: &Launch,
        cells: &CellBox,
    ) -> impl Iterator<Item = Ghost> {
        launch.needs.iter().filter_map(move |need @ &Need { field, depth, .. }| {
            // A need can be shallower than its shift, if the selection keeps away from the wall.
            let reach = |axis: usize| launch.reach[usize::from(depth[axis] > 0)][axis];
            let shift = from_fn(|axis| depth[axis].signum() * reach(axis));
            let region = self.of(plan, field).iter().position(|region| region.is(need))?;
            halo(plan, field, shift).is_read_from(cells).then_some(Ghost { field, region })
        })
    }

    /// The regions that go stale when one component is written in this global box.
    pub fn spoilt_by(
        &self,
        plan: &Plan,
        (field, component): (FieldId, usize),
        cells: &CellBox,
    ) -> impl Iterator<Item = Ghost> {
        let is_spoilt = move |region: &GhostRegion| {
            region.component == component && halo(plan, field, region.depth).may_derive_from(cells)
        };
        let regions = self.of(plan, field).iter().enumerate();
        regions
            .filter(move |(_, region)| is_spoilt(region))
            .map(move |(region, _)| Ghost { field, region })
    }

    /// A region's component and depth.
    pub fn region(&self, plan: &Plan, ghost: Ghost) -> (usize, Point) {
        let GhostRegion { component, depth, .. } = self.of(plan, ghost.field)[ghost.region];
        (component, depth)
    }

    fn of(&self, plan: &Plan, field: FieldId) -> &[GhostRegion] {
        &self.regions[plan.fields[field.0].storage.0]
    }
}

impl GhostRegion {
    fn is(&self, need: &Need) -> bool {
        self.component == need.component && self.depth == need.depth
    }

    fn is_within(&self, outer: &Self) -> bool {
        let is_shallower = |(a, b): (&i64, &i64)| a.signum() == b.signum() && a.abs() <= b.abs();
        self.component == outer.component && self.depth.iter().zip(&outer.depth).all(is_shallower)
    }
}

pub(super) fn halo(plan: &Plan, field: FieldId, depth: Point) -> Halo<'_> {
    let field = &plan.program.fields[field.0];
    Halo { grid: &plan.program.grids[field.space.grid.0], field, depth }
}

impl Engine<'_> {
    /// Collective. Brings these regions up to date.
    pub(super) fn refresh(
        &mut self,
        needs: &[Ghost],
        pack_kernels: Option<&PackKernels>,
    ) -> Result<()> {
        match self.route_for(needs, pack_kernels)? {
            Some(route) => self.travel(&route),
            None => self.world.keep_pace(),
        }
    }

    /// Collective. Gives just the cells beyond `constant` sides their values.
    pub(super) fn fill_constants(
        &mut self,
        needs: &[Ghost],
        pack_kernels: Option<&PackKernels>,
    ) -> Result<()> {
        let route = self.route_of(&[Job::FillConstants], needs, pack_kernels)?;
        route.map_or(Ok(()), |route| self.travel(&route))
    }

    /// The route that brings these regions up to date, if any is stale. They count as fresh now.
    pub(super) fn route_for(
        &mut self,
        needs: &[Ghost],
        pack_kernels: Option<&PackKernels>,
    ) -> Result<Option<Rc<Route>>> {
        self.route_of(&[Job::Refresh, Job::FillConstants], needs, pack_kernels)
    }

    fn route_of(
        &mut self,
        jobs: &[Job],
        needs: &[Ghost],
        pack_kernels: Option<&PackKernels>,
    ) -> Result<Option<Rc<Route>>> {
        let mut chores = std::mem::take(&mut self.ghosts.key.chores);
        chores.clear();
        for &ghost in needs {
            let state = self.fields.ghosts_of(ghost.field);
            let region = &self.ghosts.of(self.plan, ghost.field)[ghost.region];
            for &job in jobs {
                let done = if job == Job::Refresh { &mut state.fresh } else { &mut state.filled };
                if !done[ghost.region] {
                    region.covers.iter().for_each(|&inner| done[inner] = true);
                    chores.push(Chore(ghost, job));
                }
            }
        }
        // The fill of a field without a `constant` side is no work, and needs no route of its own.
        chores.retain(|&Chore(ghost, job)| {
            let rules = &self.plan.program.fields[ghost.field.0].boundary;
            job == Job::Refresh || rules.as_flattened().contains(&Some(Rule::Constant))
        });
        self.ghosts.key.pack_kernels =
            pack_kernels.map_or(0, |pack_kernels| std::ptr::from_ref(pack_kernels).addr());
        self.ghosts.key.chores = chores;
        if self.ghosts.key.chores.is_empty() {
            return Ok(None);
        }
        if let Some(route) = self.ghosts.routes.get(&self.ghosts.key) {
            return Ok(Some(Rc::clone(route)));
        }
        let pack_kernels =
            pack_kernels.ok_or_else(|| Diagnostic::bug("an exchange", "needs without a mover"))?;
        let route = Rc::new(self.build_route(pack_kernels)?);
        if self.ghosts.routes.len() >= MAX_ROUTES {
            self.ghosts.routes.clear();
        }
        self.ghosts.routes.insert(self.ghosts.key.clone(), Rc::clone(&route));
        Ok(Some(route))
    }

    fn build_route(&mut self, pack_kernels: &PackKernels) -> Result<Route> {
        // Regions on one side overlap, and no cell may be written twice: take the box around them.
        let mut merged = BTreeMap::new();
        for &Chore(ghost, job) in &self.ghosts.key.chores {
            let (component, depth) = self.ghosts.region(self.plan, ghost);
            let side = depth.map(i64::signum);
            let widest: &mut Point = merged.entry((ghost.field, side, component, job)).or_default();
            *widest = from_fn(|axis| side[axis] * depth[axis].abs().max(widest[axis].abs()));
        }
        let mut builder = RouteBuilder::new(self.plan, self.rank, pack_kernels, &mut self.ledger);
        for ((field, _, component, job), depth) in merged {
            let position = pack_kernels.fields.iter().position(|&moved| moved == field);
            let position = position
                .ok_or_else(|| Diagnostic::bug("an exchange", "a need outside the mover"))?;
            match job {
                Job::Refresh => builder.refresh(position, component, depth),
                Job::FillConstants => builder.fill_constants(position, component, depth),
            }
        }
        let launches =
            self.ghosts.key.displacer.iter().flat_map(|id| &self.plan.steps[id.0].launches);
        for (field, by) in launches.flat_map(|launch| &launch.in_place).flat_map(|way| &way.fields)
        {
            builder.displace(*field, by);
        }
        builder.build(&mut self.launcher)
    }
}
