//! End-to-end tests of stencilc.
