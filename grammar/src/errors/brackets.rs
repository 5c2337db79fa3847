//! Recognises brackets and strings that are not closed, and points at where they open.

use super::expected::expectation;
use super::site::Site;
use super::unclosed_placeholder;
use crate::{Rule, SyntaxError, span_between};

pub fn in_string(site: &Site) -> Option<SyntaxError> {
    if let Some(brace) = site.start_of(Rule::placeholder) {
        let rest_of_line = site.rest().lines().next().unwrap_or_default();
        // After such a brace, the string's closing quote stands in the way or seems to open another string.
        let meets_quote = site.token() == "\"" || site.parent() == Some(Rule::string);
        if meets_quote || site.text[brace..site.at].contains('\n') || !rest_of_line.contains('}') {
            return Some(unclosed_placeholder(brace));
        }
        if site.at == brace + 1 && site.token() == "}" {
            return Some(site.error(
                "these braces hold no value",
                "put the value in them, `{t}`, or write `{{}}`",
            ));
        }
    }
    let (start, end, message) = match site.rule {
        Rule::expected_quote => {
            (site.enclosing().next()?.1, site.at, "this string is never closed")
        }
        Rule::expected_doubled_brace => {
            (site.at, site.at + 1, "this `}` in a string closes nothing")
        }
        Rule::expected_escape => {
            let escaped = site.rest().chars().nth(1).filter(|character| !character.is_control());
            (site.at, site.at + 1 + escaped.map_or(0, char::len_utf8), "this is no escape")
        }
        _ => return None,
    };
    Some(SyntaxError::new(span_between(start, end), message, expectation(site.rule)?.help()))
}

pub fn unbalanced(site: &Site) -> Option<SyntaxError> {
    use Rule::*;
    let close = match site.rule {
        expected_close_paren | expected_comma_or_paren => ')',
        expected_close_square | expected_comma_or_square => ']',
        expected_close_brace | expected_function_end => '}',
        expected_end_of_line | expected_declaration if site.rest().starts_with([')', ']', '}']) => {
            let message = format!("this `{}` closes nothing", site.token());
            return Some(site.error(message, "remove it, or add the bracket that it should close"));
        }
        _ => return None,
    };
    let (_, open) = site.enclosing().next()?;
    (first_unmatched_bracket(site.rest()) != Some(close))
        .then(|| never_closed(site, open, close, site.at))
}

/// The innermost block, if the rest of the text does not close it; a declaration starts at `declaration`.
pub fn unclosed_block(site: &Site, declaration: usize) -> Option<SyntaxError> {
    let open = site.start_of(Rule::block).or_else(|| site.start_of(Rule::exchange_body))?;
    first_unmatched_bracket(site.rest())
        .is_none()
        .then(|| never_closed(site, open, '}', declaration))
}

fn never_closed(site: &Site, open: usize, close: char, noticed_at: usize) -> SyntaxError {
    let message = format!("this `{}` is never closed", &site.text[open..=open]);
    let line = site.code_before(noticed_at).lines().count();
    SyntaxError::new(
        span_between(open, open + 1),
        message,
        format!("add the missing `{close}`, by line {line}"),
    )
}

fn first_unmatched_bracket(text: &str) -> Option<char> {
    let mut depth = 0_usize;
    for line in text.lines() {
        let (mut characters, mut in_string) = (line.chars(), false);
        while let Some(character) = characters.next() {
            match character {
                '"' => in_string = !in_string,
                '\\' => _ = characters.next(),
                _ if in_string => {}
                '#' => break,
                '(' | '[' | '{' => depth += 1,
                ')' | ']' | '}' if depth == 0 => return Some(character),
                ')' | ']' | '}' => depth -= 1,
                _ => {}
            }
        }
    }
    None
}
