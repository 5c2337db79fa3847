//! Recognises characters that come with text pasted from a paper or a web page. They are named by their code point,
//! since they look like others or like nothing.

use unicode_ident::is_xid_continue;

use super::site::Site;
use crate::{Rule, SyntaxError, span_between};

pub fn foreign(site: &Site) -> Option<SyntaxError> {
    // In `1e−3` the number seems to end before the `e`.
    let in_exponent =
        site.rule == Rule::expected_number_end && site.token().eq_ignore_ascii_case("e");
    let at = site.at + usize::from(in_exponent);
    let character = site.text[at..].chars().next()?;
    let (what, help) = match character {
        '\u{2212}' => ("a Unicode minus sign", "type `-` instead"),
        '\u{2010}'..='\u{2015}' => ("a typographic dash", "type `-` instead"),
        '\u{2018}'..='\u{201F}' | '«' | '»' => ("a typographic quote", "type `\"` instead"),
        '\u{A0}' | '\u{2007}' | '\u{202F}' => {
            ("a no-break space", "type an ordinary space instead")
        }
        '×' | '⋅' | '∗' | '∙' | '·' => ("a multiplication sign", "type `*` instead"),
        '÷' | '∕' | '⁄' => ("a division sign", "type `/` instead"),
        '≤' | '≥' | '≠' => {
            ("a mathematical comparison sign", "type `<=`, `>=` or `!=` instead")
        }
        '²' | '³' | '¹' | '⁰' | '⁴'..='⁹' | '⁻' => {
            ("a superscript", "write a power with `**`: `x**2`")
        }
        '…' => ("an ellipsis", "write a range with two full stops: `0..n`"),
        '\r' if site.text[at..].starts_with("\r\n") => return None,
        '\r' => {
            ("a carriage return without a line feed", "save the file with LF or CRLF line ends")
        }
        '\0' => ("a zero byte", "save the file as UTF-8 text"),
        '\u{AD}'
        | '\u{200B}'..='\u{200F}'
        | '\u{202A}'..='\u{202E}'
        | '\u{2060}'..='\u{2069}'
        | '\u{FEFF}' => ("an invisible character", "delete it"),
        _ if character.is_ascii_graphic()
            || is_xid_continue(character)
            || " \t\n".contains(character) =>
        {
            return None;
        }
        _ if character.is_whitespace() => ("an unusual space", "type an ordinary space instead"),
        _ if character.is_control() => ("a control character", "delete it"),
        _ => (
            "neither a letter nor an operator",
            "outside strings and comments, only names may go beyond ASCII",
        ),
    };
    let message = format!("this is {what} (U+{:04X})", u32::from(character));
    Some(SyntaxError::new(span_between(at, at + character.len_utf8()), message, help))
}
