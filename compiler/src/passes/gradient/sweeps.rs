//! The adjoint of a sweep. Most get a sweep in the other direction and then a plain step, and the others go plane by plane.

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{
    Action, Atom, Binary, FieldId, Quantity, Range, Result, Rule, Selection, Sweep, Type,
};

use super::Adjoint;
use super::reach::{nodes, read_in};
use super::steps::Group;
use super::writer::{Line, between, integer};
use crate::ir::{Input, NodeId, Op, Stencil};

/// Targets whose old values the adjoint puts back by itself, each with the twin from which.
type Twins = Vec<[FieldId; 2]>;

impl Adjoint<'_> {
    pub(super) fn sweep_back(
        &mut self,
        stencil: &Stencil,
        sweep: Sweep,
        selections: &[Selection],
    ) -> Result<Twins> {
        let targets = stencil.assignments.iter().map(|it| it.field).unique().collect_vec();
        let lines = stencil.assignments.iter().filter(|it| self.fields.contains_key(&it.field));
        match &self.groups(lines.copied().collect(), selections)[..] {
            [] => Ok(Vec::new()),
            [group] if self.is_recurrence(group, &targets, sweep.axis) => {
                self.back_by_sweep(group, &targets, sweep)
            }
            _ => self.back_by_planes(stencil, targets, sweep, selections),
        }
    }

    /// Whether an offset alone tells if a read of a target gets a new value, and no derivative goes elsewhere than to offsets.
    fn is_recurrence(
        &self,
        Group { cells, lines }: &Group,
        targets: &[FieldId],
        axis: usize,
    ) -> bool {
        let mirrors = |&field: &FieldId| {
            self.to
                .field(field)
                .boundary
                .iter()
                .flat_map(|it| it[axis])
                .flatten()
                .any(|it| it != Rule::Constant)
        };
        let is_plain = |id: NodeId| match self.to.ir.graph[id].op {
            Op::Input(Input::Read(field, _)) => !self.has_active_rule(field),
            op => {
                !op.is_check()
                    && !matches!(op, Op::Placed(..) | Op::Random(_) | Op::Input(Input::Pending(..)))
            }
        };
        !self.to.is_periodic(cells.space, axis)
            && !targets.iter().any(mirrors)
            && nodes(self.to.ir, lines.iter().map(|it| it.value)).into_iter().all(is_plain)
    }

    /// The sweep gives each cell's new value its whole adjoint. From there on it is as if all cells had been computed at once.
    fn back_by_sweep(
        &mut self,
        Group { cells, lines }: &Group,
        targets: &[FieldId],
        Sweep { axis, backward }: Sweep,
    ) -> Result<Twins> {
        let twins: IndexMap<_, _> =
            targets.iter().map(|&it| (it, self.to.twin_with_rules(it))).collect();
        let is_new = |shift: i32| shift != 0 && backward == (shift > 0);
        let (roots, mut made) =
            (lines.iter().map(|it| it.value).collect_vec(), FxHashMap::default());
        for (id, at) in self.to.ir.graph.instances(&roots) {
            let (graph, node) = (&self.to.ir.graph, self.to.ir.graph[id]);
            let op = match node.op {
                Op::Input(Input::Read(field, component))
                    if twins.contains_key(&field) && !is_new(at[axis]) =>
                {
                    Op::Input(Input::Read(twins[&field], component))
                }
                op => op.map(|operand| made[&graph.resolve(operand, at)], |input| input),
            };
            let own = self.to.ir.graph.exact(op, node.ty);
            // All shifts move to the leaves.
            let varies = matches!(op, Op::Input(Input::Read(..)) | Op::Coordinate(_));
            made.insert((id, at), if varies { self.to.ir.graph.shift(own, at) } else { own });
        }
        let seeds = lines.iter().map(|it| {
            (
                made[&self.to.ir.graph.resolve(it.value, [0; _])],
                self.to.read(self.fields[&it.field], it.component),
            )
        });
        let (seeds, known) = (seeds.collect_vec(), self.fields.len());
        self.fields.extend(
            twins
                .iter()
                .filter_map(|(field, &twin)| Some((twin, *self.fields.get(field)?)))
                .collect_vec(),
        );
        let mut pulled = self.pull(cells.space, seeds)?;
        self.fields.truncate(known);

        let (start, mut recurrence) = (self.to.block.len(), Vec::new());
        for ((field, component, at), adjoint) in std::mem::take(&mut pulled.near) {
            if !twins.contains_key(&field) {
                let original = twins.iter().find(|it| *it.1 == field).map_or(field, |it| *it.0);
                pulled.near.insert((original, component, at), adjoint);
                continue;
            }
            let (mut selection, extent) =
                (cells.selection.clone(), integer(self.to.extent(cells.space, axis)));
            let [lo, hi] = [selection.ranges[axis].lo, selection.ranges[axis].hi].map(|end| {
                let moved = self.to.compute(Binary::Add, end, integer(at[axis].into()));
                self.clipped(moved, extent)
            });
            selection.ranges[axis] = between(lo, hi);
            let (field, graph) = (self.fields[&field], &mut self.to.ir.graph);
            let term = adjoint.value(graph);
            let (fetched, so_far) = (
                graph.shift(term, at.map(|shift| -shift)),
                graph.exact(Op::Input(Input::Pending(field, component)), graph[term].ty),
            );
            recurrence.push(Line {
                field,
                component,
                selection,
                value: graph.binary(Binary::Add, so_far, fetched),
            });
        }
        self.to.sweep(recurrence, Some(Sweep { axis, backward: !backward }));
        self.settle(
            cells,
            pulled,
            &lines.iter().map(|it| (it.field, it.component)).collect_vec(),
            false,
        )?;

        let read = read_in(self.to.ir, &self.to.block[start..]);
        let used = twins
            .into_iter()
            .map(<[_; 2]>::from)
            .filter(|pair| pair.iter().any(|&it| read.contains(&Quantity::Field(it))))
            .collect_vec();
        used.iter().for_each(|&[field, twin]| self.to.emit(Action::Swap(field, twin)));
        Ok(used)
    }

    /// If that reads any target, each plane first gets its old values back.
    fn back_by_planes(
        &mut self,
        stencil: &Stencil,
        targets: Vec<FieldId>,
        Sweep { axis, backward }: Sweep,
        selections: &[Selection],
    ) -> Result<Twins> {
        let (space, counter) = (self.to.field(targets[0]).space, self.to.slot(Type::I64));
        let (extent, outer) = (self.to.extent(space, axis), std::mem::take(&mut self.to.block));
        let lo = if backward {
            Atom::Slot(counter)
        } else {
            self.to.compute(Binary::Sub, integer(extent - 1), Atom::Slot(counter))
        };
        let plane = Range { lo, hi: self.to.compute(Binary::Add, lo, integer(1)), fixed: true };
        let mut selections = selections.to_vec();
        for range in selections.iter_mut().map(|it| &mut it.ranges[axis]) {
            *range = match (range.lo.known(), range.hi.known()) {
                (Some(0), Some(hi)) if hi == extent => plane,
                _ => between(
                    self.to.compute(Binary::Max, range.lo, plane.lo),
                    self.to.compute(Binary::Min, range.hi, plane.hi),
                ),
            };
        }
        let head = std::mem::take(&mut self.to.block);
        self.step_back(stencil, &selections)?;
        let tail = std::mem::replace(&mut self.to.block, head);

        let read = read_in(self.to.ir, &tail);
        let twins = targets
            .into_iter()
            .filter(|&it| read.contains(&Quantity::Field(it)))
            .map(|it| [it, self.to.twin(it)])
            .collect_vec();
        let mut lines = twins
            .iter()
            .flat_map(|&[field, twin]| {
                self.to.whole_lines(field, |to, component| to.read(twin, component))
            })
            .collect_vec();
        lines.iter_mut().for_each(|line| line.selection.ranges[axis] = plane);
        self.to.step(lines);
        self.to.block.extend(tail);
        let body = std::mem::replace(&mut self.to.block, outer);
        self.to.emit(Action::For { counter, from: integer(0), to: integer(extent), body });
        Ok(twins)
    }
}
