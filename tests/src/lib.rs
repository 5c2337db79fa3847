//! The harness of the end-to-end tests, which are the modules of `tests/suite/main.rs`.
//!
//! [`Job`] runs a program within the test's process, on any number of ranks, and shows its fields.
//! [`Command`] runs the binary as a user does: alone, under `mpirun` and on the GPU.

mod command;
mod counts;
mod job;
mod program;
mod verdicts;

use std::path::{Path, PathBuf};

pub use command::{Command, Exit};
pub use counts::Counts;
pub use job::{Backend, Finished, Job, Values, on_threads};
pub use program::Program;
pub use verdicts::compare_verdicts;

/// A path from the root of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the tests lie in a folder").join(path)
}

/// The .stn files in a folder of the repository, in order.
pub fn programs_in(folder: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(repository(folder)).expect("the folder exists");
    let mut files: Vec<_> = entries.map(|entry| entry.expect("it can be listed").path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "stn"));
    files.sort();
    assert!(!files.is_empty(), "no programs in {folder}");
    files
}

/// Tries every case, and then fails with all the faults found.
pub fn check_all<T>(cases: impl IntoIterator<Item = T>, check: impl Fn(T) -> Result<(), String>) {
    let faults: Vec<_> = cases.into_iter().filter_map(|case| check(case).err()).collect();
    assert!(faults.is_empty(), "{} case(s) failed:\n\n{}", faults.len(), faults.join("\n\n"));
}
