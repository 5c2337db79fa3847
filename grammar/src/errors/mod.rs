//! Explains the first error rule that the grammar matched: by its cause where that is a common mistake, and else by
//! what was expected.
//!
//! Invariant: these guesses only choose words; whether a text is a program is settled by the grammar.

mod brackets;
mod characters;
mod expected;
mod habits;
mod site;
mod words;

use pest::Token;
use pest::iterators::Pairs;

use crate::{MAX_NESTING, Rule, Span, SyntaxError, span_between};
use site::Site;

pub fn first(text: &str, pairs: Pairs<'_, Rule>) -> Option<SyntaxError> {
    let mut site = Site::new(text);
    for token in pairs.tokens() {
        match token {
            Token::Start { rule, pos } => {
                site.enter(rule, pos.pos());
                if rule == Rule::too_deep {
                    return Some(too_deep(site.span()));
                }
                if let Some(expectation) = expected::expectation(rule) {
                    return Some(known_mistake(&site).unwrap_or_else(|| expectation.unmet(&site)));
                }
            }
            Token::End { pos, .. } => site.leave(pos.pos()),
        }
    }
    None
}

/// The surest signs come first.
fn known_mistake(site: &Site) -> Option<SyntaxError> {
    brackets::in_string(site)
        .or_else(|| habits::comment(site))
        .or_else(|| characters::foreign(site))
        .or_else(|| habits::operator(site))
        .or_else(|| habits::number(site))
        .or_else(|| words::misused(site))
        .or_else(|| brackets::unbalanced(site))
        .or_else(|| habits::line_break(site))
        .or_else(|| habits::punctuation(site))
}

pub fn too_deep(span: Span) -> SyntaxError {
    let message = format!("this is nested too deeply: the limit is {MAX_NESTING} levels");
    SyntaxError::new(
        span,
        message,
        "name the inner parts with `let`, or move them into a `fn` or a `proc`",
    )
}

pub fn unclosed_placeholder(brace: usize) -> SyntaxError {
    let help = "close it with `}` on the same line, or write `{{` for a brace";
    SyntaxError::new(span_between(brace, brace + 1), "this `{` in a string is never closed", help)
}
