//! Writes a call's way forward, which fills the tape, and its way back, which empties it.
//!
//! Invariants: the two mirror each other, entry for entry and mark for mark. Between two marks no
//! statement keeps anything twice, and no mark parts a scatter's two statements.

use indexmap::IndexSet;
use itertools::Itertools;
use stencilc_plan::{
    Action, Atom, FieldId, Quantity, Result, Slot, SourceSpan, Statement, Tape, Type,
};

use super::Adjoint;
use super::control::{Part, Simple};
use super::reach::written_in;
use super::writer::Line;
use crate::ir::Assignment;

/// A block, both ways.
#[derive(Default)]
struct Ways {
    forward: Vec<Statement>,
    /// The last to run comes first.
    back: Vec<Statement>,
    /// The slots that the way back reads and that the innermost loop leaves alone. They are kept further out.
    invariants: IndexSet<Slot>,
}

impl Ways {
    fn push(&mut self, span: SourceSpan, forward: Option<Action>, back: Option<Action>) {
        self.forward.extend(forward.map(|action| Statement { span, action }));
        self.back.extend(back.map(|action| Statement { span, action }));
    }

    fn tape(&mut self, span: SourceSpan, forward: Tape, back: Tape) {
        self.push(span, Some(Action::Tape(forward)), Some(Action::Tape(back)));
    }

    fn keep_slots(
        &mut self,
        span: SourceSpan,
        slots: impl IntoIterator<Item = Slot>,
        changing: &IndexSet<Quantity>,
    ) {
        let (kept, invariants): (Vec<_>, Vec<_>) =
            slots.into_iter().partition(|&it| changing.contains(&Quantity::Variable(it)));
        self.invariants.extend(invariants);
        if !kept.is_empty() {
            self.tape(
                span,
                Tape::Keep(kept.iter().copied().map(Atom::Slot).collect()),
                Tape::Restore(kept),
            );
        }
    }

    fn keep_field(&mut self, span: SourceSpan, field: FieldId, copies: bool) {
        self.tape(span, Tape::KeepField { field, copies }, Tape::RestoreField(field));
    }

    /// In the order in which they run.
    fn take_back(&mut self) -> Vec<Statement> {
        self.back.drain(..).rev().collect()
    }
}

fn keep_flag(span: SourceSpan, value: bool) -> Statement {
    Statement { span, action: Action::Tape(Tape::Keep(vec![Atom::Constant(value.into())])) }
}

impl Adjoint<'_> {
    /// The statement that begins the tape, the way forward and the way back.
    pub(super) fn reverse(
        &mut self,
        call: Vec<Statement>,
    ) -> Result<(Tape, Vec<Statement>, Vec<Statement>)> {
        let first_slot = self.to.ir.program.slots.len();
        let mut changing = written_in(self.to.ir, &call);
        let mut parts = self.parts(call, None)?;
        changing.extend(
            (first_slot..self.to.ir.program.slots.len()).map(|it| Quantity::Variable(Slot(it))),
        );
        self.choose_stored(&mut parts);
        let mut ways = self.ways(parts, &changing)?;
        let (mut fields, mut slots) = (Vec::new(), Vec::new());
        for quantity in written_in(self.to.ir, &ways.forward) {
            match quantity {
                Quantity::Field(field) => {
                    fields.extend(Some(field).filter(|&it| !self.to.is_own(it)))
                }
                Quantity::Variable(slot) => slots.push(slot),
            }
        }
        let back = ways.take_back();
        Ok((Tape::Begin { fields, slots }, ways.forward, back))
    }

    /// `changing` is what the innermost loop writes, or else the call.
    fn ways(&mut self, parts: Vec<Part>, changing: &IndexSet<Quantity>) -> Result<Ways> {
        let (mut ways, mut collecting, mut unmarked) = (Ways::default(), 0, None);
        for part in parts {
            if collecting == 0 {
                unmarked = Some((ways.forward.len(), ways.back.len()));
            }
            match part {
                Part::Simple(simple) => {
                    let (span, start) = (simple.statement.span, ways.forward.len());
                    collecting +=
                        i32::from(matches!(simple.statement.action, Action::Collect { .. }));
                    collecting -= i32::from(matches!(simple.statement.action, Action::Scatter(_)));
                    self.simple_ways(*simple, changing, &mut ways)?;
                    let keeps_field = ways.forward[start..]
                        .iter()
                        .any(|it| matches!(it.action, Action::Tape(Tape::KeepField { .. })));
                    if let Some((forward, back)) = unmarked.take_if(|_| keeps_field) {
                        ways.forward
                            .insert(forward, Statement { span, action: Action::Tape(Tape::Mark) });
                        ways.back
                            .insert(back, Statement { span, action: Action::Tape(Tape::Unmark) });
                    }
                }
                Part::If { span, condition, branches } => {
                    self.branch_ways(span, condition, branches, changing, &mut ways)?
                }
                Part::Loop { statement, body, broke, sets, wanted } => {
                    let (span, body) = (statement.span, self.ways(body, &sets)?);
                    if !wanted.is_empty() {
                        ways.tape(span, Tape::Mark, Tape::Unmark);
                    }
                    wanted.into_iter().for_each(|field| ways.keep_field(span, field, true));
                    let needed = self.loop_ways(*statement, body, broke, &mut ways);
                    ways.keep_slots(span, needed, changing);
                }
            }
        }
        Ok(ways)
    }

    fn simple_ways(
        &mut self,
        mut simple: Simple,
        changing: &IndexSet<Quantity>,
        ways: &mut Ways,
    ) -> Result<()> {
        let mut lines = self.store(&mut simple);
        let Simple { mut statement, back, reads, twins, copies, wanted, .. } = simple;
        let span = statement.span;
        ways.back.extend(back.into_iter().rev());
        ways.keep_slots(
            span,
            reads.iter().filter_map(|it| {
                if let Quantity::Variable(slot) = *it { Some(slot) } else { None }
            }),
            changing,
        );
        for [field, twin] in twins {
            let ((), copy) = self.written_by(span, |Self { to, .. }| {
                let lines = to.whole_lines(twin, |to, component| to.read(field, component));
                to.name = format!("keep_{}", to.field(field).name);
                to.step(lines);
                Ok(())
            })?;
            ways.forward.extend(copy);
            ways.keep_field(span, twin, false);
        }
        match &mut statement.action {
            &mut Action::Swap(a, b) => {
                ways.push(span, None, (!wanted.is_empty()).then_some(Action::Swap(a, b)))
            }
            Action::Step { step, selections } if self.to.ir.steps[step.0].sweep.is_none() => {
                // A twin takes the old values as one more line, so that allocations rotate and no cell is copied.
                let mut moved = Vec::new();
                for &field in wanted.iter().filter(|&&field| copies.iter().all(|it| it[0] != field))
                {
                    let twin = self.to.twin(field);
                    lines.extend(
                        self.to.whole_lines(twin, |to, component| to.read(field, component)),
                    );
                    moved.push([field, twin]);
                }
                for &Line { field, component, ref selection, value } in &lines {
                    let known = selections.iter().position(|it| it == selection);
                    selections.extend(known.is_none().then(|| selection.clone()));
                    let selection = known.unwrap_or(selections.len() - 1);
                    self.to.ir.steps[step.0].assignments.push(Assignment {
                        field,
                        component,
                        selection,
                        value,
                    });
                }
                let swaps =
                    copies.iter().filter(|it| wanted.contains(&it[0])).chain(&moved).collect_vec();
                swaps
                    .into_iter()
                    .rev()
                    .for_each(|&[a, b]| ways.push(span, None, Some(Action::Swap(a, b))));
            }
            _ => wanted.iter().for_each(|&field| ways.keep_field(span, field, true)),
        }
        ways.forward.push(statement);
        lines.iter().map(|it| it.field).unique().for_each(|it| ways.keep_field(span, it, false));
        Ok(())
    }

    fn branch_ways(
        &mut self,
        span: SourceSpan,
        mut condition: Atom,
        branches: [Vec<Part>; 2],
        changing: &IndexSet<Quantity>,
        ways: &mut Ways,
    ) -> Result<()> {
        let [then, otherwise] = branches;
        let (mut then, mut otherwise) =
            (self.ways(then, changing)?, self.ways(otherwise, changing)?);
        let (forward, backs) = (condition, [then.take_back(), otherwise.take_back()]);
        ways.invariants.extend(then.invariants.into_iter().chain(otherwise.invariants));
        if backs.iter().any(|it| !it.is_empty()) {
            let flag = condition
                .slot()
                .filter(|&it| changing.contains(&Quantity::Variable(it)))
                .map(|_| self.to.slot(Type::Bool));
            if let Some(flag) = flag {
                condition = Atom::Slot(flag);
                then.forward.push(keep_flag(span, true));
                otherwise.forward.push(keep_flag(span, false));
            }
            let [back_then, back_otherwise] = backs;
            ways.push(
                span,
                None,
                Some(Action::If { condition, then: back_then, otherwise: back_otherwise }),
            );
            ways.push(span, None, flag.map(|flag| Action::Tape(Tape::Restore(vec![flag]))));
            ways.invariants.extend(condition.slot().filter(|_| flag.is_none()));
        }
        ways.push(
            span,
            Some(Action::If {
                condition: forward,
                then: then.forward,
                otherwise: otherwise.forward,
            }),
            None,
        );
        Ok(())
    }

    /// Gives the slots that the loop's way back needs from outside.
    fn loop_ways(
        &mut self,
        Statement { span, mut action }: Statement,
        mut body: Ways,
        broke: Option<Slot>,
        ways: &mut Ways,
    ) -> IndexSet<Slot> {
        let at = |action| Statement { span, action };
        let bounds = if let (Action::For { from, to, .. }, None) = (&action, broke) {
            Some([*from, *to])
        } else {
            None
        };
        if !body.back.is_empty() {
            let mut keeps = bounds.is_none();
            self.to.ir.program.walk_block(&body.forward, 0, &mut |it, _| {
                keeps |= matches!(it.action, Action::Tape(_))
            });
            if keeps && body.forward.iter().all(|it| it.action != Action::Tape(Tape::Mark)) {
                body.forward.insert(0, at(Action::Tape(Tape::Mark)));
                body.back.insert(0, at(Action::Tape(Tape::Unmark)));
            }
            let mut back = body.take_back();
            if let Some([from, to]) = bounds {
                body.invariants.extend([from, to].into_iter().filter_map(Atom::slot));
                ways.push(
                    span,
                    None,
                    Some(Action::For { counter: self.to.slot(Type::I64), from, to, body: back }),
                );
            } else {
                // Each iteration leaves a `true` on top of the `false` from before the loop.
                let flag = self.to.slot(Type::Bool);
                let test = Action::If {
                    condition: Atom::Slot(flag),
                    then: Vec::new(),
                    otherwise: vec![at(Action::Break)],
                };
                back.splice(..0, [Action::Tape(Tape::Restore(vec![flag])), test].map(at));
                body.forward.push(keep_flag(span, true));
                ways.forward.push(keep_flag(span, false));
                ways.push(span, None, Some(Action::Loop(back)));
            }
        }
        let leave = broke.map(|it| Action::If {
            condition: Atom::Slot(it),
            then: vec![at(Action::Break)],
            otherwise: Vec::new(),
        });
        body.forward.extend(leave.map(at));
        action.blocks_mut().for_each(|block| block.append(&mut body.forward));
        ways.push(span, Some(action), None);
        body.invariants
    }
}
