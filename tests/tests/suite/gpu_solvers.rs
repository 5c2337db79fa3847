//! What the simulator counts for whole solvers: their traffic, and the launches of their small levels.

use stencilc_tests::{Command, Counts, Exit, repository};

fn solver(name: &str) -> Command {
    Command::run(repository(&format!("bench/applications/{name}.stn")))
}

#[test]
fn an_iteration_of_conjugate_gradients_moves_at_most_75_bytes_a_cell() {
    let n = 96_u64;
    let [before, after] = [2, 3].map(|iterations| {
        let counts = Counts::of(solver("cg").define("n", n).define("iterations", iterations));
        32 * (counts.total("", "sectors_loaded") + counts.total("", "sectors_stored"))
    });
    // Two passes read five fields and write three.
    assert!(
        (64 * n.pow(3)..=75 * n.pow(3)).contains(&(after - before)),
        "{}",
        (after - before) / n.pow(3)
    );
}

#[test]
fn a_card_without_room_for_a_fourth_field_runs_conjugate_gradients_in_three_passes() {
    let command = solver("cg").define("n", 64).define("iterations", 2);
    let four_fields = (4 * 8 * 64_u64.pow(3)).to_string();
    let counts = Counts::of(command.clone().env("STENCILC_SIM_MEMORY", four_fields));
    assert_eq!(counts.total("assign_p_reduce", "launches"), 0);
    let Exit { stdout, stderr, .. } = counts.exit;
    assert!(stderr.contains("another schedule is taken for assign_p"), "{stderr}");
    let checksums = [stdout, command.on_cpu().succeed().stdout]
        .map(|it| it.split_once("checksum").unwrap().1.to_owned());
    assert_eq!(checksums[0], checksums[1]);
}

/// The program asserts the norm that NAS gives for this size.
#[test]
fn the_small_levels_of_a_v_cycle_share_launches_unless_the_driver_refuses_that() {
    let command = solver("nas_mg").define("depth", 5);
    let bundled = Counts::of(command.clone());
    let single = Counts::of(command.env("STENCILC_SIM_REFUSE", "cuModuleLoadDataEx:bundle_0"));
    let [shared, none] =
        [&bundled, &single].map(|it| it.total_where(|name| name.starts_with("bundle"), "launches"));
    assert_eq!(none, 0);
    // Each of the four cycles has ten steps on its three smallest levels, and their ghost cells.
    let saved = single.total("", "launches") - bundled.total("", "launches");
    assert!(shared >= 4 && saved >= 4 * 10, "{shared} bundles save {saved} launches");
}
