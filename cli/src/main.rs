//! The `stencilc` command.

mod command;

use std::process::ExitCode;

use stencilc_plan::Diagnostic;

fn main() -> ExitCode {
    match std::thread::Builder::new().stack_size(stencilc::STACK_BYTES).spawn(command::main) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => {
            let failure = Diagnostic::error(format!("cannot reserve a stack of 1 GB: {error}"));
            command::report(&failure.help("raise the limit on virtual memory, `ulimit -v`").into());
            ExitCode::FAILURE
        }
    }
}
