//! A stencil compiler for GPUs, CPUs and MPI clusters.
