//! Has a step in a loop store the values that its adjoint needs, where that takes no more memory than the
//! fields from which they would be computed again. A wave's step thus keeps its Laplacian.
//!
//! Invariant: the adjoint gets the same bits either way.

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{Action, FieldId, Quantity, Selection, Space, Type};

use super::Adjoint;
use super::control::{Part, Simple, find_wanted};
use super::reach::{nodes, quantity, read_in};
use super::writer::Line;
use crate::ir::{Input, NodeId, Op};

/// Fewer operations are not worth a store.
const LEAST_WORK: usize = 8;
/// How much more often a statement is taken to run for each loop around it.
const ITERATIONS: f64 = 100.0;

/// A value that the way forward has, on some cells.
pub type Stored = (Space, Selection, NodeId);

/// Tells the values of the way forward from those of the way back.
struct Sorter<'s> {
    /// All that the adjoint reads of the call's own, and the fields among that which the loop changes.
    reads: &'s IndexSet<Quantity>,
    changing: &'s IndexSet<Quantity>,
    /// By node: whether it reads any of the latter, and whether only of the former.
    known: FxHashMap<NodeId, (bool, bool)>,
}

impl Adjoint<'_> {
    /// Also finds the wanted fields.
    pub(super) fn choose_stored(&self, parts: &mut [Part]) {
        let mut choice = parts.to_vec();
        self.propose(&mut choice, &IndexSet::new());
        [&mut *parts, &mut choice].into_iter().for_each(|it| find_wanted(it, &mut IndexSet::new()));
        // A few fields that are kept once, before a loop, do not count.
        if self.taped_bytes(&choice) <= self.taped_bytes(parts) * (1.0 + 4.0 / ITERATIONS) {
            parts.swap_with_slice(&mut choice);
        }
    }

    /// `sets` is what the innermost loop changes.
    fn propose(&self, parts: &mut [Part], sets: &IndexSet<Quantity>) {
        for part in parts {
            match part {
                Part::If { branches, .. } => {
                    branches.iter_mut().for_each(|it| self.propose(it, sets))
                }
                Part::Loop { body, sets, .. } => self.propose(body, sets),
                Part::Simple(simple) => {
                    let changing = simple
                        .reads
                        .intersection(sets)
                        .copied()
                        .filter(|it| matches!(it, Quantity::Field(_)))
                        .collect();
                    if let Some(stored) = self.worth_storing(simple, &changing) {
                        simple.reads.retain(|it| !changing.contains(it));
                        simple.stored = stored;
                    }
                }
            }
        }
    }

    /// The values that can stand for the `changing` fields.
    fn worth_storing(&self, simple: &Simple, changing: &IndexSet<Quantity>) -> Option<Vec<Stored>> {
        let (ir, Action::Step { step, selections }) = (&*self.to.ir, &simple.statement.action)
        else {
            return None;
        };
        if changing.is_empty() || ir.steps[step.0].sweep.is_some() {
            return None;
        }
        let own_cells = ir.steps[step.0]
            .assignments
            .iter()
            .map(|it| (self.to.field(it.field).space, &selections[it.selection]))
            .unique()
            .collect_vec();
        let (mut sorter, mut stored) = (
            Sorter { reads: &simple.reads, changing, known: FxHashMap::default() },
            IndexSet::new(),
        );
        for statement in &simple.back {
            let roots = self.cell_values(&statement.action);
            if roots.is_empty()
                && !read_in(ir, std::slice::from_ref(statement)).is_disjoint(changing)
            {
                return None;
            }
            for (space, selection, root) in roots {
                let found = self.forward_values(root, &mut sorter)?;
                if !found.is_empty() && !own_cells.contains(&(space, &selection)) {
                    return None;
                }
                stored.extend(found.into_iter().map(|it| (space, selection.clone(), it)));
            }
        }
        let stored = stored.into_iter().collect_vec();
        let fields = changing
            .iter()
            .map(|it| if let Quantity::Field(field) = *it { self.field_bytes(field) } else { 0.0 });
        let work = ir.graph.instances(&stored.iter().map(|it| it.2).collect_vec()).len();
        (work >= LEAST_WORK && self.stored_bytes(&stored) <= fields.sum()).then_some(stored)
    }

    fn cell_values(&self, action: &Action) -> Vec<Stored> {
        let ir = &*self.to.ir;
        match action {
            Action::Step { step, selections } => {
                let lines = ir.steps[step.0].assignments.iter();
                lines
                    .map(|it| {
                        (self.to.field(it.field).space, selections[it.selection].clone(), it.value)
                    })
                    .collect()
            }
            Action::Reduce { reduction, selection, .. }
            | Action::ReduceAlong { reduction, selection, .. } => {
                vec![(
                    ir.program.reductions[reduction.0].space,
                    selection.clone(),
                    ir.reductions[reduction.0],
                )]
            }
            _ => Vec::new(),
        }
    }

    /// The outermost that read changing fields, unless some are needed at other cells than the root's.
    fn forward_values(&self, root: NodeId, sorter: &mut Sorter) -> Option<Vec<NodeId>> {
        let (mut seen, mut found, mut next) = (IndexSet::from([root]), Vec::new(), 0);
        while let Some(&id) = seen.get_index(next) {
            let node = self.to.ir.graph[id];
            match (self.sort(id, sorter), node.op) {
                ((false, _), _) => {}
                (_, Op::Cons(..)) => return None,
                ((_, true), _) => found.push(Some(id).filter(|_| node.ty != Type::Bool)?),
                (_, Op::Shift(..) | Op::Placed(..) | Op::Input(_)) => return None,
                _ => seen.extend(node.op.operands()),
            }
            next += 1;
        }
        Some(found)
    }

    fn sort(&self, id: NodeId, sorter: &mut Sorter) -> (bool, bool) {
        if let Some(&known) = sorter.known.get(&id) {
            return known;
        }
        let ir = &*self.to.ir;
        let kinds = match ir.graph[id].op {
            Op::Input(Input::Pending(..)) => vec![(false, false)],
            Op::Input(_) | Op::Placed(..) => {
                let read = nodes(ir, [id]).into_iter().filter_map(|it| quantity(ir, it));
                read.map(|it| (sorter.changing.contains(&it), sorter.reads.contains(&it))).collect()
            }
            op => op.operands().map(|it| self.sort(it, sorter)).collect(),
        };
        *sorter
            .known
            .entry(id)
            .or_insert((kinds.iter().any(|it| it.0), kinds.iter().all(|it| it.1)))
    }

    fn taped_bytes(&self, parts: &[Part]) -> f64 {
        let each = parts.iter().map(|part| match part {
            Part::If { branches, .. } => branches.iter().map(|it| self.taped_bytes(it)).sum(),
            Part::Loop { body, wanted, .. } => {
                let once = wanted.iter().map(|&it| self.field_bytes(it));
                ITERATIONS * self.taped_bytes(body) + once.sum::<f64>()
            }
            Part::Simple(simple) => {
                let is_swap = matches!(simple.statement.action, Action::Swap(..));
                let kept = simple
                    .wanted
                    .iter()
                    .filter(|&&field| !is_swap && simple.copies.iter().all(|it| it[0] != field));
                kept.map(|&it| self.field_bytes(it)).sum::<f64>()
                    + self.stored_bytes(&simple.stored)
            }
        });
        each.sum()
    }

    fn field_bytes(&self, field: FieldId) -> f64 {
        let field = self.to.field(field);
        self.bytes(field.space, field.element) * field.component_count() as f64
    }

    fn stored_bytes(&self, stored: &[Stored]) -> f64 {
        stored.iter().map(|it| self.bytes(it.0, self.to.ir.graph[it.2].ty)).sum()
    }

    fn bytes(&self, space: Space, ty: Type) -> f64 {
        space.axes().map(|axis| self.to.extent(space, axis) as f64).product::<f64>()
            * ty.bytes() as f64
    }

    /// Changes the adjoint to read new fields, and gives the lines that fill those.
    pub(super) fn store(&mut self, simple: &mut Simple) -> Vec<Line> {
        let Action::Step { step, .. } = simple.statement.action else { return Vec::new() };
        let (to, stored) = (&mut self.to, std::mem::take(&mut simple.stored));
        let line = |(space, selection, value): &Stored| {
            let field = to.new_field(*space, to.ir.graph[*value].ty, None);
            to.note_own(field);
            to.ir.terms.push(field);
            to.ir.titles.insert(field, format!("a term of {}", to.ir.steps[step.0].name));
            Line { field, component: 0, selection: selection.clone(), value: *value }
        };
        let lines = stored.iter().map(line).collect_vec();
        for statement in simple.back.iter().filter(|_| !lines.is_empty()) {
            for (position, (space, selection, root)) in
                self.cell_values(&statement.action).into_iter().enumerate()
            {
                let own =
                    stored.iter().zip(&lines).filter(|it| (it.0.0, &it.0.1) == (space, &selection));
                self.to.rewritten =
                    own.map(|(_, line)| (line.value, self.to.read(line.field, 0))).collect();
                let root = self.to.rewrite_once(root, &mut |_, _| None);
                match statement.action {
                    Action::Step { step, .. } => {
                        self.to.ir.steps[step.0].assignments[position].value = root
                    }
                    Action::Reduce { reduction, .. } | Action::ReduceAlong { reduction, .. } => {
                        self.to.ir.reductions[reduction.0] = root
                    }
                    _ => {}
                }
            }
        }
        lines
    }
}
