//! Builds the syntax tree from pest's pairs.
//!
//! Invariant: the pairs hold no error rule, so each has every part that `stn.pest` gives it.

mod declarations;
mod expressions;
mod literals;
mod statements;

use pest::iterators::{Pair, Pairs};
use unicode_normalization::UnicodeNormalization;

use crate::syntax::{Comment, File, Name, Span};
use crate::{Rule, SyntaxError, span_between};

type Node<'text> = Pair<'text, Rule>;
type Built<T> = Result<T, SyntaxError>;

pub fn file(pairs: Pairs<'_, Rule>) -> Built<File> {
    let comments = pairs
        .clone()
        .flatten()
        .filter(|node| node.as_rule() == Rule::comment)
        .map(comment)
        .collect();
    let declarations = Parts(pairs)
        .filter(|node| node.as_rule() != Rule::EOI)
        .map(declarations::declaration)
        .collect::<Built<_>>()?;
    Ok(File { declarations, comments })
}

fn comment(node: Node) -> Comment {
    Comment { text: node.as_str()[1..].to_owned(), span: span(&node) }
}

fn name(node: Node) -> Name {
    Name { text: node.as_str().nfc().collect(), span: span(&node) }
}

fn names(node: Node) -> Vec<Name> {
    parts(node).map(name).collect()
}

fn span(node: &Node) -> Span {
    span_between(node.as_span().start(), node.as_span().end())
}

fn parts(node: Node) -> Parts {
    Parts(node.into_inner())
}

/// Most lists have one item, and room for four would double the tree's memory.
fn tight<T>(mut items: Vec<T>) -> Vec<T> {
    items.shrink_to_fit();
    items
}

/// The children of a node, less the comments that may stand between any two.
struct Parts<'text>(Pairs<'text, Rule>);

impl<'text> Parts<'text> {
    fn required(&mut self) -> Node<'text> {
        self.next().expect("the grammar requires this part")
    }

    fn next_rule(&mut self) -> Option<Rule> {
        while self.0.peek()?.as_rule() == Rule::comment {
            self.0.next();
        }
        self.0.peek().map(|node| node.as_rule())
    }

    fn optional(&mut self, rule: Rule) -> Option<Node<'text>> {
        if self.next_rule()? == rule { self.next() } else { None }
    }

    /// Builds all the following parts that are a `rule`.
    fn repeated<T>(
        &mut self,
        rule: Rule,
        build: impl FnMut(Node<'text>) -> Built<T>,
    ) -> Built<Vec<T>> {
        std::iter::from_fn(|| self.optional(rule)).map(build).collect::<Built<_>>().map(tight)
    }
}

impl<'text> Iterator for Parts<'text> {
    type Item = Node<'text>;

    fn next(&mut self) -> Option<Node<'text>> {
        self.0.find(|node| node.as_rule() != Rule::comment)
    }
}
