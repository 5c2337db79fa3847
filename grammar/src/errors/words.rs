//! Recognises words that are misspelt, misplaced or borrowed from another language.

use super::brackets::unclosed_block;
use super::expected::{self, expectation};
use super::site::{Site, quoted, word_at};
use crate::{Rule, SyntaxError, span_between};

const RESERVED: &[&str] = &[
    "and", "or", "not", "if", "then", "else", "for", "in", "true", "false", "let", "var", "const",
    "param", "fn",
];
const DECLARATIONS: &[&str] = &[
    "import", "param", "const", "let", "fn", "grid", "layout", "field", "region", "stencil",
    "exchange", "buffer", "proc", "run",
];
const STATEMENTS: &[&str] = &[
    "let",
    "var",
    "if",
    "for",
    "swap",
    "repeat",
    "while",
    "break",
    "print",
    "assert",
    "load",
    "save",
    "append",
    "checkpoint",
];
const CLAUSES: [(Rule, &str, &[&str]); 3] = [
    (Rule::expected_grid_clause, "grid", &["periodic", "split", "spacing", "origin"]),
    (Rule::expected_field_clause, "field", &["boundary", "layout", "manual_halo", "attributes"]),
    (Rule::expected_layout_clause, "layout", &["order", "tile", "outer", "inner", "components"]),
];

pub fn misused(site: &Site) -> Option<SyntaxError> {
    borrowed(site).or_else(|| match site.rule {
        Rule::expected_declaration => declaration(site),
        Rule::expected_statement | Rule::expected_assignment => statement(site),
        Rule::expected_exchange_line => unclosed_block(site, site.at),
        _ => clause(site).or_else(|| keyword(site)),
    })
}

fn about(start: usize, word: &str, predicate: &str, help: impl Into<String>) -> SyntaxError {
    SyntaxError::new(
        span_between(start, start + word.len()),
        format!("{} {predicate}", quoted(word)),
        help,
    )
}

fn did_you_mean(word: &str, candidates: &[&str]) -> Option<String> {
    let word = word.to_lowercase();
    let near = candidates.iter().filter(|candidate| candidate.len().abs_diff(word.len()) <= 2);
    let (distance, closest) =
        near.map(|candidate| (strsim::osa_distance(&word, candidate), candidate)).min()?;
    (distance <= word.len() / 3).then(|| format!("did you mean `{closest}`?"))
}

/// Such a word reads as a name, so the error may come a little later on its line.
fn borrowed(site: &Site) -> Option<SyntaxError> {
    let may_lead = matches!(
        site.rule,
        Rule::expected_assignment
            | Rule::expected_end_of_line
            | Rule::expected_function_end
            | Rule::expected_declaration
    );
    let starts = [Some(site.at), may_lead.then(|| site.line_start(site.at))];
    starts.into_iter().flatten().find_map(|start| {
        let word = word_at(site.text, start);
        let help = match word {
            "elif" | "elseif" | "elsif" => "write `else if`",
            "def" | "function" | "func" => "write `fn f(a) = a + 1`",
            "return" => "a function's result is its last line, with no word before it",
            "continue" => "put the rest of the loop's body in an `if`",
            _ => return None,
        };
        Some(about(start, word, "is not a keyword", help))
    })
}

fn declaration(site: &Site) -> Option<SyntaxError> {
    let word = word_at(site.text, site.at);
    let after = site.rest()[word.len()..].trim_start();
    let help = if word.is_empty() {
        return None;
    } else if after.starts_with('=') {
        "declare a value with `param`, `const` or `let`; assignments belong in a stencil or in `run { ... }`".to_owned()
    } else if STATEMENTS.contains(&word) || after.starts_with(['(', '[']) {
        "statements belong in `run { ... }`, a `proc` or a stencil".to_owned()
    } else {
        did_you_mean(word, DECLARATIONS).unwrap_or_else(|| expected::DECLARATIONS.to_owned())
    };
    Some(about(site.at, word, "does not start a declaration", help))
}

fn statement(site: &Site) -> Option<SyntaxError> {
    let start = if site.rule == Rule::expected_assignment {
        site.start_of(Rule::assignment)?
    } else {
        site.at
    };
    let word = word_at(site.text, start);
    let name_follows =
        !word_at(site.text[start + word.len()..].trim_start_matches([' ', '\t']), 0).is_empty();
    if DECLARATIONS.contains(&word) && (name_follows || site.token() == "{") {
        let help = "move it to the top level; in a block, name a value with `let` or `var`";
        return unclosed_block(site, start)
            .or_else(|| Some(about(start, word, "cannot be declared inside a block", help)));
    }
    if word == "else" {
        return Some(about(
            start,
            word,
            "has no `if` before it",
            "put it right after the `}` of an `if`, with no `;`",
        ));
    }
    let help = did_you_mean(word, STATEMENTS)
        .filter(|_| !STATEMENTS.contains(&word) && !site.rest().starts_with('='));
    help.map(|help| about(start, word, "does not start a statement", help))
}

fn clause(site: &Site) -> Option<SyntaxError> {
    let (_, owner, clauses) = CLAUSES.into_iter().find(|&(rule, ..)| rule == site.rule)?;
    let word = Some(word_at(site.text, site.at)).filter(|word| !word.is_empty())?;
    if clauses.contains(&word) {
        return Some(about(
            site.at,
            word,
            "needs parentheses",
            format!("write `{word}(...)`, with the `(` on its line"),
        ));
    }
    let help = if ["halo", "ghost", "ghosts"].contains(&word) {
        "remove it: ghost layers are inferred; to manage them yourself, give the field `manual_halo(n)`".to_owned()
    } else if let Some((_, home, _)) = CLAUSES.iter().find(|(.., clauses)| clauses.contains(&word))
    {
        format!("move it to the {home}'s declaration")
    } else if DECLARATIONS.contains(&word) {
        "start each declaration on a line of its own".to_owned()
    } else {
        did_you_mean(word, clauses).unwrap_or(expectation(site.rule)?.help().to_owned())
    };
    Some(about(site.at, word, &format!("is not a clause of a {owner}"), help))
}

fn keyword(site: &Site) -> Option<SyntaxError> {
    let word = site.token();
    let after_generator =
        matches!(site.rule, Rule::expected_close_paren | Rule::expected_close_square)
            && matches!(site.parent(), Some(Rule::arguments | Rule::list));
    let (predicate, help) = match (word, site.rule) {
        ("(", Rule::expected_name) if site.parent() == Some(Rule::swap) => {
            return Some(site.error("`swap` takes no parentheses", "write `swap u, v`"));
        }
        (_, Rule::expected_name) if RESERVED.contains(&word) => {
            ("is a reserved word", "choose another name")
        }
        ("then", Rule::expected_block) => (
            "belongs to a conditional value",
            "a statement takes braces: `if c { ... } else { ... }`",
        ),
        ("if", _) if after_generator => {
            ("cannot filter a `for`", "choose in the item: `if c then e else 0 for ...`")
        }
        ("if", Rule::expected_end_of_line) if !site.code_before(site.at).ends_with('}') => {
            ("cannot follow a value", "write `if c then a else b`")
        }
        ("for", _) if matches!(site.parent(), Some(Rule::group | Rule::arguments)) => (
            "cannot stand here",
            "write `sum(e for i in 0..n)` with no other argument, or `[e for i in 0..n]`",
        ),
        _ => return None,
    };
    Some(about(site.at, word, predicate, help))
}
