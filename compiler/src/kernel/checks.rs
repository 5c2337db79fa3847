//! Makes a kernel report each bad index and place, unless a scalar condition keeps it from being evaluated.

use rustc_hash::FxHashMap;
use stencilc_plan::{Binary, CellCheck, Fault, Type, Unary};

use super::{Effect, Source};
use crate::ir::{Graph, Instance, NodeId, Op};

/// `values` come with the condition under which each is evaluated.
pub fn cell_checks(
    graph: &mut Graph<Source>,
    values: &[(NodeId, NodeId)],
) -> Vec<(CellCheck, Effect)> {
    let can_fail = graph.uses(Op::is_check);
    let mut evaluated = Evaluated::default();
    for &(value, when) in values {
        evaluated.note(graph, graph.resolve(value, [0; _]), when);
    }
    let roots: Vec<_> = values.iter().map(|&(value, _)| graph.resolve(value, [0; _])).collect();
    let mut checks = Vec::new();
    for (id, at) in graph.instances_until(&roots, |(id, _)| !can_fail[id.index()]).into_iter().rev()
    {
        let (op, when) = (graph[id].op, evaluated.0[&(id, at)]);
        let mut conditions = [when; 3];
        match op {
            Op::Select(condition, ..) if matches!(graph[condition].op, Op::Input(_)) => {
                let opposite = graph.exact(Op::Unary(Unary::Not, condition), Type::Bool);
                conditions[1] = graph.binary(Binary::And, when, condition);
                conditions[2] = graph.binary(Binary::And, when, opposite);
            }
            Op::InRange { index, len, span } => {
                let [index, clamped] = [index, id].map(|node| graph.shift(node, at));
                let outside = graph.binary(Binary::NotEqual, index, clamped);
                let failed = graph.binary(Binary::And, when, outside);
                let code = status(graph, checks.len(), index);
                checks.push((
                    CellCheck { span, fault: Fault::Index(len) },
                    Effect::Check { failed, code },
                ));
            }
            Op::Guard { holds, shown, check, .. } => {
                let [holds, shown] = [holds, shown].map(|node| graph.shift(node, at));
                let fails = graph.exact(Op::Unary(Unary::Not, holds), Type::Bool);
                let failed = graph.binary(Binary::And, when, fails);
                let code = status(graph, checks.len(), shown);
                checks.push((check, Effect::Check { failed, code }));
            }
            _ => {}
        }
        for (operand, when) in op.operands().zip(conditions) {
            evaluated.note(graph, graph.resolve(operand, at), when);
        }
    }
    checks
}

/// The condition under which each value is evaluated.
#[derive(Default)]
struct Evaluated(FxHashMap<Instance, NodeId>);

impl Evaluated {
    fn note(&mut self, graph: &mut Graph<Source>, value: Instance, when: NodeId) {
        let known = self.0.entry(value).or_insert(when);
        if *known != when {
            *known = graph.binary(Binary::Or, *known, when);
        }
    }
}

/// The inverse of `CellCheck::decode`.
fn status(graph: &mut Graph<Source>, position: usize, index: NodeId) -> NodeId {
    let number = (position as i64 + 1) << CellCheck::INDEX_BITS;
    let encoding = [
        (Binary::Max, -CellCheck::BIAS),
        (Binary::Min, CellCheck::BIAS - 1),
        (Binary::Add, number + CellCheck::BIAS),
    ];
    encoding.into_iter().fold(index, |code, (op, operand)| {
        let operand = graph.constant(operand);
        graph.binary(op, code, operand)
    })
}
