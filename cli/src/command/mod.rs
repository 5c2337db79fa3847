//! Carries out a command line.
//!
//! Invariant: under a launcher everything is said once, and before any other rank fails.

mod arguments;
mod bar;
mod doctor;
mod format;
mod lsp;
mod narrator;
mod panics;
mod params;
mod profile;
mod signals;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Instant;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use stencilc::{BuildSettings, Failure, GradientMemory, Recipe, RunSettings};
use stencilc_compiler::Target;
use stencilc_plan::{Cause, Diagnostic, Ranks};
use stencilc_runtime::comm::{Outcome, World, library};
use stencilc_runtime::device::{self, DeviceChoice};

use self::arguments::{Arguments, Build, Check, Command, Device, Explain, Run};
use self::bar::Bar;
use self::narrator::Narrator;

const SUCCESS: u8 = 0;
const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;

/// What this executable must be given first to be the command, as Python must `-m stencilc`.
static OWN_ARGUMENTS: OnceLock<&[&str]> = OnceLock::new();

/// Gives the exit status. The arguments begin with the command's name.
pub fn main(arguments: Vec<OsString>, own_arguments: &'static [&'static str]) -> u8 {
    OWN_ARGUMENTS.get_or_init(|| own_arguments);
    match std::thread::Builder::new()
        .stack_size(stencilc::STACK_BYTES)
        .spawn(|| carry_out(arguments))
    {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => {
            let failure = Diagnostic::error(format!("cannot reserve a stack of 1 GB: {error}"));
            report(&failure.help("raise the limit on virtual memory, `ulimit -v`").into());
            FAILURE
        }
    }
}

fn carry_out(words: Vec<OsString>) -> u8 {
    let launched = Instant::now();
    signals::survive_file_size_limit();
    let result = match Arguments::try_parse_from(&words).map(|arguments| arguments.command) {
        Ok(Command::Run(arguments)) => {
            return with_ranks(|world| run(&arguments, world?, launched));
        }
        Ok(Command::Doctor { probe_mpi: false }) => {
            return with_ranks(|world| match world {
                Ok(world) if world.rank() > 0 => Ok(()),
                _ => doctor::doctor(world.err()),
            });
        }
        // The rest needs no MPI, and so works even where a launcher's variables only linger.
        _ if !library::is_first_process() => Ok(()),
        Err(answer) => match params::program_in(words) {
            Some(program) if answer.kind() == ErrorKind::DisplayHelp => {
                help_with(&program, &answer)
            }
            _ => return answer_usage(&answer),
        },
        Ok(Command::Build(arguments)) => build(&arguments),
        Ok(Command::Check(arguments)) => check(&arguments).map(drop),
        Ok(Command::Explain(arguments)) => explain(&arguments),
        Ok(Command::Fmt { files, check }) => format::format(&files, check),
        Ok(Command::Doctor { probe_mpi: true }) => doctor::probe_mpi().and_then(show),
        Ok(Command::Lsp { .. }) => lsp::serve(),
        Ok(Command::Completions { shell }) => show(completions(shell)),
    };
    finish_alone(result)
}

/// Joins the launcher's other processes, if any. One of them learns why, if that fails.
fn with_ranks(work: impl FnOnce(stencilc_plan::Result<&World>) -> Result<(), Failure>) -> u8 {
    panics::end_all_ranks_at_a_panic();
    let world = match World::start() {
        Outcome::Done(world) => world,
        Outcome::Report(refusal) => return finish_alone(work(Err(refusal))),
        // If another process failed first, the launcher could end the one that speaks too soon.
        Outcome::Silent => return SUCCESS,
    };
    let result = work(Ok(&world));
    let verdict = result.as_ref().map_err(|failure| failure.diagnostic.clone());
    match (world.conclude(verdict), &result) {
        (Outcome::Done(()), _) => return SUCCESS,
        (Outcome::Report(cause), Err(failure)) if cause.cause != Cause::ClosedOutput => {
            report(failure)
        }
        _ => {}
    }
    // The launcher passes on the status of whichever rank ends first, so all give the same.
    result.err().as_ref().map_or(FAILURE, status_of)
}

fn finish_alone(result: Result<(), Failure>) -> u8 {
    result.inspect_err(report).err().as_ref().map_or(SUCCESS, status_of)
}

fn status_of(failure: &Failure) -> u8 {
    if failure.wrong_usage { WRONG_USAGE } else { FAILURE }
}

fn report(failure: &Failure) {
    // There is nowhere to say that standard error is closed.
    let _ = writeln!(anstream::stderr(), "{}", failure.render(true));
}

/// Prints the help, the version, or what is wrong with the command line.
fn answer_usage(answer: &clap::Error) -> u8 {
    let _ = answer.print();
    if answer.use_stderr() { WRONG_USAGE } else { SUCCESS }
}

/// Prints the help of `run`, and then the program's own.
fn help_with(program: &Path, help: &clap::Error) -> Result<(), Failure> {
    let _ = help.print();
    show(params::help(program)?)
}

fn completions(shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "stencilc", &mut script);
    script
}

fn show(text: impl AsRef<[u8]>) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Diagnostic::error(format!("cannot write to standard output: {error}")).into())
        }
        _ => Ok(()),
    }
}

fn run(arguments: &Run, world: &World, launched: Instant) -> Result<(), Failure> {
    let bar = Bar::default();
    let has_bar = world.rank() == 0 && !arguments.quiet && io::stderr().is_terminal();
    let pace = has_bar.then(|| bar.pace());
    let settings = RunSettings {
        defines: &arguments.params.defines,
        device: match arguments.device {
            Device::Auto => DeviceChoice::Auto,
            Device::Cpu => DeviceChoice::Cpu,
            Device::Cuda => DeviceChoice::Cuda,
        },
        threads: arguments.threads.map(NonZeroUsize::get),
        strict_fp: arguments.strict_fp,
        trap_nan: arguments.trap_nan,
        validate: arguments.validate,
        tolerance: arguments.tolerance,
        resume: arguments.resume.as_deref().or(arguments.resume_if_present.as_deref()),
        may_start_afresh: arguments.resume_if_present.is_some(),
        cuda_aware_mpi: !arguments.no_cuda_aware_mpi,
        schedule: arguments.schedule.as_deref(),
        tune: !arguments.no_tune,
        gradient_memory: arguments.budget.gradient_memory,
        pace: pace.as_ref(),
        profile: arguments.profile,
        trace: arguments.trace.as_deref(),
    };
    signals::tidy_up_when_stopped(world.rank() == 0)
        .map_err(|error| Diagnostic::error(format!("cannot watch for signals: {error}")))?;
    let mut narrator = Narrator::new(world, arguments.quiet, launched);
    let result =
        stencilc::run(&arguments.program, settings, world, &mut bar.output(), &mut |event| {
            bar.clear();
            narrator.show(&event);
        });
    signals::note_end_of_run();
    bar.clear();
    result
}

fn explain(arguments: &Explain) -> Result<(), Failure> {
    let (_, ir) = check(&arguments.program)?;
    let threads = arguments.threads.map(NonZeroUsize::get);
    let cpu = device::open(DeviceChoice::Cpu, threads, &World::in_process(1)[0])?;
    let targets = [Target::this_cpu(cpu.threads()), Target::RECENT_GPU];
    let memory = arguments
        .budget
        .gradient_memory
        .map_or(GradientMemory::ShareOf(cpu.available_bytes()), GradientMemory::Given);
    show(stencilc::explain(&ir, targets, arguments.strict_fp, memory)?)
}

fn build(arguments: &Build) -> Result<(), Failure> {
    let (recipe, ir) = check(&arguments.program)?;
    let settings = BuildSettings {
        folder: &arguments.output,
        capability: arguments.arch,
        emit: &arguments.emit,
        strict_fp: arguments.strict_fp,
    };
    let written = stencilc::build(recipe, &ir, &settings)
        .map_err(|diagnostic| Failure::within(&ir.program.sources, diagnostic))?;
    for file in written {
        let _ = writeln!(io::stderr(), "wrote {}", file.display());
    }
    Ok(())
}

fn check(arguments: &Check) -> Result<(Recipe, stencilc_compiler::ir::Ir), Failure> {
    let Check { file, params, ranks, exports } = arguments;
    let main = stencilc::read_source(file).map_err(Diagnostic::error)?;
    let (recipe, ir) = Recipe::exporting(main, &params.defines, exports, ranks.get())?;
    for warning in Failure::warnings_of(&ir) {
        let _ = writeln!(anstream::stderr(), "{}", warning.render_warning(true));
    }
    Ok((recipe, ir))
}
