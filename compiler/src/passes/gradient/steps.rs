//! The adjoint of a stencil.

use indexmap::IndexMap;
use itertools::Itertools;
use stencilc_plan::{FieldId, Result, Selection};

use super::Adjoint;
use super::reach::nodes;
use super::writer::{Cells, Line};
use crate::ir::{Assignment, Input, NodeId, Op, Stencil};

/// Lines on the same cells, each for another component.
pub struct Group {
    pub cells: Cells,
    pub lines: Vec<Assignment>,
}

impl Adjoint<'_> {
    pub(super) fn step_back(&mut self, stencil: &Stencil, selections: &[Selection]) -> Result<()> {
        let lines = stencil
            .assignments
            .iter()
            .filter(|it| self.fields.contains_key(&it.field))
            .collect_vec();
        self.by_cases(lines.iter().map(|it| it.value).collect(), &mut |this, values| {
            let lines =
                lines.iter().zip(values).map(|(&&line, value)| Assignment { value, ..line });
            let groups = this.groups(lines.collect(), selections);
            if let [group] = &groups[..]
                && this.group_back(group)?
            {
                return Ok(());
            }
            this.groups_back(&groups)
        })
    }

    pub(super) fn groups(
        &mut self,
        lines: Vec<Assignment>,
        selections: &[Selection],
    ) -> Vec<Group> {
        let mut groups: Vec<Group> = Vec::new();
        for mut line in lines {
            let cells = Cells {
                space: self.to.field(line.field).space,
                selection: selections[line.selection].clone(),
            };
            let is_alike = |group: &Group| {
                (group.cells.space, &group.cells.selection) == (cells.space, &cells.selection)
            };
            let has_target =
                |it: &Assignment| (it.field, it.component) == (line.field, line.component);
            let last = groups.iter().rposition(|group| group.lines.iter().any(has_target));
            let position = (last.unwrap_or(0)..groups.len()).find(|&at| is_alike(&groups[at]));
            let Some(group) = position.map(|at| &mut groups[at]) else {
                groups.push(Group { cells, lines: vec![line] });
                continue;
            };
            // A line on the same cells as the one before takes that one in.
            if let Some(earlier) =
                group.lines.iter().position(has_target).map(|at| group.lines.remove(at))
            {
                let pending = Op::Input(Input::Pending(line.field, line.component));
                line.value = self.to.rewrite(&[line.value], &mut |_, node| {
                    (node.op == pending).then_some(earlier.value)
                })[0];
            }
            group.lines.push(line);
        }
        groups
    }

    /// Seeds a stencil's only group with its targets' adjoints where they lie, if that is safe.
    fn group_back(&mut self, Group { cells, lines }: &Group) -> Result<bool> {
        let seeds = lines
            .iter()
            .map(|it| (it.value, self.to.read(self.fields[&it.field], it.component)))
            .collect_vec();
        let pulled = self.pull(cells.space, seeds)?;
        if !pulled.pending.is_empty()
            || lines
                .iter()
                .map(|it| it.field)
                .unique()
                .any(|it| self.spreads_to(cells, &pulled, it))
        {
            return Ok(false);
        }
        self.settle(
            cells,
            pulled,
            &lines.iter().map(|it| (it.field, it.component)).collect_vec(),
            true,
        )
        .map(|()| true)
    }

    /// Moves all seeds to scratch fields before any adjoint gets a contribution.
    fn groups_back(&mut self, groups: &[Group]) -> Result<()> {
        let mut all = Vec::new();
        for (position, Group { cells, lines }) in groups.iter().enumerate().rev() {
            let (mut seeds, mut moves) = (Vec::new(), Vec::new());
            for &Assignment { field, component, value, .. } in lines {
                let field = self.fields[&field];
                let (adjoint, zero) = (self.to.read(field, component), self.to.zero_of(field));
                if self.is_active(value) {
                    let (seed, line) = self.to.stored(cells, adjoint);
                    seeds.push((value, seed));
                    moves.push(line);
                }
                moves.push(Line {
                    field,
                    component,
                    selection: cells.selection.clone(),
                    value: zero,
                });
            }
            self.to.step(moves);
            self.pending = Some(IndexMap::new());
            self.to.rewritten.clear();
            let mut pulled = self.pull(cells.space, seeds)?;
            let stand_ins = self.pending.take().unwrap_or_default();
            let terms = pulled
                .slots
                .values()
                .chain(pulled.near.values())
                .chain(pulled.far.values())
                .chain(pulled.pending.values());
            let used = nodes(self.to.ir, terms.flat_map(|it| it.0.keys().copied()));
            for (target, field) in stand_ins {
                if used.contains(&self.to.read(field, 0)) {
                    self.recompute_pending(&groups[..position], target, field);
                }
            }
            let kept = std::mem::take(&mut pulled.pending).into_iter().map(
                |((field, component), adjoint)| Line {
                    field: self.fields[&field],
                    component,
                    selection: cells.selection.clone(),
                    value: adjoint.value(&mut self.to.ir.graph),
                },
            );
            let kept = kept.collect();
            self.to.step(kept);
            all.push((cells, pulled));
        }
        all.into_iter().try_for_each(|(cells, pulled)| self.settle(cells, pulled, &[], true))
    }

    pub(super) fn without_pending(&mut self, value: NodeId) -> NodeId {
        let Some(stand_ins) = &mut self.pending else { return value };
        self.to.rewrite_once(value, &mut |to, node| {
            let Op::Input(Input::Pending(field, component)) = node.op else { return None };
            let stand_in = *stand_ins
                .entry((field, component))
                .or_insert_with(|| to.scratch(to.field(field).space, node.ty));
            Some(to.read(stand_in, 0))
        })
    }

    /// Gives a scratch field what some groups leave in a component.
    fn recompute_pending(
        &mut self,
        groups: &[Group],
        target @ (of, component): (FieldId, usize),
        field: FieldId,
    ) {
        let (old, so_far) = (self.to.read(of, component), self.to.read(field, 0));
        let lines = self.to.whole_lines(field, |_, _| old);
        self.to.step(lines);
        for Group { cells, lines } in groups {
            for line in lines.iter().filter(|it| (it.field, it.component) == target) {
                let value = self.to.rewrite(&[line.value], &mut |_, node| {
                    matches!(node.op, Op::Input(Input::Pending(..))).then_some(so_far)
                })[0];
                self.to.step(vec![Line {
                    field,
                    component: 0,
                    selection: cells.selection.clone(),
                    value,
                }]);
            }
        }
    }
}
