//! Executes a plan on devices and ranks; internal to stencilc.
//!
//! An [`Instance`] is built in layers. Each owns its state, and is lent the one below:
//! `strategy` (when steps run), `step` (one of them), `places` (its windows, and scatters),
//! `halo` (its ghost cells), `launch` (its
//! kernels) and `memory`.

mod boxes;
pub mod comm;
pub mod device;
pub mod execute;
mod files;
mod halo;
mod instance;
mod launch;
mod memory;
mod module;
mod places;
mod step;
mod strategy;
pub mod tune;
pub mod watch;

pub use halo::{Freight, Traffic};
pub use instance::{Instance, Settings, Statistics, default_gradient_memory};
pub use launch::{Direction, Strided};
pub use memory::{Allocations, Inheritance};
pub use module::Module;
