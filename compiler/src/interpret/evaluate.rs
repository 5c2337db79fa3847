//! Evaluates nodes of the graph on a box of cells, one node for a batch of cells at a time.

use std::cell::RefCell;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{
    Array, CellBox, CellCheck, Diagnostic, Fault, FieldId, Point, Result, Scalar, Space, Type, fma,
};

use super::Interpreter;
use super::boundary::Reader;
use super::patch::{Patch, each_cell};
use super::random::random;
use crate::ir::{Input, Ir, NodeId, Offset, Op, Placement};

/// Batches shrink for a large formula, so that its values stay in the cache.
const VALUES_PER_BATCH: usize = 1 << 16;
const MOST_CELLS_PER_BATCH: usize = 256;

/// The values that a step has computed so far, for each field that it assigns.
pub type Pending = RefCell<FxHashMap<FieldId, Patch>>;

/// Some expressions of one space, as a list of operations. Operands are positions in that list.
pub struct Formula<'a> {
    space: Space,
    reader: Reader<'a>,
    /// `None` for what only a branch that is not taken uses.
    operations: Vec<Option<Operation<'a>>>,
    roots: Vec<usize>,
}

struct Operation<'a> {
    op: Op<Input>,
    ty: Type,
    offset: Offset,
    /// Of a placement: its value, and the positions of its places.
    placed: Option<(Formula<'a>, Vec<NodeId>)>,
}

impl<'a> Formula<'a> {
    pub fn new(ir: &Ir, space: Space, roots: &[NodeId], reader: Reader<'a>) -> Self {
        let graph = &ir.graph;
        let instances = graph.instances(roots);
        let positions: FxHashMap<_, _> = instances.iter().copied().zip(0..).collect();
        let position = |id, offset| NodeId(positions[&graph.resolve(id, offset)]);
        let roots =
            roots.iter().map(|&id| position(id, Offset::default()).0 as usize).collect_vec();

        let mut needed = vec![false; instances.len()];
        roots.iter().for_each(|&root| needed[root] = true);
        let mut operations = Vec::new();
        for (index, &(id, offset)) in instances.iter().enumerate().rev() {
            operations.push(needed[index].then(|| {
                let mut op = graph[id].op;
                if let Op::Select(condition, then, otherwise) = op
                    && let Op::Input(Input::Slot(slot)) =
                        graph[graph.resolve(condition, offset).0].op
                {
                    op = Op::Cast(if reader.slots[slot.0].is_true() { then } else { otherwise });
                }
                let placed = if let Op::Placed(placement, places) = op {
                    let Placement { value, space, span, .. } = ir.placements[placement.0];
                    let places =
                        graph.items(places).into_iter().map(|place| position(place, offset));
                    Some((
                        Self::new(ir, space, &[value], Reader { span: Some(span), ..reader }),
                        places.collect(),
                    ))
                } else {
                    None
                };
                let op = op.map(|operand| position(operand, offset), |input| input);
                op.operands().for_each(|operand| needed[operand.0 as usize] = true);
                Operation { op, ty: graph[id].ty, offset, placed }
            }));
        }
        operations.reverse();
        Self { space, reader, operations, roots }
    }

    /// The values at any cells, inside the grid or not.
    pub fn at(&self, machine: &Interpreter, cells: &[Point]) -> Result<Vec<Scalar>> {
        let mut values = Vec::new();
        self.visit(machine, (cells.iter().copied(), cells.len()), None, |_, _, value| {
            values.push(value)
        })?;
        Ok(values)
    }

    /// Calls `visit` with each cell in row-major order, and for it each root's number and value.
    pub fn evaluate(
        &self,
        machine: &Interpreter,
        cells: &CellBox,
        pending: Option<&Pending>,
        visit: impl FnMut(&Point, usize, Scalar),
    ) -> Result<()> {
        self.visit(machine, (each_cell(cells), cells.cells() as usize), pending, visit)
    }

    fn visit(
        &self,
        machine: &Interpreter,
        (mut remaining, count): (impl Iterator<Item = Point>, usize),
        pending: Option<&Pending>,
        mut visit: impl FnMut(&Point, usize, Scalar),
    ) -> Result<()> {
        let width = (VALUES_PER_BATCH / self.operations.len().max(1))
            .min(MOST_CELLS_PER_BATCH)
            .min(count)
            .max(1);
        let mut values = vec![Scalar::zero(Type::Bool); width * self.operations.len()];
        loop {
            let batch = remaining.by_ref().take(width).collect_vec();
            if batch.is_empty() {
                return Ok(());
            }
            for (index, operation) in self.operations.iter().enumerate() {
                let Some(operation) = operation else { continue };
                let (earlier, rest) = values.split_at_mut(index * width);
                let inputs = Batch { machine, pending, cells: &batch, earlier, width };
                self.compute(operation, &inputs, &mut rest[..batch.len()])?;
            }
            for (lane, cell) in batch.iter().enumerate() {
                for (number, root) in self.roots.iter().enumerate() {
                    visit(cell, number, values[root * width + lane]);
                }
            }
        }
    }

    fn compute(&self, operation: &Operation, batch: &Batch, results: &mut [Scalar]) -> Result<()> {
        let (machine, space) = (batch.machine, self.space);
        let grid = &machine.ir.program.grids[space.grid.0];
        let value = |id: NodeId, lane: usize| batch.earlier[id.0 as usize * batch.width + lane];
        let along = |axis: usize, lane: usize| {
            batch.cells[lane][axis].wrapping_add(operation.offset[axis].into())
        };
        let coordinate = |axis: usize, lane: usize| match &grid.axes[axis] {
            line if line.periodic => along(axis, lane).rem_euclid(line.extent),
            _ => along(axis, lane),
        };
        match operation.op {
            Op::Constant(constant) => fill(results, |_| Ok(constant)),
            Op::Input(Input::Slot(slot)) => fill(results, |_| Ok(self.reader.slots[slot.0])),
            Op::Input(Input::Read(field, component)) => {
                let axes = machine.field(field).space.axes().collect_vec();
                let mut cell = Point::default();
                fill(results, |lane| {
                    for &axis in &axes {
                        cell[axis] = along(axis, lane);
                    }
                    machine.read_cell(field, component, &cell, self.reader)
                })
            }
            Op::Input(Input::Pending(field, component)) => {
                let pending = batch.pending.map(RefCell::borrow);
                let patch = pending.as_ref().and_then(|pending| pending.get(&field));
                let patch = patch.ok_or_else(|| bug("a pending value of no target"))?;
                fill(results, |lane| Ok(patch.get(&batch.cells[lane], component)))
            }
            Op::Coordinate(axis) => fill(results, |lane| Ok(coordinate(axis, lane).into())),
            Op::Local(axis) => {
                let first = machine.block(space, machine.ranks.rank()).lo[axis];
                fill(results, |lane| Ok((along(axis, lane) - first).into()))
            }
            Op::Unary(op, a) => fill(results, |lane| Ok(op.apply(value(a, lane)))),
            Op::Binary(op, a, b) => {
                fill(results, |lane| Ok(op.apply(value(a, lane), value(b, lane))))
            }
            Op::Fma(a, b, c) => {
                fill(results, |lane| Ok(fma(value(a, lane), value(b, lane), value(c, lane))))
            }
            Op::Select(condition, then, otherwise) => fill(results, |lane| {
                Ok(value(if value(condition, lane).is_true() { then } else { otherwise }, lane))
            }),
            Op::Cast(a) => fill(results, |lane| Ok(value(a, lane).cast(operation.ty))),
            Op::InRange { index, len, span } => {
                fill(results, |lane| match value(index, lane).as_i64() {
                    index if (0..len).contains(&index) => Ok(index.into()),
                    index => Err(CellCheck { span, fault: Fault::Index(len) }
                        .failure(&machine.ir.program, index)),
                })
            }
            Op::Element(Input::Array(array), index) => {
                fill(results, |lane| machine.element(array, value(index, lane).as_i64()))
            }
            Op::Random(seed) => fill(results, |lane| {
                let index = grid.axes.iter().enumerate().fold(0i64, |index, (axis, line)| {
                    let at = if space.has(axis) { coordinate(axis, lane) } else { 0 };
                    index.wrapping_mul(line.extent).wrapping_add(at)
                });
                Ok(random(value(seed, lane).bits, index as u64).into())
            }),
            Op::Guard { value: guarded, holds, shown, check } => {
                fill(results, |lane| match value(holds, lane).is_true() {
                    true => Ok(value(guarded, lane)),
                    false => Err(check.failure(&machine.ir.program, value(shown, lane).as_i64())),
                })
            }
            Op::Placed(id, _) if let Some((formula, places)) = &operation.placed => {
                let (placement, mut cells) =
                    (&machine.ir.placements[id.0], vec![Point::default(); results.len()]);
                for (lane, cell) in cells.iter_mut().enumerate() {
                    placement
                        .placed
                        .iter()
                        .zip(places)
                        .for_each(|(&(axis, _), &it)| cell[axis] = value(it, lane).as_i64());
                    placement.matched.iter().for_each(|&(own, its)| cell[own] = along(its, lane));
                }
                formula.at(machine, &cells).map(|values| results.copy_from_slice(&values))
            }
            Op::Cons(..) | Op::Nil => Ok(()),
            op => Err(bug(format!("{op:?} is no value"))),
        }
    }
}

/// What an operation may read.
struct Batch<'a> {
    machine: &'a Interpreter<'a>,
    pending: Option<&'a Pending>,
    cells: &'a [Point],
    /// `width` values for each earlier operation.
    earlier: &'a [Scalar],
    width: usize,
}

fn fill(results: &mut [Scalar], mut value: impl FnMut(usize) -> Result<Scalar>) -> Result<()> {
    for (lane, result) in results.iter_mut().enumerate() {
        *result = value(lane)?;
    }
    Ok(())
}

impl Interpreter<'_> {
    fn element(&self, array: Array, index: i64) -> Result<Scalar> {
        let program = &self.ir.program;
        match array {
            Array::Table(table) => Ok(program.tables[table.0].values[index as usize]),
            Array::Buffer(buffer) => {
                let ty = program.buffers[buffer.0].element;
                Ok(Scalar::read(ty, &self.buffers[buffer.0][index as usize * ty.bytes()..]))
            }
            Array::Storage(field) => self.stored_element(field, index),
        }
    }
}

pub fn bug(what: impl std::fmt::Display) -> Box<Diagnostic> {
    Diagnostic::bug("the interpreter", what)
}
