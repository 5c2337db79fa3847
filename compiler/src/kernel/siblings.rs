//! Finds values that have most of their work in common once they are computed about the same cell.
//!
//! WENO's two states on a face come from neighbouring cells, and share nothing. But a cell's states on its
//! two faces share their smoothness indicators. So `flux(left, right)` becomes `flux(left, lower[x+1])`,
//! where `left` and `lower` are siblings. No bit changes.

use std::array::from_fn;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{Binary, Unary};

use super::{Body, Source};
use crate::ir::{Graph, Instance, Node, NodeId, Offset, Op, add_offsets};

/// In nodes. Smaller bodies are not done in stages, and larger ones would take long to search.
const SIZES: std::ops::Range<usize> = 100..20_000;
/// In additions: what it costs to pass a value through memory.
const STORED_WORK: usize = 6;
const MOST_SHAPES: usize = 24;

/// The least and the greatest offset at which a value looks at cells.
type Span = [Offset; 2];

pub fn with_siblings(body: Body) -> Body {
    let graph = &body.graph;
    if !SIZES.contains(&graph.nodes().len())
        || body.domain.sweep.is_some()
        || graph.nodes().any(|it| matches!(it.1.op, Op::Load(..) | Op::Cons(..)))
    {
        return body;
    }
    let spans = spans(graph);
    let rewritten = |groups: &[&Vec<NodeId>]| Rewriter::new(graph, &spans).rewrite(&body, groups);
    let (plain, frontiers) = (rewritten(&[]).graph.work(), frontiers(&body, &spans));
    let gains = frontiers.iter().filter_map(|(shape, nodes)| {
        let Body { graph, siblings, .. } = rewritten(&[nodes]);
        Some((plain.checked_sub(graph.work() + STORED_WORK * siblings[0].len())?, shape, nodes))
    });
    let mut chosen: Vec<(usize, &Offset, &Vec<NodeId>)> = Vec::new();
    for group in gains.sorted().rev() {
        // One group's values may go into another's only if their spans fit into its.
        let holds = |a: &Offset, b: &Offset| a.iter().zip(b).all(|(a, b)| a >= b);
        if chosen.iter().all(|it| !holds(it.1, group.1) && !holds(group.1, it.1)) {
            chosen.push(group);
        }
    }
    let pays = 20 * chosen.iter().map(|it| it.0).sum::<usize>() >= plain && !chosen.is_empty();
    if pays { rewritten(&chosen.iter().map(|it| it.2).collect_vec()) } else { body }
}

/// By node. A value that is the same for all cells has none.
fn spans(graph: &Graph<Source>) -> Vec<Option<Span>> {
    let mut spans: Vec<Option<Span>> = Vec::new();
    for (_, node) in graph.nodes() {
        let parts = node.op.operands().filter_map(|it| spans[it.index()]);
        let hull = parts.chain(is_leaf(node.op).then_some([[0; _]; 2])).reduce(|a, b| {
            [from_fn(|axis| a[0][axis].min(b[0][axis])), from_fn(|axis| a[1][axis].max(b[1][axis]))]
        });
        let by = if let Op::Shift(_, by) = node.op { by } else { [0; _] };
        spans.push(hull.map(|span| span.map(|end| add_offsets(end, by))));
    }
    spans
}

/// Whether it depends on its cell by itself.
fn is_leaf(op: Op<Source>) -> bool {
    matches!(op, Op::Input(Source::Cell { .. }) | Op::Coordinate(_) | Op::Local(_) | Op::Random(_))
}

fn shape([lo, hi]: Span) -> Offset {
    from_fn(|axis| hi[axis].saturating_sub(lo[axis]))
}

fn centre(span: Span) -> Offset {
    add_offsets(span[0], shape(span).map(|size| size / 2))
}

/// For each shape of span, the values that go into wider ones or into effects, if they lie about different cells.
fn frontiers(body: &Body, spans: &[Option<Span>]) -> Vec<(Offset, Vec<NodeId>)> {
    let (graph, roots) = (&body.graph, body.roots(&[[0; _]]).into_iter().map(|root| root.0));
    let shape_of = |id: NodeId| spans[id.index()].map(shape);
    let uses = graph.nodes().flat_map(|(user, node)| {
        node.op.operands().map(move |it| (user, graph.resolve(it, [0; _]).0))
    });
    let uses =
        uses.filter(|&(user, used)| shape_of(user) != shape_of(used)).map(|it| it.1).chain(roots);
    let groups = uses.filter_map(|used| Some((shape_of(used)?, used))).unique().into_group_map();
    let groups = groups.into_iter().filter(|(_, nodes)| {
        !nodes.iter().map(|it| spans[it.index()]).all_equal()
            && nodes.iter().all(|&it| graph[it].ty.is_real() && !is_leaf(graph[it].op))
    });
    let groups = groups.sorted().rev().take(MOST_SHAPES);
    groups.map(|(shape, nodes)| (shape, without_derived(graph, nodes))).collect()
}

/// A value that follows from the others, as the speed of sound does from a state, is left to its user.
fn without_derived(graph: &Graph<Source>, nodes: Vec<NodeId>) -> Vec<NodeId> {
    let members: FxHashSet<_> = nodes.iter().copied().collect();
    let mut needs_more = Vec::<bool>::new();
    for (_, node) in graph.nodes() {
        let inherits =
            node.op.operands().any(|it| needs_more[it.index()] && !members.contains(&it));
        needs_more.push(inherits || is_leaf(node.op) || matches!(node.op, Op::Shift(..)));
    }
    nodes.into_iter().filter(|it| needs_more[it.index()]).collect()
}

struct Rewriter<'a> {
    source: &'a Graph<Source>,
    spans: &'a [Option<Span>],
    is_shifted: FxHashSet<NodeId>,
    graph: Graph<Source>,
    copies: FxHashMap<NodeId, NodeId>,
    moved: FxHashMap<Instance, NodeId>,
}

impl<'a> Rewriter<'a> {
    fn new(source: &'a Graph<Source>, spans: &'a [Option<Span>]) -> Self {
        let (graph, copies, moved) = Default::default();
        Self { source, spans, is_shifted: source.shifted(), graph, copies, moved }
    }

    /// Siblings come first in the new graph, and so before all that uses them.
    fn rewrite(mut self, body: &Body, groups: &[&Vec<NodeId>]) -> Body {
        let centred = groups.iter().map(|group| {
            let centred = group.iter().filter_map(|&id| {
                let span = self.spans[id.index()]?;
                Some((
                    id,
                    self.moved(id, centre(span).map(i32::saturating_neg), shape(span)),
                    centre(span),
                ))
            });
            centred.collect_vec()
        });
        let centred = centred.collect_vec();
        for &(id, value, centre) in centred.iter().flatten() {
            self.copies.insert(id, self.graph.shift(value, centre));
        }
        let effects = body.effects.iter().map(|effect| effect.map(|id| self.copy(id))).collect();
        let siblings =
            centred.iter().map(|group| group.iter().map(|it| it.1).sorted().dedup().collect());
        Body { siblings: siblings.collect(), graph: self.graph, effects, ..body.clone() }
    }

    fn copy(&mut self, id: NodeId) -> NodeId {
        if let Some(&known) = self.copies.get(&id) {
            return known;
        }
        let node = self.source[id];
        let op = node.op.map(|operand| self.copy(operand), |input| input);
        let copy = self.graph.add(Node { op, ..node });
        self.copies.insert(id, copy);
        copy
    }

    /// The value at an offset, with the shifts at its leaves. Narrower values that are shifted anyway count as such.
    fn moved(&mut self, id: NodeId, by: Offset, of_group: Offset) -> NodeId {
        let (id, by) = self.source.resolve(id, by);
        let (node, Some(span)) = (self.source[id], self.spans[id.index()]) else {
            return self.copy(id);
        };
        if is_leaf(node.op) || self.is_shifted.contains(&id) && shape(span) != of_group {
            let copy = self.copy(id);
            return self.graph.shift(copy, by);
        }
        if let Some(&known) = self.moved.get(&(id, by)) {
            return known;
        }
        let op = match node.op {
            Op::Binary(Binary::Mul, base, same)
                if base == same
                    && let Some(size) = self.unsigned(base, by, of_group) =>
            {
                Op::Binary(Binary::Mul, size, size)
            }
            Op::Unary(Unary::Abs, of) if let Some(size) = self.unsigned(of, by, of_group) => {
                Op::Unary(Unary::Abs, size)
            }
            op => op.map(|operand| self.moved(operand, by, of_group), |input| input),
        };
        let result = self.graph.add(Node { op, ..node });
        self.moved.insert((id, by), result);
        result
    }

    /// Moves a difference whose sign is lost, so that it is the same whichever way round it is written.
    fn unsigned(&mut self, id: NodeId, by: Offset, of_group: Offset) -> Option<NodeId> {
        let Op::Binary(Binary::Sub, a, b) = self.source[id].op else { return None };
        let [a, b] = [a, b].map(|it| self.moved(it, by, of_group));
        Some(self.graph.binary(Binary::Sub, a.min(b), a.max(b)))
    }
}
