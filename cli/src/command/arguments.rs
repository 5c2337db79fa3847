//! The command line's grammar.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use stencilc::Emit;

/// The compute capabilities up to 9.0 that kernels can be made for. Newer GPUs run that PTX too.
const CAPABILITIES: [u32; 8] = [70, 72, 75, 80, 86, 87, 89, 90];
const MOST_THREADS: u64 = stencilc_runtime::device::MOST_THREADS as u64;
pub const MOST_RANKS: u64 = i32::MAX as u64;

#[derive(Parser)]
#[command(name = "stencilc", version, about)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Compile and run a program, or run a built one; under mpirun, on all its ranks
    Run(Run),
    /// Compile a program for the GPU into DIR/NAME.ptx and DIR/NAME.plan.json
    Build(Build),
    /// Report a program's errors without running it
    Check(Check),
    /// Show each stencil's footprint, cost, exchanges and schedules, the blocks and the memory
    Explain(Explain),
    /// Format programs in place
    Fmt {
        /// .stn files
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Write nothing, and fail if a file would change
        #[arg(long)]
        check: bool,
    },
    /// Report on this machine's CPU, GPUs and MPI, with a fix for what is amiss
    Doctor {
        #[arg(long, hide = true)]
        probe_mpi: bool,
    },
    /// Serve an editor on standard input and output
    Lsp {
        /// Editors pass this; there is no other way
        #[arg(long, hide = true)]
        stdio: bool,
    },
    /// Print a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Run {
    /// A .stn file, or a folder that `build` wrote. `run FILE --help` lists its params
    #[arg(value_name = "FILE|DIR")]
    pub program: PathBuf,
    #[command(flatten)]
    pub params: Params,
    /// Where to compute
    #[arg(long, value_enum, default_value_t = Device::Auto)]
    pub device: Device,
    /// CPU threads for each rank [default: its share of the node's cores]
    #[arg(long, value_name = "N", value_parser = count::<MOST_THREADS>)]
    pub threads: Option<NonZeroUsize>,
    /// Round each operation as it is written
    #[arg(long)]
    pub strict_fp: bool,
    /// Stop at the first stencil that stores a NaN or an infinity, and name the cell
    #[arg(long)]
    pub trap_nan: bool,
    /// Run again in the reference interpreter, and compare all fields and buffers
    #[arg(long)]
    pub validate: bool,
    /// The difference that --validate allows, as a fraction of a field's largest value
    /// [default: 1e-10 for f64, 1e-4 for f32, 1e-2 for f16, 5e-2 for bf16]
    #[arg(long, value_name = "FRACTION", value_parser = fraction)]
    #[arg(requires = "validate", conflicts_with = "strict_fp")]
    pub tolerance: Option<f64>,
    /// Go on from the checkpoint in DIR
    #[arg(long, value_name = "DIR")]
    pub resume: Option<PathBuf>,
    /// Likewise, but start afresh if DIR has no checkpoint
    #[arg(long, value_name = "DIR", conflicts_with = "resume")]
    pub resume_if_present: Option<PathBuf>,
    /// Take this schedule in each loop that has it
    #[arg(long, value_name = "NAME")]
    pub schedule: Option<String>,
    /// Take the model's schedules, without timing others or using the cache
    #[arg(long)]
    pub no_tune: bool,
    #[command(flatten)]
    pub budget: Budget,
    /// Show the time, GB/s and share of the measured roofline of each stencil and exchange
    #[arg(long)]
    pub profile: bool,
    /// Write a timeline of all ranks, as JSON that Perfetto opens
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Leave out the device, the progress bar and the summary
    #[arg(long, short)]
    pub quiet: bool,
    /// Pass messages through host memory even if MPI says that it takes device pointers
    #[arg(long)]
    pub no_cuda_aware_mpi: bool,
}

#[derive(Args)]
pub struct Build {
    #[command(flatten)]
    pub program: Check,
    /// The folder to write to
    #[arg(long, short, value_name = "DIR")]
    pub output: PathBuf,
    /// The oldest GPU that the PTX is for
    #[arg(long, default_value = "sm_90", value_parser = capability)]
    pub arch: u32,
    /// Forms of the kernels to write
    #[arg(long, value_enum, value_delimiter = ',', value_name = "FORMS")]
    pub emit: Vec<Emit>,
    /// Round each operation as it is written
    #[arg(long)]
    pub strict_fp: bool,
}

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub program: Check,
    /// CPU threads for each rank [default: this machine's cores]
    #[arg(long, value_name = "N", value_parser = count::<MOST_THREADS>)]
    pub threads: Option<NonZeroUsize>,
    /// Round each operation as it is written
    #[arg(long)]
    pub strict_fp: bool,
    #[command(flatten)]
    pub budget: Budget,
}

#[derive(Args)]
pub struct Budget {
    /// What a gradient may keep on each rank, such as 500MB or 2GiB [default: half of what is free]
    #[arg(long, value_name = "SIZE", value_parser = stencilc::parse_size)]
    pub gradient_memory: Option<u64>,
}

#[derive(Args)]
pub struct Check {
    /// A .stn file
    pub file: PathBuf,
    #[command(flatten)]
    pub params: Params,
    /// The number of ranks that it will run on
    #[arg(long, value_name = "N", default_value = "1", value_parser = count::<MOST_RANKS>)]
    pub ranks: NonZeroUsize,
    /// Also compile a call for a host program, such as `diffuse` or `advance(i64, f64)`
    #[arg(long = "export", value_name = "CALL")]
    pub exports: Vec<String>,
}

#[derive(Args)]
pub struct Params {
    /// Give a param another value
    #[arg(short = 'D', value_name = "NAME=VALUE", value_parser = define)]
    pub defines: Vec<(String, String)>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Device {
    /// A GPU if there is one, else the CPU
    Auto,
    Cpu,
    /// A GPU, or fail
    Cuda,
}

fn define(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE, as in `-D n=64`")?;
    Ok((name.trim().into(), value.into()))
}

fn count<const MOST: u64>(text: &str) -> Result<NonZeroUsize, String> {
    let count = text.parse().ok().filter(|count: &NonZeroUsize| count.get() as u64 <= MOST);
    count.ok_or_else(|| format!("write a whole number from 1 to {MOST}"))
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    let fraction = text.parse().ok().filter(|&value: &f64| value >= 0.0 && value.is_finite());
    fraction.ok_or("write a number from 0 up, such as 1e-6")
}

fn capability(text: &str) -> Result<u32, String> {
    let number = text.strip_prefix("sm_").and_then(|digits| digits.parse().ok());
    number.filter(|number| CAPABILITIES.contains(number) || *number >= 100).ok_or_else(|| {
        let names = CAPABILITIES.map(|capability| format!("sm_{capability}"));
        format!("write one of {}, or sm_100 or later", names.join(", "))
    })
}
