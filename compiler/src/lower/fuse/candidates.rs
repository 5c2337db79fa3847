//! Lowers an outline to a fusion: ranks its candidates, and adds their steps to the plan.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use stencilc_plan::{Action, Candidate, Fusion, Plan, Result, Step, StepId};

use super::Outline;
use super::cost::{Priced, is_small};
use super::runs::Run;
use crate::ir::{Nests, StepNests};
use crate::kernel::Effect;
use crate::lower::Lowering;
use crate::schedule;

/// A candidate that has no steps yet.
struct Sketch<'a> {
    /// A position among the outline's drafts.
    draft: Option<usize>,
    /// That of the slowest launch, which the others follow. `None` leaves the steps as they are.
    schedule: Option<&'a schedule::Candidate>,
    seconds_per_turn: f64,
}

impl Lowering<'_> {
    /// The plan must hold the program's own steps already.
    pub(in crate::lower) fn fusion(
        &mut self,
        plan: &mut Plan,
        nests: &Nests,
        outline: &Outline,
    ) -> Result<Fusion> {
        let Outline { run, drafts } = outline;
        let price = |step: &StepNests| Priced::step(self.ir, self.memory, step);
        let own: Vec<_> = run.steps().map(|step| price(&nests.steps[step.0])).try_collect()?;
        let fused: Vec<_> = outline.steps().map(price).try_collect()?;
        let mut sketches = sketches(outline, &own, &fused, self.reduction_seconds(nests, run)?);
        let mut spaces = run.steps().flat_map(|step| &nests.steps[step.0].nests);
        if spaces.all(|nest| is_small(&self.ir.program, nest.space)) {
            sketches.sort_by_key(|sketch| sketch.schedule.is_some());
        }

        let mut candidates = Vec::new();
        for Sketch { draft, schedule, .. } in sketches {
            let expected = candidates.is_empty();
            let name = schedule.map_or(Candidate::PLAIN, |schedule| &schedule.name);
            let mut add = |step: &StepNests, priced: &Priced, plain: Option<StepId>| {
                let plain = plain.map(|id| &plan.steps[id.0]);
                let step = self.scheduled(step, priced, schedule, plain, expected);
                plan.steps.push(step);
                StepId(plan.steps.len() - 1)
            };
            let mut candidate = Candidate {
                name: name.into(),
                turns: 1,
                steps: run.actions.clone(),
                skips_temporaries: false,
            };
            if let Some(index) = draft {
                let (draft, selections) = (&drafts[index], drafts[index].step.selections.clone());
                let step = Action::Step { step: add(&draft.step, &fused[index], None), selections };
                candidate.steps.retain(|action| matches!(action, Action::Reduce { .. }));
                candidate.steps.insert(0, step);
                candidate.name = fused_name(draft.turns, name);
                (candidate.turns, candidate.skips_temporaries) =
                    (draft.turns, draft.skips_temporaries);
            } else if schedule.is_some() {
                let ids = candidate.steps.iter_mut().filter_map(|action| match action {
                    Action::Step { step, .. } => Some(step),
                    _ => None,
                });
                for (id, priced) in ids.zip(&own) {
                    *id = add(&nests.steps[id.0], priced, Some(*id));
                }
            }
            candidates.push(candidate);
        }
        let Run { span, slots, gathers, obstacle, .. } = run.clone();
        Ok(Fusion { name: name(plan, run), span, slots, gathers, candidates, obstacle })
    }

    fn reduction_seconds(&self, nests: &Nests, run: &Run) -> Result<f64> {
        let Some(id) = run.reduction() else { return Ok(0.0) };
        let (ir, nest) = (self.ir, &nests.reductions[id.0]);
        let effect = |term| Effect::Reduce(ir.program.reductions[id.0].reducer, term);
        Ok(Priced::reduction(ir, self.memory, nest, ir.reductions[id.0], effect)?.least_seconds())
    }

    /// The step with this schedule. Launches that cannot follow it stay as they are in `plain`.
    fn scheduled(
        &mut self,
        step: &StepNests,
        priced: &Priced,
        schedule: Option<&schedule::Candidate>,
        plain: Option<&Step>,
        expected: bool,
    ) -> Step {
        let mut launches = Vec::new();
        for (index, (nest, offer)) in step.nests.iter().zip(&priced.0).enumerate() {
            let scheduled =
                offer.following(schedule).map(|schedule::Candidate { schedule, .. }| {
                    self.launch_as(
                        &step.name,
                        nest,
                        offer.built.clone(),
                        schedule.clone(),
                        expected,
                    )
                });
            launches.extend(scheduled.or_else(|| Some(plain?.launches[index].clone())));
        }
        let pack_kernels = self.ghost_pack_kernels(&step.name, &launches);
        Step {
            name: step.name.clone(),
            launches,
            double_buffered: step.double_buffered.clone(),
            pack_kernels,
        }
    }
}

/// The best first.
fn sketches<'a>(
    Outline { run, drafts }: &Outline,
    own: &'a [Priced],
    fused: &'a [Priced],
    reduction_seconds: f64,
) -> Vec<Sketch<'a>> {
    let unfused = |lead| own.iter().map(|step| step.seconds(lead)).sum::<f64>() + reduction_seconds;
    let slowest = own.iter().max_by(|a, b| a.least_seconds().total_cmp(&b.least_seconds()));
    let others = slowest.into_iter().flat_map(Priced::schedules);
    let others = others.filter(|schedule| schedule.name != Candidate::PLAIN).map(Some);
    let mut sketches = ([None].into_iter().chain(others))
        .map(|schedule| Sketch { draft: None, schedule, seconds_per_turn: unfused(schedule) })
        .collect_vec();
    for (index, (draft, priced)) in drafts.iter().zip(fused).enumerate() {
        // The share of the loop's turns that are left over for the plain steps.
        let left = run.turns.map_or(0.0, |turns| {
            let last = u64::from(draft.skips_temporaries);
            ((turns - last) % draft.turns + last) as f64 / turns as f64
        });
        sketches.extend(priced.schedules().map(Some).map(|schedule| {
            let in_passes = (1.0 - left) * priced.seconds(schedule) / draft.turns as f64;
            let seconds_per_turn = in_passes + left * unfused(None);
            Sketch { draft: Some(index), schedule, seconds_per_turn }
        }));
    }
    sketches.sort_by(|a, b| a.seconds_per_turn.total_cmp(&b.seconds_per_turn));

    // Each trial costs time, so only the best pass is tried in all its streams. A pass's name alone
    // stands for its best schedule, so its plain one counts only if it is that.
    let (leader, mut seen) = (sketches[0].draft, FxHashSet::default());
    sketches.retain(|sketch| {
        let Some(schedule) = sketch.schedule else { return true };
        seen.insert(sketch.draft) || sketch.draft == leader && schedule.name != Candidate::PLAIN
    });
    sketches
}

fn fused_name(turns: u64, schedule: &str) -> String {
    let family = if turns > 1 { format!("time{turns}") } else { "fused".into() };
    if schedule == Candidate::PLAIN { family } else { format!("{family}-{schedule}") }
}

/// One that no earlier fusion has.
fn name(plan: &Plan, run: &Run) -> String {
    let steps = run.steps().map(|step| &plan.steps[step.0].name).unique().join(" + ");
    let numbered = (2..).map(|number| format!("{steps} ({number})"));
    let is_free = |name: &String| plan.fusions.iter().all(|fusion| fusion.name != *name);
    std::iter::once(steps.clone()).chain(numbered).find(is_free).unwrap_or_default()
}
