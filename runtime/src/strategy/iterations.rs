//! Counts the iterations of a group, and runs them on the kernels of the chosen candidate. What is
//! left over after the last time block runs plainly.

use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{
    Action, Diagnostic, Gathering, Group, GroupId, Partials, Plan, ReductionId, Result, Scalar,
    Slot, Strategy,
};

use super::admission::{load_timed, provide_buffers};
use super::{Admissions, Chooser};
use crate::step::{Prepared, Routine, Stepper};
use crate::tune::DecisionId;
use crate::watch::Activity;

/// So far the program may run ahead of the device, with its `print`s. Half of them run then, so
/// that no time block is cut short.
const MOST_WAITING: u64 = 1024;

pub struct Iterations<'a> {
    decisions: FxHashMap<GroupId, DecisionId>,
    waiting: Option<(GroupId, u64)>,
    /// Those of the waiting group have the values of its time.
    slots: Vec<Scalar>,
    /// The result of the reduction that has just ended a group.
    reduced: Option<Partials>,
    pub admissions: Admissions<'a>,
    pub cell_updates: u64,
}

impl<'a> Iterations<'a> {
    pub fn new(plan: &Plan, chooser: &mut Chooser, admissions: Admissions<'a>) -> Self {
        let groups =
            plan.groups().filter(|it| matches!(it.1.gathering, Gathering::Iterations { .. }));
        let decisions =
            groups.map(|(id, group)| (id, chooser.decision(&group.name, group))).collect();
        Self {
            decisions,
            waiting: None,
            slots: Vec::new(),
            reduced: None,
            admissions,
            cell_updates: 0,
        }
    }

    /// Collective. Runs an iteration, now or later.
    pub fn add(
        &mut self,
        stepper: &mut Stepper,
        chooser: &mut Chooser,
        id: GroupId,
        slots: &[Scalar],
    ) -> Result<()> {
        let group = stepper.own.plan.group(id);
        let (read, can_wait) = match &group.gathering {
            Gathering::Iterations { slots, can_wait, .. }
                if *can_wait || group.reduction().is_some() =>
            {
                (slots, *can_wait)
            }
            _ => {
                self.catch_up(stepper, chooser)?;
                return self.run(stepper, chooser, (id, 1), 0, slots).map(drop);
            }
        };
        match &mut self.waiting {
            Some((group, count))
                if can_wait
                    && *group == id
                    && read.iter().all(|it| self.slots[it.0] == slots[it.0]) =>
            {
                *count += 1;
                if *count >= MOST_WAITING {
                    self.run_waiting(stepper, chooser, MOST_WAITING / 2)?;
                }
            }
            _ => {
                self.catch_up(stepper, chooser)?;
                self.slots.extend_from_slice(&slots[self.slots.len()..]);
                read.iter().for_each(|slot| self.slots[slot.0] = slots[slot.0]);
                self.waiting = Some((id, 1));
            }
        }
        Ok(())
    }

    /// Collective. Runs all that waits, and gives the reduction's result if that was part of it.
    pub fn reduce(
        &mut self,
        stepper: &mut Stepper,
        chooser: &mut Chooser,
        id: ReductionId,
        slots: &[Scalar],
    ) -> Result<Option<Partials>> {
        let plan = stepper.own.plan;
        // A change of a resident slot has run the steps already.
        let is_same = |slot: &Slot| {
            self.slots[slot.0] == slots[slot.0] || plan.residents.position(*slot).is_some()
        };
        let ends = |group: &Group| {
            group.reduction() == Some(id)
                && matches!(&group.gathering, Gathering::Iterations { slots, .. } if slots.iter().all(is_same))
        };
        let Some(waiting) = self.waiting.take_if(|it| ends(plan.group(it.0))) else {
            return self.catch_up(stepper, chooser).map(|()| None);
        };
        self.run(stepper, chooser, waiting, 0, slots).map(|_| self.reduced.take())
    }

    pub fn drop_waiting(&mut self) {
        (self.waiting, self.reduced) = (None, None);
    }

    /// Collective. Runs all that waits.
    #[inline]
    pub fn catch_up(&mut self, stepper: &mut Stepper, chooser: &mut Chooser) -> Result<()> {
        if self.waiting.is_none() { Ok(()) } else { self.run_waiting(stepper, chooser, 0) }
    }

    /// Collective. Runs all that waits, if it reads any of these slots.
    pub fn catch_up_on(
        &mut self,
        stepper: &mut Stepper,
        chooser: &mut Chooser,
        changed: &[Slot],
    ) -> Result<()> {
        match self.waiting.map(|(id, _)| &stepper.own.plan.group(id).gathering) {
            Some(Gathering::Iterations { slots, .. })
                if slots.iter().any(|it| changed.contains(it)) =>
            {
                self.catch_up(stepper, chooser)
            }
            _ => Ok(()),
        }
    }

    fn run_waiting(
        &mut self,
        stepper: &mut Stepper,
        chooser: &mut Chooser,
        kept: u64,
    ) -> Result<()> {
        let Some(waiting) = self.waiting.take() else { return Ok(()) };
        let slots = std::mem::take(&mut self.slots);
        let group = stepper.own.plan.group(waiting.0);
        let left = match &group.gathering {
            Gathering::Iterations { body, .. } if group.reduction().is_some() => {
                self.run_without_reduction(stepper, body, &slots).map(|()| 0)?
            }
            _ => self.run(stepper, chooser, waiting, kept, &slots)?,
        };
        (self.slots, self.waiting) = (slots, (left > 0).then_some((waiting.0, left)));
        Ok(())
    }

    fn run_without_reduction(
        &mut self,
        stepper: &mut Stepper,
        body: &[Action],
        slots: &[Scalar],
    ) -> Result<()> {
        for action in body {
            let Some(step) = prepared(stepper, action, slots)? else { continue };
            stepper.run(&step, slots)?;
            self.cell_updates += step.cell_updates;
        }
        Ok(())
    }

    /// Runs time blocks until no more than `kept` iterations are left, and gives how many are.
    fn run(
        &mut self,
        stepper: &mut Stepper,
        chooser: &mut Chooser,
        (id, count): (GroupId, u64),
        kept: u64,
        slots: &[Scalar],
    ) -> Result<u64> {
        let (plan, group) = (stepper.own.plan, stepper.own.plan.group(id));
        let (Gathering::Iterations { body, .. }, Some(&decision)) =
            (&group.gathering, self.decisions.get(&id))
        else {
            return Err(Diagnostic::bug("a loop", "it counts no iterations"));
        };
        let own_steps = body.iter().filter_map(|it| prepared(stepper, it, slots).transpose());
        let own_steps: Vec<_> = own_steps.try_collect()?;
        let mut left = count;
        while left > kept {
            let choice = chooser.tuner.choose(decision);
            let chosen = &group.candidates[choice.candidate];
            // Where outputs leave a candidate no room at all, the plain steps are what it costs.
            let is_timed = choice.timed && (chosen.fits(left) || !chosen.fits(count));
            let (Strategy::Kernels { actions, .. }, true) = (&chosen.strategy, chosen.fits(left))
            else {
                let launches = group.steps.iter().flat_map(|step| &plan.steps[step.0].launches);
                let trial = is_timed
                    .then(|| load_timed(&mut stepper.own.launcher, launches))
                    .transpose()?;
                chooser.run(stepper, (decision, 1), trial, |stepper, _| {
                    self.act(stepper, body, slots, true)
                })?;
                left -= 1;
                continue;
            };
            // If the user has asked for just this schedule, its failure is the run's.
            let admitted = match chooser.tuner.is_forced() {
                true => provide_buffers(&mut stepper.own, chosen).map(|()| Some(0.0))?,
                false => self.admissions.admit(&mut stepper.own, id, choice.candidate)?,
            };
            if admitted.is_none() {
                chooser.tuner.withdraw(decision, choice.candidate, stepper.own.world);
                continue;
            }
            chooser.run(
                stepper,
                (decision, chosen.iterations),
                admitted.filter(|_| is_timed),
                |stepper, _| {
                    stepper.own.launcher.enter(|| Activity::Candidate(id, choice.candidate))?;
                    self.act(stepper, actions, slots, false)?;
                    own_steps
                        .iter()
                        .try_for_each(|step| stepper.note_work(step, chosen.iterations))?;
                    stepper.own.launcher.leave()
                },
            )?;
            chooser.scheduled_blocks += 1;
            left -= chosen.iterations;
        }
        // Cells that a kernel computes twice or leaves out do not count.
        self.cell_updates +=
            (count - left) * own_steps.iter().map(|it| it.cell_updates).sum::<u64>();
        Ok(left)
    }

    /// `are_own` says whether these are the program's own steps, and not others in their place.
    fn act(
        &mut self,
        stepper: &mut Stepper,
        actions: &[Action],
        slots: &[Scalar],
        are_own: bool,
    ) -> Result<()> {
        let plan = stepper.own.plan;
        let reduces = actions.iter().filter_map(Action::step).any(|it| plan.steps[it.0].reduces());
        let mut reducing = match actions.last() {
            Some(Action::Reduce { reduction, .. }) if reduces => {
                Some((*reduction, plan.program.empty_partials(*reduction)))
            }
            _ => None,
        };
        for action in actions {
            match (prepared(stepper, action, slots)?, action) {
                (Some(step), _) if are_own => stepper.run(&step, slots)?,
                (Some(step), _) => {
                    stepper.compute(&step, slots, reducing.as_mut().map(|it| (it.0, &mut it.1)))?
                }
                (_, &Action::Swap(a, b)) => stepper.swap(a, b)?,
                (_, Action::Reduce { reduction, selection, .. }) => {
                    self.reduced = Some(match reducing.take() {
                        Some((_, partial)) => partial,
                        None => {
                            let prepared = stepper.prepared(
                                Routine::Reduction(*reduction),
                                &[selection.cells(slots)],
                            )?;
                            stepper.reduce(&prepared, slots)?
                        }
                    });
                }
                _ => {
                    return Err(Diagnostic::bug(
                        "a loop",
                        "its group holds a statement of no step",
                    ));
                }
            }
        }
        Ok(())
    }
}

/// `None` if the action is no step.
fn prepared(
    stepper: &mut Stepper,
    action: &Action,
    slots: &[Scalar],
) -> Result<Option<Rc<Prepared>>> {
    let Action::Step { step, selections } = action else { return Ok(None) };
    let boxes = selections.iter().map(|selection| selection.cells(slots)).collect_vec();
    stepper.prepared(Routine::Step(*step), &boxes).map(Some)
}
