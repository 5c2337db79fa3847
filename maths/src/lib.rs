//! The maths functions that every device shares; internal to stencilc.
