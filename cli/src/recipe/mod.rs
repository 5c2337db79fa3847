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
    defines: Vec<(String, String)>,
    /// As `--export` takes them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    exports: Vec<String>,
}

/// Which of the sources an `import` names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Import {
    importer: String,
    path: String,
    source: usize,
}
