//! A program's text with all that it imports, and its params: enough to compile it anywhere.
//!
//! Invariant: built plans of every release embed this, so its serialised form only ever grows.

#[cfg(feature = "compiler")]
mod reading;

#[cfg(feature = "compiler")]
pub use reading::{imported_file, parse_program, read_source};
use serde::{Deserialize, Serialize};
use stencilc_plan::Source;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// The main file first.
    sources: Vec<Source>,
    imports: Vec<Import>,
    /// Names and values, as `-D` takes them.
    pub(crate) defines: Vec<(String, String)>,
    /// As `--export` takes them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) exports: Vec<String>,
    /// Whether a host program may add to those, so that it needs no entry point yet.
    #[serde(skip)]
    pub(crate) is_hosted: bool,
}

/// Which of the sources an `import` names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Import {
    importer: String,
    path: String,
    source: usize,
}
