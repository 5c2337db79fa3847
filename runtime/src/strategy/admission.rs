//! Gives up a candidate whose kernels do not load or launch, or whose buffers do not fit, and lets the run go on.
//!
//! Invariant: that is settled on all ranks together, before the candidate's first time block. One
//! that has begun cannot be undone, so a failure in it ends the run, as does a fault that sticks to
//! the device.

use std::time::Instant;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use stencilc_plan::{Candidate, GroupId, KernelId, KernelShape, Launch, Plan, Ranks, Result};

use crate::device::Span;
use crate::launch::{Launcher, Subdomain};
use crate::tune::stand_in;

#[derive(Default)]
pub struct Admissions<'a> {
    /// The candidates that every rank can run.
    admitted: FxHashSet<(GroupId, usize)>,
    /// About the first candidate that was given up. Later ones mostly fail for the same reason.
    pub note: Option<String>,
    pub listener: Option<&'a dyn Fn(&str)>,
}

impl Admissions<'_> {
    /// Replaces a forced stream that the plan lacks with the nearest that it has, and notes that.
    pub fn new(plan: &Plan, schedule: &mut Option<String>) -> Self {
        let names = plan.candidates().map(|it| it.name.as_str()).collect_vec();
        let Some((family, wanted)) =
            schedule.as_deref().and_then(|it| Some((stand_in(it, &names)?, it)))
        else {
            return Self::default();
        };
        let note =
            format!("taking the schedule `{family}`, as no loop has `{wanted}` on this device");
        *schedule = Some(family.into());
        Self { note: Some(note), ..Self::default() }
    }

    /// Collective. Gives the seconds that it took to get a candidate's kernels, or nothing if some
    /// rank cannot run them.
    pub fn admit(
        &mut self,
        own: &mut Subdomain,
        id: GroupId,
        position: usize,
    ) -> Result<Option<f64>> {
        if self.admitted.contains(&(id, position)) {
            return Ok(Some(0.0));
        }
        let (group, launcher) = (own.plan.group(id), &mut own.launcher);
        let candidate = &group.candidates[position];
        launcher.device.finish()?;
        let outcome = load_timed(launcher, candidate.launches(own.plan)).and_then(|seconds| {
            for launch in candidate.launches(own.plan) {
                let arguments = 3 * launcher.tiling(launch.kernel)?.axes + launch.operands.len();
                launcher.device.rehearse(launch.kernel, arguments)?;
            }
            Ok(seconds)
        });
        let outcome = outcome.and_then(|seconds| provide_buffers(own, candidate).map(|()| seconds));
        // A fault that sticks fails every call, and so this one.
        own.launcher.device.finish()?;
        // The message, with the first line of the driver's log if it has one.
        let complaint = outcome.as_ref().err().map(|it| it.message.lines().take(2).join("; "));
        let complaints = own.world.all_gather(complaint.unwrap_or_default().as_bytes())?;
        let Some(rank) = complaints.iter().position(|complaint| !complaint.is_empty()) else {
            self.admitted.insert((id, position));
            return outcome.map(Some);
        };
        if self.note.is_none() {
            let place =
                if complaints.len() > 1 { format!(" on rank {rank}") } else { String::new() };
            let note = self.note.insert(format!(
                "another schedule is taken for {}, as `{}` cannot run{place}: {}",
                group.name,
                candidate.name,
                String::from_utf8_lossy(&complaints[rank]),
            ));
            self.listener.inspect(|listener| listener(note));
        }
        Ok(None)
    }
}

pub fn provide_buffers(
    Subdomain { plan, fields, launcher, .. }: &mut Subdomain,
    candidate: &Candidate,
) -> Result<()> {
    candidate.steps(plan).try_for_each(|step| fields.provide_for(plan, &mut *launcher.device, step))
}

/// Gives the seconds that it took.
pub fn load_timed<'a>(
    launcher: &mut Launcher,
    launches: impl Iterator<Item = &'a Launch>,
) -> Result<f64> {
    launcher.device.finish()?;
    let start = Instant::now();
    launcher.require(launches.map(|launch| launch.kernel))?;
    Ok(start.elapsed().as_secs_f64())
}

/// Loads the kernels that the run is expected to need. If the model's choices spoil that, they are
/// left to [`Admissions::admit`], and no launches are bundled.
///
/// # Safety
/// As for [`Launcher::load`].
pub unsafe fn load_expected(launcher: &mut Launcher, plan: &Plan, unused: &[Span]) -> Result<()> {
    let mut expected = plan.kernels.iter().positions(|it| it.expected).map(KernelId).collect_vec();
    // SAFETY: passed on to the caller.
    let Err(error) = (unsafe { launcher.load(&expected, unused) }) else { return Ok(()) };
    let optional =
        plan.candidates().flat_map(|it| it.launches(plan)).map(|it| it.kernel).collect_vec();
    let is_bundle = |id: KernelId| matches!(plan.kernels[id.0].shape, KernelShape::Bundle(_));
    if expected.extract_if(.., |kernel| optional.contains(kernel) || is_bundle(*kernel)).count()
        == 0
    {
        return Err(error);
    }
    // SAFETY: passed on to the caller.
    unsafe { launcher.load(&expected, unused) }
}
