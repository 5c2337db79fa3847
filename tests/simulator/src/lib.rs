//! A strict stand-in for the CUDA driver that runs PTX on the CPU; see docs/simulator.md.
//!
//! `api` exports the driver's C functions, `driver` holds contexts and deferred stream work, `ptx`
//! decodes text into kernels, `machine` runs them, and `memory` checks every access.

mod api;
mod driver;
mod fault;
mod machine;
mod memory;
mod ptx;
mod settings;
