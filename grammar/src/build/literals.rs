//! Gives numbers and strings their values. A real is the f64 nearest to what is written.

use super::expressions::expression;
use super::{Built, Node, parts, span};
use crate::syntax::{FormatSpec, StringPart};
use crate::{Rule, SyntaxError, errors};

pub fn integer(node: Node) -> i128 {
    // The grammar leaves overflow as the only way to fail.
    node.as_str().replace('_', "").parse().unwrap_or(i128::MAX)
}

pub fn real(node: Node) -> Built<f64> {
    let value = node.as_str().replace('_', "").parse().ok().filter(|value: &f64| value.is_finite());
    value.ok_or_else(|| {
        SyntaxError::new(
            span(&node),
            "this number is too large",
            "the largest f64 is about 1.8e308",
        )
    })
}

pub fn plain_string(node: Node) -> String {
    parts(node).map(|piece| unescaped(&piece)).collect()
}

pub fn string(node: Node) -> Built<Vec<StringPart>> {
    let mut string = Vec::new();
    for piece in parts(node) {
        match (piece.as_rule(), string.last_mut()) {
            (Rule::placeholder, _) => string.push(placeholder(piece)?),
            (_, Some(StringPart::Text { text, span: so_far })) => {
                text.push_str(unescaped(&piece));
                *so_far = so_far.to(span(&piece));
            }
            _ => string
                .push(StringPart::Text { text: unescaped(&piece).to_owned(), span: span(&piece) }),
        }
    }
    Ok(string)
}

fn unescaped<'text>(piece: &Node<'text>) -> &'text str {
    match (piece.as_rule(), piece.as_str()) {
        (Rule::escape, "\\n") => "\n",
        (Rule::escape, "\\t") => "\t",
        (Rule::escape | Rule::doubled, pair) => &pair[1..],
        (_, text) => text,
    }
}

fn placeholder(node: Node) -> Built<StringPart> {
    // An expression may run over several lines, but a string may not.
    if node.as_str().contains('\n') {
        return Err(errors::unclosed_placeholder(node.as_span().start()));
    }
    let whole = span(&node);
    let mut parts = parts(node);
    let value = expression(parts.required())?;
    let spec =
        parts.next().map(|spec| FormatSpec { text: spec.as_str().to_owned(), span: span(&spec) });
    Ok(StringPart::Value { value, spec, span: whole })
}
