//! Boundary rules as arithmetic on coordinates, for boundary kernels and for sweeps.

use rustc_hash::FxHashMap;
use stencilc_plan::{Array, Binary, Diagnostic, FieldId, Result, Scalar, Storage, StorageId, Type};

use super::{Body, Domain, Effect, Parameter, Source};
use crate::ir::{Crossing, Graph, Input, Instance, Ir, Node, NodeId, Offset, Op, Outside};

/// How often one read may be mirrored back and forth between two sides.
const MAX_REFLECTIONS: i64 = 1024;

/// The body of `FieldPlan::boundary`.
pub fn kernel(ir: &Ir, field: FieldId, id: StorageId, storage: &Storage) -> Result<Option<Body>> {
    let declared = &ir.program.fields[field.0];
    let grid = &ir.program.grids[declared.space.grid.0];
    let has_values = |axis: usize, side: usize| {
        storage.axes[axis].ghosts != [0; 2] && !ir.boundaries[field.0][axis][side].is_empty()
    };
    if !declared.space.axes().any(|axis| has_values(axis, 0) || has_values(axis, 1)) {
        return Ok(None);
    }
    let mut graph = Graph::default();
    let copied = graph.exact(Op::Input(Source::Cell { field: 0, component: 0 }), declared.element);
    let number = graph.exact(Op::Input(Source::Parameter(1)), Type::I64);
    let mut values = Vec::new();
    for component in 0..storage.components {
        let mut ghost = GhostCell::new(ir, (field, component), &mut graph, [0; _]);
        for axis in declared.space.axes().rev() {
            let [below, above] = storage.axes[axis].ghosts;
            ghost.fold(&mut graph, axis, below.max(above))?;
        }
        values.push(ghost.value(&mut graph, copied));
    }
    let value = choose_within_branches(&mut graph, values, number);
    let domain = Domain {
        extents: grid.axes.iter().map(|axis| axis.extent).collect(),
        periodic: vec![false; grid.axes.len()],
        divided: vec![true; grid.axes.len()],
        axes: declared.space.axes().collect(),
        margin: 0,
        sweep: None,
    };
    let cells = Parameter::Field { storage: id, read: true, written: true };
    let effects = vec![Effect::Store { field: 0, component: 0, value }];
    let parameters = vec![cells, Parameter::Scalar(Type::I64)];
    Ok(Some(Body { graph, parameters, effects, domain, ..Body::default() }))
}

/// `items[index]`. A condition that all have, such as being beyond a wall, goes outside the choice,
/// so that a choice among constants leaves the loop over cells.
fn choose_within_branches(
    graph: &mut Graph<Source>,
    mut items: Vec<NodeId>,
    index: NodeId,
) -> NodeId {
    let mut branches = Vec::new();
    while let Op::Select(common, ..) = graph[items[0]].op {
        let sides = items.iter().map(|&item| match graph[item].op {
            Op::Select(condition, then, otherwise) if condition == common => {
                Some((then, otherwise))
            }
            _ => None,
        });
        let Some((then, otherwise)) = sides.collect::<Option<(Vec<_>, Vec<_>)>>() else { break };
        branches.push((common, choose(graph, &then, 0, index)));
        items = otherwise;
    }
    let last = choose(graph, &items, 0, index);
    branches.into_iter().rfold(last, |rest, (condition, then)| graph.select(condition, then, rest))
}

/// `items[index - first]`, by halving.
fn choose(graph: &mut Graph<Source>, items: &[NodeId], first: usize, index: NodeId) -> NodeId {
    if items.iter().all(|&item| item == items[0]) {
        return items[0];
    }
    let (low, high) = items.split_at(items.len() / 2);
    let middle = graph.constant((first + low.len()) as i64);
    let is_low = graph.binary(Binary::Less, index, middle);
    let (high, low) =
        (choose(graph, high, first + low.len(), index), choose(graph, low, first, index));
    graph.select(is_low, low, high)
}

/// A component of a cell that may lie outside the grid.
pub struct GhostCell<'a> {
    ir: &'a Ir,
    field: FieldId,
    component: usize,
    pub outside: Outside,
}

impl<'a> GhostCell<'a> {
    /// The cell at this offset from the one being computed.
    pub fn new(
        ir: &'a Ir,
        (field, component): (FieldId, usize),
        graph: &mut Graph<Source>,
        at: Offset,
    ) -> Self {
        let coordinate = |axis| {
            let own = graph.exact(Op::Coordinate(axis), Type::I64);
            graph.shift(own, at)
        };
        let coordinates = (0..ir.program.grid_of(field).axes.len()).map(coordinate).collect();
        Self { ir, field, component, outside: Outside::new(coordinates) }
    }

    /// Brings a coordinate inside from at most `depth` cells outside. Later axes go first.
    pub fn fold(&mut self, graph: &mut Graph<Source>, axis: usize, depth: i64) -> Result<()> {
        let field = &self.ir.program.fields[self.field.0];
        let along = &self.ir.program.grid_of(self.field).axes[axis];
        let (last, rules) = (along.extent - 1, field.rules(self.component)[axis]);
        if along.periodic {
            let coordinate = &mut self.outside.coordinates[axis];
            *coordinate = graph.with(Binary::Mod, *coordinate, along.extent);
            return Ok(());
        }
        let mirrors = [0, 1].map(|side| rules[side]?.mirror(side, along.extent));
        let needed = (depth + last.max(1) - 1) / last.max(1);
        let folds = if mirrors.contains(&None) { needed.min(2) } else { needed };
        if folds > MAX_REFLECTIONS {
            let message = format!("`{}` is mirrored more than {MAX_REFLECTIONS} times", field.name);
            let remark = format!("it is read {depth} cells beyond an axis of {}", along.extent);
            return Err(Diagnostic::error(message)
                .label(field.span, remark)
                .help("use a shorter shift"));
        }
        (0..folds).for_each(|_| self.outside.fold(graph, (axis, along), rules, [true; 2]));
        Ok(())
    }

    /// The value outside, given that of the cell which it derives from.
    pub fn value(&self, graph: &mut Graph<Source>, inside: NodeId) -> NodeId {
        let rules = self.ir.program.fields[self.field.0].rules(self.component);
        self.outside.crossings.iter().rev().fold(
            inside,
            |value, crossing @ &Crossing { axis, side, .. }| {
                let Some(rule) = rules[axis][side].filter(|rule| rule.has_value()) else {
                    return value;
                };
                let expression = self.ir.boundaries[self.field.0][axis][side][self.component];
                let given = self.substitute(graph, expression, crossing);
                crossing.undo(graph, rule, given, value)
            },
        )
    }

    fn substitute(
        &self,
        graph: &mut Graph<Source>,
        expression: NodeId,
        crossing: &Crossing,
    ) -> NodeId {
        let (source, program) = (&self.ir.graph, &self.ir.program);
        let axes = &program.grids[program.fields[self.field.0].space.grid.0].axes;
        let mut copies = FxHashMap::<Instance, NodeId>::default();
        for (id, at) in source.instances(&[expression]) {
            let Node { op, ty, .. } = source[id];
            let copy = match op.map(|operand| copies[&source.resolve(operand, at)], |input| input) {
                Op::Coordinate(axis) => {
                    let (shift, extent) = (i64::from(at[axis]), axes[axis].extent);
                    let [shift, extent] = [shift, extent].map(|value| graph.constant(value));
                    let moved = graph.binary(Binary::Add, crossing.coordinates[axis], shift);
                    if axes[axis].periodic {
                        graph.binary(Binary::Mod, moved, extent)
                    } else {
                        moved
                    }
                }
                Op::InRange { index, len, span } => {
                    let harmless = graph.constant(0i64);
                    let index = graph.select(crossing.happens, index, harmless);
                    graph.exact(Op::InRange { index, len, span }, ty)
                }
                // A region kernel has no operands, so a table becomes part of its code.
                Op::Element(Input::Array(Array::Table(table)), index) => {
                    let values: &[Scalar] = &program.tables[table.0].values;
                    let items: Vec<_> = values.iter().map(|&value| graph.constant(value)).collect();
                    choose(graph, &items, 0, index)
                }
                op => graph.exact(op.map(|id| id, |_| unreachable!("a rule reads no input")), ty),
            };
            copies.insert((id, at), copy);
        }
        copies[&source.resolve(expression, [0; _])]
    }
}
