//! Runs the control program on a machine.

use std::io::Write;
use std::path::Path;

use stencilc_plan::{Diagnostic, Machine, Program, Ranks, Result};

pub struct Options<'a> {
    /// Where rank 0 prints.
    pub output: &'a mut dyn Write,
    /// The folder of a checkpoint to go on from.
    pub resume: Option<&'a Path>,
    /// Whether the machine rounds each operation as written. A checkpoint resumes only the same way.
    pub strict_fp: bool,
    /// Repeats an earlier run on its clock readings and inputs, printing and writing nothing.
    pub replay: Option<&'a Record>,
    /// Whether to keep what a replay needs.
    pub record: bool,
}

/// What one rank of a run took from outside the program.
#[derive(Debug, Default)]
pub struct Record {}

/// Collective. Runs `program` to its end, and waits for the device.
pub fn execute(_: &Program, _: &mut dyn Machine, _: &dyn Ranks, _: Options) -> Result<Record> {
    Err(Diagnostic::error("running a program is not supported yet"))
}
