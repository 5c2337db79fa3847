//! Joins the tuner to the engine: whether a run is tuned, and how a pass is timed.
//!
//! Invariant: a pass is timed on an idle device with its kernels loaded, from a moment that all
//! ranks share.

use std::time::Instant;

use stencilc_plan::{Diagnostic, Plan, Ranks, Result};
use sysinfo::{CpuRefreshKind, RefreshKind, System};

use super::{Engine, EngineOptions};
use crate::comm::World;
use crate::device::{Clock, Device};
use crate::tune::{Cache, DecisionId, Pass, Policy, Tuner};

/// With fewer values than this in all fields, a step is too short to time.
const TINY: u128 = 1 << 17;

/// Collective.
pub(super) fn open_tuner(
    plan: &Plan,
    device: &dyn Device,
    world: &World,
    options: &EngineOptions,
) -> Result<Tuner> {
    let program = &plan.program;
    let values = program.fields.iter().map(|field| {
        field.space.whole(&program.grids).cells() as u128 * field.component_count() as u128
    });
    let policy = if let Some(family) = &options.schedule {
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
    };
    Tuner::new(policy, world)
}

/// Params count only through what they shape, so that a longer run profits from a shorter one.
fn setting(plan: &Plan, device: &dyn Device, options: &EngineOptions) -> Result<Vec<u8>> {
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

/// A timed pass under way.
pub(super) struct Trial {
    decision: DecisionId,
    start: Instant,
    preparation: f64,
}

impl Engine<'_> {
    /// Collective. Comes before a pass that the tuner wants timed, whose kernels have taken so many
    /// seconds to get.
    pub(super) fn begin_trial(&mut self, decision: DecisionId, preparation: f64) -> Result<Trial> {
        self.launcher.device.finish()?;
        self.world.all_gather(&[])?;
        self.launcher.device.start_timer()?;
        Ok(Trial { decision, start: Instant::now(), preparation })
    }

    /// Collective.
    pub(super) fn end_trial(&mut self, trial: Trial, turns: u64) -> Result<()> {
        let by_device = self.launcher.device.read_timer()?;
        self.launcher.device.finish()?;
        let seconds = by_device.unwrap_or_else(|| trial.start.elapsed().as_secs_f64());
        let pass = Pass { seconds, turns, preparation: trial.preparation };
        self.tuner.report(trial.decision, pass, self.world)
    }
}
