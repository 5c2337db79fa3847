//! The public interface.
//!
//! Invariant: no type of another crate of stencilc shows in it, so those stay free to change.

mod arrays;
mod binding;
mod calls;
mod error;
mod gradient;
mod info;
mod part;
#[cfg(feature = "compiler")]
mod program;
mod raw;
#[cfg(feature = "compiler")]
mod replan;
mod setup;
mod simulation;
mod values;

pub use arrays::Element;
pub use error::{Error, Location};
pub use gradient::Gradient;
pub use info::{ArrayInfo, AxisInfo, Callable, ElementType};
pub use part::Part;
#[cfg(feature = "compiler")]
pub use program::Program;
pub use raw::{RawArray, SharedArray};
pub use setup::{Device, Progress, Setup};
pub use simulation::Simulation;
pub use values::{Argument, Value};
