//! Flattens the control program to a list with jumps, so that a run can start anywhere in it.

use stencilc_plan::{Action, Atom, Proc, Program, Role, Slot, SourceSpan, Statement, Text};

#[derive(Clone, Copy)]
pub enum Instruction<'p> {
    /// A statement that holds no others and does not jump.
    Do(&'p Statement),
    /// One of a gradient's, which may jump.
    Tape(&'p Statement),
    /// Comes before this one of the run block's outermost statements.
    Reach(usize),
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
        span: SourceSpan,
    },
    /// Ends the run after a failed `Check`.
    Fail {
        message: &'p Text,
        span: SourceSpan,
    },
}

pub fn flatten<'p>(program: &'p Program, entry: &'p Proc) -> Vec<Instruction<'p>> {
    let mut code = Vec::new();
    for (number, statement) in entry.body.iter().enumerate() {
        code.extend((entry.role != Role::Export).then_some(Instruction::Reach(number)));
        emit(program, std::slice::from_ref(statement), &mut code, &mut Vec::new());
    }
    code
}

/// `breaks` collects the jumps that leave the innermost loop.
fn emit<'p>(
    program: &'p Program,
    body: &'p [Statement],
    code: &mut Vec<Instruction<'p>>,
    breaks: &mut Vec<usize>,
) {
    for statement in body {
        let span = statement.span;
        match &statement.action {
            Action::If { condition, then, otherwise } => {
                let test = reserve(code);
                emit(program, then, code, breaks);
                let skip = (!otherwise.is_empty()).then(|| reserve(code));
                code[test] = Instruction::JumpUnless(*condition, code.len());
                emit(program, otherwise, code, breaks);
                if let Some(skip) = skip {
                    code[skip] = Instruction::Jump(code.len());
                }
            }
            Action::Loop(body) => emit_loop(program, body, Instruction::Jump(code.len()), code),
            &Action::For { counter, from, to, ref body } => {
                let enter = reserve(code);
                emit_loop(program, body, Instruction::Next { counter, to, body: code.len() }, code);
                code[enter] = Instruction::Enter { counter, from, to, exit: code.len() };
            }
            Action::Call(callee) => emit(program, &program.procs[callee.0].body, code, breaks),
            Action::Tape(_) => code.push(Instruction::Tape(statement)),
            Action::Break => breaks.push(reserve(code)),
            &Action::Assert { condition, per_rank, ref prepare, ref message } => {
                let check = reserve(code);
                emit(program, prepare, code, breaks);
                code.push(Instruction::Fail { message, span });
                code[check] = Instruction::Check { condition, per_rank, passed: code.len(), span };
            }
            _ => code.push(Instruction::Do(statement)),
        }
    }
}

fn emit_loop<'p>(
    program: &'p Program,
    body: &'p [Statement],
    back: Instruction<'p>,
    code: &mut Vec<Instruction<'p>>,
) {
    let mut breaks = Vec::new();
    emit(program, body, code, &mut breaks);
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

/// The entry point that holds the checkpoint at `wanted`, its code, and the instruction after it.
pub fn after_checkpoint<'p>(
    program: &'p Program,
    wanted: &str,
) -> Option<(&'p Proc, Vec<Instruction<'p>>, usize)> {
    let is_wanted = |instruction: &Instruction| {
        matches!(instruction, Instruction::Do(Statement { action: Action::Checkpoint { place, .. }, .. })
            if place == wanted)
    };
    program.entry_points().find_map(|entry| {
        let code = flatten(program, entry);
        code.iter().position(is_wanted).map(|index| (entry, code, index + 1))
    })
}
