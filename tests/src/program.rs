//! A program's text in a scratch folder, which is also where it runs.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::Command;

pub struct Program(TempDir);

impl Program {
    /// The file is `test.stn`.
    pub fn new(text: &str) -> Self {
        let program = Self(tempfile::tempdir().expect("a scratch folder"));
        std::fs::write(program.file("test.stn"), text).expect("it can be written");
        program
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// Compiles C, which may use MPI, into a shared library in the folder.
    pub fn library(&self, name: &str, source: &str) -> PathBuf {
        let (file, library) = (self.file(&format!("{name}.c")), self.file(name));
        std::fs::write(&file, source).expect("it can be written");
        let mut compiler = std::process::Command::new("mpicc.openmpi");
        compiler.args(["-shared", "-fPIC", "-o"]).arg(&library).arg(file);
        assert!(compiler.status().expect("the compiler starts").success(), "{source}");
        library
    }

    pub fn run(&self) -> Command {
        Command::run("test.stn").folder(self.folder()).args(["--quiet"])
    }
}
