//! Runs the `stencilc` binary.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::sync::LazyLock;

use crate::repository;

/// Only a hang lasts this long.
const SECONDS_ALLOWED: &str = "300";

/// Lines of `NAME=VALUE`, and comments.
const OPEN_MPI: &str = include_str!("../open-mpi.env");

/// `$STENCILC`, or else a fresh build: testing this package alone does not make one.
static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(path) = std::env::var_os("STENCILC") {
        return path.into();
    }
    let mut cargo = process::Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--bin", "stencilc", "--message-format=json"]);
    let messages = standard_output(cargo.current_dir(repository("")));
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    };
    messages.lines().find_map(executable).expect("cargo names the binary")
});

/// The library path that puts the simulator in the driver's place.
static SIMULATOR: LazyLock<String> = LazyLock::new(|| {
    let mut script = process::Command::new(repository("scripts/with-simulator"));
    standard_output(script.args(["printenv", "LD_LIBRARY_PATH"])).trim_end().into()
});

static HAS_DRIVER: LazyLock<bool> = LazyLock::new(|| {
    let folder = tempfile::tempdir().expect("a scratch folder");
    std::fs::write(folder.path().join("empty.stn"), "run { }").expect("it can be written");
    let exit = Command::new(["run", "empty.stn"]).folder(folder.path()).succeed();
    !exit.stderr.contains("device: CPU")
});

#[derive(Clone, Debug)]
pub struct Command {
    binary: Option<PathBuf>,
    arguments: Vec<OsString>,
    variables: Vec<(String, OsString)>,
    ranks: usize,
    wrapper: Vec<OsString>,
    folder: Option<PathBuf>,
}

#[derive(Debug)]
pub struct Exit {
    /// `None` after a signal.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Command {
    pub fn new(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let (variables, wrapper) = (Vec::new(), Vec::new());
        Self { binary: None, arguments: Vec::new(), variables, ranks: 1, wrapper, folder: None }
            .args(arguments)
    }

    /// `stencilc run PROGRAM`.
    pub fn run(program: impl AsRef<OsStr>) -> Self {
        Self::new(["run".as_ref(), program.as_ref()])
    }

    /// Runs this in the place of `stencilc`.
    pub fn binary(self, path: PathBuf) -> Self {
        Self { binary: Some(path), ..self }
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    pub fn define(self, name: &str, value: impl std::fmt::Display) -> Self {
        self.args(["-D", &format!("{name}={value}")])
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), value.as_ref().into()));
        self
    }

    /// The working directory. By default it is a scratch folder, which is gone afterwards.
    pub fn folder(self, folder: &Path) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// More than one run under Open MPI's launcher.
    pub fn ranks(self, ranks: usize) -> Self {
        Self { ranks, ..self }
    }

    /// Each rank starts through this command, which gets the binary and its arguments.
    pub fn through(self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self { wrapper: words.into_iter().map(|word| word.as_ref().into()).collect(), ..self }
    }

    /// Starts one rank through these words of the shell, and the others as they are.
    pub fn on_rank(self, rank: usize, words: &str) -> Self {
        let script = format!(
            r#"[ "${{OMPI_COMM_WORLD_RANK:-0}}" != {rank} ] || exec {words} "$@"; exec "$@""#
        );
        self.through(["sh", "-c", &script, "sh"])
    }

    pub fn on_cpu(self) -> Self {
        self.args(["--device", "cpu"])
    }

    /// On a real driver if there is one, and else on the simulator.
    pub fn on_gpu(self) -> Self {
        if *HAS_DRIVER { self.args(["--device", "cuda"]) } else { self.on_simulator() }
    }

    pub fn on_simulator(self) -> Self {
        self.with_simulator().args(["--device", "cuda"])
    }

    /// Puts the simulator in place, and leaves the choice of device open.
    pub fn with_simulator(self) -> Self {
        self.env("LD_LIBRARY_PATH", &*SIMULATOR)
    }

    pub fn exit(&self) -> Exit {
        let scratch = tempfile::tempdir().expect("a scratch folder");
        let mut command = process::Command::new("timeout");
        command.arg(SECONDS_ALLOWED);
        command.envs(OPEN_MPI.lines().filter_map(|line| line.split_once('=')));
        if self.ranks > 1 {
            // Launchers that start side by side race for a shared session folder.
            command.env("OMPI_MCA_orte_tmpdir_base", scratch.path());
            command.args(["mpirun.openmpi", "--quiet", "--oversubscribe", "--bind-to", "none"]);
            command.args(["-n", &self.ranks.to_string()]);
        }
        command
            .args(&self.wrapper)
            .arg(self.binary.as_ref().unwrap_or_else(|| &BINARY))
            .args(&self.arguments)
            .stdin(Stdio::null());
        command.env("XDG_CACHE_HOME", scratch.path().join("cache")).envs(self.variables.clone());
        command.current_dir(self.folder.as_deref().unwrap_or(scratch.path()));
        let output = command.output().expect("the command starts");
        let text = |bytes| String::from_utf8(bytes).expect("it prints UTF-8");
        // The launcher's event loop sometimes remarks on a rank that has just ended.
        let is_ours = |line: &&str| !line.starts_with("[warn] Epoll ");
        Exit {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr).split_inclusive('\n').filter(is_ours).collect(),
        }
    }

    /// Panics unless the exit status is 0.
    pub fn succeed(&self) -> Exit {
        self.exit_with(0)
    }

    /// Panics unless the command ends with this status and one diagnostic, which it returns.
    pub fn fail(&self, status: i32) -> String {
        let stderr = self.exit_with(status).stderr;
        let errors = stderr.lines().filter(|line| line.starts_with("error")).count();
        assert_eq!(errors, 1, "{self:?} must report one error:\n{stderr}");
        stderr
    }

    fn exit_with(&self, status: i32) -> Exit {
        let exit = self.exit();
        assert_eq!(exit.status, Some(status), "{self:?}:\n{}{}", exit.stdout, exit.stderr);
        exit
    }
}

fn standard_output(command: &mut process::Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().expect("the command starts");
    assert!(output.status.success(), "{command:?} failed");
    String::from_utf8(output.stdout).expect("it prints UTF-8")
}
