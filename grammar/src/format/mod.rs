//! Formats a program: mends indentation, spacing and blank lines, and keeps the author's line breaks.
//!
//! `tokens` cuts the text up, `lines` places the tokens, and `comments` lines up the comments behind them.
//!
//! Invariant: only blanks change, the result has the text's parse tree, and formatting it again changes nothing.

mod comments;
mod lines;
mod tokens;

use pest::iterators::Pairs;

use crate::{Rule, Span, SyntaxError, build, match_text};
use tokens::Token;

/// The text in the standard layout, with its byte order mark and the line ending of its first line.
pub fn format(text: &str) -> Result<String, SyntaxError> {
    let pairs = match_text(text)?;
    build::file(pairs.clone())?;
    let tokens = tokens::split(text, pairs.clone());
    let mut lines = lines::place(&tokens);
    comments::align(&mut lines);

    let is_crlf = text.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r'));
    let mut formatted = String::from(if text.starts_with('\u{FEFF}') { "\u{FEFF}" } else { "" });
    for line in lines {
        formatted.push_str(&line.text);
        formatted.push_str(if is_crlf { "\r\n" } else { "\n" });
    }
    if is_same_program(pairs, &tokens, &formatted) {
        return Ok(formatted);
    }
    Err(SyntaxError::new(
        Span::default(),
        "this file cannot be formatted: the result would not be the same program",
        "unless the file is near the size limit, this is a bug in stencilc; please report it",
    ))
}

/// The syntax tree follows from how the rules nest and from the tokens' texts.
fn is_same_program(pairs: Pairs<'_, Rule>, tokens: &[Token], other: &str) -> bool {
    let nesting = |token: pest::Token<'_, Rule>| match token {
        pest::Token::Start { rule, .. } => Some(rule),
        pest::Token::End { .. } => None,
    };
    match_text(other).is_ok_and(|others| {
        let other_tokens = tokens::split(other, others.clone());
        tokens.iter().map(|it| it.text).eq(other_tokens.iter().map(|it| it.text))
            && pairs.tokens().map(nesting).eq(others.tokens().map(nesting))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_guard_tells_blanks_that_matter_from_those_that_do_not() {
        let is_same = |text: &str, other: &str| {
            let pairs = match_text(text).unwrap();
            is_same_program(pairs.clone(), &tokens::split(text, pairs), other)
        };
        assert!(is_same("let a=b +1 # c ", "let a = b + 1  # c\n"));
        assert!(!is_same("fn f(a) { let b = a\n(b) }", "fn f(a) { let b = a (b) }"));
        assert!(!is_same("run { print each\n\"a\" }", "run { print each\n\"b\" }"));
        assert!(!is_same("run { print a\nb () }", "run { print a b () }"));
        assert!(!is_same("run { print each\nb () }", "run { print each b () }"));
        assert!(!is_same("let a = 1 # c", "let a = 1"));
    }
}
