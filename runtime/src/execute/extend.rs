//! After a checkpoint with other params: computes its `let`s and the bounds of its loops again.
//!
//! Invariant: what is assigned more than once is state, and keeps the checkpoint's value.

use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{Action, Atom, Compute, Diagnostic, Result, Slot, Statement};

use super::Executor;
use super::code::{Instruction, after_checkpoint};

impl Executor<'_> {
    pub(super) fn follow_params(&mut self, place: &str) -> Result<()> {
        let program = self.context.program;
        let Some((_, code, next)) = after_checkpoint(program, place) else { return Ok(()) };
        let Instruction::Do(Statement { action: Action::Checkpoint { live, .. }, span }) =
            code[next - 1]
        else {
            return Ok(());
        };
        let mut assignments: FxHashMap<Slot, Vec<usize>> =
            program.variables.iter().map(|it| (it.slot, vec![0])).collect();
        for (index, instruction) in code.iter().enumerate() {
            let mut note = |slot| assignments.entry(slot).or_default().push(index);
            match *instruction {
                Instruction::Do(statement) => {
                    program.walk_block(std::slice::from_ref(statement), 0, &mut |it, _| {
                        it.action.sets().iter().copied().for_each(&mut note)
                    })
                }
                Instruction::Enter { counter, .. } | Instruction::Next { counter, .. } => {
                    note(counter)
                }
                _ => {}
            }
        }
        // Those around the checkpoint: where each begins and ends, and its bound.
        let loops = code.iter().enumerate().skip(next).filter_map(|(end, it)| match *it {
            Instruction::Jump(body) => Some((body, end, None)),
            Instruction::Next { body, to, .. } => Some((body, end, to.slot())),
            _ => None,
        });
        let loops: Vec<_> = loops.filter(|it| it.0 < next).collect();

        let (saved, mut computed) =
            (FxHashSet::from_iter(live.iter().map(|it| it.1)), FxHashSet::default());
        for (index, instruction) in code[..next].iter().enumerate() {
            let Instruction::Do(Statement { action: Action::Set(slot, compute), .. }) = instruction
            else {
                continue;
            };
            let operands = match *compute {
                Compute::Cast(a) | Compute::Unary(_, a) => vec![a],
                Compute::Binary(_, a, b) => vec![a, b],
                Compute::Fma(a, b, c) => vec![a, b, c],
                _ => continue,
            };
            let end = loops.iter().filter(|it| it.0 > index).map(|it| it.1).fold(next, usize::max);
            let is_as_then = |operand: Slot| {
                let mut later = assignments.get(&operand).into_iter().flatten();
                computed.contains(&operand)
                    || saved.contains(&operand) && !later.any(|&at| index < at && at < end)
            };
            if assignments[slot].len() == 1
                && operands.into_iter().filter_map(Atom::slot).all(is_as_then)
            {
                let value = self.compute(compute)?;
                self.set(*slot, value);
                computed.insert(*slot);
            }
        }
        if let Some(bound) = loops.iter().filter_map(|it| it.2).find(|it| !computed.contains(it)) {
            let bound = self.context.slots[bound.0].as_i64();
            let warning = Diagnostic::error(format!(
                "the loop around this checkpoint keeps its bound of {bound}"
            ))
            .help(
                "that came from values which the checkpoint does not hold; give those a `let` each",
            );
            self.warn(*span, Some(warning));
        }
        Ok(())
    }
}
