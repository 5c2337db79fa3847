//! Answers an editor's questions: where a name is defined, and what it stands for.
//!
//! Invariant: the answers need only the syntax to be right. An error elsewhere makes them shorter.

mod descriptions;
mod footprints;
mod references;

pub use references::Reference;
