//! Gives up a candidate schedule whose kernels do not load or launch, and lets the run go on.
//!
//! Invariant: that is settled on all ranks together, before the candidate's first pass. A pass that
//! has begun cannot be undone, so a failure in it ends the run, as does a fault that sticks to the
//! device.

use std::time::Instant;

use itertools::Itertools;
use stencilc_plan::{Candidate, Diagnostic, FusionId, KernelId, Plan, Ranks, Result};

use super::Engine;
use super::launch::Launcher;
use crate::device::Span;
use crate::tune::stand_in;

pub(super) struct Admissions<'a> {
    /// By fusion and candidate, whether every rank can run it.
    admitted: Vec<Vec<bool>>,
    /// About the first candidate that was given up. Later ones mostly fail for the same reason.
    note: Option<String>,
    listener: Option<&'a dyn Fn(&str)>,
}

impl Admissions<'_> {
    pub fn new(plan: &Plan, note: Option<String>) -> Self {
        let admitted = plan.fusions.iter().map(|fusion| vec![false; fusion.candidates.len()]);
        Self { admitted: admitted.collect(), note, listener: None }
    }
}

/// Replaces a forced stream that the plan lacks with the nearest that it has, and says so.
pub(super) fn replace_missing_stream(plan: &Plan, schedule: &mut Option<String>) -> Option<String> {
    let wanted = schedule.as_deref()?;
    let candidates = plan.fusions.iter().flat_map(|fusion| &fusion.candidates);
    let family = stand_in(wanted, &candidates.map(|it| it.name.as_str()).collect_vec())?;
    let note = format!("taking the schedule `{family}`, as no loop has `{wanted}` on this device");
    *schedule = Some(family.into());
    Some(note)
}

impl Launcher<'_> {
    /// Loads the kernels that the run is expected to need. If the model's choices spoil that, they
    /// are left to [`Engine::admit`].
    ///
    /// # Safety
    /// As for [`Self::load`].
    pub unsafe fn load_expected(&mut self, plan: &Plan, unused: &[Span]) -> Result<()> {
        let expected = plan.kernels.iter().positions(|kernel| kernel.expected).map(KernelId);
        let mut expected = expected.collect_vec();
        // SAFETY: passed on to the caller.
        let Err(error) = (unsafe { self.load(&expected, unused) }) else { return Ok(()) };
        let candidates = plan.fusions.iter().flat_map(|fusion| &fusion.candidates);
        let optional = candidates.filter(|candidate| candidate.name != Candidate::PLAIN);
        let optional = optional.flat_map(|candidate| kernels_of(candidate, plan)).collect_vec();
        if !expected.iter().any(|kernel| optional.contains(kernel)) {
            return Err(error);
        }
        expected.retain(|kernel| !optional.contains(kernel));
        // SAFETY: passed on to the caller.
        unsafe { self.load(&expected, unused) }
    }
}

impl<'a> Engine<'a> {
    /// The listener hears of the first schedule that is given up, when that happens.
    pub fn tell_of_fallback(&mut self, listener: &'a dyn Fn(&str)) {
        self.fallback().inspect(|note| listener(note));
        self.admissions.listener = Some(listener);
    }

    /// The first schedule that was given up, and why. It is the same on all ranks.
    pub fn fallback(&self) -> Option<&str> {
        self.admissions.note.as_deref()
    }

    /// Collective. Comes before each pass of a candidate other than the plain one. Gives the seconds
    /// that it took to get the kernels, or nothing if some rank cannot run them.
    pub(super) fn admit(&mut self, id: FusionId, position: usize) -> Result<Option<f64>> {
        // The user has asked for just this schedule, so its failure is the run's.
        if self.admissions.admitted[id.0][position] || self.tuner.is_forced() {
            return Ok(Some(0.0));
        }
        let fusion = &self.plan.fusions[id.0];
        let candidate = &fusion.candidates[position];
        self.launcher.device.finish()?;
        let own = self.load_kernels_of(candidate).and_then(|seconds| {
            for launch in candidate.launches(self.plan) {
                let arguments =
                    3 * self.launcher.tiling(launch.kernel)?.axes + launch.operands.len();
                self.launcher.device.rehearse(launch.kernel, arguments)?;
            }
            Ok(seconds)
        });
        // A fault that sticks fails every call, and so this one.
        self.launcher.device.finish()?;
        let complaint = own.as_ref().err().map_or(String::new(), |error| summary(error));
        let complaints = self.world.all_gather(complaint.as_bytes())?;
        let Some(rank) = complaints.iter().position(|complaint| !complaint.is_empty()) else {
            self.admissions.admitted[id.0][position] = true;
            return own.map(Some);
        };
        if self.admissions.note.is_none() {
            let place =
                if complaints.len() > 1 { format!(" on rank {rank}") } else { String::new() };
            let note = format!(
                "another schedule is taken for {}, as `{}` cannot run{place}: {}",
                fusion.name,
                candidate.name,
                String::from_utf8_lossy(&complaints[rank]),
            );
            if let Some(listener) = self.admissions.listener {
                listener(&note);
            }
            self.admissions.note = Some(note);
        }
        Ok(None)
    }

    /// Gives the seconds that it took.
    pub(super) fn load_kernels_of(&mut self, candidate: &Candidate) -> Result<f64> {
        self.launcher.device.finish()?;
        let start = Instant::now();
        self.launcher.require_all(&kernels_of(candidate, self.plan).collect_vec())?;
        Ok(start.elapsed().as_secs_f64())
    }
}

fn kernels_of<'a>(candidate: &'a Candidate, plan: &'a Plan) -> impl Iterator<Item = KernelId> {
    candidate.launches(plan).map(|launch| launch.kernel)
}

/// The message, with the first line of the driver's log if it has one.
fn summary(error: &Diagnostic) -> String {
    error.message.lines().take(2).join("; ")
}
