//! The end-to-end tests. They share one binary, because linking takes longer than most of them.

mod built;
mod command_line;
mod conformance;
mod fusion;
mod gallery;
mod gpu_launches;
mod programs;
mod ptx;
mod skewed_tiles;
mod tuning;
mod validation;
mod workloads;
mod collectives;
mod faults;
mod ghosts;
mod traffic;
