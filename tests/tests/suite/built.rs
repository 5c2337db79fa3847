//! `stencilc build`, and running what it wrote.

use std::fs;
use std::path::{Path, PathBuf};

use stencilc_tests::{Command, Program, repository};
use tempfile::TempDir;

const MAIN: &str = r#"import "parts/rate.stn"
param n = 4
grid g [x: n] periodic(x)
field u: f64 on g
stencil grow { u = u[x-1] + rate }
run {
  u = x
  grow()
  print "{sum(u)}"
  assert n < 100
}
"#;
/// 0 + 1 + ... + 5, and 6 times the rate.
const OUTPUT: &str = "18.0\n";

/// A folder with nothing but `out`, which `build` wrote.
struct Deployed(TempDir);

impl Deployed {
    fn build(flags: &[&str]) -> Self {
        let (sources, target) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::create_dir(sources.path().join("parts")).unwrap();
        fs::write(sources.path().join("parts/rate.stn"), "const rate = 0.5").unwrap();
        fs::write(sources.path().join("my.model.stn"), MAIN).unwrap();
        let build = Command::new(["build", "my.model.stn", "-D", "n=6"]).args(flags).args(["-o"]);
        let exit = build.args([target.path().join("out")]).folder(sources.path()).succeed();
        assert_eq!(exit.stdout, "");
        Self(target)
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.0.path().join(format!("out/my.model.{extension}"))
    }

    fn run(&self) -> Command {
        Command::run("out").folder(self.0.path())
    }
}

fn edit(path: &Path, from: &str, to: &str) {
    let text = fs::read_to_string(path).unwrap();
    assert!(text.contains(from), "no `{from}` in {}", path.display());
    fs::write(path, text.replace(from, to)).unwrap();
}

#[test]
fn the_stored_ptx_is_what_runs() {
    let deployed = Deployed::build(&["--arch", "sm_70"]);
    let exit = deployed.run().on_gpu().succeed();
    assert_eq!(exit.stdout, OUTPUT);
    assert!(!exit.stderr.contains("recompiling"), "{}", exit.stderr);

    edit(&deployed.file("ptx"), "0d3FE0000000000000", "0d3FF8000000000000");
    assert_eq!(deployed.run().on_gpu().succeed().stdout, "24.0\n", "the rate is now 1.5");
}

#[test]
fn the_driver_gets_only_the_kernels_that_run_and_on_their_own_lines() {
    let program = Program::new(
        "grid g [x: 96, y: 96] periodic(x, y)
         field u: f64 on g
         run {
           u = sum(log(x + k) + sin(y + k) for k in 1..40)
           for i in 0..4 { u = (u[x-1] + u[x+1] + u[y-1] + u[y+1]) / 4 }
           print \"{max(u)}\"
         }",
    );
    Command::new(["build", "test.stn", "-o", "out"]).folder(program.folder()).succeed();
    let run = |schedule: &str| {
        Command::run("out").folder(program.folder()).on_simulator().args(["--schedule", schedule])
    };
    let expected = run("plain").succeed().stdout;
    assert_eq!(run("time").succeed().stdout, expected);

    // Only streams shuffle values that are not a reduction's.
    let path = program.file("out/test.ptx");
    edit(&path, "shfl.sync.up", "frobnicate");
    edit(&path, "\n", "\r\n");
    assert_eq!(run("plain").succeed().stdout, expected);
    let (error, ptx) = (run("time").fail(1), fs::read_to_string(path).unwrap());
    let line = error.split_once("PTX line ").and_then(|(_, rest)| rest.split_once(':'));
    let line: usize = line.expect(&error).0.parse().unwrap();
    assert!(ptx.lines().nth(line - 1).unwrap().contains("frobnicate"), "{error}");
}

#[test]
fn it_runs_on_the_ranks_that_it_was_built_for() {
    let deployed = Deployed::build(&["--ranks", "2", "--arch", "sm_70"]);
    let exit = deployed.run().on_gpu().ranks(2).succeed();
    assert_eq!(exit.stdout, OUTPUT);
    assert!(!exit.stderr.contains("recompiling"), "{}", exit.stderr);
}

#[test]
fn what_does_not_fit_is_recompiled_from_the_embedded_sources() {
    let deployed = Deployed::build(&[]);
    let older_gpu = deployed.run().on_simulator().env("STENCILC_SIM_CAPABILITY", "8.0");
    let cases = [
        (deployed.run().on_cpu(), "built for a GPU"),
        (older_gpu, "built for sm_90"),
        (deployed.run().on_gpu().ranks(2), "--ranks 1"),
        (deployed.run().on_gpu().args(["--validate"]), "--validate"),
        (deployed.run().on_gpu().args(["--strict-fp"]), "without `--strict-fp`"),
    ];
    for (command, reason) in cases {
        let exit = command.succeed();
        assert_eq!(exit.stdout, OUTPUT);
        assert_eq!(exit.stderr.matches(reason).count(), 1, "{}", exit.stderr);
    }
}

#[test]
fn a_plan_of_format_1_still_runs() {
    let exit = Command::run(repository("tests/fixtures/built-format-1")).on_gpu().succeed();
    assert_eq!(exit.stdout, OUTPUT);
    assert!(exit.stderr.contains("built by stencilc 0.0.1"), "{}", exit.stderr);
}

#[test]
fn a_run_time_error_points_into_the_embedded_source() {
    let error = Deployed::build(&["-D", "n=100"]).run().on_simulator().fail(1);
    assert!(error.contains("my.model.stn:10:") && error.contains("assert n < 100"), "{error}");
}

#[test]
fn damaged_and_newer_files_are_refused() {
    let deployed = Deployed::build(&[]);
    let damages = [
        ("plan.json", "\"format\": 1", "\"format\": 2", "has format 2"),
        ("plan.json", "const rate = 0.5", "const rate = 0.6", "checksum does not match"),
        ("plan.json", "\"extent\":6", "\"extent\":7", "checksum does not match"),
        ("plan.json", "\n}\n", "", "is damaged"),
        ("ptx", "with checksum ", "with checksum 1", "belongs to another build"),
    ];
    for (extension, from, to, cause) in damages {
        let (path, sound) = (deployed.file(extension), fs::read(deployed.file(extension)).unwrap());
        edit(&path, from, to);
        let error = deployed.run().on_simulator().fail(1);
        assert!(error.contains(cause) && error.contains(extension), "{error}");
        fs::write(path, sound).unwrap();
    }
    for extension in ["plan.json", "ptx"] {
        edit(&deployed.file(extension), "\n", "\r\n");
    }
    assert_eq!(deployed.run().on_simulator().succeed().stdout, OUTPUT);
}

#[test]
fn a_folder_must_say_which_program_to_run() {
    let deployed = Deployed::build(&[]);
    assert!(deployed.run().define("n", 8).fail(2).contains("params of a built program are fixed"));
    assert!(Command::run(".").fail(1).contains("holds no built program"));
    fs::copy(deployed.file("plan.json"), deployed.file("copy.plan.json")).unwrap();
    assert!(deployed.run().fail(1).contains("several built programs"));
    assert_eq!(Command::run(deployed.file("plan.json")).on_gpu().succeed().stdout, OUTPUT);
}

#[test]
fn emit_writes_each_form() {
    let deployed = Deployed::build(&["--emit", "ptx,llvm,ir,asm", "--arch", "sm_120"]);
    let marks = [("ptx", ".target sm_90"), ("ll", "nvptx64"), ("ir", "u"), ("s", ".text")];
    for (extension, mark) in marks {
        let text = fs::read_to_string(deployed.file(extension)).unwrap();
        assert!(text.contains(mark) && text.contains("grow"), "{extension}:\n{text}");
    }
}
