//! Lets the copies of whole fields in a loop pass allocations on, and move no cell.
//!
//! ```text
//! q0 = q; q = f(q, q0)        becomes    { q = f(q, q); q0 = old(q) }
//! new = f(u); u = new         becomes    new = f(u); swap u, new         and after the loop: new = u
//! ```
//!
//! Invariant: whatever reads a field, a checkpoint and the end of a proc too, finds the same values.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{
    Action, Atom, Compute, FieldId, LoadTarget, Selection, Slot, Statement, StepId, Tape, Type,
};

use crate::analysis::bounds::is_whole;
use crate::analysis::dependence::fields_read;
use crate::ir::{Assignment, Input, Ir, Node, NodeId, Op, Read};

/// How many statements from a copy the pass looks, which keeps it linear in an unrolled loop.
const LOOKAHEAD: usize = 256;

pub fn rotate_copies(mut ir: Ir) -> Ir {
    let in_rules =
        fields_reached(&ir, ir.boundaries.iter().flatten().flatten().flatten().copied().collect());
    let mut pass = Pass { ir: &mut ir, in_rules };
    for proc in 0..pass.ir.program.procs.len() {
        let mut body = std::mem::take(&mut pass.ir.program.procs[proc].body);
        pass.block(&mut body);
        pass.ir.program.procs[proc].body = body;
    }
    ir
}

struct Pass<'a> {
    ir: &'a mut Ir,
    /// The fields that boundary rules read, and so any statement may.
    in_rules: Vec<FieldId>,
}

/// A step that does nothing but `to = from`.
#[derive(Clone, Copy)]
struct FieldCopy {
    step: StepId,
    to: FieldId,
    from: FieldId,
}

/// What a statement and its blocks do to a copy's fields.
#[derive(Default)]
struct Touch {
    /// Of `to` and `from`.
    reads: [bool; 2],
    writes: [bool; 2],
    breaks: bool,
}

impl Pass<'_> {
    fn block(&mut self, block: &mut Vec<Statement>) {
        for mut statement in std::mem::take(block) {
            statement.action.blocks_mut().for_each(|inner| self.block(inner));
            let mut around = [Vec::new(), Vec::new()];
            if let Action::Loop(body) | Action::For { body, .. } = &mut statement.action {
                let copies =
                    body.iter().filter_map(|it| self.copy(&it.action).and(it.action.step()));
                for step in copies.collect_vec() {
                    if let Some(position) =
                        body.iter().position(|it| it.action.step() == Some(step))
                        && let Some(copy) = self.copy(&body[position].action)
                    {
                        self.swap(copy, body, position, &mut around)
                            .or_else(|| self.merge(copy, body, position));
                    }
                }
            }
            let [before, after] = around;
            block.extend(before.into_iter().chain([statement]).chain(after));
        }
    }

    fn copy(&self, action: &Action) -> Option<FieldCopy> {
        let &Action::Step { step, ref selections } = action else { return None };
        let (lines, fields) = (&self.ir.steps[step.0].assignments, &self.ir.program.fields);
        let (to, Op::Input(Input::Read(from, _))) =
            (lines.first()?.field, self.ir.graph[lines[0].value].op)
        else {
            return None;
        };
        let copies = |line: &Assignment| {
            line.field == to
                && self.ir.graph[line.value].op == Op::Input(Input::Read(from, line.component))
        };
        let is_copy = to != from
            && lines.iter().all(copies)
            && self.replaces(step, selections, to)
            && fields[to.0].is_stored_like(&fields[from.0])
            && fields[to.0].manual_halo.is_none()
            && !self.in_rules.iter().any(|it| [to, from].contains(it));
        is_copy.then_some(FieldCopy { step, to, from })
    }

    /// Whether the first line for each component of a field assigns all its cells.
    fn replaces(&self, step: StepId, selections: &[Selection], id: FieldId) -> bool {
        let (stencil, field) = (&self.ir.steps[step.0], &self.ir.program.fields[id.0]);
        let first_lines =
            stencil.assignments.iter().filter(|it| it.field == id).unique_by(|it| it.component);
        let whole = first_lines
            .filter(|it| is_whole(&self.ir.program.grids, field.space, &selections[it.selection]));
        stencil.sweep.is_none() && whole.count() == field.component_count()
    }

    /// Trades the allocations, if the source is replaced before it is read again. If the loop may end
    /// meanwhile, the statements `around` it give the source its values back.
    fn swap(
        &mut self,
        copy: FieldCopy,
        body: &mut Vec<Statement>,
        position: usize,
        around: &mut [Vec<Statement>; 2],
    ) -> Option<()> {
        let (mut may_end, mut is_changed) = (false, false);
        let following = (position + 1..body.len()).chain(0..position).take(LOOKAHEAD);
        let mut replacement = None;
        for next in following {
            let touch = self.touch(&body[next], copy);
            may_end |= touch.breaks || next < position;
            if touch.reads[1] || touch.writes[1] {
                let Action::Step { step, selections } = &body[next].action else { return None };
                replacement = (!touch.reads[1] && self.replaces(*step, selections, copy.from))
                    .then_some(next);
                break;
            }
            is_changed |= touch.writes[0];
        }
        let (replacement, span) =
            (replacement.filter(|_| !(may_end && is_changed))?, body[position].span);
        let copying =
            std::mem::replace(&mut body[position].action, Action::Swap(copy.to, copy.from));
        let Ir { program, graph, steps, .. } = &mut *self.ir;
        if !may_end {
            steps[copy.step.0].assignments.clear();
            return Some(());
        }
        for line in &mut steps[copy.step.0].assignments {
            let value =
                graph.exact(Op::Input(Input::Read(copy.to, line.component)), graph[line.value].ty);
            *line = Assignment { field: copy.from, value, ..*line };
        }
        let is_stale = Slot(program.slots.len());
        program.slots.push(Some(Type::Bool));
        let mark = |value: bool| Statement {
            span,
            action: Action::Set(is_stale, Compute::Cast(Atom::Constant(value.into()))),
        };
        for (at, value) in [(position, true), (replacement, false)].into_iter().sorted().rev() {
            body.insert(at, mark(value));
        }
        let then = vec![Statement { span, action: copying }];
        around[0].push(mark(false));
        around[1].push(Statement {
            span,
            action: Action::If { condition: Atom::Slot(is_stale), then, otherwise: Vec::new() },
        });
        Some(())
    }

    /// Makes the copy a line of the step that next changes the source, which then rotates the two.
    fn merge(&mut self, copy: FieldCopy, body: &mut Vec<Statement>, position: usize) -> Option<()> {
        let mut touches = (position + 1..body.len())
            .take(LOOKAHEAD)
            .map(|next| (next, self.touch(&body[next], copy)));
        let (next, touch) =
            touches.find(|(_, it)| it.reads[0] || it.writes != [false; 2] || it.breaks)?;
        let (ir, step) =
            (&mut *self.ir, body[next].action.step().filter(|_| touch.writes == [false, true])?);
        let (stencil, pair) = (&ir.steps[step.0], [copy.to, copy.from]);
        let values = stencil.assignments.iter().map(|line| line.value).collect_vec();
        let has_same_rules = pair
            .iter()
            .map(|it| (&ir.program.fields[it.0].boundary, &ir.boundaries[it.0]))
            .all_equal();
        if stencil.sweep.is_some()
            || stencil.with_ghosts
            || touch.reads[0]
                && ir
                    .graph
                    .operations(values.iter().copied())
                    .iter()
                    .any(|op| matches!(op, Op::Placed(..)))
            || !has_same_rules
                && Read::all(ir, &values)
                    .iter()
                    .any(|it| it.field == copy.to && it.offset != [0; _])
        {
            return None;
        }
        let (Action::Step { selections: whole, .. }, Action::Step { selections, .. }) =
            (body.remove(position).action, &mut body[next - 1].action)
        else {
            return None;
        };
        let mut renamed = FxHashMap::default();
        for (line, value) in values.into_iter().enumerate() {
            ir.steps[step.0].assignments[line].value =
                reading_source(ir, copy, value, &mut renamed);
        }
        let lines = std::mem::take(&mut ir.steps[copy.step.0].assignments).into_iter();
        ir.steps[step.0].assignments.extend(
            lines.map(|it| Assignment { selection: selections.len() + it.selection, ..it }),
        );
        selections.extend(whole);
        Some(())
    }

    fn touch(&self, statement: &Statement, FieldCopy { to, from, .. }: FieldCopy) -> Touch {
        let (ir, mut touch) = (&*self.ir, Touch::default());
        ir.program.walk_block(
            std::slice::from_ref(statement),
            0,
            &mut |Statement { action, .. }, _| {
                let mut values =
                    action.views().iter().flat_map(|it| ir.views[it.0.0].clone()).collect_vec();
                // Those that it changes, and those that it changes in part or passes on.
                let (mut assigned, mut used) = (Vec::new(), Vec::new());
                match *action {
                    Action::Step { step, .. } => {
                        let lines = ir.steps[step.0].assignments.iter();
                        (assigned, values) = lines.map(|line| (line.field, line.value)).unzip();
                    }
                    Action::Reduce { reduction, .. } => values.push(ir.reductions[reduction.0]),
                    Action::ReduceAlong { reduction, target, .. } => {
                        values.push(ir.reductions[reduction.0]);
                        used.push(target);
                    }
                    Action::Collect { scatter, .. } => {
                        let scatter = &ir.program.scatters[scatter.0];
                        values.extend(
                            [scatter.places, scatter.values].iter().flat_map(|it| &ir.views[it.0]),
                        );
                    }
                    Action::Scatter(scatter) => used.push(ir.program.scatters[scatter.0].field),
                    Action::Load { target: LoadTarget::Field(field), .. } => used.push(field),
                    Action::Swap(a, b) => used.extend([a, b]),
                    Action::Tape(Tape::Keep(_) | Tape::Restore(_)) => {}
                    Action::Checkpoint { .. } | Action::Tape(_) => used.extend([to, from]),
                    Action::Break => touch.breaks = true,
                    _ => {}
                }
                let read = fields_reached(ir, values);
                for (role, field) in [to, from].iter().enumerate() {
                    touch.reads[role] |= read.contains(field) || used.contains(field);
                    touch.writes[role] |= assigned.contains(field) || used.contains(field);
                }
            },
        );
        touch
    }
}

/// At any place.
fn fields_reached(ir: &Ir, values: Vec<NodeId>) -> Vec<FieldId> {
    let (mut operations, mut pending, mut seen) = (Vec::new(), values, Vec::new());
    while !pending.is_empty() {
        for op in ir.graph.operations(std::mem::take(&mut pending)) {
            if let Op::Placed(id, _) = op
                && !seen.contains(&id)
            {
                seen.push(id);
                pending.push(ir.placements[id.0].value);
            }
            operations.push(op);
        }
    }
    fields_read(&operations).collect()
}

/// The value, with the copy's source in the place of its target.
fn reading_source(
    ir: &mut Ir,
    copy: FieldCopy,
    id: NodeId,
    renamed: &mut FxHashMap<NodeId, NodeId>,
) -> NodeId {
    if let Some(&known) = renamed.get(&id) {
        return known;
    }
    let node = ir.graph[id];
    let op = node.op.map(
        |operand| reading_source(ir, copy, operand, renamed),
        |input| match input {
            Input::Read(field, component) if field == copy.to => Input::Read(copy.from, component),
            other => other,
        },
    );
    let result = ir.graph.add(Node { op, ..node });
    renamed.insert(id, result);
    result
}
