//! Builds expressions, grouping the grammar's flat runs of operators by precedence.
//!
//! Invariant: the tree is only a fixed factor deeper than the grammar's nesting limit.

use super::{Built, Node, Parts, literals, name, parts, span, tight};
use crate::syntax::*;
use crate::{Rule, SyntaxError};

/// Each pair of brackets in `a[i][j]` deepens the tree, though the text does not nest.
const MAX_BRACKETS_IN_A_ROW: usize = 32;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Or,
    And,
    Comparison,
    Sum,
    Product,
    Power,
}

pub fn expression(node: Node) -> Built<Expr> {
    operations_above(None, &mut parts(node))
}

pub fn expressions(list: Node) -> Built<Vec<Expr>> {
    parts(list).map(expression).collect()
}

/// Builds an operand with all the following operations that bind tighter than `floor`.
fn operations_above(floor: Option<Precedence>, run: &mut Parts) -> Built<Expr> {
    let next_operator = |run: &mut Parts| run.next_rule().and_then(binary_operator);
    let mut first = operand(run)?;
    while let Some(level) = next_operator(run).map(precedence).filter(|&level| Some(level) > floor)
    {
        let mut rest = Vec::new();
        while let Some(operator) =
            next_operator(run).filter(|&operator| precedence(operator) == level)
        {
            let operator_span = span(&run.required());
            if level == Precedence::Comparison && !rest.is_empty() {
                let help = "join two comparisons with `and`: `a < b and b < c`";
                return Err(SyntaxError::new(operator_span, "comparisons cannot be chained", help));
            }
            rest.push(Operation {
                operator,
                operator_span,
                operand: operations_above(Some(level), run)?,
            });
        }
        first = binary(first, tight(rest));
    }
    Ok(first)
}

fn binary(first: Expr, rest: Vec<Operation>) -> Expr {
    let span = rest.last().map_or(first.span, |last| first.span.to(last.operand.span));
    Expr { kind: ExprKind::Binary { first: Box::new(first), rest }, span, in_parentheses: false }
}

pub fn binary_operator(rule: Rule) -> Option<BinaryOperator> {
    Some(match rule {
        Rule::times => BinaryOperator::Multiply,
        Rule::divide => BinaryOperator::Divide,
        Rule::floor_divide => BinaryOperator::FloorDivide,
        Rule::modulo => BinaryOperator::Modulo,
        Rule::plus => BinaryOperator::Add,
        Rule::minus => BinaryOperator::Subtract,
        Rule::less => BinaryOperator::Less,
        Rule::less_equal => BinaryOperator::LessEqual,
        Rule::greater => BinaryOperator::Greater,
        Rule::greater_equal => BinaryOperator::GreaterEqual,
        Rule::equal => BinaryOperator::Equal,
        Rule::not_equal => BinaryOperator::NotEqual,
        Rule::and => BinaryOperator::And,
        Rule::or => BinaryOperator::Or,
        _ => return None,
    })
}

fn precedence(operator: BinaryOperator) -> Precedence {
    use BinaryOperator::*;
    match operator {
        Power => Precedence::Power,
        Multiply | Divide | FloorDivide | Modulo => Precedence::Product,
        Add | Subtract => Precedence::Sum,
        Less | LessEqual | Greater | GreaterEqual | Equal | NotEqual => Precedence::Comparison,
        And => Precedence::And,
        Or => Precedence::Or,
    }
}

fn operand(run: &mut Parts) -> Built<Expr> {
    let node = run.required();
    let span = span(&node);
    let kind = match node.as_rule() {
        Rule::negation => {
            ExprKind::Unary { operator: UnaryOperator::Not, operand: Box::new(expression(node)?) }
        }
        Rule::signed => {
            let mut parts = parts(node);
            let negative = parts.required().as_rule() == Rule::minus;
            let operator = if negative { UnaryOperator::Negate } else { UnaryOperator::Plus };
            ExprKind::Unary { operator, operand: Box::new(operand(&mut parts)?) }
        }
        Rule::conditional => {
            let mut parts = parts(node);
            let mut next = || expression(parts.required()).map(Box::new);
            ExprKind::If { condition: next()?, then: next()?, otherwise: next()? }
        }
        _ => return term(node, run),
    };
    Ok(Expr { kind, span, in_parentheses: false })
}

/// The primary `first` with the brackets and the exponent that follow it. An assignment's target is a term too.
pub fn term(first: Node, parts: &mut Parts) -> Built<Expr> {
    let mut value = primary(first, parts)?;
    let mut brackets_in_a_row = 0;
    while let Some(brackets) = parts.optional(Rule::items) {
        brackets_in_a_row += 1;
        if brackets_in_a_row > MAX_BRACKETS_IN_A_ROW {
            let message =
                format!("more than {MAX_BRACKETS_IN_A_ROW} pairs of brackets follow one another");
            return Err(SyntaxError::new(
                span(&brackets),
                message,
                "name a part of the expression with `let`",
            ));
        }
        let span = value.span.to(span(&brackets));
        let kind = ExprKind::Index { base: Box::new(value), items: items(brackets)? };
        value = Expr { kind, span, in_parentheses: false };
    }
    if let Some(power) = parts.optional(Rule::power) {
        let operand = operand(parts)?;
        value = binary(
            value,
            vec![Operation {
                operator: BinaryOperator::Power,
                operator_span: span(&power),
                operand,
            }],
        );
    }
    Ok(value)
}

fn primary(node: Node, term: &mut Parts) -> Built<Expr> {
    let (mut whole, in_parentheses) = (span(&node), node.as_rule() == Rule::group);
    let kind = match node.as_rule() {
        Rule::name => match term.optional(Rule::arguments) {
            Some(arguments) => {
                whole = whole.to(span(&arguments));
                ExprKind::Call(Box::new(call(name(node), arguments)?))
            }
            None => ExprKind::Name(name(node)),
        },
        Rule::integer => ExprKind::Integer(literals::integer(node)),
        Rule::real => ExprKind::Real(literals::real(node)?),
        Rule::truth => ExprKind::Truth(node.as_str() == "true"),
        Rule::string => ExprKind::String(literals::string(node)?),
        Rule::group => expression(parts(node).required())?.kind,
        Rule::list => list(node)?,
        rule => unreachable!("{rule:?} is no primary"),
    };
    Ok(Expr { kind, span: whole, in_parentheses })
}

fn list(node: Node) -> Built<ExprKind> {
    let mut parts = parts(node);
    let mut elements = parts.repeated(Rule::expression, expression)?;
    let clauses = parts.repeated(Rule::for_clause, for_clause)?;
    Ok(match elements.pop_if(|_| !clauses.is_empty()) {
        Some(element) => ExprKind::Comprehension(Box::new(Generator { element, clauses })),
        None => ExprKind::List(elements),
    })
}

pub fn call(callee: Name, parentheses: Node) -> Built<Call> {
    let mut parts = parts(parentheses);
    let mut arguments = parts.repeated(Rule::argument, argument)?;
    let clauses = parts.repeated(Rule::for_clause, for_clause)?;
    if let Some(last) = clauses.last()
        && let Some(element) = arguments.pop()
    {
        if let Some(name) = element.name {
            let help = "to compare, write `==`; to name a list, put it in `[...]`";
            return Err(SyntaxError::new(
                name.span,
                "an argument with `for` cannot be named",
                help,
            ));
        }
        let span = element.span.to(last.span);
        let kind = ExprKind::Generator(Box::new(Generator { element: element.value, clauses }));
        let value = Expr { kind, span, in_parentheses: false };
        arguments.push(Argument { name: None, value, span });
    }
    Ok(Call { callee, arguments })
}

pub fn argument(node: Node) -> Built<Argument> {
    let span = span(&node);
    let mut parts = parts(node);
    Ok(Argument {
        name: parts.optional(Rule::name).map(name),
        value: expression(parts.required())?,
        span,
    })
}

pub fn items(brackets: Node) -> Built<Vec<Item>> {
    parts(brackets).repeated(Rule::item, item)
}

fn item(node: Node) -> Built<Item> {
    let span = span(&node);
    let mut parts = parts(node);
    let axis = parts.optional(Rule::name).map(name);
    let is_between = parts.optional(Rule::between).is_some();
    let value = expression(parts.required())?;
    let kind = match (axis, parts.next()) {
        (None, _) => ItemKind::Plain(value),
        (Some(axis), None) if is_between => ItemKind::Between { axis, value },
        (Some(axis), None) => ItemKind::At { axis, value },
        (Some(axis), Some(end)) => ItemKind::In { axis, start: value, end: expression(end)? },
    };
    Ok(Item { kind, span })
}

pub fn for_clause(node: Node) -> Built<ForClause> {
    let span = span(&node);
    let mut parts = parts(node);
    let variable = name(parts.required());
    let first = expression(parts.required())?;
    let iterable = match parts.next() {
        Some(end) => Iterable::Range {
            start: first,
            end: expression(end)?,
            stride: parts.next().map(expression).transpose()?.map(Box::new),
        },
        None => Iterable::List(first),
    };
    Ok(ForClause { variable, iterable, span })
}
