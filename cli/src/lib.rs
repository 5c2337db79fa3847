//! Joins the compiler and the runtime for the `stencilc` command.
//!
//! All of this library is internal to stencilc, and may change in any release.

mod build;
mod built;
mod failure;
mod recipe;
mod run;
mod validate;

#[doc(hidden)]
pub use self::{
    build::{BuildSettings, Emit, build},
    failure::Failure,
    recipe::{Recipe, parse_program, read_source},
    run::{Event, RunSettings, run},
    validate::{Tolerance, validate},
};

/// The stack of a thread that compiles or runs a program. The passes recurse as deeply as the
/// program nests, and only what they touch takes memory.
#[doc(hidden)]
pub const STACK_BYTES: usize = 1 << 30;
