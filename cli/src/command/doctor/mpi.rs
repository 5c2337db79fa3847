//! The MPI library, whether it starts and is CUDA-aware, and whether `mpirun` belongs to it.

use std::process::{Command, Stdio};

use itertools::Itertools;
use stencilc::Failure;
use stencilc_plan::Diagnostic;
use stencilc_runtime::comm;

use super::Finding;

/// Begins the child's answer, if that is no. The reason follows.
const UNAWARE: &str = "not CUDA-aware: ";

pub(super) fn examine(refusal: Option<&Diagnostic>) -> Vec<Finding> {
    if let Some(Diagnostic { message, help, .. }) = refusal {
        return vec![Finding::ok("MPI", message).problem(help.clone().unwrap_or_default())];
    }
    let Some(library) = comm::library::name() else {
        let found = Finding::ok("MPI", "left out of this build, so programs run on one rank");
        return vec![
            found.note("build stencilc with the feature `mpi`, or install mpi4py beside the wheel"),
        ];
    };
    let found = Finding::ok("MPI", &library);
    // A launcher's process cannot hand its place to a child, and has started MPI already.
    let is_launched = comm::library::is_running();
    let answer = match is_launched {
        true => probe().map_err(|failure| failure.diagnostic.message),
        false => probe_in_child(),
    };
    let mut findings = match answer.as_ref().map(|answer| reason_in(answer)) {
        Ok(None) => vec![found, Finding::ok("CUDA-aware MPI", "yes")],
        Ok(Some(reason)) => vec![
            found,
            Finding::ok("CUDA-aware MPI", format!("no, as {reason}; messages between GPUs pass through host memory"))
                .note("for several GPUs, use an MPI whose support for CUDA is built in and turned on"),
        ],
        Err(why) => vec![
            Finding::ok("MPI", format!("{library} does not start:\n{why}"))
                .problem("check MPI's variables in the environment, or load the module that stencilc was built with"),
        ],
    };
    findings.extend((!is_launched).then(|| launcher(&library)));
    findings
}

/// The child's part of [`probe_in_child`].
pub fn probe() -> Result<String, Failure> {
    let reason = comm::library::why_not_cuda_aware()?;
    Ok(reason.map(|reason| format!("{UNAWARE}{reason}\n")).unwrap_or_default())
}

fn reason_in(answer: &str) -> Option<&str> {
    answer.lines().find_map(|line| line.strip_prefix(UNAWARE))
}

/// Only a started MPI knows whether it is CUDA-aware, and one that cannot start ends its process.
fn probe_in_child() -> Result<String, String> {
    let mut child = Command::new(std::env::current_exe().map_err(|error| error.to_string())?);
    child.args(crate::command::OWN_ARGUMENTS.get().copied().unwrap_or_default());
    // Open MPI would start a daemon for a process without a launcher.
    child.args(["doctor", "--probe-mpi"]).env("OMPI_MCA_ess_singleton_isolated", "1");
    // In a shell that Slurm started, MPI would look for the step's other tasks.
    let is_of_step = |name: &str| {
        ["SLURM_", "PMI_", "PMIX_", "PALS_"].iter().any(|prefix| name.starts_with(prefix))
            && !name.starts_with("PMIX_MCA_")
    };
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_of_step(&name.to_string_lossy())) {
        child.env_remove(name);
    }
    let output = child.stdin(Stdio::null()).output().map_err(|error| error.to_string())?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(complaint.lines().filter(|line| line.contains(char::is_alphabetic)).take(8).join("\n"))
}

fn launcher(library: &str) -> Finding {
    let finding = |text: &str| Finding::ok("mpirun", text);
    let Ok(output) = Command::new("mpirun").arg("--version").stdin(Stdio::null()).output() else {
        return finding("not on the PATH")
            .note(format!("for several ranks, install the launcher of {library}, or use `srun`"));
    };
    let version = String::from_utf8_lossy(&output.stdout);
    let version = version.lines().take(2).flat_map(str::split_whitespace).join(" ");
    let is_open_mpi = |text: &str| ["Open MPI", "OpenRTE"].iter().any(|name| text.contains(name));
    if version.is_empty() {
        finding("`mpirun --version` gives no answer")
            .note(format!("make sure that it is the launcher of {library}"))
    } else if is_open_mpi(&version) == is_open_mpi(library) {
        finding(&version)
    } else {
        finding(&format!("{version}, which belongs to another MPI")).problem(format!(
            "use the launcher of {library}; on Debian they are `mpirun.openmpi` and `mpiexec.mpich`"
        ))
    }
}
