//! Takes what happens at walls out of a body that streams in place; see `stencilc_plan::Keeping`.
//!
//! A cell has the places that it reads and writes to itself. So a value that bounces back can be put
//! where the streamed one would be, and the rest of the body needs no condition.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{Type, Unary};

use super::{Body, Effect, Parameter, Source};
use crate::ir::{Graph, Instance, Node, NodeId, Offset, Op};

/// Each is a piece of code.
const MOST_LINKS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Walls {
    /// Later ones overwrite what earlier ones have stored.
    pub links: Vec<WallLink>,
    /// The parameters in which kept values wait, each with the one that they are copied from.
    pub asides: Vec<[usize; 2]>,
}

/// Where the condition holds, the value takes the place of one that the cell reads, or of a result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WallLink {
    /// No call changes it.
    pub condition: NodeId,
    pub value: NodeId,
    /// A parameter and a component.
    pub target: (usize, usize),
    pub at: Offset,
    pub is_result: bool,
    /// The cell's own values that it reads, each as a parameter of `asides` and a component.
    pub kept: Vec<(usize, usize)>,
}

impl Walls {
    pub fn source_of(&self, aside: usize) -> usize {
        self.asides.iter().find(|it| it[0] == aside).map_or(aside, |it| it[1])
    }
}

/// The parameters of a field that streams.
#[derive(Clone, Copy)]
pub struct Streamed {
    pub current: usize,
    pub next: usize,
}

/// A select on a steady condition, one of whose operands comes from the cell itself.
struct Choice {
    select: NodeId,
    condition: NodeId,
    /// Whether `own` is taken where the condition holds.
    holds: bool,
    own: NodeId,
    other: NodeId,
}

struct Finder<'a> {
    body: &'a Body,
    streamed: &'a [Streamed],
    users: FxHashMap<Instance, Vec<Option<Instance>>>,
    /// By node, whether a call may change it.
    changes: Vec<bool>,
    /// The nodes that are used at other cells.
    moved: FxHashSet<NodeId>,
    /// The components that are read at other cells.
    shifted: FxHashSet<(usize, usize)>,
}

/// Cells for which `is_left_out` holds keep their values. `None` if there are too many links.
pub fn set_walls_apart(
    body: &Body,
    streamed: &[Streamed],
    is_left_out: Option<NodeId>,
) -> Option<Body> {
    let (finder, mut body) = (Finder::new(body, streamed), body.clone());
    let (mut links, mut bypassed) = (Vec::new(), FxHashMap::default());
    let mut note = |graph: &mut Graph<Source>, choices: Vec<Choice>, target, at, is_result| {
        for Choice { select, mut condition, holds, own, other } in choices {
            if !holds {
                condition = graph.exact(Op::Unary(Unary::Not, condition), Type::Bool);
            }
            bypassed.insert(select, other);
            links.push(WallLink { condition, value: own, target, at, is_result, kept: Vec::new() });
        }
    };
    for (read @ (_, at), target) in finder.reads(&finder.body.roots(&[[0; _]])) {
        if at != [0; _] {
            note(&mut body.graph, finder.arrivals(read), target, at, false);
        }
    }
    let stores = finder.body.effects.iter().filter_map(|effect| match *effect {
        Effect::Store { field, component, value } => {
            Some((streamed.iter().find(|it| it.next == field)?, component, value))
        }
        _ => None,
    });
    let stores = stores.collect_vec();
    for &(field, component, value) in &stores {
        note(&mut body.graph, finder.departures(value), (field.next, component), [0; _], true);
    }
    for (condition, &(field, component, value)) in
        is_left_out.into_iter().cartesian_product(&stores)
    {
        let own = Op::Input(Source::Cell { field: field.current, component });
        let (value, target) =
            (body.graph.exact(own, body.graph[value].ty), (field.next, component));
        links.push(WallLink {
            condition,
            value,
            target,
            at: [0; _],
            is_result: true,
            kept: Vec::new(),
        });
    }
    for link in &mut links {
        link.kept = finder.own_reads(&body.graph, link.value).into_iter().flatten().collect();
    }
    let is_kept =
        |field: &&Streamed| links.iter().flat_map(|it| &it.kept).any(|it| it.0 == field.current);
    let kept = streamed.iter().filter(is_kept).collect_vec();
    let first = body.parameters.len();
    let aside = |field: usize| Some(first + kept.iter().position(|it| it.current == field)?);
    for field in &kept {
        let storage = body.storage_of(field.current);
        body.walls.asides.push([body.parameters.len(), field.next]);
        body.parameters.push(Parameter::Field { storage, read: true, written: true });
    }
    let rest = rewritten(&mut body.graph, |id, op, copies| match bypassed.get(&id) {
        Some(other) => Err(copies[other.index()]),
        None => Ok(op),
    });
    body.effects.iter_mut().for_each(|effect| *effect = effect.map(|id| rest[id.index()]));
    let from_asides = rewritten(&mut body.graph, |_, op, _| match op {
        Op::Input(Source::Cell { field, component }) => {
            Ok(Op::Input(Source::Cell { field: aside(field).unwrap_or(field), component }))
        }
        _ => Ok(op),
    });
    for link in &mut links {
        link.value = from_asides[link.value.index()];
        link.kept.iter_mut().for_each(|it| it.0 = aside(it.0).unwrap_or(it.0));
        // A half-precision value was widened for its select.
        if let Op::Cast(narrow) = body.graph[link.value].op
            && !body.graph[link.value].ty.is_half()
            && finder.is_half(link.target)
        {
            link.value = narrow;
        }
    }
    body.walls.links = links;
    (body.walls.links.len() <= MOST_LINKS).then_some(body)
}

/// For each node its copy: another operation, or one of the earlier copies.
fn rewritten(
    graph: &mut Graph<Source>,
    replace: impl Fn(NodeId, Op<Source>, &[NodeId]) -> Result<Op<Source>, NodeId>,
) -> Vec<NodeId> {
    let mut copies = Vec::<NodeId>::new();
    for (id, node) in graph.nodes().map(|(id, &node)| (id, node)).collect_vec() {
        let op = replace(id, node.op.map(|it| copies[it.index()], |input| input), &copies);
        copies.push(op.map_or_else(|copy| copy, |op| graph.add(Node { op, ..node })));
    }
    copies
}

impl<'a> Finder<'a> {
    fn new(body: &'a Body, streamed: &'a [Streamed]) -> Self {
        let (graph, instances) = (&body.graph, body.instances(&[[0; _]]));
        let operands = instances.iter().flat_map(|&user @ (id, at)| {
            graph[id].op.operands().map(move |it| (graph.resolve(it, at), Some(user)))
        });
        let users = operands.chain(body.roots(&[[0; _]]).into_iter().map(|it| (it, None)));
        let changes = graph.uses(|op| match *op {
            Op::Input(Source::Cell { field, .. }) => {
                is_written(body, field) || streamed.iter().any(|it| it.current == field)
            }
            _ => matches!(op, Op::Input(_) | Op::Element(..) | Op::Load(..)),
        });
        let moved = instances.iter().filter(|it| it.1 != [0; _]).map(|it| it.0).collect();
        let (users, shifted) = (users.into_group_map().into_iter().collect(), Default::default());
        let mut finder = Self { body, streamed, users, changes, moved, shifted };
        let reads = finder.reads(&body.roots(&[[0; _]])).into_iter();
        finder.shifted = reads.filter(|it| it.0.1 != [0; _]).map(|it| it.1).collect();
        finder
    }

    fn is_streamed(&self, field: usize) -> bool {
        self.streamed.iter().any(|it| it.current == field)
    }

    fn is_half(&self, (field, component): (usize, usize)) -> bool {
        let read = Op::Input(Source::Cell { field, component });
        self.body.graph.nodes().any(|it| it.1.op == read && it.1.ty.is_half())
    }

    /// Of the fields that stream.
    fn reads(&self, roots: &[Instance]) -> Vec<(Instance, (usize, usize))> {
        let graph = &self.body.graph;
        let read = |instance: Instance| match graph[instance.0].op {
            Op::Input(Source::Cell { field, component }) if self.is_streamed(field) => {
                Some((instance, (field, component)))
            }
            _ => None,
        };
        graph.instances_until(roots, |_| false).into_iter().filter_map(read).collect()
    }

    /// The components that a value reads of the cell itself, unless it reads anything else that changes.
    fn own_reads(&self, graph: &Graph<Source>, value: NodeId) -> Option<Vec<(usize, usize)>> {
        let mut reads = Vec::new();
        for (id, at) in graph.instances(&[value]) {
            let Op::Input(Source::Cell { field, component }) = graph[id].op else { continue };
            match self.is_streamed(field) {
                true if at == [0; _] => reads.push((field, component)),
                false if !is_written(self.body, field) => {}
                _ => return None,
            }
        }
        Some(reads)
    }

    /// `is_other` tells the operand that stays in the body.
    fn choice(&self, select: NodeId, is_other: impl Fn(NodeId) -> bool) -> Option<Choice> {
        let Op::Select(condition, then, otherwise) = self.body.graph[select].op else {
            return None;
        };
        let holds = is_other(otherwise);
        let (own, other) = if holds { (then, otherwise) } else { (otherwise, then) };
        self.own_reads(&self.body.graph, own)?;
        (!self.changes[condition.index()] && !self.moved.contains(&select) && is_other(other))
            .then_some(Choice { select, condition, holds, own, other })
    }

    fn only_user(&self, instance: Instance) -> Option<Instance> {
        *self.users.get(&instance)?.iter().exactly_one().ok()?
    }

    /// The selects that a streamed read goes through, the innermost first.
    fn arrivals(&self, mut value: Instance) -> Vec<Choice> {
        let (graph, mut choices) = (&self.body.graph, Vec::new());
        let ty = graph[value.0].ty;
        let widened = self.only_user(value).filter(|it| matches!(graph[it.0].op, Op::Cast(_)));
        let widened = widened.filter(|_| ty.is_half());
        value = widened.unwrap_or(value);
        while let Some((select, _)) = self.only_user(value)
            && let Some(choice) = self.choice(select, |it| graph.resolve(it, [0; _]) == value)
            && (widened.is_none()
                || matches!(graph[choice.own].op, Op::Cast(it) if graph[it].ty == ty))
        {
            choices.push(choice);
            value = (select, [0; _]);
        }
        self.up_to_last_in_the_way(choices)
    }

    /// The selects that a result comes out of, the innermost first.
    fn departures(&self, mut value: NodeId) -> Vec<Choice> {
        let (mut choices, mut user) = (Vec::new(), None);
        let is_other = |it| self.own_reads(&self.body.graph, it).is_none();
        while self.users.get(&(value, [0; _])).is_some_and(|it| it == &[user])
            && let Some(choice) = self.choice(value, is_other)
        {
            (user, value) = (Some((value, [0; _])), choice.other);
            choices.push(choice);
        }
        self.up_to_last_in_the_way(choices).into_iter().rev().collect()
    }

    /// A select is in the way if it reads a value of the cell whose place belongs to a neighbour.
    fn up_to_last_in_the_way(&self, mut choices: Vec<Choice>) -> Vec<Choice> {
        let is_in_the_way = |choice: &Choice| {
            let mut reads = self.own_reads(&self.body.graph, choice.own).into_iter().flatten();
            reads.any(|it| self.shifted.contains(&it))
        };
        choices.truncate(choices.iter().rposition(is_in_the_way).map_or(0, |last| last + 1));
        choices
    }
}

fn is_written(body: &Body, field: usize) -> bool {
    matches!(body.parameters[field], Parameter::Field { written: true, .. })
}
