//! `stencilc doctor`: what this machine offers, and how to mend what is amiss.
//!
//! Invariant: a problem is something that will stop a run, if only one with `--device cuda`. What is
//! only absent or slow is a note.

mod cpu;
mod gpu;
mod mpi;

use std::io::{self, Write};

use stencilc::Failure;
use stencilc_plan::Diagnostic;

pub use mpi::probe as probe_mpi;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Ok,
    Note,
    Problem,
}

struct Finding {
    verdict: Verdict,
    subject: String,
    text: String,
    fix: Option<String>,
}

impl Finding {
    fn ok(subject: impl Into<String>, text: impl Into<String>) -> Self {
        Self { verdict: Verdict::Ok, subject: subject.into(), text: text.into(), fix: None }
    }

    fn note(self, fix: impl Into<String>) -> Self {
        Self { verdict: Verdict::Note, fix: Some(fix.into()), ..self }
    }

    fn problem(self, fix: impl Into<String>) -> Self {
        Self { verdict: Verdict::Problem, ..self.note(fix) }
    }
}

/// `refusal` is why this process could not join those of its launcher.
pub fn doctor(refusal: Option<Box<Diagnostic>>) -> Result<(), Failure> {
    let (mut output, mut problems) = (io::stdout(), 0);
    let _ = writeln!(output, "stencilc {}", env!("CARGO_PKG_VERSION"));
    // Each part is shown before the next begins, as a broken driver or MPI may hang.
    let parts: [&dyn Fn() -> _; 3] =
        [&cpu::examine, &gpu::examine, &|| mpi::examine(refusal.as_deref())];
    for examine in parts {
        for Finding { verdict, subject, text, fix } in examine() {
            problems += usize::from(verdict == Verdict::Problem);
            let verdict = format!("{verdict:?}").to_lowercase();
            let mut entry = format!("{verdict:8} {subject}: {text}");
            entry.extend(fix.map(|fix| format!("\nfix: {fix}")));
            let _ = writeln!(output, "{}", entry.replace('\n', "\n         "));
        }
    }
    match problems {
        0 => Ok(()),
        1 => Err(Diagnostic::error("1 problem needs its fix").into()),
        _ => Err(Diagnostic::error(format!("{problems} problems need their fixes")).into()),
    }
}
