//! The C interface, of which cbindgen makes `include/stencilc.h`.

// All functions trust the pointers that they are given, but for NULL.
#![allow(non_camel_case_types, clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]

pub mod arrays;
pub mod boundary;
pub mod calls;
pub mod setup;
