//! Prints what the plans hold for a step in a loop: its schedules, and what rules out faster ones.

use itertools::Itertools;
use stencilc_plan::{
    Action, Group, KernelSource, Obstacle, Plan, Selection, StepId, Strategy, quoted,
};

use super::Explainer;
use super::work::Lines;

impl Explainer<'_> {
    pub(super) fn schedules(&self, id: StepId, selections: &[Selection]) -> Lines {
        let group_in = |plan| Plan::groups(plan).map(|it| it.1).find(|it| it.steps.contains(&id));
        let Some((host, gpu)) = group_in(self.host.plan()).zip(group_in(self.gpu.plan())) else {
            return vec![("schedule", "plain, as it stands in no loop".into())];
        };
        let devices =
            [("CPU", host, self.on_cpu(id, host)), ("GPU", gpu, self.on_gpu(id, gpu, selections))];
        let lines = devices.into_iter().flat_map(|(device, group, remarks)| {
            let remarks = self
                .partners(id, group)
                .into_iter()
                .chain(self.interruptions(group))
                .chain(remarks);
            [(device, ranking(group))].into_iter().chain(remarks.map(|remark| ("", remark)))
        });
        lines.collect()
    }

    fn on_cpu(&self, id: StepId, group: &Group) -> Vec<String> {
        let obstacle = group.obstacle.map(|obstacle| obstacle.describe(self.program));
        let verdict = if group.tried > 1 {
            "a tile goes through one iteration only"
        } else {
            "no skewed tiles"
        };
        let mut remarks =
            Vec::from_iter(obstacle.as_ref().map(|reason| format!("{verdict}, as {reason}")));
        let is_tiled = group.candidates[..group.tried]
            .iter()
            .any(|it| matches!(it.strategy, Strategy::Skewed(_)));
        let fusion = group.ending().and_then(|it| it.fusion.as_ref());
        if is_tiled && fusion.is_some_and(|it| it.steps.contains(&id)) {
            remarks.push("in tiles, it shares the reduction's kernel".into());
        }
        if is_tiled && group.has_waiting_output() {
            remarks.push("the loop's output waits for the end of a time block".into());
        }
        // Only a step that takes a back buffer has anything to gain.
        if self.host.plan().steps[id.0].double_buffered.iter().any(|it| !it.reuses_oldest)
            && !matches!(group.candidates[0].strategy, Strategy::InPlace(_))
        {
            let is_between =
                matches!(group.obstacle, Some(Obstacle::CannotWait(_) | Obstacle::OtherWork(_)));
            let reason =
                self.host.in_place_obstacle(id).or(obstacle.as_deref().filter(|_| !is_between));
            let reason = reason.unwrap_or("other work comes between its calls");
            remarks.push(format!("no streaming in place, as {reason}"));
        }
        remarks
    }

    fn on_gpu(&self, id: StepId, group: &Group, selections: &[Selection]) -> Vec<String> {
        let (plan, best, mut remarks) = (self.gpu.plan(), &group.candidates[0], Vec::new());
        if let (2.., Strategy::Kernels { actions, .. }) = (best.iterations, &best.strategy)
            && let Some(Action::Step { step, selections }) = actions.first()
            && let Some(text) = self.inferred(plan, &plan.steps[step.0].launches, selections)
        {
            remarks.push(format!("one exchange serves {} iterations; {text}", best.iterations));
        }
        if let Some(obstacle) = group.obstacle {
            let deeper =
                if group.candidates.iter().any(|it| it.iterations > 1) { "deeper " } else { "" };
            remarks
                .push(format!("no {deeper}time blocking, as {}", obstacle.describe(self.program)));
        }
        if plan.steps[id.0].launches.iter().any(|it| self.gpu.has_stages(it)) {
            remarks.push("`plain` computes what it shifts once, in stages".into());
        }
        if !group
            .candidates
            .iter()
            .flat_map(|it| it.launches(plan))
            .any(|it| self.gpu.is_streamed(it))
        {
            let reason = plan.steps[id.0].launches.iter().find_map(|launch| {
                self.gpu.stream_obstacle(launch, &self.domain(launch, selections).typical())
            });
            remarks.extend(reason.map(|reason| format!("no stream, as {reason}")));
        }
        remarks
    }

    fn partners(&self, id: StepId, group: &Group) -> Option<String> {
        let steps = group.steps.iter().filter(|&&step| step != id);
        let reduces = group.reduction().is_some() || group.ending().is_some();
        let names = steps.map(|step| self.ir.steps[step.0].name.as_str()).unique();
        let names = names.chain(reduces.then_some("the reduction after it")).join(", ");
        (group.tried > 1 && !names.is_empty()).then(|| format!("chosen together with {names}"))
    }

    fn interruptions(&self, group: &Group) -> Option<String> {
        let statements = group
            .interruptions
            .iter()
            .map(|&span| quoted(self.program, span))
            .unique()
            .join(" or ");
        let is_blocked = group.candidates[..group.tried]
            .iter()
            .any(|it| it.strategy != Strategy::Plain && it.iterations > 1);
        (is_blocked && !statements.is_empty())
            .then(|| format!("a time block may end early at {statements}"))
    }
}

/// The model's choice comes first.
fn ranking(group: &Group) -> String {
    let (first, others) = (&group.candidates[0].name, &group.candidates[1..group.tried]);
    match others.iter().map(|it| &it.name).join(", ") {
        others if others.is_empty() => first.clone(),
        others => format!("{first}; the tuner also tries {others}"),
    }
}
