//! An adjoint, as a sum of constants times nodes. The constants stay outside for as long as they can, so
//! that the cells which a linear stencil reads all get multiples of the same node.

use indexmap::IndexMap;
use stencilc_plan::{Binary, Scalar, Type, Unary};

use crate::ir::{Graph, Input, NodeId, Op};

#[derive(Clone, Default)]
pub struct Linear(pub IndexMap<NodeId, f64>);

impl Linear {
    pub fn of(node: NodeId) -> Self {
        Self([(node, 1.0)].into())
    }

    pub fn add(&mut self, other: &Self, factor: f64) {
        other
            .0
            .iter()
            .for_each(|(&node, weight)| *self.0.entry(node).or_default() += weight * factor);
    }

    pub fn scaled(&self, factor: f64) -> Self {
        Self(self.0.iter().map(|(&node, weight)| (node, weight * factor)).collect())
    }

    pub fn map(&self, mut change: impl FnMut(NodeId) -> NodeId) -> Self {
        let mut changed = Self::default();
        self.0.iter().for_each(|(&node, &weight)| changed.add(&Self::of(change(node)), weight));
        changed
    }

    /// As one constant and one node.
    pub fn single(&self, graph: &mut Graph<Input>) -> (f64, NodeId) {
        match self.0.first() {
            Some((&node, &weight)) if self.0.len() == 1 => (weight, node),
            _ => (1.0, self.value(graph)),
        }
    }

    /// It must have a term. Those whose constants have one size share a multiplication.
    pub fn value(&self, graph: &mut Graph<Input>) -> NodeId {
        let mut groups = IndexMap::<u64, (f64, NodeId)>::new();
        for (&node, &weight) in &self.0 {
            let sum =
                groups.get(&weight.abs().to_bits()).map_or((weight, node), |&(first, sum)| {
                    (
                        first,
                        graph.binary(
                            if first == weight { Binary::Add } else { Binary::Sub },
                            sum,
                            node,
                        ),
                    )
                });
            groups.insert(weight.abs().to_bits(), sum);
        }
        groups.sort_by_cached_key(|_, it| it.0 != 1.0);
        let sums = groups.values().fold(None, |so_far, &(weight, node)| {
            let ty = graph[node].ty;
            let factor = real(graph, ty, weight);
            Some(match (so_far, weight) {
                (None, 1.0) => node,
                (None, -1.0) => graph.exact(Op::Unary(Unary::Neg, node), ty),
                (None, _) => graph.binary(Binary::Mul, factor, node),
                (Some(sum), -1.0) => graph.binary(Binary::Sub, sum, node),
                (Some(sum), _) => graph.exact(Op::Fma(factor, node, sum), ty),
            })
        });
        sums.unwrap_or_else(|| graph.constant(0.0))
    }
}

pub fn real(graph: &mut Graph<Input>, ty: Type, value: f64) -> NodeId {
    graph.constant(Scalar::from(value).cast(ty))
}

/// `value` where the condition is as wanted, and else 0.
pub fn masked(
    graph: &mut Graph<Input>,
    (condition, wanted): (NodeId, bool),
    value: NodeId,
) -> NodeId {
    let zero = real(graph, graph[value].ty, 0.0);
    if wanted { graph.select(condition, value, zero) } else { graph.select(condition, zero, value) }
}

/// An adjoint times or over a factor. It stays 0 even if that is not finite.
pub fn guarded(graph: &mut Graph<Input>, op: Binary, adjoint: NodeId, factor: NodeId) -> NodeId {
    let (zero, product) = (real(graph, graph[adjoint].ty, 0.0), graph.binary(op, adjoint, factor));
    let is_zero = graph.binary(Binary::Equal, adjoint, zero);
    masked(graph, (is_zero, false), product)
}
