//! Flattens the control program to a list with jumps, so that a run can start anywhere in it.

use stencilc_plan::{Action, Atom, FusionId, Site, Slot, Statement, Text};

#[derive(Clone, Copy)]
pub enum Instruction<'p> {
    /// A statement that holds no others and does not jump.
    Do(&'p Statement),
    /// One turn of the steps and swaps of a fusion.
    Turn(FusionId),
    Jump(usize),
    JumpUnless(Atom, usize),
    /// Starts a counted loop, or skips it.
    Enter {
        counter: Slot,
        from: Atom,
        to: Atom,
        exit: usize,
    },
    /// Counts on, and goes back unless the loop is done.
    Next {
        counter: Slot,
        to: Atom,
        body: usize,
    },
    /// Skips the failure that follows if the condition holds on all ranks.
    Check {
        condition: Atom,
        per_rank: bool,
        passed: usize,
        site: Site,
    },
    /// Ends the run after a failed `Check`.
    Fail {
        message: &'p Text,
        site: Site,
    },
}

pub fn flatten(body: &[Statement]) -> Vec<Instruction<'_>> {
    let mut code = Vec::new();
    emit(body, &mut code, &mut Vec::new());
    code
}

/// `breaks` collects the jumps that leave the innermost loop.
fn emit<'p>(body: &'p [Statement], code: &mut Vec<Instruction<'p>>, breaks: &mut Vec<usize>) {
    for statement in body {
        let site = statement.site;
        match &statement.action {
            Action::If { condition, then, otherwise } => {
                let test = reserve(code);
                emit(then, code, breaks);
                let skip = (!otherwise.is_empty()).then(|| reserve(code));
                code[test] = Instruction::JumpUnless(*condition, code.len());
                emit(otherwise, code, breaks);
                if let Some(skip) = skip {
                    code[skip] = Instruction::Jump(code.len());
                }
            }
            Action::Loop(body) => emit_loop(body, Instruction::Jump(code.len()), code),
            &Action::For { counter, from, to, ref body } => {
                let enter = reserve(code);
                emit_loop(body, Instruction::Next { counter, to, body: code.len() }, code);
                code[enter] = Instruction::Enter { counter, from, to, exit: code.len() };
            }
            Action::Break => breaks.push(reserve(code)),
            &Action::Assert { condition, per_rank, ref prepare, ref message } => {
                let check = reserve(code);
                emit(prepare, code, breaks);
                code.push(Instruction::Fail { message, site });
                code[check] = Instruction::Check { condition, per_rank, passed: code.len(), site };
            }
            _ => code.push(Instruction::Do(statement)),
        }
    }
}

fn emit_loop<'p>(body: &'p [Statement], back: Instruction<'p>, code: &mut Vec<Instruction<'p>>) {
    let mut breaks = Vec::new();
    emit(body, code, &mut breaks);
    code.push(back);
    for jump in breaks {
        code[jump] = Instruction::Jump(code.len());
    }
}

/// Makes room for a jump whose target is not yet known.
fn reserve(code: &mut Vec<Instruction>) -> usize {
    code.push(Instruction::Jump(usize::MAX));
    code.len() - 1
}

/// The instruction after the checkpoint at `wanted`.
pub fn after_checkpoint(code: &[Instruction], wanted: &str) -> Option<usize> {
    let is_wanted = |instruction: &Instruction| {
        matches!(instruction, Instruction::Do(Statement { action: Action::Checkpoint { place, .. }, .. })
            if place == wanted)
    };
    code.iter().position(is_wanted).map(|index| index + 1)
}
