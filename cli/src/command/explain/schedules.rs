//! The schedules of a step in a loop, and what stands in the way of faster ones.

use itertools::Itertools;
use stencilc::{excerpt, place};
use stencilc_plan::{Action, Candidate, Selection, Statement, StepId};
use stencilc_runtime::engine::skewed_schedules;

use super::work::Lines;
use super::{Explainer, typical};

impl Explainer<'_> {
    /// `turn` is the body of the step's loop.
    pub(super) fn on_cpu(
        &mut self,
        id: StepId,
        selections: &[Selection],
        turn: &[Statement],
    ) -> Lines {
        let plan = self.host.plan();
        let mut schedules = |id: StepId, selections: &[Selection], follows_itself| {
            let step = &plan.steps[id.0];
            let boxes = step.launches.iter().map(|at| typical(self.program, at, selections));
            skewed_schedules(plan, step, &boxes.collect_vec(), &mut *self.cpu, follows_itself)
        };
        let obstacle = turn.iter().find(|statement| match &statement.action {
            Action::Step { step, selections } => schedules(*step, selections, false).is_err(),
            Action::Reduce { .. } | Action::Probe { .. } | Action::Exchange(_) => true,
            Action::Save { .. } | Action::Append { .. } | Action::Checkpoint { .. } => true,
            _ => false,
        });
        let waits = |it: &&Statement| matches!(it.action, Action::Step { .. } | Action::Swap(..));
        let follows_itself = obstacle.is_none() && turn.iter().filter(waits).count() == 1;
        let names = schedules(id, selections, follows_itself);
        let mut lines = match &names {
            Ok(names) => vec![("CPU", ranking(names))],
            Err(reason) => vec![("CPU", format!("plain; no skewed tiles, as {reason}"))],
        };
        if let (Ok(_), Some(&Statement { span, .. })) = (&names, obstacle) {
            let (text, place) = (excerpt(self.program, span), place(self.program, span));
            let text =
                format!("a tile goes through one turn only, as `{text}` ({place}) cannot wait");
            lines.push(("", text));
        }
        // Only a step that takes a second allocation has anything to gain.
        if plan.steps[id.0]
            .double_buffered
            .iter()
            .any(|double_buffered| !double_buffered.reuses_oldest)
        {
            let between = (!follows_itself).then_some("other work comes between its calls");
            let reason = self.host.in_place_obstacle(id).or(names.err()).or(between);
            lines.extend(reason.map(|reason| ("", format!("no streaming in place, as {reason}"))));
        }
        lines
    }

    pub(super) fn on_gpu(&self, id: StepId, selections: &[Selection]) -> Lines {
        let plan = self.gpu.plan();
        let is_own = |action: &Action| matches!(action, Action::Step { step, .. } if *step == id);
        let holds_it = |plain: &Candidate| plain.steps.iter().any(is_own);
        let Some(fusion) = plan.fusions.iter().find(|it| it.plain().is_some_and(holds_it)) else {
            return vec![("GPU", Candidate::PLAIN.into())];
        };
        let names = fusion.candidates.iter().map(|candidate| candidate.name.clone()).collect_vec();
        let mut lines = vec![("GPU", ranking(&names))];
        let others = fusion.plain().into_iter().flat_map(|plain| &plain.steps);
        let others = others.filter(|action| !is_own(action)).filter_map(|action| match action {
            Action::Step { step, .. } => Some(plan.steps[step.0].name.as_str()),
            Action::Reduce { .. } => Some("the reduction after it"),
            _ => None,
        });
        let others = others.unique().join(", ");
        if !others.is_empty() {
            lines.push(("", format!("chosen together with {others}")));
        }
        let best = &fusion.candidates[0];
        if let (2.., Some(Action::Step { step, selections })) = (best.turns, best.steps.first())
            && let Some(text) = self.inferred(plan, &plan.steps[step.0].launches, selections)
        {
            lines.push(("", format!("one exchange serves {} turns; {text}", best.turns)));
        }
        if let Some(reason) = &fusion.obstacle {
            let is_blocked = fusion.candidates.iter().any(|candidate| candidate.turns > 1);
            let what = if is_blocked { "no deeper time blocking" } else { "no time blocking" };
            lines.push(("", format!("{what}, as {reason}")));
        }
        if !names.iter().any(|name| name.contains("stream")) {
            let launches = plan.steps[id.0].launches.iter();
            let reasons = launches.filter_map(|launch| {
                self.gpu.stream_obstacle(launch, &typical(self.program, launch, selections))
            });
            lines.extend(reasons.take(1).map(|reason| ("", format!("no stream, as {reason}"))));
        }
        lines
    }
}

/// The model's choice comes first.
fn ranking(names: &[String]) -> String {
    match names {
        [first, others @ ..] if !others.is_empty() => {
            format!("{first}; the tuner also tries {}", others.join(", "))
        }
        _ => names.concat(),
    }
}
