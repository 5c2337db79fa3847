//! Reverse-mode differentiation: after each call in a `gradient`, writes the way back through it.
//!
//! The call's own statements stay as they are, and put on a tape what the way back needs. That is made of
//! ordinary steps, reductions and scatters. The runtime may run any stretch of the call again, to fill the tape.
//!
//! | file | knows |
//! | --- | --- |
//! | `activity` | which fields and slots have an adjoint |
//! | `partials`, `pull` | the adjoint of an expression, down to the cells that it reads |
//! | `gather`, `spread`, `walls` | how that gets to those cells |
//! | `statements`, `steps`, `sweeps`, `scatters` | the adjoint of one statement |
//! | `control`, `stored`, `tape` | branches and loops, and what is kept |
//!
//! Invariant: it runs when the rounding is settled, so a value that is computed again has the same bits.

mod activity;
mod between;
mod control;
mod gather;
mod linear;
mod partials;
mod pull;
mod reach;
mod refusals;
mod scatters;
mod spread;
mod statements;
mod steps;
mod stored;
mod sweeps;
mod tape;
mod walls;
mod writer;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{
    Action, Atom, Compute, FieldId, Item, Pair, Quantity, Result, Scalar, ScatterId, Slot,
    Statement, Tape, Type,
};

pub use self::refusals::check;
use self::writer::{Line, Writer};
use super::inline::inline;
use crate::ir::{Ir, NodeId};

pub fn differentiate(ir: Ir) -> Result<Ir> {
    if !ir.program.has_gradient() {
        return Ok(ir);
    }
    let mut ir = inline(ir);
    let mut spare = Vec::new();
    for proc in 0..ir.program.procs.len() {
        let (mut body, mut made) = (std::mem::take(&mut ir.program.procs[proc].body), Vec::new());
        expand(&mut ir, &mut body, &mut made, &mut spare)?;
        let proc = &mut ir.program.procs[proc];
        if !made.is_empty() {
            let numbers = made.iter().filter_map(|it| {
                if let Quantity::Variable(slot) = *it {
                    Some(Item::Scalar(Atom::Slot(slot)))
                } else {
                    None
                }
            });
            proc.result = Some(Item::List(proc.result.take().into_iter().chain(numbers).collect()));
        }
        (proc.body, proc.derivatives) = (body, made);
    }
    ir.drop_unused_nodes();
    Ok(ir)
}

/// `made` gets the left sides that the program has not named. All gradients share the `spare` fields.
fn expand(
    ir: &mut Ir,
    block: &mut Vec<Statement>,
    made: &mut Vec<Quantity>,
    spare: &mut Vec<FieldId>,
) -> Result<()> {
    let mut start = 0;
    for mut statement in std::mem::take(block) {
        match statement.action {
            Action::Tape(Tape::Begin { .. }) => start = block.len(),
            Action::Tape(Tape::Wanted { result, pairs }) => {
                let call = block.split_off(start);
                let mut adjoint = Adjoint::new(Writer::new(ir, statement.span, spare));
                adjoint
                    .gradient(call, result, &pairs, made)
                    .map_err(|error| error.at(statement.span))?;
                block.append(&mut adjoint.to.finish());
            }
            _ => {
                statement
                    .action
                    .blocks_mut()
                    .try_for_each(|inner| expand(ir, inner, made, spare))?;
                block.push(statement);
            }
        }
    }
    Ok(())
}

/// The making of one gradient.
struct Adjoint<'a> {
    to: Writer<'a>,
    /// The adjoint of each that has one.
    fields: IndexMap<FieldId, FieldId>,
    slots: IndexMap<Slot, Slot>,
    /// By node, whether it has an adjoint.
    active: FxHashMap<NodeId, bool>,
    corners: between::Corners,
    collected: FxHashMap<ScatterId, scatters::Collected>,
    /// While a stencil's line is differentiated, the fields that stand for its `Pending` inputs.
    pending: Option<IndexMap<(FieldId, usize), FieldId>>,
}

impl<'a> Adjoint<'a> {
    fn new(to: Writer<'a>) -> Self {
        let (fields, slots, active, corners, collected, pending) = Default::default();
        Self { to, fields, slots, active, corners, collected, pending }
    }

    fn gradient(
        &mut self,
        mut call: Vec<Statement>,
        result: Slot,
        pairs: &[Pair],
        made: &mut Vec<Quantity>,
    ) -> Result<()> {
        let span = self.to.span;
        for quantity in activity::find(self.to.ir, &call, pairs.iter().map(|it| it.by), result) {
            match quantity {
                Quantity::Field(field) => {
                    _ = self.fields.insert(field, self.to.adjoint_field(field))
                }
                Quantity::Variable(slot) => self.activate(slot),
            }
        }
        if let Some(&seed) = self.slots.get(&result) {
            self.widen_corners(&mut call);
            let (begin, forward, back) = self.reverse(call)?;
            self.to.span = span;
            self.to.emit(Action::Tape(begin));
            self.to.block.extend(forward);
            self.to.emit(Action::Tape(Tape::Turn));
            self.clear_adjoints();
            self.to.emit(Action::Set(seed, Compute::Cast(Atom::Constant(1.0.into()))));
            self.to.block.extend(back);
            self.to.emit(Action::Tape(Tape::End));
        } else {
            self.to.block.append(&mut call);
        }
        pairs.iter().for_each(|pair| self.hand_out(pair, made));
        self.to.give_back(self.fields.values().copied());
        Ok(())
    }

    fn activate(&mut self, slot: Slot) {
        let adjoint = self.to.slot(self.to.type_of(slot).computed());
        self.slots.insert(slot, adjoint);
    }

    fn clear_adjoints(&mut self) {
        self.to.name = "adjoint".into();
        for field in self.fields.values().copied().collect_vec() {
            let lines = self.to.whole_lines(field, |to, _| to.zero_of(field));
            self.to.step(lines);
        }
        for slot in self.slots.values().copied().collect_vec() {
            self.to.emit(Action::Set(slot, Compute::Cast(Atom::Constant(Scalar::zero(Type::F64)))));
        }
    }

    fn hand_out(&mut self, &Pair { left, by }: &Pair, made: &mut Vec<Quantity>) {
        let to = &mut self.to;
        let left = left.unwrap_or_else(|| {
            *made.push_mut(match by {
                Quantity::Field(field) => Quantity::Field(to.field_like(field, Type::F64)),
                Quantity::Variable(_) => Quantity::Variable(to.slot(Type::F64)),
            })
        });
        match (left, by) {
            (Quantity::Field(left), Quantity::Field(by)) => {
                let (adjoint, element) =
                    (self.fields.get(&by).copied(), to.ir.program.fields[left.0].element);
                let lines: Vec<Line> = to.whole_lines(left, |to, component| {
                    let value = adjoint.map(|adjoint| to.read(adjoint, component));
                    let value = value.unwrap_or_else(|| to.zero_of(left));
                    to.ir.graph.cast(value, element)
                });
                to.name = "gradient".into();
                to.step(lines);
            }
            (Quantity::Variable(left), Quantity::Variable(by)) => {
                let value =
                    self.slots.get(&by).map_or(Atom::Constant(0.0.into()), |&it| Atom::Slot(it));
                to.emit(Action::Set(left, Compute::Cast(value)));
            }
            _ => {}
        }
    }
}
