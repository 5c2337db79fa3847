//! Boundary rules as arithmetic on coordinates, for boundary kernels and for sweeps.

use rustc_hash::FxHashMap;
use stencilc_plan::{
    Array, Binary, Diagnostic, FieldId, Result, Rule, Scalar, Storage, StorageId, Type,
};

use super::{Body, Domain, Effect, Parameter, Source};
use crate::ir::{Graph, Input, Instance, Ir, Node, NodeId, Offset, Op};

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
    let mut outside = Outside::new(ir, field, &mut graph, [0; _]);
    for axis in declared.space.axes().rev() {
        let [below, above] = storage.axes[axis].ghosts;
        outside.fold(&mut graph, axis, below.max(above))?;
    }
    let copied = graph.exact(Op::Input(Source::Cell { field: 0, component: 0 }), declared.element);
    let number = graph.exact(Op::Input(Source::Parameter(1)), Type::I64);
    let values: Vec<_> =
        (0..storage.components).map(|c| outside.value(&mut graph, c, copied)).collect();
    let value = choose(&mut graph, &values, 0, number);
    let domain = Domain {
        extents: grid.axes.iter().map(|axis| axis.extent).collect(),
        periodic: vec![false; grid.axes.len()],
        axes: declared.space.axes().collect(),
        margin: 0,
        sweep: None,
    };
    let cells = Parameter::Field { storage: id, read: true, written: true };
    let effects = vec![Effect::Store { field: 0, component: 0, value }];
    let parameters = vec![cells, Parameter::Scalar(Type::I64)];
    Ok(Some(Body { graph, parameters, effects, domain, odd_phase: Vec::new() }))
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

/// A cell that may lie outside the grid, on its way to the cell that it derives from.
pub struct Outside<'a> {
    ir: &'a Ir,
    field: FieldId,
    /// By the grid's axes.
    pub coordinates: Vec<NodeId>,
    crossings: Vec<Crossing>,
}

struct Crossing {
    happens: NodeId,
    axis: usize,
    side: usize,
    coordinates: Vec<NodeId>,
}

impl<'a> Outside<'a> {
    /// The cell at this offset from the one being computed.
    pub fn new(ir: &'a Ir, field: FieldId, graph: &mut Graph<Source>, at: Offset) -> Self {
        let grid = &ir.program.grids[ir.program.fields[field.0].space.grid.0];
        let coordinate = |axis| {
            let own = graph.exact(Op::Coordinate(axis), Type::I64);
            graph.shift(own, at)
        };
        let coordinates = (0..grid.axes.len()).map(coordinate).collect();
        Self { ir, field, coordinates, crossings: Vec::new() }
    }

    /// Brings a coordinate inside from at most `depth` cells outside. Later axes go first, as they
    /// pad what the earlier ones have padded.
    pub fn fold(&mut self, graph: &mut Graph<Source>, axis: usize, depth: i64) -> Result<()> {
        let field = &self.ir.program.fields[self.field.0];
        let along = &self.ir.program.grids[field.space.grid.0].axes[axis];
        let (last, rules) = (along.extent - 1, field.boundary[axis]);
        if along.periodic {
            let extent = graph.constant(along.extent);
            self.coordinates[axis] = graph.binary(Binary::Mod, self.coordinates[axis], extent);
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
        for _ in 0..folds {
            let (before, at) = (self.coordinates.clone(), self.coordinates[axis]);
            for (side, beyond, wall) in [(0, Binary::Less, 0), (1, Binary::Greater, last)] {
                let wall = graph.constant(wall);
                let happens = graph.binary(beyond, at, wall);
                let image = mirrors[side].map_or(wall, |sum| {
                    let sum = graph.constant(sum);
                    graph.binary(Binary::Sub, sum, at)
                });
                self.coordinates[axis] = graph.select(happens, image, self.coordinates[axis]);
                self.crossings.push(Crossing { happens, axis, side, coordinates: before.clone() });
            }
        }
        Ok(())
    }

    /// The outside cell's value, given that of the cell at `self.coordinates`.
    pub fn value(&self, graph: &mut Graph<Source>, component: usize, inside: NodeId) -> NodeId {
        let field = &self.ir.program.fields[self.field.0];
        self.crossings.iter().rev().fold(inside, |value, crossing| {
            let expressions = &self.ir.boundaries[self.field.0][crossing.axis][crossing.side];
            let Some(&expression) = expressions.get(component) else { return value };
            let mut outside = self.substitute(graph, expression, crossing);
            if field.boundary[crossing.axis][crossing.side] == Some(Rule::Antisymmetric) {
                let computed = field.element.computed();
                let [twice, mirrored] =
                    [outside, value].map(|id| graph.exact(Op::Cast(id), computed));
                let difference = graph.binary(Binary::Sub, twice, mirrored);
                outside = graph.exact(Op::Cast(difference), field.element);
            }
            graph.select(crossing.happens, outside, value)
        })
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
