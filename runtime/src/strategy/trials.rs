//! Joins the tuner to a run: whether it is tuned, what it chooses among, and how a trial is timed.
//!
//! Invariant: a trial runs on an idle device with its kernels loaded, from a moment that all ranks
//! share.

use std::time::Instant;

use itertools::Itertools;
use stencilc_plan::{Diagnostic, Group, Plan, Ranks, Result};
use sysinfo::{CpuRefreshKind, RefreshKind, System};

use crate::Settings;
use crate::comm::World;
use crate::device::{Clock, Device};
use crate::step::Stepper;
use crate::tune::{Cache, DecisionId, Policy, Trial, Tuner};
use crate::watch::Pace;

/// With fewer values than this in all fields, a step is too short to time.
const TINY: u128 = 1 << 17;

pub struct Chooser {
    pub tuner: Tuner,
    /// The time blocks that have taken a schedule other than the plain one.
    pub scheduled_blocks: u64,
    pub sectioned_blocks: u64,
}

impl Chooser {
    /// Collective.
    pub fn new(
        plan: &Plan,
        device: &dyn Device,
        world: &World,
        options: &Settings,
    ) -> Result<Self> {
        let tuner = Tuner::new(policy(plan, device, world, options)?, world)?;
        Ok(Self { tuner, scheduled_blocks: 0, sectioned_blocks: 0 })
    }

    /// Among those of a group's candidates that this run may take, which are its first.
    pub fn decision(&mut self, key: &str, group: &Group) -> DecisionId {
        let count = if self.tuner.is_forced() { group.candidates.len() } else { group.tried };
        let names = group.candidates[..count].iter().map(|it| it.name.clone()).collect_vec();
        self.tuner.decision(key, &names)
    }

    /// Collective. Runs a time block. If it is a trial, its kernels took so many seconds to get.
    pub fn run<'a>(
        &mut self,
        stepper: &mut Stepper<'a>,
        (decision, iterations): (DecisionId, u64),
        trial: Option<f64>,
        work: impl FnOnce(&mut Stepper<'a>, &mut Self) -> Result<()>,
    ) -> Result<()> {
        stepper.own.launcher.watch.pace.map_or(Ok(()), Pace::go_on)?;
        let Some(preparation) = trial else { return work(stepper, self) };
        stepper.own.launcher.device.finish()?;
        stepper.own.world.all_gather(&[])?;
        stepper.own.launcher.device.start_timer()?;
        let start = Instant::now();
        work(stepper, self)?;
        let by_device = stepper.own.launcher.device.read_timer()?;
        stepper.own.launcher.device.finish()?;
        let seconds = by_device.unwrap_or_else(|| start.elapsed().as_secs_f64());
        self.tuner.report(decision, Trial { seconds, iterations, preparation }, stepper.own.world)
    }
}

fn policy(plan: &Plan, device: &dyn Device, world: &World, options: &Settings) -> Result<Policy> {
    let program = &plan.program;
    let values = program.fields.iter().map(|field| {
        field.space.whole(&program.grids).cells() as u128 * field.component_count() as u128
    });
    Ok(if let Some(family) = &options.schedule {
        Policy::Forced(family.clone())
    } else if options.tune && values.sum::<u128>() >= TINY {
        let clocks = world.all_gather(&[device.clock()? as u8])?.concat();
        if clocks.contains(&(Clock::Absent as u8)) {
            Policy::Model
        } else {
            let folder = Cache::folder(clocks.contains(&(Clock::MadeUp as u8)));
            Policy::Measure(Cache::new(folder, setting(plan, device, options)?))
        }
    } else {
        Policy::Model
    })
}

/// Params count only through what they shape, so that a longer run profits from a shorter one.
fn setting(plan: &Plan, device: &dyn Device, options: &Settings) -> Result<Vec<u8>> {
    let program = &plan.program;
    let texts: Vec<_> = program.sources.iter().map(|source| &source.text).collect();
    let work = (texts, &program.grids, &plan.storages, &plan.kernels, options.strict_fp);
    // Nodes of different kinds often share one home folder.
    let host =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let processor = host.iter().flat_map(System::cpus).map(|cpu| cpu.brand()).next();
    serde_json::to_vec(&(work, device.describe(), processor, program.ranks))
        .map_err(|error| Diagnostic::bug("the tuner", error))
}
