//! Converts between bytes and the protocol's lines and UTF-16 columns.
//!
//! Invariant: a place outside the text is the nearest one inside it.

use lsp_types::{Position, Range};
use stencilc_plan::SourceSpan;

pub fn range(text: &str, span: SourceSpan) -> Range {
    Range::new(position(text, span.start as usize), position(text, span.end as usize))
}

pub fn position(text: &str, byte: usize) -> Position {
    let byte = text.floor_char_boundary(byte);
    let (line, start) =
        line_starts(text).take_while(|&start| start <= byte).enumerate().last().unwrap_or_default();
    Position::new(line as u32, text[start..byte].encode_utf16().count() as u32)
}

pub fn byte(text: &str, position: Position) -> usize {
    let start = line_starts(text).nth(position.line as usize).unwrap_or(text.len());
    let mut units = 0;
    let before = text[start..].chars().take_while(|&character| {
        units += character.len_utf16();
        units <= position.character as usize && !matches!(character, '\n' | '\r')
    });
    start + before.map(char::len_utf8).sum::<usize>()
}

/// To the protocol, a carriage return alone ends a line too.
fn line_starts(text: &str) -> impl Iterator<Item = usize> {
    let ends = text.match_indices(['\n', '\r']).filter(|&(at, _)| !text[at..].starts_with("\r\n"));
    [0].into_iter().chain(ends.map(|(at, _)| at + 1))
}
