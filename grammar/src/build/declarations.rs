//! Builds declarations and their clauses, keeping repeated ones for the frontend to report.

use super::expressions::{expression, expressions, for_clause, items};
use super::statements::{binding, block};
use super::{Built, Node, Parts, literals, name, names, parts, span};
use crate::Rule;
use crate::syntax::*;

pub fn declaration(node: Node) -> Built<Declaration> {
    let (rule, whole) = (node.as_rule(), span(&node));
    let mut parts = parts(node);
    let kind = match rule {
        Rule::import => {
            let path = parts.required();
            DeclarationKind::Import { path_span: span(&path), path: literals::plain_string(path) }
        }
        Rule::param => DeclarationKind::Param(binding(parts)?),
        Rule::constant => DeclarationKind::Const(binding(parts)?),
        Rule::let_binding => DeclarationKind::Let(binding(parts)?),
        Rule::var_binding => DeclarationKind::Var(binding(parts)?),
        Rule::levels => DeclarationKind::Levels(Levels {
            clause: for_clause(parts.required())?,
            declarations: super::parts(parts.required()).map(declaration).collect::<Built<_>>()?,
        }),
        Rule::function => DeclarationKind::Function(function(parts)?),
        Rule::grid => DeclarationKind::Grid(grid(parts)?),
        Rule::layout => DeclarationKind::Layout(layout(parts)?),
        Rule::field => DeclarationKind::Field(field(parts)?),
        Rule::region => DeclarationKind::Region(Region {
            name: name(parts.required()),
            items: items(parts.required())?,
        }),
        Rule::stencil => DeclarationKind::Stencil(stencil(parts)?),
        Rule::exchange => DeclarationKind::Exchange(exchange(parts)?),
        Rule::buffer => DeclarationKind::Buffer(Buffer {
            names: names(parts.required()),
            ty: value_type(parts.required())?,
        }),
        Rule::proc => DeclarationKind::Proc(Proc {
            name: name(parts.required()),
            parameters: parameters(&mut parts),
            body: block(parts.required())?,
        }),
        Rule::run => DeclarationKind::Run(block(parts.required())?),
        _ => unreachable!("{rule:?} is no declaration"),
    };
    Ok(Declaration { kind, span: whole })
}

fn parameters(header: &mut Parts) -> Vec<Name> {
    header.optional(Rule::name_list).map(names).unwrap_or_default()
}

fn function(mut header: Parts) -> Built<Function> {
    let (name, parameters) = (name(header.required()), parameters(&mut header));
    let mut body = header.optional(Rule::function_body).map_or(header, parts);
    let lets = body.repeated(Rule::let_binding, |node| binding(parts(node)))?;
    Ok(Function { name, parameters, lets, result: expression(body.required())? })
}

/// Builds all remaining parts as clauses; `kind` gets each one's rule and its parentheses.
fn clauses<Kind>(
    rest: Parts,
    kind: impl Fn(Rule, Node) -> Built<Kind>,
) -> Built<Vec<Clause<Kind>>> {
    rest.map(|node| {
        let (rule, span) = (node.as_rule(), span(&node));
        let mut parts = parts(node);
        Ok(Clause { keyword: name(parts.required()), kind: kind(rule, parts.required())?, span })
    })
    .collect()
}

fn only_name(parentheses: Node) -> Name {
    name(parts(parentheses).required())
}

fn only_expression(parentheses: Node) -> Built<Expr> {
    expression(parts(parentheses).required())
}

fn grid(mut header: Parts) -> Built<Grid> {
    let name = name(header.required());
    let axes = parts(header.required()).map(axis).collect::<Built<_>>()?;
    let clauses = clauses(header, |rule, list| match rule {
        Rule::periodic => Ok(GridClause::Periodic(names(list))),
        Rule::split => parts(list).map(split_axis).collect::<Built<_>>().map(GridClause::Split),
        Rule::spacing => expressions(list).map(GridClause::Spacing),
        Rule::origin => expressions(list).map(GridClause::Origin),
        _ => unreachable!("{rule:?} is no clause of a grid"),
    })?;
    Ok(Grid { name, axes, clauses })
}

fn axis(node: Node) -> Built<Axis> {
    let mut parts = parts(node);
    Ok(Axis { name: name(parts.required()), extent: expression(parts.required())? })
}

fn split_axis(node: Node) -> Built<SplitAxis> {
    let mut parts = parts(node);
    Ok(SplitAxis { axis: name(parts.required()), count: parts.next().map(expression).transpose()? })
}

fn layout(mut header: Parts) -> Built<Layout> {
    let name = name(header.required());
    let clauses = clauses(header, |rule, list| match rule {
        Rule::order => Ok(LayoutClause::Order(only_name(list))),
        Rule::tile => expressions(list).map(LayoutClause::Tile),
        Rule::outer => Ok(LayoutClause::Outer(only_name(list))),
        Rule::inner => Ok(LayoutClause::Inner(only_name(list))),
        Rule::components => Ok(LayoutClause::Components(only_name(list))),
        _ => unreachable!("{rule:?} is no clause of a layout"),
    })?;
    Ok(Layout { name, clauses })
}

fn value_type(node: Node) -> Built<Type> {
    let span = span(&node);
    let mut parts = parts(node);
    let element = name(parts.required());
    Ok(Type {
        element,
        shape: parts.next().map(expressions).transpose()?.unwrap_or_default(),
        span,
    })
}

fn field(mut header: Parts) -> Built<Field> {
    Ok(Field {
        names: names(header.required()),
        ty: value_type(header.required())?,
        grid: name(header.required()),
        axes: header.optional(Rule::field_axes).map(names),
        clauses: clauses(header, |rule, list| match rule {
            Rule::boundary => {
                parts(list).map(boundary_rule).collect::<Built<_>>().map(FieldClause::Boundary)
            }
            Rule::field_layout => Ok(FieldClause::Layout(only_name(list))),
            Rule::manual_halo => only_expression(list).map(FieldClause::ManualHalo),
            Rule::attributes => parts(list)
                .map(super::expressions::argument)
                .collect::<Built<_>>()
                .map(FieldClause::Attributes),
            _ => unreachable!("{rule:?} is no clause of a field"),
        })?,
    })
}

fn boundary_rule(node: Node) -> Built<BoundaryRule> {
    let span = span(&node);
    let mut rule = parts(node);
    let mut place = rule.optional(Rule::boundary_place).into_iter().flat_map(parts);
    let list = rule.optional(Rule::paddings).map(parts);
    Ok(BoundaryRule {
        axis: place.next().map(name),
        side: place
            .next()
            .map(|side| if side.as_rule() == Rule::low { Side::Low } else { Side::High }),
        is_list: list.is_some(),
        paddings: list.unwrap_or(rule).map(padding).collect::<Built<_>>()?,
        span,
    })
}

fn padding(node: Node) -> Built<Padding> {
    let span = span(&node);
    let mut parts = parts(node);
    let rule = name(parts.required());
    Ok(Padding { rule, argument: parts.next().map(only_expression).transpose()?, span })
}

fn stencil(mut header: Parts) -> Built<Stencil> {
    let (name, parameters) = (name(header.required()), parameters(&mut header));
    let early_ghosts = header.optional(Rule::with_ghosts);
    let sweep = header.optional(Rule::sweep).map(sweep);
    let with_ghosts =
        early_ghosts.or_else(|| header.optional(Rule::with_ghosts)).as_ref().map(span);
    Ok(Stencil { name, parameters, sweep, with_ghosts, body: block(header.required())? })
}

fn sweep(node: Node) -> Sweep {
    let span = span(&node);
    let mut parts = parts(node);
    Sweep { descending: parts.optional(Rule::minus).is_some(), axis: name(parts.required()), span }
}

fn exchange(mut header: Parts) -> Built<Exchange> {
    Ok(Exchange {
        name: name(header.required()),
        via: header.optional(Rule::expression).map(expression).transpose()?,
        lines: parts(header.required()).map(exchange_line).collect(),
    })
}

fn exchange_line(node: Node) -> ExchangeLine {
    let span = span(&node);
    let mut parts = parts(node);
    let operator = match parts.required().as_rule() {
        Rule::copy => ExchangeOperator::Copy,
        Rule::add => ExchangeOperator::Add,
        Rule::min => ExchangeOperator::Min,
        Rule::max => ExchangeOperator::Max,
        rule => unreachable!("{rule:?} is no line of an exchange"),
    };
    ExchangeLine { operator, fields: names(parts.required()), span }
}
