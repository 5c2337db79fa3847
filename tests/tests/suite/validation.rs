//! `--validate` catches faults that the simulator plants, and repeats nothing that a user sees.

use std::fs;

use stencilc_tests::Command;
use tempfile::TempDir;

fn validating(text: &str) -> (Command, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("p.stn"), text).unwrap();
    (Command::run("p.stn").args(["--validate"]).folder(folder.path()), folder)
}

/// The simulator flips the top mantissa bit of the largest value that `plant` stores.
fn corrupted(command: Command) -> Command {
    command.on_simulator().env("STENCILC_SIM_CORRUPT", "plant_0")
}

const PLANTED: &str = "grid g [x: 4, y: 6]
field u, v: f64 on g
field peak: f64 on g[x]
stencil plant { u = if x == 3 and y == 2 then 8 else 1 }
run { plant() }
";

#[test]
fn it_names_the_cell_with_a_planted_fault() {
    let (command, _folder) = validating(PLANTED);
    assert!(command.clone().on_simulator().succeed().stderr.contains("validated"));
    for flags in [&["--strict-fp"][..], &[], &["--tolerance", "0.49"]] {
        let error = corrupted(command.clone()).args(flags).fail(1);
        assert!(error.contains("1 value differs"), "{error}");
        assert!(error.contains("rank 0: u[x = 3, y = 2]: expected 8.0, actual 12.0"), "{error}");
        assert!(error.contains("p.stn:2:7"), "{error}");
    }
    corrupted(command).args(["--tolerance", "0.5"]).succeed();
}

#[test]
fn it_shows_the_first_ten_differences_of_all_ranks() {
    let (command, _folder) = validating(
        "grid g [x: 12] split(x)
         field u: f32 on g
         field v: f32[2] on g
         buffer seen: f32[2, 2]
         stencil plant { u = 1 + x % 6 }
         run { plant(); let top = max(u); v[1, x in 3..8] = top; seen[1, 0] = top }",
    );
    let error = corrupted(command).ranks(2).fail(1);
    assert!(error.contains("9 values differ"), "{error}");
    for line in ["rank 0: v[1, x = 3]", "rank 1: u[x = 11]", "rank 1: seen[1, 0]: expected 6.0"] {
        assert!(error.contains(line), "{error}");
    }

    let (command, _folder) =
        validating(&PLANTED.replace("plant() }", "plant(); let top = max(u); v = top }"));
    let error = corrupted(command).fail(1);
    assert!(error.contains("25 values differ"), "{error}");
    assert_eq!(error.matches("expected").count(), 10, "{error}");
}

#[test]
fn it_compares_manual_ghost_cells() {
    let (command, _folder) = validating(
        "grid g [x: 4]
         field a: f64 on g manual_halo(1)
         stencil plant with ghosts { a = if x < 0 then 8 else 1 }
         run { plant() }",
    );
    let error = corrupted(command).fail(1);
    assert!(error.contains("a[x = -1]: expected 8.0, actual 12.0"), "{error}");
}

#[test]
fn output_and_files_appear_once_and_the_clock_is_replayed() {
    let (command, folder) = validating(
        r#"grid g [x: 4]
           field u, nan: f64 on g
           run {
             let now = clock()
             u = now
             nan = sqrt(-1 - x)
             print "once"
             append n = 1 to "log.csv"
           }"#,
    );
    assert_eq!(command.on_cpu().args(["--strict-fp"]).succeed().stdout, "once\n");
    let log = fs::read_to_string(folder.path().join("log.csv")).unwrap();
    assert_eq!(log.lines().collect::<Vec<_>>(), ["n", "1"]);
}
