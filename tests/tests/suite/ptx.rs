//! What NVIDIA's assembler makes of the PTX, and what the PTX holds.

use std::path::{Path, PathBuf};
use std::process;

use itertools::iproduct;
use stencilc_tests::{Command, check_all, programs_in, repository};

/// The PTX of a program at its full size, with the kernels for several ranks.
fn build(program: &Path, architecture: &str) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let flags = ["--arch", architecture, "--ranks", "2", "-o"];
    Command::new(["build"]).args([program]).args(flags).args([folder.path()]).succeed();
    let file = folder.path().join(program.with_extension("ptx").file_name().unwrap());
    (folder, file)
}

#[test]
fn ptxas_takes_every_workload_without_a_warning_or_a_spill() {
    let cases = iproduct!(programs_in("bench/programs"), ["sm_70", "sm_80", "sm_90"]);
    check_all(cases, |(program, architecture)| {
        let (folder, file) = build(&program, architecture);
        let output = process::Command::new(repository(".tools/bin/ptxas"))
            .args(["--verbose", "--warning-as-error", "--gpu-name", architecture, "--output-file"])
            .args([folder.path().join("kernels.cubin"), file])
            .output()
            .expect("`scripts/setup --tests` installs ptxas");
        let report = String::from_utf8_lossy(&output.stderr);
        let frames: Vec<_> = report.lines().filter(|line| line.contains("spill")).collect();
        let is_clean = |line: &&str| line.contains(" 0 bytes spill stores, 0 bytes spill loads");
        if output.status.success() && !frames.is_empty() && frames.iter().all(is_clean) {
            return Ok(());
        }
        Err(format!("{} for {architecture}:\n{report}", program.display()))
    });
}

#[test]
fn single_precision_stencils_have_wide_read_only_loads_and_no_f64() {
    for name in ["jacobi2d", "wave3d", "lbm19"] {
        let (_folder, file) = build(&repository(&format!("bench/programs/{name}.stn")), "sm_90");
        let ptx = std::fs::read_to_string(file).unwrap();
        let steps: Vec<_> =
            ptx.split(".entry ").filter(|entry| entry.starts_with("step_")).collect();
        assert!(steps.iter().any(|entry| entry.contains("ld.global.nc.v")), "{name}");
        assert!(steps.iter().all(|entry| !entry.contains(".f64")), "{name}");
    }
}
