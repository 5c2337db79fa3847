//! Gives idle multipliers some of the work of a loop that would wait for the divider or the adders.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use stencilc_plan::{Binary, Type, Unary};

use super::fission::varying;
use crate::ir::{Instance, NodeId, Op};
use crate::kernel::{Body, Fission, HostNest};
use crate::target::Cpu;

/// The width for which the processor has estimates.
const LANES: u32 = 8;
/// The other units take so much of their best time, as long chains fill their queue, and another thread may share them.
const WAITING_PERCENT: usize = 140;

/// How many times faster other dividers are than a slow one. Only quotients by constants are worth taking from them.
const FASTER_DIVIDER: usize = 2;

/// In multiplications: how long a slow divider takes, and what doing without it adds for the other units.
#[derive(Clone, Copy)]
struct Cost {
    divider: usize,
    iterated: usize,
}

const BY_CONSTANT: Cost = Cost { divider: 32, iterated: 2 };
const RECIPROCAL: Cost = Cost { divider: 32, iterated: 10 };
const QUOTIENT: Cost = Cost { divider: 32, iterated: 14 };
const ROOT: Cost = Cost { divider: 56, iterated: 16 };

/// For the loops along `axis` of the stages, and of the effects, which compute the `roots`.
pub fn multiplied(
    body: &Body,
    host: &Cpu,
    nest: &HostNest,
    roots: &[Instance],
    (axis, lanes): (usize, u32),
) -> Vec<NodeId> {
    let converts = host.converts_on_adders && lanes > 1;
    let matters = |id| cost_of(body, id).is_some() || converts && is_conversion(body, id);
    if !body.graph.nodes().any(|(id, _)| matters(id)) {
        return Vec::new();
    }
    let is_slow = host.slow_divider && lanes == LANES;
    let (varies, mut staged, mut chosen) = (varying(body, axis), FxHashSet::default(), Vec::new());
    let of_stages = nest
        .stages
        .iter()
        .map(|it| (&it.fission, it.nodes.iter().map(|&id| (id, [0; _])).collect()));
    for (Fission(earlier), last) in of_stages.chain([(&nest.fission, roots.to_vec())]) {
        let mut buffered = FxHashSet::default();
        for results in earlier.iter().chain([&last]) {
            let work = body
                .graph
                .instances_until(results, |it| staged.contains(&it.0) || buffered.contains(&it));
            let work = work.iter().map(|it| it.0).filter(|id| varies[id.index()]).collect_vec();
            chosen.extend(from_divider(body, is_slow, &work));
            if converts {
                chosen.extend(from_adders(body, &work));
            }
            buffered.extend(results.iter().copied());
        }
        staged.extend(last.iter().map(|it| it.0));
    }
    chosen.into_iter().sorted().dedup().collect()
}

/// `None` unless the node could do without the divider.
fn cost_of(Body { graph, .. }: &Body, id: NodeId) -> Option<Cost> {
    match graph[id].op {
        _ if graph[id].ty != Type::F64 => None,
        _ if graph.exact_reciprocal(id).is_some() => Some(BY_CONSTANT),
        Op::Binary(Binary::Div, a, _) => {
            Some(graph.as_constant(a).map_or(QUOTIENT, |_| RECIPROCAL))
        }
        Op::Unary(Unary::Sqrt, _) => Some(ROOT),
        _ => None,
    }
}

/// A node is listed as often as the loop computes it.
fn from_divider(body: &Body, is_slow: bool, nodes: &[NodeId]) -> Vec<NodeId> {
    let graph = &body.graph;
    let speed = if is_slow { 1 } else { FASTER_DIVIDER };
    let cost = |id| cost_of(body, id).map(|it| Cost { divider: it.divider / speed, ..it });
    let mut divider: usize = nodes.iter().filter_map(|&id| cost(id)).map(|it| it.divider).sum();
    let mut others: usize =
        nodes.iter().map(|&id| cost(id).map_or(graph[id].op.work(), |_| 3)).sum();
    let candidates = nodes
        .iter()
        .sorted()
        .filter(|&&id| is_slow || graph.exact_reciprocal(id).is_some())
        .dedup_with_count()
        .filter_map(|(count, &id)| Some((id, count, cost(id)?)));
    let cheapest_first = candidates.sorted_by_key(|(.., cost)| 100 * cost.iterated / cost.divider);
    let pays = |&(_, count, cost): &(NodeId, usize, Cost)| {
        let pays = (others + count * cost.iterated) * WAITING_PERCENT / 100 < divider;
        if pays {
            (others, divider) = (others + count * cost.iterated, divider - count * cost.divider);
        }
        pays
    };
    cheapest_first.filter(pays).map(|it| it.0).collect()
}

fn is_conversion(Body { graph, .. }: &Body, id: NodeId) -> bool {
    matches!(graph[id].op, Op::Cast(of) if [graph[id].ty, graph[of].ty].contains(&Type::F16))
}

/// The sums that even out a loop whose conversions crowd the adders. The first are taken, as the later
/// ones lie on its longest chain, and a multiplier takes longer.
fn from_adders(body: &Body, nodes: &[NodeId]) -> Vec<NodeId> {
    let conversions = nodes.iter().filter(|&&id| is_conversion(body, id)).count();
    let reals =
        || nodes.iter().copied().filter(|&id| matches!(body.graph[id].ty, Type::F32 | Type::F64));
    let is_sum =
        |&id: &NodeId| matches!(body.graph[id].op, Op::Binary(Binary::Add | Binary::Sub, ..));
    let is_product =
        |&id: &NodeId| matches!(body.graph[id].op, Op::Binary(Binary::Mul, ..) | Op::Fma(..));
    let [sums, products] = [reals().filter(is_sum).count(), reals().filter(is_product).count()];
    let surplus = (conversions + sums).saturating_sub(products);
    reals().filter(is_sum).sorted().take((surplus / 2).min(conversions * 2)).collect()
}
