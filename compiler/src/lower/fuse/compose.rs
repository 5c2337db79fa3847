//! Composes steps by substitution: `u = f(u); u = g(u)` becomes `u = g(f(u))`, where a shifted read
//! of `u` in `g` is a shift of `f(u)`, and at a wall what the boundary rule makes of it.
//!
//! Invariant: each value in `Composer::values` is right at every cell of the grid, on whichever
//! rank it is computed. Beyond a wall it is meaningless, and no value of the grid depends on that.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{Action, Atom, Binary, FieldId, Selection, Space, StepId, Type};

use super::walls::{Sides, Walls};
use crate::ir::{Input, Instance, Ir, Node, NodeId, Offset, Op, Read, StepNests, add_offsets};

pub type Component = (FieldId, usize);

pub struct Composer<'a> {
    pub ir: &'a mut Ir,
    space: Space,
    /// The cells on which the result is to run.
    cells: &'a Selection,
    /// What has been assigned, in terms of the fields before the first step.
    pub values: IndexMap<Component, NodeId>,
}

/// What is known while the expressions of one step are rewritten.
#[derive(Default)]
struct Rewriting {
    /// Toward which sides each component is read.
    sides: FxHashMap<Component, Sides>,
    /// The assigned components whose mirroring rules the step may meet.
    mirrored: FxHashSet<Component>,
    uses_mirrored: FxHashMap<NodeId, bool>,
    /// The targets after the lines so far.
    pending: IndexMap<Component, NodeId>,
    copies: FxHashMap<Instance, NodeId>,
    copies_hold_targets: bool,
}

impl<'a> Composer<'a> {
    pub fn new(ir: &'a mut Ir, space: Space, cells: &'a Selection) -> Self {
        Self { ir, space, cells, values: IndexMap::new() }
    }

    /// Appends the steps and swaps among the actions.
    pub fn iterate(&mut self, actions: &[Action], steps: &[StepNests]) {
        for action in actions {
            match *action {
                Action::Step { step, .. } => self.step(step, &steps[step.0]),
                Action::Swap(a, b) => {
                    for component in 0..self.ir.program.fields[a.0].component_count() {
                        let [first, second] = [a, b].map(|field| self.value((field, component)));
                        self.values.extend([((a, component), second), ((b, component), first)]);
                    }
                }
                _ => {}
            }
        }
    }

    /// An expression after the steps so far, which has these reads at most.
    pub fn afterwards(&mut self, expression: NodeId, reads: &[Read]) -> NodeId {
        let mut rewriting = self.rewriting(reads.iter());
        self.copy(&mut rewriting, expression, [0; _])
    }

    /// A component's value before the first step.
    pub fn initial(&mut self, (field, component): Component) -> NodeId {
        let ty = self.ir.program.fields[field.0].element;
        self.ir.graph.exact(Op::Input(Input::Read(field, component)), ty)
    }

    fn value(&mut self, component: Component) -> NodeId {
        self.values.get(&component).copied().unwrap_or_else(|| self.initial(component))
    }

    fn rewriting<'r>(&mut self, reads: impl Iterator<Item = &'r Read> + Clone) -> Rewriting {
        let mut rewriting = Rewriting::default();
        for read in reads.clone() {
            rewriting.sides.entry((read.field, read.component)).or_default().include(read.offset);
        }
        for &Read { field, component, .. } in reads {
            if self.lacks_ghosts((field, component))
                && rewriting.sides[&(field, component)]
                    .meet_a_mirror(&self.ir.program.fields[field.0], component)
            {
                rewriting.mirrored.insert((field, component));
            }
        }
        rewriting
    }

    fn step(&mut self, id: StepId, step: &StepNests) {
        let mut rewriting = self.rewriting(step.nests.iter().flat_map(|nest| &nest.reads));
        for line in self.ir.steps[id.0].assignments.clone() {
            let target = (line.field, line.component);
            let mut value = self.copy(&mut rewriting, line.value, [0; _]);
            if let Some(selected) = self.is_selected(&step.selections[line.selection]) {
                let kept = self.pending(&rewriting, target);
                value = self.ir.graph.select(selected, value, kept);
            }
            rewriting.pending.insert(target, value);
            if std::mem::take(&mut rewriting.copies_hold_targets) {
                rewriting.copies.clear();
            }
        }
        self.values.extend(rewriting.pending);
    }

    fn pending(&mut self, rewriting: &Rewriting, target: Component) -> NodeId {
        rewriting.pending.get(&target).copied().unwrap_or_else(|| self.value(target))
    }

    /// Whether a component's value is other than that of a field in memory with the same rules.
    fn lacks_ghosts(&mut self, (field, component): Component) -> bool {
        let value = self.value((field, component));
        let Ir { program, graph, boundaries, .. } = &*self.ir;
        let Op::Input(Input::Read(stored, same)) = graph[value].op else { return true };
        let rules = |id: FieldId| {
            (program.fields[id.0].space, &program.fields[id.0].boundary, &boundaries[id.0])
        };
        same != component || rules(stored) != rules(field)
    }

    /// The expression at an offset, on the fields' present values. Shifts stay where they are, and
    /// keep neighbours' common terms in common, unless a mirror must know the whole distance.
    fn copy(&mut self, rewriting: &mut Rewriting, id: NodeId, at: Offset) -> NodeId {
        if at != [0; _] && !self.uses_mirrored(rewriting, id) {
            let unshifted = self.copy(rewriting, id, [0; _]);
            return self.ir.graph.shift(unshifted, at);
        }
        if let Some(&copy) = rewriting.copies.get(&(id, at)) {
            return copy;
        }
        let node = self.ir.graph[id];
        let copy = match node.op {
            Op::Shift(of, by) => self.copy(rewriting, of, add_offsets(at, by)),
            Op::Input(Input::Read(field, component)) => {
                self.read(rewriting, (field, component), at)
            }
            Op::Input(Input::Pending(field, component)) => {
                rewriting.copies_hold_targets = true;
                self.pending(rewriting, (field, component))
            }
            Op::Random(seed) => {
                let seed = self.copy(rewriting, seed, at);
                let graph = &mut self.ir.graph;
                let seed = graph.shift(seed, at.map(|distance| -distance));
                let random = graph.add(Node { op: Op::Random(seed), ..node });
                graph.shift(random, at)
            }
            op => {
                let op = op.map(|operand| self.copy(rewriting, operand, at), |input| input);
                self.ir.graph.add(Node { op, ..node })
            }
        };
        rewriting.copies.insert((id, at), copy);
        copy
    }

    fn uses_mirrored(&self, rewriting: &mut Rewriting, id: NodeId) -> bool {
        if let Some(&known) = rewriting.uses_mirrored.get(&id) {
            return known;
        }
        let uses = match self.ir.graph[id].op {
            Op::Input(Input::Read(field, component)) => {
                rewriting.mirrored.contains(&(field, component))
            }
            op => op.operands().any(|operand| self.uses_mirrored(rewriting, operand)),
        };
        rewriting.uses_mirrored.insert(id, uses);
        uses
    }

    /// `at` is 0 unless the component is mirrored.
    fn read(&mut self, rewriting: &Rewriting, read: Component, at: Offset) -> NodeId {
        let value = self.value(read);
        if !self.lacks_ghosts(read) {
            return value;
        }
        let mut walls = Walls::new(self.ir, read, value);
        if rewriting.mirrored.contains(&read) {
            walls.read_at(at)
        } else {
            walls.padded(rewriting.sides.get(&read).copied().unwrap_or_default())
        }
    }

    /// `None` if all cells are.
    fn is_selected(&mut self, selection: &Selection) -> Option<NodeId> {
        let graph = &mut self.ir.graph;
        let mut selected = None;
        for axis in self.space.axes() {
            let (range, all) = (selection.ranges[axis], self.cells.ranges[axis]);
            let sides =
                [(range.lo, all.lo, Binary::GreaterEqual), (range.hi, all.hi, Binary::Less)];
            for (bound, _, inside) in sides.into_iter().filter(|(bound, wall, _)| bound != wall) {
                let bound = match bound {
                    Atom::Constant(value) => graph.constant(value),
                    Atom::Slot(slot) => graph.exact(Op::Input(Input::Slot(slot)), Type::I64),
                };
                let coordinate = graph.exact(Op::Coordinate(axis), Type::I64);
                let inside = graph.binary(inside, coordinate, bound);
                selected = Some(selected.map_or(inside, |s| graph.binary(Binary::And, s, inside)));
            }
        }
        selected
    }
}
