//! Compiles .stn text to a plan and kernels. Internal to stencilc.

pub mod interpret;
pub mod ir;
