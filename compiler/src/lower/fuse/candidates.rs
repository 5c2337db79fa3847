//! Puts the GPU's loops into the plan: ranks each group's candidates, and adds their steps.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{
    Action, Candidate, Gathering, Group, GroupId, Loop, Plan, Result, Statement, Step, StepId,
    Strategy,
};

use super::cost::{Priced, is_small};
use super::drafts::Draft;
use super::groups::Members;
use super::{Fused, Outline};
use crate::ir::{Nests, StepNests};
use crate::lower::Lowering;
use crate::schedule;

/// A program with more groups, such as one for each level, tries few schedules on its small grids:
/// there they take little of the time, and would be most of the PTX.
const MANY_GROUPS: usize = 6;

/// A candidate that has no steps yet.
struct Sketch<'a> {
    /// A position among the outline's drafts.
    draft: Option<usize>,
    /// That of the slowest launch, which the others follow. `None` leaves the steps as they are.
    schedule: Option<&'a schedule::PricedSchedule>,
    seconds_per_iteration: f64,
}

impl Lowering<'_> {
    /// The plan must hold the program's own steps already.
    pub(in crate::lower) fn fused_loops(&mut self, plan: &mut Plan, fused: &Fused) -> Result<()> {
        let mut gathered = FxHashMap::default();
        let groups = fused.loops.iter().map(|(_, outlines)| outlines.len()).sum::<usize>();
        for (index, &(span, ref outlines)) in fused.loops.iter().enumerate() {
            plan.loops.push(Loop { span, groups: Vec::new() });
            for (position, outline) in outlines.iter().enumerate() {
                let group = self.group(plan, &fused.nests, outline, groups > MANY_GROUPS)?;
                if group.candidates.len() > 1 {
                    gathered.insert(group.steps[0], (GroupId(index, position), &outline.group));
                }
                plan.loops[index].groups.push(group);
            }
        }
        plan.program.procs.iter_mut().for_each(|proc| gather(&mut proc.body, &gathered));
        Ok(())
    }

    fn group(
        &mut self,
        plan: &mut Plan,
        nests: &Nests,
        outline: &Outline,
        is_one_of_many: bool,
    ) -> Result<Group> {
        let Outline { group, drafts } = outline;
        let price = |step: &StepNests| Priced::step(self.ir, self.memory, step);
        let own: Vec<_> = group.steps().map(|step| price(&nests.steps[step.0])).try_collect()?;
        let fused: Vec<_> = drafts.iter().map(|draft| price(&draft.step)).try_collect()?;
        let mut sketches = sketches(outline, &own, &fused, self.reduction_seconds(nests, group)?);
        let mut spaces = group.steps().flat_map(|step| &nests.steps[step.0].nests);
        if spaces.all(|nest| is_small(&self.ir.program, nest.space)) {
            sketches.sort_by_key(|sketch| sketch.schedule.is_some());
            if is_one_of_many {
                sketches = sketches.into_iter().unique_by(|sketch| sketch.draft).collect();
            }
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
            let mut actions = group.actions.clone();
            candidates.push(if let Some(index) = draft {
                let Draft { iterations, ref step, skips_temporaries } = drafts[index];
                let (step, selections) = (add(step, &fused[index], None), step.selections.clone());
                actions.retain(|action| matches!(action, Action::Reduce { .. }));
                actions.insert(0, Action::Step { step, selections });
                let strategy = Strategy::Kernels { actions, skips_temporaries };
                Candidate { name: fused_name(iterations, name), iterations, strategy }
            } else if schedule.is_some() {
                let ids = actions.iter_mut().filter_map(|action| match action {
                    Action::Step { step, .. } => Some(step),
                    _ => None,
                });
                for (id, priced) in ids.zip(&own) {
                    *id = add(&nests.steps[id.0], priced, Some(*id));
                }
                let strategy = Strategy::Kernels { actions, skips_temporaries: false };
                Candidate { name: name.into(), iterations: 1, strategy }
            } else {
                Candidate::plain()
            });
        }
        let Members { actions: body, slots, can_wait, obstacle, interruptions, .. } = group.clone();
        let can_wait = can_wait && candidates.iter().any(|candidate| candidate.iterations > 1);
        Ok(Group {
            name: name(plan, group),
            steps: group.steps().collect(),
            gathering: Gathering::Iterations { body, slots, can_wait },
            tried: candidates.len(),
            candidates,
            obstacle,
            interruptions,
        })
    }

    fn reduction_seconds(&self, nests: &Nests, group: &Members) -> Result<f64> {
        let Some(id) = group.reduction() else { return Ok(0.0) };
        Ok(Priced::reduction(self.ir, self.memory, &nests.reductions[id.0], id)?.least_seconds())
    }

    /// The step with this schedule. Launches that cannot follow it stay as they are in `plain`.
    fn scheduled(
        &mut self,
        step: &StepNests,
        priced: &Priced,
        schedule: Option<&schedule::PricedSchedule>,
        plain: Option<&Step>,
        expected: bool,
    ) -> Step {
        let mut launches = Vec::new();
        for (index, (nest, offer)) in step.nests.iter().zip(&priced.0).enumerate() {
            let scheduled =
                offer.following(schedule).map(|schedule::PricedSchedule { schedule, .. }| {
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
            slabs: None,
            samples: None,
        }
    }
}

/// The best first.
fn sketches<'a>(
    Outline { group, drafts }: &Outline,
    own: &'a [Priced],
    fused: &'a [Priced],
    reduction_seconds: f64,
) -> Vec<Sketch<'a>> {
    let unfused = |lead| own.iter().map(|step| step.seconds(lead)).sum::<f64>() + reduction_seconds;
    let slowest = own.iter().max_by(|a, b| a.least_seconds().total_cmp(&b.least_seconds()));
    let others = slowest.into_iter().flat_map(Priced::schedules);
    let others = others.filter(|schedule| schedule.name != Candidate::PLAIN).map(Some);
    let mut sketches = ([None].into_iter().chain(others))
        .map(|schedule| Sketch { draft: None, schedule, seconds_per_iteration: unfused(schedule) })
        .collect_vec();
    for (index, (draft, priced)) in drafts.iter().zip(fused).enumerate() {
        // The share of the loop's iterations that are left over for the plain steps.
        let left = group.iterations.map_or(0.0, |iterations| {
            let last = u64::from(draft.skips_temporaries);
            ((iterations - last) % draft.iterations + last) as f64 / iterations as f64
        });
        sketches.extend(priced.schedules().map(Some).map(|schedule| {
            let in_blocks = (1.0 - left) * priced.seconds(schedule) / draft.iterations as f64;
            let seconds_per_iteration = in_blocks + left * unfused(None);
            Sketch { draft: Some(index), schedule, seconds_per_iteration }
        }));
    }
    sketches.sort_by(|a, b| a.seconds_per_iteration.total_cmp(&b.seconds_per_iteration));

    // Each trial costs time, so only the best draft is tried in all its streams. A draft's name alone
    // stands for its best schedule, so its plain one counts only if it is that.
    let (leader, mut seen) = (sketches[0].draft, FxHashSet::default());
    sketches.retain(|sketch| {
        let Some(schedule) = sketch.schedule else { return true };
        seen.insert(sketch.draft) || sketch.draft == leader && schedule.name != Candidate::PLAIN
    });
    sketches
}

fn fused_name(iterations: u64, schedule: &str) -> String {
    let family = if iterations > 1 { format!("time{iterations}") } else { "fused".into() };
    if schedule == Candidate::PLAIN { family } else { format!("{family}-{schedule}") }
}

/// One that no earlier group has.
fn name(plan: &Plan, group: &Members) -> String {
    let steps = group.steps().map(|step| &plan.steps[step.0].name).unique().join(" + ");
    let numbered = (2..).map(|number| format!("{steps} ({number})"));
    let is_free = |name: &String| plan.groups().all(|(_, group)| group.name != *name);
    std::iter::once(steps.clone()).chain(numbered).find(is_free).unwrap_or_default()
}

/// Puts an `Action::Iterate` in the place of each group's last step or swap.
/// The groups are found by their first steps.
fn gather(block: &mut Vec<Statement>, groups: &FxHashMap<StepId, (GroupId, &Members)>) {
    block.iter_mut().flat_map(|it| it.action.blocks_mut()).for_each(|inner| gather(inner, groups));
    let found = block.iter().filter_map(|it| groups.get(&it.action.step()?)).collect_vec();
    for &(id, group) in found.into_iter().rev() {
        let mut body =
            group.positions.iter().rev().map(|&position| block.remove(position)).collect_vec();
        body.reverse();
        let place = group.positions[group.positions.len() - 1] + 1 - group.positions.len();
        block.insert(place, Statement { span: body[0].span, action: Action::Iterate(id, body) });
    }
}
