//! Lets a loop go on while its reductions and views wait in a time block. All output waits with them,
//! and so does what is computed from their results.
//!
//! Invariant: the machine puts nothing off unless the compiler has found that the loop needs no such
//! result at once, and that all ranks take the same way through it.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use stencilc_plan::{
    Action, Diagnostic, Effects, MOST_TILED_ITERATIONS, ReductionId, Result, Scalar, SideWork,
    Slot, Statement,
};

use super::Executor;
use super::code::Instruction;
use crate::files::Rendered;

/// Output comes after at most so many, or after the iterations of the longest time block.
const MOST_STATEMENTS: usize = 4096;

#[derive(Default)]
pub struct Backlog<'a> {
    entries: Vec<Entry<'a>>,
    /// The slots that they set.
    pending: FxHashSet<Slot>,
    /// Those that the machine has put off, and how many of their statements have been reached.
    reductions: Vec<ReductionId>,
    reached: usize,
    /// The instruction that ends an iteration, and how often it has run.
    loop_end: usize,
    iterations: i64,
}

struct Entry<'a> {
    statement: &'a Statement,
    /// Those of its operands that had their values already.
    operands: Vec<(Slot, Scalar, Rendered)>,
}

impl Backlog<'_> {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

impl<'a> Executor<'a> {
    /// Collective. Whether the instruction has been put off. If not, all that it needs has been done.
    #[inline]
    pub(super) fn puts_off(&mut self, code: &[Instruction<'a>], index: usize) -> Result<bool> {
        use Action::{Append, Print, Probe, Reduce, Save, SetText};
        let may_begin = matches!(code[index], Instruction::Do(Statement { action, .. })
            if matches!(action, Reduce { .. } | Probe { .. } | SetText(..) | Print { .. } | Save { .. } | Append { .. }));
        if may_begin || !self.backlog.is_empty() {
            self.try_to_put_off(code, index)
        } else {
            Ok(false)
        }
    }

    #[inline(never)]
    fn try_to_put_off(&mut self, code: &[Instruction<'a>], index: usize) -> Result<bool> {
        let Backlog { loop_end, iterations, entries, .. } = &mut self.backlog;
        *iterations += i64::from(index == *loop_end);
        if index > *loop_end
            || *iterations >= MOST_TILED_ITERATIONS
            || entries.len() >= MOST_STATEMENTS
        {
            self.catch_up()?;
        }
        let statement = match code[index] {
            Instruction::Do(statement) => statement,
            Instruction::Fail { .. } => return self.catch_up().map(|()| false),
            _ => return Ok(false),
        };
        let action = &statement.action;
        let step = action.step().filter(|_| !self.backlog.is_empty());
        if let Some(slots) = step.and_then(|step| self.context.machine.recorded_slots(step)) {
            self.add_entry(statement, slots);
            return Ok(true);
        }
        if action.can_wait()
            && self.can_put_off(action).map_err(|fault| fault.at(statement.span))?
        {
            if self.backlog.is_empty() {
                self.backlog.loop_end = loop_end_after(code, index);
            }
            self.add_entry(statement, Vec::new());
            return Ok(true);
        }
        let needs_all = !self.backlog.is_empty()
            && match *action {
                Action::Collect { .. } | Action::Scatter(_) => false,
                Action::Require { condition, .. } => !self.value(condition).is_true(),
                _ => action.effects().intersects(Effects::WAITS | Effects::IO),
            };
        if needs_all { self.catch_up().map(|()| false) } else { Ok(false) }
    }

    /// Hands the machine its part.
    fn can_put_off(&mut self, action: &Action) -> Result<bool> {
        if let &Action::Reduce { reduction, ref selection, .. } = action {
            let (cells, work) = (self.cells(selection), SideWork::Reduction(reduction));
            let Backlog { reductions, reached, .. } = &mut self.backlog;
            let begins_pass = *reached == reductions.len() && self.results.is_empty();
            if begins_pass
                && !cells.is_empty()
                && self.context.machine.put_off(work, &cells, &self.context.slots)?
            {
                reductions.extend(self.context.program.pass_of(reduction));
            }
            let is_put_off = *reached < reductions.len();
            *reached += usize::from(is_put_off);
            return Ok(is_put_off);
        }
        let views = action.views();
        for (taken, &(view, selection)) in views.iter().enumerate() {
            let cells = self.cells(selection);
            if !self.context.machine.put_off(SideWork::View(view), &cells, &self.context.slots)? {
                if taken > 0 {
                    self.catch_up()?;
                    self.context.machine.forget_views(taken);
                }
                return Ok(false);
            }
        }
        let is_pending = |slot: &Slot| self.backlog.pending.contains(slot);
        let follows = || {
            action.effects().contains(Effects::IO)
                || action.uses().iter().chain(action.sets()).any(is_pending)
        };
        Ok(!views.is_empty() || !self.backlog.is_empty() && follows())
    }

    /// `in_cells` are the slots that its cells read.
    fn add_entry(&mut self, statement: &'a Statement, in_cells: Vec<Slot>) {
        let Backlog { entries, pending, .. } = &mut self.backlog;
        let used = statement.action.uses().into_iter().chain(in_cells);
        let known = used.filter(|slot| !pending.contains(slot)).unique();
        let operands = known
            .map(|slot| (slot, self.context.slots[slot.0], self.context.texts[slot.0].clone()));
        entries.push(Entry { statement, operands: operands.collect() });
        pending.extend(statement.action.sets());
    }

    /// Collective. Carries out all statements that wait.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        let Backlog { entries, reductions, .. } = std::mem::take(&mut self.backlog);
        if entries.is_empty() {
            return Ok(());
        }
        let partials = self.context.machine.catch_up()?.into_iter().map(Some);
        self.add_results(reductions.into_iter().zip(partials).collect(), false)?;
        for Entry { statement, mut operands } in entries {
            self.trade(&mut operands);
            self.act(statement).map_err(|fault| fault.at(statement.span))?;
            operands.retain(|it| !statement.action.sets().contains(&it.0));
            self.trade(&mut operands);
            self.context.machine.forget_views(statement.action.views().len());
        }
        Ok(())
    }

    fn trade(&mut self, operands: &mut [(Slot, Scalar, Rendered)]) {
        for (slot, scalar, text) in operands {
            std::mem::swap(&mut self.context.slots[slot.0], scalar);
            std::mem::swap(&mut self.context.texts[slot.0], text);
        }
    }

    /// Gives the output from before a step's failure or an interruption, and then the first failure.
    /// On several ranks, no step of such a loop can fail.
    pub(super) fn after_backlog(&mut self, fault: Box<Diagnostic>) -> Box<Diagnostic> {
        let earlier = if self.context.ranks.count() == 1 { self.catch_up().err() } else { None };
        self.context.machine.forget_views(usize::MAX);
        earlier.unwrap_or(fault)
    }
}

/// That of the innermost loop around an instruction.
fn loop_end_after(code: &[Instruction], index: usize) -> usize {
    let goes_back = |it: &Instruction| matches!(*it, Instruction::Jump(body) | Instruction::Next { body, .. } if body <= index);
    index + code[index..].iter().position(goes_back).unwrap_or(0)
}
