//! Finds the consecutive steps and swaps in each loop that one kernel could stand for.
//!
//! Invariant: the steps of a group give the same result if they all wait for its last one.

use itertools::Itertools;
use stencilc_plan::{
    Action, Effects, Obstacle, ReductionId, Selection, Slot, SourceSpan, Space, Statement, StepId,
};

use crate::analysis::dependence::{Dependences, MOST_BEFORE_REDUCTION, is_total};
use crate::analysis::scalars::changing;
use crate::ir::{Assignment, Read, StepNests};

/// The statements of a group, before it has candidates.
#[derive(Clone, Default)]
pub struct Members {
    /// Steps and swaps; or steps and a reduction, which may be that of the loop's next iteration.
    pub actions: Vec<Action>,
    /// Those of the steps and swaps in their block.
    pub positions: Vec<usize>,
    /// What the steps read.
    pub slots: Vec<Slot>,
    /// That of all their fields; `None` for a step that must run on its own.
    pub space: Option<Space>,
    pub can_wait: bool,
    /// Why iterations cannot be taken together.
    pub obstacle: Option<Obstacle>,
    pub interruptions: Vec<SourceSpan>,
    /// Those of the loop, if they are known.
    pub iterations: Option<u64>,
}

impl Members {
    pub fn steps(&self) -> impl Iterator<Item = StepId> {
        self.actions.iter().filter_map(Action::step)
    }

    pub fn reduction(&self) -> Option<ReductionId> {
        self.actions.last()?.reduction()
    }
}

/// The groups of each loop that has any.
pub fn find_groups(dependences: &Dependences) -> Vec<(SourceSpan, Vec<Members>)> {
    let mut loops = Vec::new();
    dependences.nests.ir.program.walk(|statement, _| {
        let body = statement.action.loop_body();
        loops.extend(body.map(|body| (statement.span, in_loop(dependences, statement, body))));
    });
    loops.retain(|(_, groups)| !groups.is_empty());
    loops
}

fn in_loop(dependences: &Dependences, repeated: &Statement, body: &[Statement]) -> Vec<Members> {
    let changing = changing(&dependences.nests.ir.program, repeated);
    let work = body.iter().enumerate().filter_map(|(position, statement)| {
        let is_conditional = matches!(statement.action, Action::If { .. });
        Some((position, is_conditional, dependences.first_work(statement)?))
    });
    let (conditional, certain): (Vec<_>, Vec<_>) = work.partition(|work| work.1);
    let next = certain
        .first()
        .map(|work| work.0)
        .filter(|&it| matches!(body[it].action, Action::Reduce { .. }));
    let mut groups = in_block(dependences, body, next.map(|it| (&repeated.action, it)));
    for group in &mut groups {
        let is_own = |position| group.positions.contains(position) && group.reduction().is_none();
        let others = certain.iter().filter(|work| !is_own(&work.0));
        let other = others.map(|work| work.2).min_by_key(|it| !dependences.waits(&it.action));
        let other = other.map(|it| match dependences.waits(&it.action) {
            true => Obstacle::CannotWait(it.span),
            false => Obstacle::OtherWork(it.span),
        });
        let changes = group.slots.iter().any(|slot| changing.contains(slot));
        group.iterations = repeated.action.iterations().map(|count| count.max(1));
        group.obstacle = (group.obstacle.or(other))
            .or(changes.then_some(Obstacle::ChangingScalar))
            .or((group.iterations == Some(1)).then_some(Obstacle::Once));
        group.interruptions = conditional.iter().map(|work| work.2.span).collect();
    }
    in_branches(dependences, body, &mut groups);
    groups
}

fn in_branches(dependences: &Dependences, block: &[Statement], groups: &mut Vec<Members>) {
    for Statement { action, .. } in block {
        let Action::If { then, otherwise, .. } = action else { continue };
        for branch in [then, otherwise] {
            let found = in_block(dependences, branch, None).into_iter();
            groups.extend(
                found.update(|it| it.obstacle = it.obstacle.or(Some(Obstacle::Conditional))),
            );
            in_branches(dependences, branch, groups);
        }
    }
}

/// `next` is a loop around the block, and the position of a reduction that is its first work.
fn in_block(
    dependences: &Dependences,
    block: &[Statement],
    next: Option<(&Action, usize)>,
) -> Vec<Members> {
    let fields = &dependences.nests.ir.program.fields;
    // Each member is a group by itself at first.
    let (mut groups, mut open): (Vec<Members>, Vec<Members>) = Default::default();
    let last_work = block.iter().rposition(|it| {
        !matches!(it.action, Action::If { .. }) && dependences.first_work(it).is_some()
    });
    for (position, Statement { action, .. }) in block.iter().enumerate() {
        let alone = || Members {
            actions: vec![action.clone()],
            positions: vec![position],
            can_wait: true,
            ..Members::default()
        };
        let is_read = |slot| open.iter().any(|member| member.slots.contains(slot));
        let member = match *action {
            Action::Step { step, .. } => {
                let space = dependences.recomputed(step);
                Some(Members {
                    slots: dependences.slots(step),
                    space: space.ok(),
                    can_wait: dependences.counted(step).is_ok(),
                    obstacle: space.err().map(Obstacle::Hazard),
                    ..alone()
                })
            }
            Action::Swap(a, _) if fields[a.0].manual_halo.is_none() => {
                Some(Members { space: Some(fields[a.0].space), ..alone() })
            }
            Action::Reduce { .. } => {
                end_with_reduction(dependences, (&mut groups, &mut open), action);
                None
            }
            _ if action.sets().iter().any(is_read) => None,
            _ if (Effects::BUFFERS | Effects::CHECKS).contains(action.effects()) => continue,
            _ => None,
        };
        let space = member.as_ref().and_then(|member| member.space);
        if space.is_none() || open.last().is_some_and(|last| last.space != space) {
            groups.extend(join(&mut open));
        }
        open.extend(member);
        if let Some((repeated, reduction)) = next.filter(|_| last_work == Some(position)) {
            // The steps would wait in vain if their scalars always change meanwhile.
            let between =
                block[position + 1..].iter().chain(&block[..reduction]).map(|it| &it.action);
            let mut changed = between.chain([repeated]).flat_map(Action::sets);
            if !changed.any(|slot| open.iter().any(|member| member.slots.contains(slot))) {
                end_with_reduction(dependences, (&mut groups, &mut open), &block[reduction].action);
            }
        }
    }
    groups.extend(join(&mut open));
    groups
}

/// Makes a group of the reduction and the last of the open members, if any suits it.
fn end_with_reduction(
    dependences: &Dependences,
    (groups, open): (&mut Vec<Members>, &mut Vec<Members>),
    action: &Action,
) {
    let Action::Reduce { reduction, selection, .. } = action else { return };
    let mut steps =
        open.split_off(open.len() - before_reduction(dependences, open, *reduction, selection));
    if !steps.is_empty() {
        steps.push(Members { actions: vec![action.clone()], ..Members::default() });
        groups.extend([open, &mut steps].into_iter().filter_map(join));
    }
}

/// How many of the last members one kernel can do together with a reduction of their results. None may
/// shift another's targets. The reduction may if they shift nothing at all, so the kernel reaches no further than it.
fn before_reduction(
    dependences: &Dependences,
    members: &[Members],
    id: ReductionId,
    cells: &Selection,
) -> usize {
    let (ir, query) = (&dependences.nests.ir, &dependences.nests.reductions[id.0]);
    let alike = members.iter().rev().map_while(|member| {
        let step = member.steps().next()?;
        let (lines, StepNests { selections, nests, .. }) =
            (&ir.steps[step.0].assignments, &dependences.nests.steps[step.0]);
        let [nest] = &nests[..] else { return None };
        let is_alike = member.space == Some(query.space)
            && lines.iter().all(|line| selections[line.selection] == *cells);
        is_alike.then_some((lines, &nest.reads))
    });
    let assigns = |lines: &[Assignment], read: &Read| {
        lines.iter().any(|it| (it.field, it.component) == (read.field, read.component))
    };
    let is_composable = dependences.composed(ir.terms_of(id), query.reads.iter()).is_ok();
    let mut taken: Vec<(&Vec<Assignment>, &Vec<Read>)> = Vec::new();
    for (lines, reads) in alike.take(MOST_BEFORE_REDUCTION) {
        let all = || taken.iter().copied().chain([(lines, reads)]);
        let is_recomputed = all().any(|it| shifts_targets(&query.reads, it.0));
        let is_pointwise = all().flat_map(|it| it.1).all(|it| it.offset == [0; _]);
        if is_recomputed && !(is_composable && is_pointwise)
            || taken
                .iter()
                .any(|later| shifts_targets(later.1, lines) || shifts_targets(reads, later.0))
        {
            break;
        }
        taken.push((lines, reads));
    }
    let is_related = taken.iter().any(|step| query.reads.iter().any(|it| assigns(step.0, it)));
    if is_related && is_total(ir, ir.reductions[id.0]) { taken.len() } else { 0 }
}

pub fn shifts_targets(reads: &[Read], lines: &[Assignment]) -> bool {
    reads.iter().any(|it| it.offset != [0; _] && lines.iter().any(|line| line.field == it.field))
}

/// Takes the members, and makes them one group if there is a step among them.
fn join(members: &mut Vec<Members>) -> Option<Members> {
    let group = members.drain(..).reduce(|mut group, member| {
        group.actions.extend(member.actions);
        group.positions.extend(member.positions);
        group.slots = group.slots.into_iter().chain(member.slots).unique().collect();
        Members { can_wait: group.can_wait && member.can_wait, ..group }
    });
    group.filter(|group| group.steps().next().is_some())
}
