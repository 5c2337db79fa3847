//! Exchanges ghost cells: those that are needed and stale, and those of a declared exchange.
//!
//! Invariant: no kernel reads a ghost cell that is older than the last write of its source.

mod delivery;
mod geometry;
mod ghosts;
mod plan;
mod section;
mod survey;
mod traffic;
mod transfer;

use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{
    Combine, Diagnostic, ExchangeId, ExchangeLine, GhostRegion, PackKernels, Program, Ranks,
    Result, Rule,
};

pub use self::delivery::{Consignment, Delivery, Stretches};
pub use self::geometry::Halo;
pub use self::ghosts::{Ghost, Ghosts};
pub use self::plan::ExchangePlan;
use self::plan::{KnownPieces, Planner};
pub use self::section::{Scope, Section, Slab};
pub use self::survey::Freight;
pub use self::traffic::Traffic;
pub use self::transfer::Messenger;
use crate::launch::Subdomain;
use crate::watch::Activity;

/// More plans than this are forgotten, and made again when they come up.
pub const MOST_PLANS: usize = 2048;

pub struct Halos<'a> {
    pub ghosts: Ghosts<'a>,
    pub messenger: Messenger,
    inferred: FxHashMap<Key, Rc<ExchangePlan>>,
    pieces: KnownPieces,
    /// The last key, kept for its room.
    key: Key,
    /// The phases of each declared exchange that has run.
    declared: FxHashMap<ExchangeId, Rc<[ExchangePlan]>>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Key {
    /// Their address.
    pack_kernels: usize,
    /// Each with its component's offset in memory.
    stale: Vec<(Ghost, Job, i64)>,
    scope: Option<Scope>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Job {
    /// Brings the cells that derive from others up to date.
    Refresh,
    /// Gives the cells beyond `constant` sides their values.
    FillConstants,
}

impl Job {
    pub const ALL: &[Self] = &[Self::Refresh, Self::FillConstants];
}

impl<'a> Halos<'a> {
    pub fn new(ghosts: Ghosts<'a>, messenger: Messenger) -> Self {
        Self {
            ghosts,
            messenger,
            inferred: <_>::default(),
            pieces: <_>::default(),
            key: Key::default(),
            declared: <_>::default(),
        }
    }

    /// Collective. Does these jobs on the regions.
    pub fn update(
        &mut self,
        own: &mut Subdomain<'a>,
        jobs: &[Job],
        needs: &[Ghost],
        pack_kernels: Option<&PackKernels>,
    ) -> Result<()> {
        self.update_within(own, jobs, needs, pack_kernels, None)
    }

    /// Collective. The regions count as done, so the caller must do their cells outside the scope too.
    pub fn update_within(
        &mut self,
        own: &mut Subdomain<'a>,
        jobs: &[Job],
        needs: &[Ghost],
        pack_kernels: Option<&PackKernels>,
        scope: Option<Scope>,
    ) -> Result<()> {
        match self.plan_for(own, jobs, needs, pack_kernels, scope)? {
            Some(plan) => self.messenger.exchange(own, &plan),
            None => own.world.keep_pace(),
        }
    }

    /// The plan for those of the jobs that are due, if any is. They count as done now.
    pub fn plan_for(
        &mut self,
        own: &mut Subdomain,
        jobs: &[Job],
        needs: &[Ghost],
        pack_kernels: Option<&PackKernels>,
        scope: Option<Scope>,
    ) -> Result<Option<Rc<ExchangePlan>>> {
        self.key.stale.clear();
        for &ghost in needs {
            let known = self.ghosts.get(ghost);
            let rules = own.plan.program.fields[ghost.field.0].rules(known.component);
            let offset = own.fields.offset(ghost.field, known.component);
            let state = own.fields.ghosts_of(ghost.field);
            for &job in jobs {
                let done = if job == Job::Refresh { &mut state.fresh } else { &mut state.filled };
                if !done[ghost.region] {
                    known.covers.iter().for_each(|&inner| done[inner] = true);
                    let is_work =
                        job == Job::Refresh || rules.as_flattened().contains(&Some(Rule::Constant));
                    self.key.stale.extend(is_work.then_some((ghost, job, offset)));
                }
            }
        }
        let Some(pack_kernels) = pack_kernels.filter(|_| !self.key.stale.is_empty()) else {
            return Ok(None);
        };
        (self.key.pack_kernels, self.key.scope) = (std::ptr::from_ref(pack_kernels).addr(), scope);
        if let Some(plan) = self.inferred.get(&self.key) {
            return Ok(Some(Rc::clone(plan)));
        }
        let plan = Rc::new(self.plan_stale(own, pack_kernels)?);
        if self.inferred.len() >= MOST_PLANS {
            self.inferred.clear();
            self.pieces.clear();
        }
        self.inferred.insert(self.key.clone(), Rc::clone(&plan));
        Ok(Some(plan))
    }

    fn plan_stale(
        &mut self,
        own: &mut Subdomain,
        pack_kernels: &PackKernels,
    ) -> Result<ExchangePlan> {
        let scope = self.key.scope.as_ref().map(|scope| (scope, &mut self.pieces));
        let mut planner = Planner::new(own, pack_kernels, &mut self.messenger.ledger, scope);
        for &job in Job::ALL {
            let due = self.key.stale.iter().filter(|stale| stale.1 == job).map(|stale| stale.0);
            for ((field, _, component), regions) in self.ghosts.merged(due) {
                let position = pack_kernels.fields.iter().position(|&moved| moved == field);
                let position =
                    position.ok_or_else(|| Diagnostic::bug("an exchange", "no pack kernel"))?;
                match job {
                    Job::Refresh => planner.refresh(position, component, &regions),
                    Job::FillConstants => planner.fill_constants(position, component, &regions),
                }
            }
        }
        planner.finish()
    }

    /// Collective.
    pub fn run_declared(&mut self, own: &mut Subdomain<'a>, id: ExchangeId) -> Result<()> {
        let phases = match self.declared.get(&id) {
            Some(phases) => Rc::clone(phases),
            None => self.plan_phases(own, id)?.into(),
        };
        self.declared.insert(id, Rc::clone(&phases));
        own.arrays.forget_storage();
        own.plan.program.exchanges[id.0]
            .lines
            .iter()
            .for_each(|line| own.versions.raise(line.field));
        own.launcher.enter(|| Activity::Exchange(id))?;
        own.launcher.credit(|account| account.calls += 1);
        phases.iter().try_for_each(|phase| self.messenger.exchange(own, phase))?;
        own.launcher.leave()
    }

    /// Lines on different fields cannot affect each other, so they share a phase: one pack launch
    /// and one message for each neighbour.
    fn plan_phases(&mut self, own: &mut Subdomain, id: ExchangeId) -> Result<Vec<ExchangePlan>> {
        let (plan, lines) = (own.plan, &own.plan.program.exchanges[id.0].lines);
        let (mut phases, mut next) = (Vec::new(), 0);
        while next < lines.len() {
            let first = next;
            let mut planner =
                Planner::new(own, &plan.exchanges[id.0], &mut self.messenger.ledger, None);
            while next < lines.len()
                && lines[first..next].iter().all(|it| it.field != lines[next].field)
            {
                let line = &lines[next];
                let regions = declared_regions(&plan.program, line);
                let components = 0..plan.program.fields[line.field.0].component_count();
                if line.combine == Combine::Copy {
                    for (region, component) in regions.unique().cartesian_product(components) {
                        planner.refresh(next, component, &[region]);
                    }
                } else {
                    let regions = regions.collect_vec();
                    components.for_each(|component| planner.pull(next, component, &regions));
                }
                next += 1;
            }
            phases.push(planner.finish()?);
        }
        Ok(phases)
    }
}

fn declared_regions(program: &Program, line: &ExchangeLine) -> impl Iterator<Item = GhostRegion> {
    let layers = program.fields[line.field.0].manual_halo.unwrap_or(0);
    let sides = line.directions.iter().filter(move |_| layers > 0);
    sides.map(move |side| GhostRegion::layers(side.map(|sign| sign * layers)))
}
