//! Compiles .stn text to a plan and kernels. Internal to stencilc.
//!
//! `check` turns text into a checked program, which `interpret` evaluates as it stands and
//! [`compile`] simplifies, lowers to a plan, and emits as code on demand.

pub mod check;
mod compiled;
mod emit;
pub mod interpret;
pub mod ir;
mod lower;
mod simplify;
mod trap;

pub use compiled::{Compiled, Options, Target, compile, compile_for};
pub use emit::Host;
pub use lower::work::CellWork;
pub use simplify::simplify;
pub use trap::trap_nan;
