//! The syntax of .stn programs; internal to stencilc.
