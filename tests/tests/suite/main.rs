//! The end-to-end tests. They share one binary, because linking takes longer than most of them.

mod built;
mod command_line;
mod conformance;
mod fusion;
mod gpu_launches;
mod programs;
mod tuning;
mod validation;
mod workloads;
mod collectives;
mod faults;
mod ghosts;
mod traffic;
