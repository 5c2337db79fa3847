//! The tuner as a user meets it: its options, the summary and the cache.

use std::fs;
use std::path::{Path, PathBuf};

use stencilc_tests::{Command, Exit, repository};

/// Larger than a processor's private caches, and longer than the tuner's threshold on any machine.
fn worth_tuning(cache: &Path) -> Command {
    jacobi(cache, 4096, 100).on_cpu().args(["--threads", "1"])
}

fn jacobi(cache: &Path, size: usize, steps: usize) -> Command {
    let command = Command::run(repository("bench/programs/jacobi2d.stn"));
    command.define("n", size).define("steps", steps).env("XDG_CACHE_HOME", cache)
}

fn files_in(cache: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(cache.join("stencilc/schedules")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn checksum(exit: &Exit) -> &str {
    exit.stdout.split_once("checksum").unwrap().1
}

#[test]
fn trials_and_a_damaged_cache_change_no_result() {
    let cache = tempfile::tempdir().unwrap();
    let untuned = worth_tuning(cache.path()).args(["--no-tune"]).succeed();
    assert!(files_in(cache.path()).is_empty());
    for _ in 0..2 {
        let tuned = worth_tuning(cache.path()).ranks(2).succeed();
        assert_eq!(checksum(&tuned), checksum(&untuned));
        let [file] = &files_in(cache.path())[..] else { panic!("not one file: {tuned:?}") };
        assert!(fs::read_to_string(file).unwrap().contains("plain"));
        fs::write(file, b"{\"\xff").unwrap();
    }
}

#[test]
fn tiny_work_and_the_simulator_leave_no_cache() {
    let cache = tempfile::tempdir().unwrap();
    jacobi(cache.path(), 64, 12).on_cpu().succeed();
    jacobi(cache.path(), 384, 12).on_simulator().succeed();
    assert!(files_in(cache.path()).is_empty());
}

#[test]
fn an_unknown_schedule_lists_those_that_can_be_forced() {
    let cache = tempfile::tempdir().unwrap();
    for command in [jacobi(cache.path(), 70, 12).on_cpu(), jacobi(cache.path(), 70, 12).on_gpu()] {
        let error = command.clone().args(["--schedule", "fastest"]).fail(1);
        assert!(error.contains("no schedule `fastest`"), "{error}");
        let names = error.split_once("it has ").unwrap().1.lines().next().unwrap();
        assert!(names.contains("plain"), "{error}");
        for name in names.split(", ") {
            let summary = command.clone().args(["--schedule", name]).succeed().stderr;
            assert!(summary.contains(&format!("{name} for ")), "{summary}");
        }
    }
}
