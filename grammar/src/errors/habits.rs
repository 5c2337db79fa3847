//! Recognises the notation of other languages, and line breaks that do not do what they seem to.

use unicode_ident::is_xid_continue;

use super::site::{Site, quoted, word_at};
use crate::{Rule, SyntaxError, span_between};

const NO_COMPLEX: &str =
    "there are no complex numbers: keep real and imaginary parts in two fields or components";

pub fn comment(site: &Site) -> Option<SyntaxError> {
    let start = if site.rest().starts_with("//") || site.rest().starts_with("/*") {
        site.at
    } else if site.text[..site.at].ends_with('/') && site.rest().starts_with('*') {
        site.at - 1
    } else {
        site.last_floor_divide.filter(|&operator| divides_by_prose(site, operator))?
    };
    let message = match &site.text[start..start + 2] {
        "//" => "`//` divides and rounds down; it does not start a comment",
        _ => "`/*` does not start a comment",
    };
    Some(SyntaxError::new(span_between(start, start + 2), message, "start a comment with `#`"))
}

/// `a // some words` reads as a division up to the second word.
fn divides_by_prose(site: &Site, operator: usize) -> bool {
    let divisor = &site.text[operator + 2..site.at];
    let is_prose = divisor.trim_start().starts_with(char::is_alphanumeric)
        && divisor
            .chars()
            .all(|character| character.is_alphanumeric() || " -_".contains(character))
        && site.rule == Rule::expected_end_of_line
        && (word_at(site.text, site.at) == site.token()
            || site.rest().starts_with([':', ',', '.', '\'']));
    is_prose || site.line_start(site.at) == operator
}

pub fn operator(site: &Site) -> Option<SyntaxError> {
    const HABITS: [(&str, &str); 18] = [
        ("^", "write a power with `**`: `x**2`; for an exclusive or of truth values, `!=`"),
        ("&&", "write `and`"),
        (
            "&=",
            "write `a = a and b` for truth values; nothing works on bits, but `a % 8` keeps the lowest three",
        ),
        (
            "&",
            "write `and` for truth values; nothing works on bits, but `a // 4 % 2 == 1` tests the bit of value 4",
        ),
        ("||", "write `or`"),
        (
            "|=",
            "write `a = a or b` for truth values; nothing works on bits, but `a += 4` sets one that is clear",
        ),
        (
            "|",
            "write `or` for truth values; nothing works on bits, but `a + 4` sets one that is clear",
        ),
        ("~=", "write `!=`"),
        ("~", "write `not` for a truth value; `-1 - a` flips the bits of an integer"),
        ("!", "write `not`; a comment starts with `#`"),
        ("?", "write `if c then a else b`"),
        (":=", "write `=`"),
        ("**=", "write it out: `a = a**b`"),
        ("//=", "write it out: `a = a // b`"),
        ("%=", "write it out: `a = a % b`"),
        ("++", "write `+= 1`"),
        ("--", "write `-= 1`"),
        ("\\", "an expression goes on over a line break without it"),
    ];
    if let Some(error) = bit_shift(site) {
        return Some(error);
    }
    let (symbol, help) = HABITS.into_iter().find(|(symbol, _)| site.rest().starts_with(symbol))?;
    let span = span_between(site.at, site.at + symbol.len());
    (!site.rest().starts_with("!="))
        .then(|| SyntaxError::new(span, format!("`{symbol}` is not an operator"), help))
}

/// The first half of `<<` is taken for a comparison.
fn bit_shift(site: &Site) -> Option<SyntaxError> {
    let start = site.at.checked_sub(1)?;
    let (symbol, help) = match site.text.get(start..site.at + 1)? {
        "<<" => ("<<", "multiply by a power of two: `a * 2**n`"),
        ">>" => (">>", "divide by a power of two: `a // 2**n`"),
        _ => return None,
    };
    let span = span_between(start, site.at + 1);
    Some(SyntaxError::new(span, format!("`{symbol}` is not an operator"), help))
}

pub fn number(site: &Site) -> Option<SyntaxError> {
    if site.rule != Rule::expected_number_end {
        return None;
    }
    let (suffix, before) = (site.token(), &site.text[..site.at]);
    let number = &before
        [before.trim_end_matches(|it: char| it.is_ascii_digit() || "._".contains(it)).len()..];
    let is_digits =
        |text: &str, radix| !text.is_empty() && text.chars().all(|it| it.is_digit(radix));
    let has_radix = |(letters, radix): ([char; 2], u32)| {
        number == "0" && suffix.strip_prefix(letters).is_some_and(|rest| is_digits(rest, radix))
    };
    let product = format!("a product needs its `*`: {}", quoted(&format!("2*{suffix}")));
    let help = match suffix {
        "f" | "F" | "f0" | "f32" | "f64" | "i32" | "i64" | "u8" | "L" | "LL" | "UL" | "d0"
        | "D0" => "leave it out: a number takes the type of what it meets".into(),
        _ if suffix.starts_with('_') || suffix.eq_ignore_ascii_case("e") => return None,
        "j" | "J" | "im" => NO_COMPLEX.into(),
        "i" => format!("{product}; {NO_COMPLEX}"),
        _ if [(['x', 'X'], 16), (['o', 'O'], 8), (['b', 'B'], 2)].into_iter().any(has_radix) => {
            "write the number in decimal digits".into()
        }
        _ if is_fortran_exponent(site.rest()) => "write an exponent with `e`: `1e-3`".into(),
        _ => format!("{product}; a name cannot start with a digit"),
    };
    Some(site.error(format!("{} cannot follow a number directly", quoted(suffix)), help))
}

/// As in `1d-3`.
fn is_fortran_exponent(text: &str) -> bool {
    let exponent = text.strip_prefix(['d', 'D']).unwrap_or_default();
    exponent
        .strip_prefix(['+', '-'])
        .unwrap_or(exponent)
        .starts_with(|it: char| it.is_ascii_digit())
}

pub fn line_break(site: &Site) -> Option<SyntaxError> {
    let line_start = site.line_start(site.at);
    let above = site.code_before(line_start);
    let starts_afresh = matches!(
        site.rule,
        Rule::expected_statement | Rule::expected_declaration | Rule::expected_comma_or_square
    );
    if starts_afresh
        && line_start == site.at
        && site.rest().starts_with(['(', '['])
        && !above.ends_with(['{', ';'])
    {
        let help = match site.rule {
            Rule::expected_comma_or_square => {
                "if this is the next item, end the line above with `,`"
            }
            _ => "move it to the end of the line above",
        };
        let message =
            format!("a `{}` on a new line does not continue the line above", site.token());
        return (!above.is_empty()).then(|| site.error(message, help));
    }
    // The first word of the next statement was taken for the missing operand.
    let one_word_in = site.text[line_start..site.at].trim_end().chars().all(is_xid_continue);
    if site.rule == Rule::expected_end_of_line
        && one_word_in
        && above.ends_with(['=', '+', '-', '*', '/', ','])
    {
        let message = format!("expected a value after this `{}`", &above[above.len() - 1..]);
        let help = "finish this line; as it stands, the next one continues it";
        return Some(SyntaxError::new(span_between(above.len() - 1, above.len()), message, help));
    }
    None
}

pub fn punctuation(site: &Site) -> Option<SyntaxError> {
    let in_condition = matches!(site.rule, Rule::expected_block | Rule::expected_then)
        && matches!(site.parent(), Some(Rule::branch | Rule::while_statement | Rule::conditional));
    let in_value = matches!(site.parent(), Some(Rule::group | Rule::arguments))
        || site.last_finished == Some(Rule::assert);
    let in_brackets = site.start_of(Rule::items).is_some();
    let (message, help) = match site.token() {
        "=" if site.rest().starts_with("==") => match site.rule {
            Rule::expected_assignment | Rule::expected_equals => {
                ("`==` compares, and does not assign", "write `=`")
            }
            _ => return None,
        },
        "=" if site.text[..site.at].ends_with("..") => {
            ("a range always leaves out its end", "write `a..b+1`")
        }
        "=" if in_condition || in_value => ("`=` assigns, and does not compare", "write `==`"),
        "=" if site.rule == Rule::expected_end_of_line => (
            "this `=` has nothing to assign to",
            "to compare, write `==`; to assign, write `u = e` or `u[x = 0] = e`",
        ),
        "'" => ("a string stands in double quotes", "write `\"` instead of `'`"),
        "." if site.rest().starts_with("..") => (
            "a range stands only after `in`",
            "write `u[x in 1..n]`, or `[i for i in 0..n]` for a list",
        ),
        ":" if in_brackets => {
            ("`:` does not select cells", "name the axis and a range: `u[x in 1..n]`")
        }
        "(" if site
            .code_before(site.at)
            .ends_with(|last: char| last == ')' || last.is_ascii_digit())
            && site.rule == Rule::expected_end_of_line =>
        {
            ("an operator is missing before this `(`", "a product needs its `*`: `2*(a + b)`")
        }
        _ => return None,
    };
    Some(site.error(message, help))
}
