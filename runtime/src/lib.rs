//! Executes a plan on devices and ranks; internal to stencilc.

mod boxes;
pub mod comm;
pub mod device;
pub mod engine;
pub mod execute;
mod files;
pub mod tune;
pub mod watch;
