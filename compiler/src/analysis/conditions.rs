//! Finds the values that count only under a condition, as they lie in one branch of an `if`.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{Rule, Scalar};

use crate::ir::{Graph, Input, Instance, Ir, NodeId, Offset, Op};

/// A value with more conditions than this counts as always used.
const MOST_CONDITIONS: usize = 4;
/// How many operations may lie between a mask and its condition.
const DEEPEST: usize = 4;

/// A truth value, and what it must be.
pub type Condition = (Instance, bool);

/// The instances that count only if one of some conditions holds. Of nested conditions, the
/// innermost is taken.
pub fn conditions(graph: &Graph<Input>, roots: &[NodeId]) -> FxHashMap<Instance, Vec<Condition>> {
    let instances = graph.instances(roots);
    if !instances.iter().any(|&(id, _)| matches!(graph[id].op, Op::Select(..))) {
        return FxHashMap::default();
    }
    // `None` stands for always.
    let mut found: FxHashMap<Instance, Option<Vec<Condition>>> =
        roots.iter().map(|&root| (graph.resolve(root, [0; _]), None)).collect();
    for instance @ (id, at) in instances.into_iter().rev() {
        let op = graph[id].op;
        // A check must not fail on a value that nobody has provided.
        let own = found[&instance].clone().filter(|_| !op.is_check());
        for (position, operand) in op.operands().enumerate() {
            let uses = match op {
                Op::Select(condition, ..) if position > 0 => {
                    Some(vec![(graph.resolve(condition, at), position == 1)])
                }
                _ => own.clone(),
            };
            let known = found.entry(graph.resolve(operand, at)).or_insert(Some(Vec::new()));
            let all =
                known.take().zip(uses).map(|(a, b)| a.into_iter().chain(b).unique().collect_vec());
            *known = all.filter(|all| all.len() <= MOST_CONDITIONS);
        }
    }
    found.into_iter().filter_map(|(instance, conditions)| Some((instance, conditions?))).collect()
}

/// Whether a condition fails wherever a read at this offset lies beyond the walls of just these axes.
/// So it is with `upstream(solid) == 0`, if `solid` is 1 beyond the walls.
pub fn fails_beyond_walls(
    ir: &Ir,
    (condition, holds): Condition,
    offset: Offset,
    axes: &[usize],
) -> bool {
    beyond_walls(ir, condition, offset, axes, DEEPEST).is_some_and(|value| value.is_true() != holds)
}

fn beyond_walls(
    ir: &Ir,
    (id, at): Instance,
    offset: Offset,
    axes: &[usize],
    depth: usize,
) -> Option<Scalar> {
    let of = |operand| {
        beyond_walls(ir, ir.graph.resolve(operand, at), offset, axes, depth.checked_sub(1)?)
    };
    match ir.graph[id].op {
        Op::Constant(value) => Some(value),
        Op::Cast(a) => Some(of(a)?.cast(ir.graph[id].ty)),
        Op::Unary(op, a) => Some(op.apply(of(a)?)),
        Op::Binary(op, a, b) => Some(op.apply(of(a)?, of(b)?)),
        Op::Input(Input::Read(field, component)) if at == offset => {
            let mask = &ir.program.fields[field.0];
            let wall = |&axis: &usize| {
                let side = usize::from(at[axis] > 0);
                let is_constant = mask.space.has(axis)
                    && mask.rules(component)[axis][side] == Some(Rule::Constant);
                let value = ir.boundaries[field.0].get(axis)?[side]
                    .get(component)
                    .filter(|_| is_constant)?;
                if let Op::Constant(value) = ir.graph[*value].op { Some(value) } else { None }
            };
            axes.iter().map(wall).all_equal_value().ok()?.filter(|_| mask.manual_halo.is_none())
        }
        _ => None,
    }
}
