//! Turns per-cell values, whose scalars are in slots by now, into nodes with positional axes.
//!
//! Invariant: the finished graph holds only nodes that the program uses.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use stencilc_plan::{Array, Binary, Diagnostic, FieldId, GridId, Program, Result, Table, TableId};

use crate::frontend::Checker;
use crate::frontend::value::{Check, Kind, Op, Store, Term, Value};
use crate::ir::{self, Graph, Input, Ir, Node, NodeId, Rounding, Split, Stencil};
use crate::limits;

#[derive(Default)]
pub struct Lowered {
    graph: Graph<Input>,
    nodes: FxHashMap<(Value, GridId), NodeId>,
    /// The lists behind the program's tables.
    tables: IndexSet<Value, FxBuildHasher>,
    pub boundaries: Vec<Vec<[Vec<NodeId>; 2]>>,
    pub steps: Vec<Stencil>,
    pub reductions: Vec<NodeId>,
    pub views: Vec<Vec<NodeId>>,
    pub warnings: Vec<Diagnostic>,
    /// For each `storage` that the present stencil has read through `old` or a `let`, the number
    /// of assignments before that.
    pub storage_as_of: Vec<(FieldId, usize)>,
}

impl Checker<'_> {
    pub fn lower(&mut self, value: Value, grid: GridId) -> Result<NodeId> {
        if let Some(&known) = self.cells.nodes.get(&(value, grid)) {
            return Ok(known);
        }
        let Term { op, operands, kind } = self[value].clone();
        if let Op::After | Op::AsOf(_) = op {
            return self.lower(operands[operands.len() - 1], grid);
        }
        self.budget.spend(2)?;
        let nodes: Vec<_> =
            operands.iter().map(|&operand| self.lower(operand, grid)).collect::<Result<_>>()?;
        let rounding = if let Op::Chained(_) = op { Rounding::Chained } else { rounding_of(kind) };
        let op = match op {
            Op::Constant(scalar) => ir::Op::Constant(scalar),
            Op::Slot(held) => ir::Op::Input(Input::Slot(held.slot)),
            Op::Read(field, component) => ir::Op::Input(Input::Read(field, component)),
            Op::Pending(field, component) => ir::Op::Input(Input::Pending(field, component)),
            Op::Coordinate(axis) => ir::Op::Coordinate(self.position(grid, axis)?),
            Op::Local(axis) => ir::Op::Local(self.position(grid, axis)?),
            Op::Random => ir::Op::Random(nodes[0]),
            Op::Shift(by) => ir::Op::Shift(nodes[0], self.offset(&by, grid)?),
            Op::Unary(op) => ir::Op::Unary(op, nodes[0]),
            Op::Binary(op) | Op::Chained(op) => ir::Op::Binary(op, nodes[0], nodes[1]),
            Op::Fma => ir::Op::Fma(nodes[0], nodes[1], nodes[2]),
            Op::Select => ir::Op::Select(nodes[0], nodes[1], nodes[2]),
            Op::Cast if !kind.is_real() && kind.machine() == self.kind(operands[0]).machine() => {
                return Ok(nodes[0]);
            }
            Op::Cast => ir::Op::Cast(nodes[0]),
            Op::Checked(Check::Index(len), span) => ir::Op::InRange { index: nodes[0], len, span },
            Op::Element(store) => ir::Op::Element(Input::Array(self.array_of(store)), nodes[0]),
            Op::Choose => {
                return self.cells.choose(nodes[0], &nodes[1..], kind).inspect(|&node| {
                    self.cells.nodes.insert((value, grid), node);
                });
            }
            op => return Err(Diagnostic::bug("the checker", format!("{op:?} is left in a cell"))),
        };
        let node = self.cells.add(op, kind, rounding)?;
        self.cells.nodes.insert((value, grid), node);
        Ok(node)
    }

    /// Shifts of shifts are cheap to check, but later stages spell them out.
    pub fn limit_instances(&mut self, roots: impl IntoIterator<Item = NodeId>) -> Result<()> {
        let (graph, mut count) = (&self.cells.graph, 0);
        let roots: Vec<_> = roots.into_iter().map(|root| graph.resolve(root, [0; _])).collect();
        graph.instances_until(&roots, |_| {
            count += 1;
            count > limits::INSTANCES
        });
        if count <= limits::INSTANCES {
            return self.budget.spend(count / 2);
        }
        let limit = limits::INSTANCES;
        Err(Diagnostic::error(format!(
            "this is too large once its shifts are spelt out: the limit is {limit} operations for a cell"
        ))
        .help("keep an intermediate result in a field, and shift that in a later step"))
    }

    pub fn array_of(&mut self, store: Store) -> Array {
        match store {
            Store::Buffer(buffer) => Array::Buffer(buffer),
            Store::Storage(field) => Array::Storage(field),
            Store::Table(list) => {
                let (index, is_new) = self.cells.tables.insert_full(list);
                if is_new {
                    let values: Vec<_> =
                        self[list].operands.iter().filter_map(|&it| self.as_constant(it)).collect();
                    self.program.tables.push(Table { element: values[0].ty, values });
                }
                Array::Table(TableId(index))
            }
        }
    }
}

fn rounding_of(kind: Kind) -> Rounding {
    if kind.is_typed_real() { Rounding::Reassociable } else { Rounding::Exact }
}

impl Lowered {
    fn add(&mut self, op: ir::Op<Input>, kind: Kind, rounding: Rounding) -> Result<NodeId> {
        let ty = kind
            .machine()
            .ok_or_else(|| Diagnostic::bug("the checker", "a cell holds no number"))?;
        Ok(self.graph.add(Node { op, ty, rounding }))
    }

    /// A chain of selects, which uses the index even if there is one item.
    fn choose(&mut self, index: NodeId, items: &[NodeId], kind: Kind) -> Result<NodeId> {
        let skipped = usize::from(items.len() > 1);
        items.iter().zip(0i64..).skip(skipped).try_fold(items[0], |rest, (&item, at)| {
            let at = self.graph.constant(at);
            let is_it = self.graph.binary(Binary::Equal, index, at);
            self.add(ir::Op::Select(is_it, item, rest), kind, rounding_of(kind))
        })
    }

    /// Forgets all but the first so many steps, and what `program` no longer has.
    pub fn cut_back(&mut self, steps: usize, program: &Program) {
        self.steps.truncate(steps);
        self.reductions.truncate(program.reductions.len());
        self.views.truncate(program.views.len());
        if self.tables.len() > program.tables.len() {
            self.tables.truncate(program.tables.len());
            self.nodes.clear();
        }
    }

    pub fn finish(mut self, program: Program, splits: Vec<Split>) -> Ir {
        let mut is_used = vec![false; self.graph.nodes().len()];
        self.each_root(|root| is_used[root.0 as usize] = true);
        for index in (0..is_used.len()).rev() {
            if is_used[index] {
                self.graph[NodeId(index as u32)]
                    .op
                    .operands()
                    .for_each(|it| is_used[it.0 as usize] = true);
            }
        }
        let (mut graph, mut moved) = (Graph::default(), vec![NodeId(0); is_used.len()]);
        for (id, node) in self.graph.nodes().filter(|(id, _)| is_used[id.0 as usize]) {
            let op = node.op.map(|operand| moved[operand.0 as usize], |input| input);
            moved[id.0 as usize] = graph.add(Node { op, ..*node });
        }
        self.each_root(|root| *root = moved[root.0 as usize]);
        let Self { boundaries, steps, reductions, views, .. } = self;
        Ir { program, splits, graph, boundaries, steps, reductions, views, warnings: self.warnings }
    }

    fn each_root(&mut self, visit: impl FnMut(&mut NodeId)) {
        let assigned =
            self.steps.iter_mut().flat_map(|step| &mut step.assignments).map(|it| &mut it.value);
        let rules = self.boundaries.iter_mut().flatten().flatten().flatten();
        assigned
            .chain(rules)
            .chain(&mut self.reductions)
            .chain(self.views.iter_mut().flatten())
            .for_each(visit);
    }
}
