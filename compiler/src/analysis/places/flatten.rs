//! Pushes places down to the reads of fields: `(a * b[x+1])[x = e]` gathers `a` at `e` and `b` at `e + 1`.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use stencilc_plan::{Binary, FieldId, Result, SourceSpan, Space, Type, Unary};

use crate::ir::{Input, Ir, Node, NodeId, Offset, Op, Rounding, add_offsets};
use crate::limits;

/// Where an expression is evaluated.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Position {
    pub space: Space,
    /// By the axes of the space's grid. They are not wrapped.
    pub coordinates: Vec<NodeId>,
    /// From the statement's own cell, if only shifts lead here.
    pub offset: Option<Offset>,
    /// A check here counts only if this holds.
    pub when: NodeId,
    pub span: SourceSpan,
}

pub struct Flattener<'a> {
    pub ir: &'a mut Ir,
    /// By node of the first graph, whether it must be looked into even where only shifts lead.
    is_indirect: &'a [bool],
    /// The fields whose shifts become gathers too.
    live: &'a [FieldId],
    positions: IndexSet<Position, FxBuildHasher>,
    done: FxHashMap<(NodeId, usize), NodeId>,
    /// The scalars that the control program has found to lie below an extent, if their cells count.
    pub checked: FxHashSet<(NodeId, i64)>,
}

/// For [`Flattener::new`].
pub fn indirect_nodes(ir: &Ir, live: &[FieldId]) -> Vec<bool> {
    ir.graph.uses(|op| match op {
        Op::Input(Input::Read(field, _)) => live.contains(field),
        // A list is no value, and cannot be shifted as a whole.
        _ => matches!(op, Op::Placed(..) | Op::Nil),
    })
}

impl<'a> Flattener<'a> {
    pub fn new(ir: &'a mut Ir, is_indirect: &'a [bool], live: &'a [FieldId]) -> Self {
        Self {
            ir,
            is_indirect,
            live,
            positions: IndexSet::default(),
            done: FxHashMap::default(),
            checked: FxHashSet::default(),
        }
    }

    /// A value of a statement's own cell.
    pub fn root(&mut self, value: NodeId, space: Space) -> Result<NodeId> {
        let Ir { program, graph, .. } = &mut *self.ir;
        let coordinate = |axis| match space.has(axis) {
            true => graph.exact(Op::Coordinate(axis), Type::I64),
            false => graph.constant(0_i64),
        };
        let coordinates = (0..program.grids[space.grid.0].axes.len()).map(coordinate).collect();
        let (when, span) = (graph.constant(true), SourceSpan::default());
        self.at(value, Position { space, coordinates, offset: Some([0; _]), when, span })
    }

    pub fn at(&mut self, value: NodeId, position: Position) -> Result<NodeId> {
        let position = self.positions.insert_full(position).0;
        self.node(value, position)
    }

    fn node(&mut self, id: NodeId, at: usize) -> Result<NodeId> {
        if let Some(offset) = self.positions[at].offset.filter(|_| !self.is_indirect[id.index()]) {
            return Ok(self.ir.graph.shift(id, offset));
        }
        if let Some(&known) = self.done.get(&(id, at)) {
            return Ok(known);
        }
        if self.done.len() > limits::INSTANCES {
            return Err(limits::too_many_places());
        }
        let result = self.rebuild(id, at)?;
        self.done.insert((id, at), result);
        Ok(result)
    }

    fn rebuild(&mut self, id: NodeId, at: usize) -> Result<NodeId> {
        let Node { op, ty, .. } = self.ir.graph[id];
        match op {
            Op::Shift(of, by) => {
                let mut position = self.positions[at].clone();
                for (coordinate, by) in position.coordinates.iter_mut().zip(by) {
                    *coordinate = self.ir.graph.with(Binary::Add, *coordinate, by.into());
                }
                position.offset = position.offset.map(|offset| add_offsets(offset, by));
                return self.at(of, position);
            }
            Op::Input(Input::Read(field, _)) => return Ok(self.read(id, field, at)),
            Op::Coordinate(axis) => return Ok(self.wrapped(at, axis)),
            _ => {}
        }
        let mut operands = Vec::new();
        for operand in op.operands() {
            operands.push(self.node(operand, at)?);
        }
        let (mut operands, when) = (operands.into_iter(), self.positions[at].when);
        let op = op.map(|old| operands.next().unwrap_or(old), |input| input);
        let (graph, is_conditional) = (&mut self.ir.graph, |op| !matches!(op, Op::Constant(_)));
        let op = match op {
            Op::Placed(placement, places) => {
                let (placement, outer) =
                    (self.ir.placements[placement.0].clone(), &self.positions[at]);
                let axes = &self.ir.program.grids[placement.space.grid.0].axes;
                let mut coordinates = vec![graph.constant(0_i64); axes.len()];
                for (&(axis, is_checked), place) in placement.placed.iter().zip(graph.items(places))
                {
                    coordinates[axis] = place;
                    self.checked.extend(is_checked.then_some((place, axes[axis].extent)));
                }
                placement
                    .matched
                    .iter()
                    .for_each(|&(own, its)| coordinates[own] = outer.coordinates[its]);
                let (space, span) = (placement.space, placement.span);
                return self.at(
                    placement.value,
                    Position { space, coordinates, offset: None, when, span },
                );
            }
            Op::Random(seed) => Op::Philox(seed, self.cell_index(at)),
            Op::InRange { index, len, span } if is_conditional(graph[when].op) => {
                let harmless = graph.constant(0_i64);
                Op::InRange { index: graph.select(when, index, harmless), len, span }
            }
            Op::Guard { value, holds, shown, check } if is_conditional(graph[when].op) => {
                let is_excused = graph.exact(Op::Unary(Unary::Not, when), Type::Bool);
                Op::Guard {
                    value,
                    holds: graph.binary(Binary::Or, holds, is_excused),
                    shown,
                    check,
                }
            }
            _ => op,
        };
        Ok(self.ir.graph.add(Node { op, ty, rounding: Rounding::Exact }))
    }

    fn read(&mut self, id: NodeId, field: FieldId, at: usize) -> NodeId {
        let (Ir { program, graph, .. }, position) = (&mut *self.ir, &self.positions[at]);
        let (axes, Node { op, ty, .. }) = (program.fields[field.0].space.axes(), graph[id]);
        let is_plain = |offset: &Offset| {
            !self.live.contains(&field) || axes.clone().all(|axis| offset[axis] == 0)
        };
        let (Op::Input(input), None) = (op, position.offset.filter(is_plain)) else {
            return graph.shift(id, position.offset.unwrap_or_default());
        };
        let coordinates = axes.map(|axis| position.coordinates[axis]);
        let list = graph.list(&Vec::from_iter([position.when].into_iter().chain(coordinates)));
        graph.exact(Op::Gather(input, list, position.offset.is_none().then_some(position.span)), ty)
    }

    fn wrapped(&mut self, at: usize, axis: usize) -> NodeId {
        let Position { space, ref coordinates, .. } = self.positions[at];
        let along = &self.ir.program.grids[space.grid.0].axes[axis];
        match along.periodic {
            true => self
                .ir
                .graph
                .exact(Op::Near(Binary::Mod, coordinates[axis], along.extent), Type::I64),
            false => coordinates[axis],
        }
    }

    /// As `Op::Random` counts.
    fn cell_index(&mut self, at: usize) -> NodeId {
        let (space, mut index) = (self.positions[at].space, self.ir.graph.constant(0_i64));
        for axis in 0..self.positions[at].coordinates.len() {
            let extent = self.ir.program.grids[space.grid.0].axes[axis].extent;
            index = self.ir.graph.with(Binary::Mul, index, extent);
            if space.has(axis) {
                let coordinate = self.wrapped(at, axis);
                index = self.ir.graph.binary(Binary::Add, index, coordinate);
            }
        }
        index
    }
}
