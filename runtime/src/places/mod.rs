//! Fills windows and carries out scatters. Where their cells are is worked out once, and again only
//! when a field or scalar has changed that their places depend on.
//!
//! Invariant: all ranks do that together, as stamps hold nothing that differs from rank to rank.

mod samples;
mod scatters;
mod survey;
mod windows;

pub use samples::{Sampled, Samplers};
pub use scatters::Scatters;
pub use windows::Windows;
