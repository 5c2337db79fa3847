//! Places tokens on lines: indents each line, and decides the space between two tokens.
//!
//! Invariant: two tokens share a line exactly if they did in the source.

use std::collections::HashMap;

use super::tokens::{Role, Token, column_after};

const INDENT: usize = 2;

#[derive(Default)]
pub struct Line<'a> {
    /// The indentation and the code; `comments` adds the comment.
    pub text: String,
    pub width: usize,
    indent: usize,
    pub comment: Option<&'a Token<'a>>,
}

/// The file, a block, a statement or a pair of brackets.
#[derive(Default)]
struct Level {
    /// The indentation of the line where it starts, and of the lines within it.
    outer: usize,
    inner: usize,
    is_statement: bool,
    starts_with_if: bool,
    /// Where the source's columns have moved, so that what was aligned stays so.
    moved: HashMap<usize, usize>,
}

pub fn place<'a>(tokens: &'a [Token<'a>]) -> Vec<Line<'a>> {
    let mut page = Page::default();
    let (mut next_code, mut has_opened) = (0, true);
    for (index, token) in tokens.iter().enumerate() {
        let is_comment = |at: usize| tokens.get(at).is_some_and(|it| it.role == Role::Comment);
        while next_code < index || is_comment(next_code) {
            next_code += 1;
        }
        let starts_line = index == 0 || token.breaks > 0;
        if starts_line || token.role != Role::Comment {
            page.end_statement_before(tokens.get(next_code));
        }
        if starts_line {
            let closes = matches!(token.role, Role::CloseBlock | Role::Close);
            page.start_line(token, index > 0, token.breaks > 1 && !has_opened && !closes);
        } else if token.role != Role::Comment && has_space_before(tokens, index) {
            // Statements that share their lines may stand in columns.
            let is_column = token.starts_statement && tokens[index - 1].role == Role::Semicolon;
            page.line.write(&" ".repeat(if is_column { token.blanks.max(1) } else { 1 }));
        }
        if starts_line || token.role != Role::Comment {
            has_opened = matches!(token.role, Role::OpenBlock | Role::Open { .. });
        }
        page.add(token, tokens.get(index + 1));
    }
    page.lines.extend((!tokens.is_empty()).then_some(page.line));
    page.lines
}

fn has_space_before(tokens: &[Token], index: usize) -> bool {
    let is_apart = |at: usize| {
        tokens.get(at).is_some_and(|it| it.breaks + it.blanks > 0 || it.role == Role::Comment)
    };
    match (tokens[index - 1].role, tokens[index].role) {
        (_, Role::Separator | Role::Semicolon | Role::Close | Role::Dot) => false,
        (Role::Open { .. } | Role::Sign | Role::Dot, _) => false,
        (_, Role::Open { touches: true }) => false,
        (Role::OpenBlock, Role::CloseBlock) => false,
        // A blank on either side of an operator gives it one on both.
        (Role::Infix, _) => is_apart(index - 1) || is_apart(index),
        (_, Role::Infix) => is_apart(index) || is_apart(index + 1),
        _ => true,
    }
}

#[derive(Default)]
struct Page<'a> {
    lines: Vec<Line<'a>>,
    line: Line<'a>,
    level: Level,
    enclosing: Vec<Level>,
}

impl<'a> Page<'a> {
    fn end_statement_before(&mut self, next: Option<&Token>) {
        let ends = |it: &Token| {
            it.starts_statement || matches!(it.role, Role::CloseBlock | Role::Semicolon)
        };
        if self.level.is_statement && next.is_none_or(ends) {
            self.leave();
        }
    }

    fn start_line(&mut self, token: &Token, follows_line: bool, follows_gap: bool) {
        let Level { outer, inner, starts_with_if, ref moved, .. } = self.level;
        let indent = match token.role {
            Role::Close | Role::CloseBlock | Role::OpenBlock => outer,
            Role::Word if starts_with_if && token.text == "else" => outer,
            _ => moved.get(&token.column).copied().unwrap_or(inner),
        };
        let line = Line { text: " ".repeat(indent), width: indent, indent, comment: None };
        let finished = std::mem::replace(&mut self.line, line);
        self.lines.extend(follows_line.then_some(finished));
        self.lines.extend(follows_gap.then(Line::default));
    }

    fn add(&mut self, token: &'a Token<'a>, next: Option<&Token>) {
        if token.role == Role::Comment {
            self.line.comment = Some(token);
            return;
        }
        if token.starts_statement {
            let outer = self.line.indent.min(self.level.inner);
            let starts_with_if = token.text == "if";
            let inner = outer + INDENT;
            self.enter(Level {
                outer,
                inner,
                is_statement: true,
                starts_with_if,
                ..Level::default()
            });
        } else if !matches!(token.role, Role::Semicolon | Role::CloseBlock) {
            self.level.moved.insert(token.column, self.line.width);
        }
        self.line.write(token.text);
        match token.role {
            Role::OpenBlock => {
                let outer = self.level.outer;
                self.enter(Level { outer, inner: outer + INDENT, ..Level::default() });
            }
            Role::Open { .. } => {
                let outer = self.line.indent;
                let ends_line = next.is_some_and(|it| it.breaks > 0 || it.role == Role::Comment);
                let inner = if ends_line { outer + INDENT } else { self.line.width };
                self.enter(Level { outer, inner, ..Level::default() });
            }
            Role::Close | Role::CloseBlock => self.leave(),
            _ => {}
        }
    }

    fn enter(&mut self, level: Level) {
        self.enclosing.push(std::mem::replace(&mut self.level, level));
    }

    fn leave(&mut self) {
        self.level = self.enclosing.pop().unwrap_or_default();
    }
}

impl Line<'_> {
    pub fn write(&mut self, text: &str) {
        self.text.push_str(text);
        self.width = column_after(self.width, text);
    }

    pub fn has_code(&self) -> bool {
        self.text.len() > self.indent
    }
}
