//! What NVIDIA's assembler makes of the PTX, and what the PTX holds.

use std::fs;
use std::path::{Path, PathBuf};
use std::process;

use itertools::{Itertools, iproduct};
use stencilc_tests::{Command, Program, check_all, programs_in, repository};

/// The PTX of a program at its full size, with the kernels for several ranks.
fn build(program: &Path, architecture: &str) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let flags = ["--arch", architecture, "--ranks", "2", "-o"];
    Command::new(["build"]).args([program]).args(flags).args([folder.path()]).succeed();
    let file = folder.path().join(program.with_extension("ptx").file_name().unwrap());
    (folder, file)
}

/// Fails if ptxas warns, or if a kernel or function stores or loads more bytes of spills than these.
fn assemble(file: &Path, architecture: &str, most_spilled: u32) -> Result<(), String> {
    let output = process::Command::new(repository(".tools/bin/ptxas"))
        .args(["--verbose", "--warning-as-error", "--gpu-name", architecture, "--output-file"])
        .args([&file.with_extension("cubin"), file])
        .output()
        .expect("`scripts/setup --tests` installs ptxas");
    let report = String::from_utf8_lossy(&output.stderr);
    let spills = report.split_whitespace().tuple_windows().filter_map(|words| match words {
        (bytes, "bytes", "spill") => Some(bytes.parse::<u32>().unwrap()),
        _ => None,
    });
    if output.status.success() && spills.max().is_some_and(|bytes| bytes <= most_spilled) {
        return Ok(());
    }
    Err(format!("{} for {architecture}:\n{report}", file.display()))
}

#[test]
fn ptxas_takes_every_workload_without_a_warning_or_a_spill() {
    let cases = iproduct!(programs_in("bench/programs"), ["sm_70", "sm_80", "sm_90"]);
    check_all(cases, |(program, architecture)| {
        let (_folder, file) = build(&program, architecture);
        assemble(&file, architecture, 0)
    });
}

#[test]
fn every_example_is_under_a_megabyte_and_hardly_spills() {
    check_all(programs_in("examples"), |program| {
        let (_folder, file) = build(&program, "sm_90");
        match fs::metadata(&file).unwrap().len() {
            ..1_000_000 => assemble(&file, "sm_90", 64),
            bytes => Err(format!("{} has {bytes} bytes of PTX", program.display())),
        }
    });
}

#[test]
fn no_solver_spills_more_than_a_few_bytes() {
    check_all(programs_in("bench/applications"), |program| {
        let (_folder, file) = build(&program, "sm_90");
        assemble(&file, "sm_90", 64)
    });
}

/// LLVM puts the parenthesis of a mere prototype on the next line.
fn functions_defined(ptx: &str) -> usize {
    ptx.lines().filter(|line| line.starts_with(".func") && line.ends_with('(')).count()
}

#[test]
fn a_kernel_inlines_a_few_maths_calls_and_shares_one_copy_for_many() {
    let program = Program::new(
        "grid g [x: 4096]
         field u: f32 on g
         stencil few { u = exp(u) + tanh(u) + sin(u) }
         stencil many { u = exp(u) + sum(sin(u + k) for k in 0..40) }
         stencil more { u = sum(sin(u * k) for k in 2..40) }
         run { u = x; few(); many(); more(); print \"{sum(u)}\" }",
    );
    let (_folder, file) = build(&program.file("test.stn"), "sm_90");
    let ptx = fs::read_to_string(file).unwrap();
    let calls = |kernel: &str| {
        let entry = ptx.split(".entry ").find(|entry| entry.starts_with(kernel)).expect(kernel);
        let words = entry.split("\n}").next().unwrap().split([' ', '\t', '\n', ',']);
        words.filter(|word| word.starts_with("stencilc_")).unique().join(" ")
    };
    assert_eq!(["few", "many", "more"].map(calls), ["", "stencilc_sin_f32", "stencilc_sin_f32"]);
    assert_eq!(functions_defined(&ptx), 1);
}

#[test]
fn called_maths_functions_give_the_bits_of_the_interpreter() {
    let program = Program::new(
        "grid g [x: 37]
         field a: f64 on g
         field b: f32 on g
         field double: f64[15] on g
         field single: f32[15] on g
         fn each(v) = [
           exp(-abs(v)), log(abs(v)), log10(abs(v)), sin(v), cos(v), tan(v), asin(v / (1 + abs(v))),
           acos(v / (1 + abs(v))), atan(v), sinh(min(abs(v), 9)), cosh(min(abs(v), 9)), tanh(v), erf(v),
           atan2(v, -2), abs(v)**0.3,
         ]
         fn often(v) = [sum(each(v * (1 + k / 128))[i] for k in 0..90) for i in 0..15]
         run {
           a = (x - 9.5) / 8 * 10.0**max(0, x - 20)
           b = a
           double = often(a)
           single = often(b)
           print \"done\"
         }",
    );
    let (_folder, file) = build(&program.file("test.stn"), "sm_90");
    let ptx = fs::read_to_string(file).unwrap();
    assert_eq!(functions_defined(&ptx), 30);
    program.run().on_gpu().args(["--strict-fp", "--validate"]).succeed();
}

#[test]
fn single_precision_stencils_have_wide_read_only_loads_and_no_f64() {
    for name in ["jacobi2d", "wave3d", "lbm19"] {
        let (_folder, file) = build(&repository(&format!("bench/programs/{name}.stn")), "sm_90");
        let ptx = fs::read_to_string(file).unwrap();
        let steps: Vec<_> =
            ptx.split(".entry ").filter(|entry| entry.starts_with("step_")).collect();
        assert!(steps.iter().any(|entry| entry.contains("ld.global.nc.v")), "{name}");
        assert!(steps.iter().all(|entry| !entry.contains(".f64")), "{name}");
    }
}
