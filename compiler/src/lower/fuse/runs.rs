//! Finds the runs of steps and swaps in the control program's loops.
//!
//! Invariant: the steps of a run give the same result if they all wait until its last one's turn.

use itertools::Itertools;
use stencilc_plan::{
    Action, Atom, ReductionId, Selection, Slot, SourceSpan, Space, Statement, StepId,
};

use super::legal::{Traits, checks_indices, operations_with_rules};
use super::slots::{PerRank, Slots, changing};
use crate::ir::{Ir, LoopNest, StepNests};

#[derive(Clone)]
pub struct Run {
    pub span: SourceSpan,
    /// Steps and swaps; or one step and a reduction.
    pub actions: Vec<Action>,
    /// What its steps read.
    pub slots: Vec<Slot>,
    /// That of all its fields; `None` for a step that must run on its own.
    pub space: Option<Space>,
    pub gathers: bool,
    /// Why its turns cannot be taken together.
    pub obstacle: Option<String>,
    /// How often its loop turns, if that is known.
    pub turns: Option<u64>,
}

impl Run {
    pub fn steps(&self) -> impl Iterator<Item = StepId> {
        self.actions.iter().filter_map(|action| match action {
            Action::Step { step, .. } => Some(*step),
            _ => None,
        })
    }

    pub fn reduction(&self) -> Option<ReductionId> {
        match self.actions.last() {
            Some(Action::Reduce { reduction, .. }) => Some(*reduction),
            _ => None,
        }
    }
}

pub fn find_runs(ir: &Ir, steps: &[StepNests], reductions: &[LoopNest]) -> Vec<Run> {
    let per_rank = PerRank::of(&ir.program);
    let finder = Finder { ir, steps, reductions, per_rank };
    let mut runs = Vec::new();
    ir.program.walk(|statement, loops| match &statement.action {
        Action::Loop(body) => runs.extend(finder.in_loop(body, None, None)),
        &Action::For { counter, from, to, ref body } => {
            let turns = match (from, to) {
                (Atom::Constant(from), Atom::Constant(to)) => {
                    Some(to.as_i64().saturating_sub(from.as_i64()).max(1) as u64)
                }
                _ => None,
            };
            runs.extend(finder.in_loop(body, Some(counter), turns));
        }
        Action::If { then, otherwise, .. } if loops > 0 => {
            for mut run in [then, otherwise].into_iter().flat_map(|block| finder.in_block(block)) {
                run.obstacle.get_or_insert("it runs under a condition".into());
                runs.push(run);
            }
        }
        _ => {}
    });
    runs
}

struct Finder<'a> {
    ir: &'a Ir,
    steps: &'a [StepNests],
    reductions: &'a [LoopNest],
    per_rank: PerRank,
}

impl Finder<'_> {
    fn in_loop(&self, body: &[Statement], counter: Option<Slot>, turns: Option<u64>) -> Vec<Run> {
        let changing = changing(&self.ir.program, body, counter);
        let always_works = |statement: &&Statement| {
            let action = &statement.action;
            !action.is_scalar() && !matches!(action, Action::If { .. } | Action::Assert { .. })
        };
        let work = body.iter().filter(always_works).count();
        let mut runs = self.in_block(body);
        for run in &mut runs {
            let obstacles = [
                (run.reduction().is_some(), "each turn ends with a reduction"),
                (work > run.actions.len(), "each turn of the loop does other work too"),
                (
                    run.slots.iter().any(|slot| changing.contains(slot)),
                    "it reads a scalar that changes from turn to turn",
                ),
                (!run.gathers, "ranks may take different ways through the program"),
            ];
            let first = obstacles.into_iter().find(|&(applies, _)| applies);
            run.obstacle = run.obstacle.take().or(first.map(|(_, reason)| reason.into()));
            run.turns = turns;
        }
        runs
    }

    fn in_block(&self, block: &[Statement]) -> Vec<Run> {
        let fields = &self.ir.program.fields;
        // Each member is a run by itself at first.
        let (mut runs, mut open): (Vec<Run>, Vec<Run>) = Default::default();
        for Statement { span, action } in block {
            let member = match action {
                Action::Set(slot, _) if open.iter().any(|run| run.slots.contains(slot)) => None,
                _ if action.is_scalar() => continue,
                Action::Step { step, .. } => Some(self.step(*span, action, *step)),
                Action::Swap(a, _) if fields[a.0].manual_halo.is_none() => {
                    Some(self.member(*span, action, Vec::new(), Some(fields[a.0].space)))
                }
                Action::Reduce { reduction, selection, .. } => {
                    let step = open.pop_if(|last| self.can_reduce(last, *reduction, selection));
                    runs.extend(join(&mut open));
                    runs.extend(step.into_iter().update(|step| step.actions.push(action.clone())));
                    continue;
                }
                _ => None,
            };
            let space = member.as_ref().and_then(|member| member.space);
            if space.is_none() || open.last().is_some_and(|last| last.space != space) {
                runs.extend(join(&mut open));
            }
            open.extend(member);
        }
        runs.extend(join(&mut open));
        runs
    }

    fn member(
        &self,
        span: SourceSpan,
        action: &Action,
        slots: Vec<Slot>,
        space: Option<Space>,
    ) -> Run {
        let (actions, gathers) = (vec![action.clone()], !self.per_rank.ranks_diverge);
        Run { span, actions, slots, space, gathers, obstacle: None, turns: None }
    }

    fn step(&self, span: SourceSpan, action: &Action, id: StepId) -> Run {
        let per_rank: &Slots = &self.per_rank.slots;
        let Traits { slots, can_fail, space } =
            Traits::of(self.ir, &self.ir.steps[id.0], &self.steps[id.0], per_rank);
        let mut run = self.member(span, action, slots, space.clone().ok());
        run.gathers &= !can_fail && !run.slots.iter().any(|slot| per_rank.contains(slot));
        Run { obstacle: space.err(), ..run }
    }

    /// Whether a step's one kernel has at hand all the new values that the reduction reads.
    fn can_reduce(&self, run: &Run, id: ReductionId, selection: &Selection) -> bool {
        let Some(step) = run.steps().next() else { return false };
        let (lines, query) = (&self.ir.steps[step.0].assignments, &self.reductions[id.0]);
        let StepNests { selections, nests, .. } = &self.steps[step.0];
        let mut of_new_values = query.reads.iter().filter(|read| {
            lines.iter().any(|line| (line.field, line.component) == (read.field, read.component))
        });
        let term = self.ir.reductions[id.0];
        run.space == Some(query.space)
            && nests.len() == 1
            && lines.iter().all(|line| selections[line.selection] == *selection)
            && of_new_values.clone().next().is_some()
            && of_new_values.all(|read| read.offset == [0; _])
            && !checks_indices(&operations_with_rules(self.ir, &[term]))
    }
}

/// Takes the members, and makes them one run if there is a step among them.
fn join(members: &mut Vec<Run>) -> Option<Run> {
    let run = members.drain(..).reduce(|mut run, member| {
        run.actions.extend(member.actions);
        run.slots = run.slots.into_iter().chain(member.slots).unique().collect();
        run
    });
    run.filter(|run| run.steps().next().is_some())
}
