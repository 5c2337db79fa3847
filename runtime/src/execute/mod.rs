//! Runs the control program on a machine.
//!
//! Invariant: all of a run's own state is its slots and the index of its next instruction, so a
//! checkpoint can hold it.

mod actions;
mod code;
mod defer;
mod foresee;
mod items;
mod record;

use std::io::Write;
use std::path::Path;
use std::time::Instant;

use rustc_hash::FxHashSet;
use stencilc_plan::{
    Atom, CellBox, Diagnostic, Fusion, Machine, Program, Ranks, Result, Scalar, Site, Slot, Text,
};

use crate::files::{self, Context, Files, Outline, Warning};
pub use crate::files::{OwnDraft, abandon_files, user_path};
use crate::watch::Watch;
use code::Instruction;
pub use record::Record;
use record::Replay;

const CLOSED_OUTPUT: &str = "the reader of the output has gone";

pub struct Options<'a> {
    /// Where rank 0 prints.
    pub output: &'a mut dyn Write,
    /// The folder of a checkpoint to go on from.
    pub resume: Option<&'a Path>,
    /// Whether the machine rounds each operation as written. A checkpoint resumes only the same way.
    pub strict_fp: bool,
    /// Repeats an earlier run on its clock readings and inputs, printing and writing nothing.
    pub replay: Option<&'a Record>,
    /// Whether to keep what a replay needs.
    pub record: bool,
}

/// Collective. Runs `program` to its end, and waits for the device. It drops all warnings.
pub fn execute(
    program: &Program,
    machine: &mut dyn Machine,
    ranks: &dyn Ranks,
    options: Options,
) -> Result<Record> {
    Session::default().execute(program, machine, ranks, options, &[], &mut drop)
}

/// What lasts from one execution on a machine to the next: the clock, and the files that grow.
#[derive(Default)]
pub struct Session<'w> {
    watch: Watch<'w>,
    files: Files,
    foreseen: FxHashSet<(Outline, bool)>,
    warned: FxHashSet<Site>,
    started: Option<Instant>,
}

impl<'w> Session<'w> {
    pub fn watched(watch: Watch<'w>) -> Self {
        Self { watch, ..Self::default() }
    }

    /// Like [`execute`], with these slots set beforehand. Rank 0 gets a statement's first warning.
    pub fn execute(
        &mut self,
        program: &Program,
        machine: &mut dyn Machine,
        ranks: &dyn Ranks,
        options: Options,
        presets: &[(Slot, Scalar)],
        warn: &mut dyn FnMut(Box<Diagnostic>),
    ) -> Result<Record> {
        let (mut code, fusions) = (code::flatten(&program.body), machine.fusions());
        defer::mark_turns(&mut code, &fusions);
        let mut executor = Executor {
            context: Context::new(program, machine, ranks),
            files: std::mem::take(&mut self.files),
            foreseen: &mut self.foreseen,
            warned: &mut self.warned,
            listener: warn,
            output: options.output,
            strict_fp: options.strict_fp,
            record: options.record.then(Record::default),
            replay: options.replay.map(Replay::new),
            started: *self.started.get_or_insert_with(Instant::now),
            earlier_seconds: 0.0,
            has_read_clock: false,
            selections: Vec::new(),
            steps_in_turn: fusions.iter().map(defer::steps_in_turn).collect(),
            fusions,
            deferred: None,
            watch: self.watch,
        };
        presets.iter().for_each(|&(slot, value)| executor.set(slot, value));
        let start = match (&mut executor.replay, options.resume) {
            (Some(replay), _) => replay.start(&mut executor.context)?,
            (None, Some(folder)) => executor.resume(&code, folder)?,
            (None, None) => executor.foresee_outputs(None).map(|()| 0)?,
        };
        executor.run(&code, start)?;
        executor.catch_up()?;
        executor.context.machine.finish()?;
        self.files = executor.files;
        Ok(executor.record.unwrap_or_default())
    }
}

/// Whether a run ended because it printed into a closed pipe, which calls for no message.
pub fn is_closed_output(fault: &Diagnostic) -> bool {
    fault.message == CLOSED_OUTPUT
}

struct Executor<'a> {
    context: Context<'a>,
    files: Files,
    /// The names that have been tried, each with whether a failure was to stop the run.
    foreseen: &'a mut FxHashSet<(Outline, bool)>,
    warned: &'a mut FxHashSet<Site>,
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
    fusions: Vec<Fusion>,
    /// By fusion.
    steps_in_turn: Vec<u64>,
    deferred: Option<defer::Deferred>,
    watch: Watch<'a>,
}

impl Executor<'_> {
    fn resume(&mut self, code: &[Instruction], folder: &Path) -> Result<usize> {
        let resumption = files::resume(&mut self.context, folder, self.strict_fp)?;
        let start = code::after_checkpoint(code, &resumption.place)
            .ok_or_else(|| Diagnostic::bug("the executor", "a checkpoint was not flattened"))?;
        self.foresee_outputs(Some(&resumption.place))?;
        self.files = resumption.files;
        self.earlier_seconds = resumption.clock;
        self.has_read_clock = resumption.clock > 0.0;
        if let Some(record) = &mut self.record {
            record.keep_start(&mut self.context, start)?;
        }
        Ok(start)
    }

    fn run(&mut self, code: &[Instruction], mut next: usize) -> Result<()> {
        let mut failed_rank = None;
        while let Some(instruction) = code.get(next) {
            next += 1;
            match *instruction {
                Instruction::Do(statement) => {
                    if self.deferred.is_some() && !statement.action.is_scalar() {
                        self.catch_up()?;
                    }
                    self.act(statement).map_err(|fault| fault.at(statement.site))?;
                }
                Instruction::Turn(fusion) => self.defer(fusion)?,
                Instruction::Jump(target) => {
                    if let Some(pace) = self.watch.pace
                        && target < next
                    {
                        pace.turn(target..=next - 1, None);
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
                    let turn = self.context.slots[counter.0].as_i64() + 1;
                    if let Some(pace) = self.watch.pace {
                        pace.turn(body..=next - 1, Some(self.value(to).as_i64().abs_diff(turn)));
                    }
                    if self.count(counter, turn, to) {
                        next = body;
                    }
                }
                Instruction::Check { condition, per_rank, passed, site } => {
                    let mut holds = self.value(condition).is_true();
                    if per_rank && self.context.ranks.count() > 1 {
                        let verdicts =
                            self.context.pool(Ok(holds)).map_err(|fault| fault.at(site))?;
                        failed_rank = verdicts.iter().position(|holds| !holds);
                        holds = failed_rank.is_none();
                    }
                    if holds {
                        next = passed;
                    }
                }
                Instruction::Fail { message, site } => {
                    self.catch_up()?;
                    let message = self.message_of(failed_rank.unwrap_or(0), message);
                    let remark =
                        failed_rank.map(|rank| format!("on rank {rank}")).unwrap_or_default();
                    return Err(Diagnostic::error(message?).label(site, remark));
                }
            }
        }
        Ok(())
    }

    fn warn(&mut self, site: Site, warning: Warning) {
        if let Some(warning) = warning
            && self.context.ranks.rank() == 0
            && self.warned.insert(site)
        {
            (self.listener)(warning.at(site));
        }
    }

    /// Sets a loop's counter, and says whether that turn is to run.
    fn count(&mut self, counter: Slot, turn: i64, to: Atom) -> bool {
        self.set(counter, turn.into());
        turn < self.value(to).as_i64()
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
