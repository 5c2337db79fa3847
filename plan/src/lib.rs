//! The contract between compiler and runtime, as plain serialisable data. Internal to stencilc.
//!
//! A [`Program`] says what to compute. A [`Plan`] adds how one kind of device computes it. The
//! control program drives a [`Machine`], which is either a device or the reference interpreter.

mod arithmetic;
mod checks;
mod control;
mod diagnostic;
mod effects;
pub mod format;
mod ghosts;
mod ids;
mod kernel;
mod loops;
mod machine;
mod naming;
mod places;
mod program;
mod reduction;
mod resident;
mod scalar;
mod schedule;
mod space;
mod storage;
mod tape;
mod uses;
mod verify;

pub use arithmetic::*;
pub use checks::*;
pub use control::*;
pub use diagnostic::*;
pub use effects::*;
pub use ghosts::*;
pub use ids::*;
pub use kernel::*;
pub use loops::*;
pub use machine::*;
pub use naming::*;
pub use places::*;
pub use program::*;
pub use reduction::*;
pub use resident::*;
pub use scalar::*;
pub use schedule::*;
pub use space::*;
pub use stencilc_maths::Function;
pub use storage::*;
pub use tape::{Pair, Quantity, Shelf, Shelves, Tape};
pub use uses::*;
pub use verify::Broken;
