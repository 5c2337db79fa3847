//! Compiles .stn text to a plan and kernels. Internal to stencilc.
//!
//! [`Pipeline`] lists the stages. A module imports only those that stand before it here.

// What all stages share.
mod wording;

mod limits;

pub mod target;

pub mod ir;

pub mod analysis;

// From text to IR, and from IR to IR.
mod decompose;

pub mod frontend;

mod passes;

pub mod interpret;

// From loop nests to a plan and code.
mod memory;

mod kernel;

mod schedule;

mod lower;

mod emit;

mod compiled;

mod pipeline;

pub use compiled::Compiled;
pub use emit::CodeCache;
pub use lower::work::CellWork;
pub use pipeline::{Options, Pipeline};
pub use target::Target;
