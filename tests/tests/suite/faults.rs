//! Faults of the machine and of single ranks: each ends all ranks, with the cause said once.

use itertools::Itertools;
use stencilc_tests::{Command, Program, check_all, repository};

/// Its faces are too large for MPI to send without the receiver's help.
const ENDLESS: &str = "
grid g [x: 6, y: 3000] periodic(x, y) split(x)
field u: f64 on g
run { while true { u = u[x-1] + u[x+1] } }";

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
fn a_rank_with_a_stale_copy_of_the_program_is_noticed() {
    let folders = [1, 2].map(|value| {
        let folder = tempfile::tempdir().unwrap();
        let text = format!(
            "grid g [x: 8]; field u: f64 on g; run {{ u = {value}; print \"{{sum(u)}}\" }}"
        );
        std::fs::write(folder.path().join("copy.stn"), text).unwrap();
        folder
    });
    let elsewhere = format!("env --chdir '{}'", folders[1].path().display());
    let command = Command::run("copy.stn").folder(folders[0].path()).on_cpu().ranks(2);
    let message = command.on_rank(1, &elsewhere).fail(1);
    assert!(message.contains("rank 1 has another program than rank 0"), "{message}");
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
    let message = program.run().on_cpu().ranks(3).on_rank(2, "env --chdir=/").fail(1);
    assert!(message.contains("test.stn"), "{message}");
}

#[test]
fn a_killed_rank_ends_the_run() {
    let program = Program::new(ENDLESS);
    let exit = program.run().on_cpu().ranks(3).on_rank(1, "timeout --foreground -s KILL 1").exit();
    assert_eq!(exit.status, Some(128 + 9), "{}", exit.stderr);
}

#[test]
fn a_driver_error_on_one_rank_ends_all_with_its_message() {
    let program = Program::new(ENDLESS);
    let faults = [
        "cuInit:1",
        "cuModuleLoadDataEx:1",
        "cuLaunchKernel:2",
        "cuLaunchKernel:11",
        "cuMemcpyDtoHAsync:3",
        "cuMemAlloc:4",
        "cuMemHostAlloc:1",
        "cuEventSynchronize:2",
    ];
    for fault in faults {
        let words = format!("env STENCILC_SIM_FAIL={fault}");
        let message = program.run().on_simulator().ranks(3).on_rank(1, &words).fail(1);
        assert!(message.contains(fault.split(':').next().unwrap()), "{fault}: {message}");
    }
}

#[test]
fn every_driver_error_becomes_a_message() {
    let calls = "cuDriverGetVersion cuInit cuDeviceGetCount cuDeviceGet cuDeviceGetUuid cuDevicePrimaryCtxRetain cuCtxPushCurrent \
        cuCtxGetStreamPriorityRange cuStreamCreateWithPriority cuEventCreate cuDeviceGetAttribute \
        cuDeviceGetName cuMemGetInfo cuMemAlloc cuMemsetD8Async cuMemHostAlloc cuModuleLoadDataEx \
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
    let exit = heat().with_simulator().ranks(2).on_rank(1, "env STENCILC_SIM_DEVICES=0").succeed();
    assert!(exit.stderr.starts_with("device: CPU"), "{}", exit.stderr);
    assert!(exit.stderr.contains("on rank 1, the CUDA driver finds no GPU"), "{}", exit.stderr);
}

#[test]
fn the_launcher_of_another_mpi_is_refused() {
    let mpich = "mpiexec.mpich -launcher fork -hosts 127.0.0.1 -iface lo -n 2".split(' ');
    if std::process::Command::new("mpichversion").output().is_err() {
        return eprintln!("skipped: MPICH is not installed");
    }
    // Each process takes itself for the only one, so they would race for one session folder.
    let apart = ["sh", "-c", r#"OMPI_MCA_orte_tmpdir_base=$(mktemp -dp "$PWD") exec "$@""#, "sh"];
    let command = heat().on_cpu().env("OMPI_MCA_ess_singleton_isolated", "1");
    let exit = command.through(mpich.chain(apart)).exit();
    assert_eq!((exit.status, &*exit.stdout), (Some(1), ""), "{}", exit.stderr);
    assert_eq!(exit.stderr.matches("error").count(), 1, "{}", exit.stderr);
    assert!(
        exit.stderr.contains("2 processes") && exit.stderr.contains("Open MPI"),
        "{}",
        exit.stderr
    );
}

const SAVER: &str = r#"
param n = 600
grid g [x: n, y: 2000] split(x)
field u: f64 on g
run { u = rank; save u to "u.npy" }"#;

fn files_of(program: &Program) -> Vec<(String, u64)> {
    let describe = |entry: std::fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), entry.metadata().unwrap().len())
    };
    program.folder().read_dir().unwrap().flatten().map(describe).sorted().collect()
}

#[test]
fn a_rank_that_lacks_its_input_or_the_folder_of_the_output_ends_all() {
    let (writer, elsewhere) = (Program::new(SAVER), Program::new(SAVER));
    writer.run().on_cpu().succeed();
    let (before, words) =
        (files_of(&writer), format!("env --chdir={}", elsewhere.folder().display()));
    let reader = Program::new(&SAVER.replace("save u to", "load u from"));
    let reading = Command::run(reader.file("test.stn")).folder(writer.folder());
    let message = reading.on_cpu().ranks(3).on_rank(2, &words).fail(1);
    assert!(message.contains("cannot read `u.npy`: No such file"), "{message}");
    // The draft's path is absolute, so that rank writes to the right file all the same.
    writer.run().on_cpu().ranks(3).on_rank(2, &words).succeed();
    assert_eq!((files_of(&writer), files_of(&elsewhere).len()), (before, 1));
}

#[test]
fn a_rank_that_runs_out_of_memory_ends_all_with_the_amount() {
    let program = Program::new(SAVER);
    for ranks in [1, 2] {
        let small_gpu = program.run().on_simulator().ranks(ranks);
        let message = small_gpu.on_rank(ranks - 1, "env STENCILC_SIM_MEMORY=1000000").fail(1);
        assert!(message.contains("not enough memory"), "{message}");
        // The limit counts the stack of 1 GB and the libraries too.
        let large = program.run().on_cpu().args(["--threads", "1"]).define("n", ranks * 125_000);
        let message = large.ranks(ranks).on_rank(0, "prlimit --as=3000000000").fail(1);
        let is_clear =
            ["cannot allocate 2.0 GB", "not enough memory"].map(|it| message.contains(it));
        assert!(is_clear.contains(&true), "{message}");
    }
    assert_eq!(files_of(&program).len(), 1);
}

#[test]
fn a_full_disk_on_one_rank_keeps_the_old_file() {
    let program = Program::new(SAVER);
    program.run().on_cpu().define("n", 3).succeed();
    let before = files_of(&program);
    for ranks in [1, 3] {
        let command = program.run().on_cpu().ranks(ranks);
        let message = command.on_rank(ranks - 1, "prlimit --fsize=8000000").fail(1);
        assert!(message.contains("cannot write `u.npy`: File too large"), "{message}");
        assert_eq!(files_of(&program), before);
    }
}

#[test]
fn a_full_disk_keeps_the_old_build() {
    let program = Program::new(SAVER);
    let build = Command::new(["build", "test.stn", "-o", "."]).folder(program.folder());
    build.succeed();
    let before = files_of(&program);
    let message = build.define("n", 5).on_rank(0, "prlimit --fsize=2000").fail(1);
    assert!(message.contains("File too large"), "{message}");
    assert_eq!(files_of(&program), before);
}

#[test]
fn output_that_cannot_be_written_ends_ranks_that_only_print() {
    let program = Program::new("run { while true { print \"line\" } }");
    for ranks in [1, 3] {
        let command = program.run().on_cpu().ranks(ranks);
        let message = command.clone().on_rank(0, ">/dev/full").fail(1);
        assert!(message.contains("cannot print: No space left"), "{message}");
        let piped =
            command.through(["bash", "-c", r#"set -o pipefail; "$@" | head -1"#, "bash"]).exit();
        assert_eq!((piped.status, &*piped.stderr), (Some(1), ""));
    }
}

#[test]
fn a_module_that_the_driver_refuses_comes_with_its_log() {
    let program = Program::new(SAVER);
    Command::new(["build", "test.stn", "-o", "."]).folder(program.folder()).succeed();
    let ptx = std::fs::read_to_string(program.file("test.ptx")).unwrap();
    std::fs::write(program.file("test.ptx"), ptx.replace("ret;", "retire;")).unwrap();
    let exit = Command::run(program.folder()).on_gpu().exit();
    let message = exit.stderr.split_once("error: ").unwrap().1;
    assert!(message.contains("(error 218)") && message.contains("retire"), "{message}");
}

#[test]
fn an_mpi_without_threads_is_refused() {
    let program = Program::new(ENDLESS);
    let source = "int PMPI_Init_thread(int *, char ***, int, int *);
        int MPI_Init_thread(int *count, char ***words, int wanted, int *given) {
            return PMPI_Init_thread(count, words, 0, given);
        }";
    std::fs::write(program.file("single.c"), source).unwrap();
    let mut compiler = std::process::Command::new("cc");
    compiler
        .args(["-shared", "-fPIC", "single.c", "-o", "single.so"])
        .current_dir(program.folder());
    assert!(compiler.status().unwrap().success());
    let message = program.run().ranks(2).through(["env", "LD_PRELOAD=./single.so"]).fail(1);
    assert!(message.contains("MPI_THREAD_SERIALIZED"), "{message}");
}
