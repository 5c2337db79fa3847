//! Chooses the run scalars that stay on a GPU: the results of reductions in loops, and what is
//! computed from them.
//!
//! Any choice among the slots that only a device sets gives the same results.

use stencilc_plan::{Action, Compute, Effects, Program, Slot, Statement};

use super::scalars::Slots;

/// Several ranks combine their results through MPI, for which the host must wait anyway.
pub fn resident_slots(program: &Program) -> Slots {
    let mut survey =
        Survey { program, seeds: Vec::new(), sets: Vec::new(), on_host: Slots::default() };
    if program.ranks == 1 {
        program.entry_points().for_each(|proc| survey.visit(&proc.body, None));
    }
    let Survey { seeds, sets, on_host, .. } = survey;
    let mut found: Slots = seeds.into_iter().filter(|slot| !on_host.contains(slot)).collect();
    loop {
        let known = found.len();
        for (slot, uses) in &sets {
            if !on_host.contains(slot) && uses.iter().any(|used| found.contains(used)) {
                found.insert(*slot);
            }
        }
        if found.len() == known {
            return found;
        }
    }
}

struct Survey<'a> {
    program: &'a Program,
    seeds: Vec<Slot>,
    /// Each with the slots from which it is computed.
    sets: Vec<(Slot, Vec<Slot>)>,
    on_host: Slots,
}

impl Survey<'_> {
    /// `reduces` says whether the innermost loop around the block has a reduction.
    fn visit(&mut self, block: &[Statement], reduces: Option<bool>) {
        for (position, Statement { action, .. }) in block.iter().enumerate() {
            match *action {
                Action::Reduce { target, .. } => {
                    let stays = reduces.is_some() && !is_awaited(target, &block[position + 1..]);
                    self.seeds.extend(stays.then_some(target));
                }
                // In any other loop, one wait is cheaper than a launch in each iteration.
                Action::Set(slot, _) if is_arithmetic(action) && reduces != Some(false) => {
                    self.sets.push((slot, action.uses()));
                }
                _ => self.on_host.extend(action.sets()),
            }
            let reduces = action.loop_body().map(|body| self.has_reduction(body)).or(reduces);
            self.program.blocks(action).for_each(|inner| self.visit(inner, reduces));
        }
    }

    fn has_reduction(&self, body: &[Statement]) -> bool {
        let mut found = false;
        self.program
            .walk_block(body, 0, &mut |it, _| found |= matches!(it.action, Action::Reduce { .. }));
        found
    }
}

pub fn is_arithmetic(action: &Action) -> bool {
    use Compute::{Binary, Cast, Fma, Unary};
    matches!(action, Action::Set(_, Cast(_) | Unary(..) | Binary(..) | Fma(..)))
}

/// Whether the host needs a result before it has any more work for the device.
fn is_awaited(result: Slot, following: &[Statement]) -> bool {
    let mut derived = vec![result];
    for Statement { action, .. } in following {
        let is_derived = action.uses().iter().any(|slot| derived.contains(slot));
        if is_derived && !is_arithmetic(action) {
            return true;
        } else if action.effects().contains(Effects::STEPS) {
            return false;
        }
        derived.extend(action.sets().iter().filter(|_| is_derived));
    }
    false
}
