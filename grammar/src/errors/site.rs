//! The place of a syntax error, with what the grammar had understood up to there.

use unicode_ident::is_xid_continue;

use crate::{Rule, Span, SyntaxError, span_between};

pub struct Site<'text> {
    pub text: &'text str,
    /// The error rule, and the offset at which it matched.
    pub rule: Rule,
    pub at: usize,
    /// The unfinished rules with their starts, outermost first; the error rule is the last.
    open: Vec<(Rule, usize)>,
    comments: Vec<Span>,
    pub last_floor_divide: Option<usize>,
    pub last_finished: Option<Rule>,
}

impl<'text> Site<'text> {
    pub fn new(text: &'text str) -> Self {
        Self {
            text,
            rule: Rule::file,
            at: 0,
            open: Vec::new(),
            comments: Vec::new(),
            last_floor_divide: None,
            last_finished: None,
        }
    }

    pub fn enter(&mut self, rule: Rule, at: usize) {
        (self.rule, self.at) = (rule, at);
        self.open.push((rule, at));
    }

    pub fn leave(&mut self, end: usize) {
        let finished = self.open.pop();
        self.last_finished = finished.map(|(rule, _)| rule);
        match finished {
            Some((Rule::comment, start)) => self.comments.push(span_between(start, end)),
            Some((Rule::floor_divide, start)) => self.last_floor_divide = Some(start),
            _ => {}
        }
    }

    /// The constructs around the error with their starts, innermost first.
    pub fn enclosing(&self) -> impl Iterator<Item = (Rule, usize)> {
        self.open.iter().rev().skip(1).copied()
    }

    pub fn parent(&self) -> Option<Rule> {
        self.enclosing().next().map(|(rule, _)| rule)
    }

    pub fn start_of(&self, wanted: Rule) -> Option<usize> {
        self.enclosing().find(|&(rule, _)| rule == wanted).map(|(_, start)| start)
    }

    pub fn rest(&self) -> &'text str {
        &self.text[self.at..]
    }

    /// The word or the single character at the error; empty at the end of the file.
    pub fn token(&self) -> &'text str {
        match (word_at(self.text, self.at), self.rest().chars().next()) {
            ("", Some(character)) => &self.rest()[..character.len_utf8()],
            (word, _) => word,
        }
    }

    /// The text up to the last token that ends by `offset`.
    pub fn code_before(&self, offset: usize) -> &'text str {
        let mut code = self.text[..offset].trim_end();
        for comment in
            self.comments.iter().rev().skip_while(|comment| comment.range().start >= offset)
        {
            if code.len() > comment.range().end {
                break;
            }
            code = self.text[..comment.range().start].trim_end();
        }
        code
    }

    /// The offset of the first token on the line of `offset`.
    pub fn line_start(&self, offset: usize) -> usize {
        let start = self.text[..offset].rfind('\n').map_or(0, |line_break| line_break + 1);
        offset - self.text[start..offset].trim_start().len()
    }

    /// Where a line or the file ends too soon, that is the empty span after its last token.
    pub fn span(&self) -> Span {
        if self.at_line_end() {
            let end = self.code_before(self.at).len();
            return span_between(end, end);
        }
        span_between(self.at, self.at + self.token().len())
    }

    pub fn at_line_end(&self) -> bool {
        self.rest().is_empty()
            || self.rest().starts_with(['\n', '#'])
            || self.rest().starts_with("\r\n")
    }

    /// An error that points at the token here.
    pub fn error(&self, message: impl Into<String>, help: impl Into<String>) -> SyntaxError {
        SyntaxError::new(self.span(), message, help)
    }
}

pub fn word_at(text: &str, offset: usize) -> &str {
    text[offset..].split(|character| !is_xid_continue(character)).next().unwrap_or_default()
}

/// A word in backticks, clipped so that a message stays one short line.
pub fn quoted(word: &str) -> String {
    match word.char_indices().nth(40) {
        Some((end, _)) => format!("`{}...`", &word[..end]),
        None => format!("`{word}`"),
    }
}
