//! The contract between compiler and runtime; internal to stencilc.
