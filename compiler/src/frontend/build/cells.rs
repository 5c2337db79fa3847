//! Turns per-cell values, whose scalars are in slots by now, into nodes with positional axes.

use indexmap::IndexMap;
use stencilc_plan::{
    Action, Array, Atom, Binary, CellCheck, Diagnostic, Fault, GridId, Range, Result, Selection,
    StepId, Table, TableId, Type, Unary,
};

use super::Builder;
use crate::frontend::evaluate::Bounds;
use crate::frontend::symbols::AxisName;
use crate::frontend::terms::{Check, Flags, Kind, Op, Placed, Store, Term, Value};
use crate::ir::{self, Input, Node, NodeId, Placement, PlacementId, Rounding, Stencil};
use crate::limits;

impl<'a> Builder<'a> {
    pub fn lower(&mut self, value: Value, grid: GridId) -> Result<NodeId> {
        if let Some(&known) = self.nodes.get(&(value, grid)) {
            return Ok(known);
        }
        let Term { op, operands, kind } = self[value].clone();
        if let Op::After | Op::AsOf(_) | Op::Beforehand = op {
            return self.lower(operands[operands.len() - 1], grid);
        }
        self.budget.spend(2)?;
        let mut nodes = Vec::new();
        for (index, &operand) in operands.iter().enumerate() {
            let own =
                if let (0, Op::Placed(placed)) = (index, &op) { placed.space.grid } else { grid };
            nodes.push(self.lower(operand, own)?);
        }
        if self.has(value, Flags::PER_RANK | Flags::LOCAL) {
            self.seen.insert(grid);
        }
        let rounding = if let Op::Chained(_) = op { Rounding::Chained } else { rounding_of(kind) };
        let op = match op {
            Op::Constant(scalar) => ir::Op::Constant(scalar),
            Op::Slot(held) => ir::Op::Input(Input::Slot(held.slot)),
            Op::Read(field, component) => ir::Op::Input(Input::Read(field, component)),
            Op::Pending(field, component) => ir::Op::Input(Input::Pending(field, component)),
            Op::Temporary(field, _) => ir::Op::Input(Input::Read(field, 0)),
            Op::Placed(placed) => ir::Op::Placed(
                self.placement(&placed, nodes[0], grid)?,
                self.ir.graph.list(&nodes[1..]),
            ),
            Op::Finite(field, span) => {
                self.finite(nodes[0], CellCheck { span, fault: Fault::NotFinite(field) })
            }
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
                return self.choose_node(nodes[0], &nodes[1..], kind).inspect(|&node| {
                    self.nodes.insert((value, grid), node);
                });
            }
            op => return Err(Diagnostic::bug("the frontend", format!("{op:?} is left in a cell"))),
        };
        let node = self.add_node(op, kind, rounding)?;
        self.nodes.insert((value, grid), node);
        Ok(node)
    }

    fn placement(&mut self, placed: &Placed, value: NodeId, reader: GridId) -> Result<PlacementId> {
        let (space, mut matched) = (placed.matched(), Vec::new());
        for (axis, name) in space.axes().zip(self.names_in(space)) {
            matched.push((axis, self.position(reader, name)?));
        }
        let Placed { space, span, axes } = placed;
        let placement =
            Placement { value, space: *space, reader, placed: axes.to_vec(), matched, span: *span };
        let (id, is_new) = self.placements.insert_full(placement);
        if is_new {
            self.limit_instances([value])?;
        }
        Ok(PlacementId(id))
    }

    fn finite(&mut self, value: NodeId, check: CellCheck) -> ir::Op<Input> {
        let graph = &mut self.ir.graph;
        let holds = graph.exact(ir::Op::Unary(Unary::IsFinite, value), Type::Bool);
        let sign = graph.exact(ir::Op::Unary(Unary::Sign, value), graph[value].ty);
        ir::Op::Guard { value, holds, shown: graph.cast(sign, Type::I64), check }
    }

    /// Shifts of shifts are cheap to check, but later stages spell them out.
    pub fn limit_instances(&mut self, roots: impl IntoIterator<Item = NodeId>) -> Result<()> {
        let (graph, mut count) = (&self.ir.graph, 0);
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
                let (index, is_new) = self.table_lists.insert_full(list);
                if is_new {
                    let values: Vec<_> =
                        self[list].operands.iter().filter_map(|&it| self.as_constant(it)).collect();
                    self.ir.program.tables.push(Table { element: values[0].ty, values });
                }
                Array::Table(TableId(index))
            }
        }
    }

    fn add_node(&mut self, op: ir::Op<Input>, kind: Kind, rounding: Rounding) -> Result<NodeId> {
        let ty = kind
            .machine()
            .ok_or_else(|| Diagnostic::bug("the frontend", "a cell holds no number"))?;
        Ok(self.ir.graph.add(Node { op, ty, rounding }))
    }

    /// A chain of selects, which uses the index even if there is one item.
    fn choose_node(&mut self, index: NodeId, items: &[NodeId], kind: Kind) -> Result<NodeId> {
        let skipped = usize::from(items.len() > 1);
        items.iter().zip(0i64..).skip(skipped).try_fold(items[0], |rest, (&item, at)| {
            let at = self.ir.graph.constant(at);
            let is_it = self.ir.graph.binary(Binary::Equal, index, at);
            self.add_node(ir::Op::Select(is_it, item, rest), kind, rounding_of(kind))
        })
    }

    pub fn emit_step(&mut self, stencil: Stencil, selections: Vec<Selection>) -> Result<()> {
        let step = StepId(self.ir.steps.len());
        self.limit_instances(stencil.assignments.iter().map(|line| line.value))?;
        self.ir.steps.push(stencil);
        self.emit(Action::Step { step, selections })
    }

    /// Sweeps targets on several spaces by one plain step for each coordinate.
    pub fn sweep_in_loop(
        &mut self,
        stencil: Stencil,
        selections: IndexMap<Bounds, Selection>,
        axis: AxisName,
        backward: bool,
    ) -> Result<()> {
        let mut longest = 0;
        for bounds in selections.keys() {
            let at = self.position(bounds.space.grid, axis)?;
            longest = self.extent(bounds.space.grid, at)?.max(longest);
        }
        self.count(0, longest as usize, |this, layer| {
            let (last, one) = (this.constant(longest - 1)?, this.constant(1)?);
            let cell = if backward { this.binary(Binary::Sub, last, layer)? } else { layer };
            let next = this.binary(Binary::Add, cell, one)?;
            let mut layers = Vec::new();
            for (bounds, mut selection) in selections {
                let at = this.position(bounds.space.grid, axis)?;
                let [first, end] = this.span(&bounds, at)?;
                let mut clip = |op, a, b| -> Result<Atom> {
                    this.binary(op, a, b).and_then(|it| this.atom(it))
                };
                let (lo, hi) = (clip(Binary::Max, first, cell)?, clip(Binary::Min, end, next)?);
                selection.ranges[at] = Range { lo, hi, fixed: false };
                layers.push(selection);
            }
            this.emit_step(stencil, layers)
        })
    }
}

fn rounding_of(kind: Kind) -> Rounding {
    if kind.is_typed_real() { Rounding::Reassociable } else { Rounding::Exact }
}
