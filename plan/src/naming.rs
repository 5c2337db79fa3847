//! Names places in a program for reports.

use crate::{Program, SourceSpan};

const LONGEST_EXCERPT: usize = 48;

/// Such as "line 12", or "lattice.stn, line 3" in an import.
pub fn place(program: &Program, span: SourceSpan) -> String {
    let Some(source) = program.sources.get(span.file as usize) else { return String::new() };
    let before = source.text.bytes().take(span.start as usize);
    let line = 1 + before.filter(|&byte| byte == b'\n').count();
    if span.file == 0 {
        format!("line {line}")
    } else {
        format!("{}, line {line}", visible(&source.name))
    }
}

/// The beginning of what stands there, on one line.
pub fn excerpt(program: &Program, span: SourceSpan) -> String {
    let source = program.sources.get(span.file as usize);
    let text = source.and_then(|source| source.text.get(span.start as usize..span.end as usize));
    let text = visible(&text.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" "));
    match text.char_indices().nth(LONGEST_EXCERPT) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

/// A terminal would obey control characters.
fn visible(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// A statement as a message names it: its text, and then its place.
pub fn quoted(program: &Program, span: SourceSpan) -> String {
    format!("`{}` ({})", excerpt(program, span), place(program, span))
}
