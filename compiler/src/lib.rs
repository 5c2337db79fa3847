//! Compiles .stn text to a plan and kernels; internal to stencilc.
