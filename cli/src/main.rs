//! The `stencilc` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    stencilc::command::main(std::env::args_os().collect(), &[]).into()
}
