//! The derivative of each operation by its operands.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_10};

use stencilc_plan::{Binary, Function, Type, Unary};

use super::linear::{Linear, guarded, masked, real};
use crate::ir::{Graph, Input, Node, NodeId, Op};

/// Constants beyond this, or below its inverse, are multiplied in, as `f32` might not hold their products.
const LARGE: f64 = 1e18;

pub enum Factor {
    Constant(f64),
    Times(NodeId),
    Over(NodeId),
    /// 1 where the condition is this, and else 0.
    Where(NodeId, bool),
    To(Type),
}

/// The positions of the operands by which a node has a derivative. A placement's value is apart.
pub fn passes_through(graph: &Graph<Input>, id: NodeId) -> &'static [usize] {
    match graph[id].op {
        _ if !graph[id].ty.is_real() => &[],
        Op::Unary(Unary::Sign | Unary::Floor | Unary::Ceil | Unary::Round, _)
        | Op::Binary(Binary::FloorDiv, ..) => &[],
        Op::Shift(..) | Op::Unary(..) | Op::Cast(_) | Op::Guard { .. } => &[0],
        Op::Binary(..) => &[0, 1],
        Op::Fma(..) => &[0, 1, 2],
        Op::Select(..) => &[1, 2],
        _ => &[],
    }
}

/// The derivative by the operand at a position, as a product. `values` are the operands', and then the node's own.
pub fn factors(
    graph: &mut Graph<Input>,
    Node { op, ty, .. }: Node<Input>,
    position: usize,
    values: &[NodeId],
) -> Vec<Factor> {
    use Binary::{Add, Mul, Sub};
    use Factor::{Constant, Over, Times, To, Where};
    let (a, b, own) = (values[0], values[1], values[values.len() - 1]);
    let call = |graph: &mut Graph<Input>, function, a| {
        graph.exact(Op::Unary(Unary::Call(function), a), ty)
    };
    // `1 + a*a` or `1 - a*a`.
    let with_square = |graph: &mut Graph<Input>, op, a| {
        let (one, square) = (real(graph, ty, 1.0), graph.binary(Mul, a, a));
        graph.binary(op, one, square)
    };
    match (op, position) {
        (Op::Unary(Unary::Neg, _), _) | (Op::Binary(Sub, ..), 1) => vec![Constant(-1.0)],
        (Op::Unary(Unary::Abs, _), _) => vec![Times(graph.exact(Op::Unary(Unary::Sign, a), ty))],
        (Op::Unary(Unary::Sqrt, _), _) => vec![Over(own), Constant(0.5)],
        (Op::Unary(Unary::Call(function), _), _) => match function {
            Function::Log => vec![Over(a)],
            Function::Log10 => vec![Over(a), Constant(1.0 / LN_10)],
            Function::Sin => vec![Times(call(graph, Function::Cos, a))],
            Function::Cos => vec![Times(call(graph, Function::Sin, a)), Constant(-1.0)],
            Function::Tan => vec![Times(with_square(graph, Add, own))],
            Function::Asin | Function::Acos => {
                let square = with_square(graph, Sub, a);
                vec![
                    Over(graph.exact(Op::Unary(Unary::Sqrt, square), ty)),
                    Constant(if function == Function::Asin { 1.0 } else { -1.0 }),
                ]
            }
            Function::Atan => vec![Over(with_square(graph, Add, a))],
            Function::Sinh => vec![Times(call(graph, Function::Cosh, a))],
            Function::Cosh => vec![Times(call(graph, Function::Sinh, a))],
            Function::Tanh => vec![Times(with_square(graph, Sub, own))],
            Function::Erf => {
                let square = graph.binary(Mul, a, a);
                let exponent = graph.exact(Op::Unary(Unary::Neg, square), ty);
                vec![Times(call(graph, Function::Exp, exponent)), Constant(FRAC_2_SQRT_PI)]
            }
            Function::Exp | Function::Atan2 | Function::Pow => vec![Times(own)],
        },
        (Op::Binary(Mul, ..) | Op::Fma(..), 0 | 1) => vec![Times(values[1 - position])],
        (Op::Binary(Binary::Div, ..), 0) => vec![Over(b)],
        (Op::Binary(Binary::Div, ..), _) => vec![Over(b), Times(own), Constant(-1.0)],
        (Op::Binary(Binary::Mod, ..), 1) => {
            vec![Times(graph.binary(Binary::FloorDiv, a, b)), Constant(-1.0)]
        }
        (Op::Binary(Binary::Min, ..), _) => {
            vec![Where(graph.binary(Binary::Less, a, b), position == 0)]
        }
        (Op::Binary(Binary::Max, ..), _) => {
            vec![Where(graph.binary(Binary::Greater, a, b), position == 0)]
        }
        (Op::Binary(Binary::Call(Function::Atan2), ..), _) => {
            let square = graph.binary(Mul, b, b);
            vec![
                Over(graph.exact(Op::Fma(a, a, square), ty)),
                Times(values[1 - position]),
                Constant([1.0, -1.0][position]),
            ]
        }
        // A factor of 0 comes first, so that `0**b` and `a**0` give 0.
        (Op::Binary(power @ Binary::Call(_), ..), 0) => {
            let one = real(graph, ty, 1.0);
            let lower = graph.binary(Sub, b, one);
            vec![Times(b), Times(graph.binary(power, a, lower))]
        }
        (Op::Binary(Binary::Call(_), ..), _) => {
            vec![Times(own), Times(call(graph, Function::Log, a))]
        }
        (Op::Select(..), _) => vec![Where(a, position == 1)],
        (Op::Cast(_), _) => vec![To(graph[a].ty.computed())],
        _ => Vec::new(),
    }
}

/// Nothing is left after a factor that is the constant 0.
pub fn apply(graph: &mut Graph<Input>, mut adjoint: Linear, factors: Vec<Factor>) -> Linear {
    let is_modest = |weight: f64| (1.0 / LARGE..LARGE).contains(&weight.abs());
    for factor in factors {
        let known = |node: NodeId| {
            if let Op::Constant(value) = graph[node].op { Some(value.as_f64()) } else { None }
        };
        let weight = match factor {
            Factor::Constant(weight) => Some(weight),
            Factor::Times(node) => known(node),
            Factor::Over(node) => known(node).map(f64::recip),
            Factor::To(ty) if adjoint.0.keys().all(|&node| graph[node].ty == ty) => continue,
            _ => None,
        };
        if weight == Some(0.0) {
            return Linear::default();
        }
        if !adjoint.0.values().all(|&weight| is_modest(weight)) {
            adjoint = Linear::of(adjoint.value(graph));
        }
        if let Some(weight) = weight.filter(|&weight| is_modest(weight)) {
            adjoint = adjoint.scaled(weight);
            continue;
        }
        let (weight, node) = adjoint.single(graph);
        let node = match factor {
            Factor::Times(factor) => guarded(graph, Binary::Mul, node, factor),
            Factor::Over(factor) => guarded(graph, Binary::Div, node, factor),
            Factor::Where(condition, wanted) => masked(graph, (condition, wanted), node),
            Factor::To(ty) => graph.cast(node, ty),
            Factor::Constant(_) => node,
        };
        adjoint = Linear::of(node).scaled(weight);
    }
    adjoint
}
