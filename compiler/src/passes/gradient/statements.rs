//! The adjoint of one statement that holds no others.

use itertools::Itertools;
use stencilc_plan::{
    Action, Atom, Binary, Compute, Diagnostic, FieldId, LoadTarget, Reducer, ReductionId, Result,
    Selection, Slot, Space, Type,
};

use super::Adjoint;
use super::linear::masked;
use super::reach::nodes;
use super::writer::{Cells, integer};
use crate::ir::{Input, NodeId, Op};

/// Of a statement's scalar conditions with places or indices in their branches. Each doubles its adjoint.
const MOST_CASES: usize = 6;

impl Adjoint<'_> {
    /// For a sweep, gives the twins in which its targets' old values must be.
    pub(super) fn statement_back(&mut self, action: &Action) -> Result<Vec<[FieldId; 2]>> {
        self.to.release();
        self.to.name = "adjoint".into();
        match *action {
            Action::Set(slot, ref compute) => self.set_back(slot, compute)?,
            Action::Step { step, ref selections } => {
                let stencil = self.to.ir.steps[step.0].clone();
                self.to.name = format!("adjoint_{}", stencil.name);
                match stencil.sweep {
                    Some(sweep) => return self.sweep_back(&stencil, sweep, selections),
                    None => self.step_back(&stencil, selections)?,
                }
            }
            Action::Swap(a, b) if self.fields.contains_key(&a) => {
                self.to.emit(Action::Swap(self.fields[&a], self.fields[&b]))
            }
            Action::Reduce { target, reduction, ref selection }
                if let Some(&adjoint) = self.slots.get(&target) =>
            {
                let seed = self.take_adjoint(adjoint);
                self.reduction_back(reduction, selection, seed, 0)?;
            }
            Action::ReduceAlong { target, reduction, ref selection }
                if let Some(&adjoint) = self.fields.get(&target) =>
            {
                let seed = self.to.read(adjoint, 0);
                self.reduction_back(reduction, selection, seed, self.to.field(target).space.mask)?;
                let lines = self.to.whole_lines(adjoint, |to, _| to.zero_of(adjoint));
                self.to.step(lines);
            }
            Action::Probe { ref targets, view, ref selection } => {
                let cells = Cells {
                    space: self.to.ir.program.views[view.0].space,
                    selection: selection.clone(),
                };
                let values = self.to.ir.views[view.0].clone().into_iter().zip(targets);
                let active = values
                    .filter_map(|(value, slot)| Some((value, *self.slots.get(slot)?)))
                    .collect_vec();
                let (values, seeds): (_, Vec<_>) = active
                    .into_iter()
                    .map(|(value, adjoint)| (value, self.take_adjoint(adjoint)))
                    .unzip();
                self.cells_back(&cells, values, &seeds, false)?;
            }
            Action::Collect { scatter, .. } => self.collect_back(scatter)?,
            Action::Scatter(scatter) => self.scatter_back(scatter),
            Action::Load { target: LoadTarget::Field(field), ref part, .. }
                if let Some(&adjoint) = self.fields.get(&field) =>
            {
                let mut lines = self.to.whole_lines(adjoint, |to, _| to.zero_of(adjoint));
                if let Some(part) = part {
                    lines.retain(|line| part.component.is_none_or(|it| it == line.component));
                    lines.iter_mut().for_each(|line| line.selection = part.selection.clone());
                }
                self.to.step(lines);
            }
            _ => {}
        }
        Ok(Vec::new())
    }

    /// Its value, after which it is 0.
    fn take_adjoint(&mut self, adjoint: Slot) -> NodeId {
        let value = self.to.computed(self.to.type_of(adjoint), Compute::Cast(Atom::Slot(adjoint)));
        self.to.emit(Action::Set(adjoint, Compute::Cast(integer(0))));
        self.to.node(value)
    }

    fn set_back(&mut self, slot: Slot, compute: &Compute) -> Result<()> {
        let Some(&adjoint) = self.slots.get(&slot) else { return Ok(()) };
        let (seed, ty) = (self.take_adjoint(adjoint), self.to.type_of(slot));
        let op = match *compute {
            Compute::Cast(a) => Op::Cast(self.to.node(a)),
            Compute::Unary(op, a) => Op::Unary(op, self.to.node(a)),
            Compute::Binary(op, a, b) => Op::Binary(op, self.to.node(a), self.to.node(b)),
            Compute::Fma(a, b, c) => Op::Fma(self.to.node(a), self.to.node(b), self.to.node(c)),
            Compute::Choose(ref items, index) => {
                for (position, &item) in items.iter().enumerate() {
                    let Some(adjoint) = self.adjoint_of(item) else { continue };
                    let index = self.to.node(index);
                    let graph = &mut self.to.ir.graph;
                    let index = graph.cast(index, Type::I64);
                    let is_chosen = graph.with(Binary::Equal, index, position as i64);
                    let share = masked(graph, (is_chosen, true), seed);
                    self.add_to_slot(adjoint, share);
                }
                return Ok(());
            }
            Compute::Element(..) | Compute::Rank | Compute::Clock => return Ok(()),
        };
        let graph = &mut self.to.ir.graph;
        let own = if matches!(op, Op::Cast(_)) {
            ty
        } else {
            op.operands().next().map_or(ty, |it| graph[it].ty)
        };
        let value = graph.exact(op, own);
        let nowhere = Space { grid: stencilc_plan::GridId(usize::MAX), mask: 0 };
        for (slot, share) in self.pull(nowhere, [(value, seed)])?.slots {
            let share = share.value(&mut self.to.ir.graph);
            self.add_to_slot(self.slots[&slot], share);
        }
        Ok(())
    }

    /// The `seed` is the adjoint of the result, which varies along the `kept` axes.
    fn reduction_back(
        &mut self,
        id: ReductionId,
        selection: &Selection,
        mut seed: NodeId,
        kept: u8,
    ) -> Result<()> {
        let (reduction, term) =
            (self.to.ir.program.reductions[id.0].clone(), self.to.ir.reductions[id.0]);
        let cells = Cells { space: reduction.space, selection: selection.clone() };
        if reduction.reducer != Reducer::RealSum && self.is_active(term) {
            let extreme = self.to.reduce(&cells, reduction.reducer, term, kept);
            let ties = self.to.ir.graph.binary(Binary::Equal, term, extreme);
            let count = self.to.reduce(&cells, Reducer::RealSum, ties, kept);
            let graph = &mut self.to.ir.graph;
            let whole = graph.cast(seed, Type::F64);
            let share = graph.binary(Binary::Div, whole, count);
            seed = masked(graph, (ties, true), share);
        }
        self.cells_back(&cells, vec![term], &[seed], false)
    }

    /// Takes the adjoints of some values on these cells to all that they read.
    pub(super) fn cells_back(
        &mut self,
        cells: &Cells,
        values: Vec<NodeId>,
        seeds: &[NodeId],
        seeds_are_fields: bool,
    ) -> Result<()> {
        self.by_cases(values, &mut |this, values| {
            let pulled = this.pull(cells.space, values.into_iter().zip(seeds.iter().copied()))?;
            this.settle(cells, pulled, &[], seeds_are_fields)
        })
    }

    /// A scalar condition excuses a bad place or index in the branch that is not taken, but a derivative
    /// would leave that branch. So each outcome gets statements of its own.
    pub(super) fn by_cases(
        &mut self,
        values: Vec<NodeId>,
        work: &mut dyn FnMut(&mut Self, Vec<NodeId>) -> Result<()>,
    ) -> Result<()> {
        let values = self.with_wide_corners(values);
        let ir = &*self.to.ir;
        let may_fail = |branches: [NodeId; 2]| {
            nodes(ir, branches)
                .into_iter()
                .any(|it| ir.graph[it].op.is_check() || matches!(ir.graph[it].op, Op::Placed(..)))
        };
        let conditions =
            nodes(ir, values.iter().copied()).into_iter().filter_map(|id| match ir.graph[id].op {
                Op::Select(condition, then, otherwise)
                    if let Op::Input(Input::Slot(slot)) = ir.graph[condition].op
                        && may_fail([then, otherwise]) =>
                {
                    Some(slot)
                }
                _ => None,
            });
        let conditions = conditions.unique().collect_vec();
        if conditions.len() > MOST_CASES {
            return Err(Diagnostic::error(format!("this has more than {MOST_CASES} scalar conditions around places or indices, which is too many to differentiate"))
                .help("split it into several statements"));
        }
        self.cases(values, &conditions, work)
    }

    fn cases(
        &mut self,
        values: Vec<NodeId>,
        conditions: &[Slot],
        work: &mut dyn FnMut(&mut Self, Vec<NodeId>) -> Result<()>,
    ) -> Result<()> {
        let Some((&slot, others)) = conditions.split_first() else { return work(self, values) };
        let (outer, condition, mut blocks) =
            (std::mem::take(&mut self.to.block), self.to.node(Atom::Slot(slot)), Vec::new());
        for holds in [false, true] {
            let values = self.to.rewrite(&values, &mut |_, node| match node.op {
                Op::Select(own, then, otherwise) if own == condition => {
                    Some(if holds { then } else { otherwise })
                }
                _ => None,
            });
            self.cases(values, others, work)?;
            blocks.push(std::mem::take(&mut self.to.block));
        }
        self.to.block = outer;
        let (then, otherwise) = (blocks.remove(1), blocks.remove(0));
        self.to.emit(Action::If { condition: Atom::Slot(slot), then, otherwise });
        Ok(())
    }
}
