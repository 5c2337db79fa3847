//! Finds the comments that tell of a program, or of a name in it.
//!
//! Invariant: the comment that opens a file belongs to the program, and to none of its names.

use itertools::Itertools;
use stencilc_grammar::syntax::{Comment, File};

/// The comment that opens the file, line by line.
pub fn heading<'file>(text: &str, file: &'file File) -> Vec<&'file str> {
    opening(text, file).iter().map(|comment| comment.text.trim()).collect()
}

/// The comments right above the line with this byte, behind it, and under that one, as one line.
pub fn comment_at(text: &str, file: &File, byte: usize) -> String {
    let comments = &file.comments[opening(text, file).len()..];
    let (before, after) =
        comments.split_at(comments.partition_point(|it| it.span.range().start < byte));
    let mut above: Vec<&Comment> = Vec::new();
    let mut next = byte;
    for comment in before.iter().rev() {
        if breaks(&text[comment.span.range().end..next]) != 1 {
            break;
        }
        if !line_before(text, comment).trim().is_empty() {
            // Those in its column go on with a comment behind other code.
            above.retain(|other| column(text, other) != column(text, comment));
            break;
        }
        above.push(comment);
        next = comment.span.range().start;
    }
    let is_behind = |first: &Comment| breaks(&text[byte..first.span.range().start]) == 0;
    let behind = if after.first().is_some_and(is_behind) { run(text, after) } else { &[] };
    above.into_iter().rev().chain(behind).map(|comment| comment.text.trim()).join(" ")
}

fn opening<'file>(text: &str, file: &'file File) -> &'file [Comment] {
    let is_first =
        |comment: &Comment| file.declarations.first().is_none_or(|it| comment.span < it.span);
    if file.comments.first().is_some_and(is_first) { run(text, &file.comments) } else { &[] }
}

/// The first comment, with those that stand alone right under it.
fn run<'file>(text: &str, comments: &'file [Comment]) -> &'file [Comment] {
    let goes_on = |above: &Comment, below: &Comment| {
        let between = &text[above.span.range().end..below.span.range().start];
        between.trim().is_empty()
            && breaks(between) == 1
            && column(text, above) == column(text, below)
    };
    comments.chunk_by(goes_on).next().unwrap_or_default()
}

fn breaks(text: &str) -> usize {
    text.matches('\n').count()
}

fn line_before<'text>(text: &'text str, comment: &Comment) -> &'text str {
    text[..comment.span.range().start].rsplit(['\n', '\u{feff}']).next().unwrap_or_default()
}

fn column(text: &str, comment: &Comment) -> usize {
    line_before(text, comment).chars().count()
}
