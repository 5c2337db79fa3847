//! Launchers, by the variables that they set, and the end of all ranks at a panic.

use stencilc_tests::{Command, Exit, Program};

const SAVER: &str =
    r#"grid g [x: 4]; field u: i32 on g; run { save u to "u.npy"; print "{ranks}" }"#;
const SLURM_TASK: &str = "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0";

/// `variables` are words of the shell, in which `$$` is the command's own process.
fn with(command: Command, variables: &str) -> Command {
    let script = format!(r#"exec env OMPI_MCA_ess_singleton_isolated=1 {variables} "$@""#);
    command.through(["sh", "-c", &script, "sh"])
}

#[test]
fn processes_of_a_launcher_that_mpi_does_not_know_never_run_side_by_side() {
    let program = Program::new(SAVER);
    for (variables, witness) in [
        ("PMI_PORT=none PMI_ID=1", "PMI_ID"),
        ("PMI_PORT=none PMI_ID=0 MPI_LOCALNRANKS=2", "MPI_LOCALNRANKS"),
        ("PALS_RANKID=1", "PALS_RANKID"),
        ("PALS_RANKID=0 PALS_LOCAL_SIZE=4", "PALS_LOCAL_SIZE"),
        ("ALPS_APP_PE=1", "ALPS_APP_PE"),
        ("MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2", "MV2_COMM_WORLD_SIZE"),
        (SLURM_TASK, "SLURM_STEP_NUM_TASKS"),
        (&format!("{SLURM_TASK} SLURM_PTY_PORT=1 SLURM_TASK_PID=$$"), "SLURM_STEP_NUM_TASKS"),
    ] {
        let error = with(program.run().on_cpu(), variables).fail(1);
        assert!(error.contains(witness), "{variables}: {error}");
    }
    for variables in ["PALS_RANKID=2", "MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=2"] {
        let Exit { stdout, stderr, .. } = with(program.run().on_cpu(), variables).exit();
        assert_eq!(stdout + &stderr, "", "another process says why");
    }
    assert!(!program.file("u.npy").exists());
    let report = with(Command::new(["doctor"]), SLURM_TASK).exit().stdout;
    assert!(report.contains("problem  MPI: the launcher started 4 processes"), "{report}");
}

#[test]
fn commands_that_need_no_ranks_work_under_any_launcher() {
    let program = Program::new(SAVER);
    let stencilc = |line: &str| Command::new(line.split(' ')).folder(program.folder());
    for line in ["--version", "--help", "run test.stn --help", "explain test.stn"] {
        assert_ne!(with(stencilc(line), SLURM_TASK).succeed().stdout, "", "{line}");
    }
    with(stencilc("build test.stn -o out"), SLURM_TASK).succeed();
    assert!(program.file("out/test.ptx").exists());
    assert_eq!(stencilc("--version").ranks(3).succeed().stdout.lines().count(), 1);
    assert!(stencilc("check absent.stn").ranks(3).fail(1).contains("absent.stn"));
}

#[test]
fn a_run_from_a_shell_that_slurm_started_is_alone_unless_a_launcher_comes_between() {
    let program = Program::new(SAVER);
    // Were MPI started, this would stop it.
    let no_mpi = "OMPI_MCA_pml=absent PMI_RANK=0 PMI_SIZE=4";
    for variables in [
        format!("{SLURM_TASK} {no_mpi} SLURM_PTY_PORT=1"),
        format!("{SLURM_TASK} {no_mpi} SLURM_STEP_ID=4294967290"),
        "SLURM_PROCID=0 SLURM_NTASKS=4 OMPI_MCA_pml=absent".into(),
    ] {
        assert_eq!(with(program.run().on_cpu(), &variables).succeed().stdout, "1\n");
    }
    let shell = format!("{SLURM_TASK} SLURM_PTY_PORT=1");
    let script = format!(r#"exec env {shell} "$@""#);
    let launched = program.run().on_cpu().ranks(2).through(["sh", "-c", &script, "sh"]);
    assert_eq!(launched.succeed().stdout, "2\n");

    // The task is another process: a shell if there is a terminal, and else a wrapper of the rank.
    let within_task = format!("env {shell} SLURM_TASK_PID=1 OMPI_MCA_ess_singleton_isolated=1");
    let in_terminal = format!(r#"script -qec "{within_task} '$0' $*" /dev/null"#);
    let exit = program.run().on_cpu().through(["sh", "-c", &in_terminal]).succeed();
    assert_eq!(exit.stdout.trim(), "1");
    let detached = ["setsid", "--wait"].into_iter().chain(within_task.split(' '));
    assert!(program.run().on_cpu().through(detached).fail(1).contains("4 processes"));
}

/// Rust's clock panics if the system's fails, as it does here once, after some messages.
const BROKEN_CLOCK: &str = r#"#define _GNU_SOURCE
    #include <dlfcn.h>
    #include <mpi.h>
    #include <stdio.h>
    #include <time.h>
    static _Thread_local int sends, is_broken;
    int MPI_Isend(const void *at, int n, MPI_Datatype of, int to, int tag, MPI_Comm all, MPI_Request *request) {
        int result = PMPI_Isend(at, n, of, to, tag, all, request);
        is_broken = ++sends == 100;
        return result;
    }
    int clock_gettime(clockid_t clock, struct timespec *time) {
        if (is_broken) return is_broken = 0, -1;
        return ((int (*)(clockid_t, struct timespec *))dlsym(RTLD_NEXT, "clock_gettime"))(clock, time);
    }
    int MPI_Abort(MPI_Comm all, int status) {
        fclose(fopen("aborted", "w"));
        return PMPI_Abort(all, status);
    }"#;

#[test]
fn a_panic_on_one_rank_aborts_all() {
    let program = Program::new(
        "grid g [x: 4] periodic(x); field u: f64 on g; run { while true { u = u[x-1] } }",
    );
    program.library("clock.so", BROKEN_CLOCK);
    let exit = program.run().on_cpu().ranks(2).on_rank(1, "env LD_PRELOAD=./clock.so").exit();
    assert!(exit.status == Some(101) && exit.stderr.contains("panicked"), "{exit:?}");
    assert!(program.file("aborted").exists());
}
