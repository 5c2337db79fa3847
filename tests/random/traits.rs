//! The words by which a long run counts the schedules and ways of working that its programs met.

use itertools::Itertools;
use stencilc_compiler::Compiled;
use stencilc_plan::{
    Action, Candidate, Gathering, Group, KernelShape, KernelSource, Step, StepId, Strategy,
};

/// `time4-stream-64x32` gives `time stream`, or on a large grid `large-time large-stream`.
pub fn families(schedule: &str, large: bool) -> String {
    ["skew", "inplace", "buffered", "time", "fused", "stream"]
        .iter()
        .filter(|family| schedule.contains(*family))
        .map(|family| format!("{}{family}", if large { "large-" } else { "" }))
        .join(" ")
}

/// Whether a schedule's tiles are cut along one axis only, as those of `skew40-4` are.
pub fn is_lone_strip(schedule: &str) -> bool {
    let (family, shape) = schedule.split_once('-').unwrap_or_default();
    ["skew", "inplace"].iter().any(|it| family.starts_with(it)) && shape.parse::<u64>().is_ok()
}

/// The ways of working that have no name of their own, under the schedule that ran.
pub fn traits(compiled: &Compiled, schedule: &str) -> String {
    let (ir, is_skewed) = (compiled.settled(), schedule.starts_with("skew"));
    let (plan, own_steps) = (compiled.plan(), &compiled.plan().steps[..ir.steps.len()]);
    let has_stages = own_steps.iter().flat_map(|it| &it.launches).any(|it| compiled.has_stages(it));
    let reduces = |(_, group): (_, &Group)| {
        let has = |it: &&Candidate| it.name.starts_with(schedule) && it.strategy != Strategy::Plain;
        group.candidates.iter().filter(has).any(|it| match &group.gathering {
            Gathering::Calls { ending, .. } => ending.is_some() && is_skewed,
            Gathering::Iterations { .. } => {
                it.name.starts_with("fused") && group.reduction().is_some()
            }
        })
    };
    let endings = || plan.groups().filter_map(|it| it.1.ending()).filter(|_| is_skewed);
    // On a GPU, other kernels may have stood in.
    let has_stages = has_stages
        && (["skew", "inplace", "buffered", Candidate::PLAIN]
            .iter()
            .any(|it| schedule.starts_with(it)));
    let drops_a_step = own_steps
        .iter()
        .zip(&ir.steps)
        .any(|(it, given)| it.launches.is_empty() && !given.assignments.is_empty());
    let ways = || {
        let ways = own_steps.iter().flat_map(|it| &it.launches).flat_map(|it| &it.in_place);
        ways.filter(|_| schedule.starts_with("inplace"))
    };
    let windows = || plan.windows.iter().map(|it| &it.window);
    let tiles_other_grids = |(_, group): (_, &Group)| {
        let mut launches = group.steps.iter().flat_map(|it| &plan.steps[it.0].launches);
        group.candidates.len() > 1 && launches.any(|it| !it.accesses.is_empty())
    };
    let recomputes = |it: &Candidate| {
        let shifts =
            |step: &Step| step.reduces() && step.launches.iter().any(|it| it.reach != [[0; _]; 2]);
        let is_pointwise =
            |id: &StepId| plan.steps[id.0].launches.iter().all(|it| it.reach == [[0; _]; 2]);
        it.name.starts_with(schedule)
            && it.steps(plan).any(shifts)
            && plan.groups().any(|(_, group)| {
                group.candidates.contains(it) && group.steps.iter().all(is_pointwise)
            })
    };
    let (mut joins, mut carries) = (false, false);
    plan.program.walk(|statement, _| {
        if let Action::Reduce { reduction, .. } = statement.action {
            joins |= !plan.program.reductions[reduction.0].joined.is_empty();
        }
        let body = statement.action.loop_body().unwrap_or_default();
        for (position, it) in body.iter().enumerate() {
            let Action::Iterate(id, _) = it.action else { continue };
            let own = plan.group(id).reduction();
            carries |= reduces((id, plan.group(id))) && body[..position].iter().any(|it| matches!(it.action, Action::Reduce { reduction, .. } if Some(reduction) == own));
        }
    });
    let traits = [
        (plan.candidates().any(recomputes), " shifting-reduction"),
        (carries, " carried-reduction"),
        (plan.kernels.iter().any(|it| matches!(it.shape, KernelShape::Bundle(_))), " bundle"),
        (is_skewed && plan.groups().any(tiles_other_grids), " tiled-place"),
        (ways().any(|it| it.keeping.is_some()), " wall-links"),
        (ways().any(|it| !it.companions.is_empty()), " companions"),
        (windows().any(|it| it.may_be_field), " window-in-field"),
        (
            windows().flat_map(|it| &it.bounds).flatten().any(|it| it.estimate.is_some()),
            " estimate",
        ),
        (has_stages, " stages"),
        (has_stages && compiled.ir().contains("\n  together:"), " siblings"),
        (plan.groups().any(reduces), " fused-reduction"),
        (compiled.ir().contains(", fission ["), " fission"),
        (compiled.ir().contains("without the divider"), " multiplied-quotients"),
        (compiled.ir().contains("without the adders"), " multiplied-sums"),
        (compiled.ir().contains(" realigned"), " realigned"),
        (compiled.ir().contains("scales subnormals"), " scaled-subnormals"),
        (compiled.ir().contains(" from even rows"), " even-rows"),
        (endings().any(|it| it.overlap.is_some()), " overlapped-reduction"),
        (endings().any(|it| it.fusion.is_some()), " steps-in-reduction"),
        (joins, " joined-reductions"),
        (is_skewed && plan.groups().any(|it| it.1.has_waiting_output()), " waiting-output"),
        (!plan.residents.slots.is_empty(), " resident-scalars"),
        (drops_a_step || plan.program.slots.len() > ir.program.slots.len(), " rotated-copy"),
    ];
    traits.iter().filter(|it| it.0).map(|it| it.1).collect()
}
