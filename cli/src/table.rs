//! Lines up columns.

use std::io::Write;

use itertools::Itertools;
use tabwriter::{Alignment, TabWriter};

/// A tab ends each column.
pub fn aligned(lines: &str, alignment: Alignment) -> String {
    let mut writer = TabWriter::new(Vec::new()).minwidth(0).alignment(alignment);
    // Writing to a vector cannot fail.
    let _ = writer.write_all(lines.as_bytes());
    let bytes = writer.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&bytes).lines().map(str::trim_end).join("\n")
}
