//! Finds the run scalars that differ from rank to rank, or from one turn of a loop to the next.
//!
//! Invariant: a slot may be taken to differ when it does not, but never the other way round.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use stencilc_plan::{Action, Array, Atom, Compute, Program, Slot, Statement};

pub type Slots = FxHashSet<Slot>;

#[derive(Default)]
pub struct PerRank {
    pub slots: Slots,
    /// Whether some ranks may reach a statement that looks at the machine while others skip it.
    pub ranks_diverge: bool,
}

impl PerRank {
    pub fn of(program: &Program) -> Self {
        let mut found = Self::default();
        loop {
            let known = found.slots.len();
            program.procs.iter().for_each(|proc| found.spread(&proc.body, false));
            if found.slots.len() == known {
                return found;
            }
        }
    }

    fn spread(&mut self, body: &[Statement], divided: bool) {
        for Statement { action, .. } in body {
            let differs = match action {
                Action::If { condition, then, otherwise } => {
                    let divided = divided || self.slots_hold(condition);
                    self.spread(then, divided);
                    self.spread(otherwise, divided);
                    continue;
                }
                Action::Loop(body) | Action::For { body, .. } => {
                    self.spread(body, divided);
                    continue;
                }
                Action::Break => continue,
                Action::Set(
                    _,
                    Compute::Rank | Compute::Element(Array::Buffer(_) | Array::Storage(_), _),
                ) => true,
                Action::Set(_, compute) => operands(compute).iter().any(|a| self.slots_hold(a)),
                Action::Reduce { selection, .. } | Action::Probe { selection, .. } => selection.own,
                _ => false,
            };
            self.ranks_diverge |= divided && !action.is_scalar();
            if differs || divided {
                self.slots.extend(targets(action));
            }
        }
    }

    fn slots_hold(&self, atom: &Atom) -> bool {
        slot_of(*atom).is_some_and(|slot| self.slots.contains(&slot))
    }
}

/// The slots that may have another value in each turn of a loop.
pub fn changing(program: &Program, body: &[Statement], counter: Option<Slot>) -> Slots {
    let mut set = Vec::from_iter(counter);
    program.walk_block(body, 0, &mut |statement, _| set.extend(targets(&statement.action)));
    let times_set = set.iter().counts();
    let mut changing = Slots::from_iter(set.iter().copied());
    for statement in body {
        if let Action::Set(slot, compute) = &statement.action
            && statement.action.is_scalar()
            && times_set[slot] == 1
            && !operands(compute).into_iter().filter_map(slot_of).any(|s| changing.contains(&s))
        {
            changing.remove(slot);
        }
    }
    changing
}

pub fn slot_of(atom: Atom) -> Option<Slot> {
    match atom {
        Atom::Slot(slot) => Some(slot),
        Atom::Constant(_) => None,
    }
}

fn targets(action: &Action) -> Vec<Slot> {
    match action {
        Action::Set(slot, _)
        | Action::Reduce { target: slot, .. }
        | Action::For { counter: slot, .. } => vec![*slot],
        Action::Probe { targets, .. } => targets.clone(),
        _ => Vec::new(),
    }
}

fn operands(compute: &Compute) -> Vec<Atom> {
    match *compute {
        Compute::Cast(a) | Compute::Unary(_, a) | Compute::Element(_, a) => vec![a],
        Compute::Binary(_, a, b) => vec![a, b],
        Compute::Fma(a, b, c) => vec![a, b, c],
        Compute::Choose(ref atoms, index) => [atoms.as_slice(), &[index]].concat(),
        Compute::Rank | Compute::Clock => Vec::new(),
    }
}
