//! When MPI is given device pointers. The stand-ins give the answers of several libraries, over an
//! MPI that notes whether a device pointer came.

use stencilc_tests::{Command, Program, repository};

const TEXT: &str = r#"grid g [x: 4] periodic(x); field u: i32 on g
    run { u = x; u = u[x+1]; print "{u}" }"#;

const OLD_YES: &str = "int MPIX_Query_cuda_support(void) { return 1; }";
const OLD_ABORTS: &str = "int MPIX_Query_cuda_support(void) { abort(); }";
const NEW_YES: &str = "int MPIX_GPU_query_support(int kind, int *is) { *is = !kind; return 0; }";
const NEW_NO: &str = "int MPIX_GPU_query_support(int kind, int *is) { *is = 0; return 0; }";
const NEW_FAILS: &str = "int MPIX_GPU_query_support(int kind, int *is) { *is = 1; return 12; }";
const NEW_ABORTS: &str = "int MPIX_GPU_query_support(int kind, int *is) { abort(); }";
/// Open MPI 4 has this switch. The stand-in's hides it only from stencilc.
const SWITCHED_ON: &str = r#"void *dlvsym(void *, const char *, const char *);
    void *dlsym(void *library, const char *name) {
        static char on = 1;
        void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
        return strcmp(name, "opal_cuda_support") ? real(library, name) : &on;
    }"#;

struct StandIn(Program);

impl StandIn {
    fn new(name: &str, queries: &[&str]) -> Self {
        let source = format!(
            r#"#define MPIX_Query_cuda_support unused_old
            #define MPIX_GPU_query_support unused_new
            #include "{}"
            #undef MPIX_Query_cuda_support
            #undef MPIX_GPU_query_support
            #include <string.h>
            int MPI_Get_library_version(char *text, int *length) {{
                *length = sprintf(text, "{name}");
                return 0;
            }}
            {}"#,
            repository("tests/simulator/cuda-aware-mpi.c").display(),
            queries.join("\n"),
        );
        let program = Program::new(TEXT);
        program.library("mpi.so", &source);
        Self(program)
    }

    /// `variables` are words of the shell, in which `$rank` is the rank.
    fn gets_device_pointers(&self, command: fn(Command) -> Command, variables: &str) -> bool {
        let script = format!(
            r#"rank=$OMPI_COMM_WORLD_RANK; exec env LD_PRELOAD=./mpi.so STENCILC_SHIM_LOG=log {variables} "$@""#
        );
        let run = command(self.0.run()).ranks(2).through(["sh", "-c", &script, "sh"]);
        assert_eq!(run.succeed().stdout, "[1, 2, 3, 0]\n");
        let log = std::fs::read_to_string(self.0.file("log")).unwrap();
        std::fs::remove_file(self.0.file("log")).unwrap();
        log != "0\n0\n"
    }
}

#[test]
fn only_an_answer_about_this_very_run_is_believed() {
    let cases: [(&str, &[&str], &str, bool); 11] = [
        ("Open MPI v4.1.6", &[OLD_YES], "", false),
        ("Open MPI v4.1.6", &[OLD_YES], "STENCILC_CUDA_AWARE_MPI=1", true),
        ("Open MPI v4.1.6", &[OLD_YES, SWITCHED_ON], "", true),
        ("Open MPI v5.0.3", &[OLD_YES], "", true),
        ("MPICH Version: 3.4.3", &[OLD_ABORTS, NEW_NO], "", false),
        ("MPICH Version: 3.4.3", &[OLD_ABORTS, NEW_FAILS], "", false),
        ("MPI VERSION : CRAY MPICH version 8.1", &[NEW_YES], "", false),
        ("MPI VERSION : CRAY MPICH version 8.1", &[NEW_YES], "MPICH_GPU_SUPPORT_ENABLED=1", true),
        ("MVAPICH2 Version : 2.3.7", &[OLD_YES], "", false),
        ("MVAPICH2 Version : 2.3.7", &[OLD_YES], "MV2_USE_CUDA=1", true),
        ("Some MPI 1.0", &[OLD_ABORTS], "", false),
    ];
    for (name, queries, variables, expected) in cases {
        let found =
            StandIn::new(name, queries).gets_device_pointers(Command::on_simulator, variables);
        assert_eq!(found, expected, "{name} with {queries:?} and `{variables}`");
    }
}

#[test]
fn a_run_on_the_cpu_asks_nothing() {
    let mpi = StandIn::new("Open MPI v5.0.3", &[OLD_ABORTS, NEW_ABORTS]);
    assert!(!mpi.gets_device_pointers(Command::on_cpu, ""));
}

#[test]
fn ranks_that_cannot_see_each_others_gpus_go_through_the_host() {
    let mpi = StandIn::new("MPICH Version: 4.2.0", &[OLD_ABORTS, NEW_YES]);
    let is_direct = |variables| mpi.gets_device_pointers(Command::on_simulator, variables);
    assert!(is_direct("STENCILC_SIM_DEVICES=2"));
    assert!(!is_direct("STENCILC_SIM_HIDDEN=$rank"));
    assert!(!is_direct("STENCILC_SIM_HIDDEN=$rank STENCILC_SIM_DEVICES=$((2 - rank))"));
    assert!(is_direct("STENCILC_SIM_HIDDEN=$rank STENCILC_CUDA_AWARE_MPI=1"));
}
