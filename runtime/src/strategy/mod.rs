//! Carries out the strategies of a plan's loops. Work is put off until something looks at the
//! fields, and then runs in time blocks. What may wait, and how it may run, the plan has decided.
//!
//! Invariant: all ranks put off and catch up alike, as only collective calls and global boxes decide.

mod admission;
mod calls;
mod iterations;
mod queries;
mod slabs;
mod sparse;
mod tiles;
mod trials;

pub use admission::{Admissions, load_expected};
pub use calls::Calls;
pub use iterations::Iterations;
pub use slabs::Buffered;
pub use trials::Chooser;
