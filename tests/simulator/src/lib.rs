//! A strict stand-in for the CUDA driver that runs PTX on the CPU.
