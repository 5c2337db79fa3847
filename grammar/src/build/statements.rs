//! Builds blocks and statements, the same way for stencils, procs and `run`.

use super::expressions::{argument, binary_operator, call, expression, for_clause, term};
use super::{Built, Node, Parts, name, parts, span, tight};
use crate::Rule;
use crate::syntax::{Argument, BinaryOperator, Binding, Block, Branch, Statement, StatementKind};

pub fn block(node: Node) -> Built<Block> {
    let span = span(&node);
    Ok(Block { span, statements: tight(parts(node).map(statement).collect::<Built<_>>()?) })
}

pub fn binding(mut parts: Parts) -> Built<Binding> {
    Ok(Binding { name: name(parts.required()), value: expression(parts.required())? })
}

fn statement(node: Node) -> Built<Statement> {
    use StatementKind::*;
    let (rule, span) = (node.as_rule(), span(&node));
    let mut parts = parts(node);
    let kind = match rule {
        Rule::let_binding => Let(binding(parts)?),
        Rule::var_binding => Var(binding(parts)?),
        Rule::assignment => Assign {
            target: term(parts.required(), &mut parts)?,
            operator: assignment_operator(&mut parts),
            value: expression(parts.required())?,
        },
        Rule::call_statement => Call(call(name(parts.required()), parts.required())?),
        Rule::swap => {
            Swap(term(parts.required(), &mut parts)?, term(parts.required(), &mut parts)?)
        }
        Rule::return_statement => Return(expression(parts.required())?),
        Rule::repeat => {
            Repeat { count: expression(parts.required())?, body: block(parts.required())? }
        }
        Rule::for_statement => {
            For { clause: for_clause(parts.required())?, body: block(parts.required())? }
        }
        Rule::while_statement => {
            While { condition: expression(parts.required())?, body: block(parts.required())? }
        }
        Rule::break_statement => Break,
        Rule::if_statement => If {
            branches: parts.repeated(Rule::branch, branch)?,
            otherwise: parts.next().map(block).transpose()?,
        },
        Rule::print => Print {
            each: parts.optional(Rule::each).is_some(),
            message: expression(parts.required())?,
        },
        Rule::assert => Assert {
            condition: expression(parts.required())?,
            message: parts.next().map(expression).transpose()?,
        },
        Rule::load => Load {
            target: term(parts.required(), &mut parts)?,
            path: expression(parts.required())?,
            options: parts.repeated(Rule::argument, argument)?,
        },
        Rule::save => {
            Save { outputs: outputs(parts.required())?, path: expression(parts.required())? }
        }
        Rule::append => {
            Append { outputs: outputs(parts.required())?, path: expression(parts.required())? }
        }
        Rule::checkpoint => Checkpoint { path: expression(parts.required())? },
        _ => unreachable!("{rule:?} is no statement"),
    };
    Ok(Statement { kind, span })
}

/// A plain `=` has no pair.
fn assignment_operator(parts: &mut Parts) -> Option<BinaryOperator> {
    let operator = binary_operator(parts.next_rule()?)?;
    parts.next();
    Some(operator)
}

fn branch(node: Node) -> Built<Branch> {
    let mut parts = parts(node);
    Ok(Branch { condition: expression(parts.required())?, body: block(parts.required())? })
}

fn outputs(node: Node) -> Built<Vec<Argument>> {
    parts(node).map(argument).collect()
}
