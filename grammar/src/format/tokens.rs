//! Cuts a program into tokens, each with its role in the parse tree and its place in the text.
//!
//! Invariant: the tokens hold all of the text but its blanks.

use pest::iterators::{Pair, Pairs};

use crate::Rule;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A name, keyword, literal, comparison or assignment: it stands between spaces.
    Word,
    /// Arithmetic and `..`, which the author may write with spaces or without.
    Infix,
    Sign,
    /// `(` or `[`. That of a call or an index touches what comes before it.
    Open {
        touches: bool,
    },
    Close,
    OpenBlock,
    CloseBlock,
    /// `,` or `:`
    Separator,
    Semicolon,
    Dot,
    Comment,
}

pub struct Token<'text> {
    pub text: &'text str,
    pub role: Role,
    /// Whether it is the first of a declaration, or of a line in braces.
    pub starts_statement: bool,
    /// The line breaks before it, and the blanks since the last of them or the previous token.
    pub breaks: usize,
    pub blanks: usize,
    pub column: usize,
}

pub fn split<'text>(text: &'text str, pairs: Pairs<'text, Rule>) -> Vec<Token<'text>> {
    let done = if text.starts_with('\u{FEFF}') { '\u{FEFF}'.len_utf8() } else { 0 };
    let mut splitter = Splitter { text, done, ..Splitter::default() };
    // The last pair is the end of the input.
    pairs.for_each(|pair| splitter.child(pair, Rule::file));
    splitter.tokens
}

/// The column after `text`, which starts at `column`.
pub fn column_after(column: usize, text: &str) -> usize {
    match text.rsplit_once('\n') {
        Some((_, last)) => last.chars().count(),
        None => column + text.chars().count(),
    }
}

#[derive(Default)]
struct Splitter<'text> {
    text: &'text str,
    /// The bytes that have been read.
    done: usize,
    tokens: Vec<Token<'text>>,
    starts_statement: bool,
    breaks: usize,
    blanks: usize,
    column: usize,
}

impl<'text> Splitter<'text> {
    fn child(&mut self, pair: Pair<'text, Rule>, parent: Rule) {
        use Rule::*;
        let (rule, span) = (pair.as_rule(), pair.as_span());
        self.between_children(span.start(), parent);
        if matches!(parent, file | block | level_body | exchange_body | function_body)
            && rule != comment
        {
            self.starts_statement = true;
        }
        let role = match (rule, parent) {
            (comment, _) => Role::Comment,
            (minus | plus, signed | sweep) => Role::Sign,
            (plus | minus | times | divide, assignment) => {
                return self.push(span.end() + "=".len(), Role::Word);
            }
            (plus | minus | times | divide | floor_divide | modulo | power, _) => Role::Infix,
            (name | integer | real | string | plain_string, _) => Role::Word,
            (less | less_equal | greater | greater_equal | equal | not_equal, _) => Role::Word,
            // An output without a label is named by its text, in the file that the program writes.
            (argument, outputs) if pair.clone().into_inner().len() == 1 => Role::Word,
            (items, region) => return self.children(pair, list),
            _ => return self.children(pair, rule),
        };
        self.push(span.end(), role);
    }

    fn children(&mut self, pair: Pair<'text, Rule>, rule: Rule) {
        let end = pair.as_span().end();
        pair.into_inner().for_each(|child| self.child(child, rule));
        self.between_children(end, rule);
    }

    /// Reads up to `end` the blanks, keywords and punctuation of `rule`, which have no pairs.
    fn between_children(&mut self, end: usize, rule: Rule) {
        while self.done < end {
            let rest = &self.text.as_bytes()[self.done..end];
            let (length, role) = match rest {
                [b'\n', ..] => {
                    (self.breaks, self.blanks, self.column) = (self.breaks + 1, 0, 0);
                    self.done += 1;
                    continue;
                }
                [b' ' | b'\t' | b'\r', ..] => {
                    (self.blanks, self.column) = (self.blanks + 1, self.column + 1);
                    self.done += 1;
                    continue;
                }
                [b'(' | b'[', ..] => {
                    let touches =
                        !matches!(rule, Rule::group | Rule::list | Rule::axes | Rule::paddings);
                    (1, Role::Open { touches })
                }
                [b')' | b']', ..] => (1, Role::Close),
                [b'{', ..] => (1, Role::OpenBlock),
                [b'}', ..] => (1, Role::CloseBlock),
                [b',' | b':', ..] => (1, Role::Separator),
                [b';', ..] => (1, Role::Semicolon),
                [b'.', b'.', ..] => (2, Role::Infix),
                [b'.', ..] => (1, Role::Dot),
                _ => (
                    rest.iter().take_while(|it| it.is_ascii_alphabetic()).count().max(1),
                    Role::Word,
                ),
            };
            self.push(self.done + length, role);
        }
    }

    fn push(&mut self, end: usize, role: Role) {
        let text = &self.text[self.done..end];
        self.tokens.push(Token {
            text: text.trim_end(),
            role,
            starts_statement: std::mem::take(&mut self.starts_statement),
            breaks: std::mem::take(&mut self.breaks),
            blanks: std::mem::take(&mut self.blanks),
            column: self.column,
        });
        (self.done, self.column) = (end, column_after(self.column, text));
    }
}
