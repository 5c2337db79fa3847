//! Which driver and which GPU a rank gets, its share of the memory, and why it gets none.

use stencilc_tests::{Command, Program};

/// Each of two ranks needs a little over 4 MB.
const TEXT: &str = r#"grid g [x: 1000, y: 1000] split(x); field u: f64 on g; run { print "1" }"#;

/// The toolkit's stub has every function, and each gives this error.
const STUB: &str = "int cuInit(void) { return 34; } int cuDriverGetVersion(void) { return 34; }
    int cuGetErrorString(void) { return 34; }";

/// The first of two cards is an old one.
const OLD_FIRST_CARD: &str = r#"#include <dlfcn.h>
    int cuDeviceGetAttribute(int *value, int attribute, int device) {
        int (*real)(int *, int, int) = dlsym(dlopen(SIMULATOR, RTLD_NOW), "cuDeviceGetAttribute");
        int status = real(value, attribute, device);
        if (attribute == 75 && device == 0) *value = 6;
        return status;
    }"#;

/// The folder that has the simulator under the driver's names.
fn simulator_folder() -> String {
    let printenv = Command::new(["LD_LIBRARY_PATH"]).binary("printenv".into());
    printenv.with_simulator().succeed().stdout.trim_end().split(':').next().unwrap().into()
}

fn doctor() -> Command {
    Command::new(["doctor"])
}

#[test]
fn only_the_ranks_that_share_a_gpu_share_its_memory() {
    let program = Program::new(TEXT);
    let run = program.run().on_simulator().env("STENCILC_SIM_MEMORY", "6000000").ranks(2);
    run.clone().on_rank(1, "env STENCILC_SIM_HIDDEN=1").succeed();
    run.clone().env("STENCILC_SIM_DEVICES", "2").succeed();
    assert!(run.clone().fail(1).contains("3.0 MB is available"));
    // Rank 0's first GPU is rank 1's second.
    let crossed = run.env("STENCILC_SIM_DEVICES", "2").on_rank(0, "env STENCILC_SIM_HIDDEN=1");
    assert!(crossed.fail(1).contains("3.0 MB is available"));
}

#[test]
fn the_driver_wins_over_a_stub_that_comes_first_in_the_path() {
    let program = Program::new(TEXT);
    program.library("libcuda.so", STUB);
    let path = format!("{}:{}", program.folder().display(), simulator_folder());
    let run = Command::run(program.file("test.stn")).env("LD_LIBRARY_PATH", &path);
    assert!(run.succeed().stderr.starts_with("device: GPU 0"));
    let report = doctor().env("LD_LIBRARY_PATH", &path).succeed().stdout;
    assert!(report.contains("a run takes by default: GPU 0"), "{report}");
}

#[test]
fn auto_says_why_it_takes_the_cpu_and_doctor_and_cuda_say_the_same() {
    let (program, damaged, bare) = (Program::new(TEXT), Program::new(""), Program::new(""));
    let stub = program.library("libcuda.so.1", STUB);
    std::fs::write(damaged.file("libcuda.so.1"), "").unwrap();
    bare.library("libcuda.so.1", "int nothing;");
    let folder = |of: &Program| of.folder().display().to_string();
    let cases = [
        ("STENCILC_SIM_CAPABILITY", "6.1".into(), "sm_61 is too old".to_owned()),
        ("STENCILC_SIM_DRIVER", "11.2".into(), "but stencilc needs CUDA 11.4".into()),
        ("STENCILC_SIM_DRIVER", "11.6".into(), "(sm_90) needs CUDA 11.8".into()),
        ("STENCILC_SIM_FAIL", "cuInit:1".into(), "failed in cuInit".into()),
        ("STENCILC_SIM_FAIL", "cuDevicePrimaryCtxRetain:1".into(), "CtxRetain".into()),
        (
            "LD_LIBRARY_PATH",
            folder(&program),
            format!("`{}` is the toolkit's stub", stub.display()),
        ),
        ("LD_LIBRARY_PATH", folder(&damaged), "the CUDA driver cannot be loaded".into()),
        ("LD_LIBRARY_PATH", folder(&bare), "failed in cuDriverGetVersion".into()),
    ];
    for (variable, value, cause) in cases {
        let run = program.run().with_simulator().env(variable, &value);
        let exit = run.succeed();
        assert_eq!(exit.stdout, "1\n");
        assert!(exit.stderr.starts_with("note: running on the CPU: "), "{}", exit.stderr);
        let error = run.args(["--device", "cuda"]).fail(1);
        let report = doctor().with_simulator().env(variable, &value).exit();
        assert_eq!(report.status, Some(1), "{}", report.stdout);
        for said in [exit.stderr, error, report.stdout] {
            assert!(said.contains(&cause) && !said.contains("512 arg"), "{cause} in:\n{said}");
        }
    }
}

#[test]
fn the_note_comes_once_and_only_under_auto() {
    let program = Program::new(TEXT);
    let run = program.run().with_simulator().env("STENCILC_SIM_CAPABILITY", "6.1");
    assert_eq!(run.clone().ranks(2).succeed().stderr.matches("note: ").count(), 1);
    assert_eq!(run.on_cpu().succeed().stderr, "");
}

#[test]
fn an_old_card_beside_a_usable_one_is_passed_over() {
    let program = Program::new(TEXT);
    // A filter: the loader looks for the other functions in what it depends on.
    let simulator = format!("{}/libcuda.so", simulator_folder());
    std::fs::write(program.file("old.c"), OLD_FIRST_CARD).unwrap();
    let mut compiler = std::process::Command::new("cc");
    compiler.args(["-shared", "-fPIC", "old.c", "-o", "libcuda.so.1", "-Wl,--no-as-needed"]);
    compiler.arg(format!("-DSIMULATOR=\"{simulator}\"")).arg(&simulator);
    assert!(compiler.current_dir(program.folder()).status().unwrap().success());
    let mixed = |command: Command| {
        command.env("LD_LIBRARY_PATH", program.folder()).env("STENCILC_SIM_DEVICES", "2")
    };
    let said = mixed(Command::run(program.file("test.stn"))).succeed().stderr;
    assert!(said.starts_with("device: GPU 1"), "{said}");
    let report = mixed(doctor()).succeed().stdout;
    assert!(report.contains("note     GPU 0: ") && report.contains("default: GPU 1"), "{report}");
}
