//! Puts off the turns of a fusion until something looks at the fields, so that the machine gets a
//! whole loop, or all of it between two outputs, at once.
//!
//! Invariant: only scalar statements run while turns are put off.

use itertools::Itertools;
use stencilc_plan::{Action, Fusion, FusionId, Result, Scalar};

use super::Executor;
use super::code::Instruction;

/// A loop without end must get to the machine too, or it would never hear that a rank has failed.
const MOST_TURNS: u64 = 720_720;

pub(super) struct Deferred {
    fusion: FusionId,
    turns: u64,
    /// Of the fusion's slots.
    values: Vec<Scalar>,
}

/// Replaces the last step or swap of each fusion that has a choice by a `Turn`, and drops the rest.
pub(super) fn mark_turns(code: &mut [Instruction], fusions: &[Fusion]) {
    let work = code.iter().enumerate().filter_map(|(place, instruction)| match *instruction {
        Instruction::Do(statement) if !statement.action.is_scalar() => {
            Some((place, &statement.action))
        }
        _ => None,
    });
    let work = work.collect_vec();
    for (id, fusion) in fusions.iter().enumerate().filter(|(_, f)| f.candidates.len() > 1) {
        let Some(plain) = fusion.plain() else { continue };
        // A step has one place in the program, so this finds the fusion's own statements.
        let mut runs = work.windows(plain.steps.len());
        let run = runs.find(|run| run.iter().map(|&(_, action)| action).eq(&plain.steps));
        let members = run.into_iter().flatten().filter(|(_, action)| !is_reduction(action));
        for (position, &(place, _)) in members.rev().enumerate() {
            code[place] = match position {
                0 => Instruction::Turn(FusionId(id)),
                _ => Instruction::Jump(place + 1),
            };
        }
    }
}

pub(super) fn steps_in_turn(fusion: &Fusion) -> u64 {
    let actions = fusion.plain().into_iter().flat_map(|plain| &plain.steps);
    actions.filter(|action| matches!(action, Action::Step { .. })).count() as u64
}

fn is_reduction(action: &Action) -> bool {
    matches!(action, Action::Reduce { .. })
}

impl Executor<'_> {
    pub(super) fn defer(&mut self, id: FusionId) -> Result<()> {
        let (fusion, slots) = (&self.fusions[id.0], &self.context.slots);
        self.watch.ask(|| self.steps_in_turn[id.0]);
        let values = fusion.slots.iter().map(|slot| slots[slot.0]);
        if let Some(deferred) = &mut self.deferred
            && deferred.fusion == id
            && deferred.turns < MOST_TURNS
            && values.clone().eq(deferred.values.iter().copied())
        {
            deferred.turns += 1;
            return Ok(());
        }
        // A reduction's own scalars may be yet to come; its statement catches up.
        let waits = fusion.gathers || fusion.candidates[0].steps.last().is_some_and(is_reduction);
        let turn = Deferred { fusion: id, turns: 1, values: values.collect() };
        self.catch_up()?;
        self.deferred = Some(turn);
        if waits { Ok(()) } else { self.catch_up() }
    }

    /// Collective. Runs the turns that were put off, on the scalars of their time.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        let Some(Deferred { fusion: id, turns, mut values }) = self.deferred.take() else {
            return Ok(());
        };
        let (fusion, context) = (&self.fusions[id.0], &mut self.context);
        let mut trade = |slots: &mut [Scalar]| {
            for (slot, value) in fusion.slots.iter().zip(&mut values) {
                std::mem::swap(&mut slots[slot.0], value);
            }
        };
        trade(&mut context.slots);
        let outcome = context.machine.run_turns(id, turns, &context.slots);
        trade(&mut context.slots);
        outcome.map_err(|fault| fault.at(fusion.span))
    }
}
