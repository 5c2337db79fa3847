//! Executes a plan on devices and ranks; internal to stencilc.

pub mod execute;
mod files;
