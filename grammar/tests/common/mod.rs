//! The project's own programs, as test data.

use std::fs;
use std::path::{Path, PathBuf};

pub fn programs() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let folders = ["bench/programs", "tests/conformance", "examples"];
    let programs: Vec<_> = folders
        .into_iter()
        .flat_map(|folder| fs::read_dir(root.join(folder)).unwrap())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "stn"))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect();
    assert!(programs.len() >= 17);
    programs
}
