//! Counts the iterations of a group, and runs them on the kernels of the chosen candidate. What is
//! left over after the last time block runs plainly.

use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{
    Action, Diagnostic, Gathering, GroupId, Operand, Partials, Plan, Result, Scalar, Slot, Strategy,
};

use super::admission::load_timed;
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
    /// The reduction that ended a group, for the call of `Machine::reduce` that comes next.
    pub reduced: Option<Partials>,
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
        let Gathering::Iterations { slots: read, can_wait: true, .. } =
            &stepper.own.plan.group(id).gathering
        else {
            self.catch_up(stepper, chooser)?;
            return self.run(stepper, chooser, (id, 1), 0, slots).map(drop);
        };
        match &mut self.waiting {
            Some((group, count))
                if *group == id && read.iter().all(|it| self.slots[it.0] == slots[it.0]) =>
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
        let left = self.run(stepper, chooser, waiting, kept, &slots)?;
        (self.slots, self.waiting) = (slots, (left > 0).then_some((waiting.0, left)));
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
                true => Some(0.0),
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
        let mut launches =
            actions.iter().filter_map(Action::step).flat_map(|it| &plan.steps[it.0].launches);
        let mut reducing = match actions.last() {
            Some(Action::Reduce { reduction, .. })
                if launches.any(|it| it.operands.contains(&Operand::Output)) =>
            {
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
