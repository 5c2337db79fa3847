//! Faults of the machine and of single ranks: each ends all ranks, with the cause said once.

use stencilc_tests::{Command, check_all, repository};
use tempfile::TempDir;

/// Its faces are too large for MPI to send without the receiver's help.
const ENDLESS: &str = "
grid g [x: 6, y: 3000] periodic(x, y) split(x)
field u: f64 on g
run { while true { u = u[x-1] + u[x+1] } }";

struct Program(TempDir);

impl Program {
    fn new(text: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("test.stn"), text).unwrap();
        Self(folder)
    }

    fn run(&self) -> Command {
        Command::run("test.stn").folder(self.0.path()).args(["--quiet"])
    }
}

/// Starts one rank through these words, and the others as they are.
fn on_rank(rank: usize, words: &str, command: Command) -> Command {
    let script =
        format!(r#"[ "$OMPI_COMM_WORLD_RANK" != {rank} ] || set -- {words} "$@"; exec "$@""#);
    command.through(["sh", "-c", &script, "sh"])
}

fn heat() -> Command {
    Command::run(repository("bench/programs/heat3d.stn")).define("n", 8).define("steps", 2)
}

#[test]
fn a_rank_that_fails_in_a_step_ends_the_others_after_what_they_had_to_print() {
    let program = Program::new(
        "grid g [x: 6, y: 3000] periodic(x, y) split(x)
         field u: f64 on g
         const table = [1, 2, 3]
         run {
           print \"{sum(u)}\"
           var t = 0
           while true { t += 1; u = u[x-1] + u[x+1] + table[i32(x == 3 and t == 5) * 9] }
         }",
    );
    for command in [program.run().on_cpu(), program.run().on_gpu()] {
        let exit = command.ranks(3).exit();
        assert_eq!((exit.status, &*exit.stdout), (Some(1), "0.0\n"), "{}", exit.stderr);
        assert!(exit.stderr.starts_with("error: index 9 is outside"), "{}", exit.stderr);
        assert_eq!(exit.stderr.matches("error").count(), 1, "{}", exit.stderr);
    }
}

#[test]
fn a_rank_that_fails_ends_those_that_never_wait_for_it() {
    let program = Program::new(
        "grid g [x: 4]
         field u: f64 on g
         run { var t = 0; while true { t += 1; u += 1 // (t - 50 * rank) } }",
    );
    assert!(program.run().on_cpu().ranks(2).fail(1).contains("test.stn:3:"));
}

#[test]
fn a_rank_that_cannot_read_the_program_ends_the_others() {
    let program = Program::new(ENDLESS);
    let message = on_rank(2, "env --chdir=/", program.run().on_cpu().ranks(3)).fail(1);
    assert!(message.contains("test.stn"), "{message}");
}

#[test]
fn a_killed_rank_ends_the_run() {
    let program = Program::new(ENDLESS);
    let exit = on_rank(1, "timeout --foreground -s KILL 1", program.run().on_cpu().ranks(3)).exit();
    assert_eq!(exit.status, Some(128 + 9), "{}", exit.stderr);
}

#[test]
fn a_driver_error_on_one_rank_ends_all_with_its_message() {
    let program = Program::new(ENDLESS);
    let faults = [
        "cuInit:1",
        "cuModuleLoadData:1",
        "cuLaunchKernel:2",
        "cuLaunchKernel:11",
        "cuMemcpyDtoHAsync:3",
    ];
    for fault in faults {
        let words = format!("env STENCILC_SIM_FAIL={fault}");
        let message = on_rank(1, &words, program.run().on_simulator().ranks(3)).fail(1);
        assert!(message.contains(fault.split(':').next().unwrap()), "{fault}: {message}");
    }
}

#[test]
fn every_driver_error_becomes_a_message() {
    let calls = "cuInit cuDeviceGetCount cuDeviceGet cuDevicePrimaryCtxRetain cuCtxSetCurrent \
        cuCtxGetStreamPriorityRange cuStreamCreateWithPriority cuEventCreate cuDeviceGetAttribute \
        cuDeviceGetName cuMemGetInfo cuMemAlloc cuMemsetD8Async cuMemHostAlloc cuModuleLoadData \
        cuModuleGetFunction cuLaunchKernel cuMemcpyHtoDAsync cuMemcpyDtoHAsync cuStreamSynchronize";
    check_all(calls.split_whitespace(), |call| {
        let exit = heat().on_simulator().env("STENCILC_SIM_FAIL", format!("{call}:1")).exit();
        let names_it = |line: &str| line.starts_with("error") && line.contains(call);
        if exit.status == Some(1) && exit.stderr.lines().any(names_it) {
            return Ok(());
        }
        Err(format!("{call}: {exit:?}"))
    });
}

#[test]
fn what_cannot_fit_in_memory_is_refused_with_the_amounts() {
    let program =
        Program::new("param n = 1\ngrid g [x: n, y: 1000]\nfield u: f64 on g\nrun { u = 1 }");
    let small_gpu = program.run().on_simulator().env("STENCILC_SIM_MEMORY", "5000000");
    let message = small_gpu.define("n", 1000).fail(1);
    assert!(message.contains("need 8.") && message.contains("5.0 MB is available"), "{message}");
    let message = program.run().on_cpu().define("n", 2_000_000_000).ranks(2).fail(1);
    assert!(message.contains("TB on each rank") && message.contains("test.stn:3:"), "{message}");
}

#[test]
fn without_a_gpu_cuda_is_refused_and_auto_takes_the_cpu_on_all_ranks() {
    let message = heat().on_simulator().env("STENCILC_SIM_DEVICES", "0").fail(1);
    assert!(message.contains("--device cpu"), "{message}");
    let exit = on_rank(1, "env STENCILC_SIM_DEVICES=0", heat().with_simulator().ranks(2)).succeed();
    assert!(exit.stderr.contains("CPU") && !exit.stderr.contains("GPU"), "{}", exit.stderr);
}

#[test]
fn the_launcher_of_another_mpi_is_refused() {
    let mpich = "mpiexec.mpich -launcher fork -hosts 127.0.0.1 -iface lo -n 2".split(' ');
    if std::process::Command::new("mpichversion").output().is_err() {
        return eprintln!("skipped: MPICH is not installed");
    }
    let exit = heat().on_cpu().env("OMPI_MCA_ess_singleton_isolated", "1").through(mpich).exit();
    assert_eq!((exit.status, &*exit.stdout), (Some(1), ""), "{}", exit.stderr);
    assert!(
        exit.stderr.contains("2 processes") && exit.stderr.contains("Open MPI"),
        "{}",
        exit.stderr
    );
}
