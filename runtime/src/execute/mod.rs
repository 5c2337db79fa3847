//! Runs the control program on a machine.
//!
//! Invariant: all of a run's own state is its slots and the index of its next instruction, so a
//! checkpoint can hold it. No statement waits across one.

mod actions;
mod backlog;
mod code;
mod extend;
mod forecast;
mod foresee;
mod items;
mod record;
mod reductions;
mod session;
mod snapshots;
mod tape;

use std::collections::VecDeque;
use std::io::Write;
use std::time::Instant;

use rustc_hash::FxHashSet;
use stencilc_plan::{
    Action, Atom, CellBox, Diagnostic, Machine, ProcId, Program, Ranks, Result, Scalar, Slot,
    SourceSpan, Statement, Text,
};

use crate::files::{self, Context, Files, Outline, Warning};
pub use crate::files::{
    EarlierRun, Moves, OwnDraft, Resume, abandon_files, earlier_run, has_checkpoint, user_path,
    verify_checkpoint,
};
use crate::watch::Watch;
use code::Instruction;
pub use forecast::Forecast;
pub use record::Record;
use record::Replay;
pub use session::{Session, Value};
pub use snapshots::{Sizes, Snapshots};

pub struct Options<'a> {
    /// Where rank 0 prints.
    pub output: &'a mut dyn Write,
    pub resume: Option<Resume<'a>>,
    /// Whether the machine rounds each operation as written. A checkpoint resumes only the same way.
    pub strict_fp: bool,
    /// Repeats an earlier run on its clock readings and inputs, printing and writing nothing.
    pub replay: Option<&'a Record>,
    /// Whether to keep what a replay needs.
    pub record: bool,
}

/// Collective. Runs the `run` block to its end, and waits for the device. It drops all warnings.
pub fn execute(
    program: &Program,
    machine: &mut dyn Machine,
    ranks: &dyn Ranks,
    options: Options,
) -> Result<Record> {
    Session::default().execute(
        program,
        machine,
        ranks,
        options,
        Entry::run_block(program),
        &mut drop,
    )
}

/// Where an execution starts, unless it resumes.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// Without one, there is nothing to do.
    pub proc: Option<ProcId>,
    /// One for each of its parameters.
    pub arguments: &'a [Scalar],
    pub watch: Watch<'a>,
}

impl Entry<'_> {
    pub fn run_block(program: &Program) -> Self {
        Self { proc: program.run_block(), arguments: &[], watch: Watch::default() }
    }
}

struct Executor<'a> {
    context: Context<'a>,
    files: &'a mut Files,
    /// The names that have been tried, each with whether a failure was to stop the run.
    foreseen: &'a mut FxHashSet<(Outline, bool)>,
    warned: &'a mut FxHashSet<SourceSpan>,
    listener: &'a mut dyn FnMut(Box<Diagnostic>),
    output: &'a mut dyn Write,
    strict_fp: bool,
    record: Option<Record>,
    replay: Option<Replay<'a>>,
    started: Instant,
    /// The clock at the checkpoint that the run resumed from.
    earlier_seconds: f64,
    has_read_clock: bool,
    /// The boxes of the current step, kept for their memory.
    selections: Vec<CellBox>,
    /// For the next `Reduce` statements. One that stays on the device has none.
    results: VecDeque<Option<Scalar>>,
    backlog: backlog::Backlog<'a>,
    gradient: Option<Box<tape::Gradient<'a>>>,
    watch: Watch<'a>,
}

impl<'a> Executor<'a> {
    /// Gives the place of the checkpoint.
    fn resume(&mut self, resume: Resume) -> Result<String> {
        let resumption = files::resume(&mut self.context, resume, self.strict_fp)?;
        if resumption.has_other_params {
            self.follow_params(&resumption.place)?;
        }
        *self.files = resumption.files;
        self.earlier_seconds = resumption.clock;
        self.has_read_clock = resumption.clock > 0.0;
        if let Some(record) = &mut self.record {
            record.keep_start(&mut self.context, &resumption.place)?;
        }
        Ok(resumption.place)
    }

    fn run(&mut self, code: &[Instruction<'a>], mut next: usize) -> Result<()> {
        let mut failed_rank = None;
        while let Some(instruction) = code.get(next) {
            next += 1;
            if self.puts_off(code, next - 1)? {
                continue;
            }
            match *instruction {
                Instruction::Do(statement) => {
                    self.act(statement).map_err(|fault| fault.at(statement.span))?;
                }
                Instruction::Tape(Statement { span, action }) => {
                    if let Action::Tape(tape) = action {
                        next = self.tape(tape, code, next).map_err(|fault| fault.at(*span))?;
                    }
                }
                Instruction::Reach(statement) => self.context.machine.reach(statement)?,
                Instruction::Jump(target) => {
                    if let Some(pace) = self.watch.pace
                        && target < next
                    {
                        pace.iterate(target..=next - 1, None);
                        pace.go_on()?;
                    }
                    next = target;
                }
                Instruction::JumpUnless(condition, target) => {
                    if !self.value(condition).is_true() {
                        next = target;
                    }
                }
                Instruction::Enter { counter, from, to, exit } => {
                    if !self.count(counter, self.value(from).as_i64(), to) {
                        next = exit;
                    }
                }
                Instruction::Next { counter, to, body } => {
                    let value = self.context.slots[counter.0].as_i64() + 1;
                    if let Some(pace) = self.watch.pace {
                        pace.iterate(
                            body..=next - 1,
                            Some(self.value(to).as_i64().abs_diff(value)),
                        );
                        pace.go_on()?;
                    }
                    if self.count(counter, value, to) {
                        next = body;
                    }
                }
                Instruction::Check { condition, per_rank, passed, span } => {
                    let mut holds = self.value(condition).is_true();
                    if per_rank && self.context.ranks.count() > 1 {
                        let verdicts =
                            self.context.pool(Ok(holds)).map_err(|fault| fault.at(span))?;
                        failed_rank = verdicts.iter().position(|holds| !holds);
                        holds = failed_rank.is_none();
                    }
                    if holds {
                        next = passed;
                    }
                }
                Instruction::Fail { message, span } => {
                    let message = self.message_of(failed_rank.unwrap_or(0), message);
                    let remark =
                        failed_rank.map(|rank| format!("on rank {rank}")).unwrap_or_default();
                    return Err(Diagnostic::error(message?).label(span, remark));
                }
            }
        }
        self.catch_up()
    }

    fn warn(&mut self, span: SourceSpan, warning: Warning) {
        if let Some(warning) = warning
            && self.context.ranks.rank() == 0
            && self.warned.insert(span)
        {
            (self.listener)(warning.at(span));
        }
    }

    /// Sets a loop's counter, and says whether that iteration is to run.
    fn count(&mut self, counter: Slot, value: i64, to: Atom) -> bool {
        self.set(counter, value.into());
        value < self.value(to).as_i64()
    }

    /// Collective. The text as one rank sees it.
    fn message_of(&mut self, rank: usize, message: &Text) -> Result<String> {
        let mine = self.render(message)?.text;
        Ok(self.context.pool(Ok(mine))?.swap_remove(rank))
    }

    fn seconds(&self) -> f64 {
        self.earlier_seconds + self.started.elapsed().as_secs_f64()
    }

    #[inline]
    fn value(&self, atom: Atom) -> Scalar {
        match atom {
            Atom::Constant(value) => value,
            Atom::Slot(slot) => self.context.slots[slot.0],
        }
    }

    /// A `Require` has checked the range.
    fn index(&self, atom: Atom) -> usize {
        self.value(atom).as_i64() as usize
    }

    /// A slot keeps its type.
    #[inline]
    fn set(&mut self, slot: Slot, value: Scalar) {
        let held = &mut self.context.slots[slot.0];
        *held = if held.ty == value.ty { value } else { value.cast(held.ty) };
    }
}
