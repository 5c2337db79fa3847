//! The MPI library, whether it starts and is CUDA-aware, and whether `mpirun` belongs to it.

use std::process::{Command, Stdio};

use itertools::Itertools;
use stencilc_runtime::comm;

use super::Finding;

const AWARE: &str = "this MPI is CUDA-aware\n";

pub(super) fn examine() -> Vec<Finding> {
    let Some(library) = comm::library::name() else {
        let found = Finding::ok("MPI", "left out of this build, so programs run on one rank");
        return vec![found.note("build stencilc with the feature `mpi`")];
    };
    let found = Finding::ok("MPI", &library);
    // A launcher's process cannot hand its place to a child, and has started MPI already.
    let is_launched = comm::library::is_launched();
    let is_aware = if is_launched { Ok(comm::library::is_cuda_aware()) } else { probe_in_child() };
    let mut findings = match is_aware {
        Ok(true) => vec![found, Finding::ok("CUDA-aware MPI", "yes")],
        Ok(false) => vec![
            found,
            Finding::ok("CUDA-aware MPI", "no, so messages between GPUs pass through host memory")
                .note("for several GPUs, build stencilc against an MPI that was configured `--with-cuda`"),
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
pub fn probe() -> &'static str {
    if comm::library::is_cuda_aware() { AWARE } else { "" }
}

/// Only a started MPI knows whether it is CUDA-aware, and one that cannot start ends its process.
fn probe_in_child() -> Result<bool, String> {
    let mut child = Command::new(std::env::current_exe().map_err(|error| error.to_string())?);
    // Open MPI would start a daemon for a process without a launcher.
    child.args(["doctor", "--probe-mpi"]).env("OMPI_MCA_ess_singleton_isolated", "1");
    let output = child.stdin(Stdio::null()).output().map_err(|error| error.to_string())?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).contains(AWARE));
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
