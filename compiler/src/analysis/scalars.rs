//! Finds the run scalars that differ from rank to rank, or from one iteration to the next.
//!
//! Invariant: a slot may be taken to differ when it does not, but never the other way round.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use stencilc_plan::{Action, Array, Compute, Effects, Program, Slot, Statement};

pub type Slots = FxHashSet<Slot>;

pub fn per_rank(program: &Program) -> Slots {
    spread_from(program, &|action| action.effects().contains(Effects::BUFFERS))
}

/// As the language has it. What a `var` loads, or an `allreduce` gives, is the same on all ranks, though it
/// comes through a buffer of the compiler's.
pub fn per_rank_as_written(program: &Program) -> Slots {
    spread_from(program, &|action| match *action {
        Action::Set(_, Compute::Element(Array::Buffer(buffer), _)) => {
            !program.buffers[buffer.0].name.is_empty()
        }
        _ => matches!(action, Action::Set(_, Compute::Element(Array::Storage(_), _))),
    })
}

fn spread_from(program: &Program, reads_memory: &dyn Fn(&Action) -> bool) -> Slots {
    let mut found = Slots::default();
    loop {
        let known = found.len();
        program
            .entry_points()
            .for_each(|proc| spread(program, &proc.body, false, reads_memory, &mut found));
        if found.len() == known {
            return found;
        }
    }
}

/// `diverged` says whether only some ranks may get here.
fn spread(
    program: &Program,
    block: &[Statement],
    diverged: bool,
    reads_memory: &dyn Fn(&Action) -> bool,
    found: &mut Slots,
) {
    for Statement { action, .. } in block {
        let differs = diverged
            || action.uses().iter().any(|slot| found.contains(slot))
            || reads_memory(action)
            || matches!(action, Action::Set(_, Compute::Rank))
            || matches!(action, Action::Reduce { selection, .. } | Action::Probe { selection, .. } if selection.own);
        found.extend(action.sets().iter().filter(|_| differs));
        let diverged = diverged || differs && matches!(action, Action::If { .. });
        program
            .blocks(action)
            .for_each(|inner| spread(program, inner, diverged, reads_memory, found));
    }
}

/// The slots that may have another value in each iteration of a loop.
pub fn changing(program: &Program, repeated: &Statement) -> Slots {
    let mut set = Vec::new();
    let all = std::slice::from_ref(repeated);
    program.walk_block(all, 0, &mut |statement, _| set.extend(statement.action.sets()));
    let times_set = set.iter().counts();
    let mut changing = Slots::from_iter(set.iter().copied());
    for Statement { action, .. } in repeated.action.loop_body().unwrap_or_default() {
        if let Action::Set(slot, _) = action
            && action.effects().is_empty()
            && times_set[slot] == 1
            && !action.uses().iter().any(|used| changing.contains(used))
        {
            changing.remove(slot);
        }
    }
    changing
}
