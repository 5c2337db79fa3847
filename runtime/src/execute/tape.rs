//! Carries out a gradient's own statements: keeps its tape and its snapshots, and repeats parts of its call.
//!
//! Invariant: together they never take more than the budget, and all ranks decide alike.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use stencilc_plan::{Action, Diagnostic, FieldId, Result, Scalar, Shelf, Slot, Statement, Tape};

use super::Executor;
use super::code::Instruction;
use super::snapshots::{Advance, Sizes, Snapshots};
use crate::device::amount;
use crate::files::Rendered;

/// What the host's memory holds for a scalar, and for a stretch or a field. Queues may be half empty.
pub const SCALAR_BYTES: u64 = 2 * size_of::<Scalar>() as u64;
pub const STRETCH_BYTES: u64 = 2 * size_of::<Stretch>() as u64;

pub struct Gradient<'p> {
    fields: &'p [FieldId],
    slots: &'p [Slot],
    plan: Snapshots,
    /// At the plan's marks, and at the end of the call.
    snapshots: Vec<Snapshot>,
    last: Option<Snapshot>,
    /// The number of the mark with which the present stretch begins.
    mark: u64,
    way: Way,
    is_taping: bool,
    stretches: VecDeque<Stretch>,
    scalars: VecDeque<Scalar>,
    shelves: VecDeque<Shelf>,
    /// Of all stretches.
    bytes: u64,
    /// The files that the call has used, each with whether to write.
    files: FxHashMap<PathBuf, bool>,
}

#[derive(Clone, Copy)]
enum Way {
    First,
    Back,
    /// Up to a mark, after which the way back goes on at an instruction.
    Again {
        end: u64,
        then: usize,
        snapshot: Option<u64>,
        tape: u64,
    },
}

#[derive(Default)]
struct Stretch {
    scalars: usize,
    shelves: usize,
    bytes: u64,
}

struct Snapshot {
    mark: u64,
    next: usize,
    shelves: Vec<Shelf>,
    slots: Vec<(Scalar, Rendered)>,
    /// How many inputs a validation has replayed.
    inputs: usize,
}

/// Those of a gradient, given the statements from its first on and the bytes of a field's shelf.
pub fn sizes_of<'s>(
    tapes: impl Iterator<Item = &'s Tape>,
    budget: u64,
    bytes: impl Fn(FieldId) -> u64,
) -> Sizes {
    let (mut sizes, mut scalars, mut fields) =
        (Sizes { budget, snapshot: 0, stretch: 0 }, STRETCH_BYTES, 0);
    for tape in tapes.take_while(|it| **it != Tape::Turn) {
        match tape {
            Tape::Begin { fields, slots } => {
                sizes.snapshot = fields.iter().map(|&it| bytes(it)).sum::<u64>()
                    + slots.len() as u64 * 4 * SCALAR_BYTES
            }
            Tape::Keep(values) => scalars += values.len() as u64 * SCALAR_BYTES,
            Tape::KeepField { field, .. } => fields += bytes(*field),
            _ => fields = 0,
        }
        sizes.stretch = sizes.stretch.max(fields);
    }
    Sizes { stretch: sizes.stretch + scalars, ..sizes }
}

fn lost() -> Box<Diagnostic> {
    Diagnostic::bug("a gradient", "the way back does not match the tape")
}

impl<'p> Executor<'p> {
    pub(super) fn is_repeating(&self) -> bool {
        self.gradient.as_ref().is_some_and(|it| matches!(it.way, Way::Again { .. }))
    }

    /// Gives the instruction to go on with, which is `next` unless the way changes.
    pub(super) fn tape(
        &mut self,
        tape: &'p Tape,
        code: &[Instruction<'p>],
        next: usize,
    ) -> Result<usize> {
        let mut gradient = match tape {
            Tape::Begin { fields, slots } => self.begin(fields, slots, code, next)?,
            _ => self.gradient.take().ok_or_else(lost)?,
        };
        let next = self.carry_on(&mut gradient, tape, next)?;
        self.gradient = Some(gradient).filter(|_| *tape != Tape::End);
        Ok(next)
    }

    fn begin(
        &mut self,
        fields: &'p [FieldId],
        slots: &'p [Slot],
        code: &[Instruction],
        next: usize,
    ) -> Result<Box<Gradient<'p>>> {
        let own = self.context.machine.shelves()?.clear();
        let budget = self.context.pool(Ok(own))?.into_iter().fold(own, u64::min);
        let tapes = code[next - 1..].iter().filter_map(|it| match it {
            Instruction::Tape(Statement { action: Action::Tape(tape), .. }) => Some(tape),
            _ => None,
        });
        let shelves = self.context.machine.shelves()?;
        let sizes = sizes_of(tapes, budget, |field| shelves.bytes(field));
        if budget < sizes.least_budget() {
            let (least, each) = (
                sizes.least_budget(),
                if self.context.ranks.count() > 1 { " on each rank" } else { "" },
            );
            return Err(Diagnostic::error(format!("this gradient needs at least {} ({least} bytes){each}, but has {}", amount(least), amount(budget)))
                .help("give it more with `--gradient-memory`; with the least, its time grows as the square of its steps"));
        }
        let (snapshots, last, scalars, shelves, files) = Default::default();
        let (plan, stretches) = (Snapshots::new(sizes), [Stretch::default()].into());
        let mut gradient = Gradient {
            fields,
            slots,
            plan,
            snapshots,
            last,
            mark: 0,
            way: Way::First,
            is_taping: true,
            stretches,
            scalars,
            shelves,
            bytes: 0,
            files,
        };
        let first = self.snapshot(&gradient, next)?;
        gradient.snapshots.push(first);
        Ok(Box::new(gradient))
    }

    fn carry_on(&mut self, gradient: &mut Gradient, tape: &Tape, next: usize) -> Result<usize> {
        match *tape {
            Tape::Keep(_) | Tape::KeepField { .. } if !gradient.is_taping => {}
            Tape::Keep(ref values) => {
                gradient.scalars.extend(values.iter().map(|&it| self.value(it)));
                gradient.count(values.len(), 0, values.len() as u64 * SCALAR_BYTES)?;
            }
            Tape::KeepField { field, copies } => {
                let shelves = self.context.machine.shelves()?;
                gradient.shelves.push_back(shelves.put(field, copies)?);
                gradient.count(0, 1, shelves.bytes(field))?;
            }
            Tape::Restore(ref slots) => {
                for &slot in slots.iter().rev() {
                    self.set(slot, gradient.scalars.pop_back().ok_or_else(lost)?);
                }
            }
            Tape::RestoreField(field) => self.context.machine.shelves()?.take(
                field,
                gradient.shelves.pop_back().ok_or_else(lost)?,
                false,
            )?,
            Tape::Mark => return self.mark(gradient, next),
            Tape::Turn => {
                (gradient.last, gradient.way) = (Some(self.snapshot(gradient, next)?), Way::Back)
            }
            Tape::Unmark => return self.unmark(gradient, next),
            Tape::End => {
                let last = gradient.last.take().ok_or_else(lost)?;
                self.restore(gradient, &last, false)?;
            }
            Tape::Begin { .. } => {}
            Tape::Wanted { .. } => {
                return Err(Diagnostic::bug("a gradient", "its way back has not been written"));
            }
        }
        Ok(next)
    }

    fn mark(&mut self, gradient: &mut Gradient, next: usize) -> Result<usize> {
        gradient.mark += 1;
        let is_due = match gradient.way {
            Way::Again { end, then, .. } if gradient.mark == end => {
                (gradient.way, gradient.mark) = (Way::Back, end - 1);
                return Ok(then);
            }
            Way::Again { snapshot, .. } => {
                let due = snapshot.filter(|&mark| mark == gradient.mark);
                gradient.plan.marks.extend(due);
                due.is_some()
            }
            _ => gradient.plan.pass(gradient.stretches.back().map_or(0, |it| it.bytes)),
        };
        while gradient.bytes > gradient.plan.room() {
            let Stretch { scalars, shelves, bytes } =
                gradient.stretches.pop_front().ok_or_else(lost)?;
            gradient.scalars.drain(..scalars);
            gradient.bytes -= bytes;
            self.free(gradient.shelves.drain(..shelves))?;
        }
        if is_due || gradient.snapshots.len() != gradient.plan.marks.len() {
            self.drop_snapshots(gradient)?;
        }
        if is_due {
            let snapshot = self.snapshot(gradient, next)?;
            gradient.snapshots.push(snapshot);
        }
        gradient.open_stretch(is_due);
        Ok(next)
    }

    fn unmark(&mut self, gradient: &mut Gradient, next: usize) -> Result<usize> {
        gradient.bytes -= gradient.stretches.pop_back().ok_or_else(lost)?.bytes;
        let end = gradient.mark;
        if !gradient.stretches.is_empty() {
            gradient.mark -= 1;
            return Ok(next);
        }
        gradient.plan.marks.retain(|&mark| mark < end);
        self.drop_snapshots(gradient)?;
        let from = gradient.snapshots.last().ok_or_else(lost)?;
        self.restore(gradient, from, true)?;
        let start = from.next;
        (gradient.mark, gradient.way) =
            (from.mark, Way::Again { end, then: next, snapshot: None, tape: 0 });
        gradient.open_stretch(true);
        Ok(start)
    }

    /// Those that the plan no longer has.
    fn drop_snapshots(&mut self, Gradient { snapshots, plan, .. }: &mut Gradient) -> Result<()> {
        self.free(
            snapshots
                .extract_if(.., |it| plan.marks.binary_search(&it.mark).is_err())
                .flat_map(|it| it.shelves),
        )
    }

    fn free(&mut self, mut shelves: impl Iterator<Item = Shelf>) -> Result<()> {
        shelves.try_for_each(|shelf| self.context.machine.shelves().map(|all| all.free(shelf)))
    }

    fn snapshot(&mut self, gradient: &Gradient, next: usize) -> Result<Snapshot> {
        let context = &mut self.context;
        let all = context.machine.shelves()?;
        let shelves =
            gradient.fields.iter().map(|&field| all.put(field, true)).collect::<Result<_>>()?;
        context.machine.fetch(&mut context.slots)?;
        let slots = gradient
            .slots
            .iter()
            .map(|it| (context.slots[it.0], context.texts[it.0].clone()))
            .collect();
        Ok(Snapshot {
            mark: gradient.mark,
            next,
            shelves,
            slots,
            inputs: self.replay.as_ref().map_or(0, |it| it.inputs),
        })
    }

    fn restore(&mut self, gradient: &Gradient, snapshot: &Snapshot, copies: bool) -> Result<()> {
        let context = &mut self.context;
        let all = context.machine.shelves()?;
        gradient
            .fields
            .iter()
            .zip(&snapshot.shelves)
            .try_for_each(|(&field, &shelf)| all.take(field, shelf, copies))?;
        // The device may hold scalars of the way back, which stay.
        context.machine.fetch(&mut context.slots)?;
        for (slot, kept) in gradient.slots.iter().zip(&snapshot.slots) {
            (context.slots[slot.0], context.texts[slot.0]) = kept.clone();
        }
        self.replay.iter_mut().for_each(|it| it.inputs = snapshot.inputs);
        context.machine.deposit(&context.slots)
    }

    /// Collective. A call that is repeated would load what it has written since.
    pub(super) fn note_file(&mut self, path: &Path, writes: bool) -> Result<()> {
        let Some(gradient) = self.gradient.as_mut().filter(|it| matches!(it.way, Way::First))
        else {
            return Ok(());
        };
        let known =
            self.context.ask_first(|| Ok(path.canonicalize().ok().map(PathBuf::into_os_string)))?;
        if known
            .is_some_and(|known| *gradient.files.entry(known.into()).or_insert(writes) != writes)
        {
            return Err(Diagnostic::error(format!(
                "the call in a `gradient` both loads and writes `{}`",
                path.display()
            ))
            .help("parts of the call may run again, so write that file outside it"));
        }
        Ok(())
    }
}

impl Gradient<'_> {
    fn count(&mut self, scalars: usize, shelves: usize, bytes: u64) -> Result<()> {
        let stretch = self.stretches.back_mut().ok_or_else(lost)?;
        *stretch = Stretch {
            scalars: stretch.scalars + scalars,
            shelves: stretch.shelves + shelves,
            bytes: stretch.bytes + bytes,
        };
        self.bytes += bytes;
        Ok(())
    }

    fn open_stretch(&mut self, is_at_snapshot: bool) {
        if let Way::Again { end, snapshot, tape, .. } = &mut self.way {
            if is_at_snapshot {
                (*snapshot, *tape) = match self.plan.advance(*end) {
                    Advance::ToSnapshot(mark) => (Some(mark), *end),
                    Advance::TapingFrom(mark) => (None, mark),
                };
            }
            self.is_taping = self.mark >= *tape;
        }
        if self.is_taping {
            self.stretches.push_back(Stretch { bytes: STRETCH_BYTES, ..Stretch::default() });
            self.bytes += STRETCH_BYTES;
        }
    }
}
