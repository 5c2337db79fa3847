//! Rolls the same work on many components into a loop around the loops over cells:
//! `f[0] += 3*u; f[1] += 5*u; ...` becomes `for iteration { for cells { f[a[iteration]] += b[iteration]*u } }`.
//!
//! Invariant: each cell gets the same operations on the same values as without the loop.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use inkwell::values::InstructionOpcode::Add;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{Binary, Storage, StorageId, Type, Unary};

use super::code::{Code, Value};
use crate::ir::{Graph, Node, NodeId, Op};
use crate::kernel::{Body, Effect, Nest, Parameter, Schedule, Source};
use crate::limits::MANY_COMPONENTS;

/// Each loop has its own copy of the loops over cells.
const MOST_LOOPS: usize = 12;
/// The shared work that each iteration may repeat, as it waits for memory anyway.
const SPARE_WORK: usize = 32;

/// Calls `emit` with arguments and a body: those given, or once inside each loop those of an iteration.
/// On the CPU the arguments lie in an `array`, from which each iteration can take run scalars of its own.
pub fn emit_rolled<'c>(
    code: &Code<'_, 'c>,
    (arguments, array): (&[Value<'c>], Option<Value<'c>>),
    storages: &[Storage],
    (body, schedule): (&Body, &Schedule),
    emit: impl Fn(&[Value<'c>], &Body),
) {
    let source = Original { body, picks_scalars: array.is_some() };
    let loops = can_roll(body, schedule, storages).then(|| alike_iterations(source)).flatten();
    let Some(loops) = loops else { return emit(arguments, body) };
    let first_parameter = arguments.len() - body.parameters.len();
    let output_start = body.parameters.iter().position(|&it| it == Parameter::OutputStart);
    for iterations in loops {
        let columns = 0..iterations[0].numbers.len();
        let varies = |column: usize| {
            !iterations.iter().map(|iteration| iteration.numbers[column]).all_equal()
        };
        let varying = columns.map(varies).collect_vec();
        let template = Template::of(source, &iterations[0].effects, Some(&varying));
        let range = [0, iterations.len() as i64].map(|end| code.constant(end, 1));
        code.count(range, false, |iteration| {
            let of_iteration = |number: &dyn Fn(&Iteration) -> u64| {
                code.look_up(&iterations.iter().map(number).collect_vec(), iteration)
            };
            let mut arguments = arguments.to_vec();
            if let Some(position) = output_start.map(|position| first_parameter + position) {
                arguments[position] =
                    code.op(Add, arguments[position], of_iteration(&|it| it.position as u64));
            }
            for (column, hole) in template.holes.iter().enumerate() {
                let number = |factor| of_iteration(&|it| it.numbers[column] * factor);
                arguments.push(match (hole.filling, array) {
                    (Filling::Component { field, storage }, _) => {
                        let Storage { element, component_stride, .. } = storages[storage.0];
                        let skipped = number(component_stride as u64);
                        code.element(arguments[first_parameter + field], element, skipped)
                    }
                    (Filling::Scalar, Some(array)) => {
                        let position = code.with(Add, number(1), first_parameter as i64);
                        let address = code.element(array, Type::I64, position);
                        code.load(address, code.ty(Type::I64, 1), 8, true)
                    }
                    _ => number(1),
                });
            }
            emit(&arguments, &template.body);
        });
    }
}

fn can_roll(body: &Body, schedule: &Schedule, storages: &[Storage]) -> bool {
    let is_view = body.parameters.contains(&Parameter::OutputStart);
    let suits_nest = match &schedule.nest {
        // The CPU would store a vector of a view's only value in one piece.
        Nest::Host(nest) => {
            nest.window.is_none() && nest.stages.is_empty() && (!is_view || schedule.lanes == 1)
        }
        nest => matches!(nest, Nest::Gpu(_)),
    };
    // Each iteration would fetch all of an interleaved field. A view takes only a slab at a time.
    let is_interleaved = |id: StorageId| storages[id.0].arrays() < storages[id.0].components;
    body.effects.len() >= MANY_COMPONENTS
        && suits_nest
        && (is_view || !body.storages().any(is_interleaved))
        && !body.reduces()
        && body.odd_phase.is_empty()
        && body.walls.links.is_empty()
}

/// One value of a view, the stores to one component, or all index checks.
struct Iteration {
    effects: Vec<Effect>,
    /// Among a view's values.
    position: usize,
    /// What fills the holes of its template.
    numbers: Vec<u64>,
}

/// The iterations of each loop, unless they depend on each other, or share much work, or are too unlike.
fn alike_iterations(source: Original) -> Option<Vec<Vec<Iteration>>> {
    let body = source.body;
    // The checks come first, as they read the values from before all stores.
    let (mut parts, mut outputs) = (BTreeMap::<Option<usize>, Vec<Effect>>::new(), 0..);
    for &effect in &body.effects {
        let part = match effect {
            Effect::Store { component, .. } => Some(component),
            Effect::Output(_) => outputs.next(),
            _ => None,
        };
        parts.entry(part).or_default().push(effect);
    }
    let mut allowed = 2 * work(&body.graph) + SPARE_WORK * parts.len();
    let mut loops = IndexMap::<_, Vec<Iteration>>::new();
    for (part, effects) in parts {
        let Template { body: shape, holes, .. } = Template::of(source, &effects, None);
        let is_of_other_iteration = |hole: &Hole| {
            let Filling::Component { field, .. } = hole.filling else { return false };
            matches!(body.parameters[field], Parameter::Field { written: true, .. })
                && part.is_some_and(|own| own as u64 != hole.number)
        };
        allowed = allowed.checked_sub(work(&shape.graph))?;
        let numbers = holes.iter().map(|hole| hole.number).collect();
        let fillings = holes.iter().map(|hole| hole.filling).collect_vec();
        loops.entry((shape, fillings)).or_default().push(Iteration {
            effects,
            position: part.unwrap_or(0),
            numbers,
        });
        if loops.len() > MOST_LOOPS || holes.iter().any(is_of_other_iteration) {
            return None;
        }
    }
    Some(loops.into_values().collect())
}

/// Roughly, in additions.
fn work(graph: &Graph<Source>) -> usize {
    let cost = |(_, node): (NodeId, &Node<Source>)| match node.op {
        Op::Constant(_) | Op::Input(_) | Op::Shift(..) => 0,
        Op::Unary(Unary::Call(_), _) | Op::Binary(Binary::Call(_), ..) | Op::Random(_) => 20,
        _ => 1,
    };
    graph.nodes().map(cost).sum()
}

#[derive(Clone, Copy)]
struct Original<'a> {
    body: &'a Body,
    /// Whether iterations may differ in their run scalars.
    picks_scalars: bool,
}

/// Some effects of a body, with a further parameter, or hole, for all in which iterations may differ.
struct Template<'a> {
    source: Original<'a>,
    body: Body,
    holes: Vec<Hole>,
    /// By hole. A constant that does not vary stays in the code.
    varying: Option<&'a [bool]>,
    copies: FxHashMap<NodeId, NodeId>,
    /// The parameter for each field and component.
    components: FxHashMap<(usize, usize), usize>,
}

struct Hole {
    filling: Filling,
    number: u64,
}

/// What a hole's number is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Filling {
    Component {
        field: usize,
        storage: StorageId,
    },
    /// The bits of one use of a constant.
    Constant,
    /// The position of a run scalar among the parameters.
    Scalar,
}

impl<'a> Template<'a> {
    fn of(source: Original<'a>, effects: &[Effect], varying: Option<&'a [bool]>) -> Self {
        let body = Body {
            graph: Graph::default(),
            parameters: source.body.parameters.clone(),
            effects: Vec::new(),
            domain: source.body.domain.clone(),
            ..Body::default()
        };
        let (copies, components) = Default::default();
        let mut this = Self { source, body, holes: Vec::new(), varying, copies, components };
        for &effect in effects {
            let effect = match effect {
                Effect::Store { field, component, value } => {
                    let field = this.component(field, component);
                    Effect::Store { field, component: 0, value: this.copy(value) }
                }
                Effect::Check { failed, code } => {
                    Effect::Check { failed: this.copy(failed), code: this.copy(code) }
                }
                Effect::Reduce(reducer, term) => Effect::Reduce(reducer, this.copy(term)),
                Effect::Output(value) => Effect::Output(this.copy(value)),
            };
            this.body.effects.push(effect);
        }
        this
    }

    fn copy(&mut self, id: NodeId) -> NodeId {
        let node = self.source.body.graph[id];
        if let Op::Constant(value) = node.op {
            let varies = self.varying.is_none_or(|varying| varying[self.holes.len()]);
            let hole = self.add(
                Hole { filling: Filling::Constant, number: value.bits },
                Parameter::Scalar(node.ty),
            );
            let op = if varies { Op::Input(Source::Parameter(hole)) } else { node.op };
            return self.body.graph.exact(op, node.ty);
        }
        if let Some(&copy) = self.copies.get(&id) {
            return copy;
        }
        let op = node.op.map(|operand| self.copy(operand), |source| source);
        let op = op.map(
            |operand| operand,
            |source| match source {
                Source::Cell { field, component } => {
                    Source::Cell { field: self.component(field, component), component: 0 }
                }
                Source::Parameter(position) => match self.source.body.parameters[position] {
                    scalar @ Parameter::Scalar(_) if self.source.picks_scalars => {
                        let hole = Hole { filling: Filling::Scalar, number: position as u64 };
                        Source::Parameter(self.add(hole, scalar))
                    }
                    _ => source,
                },
            },
        );
        let copy = self.body.graph.exact(op, node.ty);
        self.copies.insert(id, copy);
        copy
    }

    fn component(&mut self, field: usize, component: usize) -> usize {
        if let Some(&known) = self.components.get(&(field, component)) {
            return known;
        }
        let whole @ Parameter::Field { storage, .. } = self.source.body.parameters[field] else {
            unreachable!("a cell belongs to a field");
        };
        let filling = Filling::Component { field, storage };
        let parameter = self.add(Hole { filling, number: component as u64 }, whole);
        self.components.insert((field, component), parameter);
        parameter
    }

    fn add(&mut self, hole: Hole, parameter: Parameter) -> usize {
        self.holes.push(hole);
        self.body.parameters.push(parameter);
        self.body.parameters.len() - 1
    }
}
