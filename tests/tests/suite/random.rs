//! The first seeds of `tests/random`, and its shrunk failures that need a schedule. Those that need
//! none are in `tests/programs`.

use stencilc_tests::{Backend, Command, Job, Program, repository};

#[test]
fn programs_equal_the_interpreter() {
    let words = "cpu gpu strict simplified ranks=4 skew time stream small-caches special-values explained-blocks between scatter over live-rule levels resident-scalars fused-reduction joined-reductions rotated-copy";
    try_seeds(80, None, words);
}

#[test]
fn gradients_pass_the_dot_product_test() {
    try_seeds(
        30,
        Some(("GRADIENTS", "1")),
        "cpu gpu dot-product budget= sweep scatter live-rule while break",
    );
}

#[test]
fn programs_in_tiles_equal_the_interpreter() {
    try_seeds(21, Some(("TILES", "1")), "skew inplace waiting-output sections-on-ranks");
}

/// Each of the words must describe some program.
fn try_seeds(count: usize, variable: Option<(&str, &str)>, words: &str) {
    let mut command = std::process::Command::new(repository("scripts/with-simulator"));
    command.args([env!("CARGO_BIN_EXE_random-programs"), "0", &count.to_string()]).envs(variable);
    let output = command.env("STENCILC_SIM_DEVICES", "8").output().unwrap();
    let [lines, faults] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{lines}\n{faults}");
    for word in words.split(' ') {
        assert!(lines.contains(word), "no program ran with {word}:\n{lines}");
    }
}

fn validates_on_the_gpu(schedule: &str, text: &str) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("test.stn"), text).unwrap();
    let command = Command::run("test.stn").args(["--strict-fp", "--validate"]);
    command.args(["--schedule", schedule]).folder(folder.path()).on_gpu().succeed();
}

#[test]
fn a_stream_loads_every_plane_of_a_lone_interleaved_component() {
    let text = "
        grid g [x: 30, y: 23] periodic(x, y)
        layout packed = order(left) components(aos)
        field u, v: f32 on g layout(packed)
        run { u = 3 * x + 7 * y; repeat 2 { v += u[x-1, y+1] } }";
    validates_on_the_gpu("stream", text);
}

/// Each step shifts only into ghost cells, so it needs no second allocation.
#[test]
fn skewed_steps_in_place_spare_the_sources_of_ghost_cells() {
    let beyond_the_reach = "
        grid g [x: 35, y: 14, z: 2] periodic(x)
        field u: f64 on g boundary(reflect)
        run { u = 10000 * x + 100 * y + z; repeat 2 { u = u[x+1, y-1, z+2] + 0.25 } }";
    let of_a_later_line = "
        grid g [x: 9, y: 4, z: 1]
        field u: f64 on g boundary(symmetric)
        stencil step { u[x in 1..8] = 2 * u; u += old(u[z-1]) }
        run { u = 10 * x + y; repeat 2 { step() } }";
    for text in [beyond_the_reach, of_a_later_line] {
        Job::text(text).schedule("skew").strict_fp().validate().run(Backend::Cpu { threads: 1 });
    }
}

#[test]
fn a_blocked_loop_passes_on_a_component_that_meets_no_mirror() {
    let text = "
        grid g [x: 206]
        field u, prev: f64[2] on g boundary(symmetric)
        stencil step { u[x in 1..205] = [u[0], u[0, x+2]]; prev = old(u) }
        run { u = [x, -x]; repeat 4 { step() } }";
    validates_on_the_gpu("time", text);
}

#[test]
fn a_step_with_ghosts_loads_no_cell_of_the_next_row() {
    let text = "
        grid g [x: 21, y: 8] periodic(y)
        field u: f64 on g manual_halo(1)
        stencil all with ghosts { u = x + y - u }
        run { all(); all() }";
    validates_on_the_gpu("plain", text);
}

#[test]
fn no_stream_overlaps_a_neighbouring_component_that_it_updates_in_place() {
    let program = Program::new(
        "grid g [x: 22, y: 5, z: 9]
        field u: u8[3] on g boundary(constant(3))
        run { u = x + y + z; repeat 2 { u[0] -= u[1, z-3] } }",
    );
    let error = program.run().args(["--schedule", "stream"]).on_gpu().fail(1);
    assert!(error.contains("has no schedule"), "{error}");
}

#[test]
fn a_window_whose_bounds_repeat_a_place_compiles_for_the_gpu() {
    let program = Program::new(
        "grid g [x: 15, y: 8, z: 8] spacing(0.5, 1, 2) periodic(x)
        field g0: bf16 on g
        grid m [x: 15, y: 8, z: 8] spacing(0.5, 1, 2) periodic(z)
        field m0: f32[1] on m boundary(antisymmetric(0))
        fn squash(a) = a / (1 + abs(a))
        stencil s8(k, h) {
          let t0 = (sum([random(k) - (1.0 * m0[0][x ~ x - 0.25 * (1) * f32(min((len(z) - z), x + k) % 7 - 3), y ~ y - 0.25 * (k%9-4) * f32(y % 7 - 3), z ~ z - 0.25 * (1) * f64(i32(z % 3 < k) % 7 - 3)]), g0[y+1], -(1.0 * m0[0][x ~ x - 0.25 * (1) * f32(min((len(z) - z), x + k) % 7 - 3), y ~ y - 0.25 * (k%9-4) * f32(y % 7 - 3), z ~ z - 0.25 * (1) * f64(i32(z % 3 < k) % 7 - 3)])]) + random(k))
          g0[y in 2..6, z in 2..6] *= squash((0.25 * (-1 * t0[y-1, z-1] + -0.3 * t0[z+1] + -1 * g0[x-2, y+2] + 0.25 * (1.0 * m0[0][x = 2 * x + -1, y = (y + 1) // 4, z = 7 - z])) - 0.5 * (g0[x+2, y+1] // (1.5 + abs(g0[y+1, z+1]))) - -0.3 * t0[x-1, y-1, z+1] - 0 * bf16(t0[x+1] / (1+h))))
        }
        run { m0 = [x + y + z]; g0 = 1; for k in 1..3 { s8(k, k / 2) } }",
    );
    let command = Command::new(["build", "test.stn", "--ranks", "4", "-o", "out"]);
    command.folder(program.folder()).succeed();
    assert!(program.file("out/test.ptx").exists());
}
