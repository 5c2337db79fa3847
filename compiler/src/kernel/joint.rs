//! Makes one body of several. It takes the parameters of all, so their arguments are simply put in a row.

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::Operand;

use super::components::first_component;
use super::{Body, Effect, Parameter, Source};
use crate::ir::{Graph, Node, NodeId, Op};

pub struct Member<'a> {
    pub body: &'a Body,
    /// Equal ones are the same allocation, in all members.
    pub operands: Vec<Operand>,
    /// See `Launch::first_components`.
    pub first_components: &'a [(usize, usize)],
}

impl Member<'_> {
    /// Each operand, with the component from which the body counts.
    fn origins(&self) -> impl Iterator<Item = (Operand, usize)> {
        (0..).zip(&self.operands).map(|(at, &it)| (it, first_component(self.first_components, at)))
    }
}

/// The latest value of a parameter's component.
type Assigned = IndexMap<(usize, usize), NodeId>;

/// For two bodies that work on different cells.
pub fn side_by_side(first: &Body, second: &Body) -> Body {
    let (mut body, skipped) = (first.clone(), first.parameters.len());
    let effects = copy(&mut body.graph, second, |position| skipped + position, &Assigned::new());
    body.effects.extend(effects);
    body.parameters.extend(&second.parameters);
    body
}

/// The steps in their order and then the reduction, for one cell. The reduction's parameters come first.
/// `None` if any of them reads other cells of a field that one assigns, or if two count a field's components differently.
pub fn fused(steps: &[Member], reduction: &Member) -> Option<Body> {
    let origins = steps.iter().chain([reduction]).flat_map(Member::origins).unique();
    if !origins.map(|(operand, _)| operand).all_unique() {
        return None;
    }
    let (mut parameters, mut first_use) = (Vec::new(), FxHashMap::default());
    let mut positions_of = |Member { body, operands, .. }: &Member| -> Vec<usize> {
        let add = |(number, &operand): (usize, &Operand)| {
            // An operand beyond the body's is an address that only another kernel of the launch uses.
            let (own, parameter) =
                (parameters.len(), *body.parameters.get(number).unwrap_or(&Parameter::Array));
            parameters.push(parameter);
            let Parameter::Field { storage, written, .. } = parameter else { return own };
            let first = *first_use.entry(operand).or_insert(own);
            let written =
                written || matches!(parameters[first], Parameter::Field { written: true, .. });
            parameters[own] = Parameter::Array;
            parameters[first] = Parameter::Field { storage, read: false, written };
            first
        };
        operands.iter().enumerate().map(add).collect()
    };
    let last = (reduction.body, positions_of(reduction));
    let members: Vec<_> =
        steps.iter().map(|it| (it.body, positions_of(it))).chain([last]).collect();
    let is_written =
        |field: usize| matches!(parameters[field], Parameter::Field { written: true, .. });
    let stays_in_its_cell = |(body, positions): &(&Body, Vec<usize>)| {
        body.instances(&[[0; _]]).into_iter().all(|(id, at)| match body.graph[id].op {
            Op::Input(Source::Cell { field, .. }) => at == [0; _] || !is_written(positions[field]),
            op => !matches!(op, Op::Load(..)),
        })
    };
    if !members.iter().all(stays_in_its_cell) {
        return None;
    }

    let mut body = Body { parameters, domain: reduction.body.domain.clone(), ..Body::default() };
    let mut assigned = Assigned::new();
    for (member, positions) in &members {
        for effect in copy(&mut body.graph, member, |position| positions[position], &assigned) {
            match effect {
                Effect::Store { field, component, value } => {
                    _ = assigned.insert((field, component), value)
                }
                other => body.effects.push(other),
            }
        }
    }
    let store = |((field, component), value)| Effect::Store { field, component, value };
    body.effects.extend(assigned.into_iter().map(store));
    for (id, _) in body.instances(&[[0; _]]) {
        if let Op::Input(Source::Cell { field, .. }) = body.graph[id].op
            && let Parameter::Field { read, .. } = &mut body.parameters[field]
        {
            *read = true;
        }
    }
    Some(body)
}

/// Adds a body's nodes to a graph, and gives its effects there.
fn copy(
    graph: &mut Graph<Source>,
    body: &Body,
    position: impl Fn(usize) -> usize,
    assigned: &Assigned,
) -> Vec<Effect> {
    let mut copies = Vec::<NodeId>::new();
    for (_, &node) in body.graph.nodes() {
        let moved = |source| match source {
            Source::Parameter(own) => Source::Parameter(position(own)),
            Source::Cell { field, component } => Source::Cell { field: position(field), component },
        };
        copies.push(match node.op.map(|id| copies[id.index()], moved) {
            Op::Input(Source::Cell { field, component })
                if let Some(&value) = assigned.get(&(field, component)) =>
            {
                graph.cast(value, node.ty)
            }
            op => graph.add(Node { op, ..node }),
        });
    }
    let moved = |effect: &Effect| match effect.map(|id| copies[id.index()]) {
        Effect::Store { field, component, value } => {
            Effect::Store { field: position(field), component, value }
        }
        other => other,
    };
    body.effects.iter().map(moved).collect()
}
