//! Adds the comments to their lines.
//!
//! Invariant: the comments behind code that shared a column in a paragraph share one again.

use std::collections::HashMap;

use super::lines::Line;

/// The fewest spaces between code and its comment.
const LEAST_GAP: usize = 2;

pub fn align(lines: &mut [Line]) {
    for paragraph in lines.split_mut(|line| !line.has_code() && line.comment.is_none()) {
        // For each column of the source: the widest code before it, and the narrowest gap.
        let mut groups = HashMap::new();
        for line in paragraph.iter().filter(|line| line.has_code()) {
            let Some(comment) = line.comment else { continue };
            let (width, gap) = groups.entry(comment.column).or_insert((0, usize::MAX));
            (*width, *gap) = (line.width.max(*width), comment.blanks.min(*gap));
        }
        let mut column_above = None;
        for line in paragraph {
            // A comment right under one that follows code goes on with it.
            let column = line.comment.map(|comment| comment.column);
            column_above = column.filter(|_| line.has_code() || column == column_above);
            if let Some((width, gap)) = column_above.map(|column| groups[&column]) {
                if !line.has_code() {
                    (line.text, line.width) = (String::new(), 0);
                }
                line.write(&" ".repeat(width + gap.max(LEAST_GAP) - line.width));
            }
            line.write(line.comment.map_or("", |comment| comment.text));
        }
    }
}
