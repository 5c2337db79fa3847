//! Graphs and the second stream, on the simulator. It runs the latest work first wherever the order
//! is free, so a missing wait gives wrong cells.

use std::fs;

use stencilc_tests::Command;
use tempfile::TempDir;

/// Three allocations rotate. The loop is broken by a reduction, by a new scalar and at its end.
const LONG_LOOP: &str = "
grid g [x: 6, y: 9] periodic(y)
field u, prev: f64 on g boundary(edge)
stencil step(c) {
  u = 2*u - prev[y+1] * 0.01 - 0.99 * prev + c * (u[x-1] + u[x+1] + u[y-1] + u[y+1] - 4*u)
  prev = old(u)
}
run {
  u = (7*x + 13*y) % 16 / 16
  for round in 0..3 {
    for turn in 0..211 {
      step(0.1 + 0.01 * (round // 2))
      if turn == 170 { u[x in 0..1] = 1 }
    }
    assert sum(u**2) > 0
  }
}";

/// Rows are cut among ranks, at no multiple of a wide load. `w` changes in place while it is sent.
const BOUNDARY_REGIONS: &str = "
grid g [x: 13, y: 45] periodic(x) split(x: ranks // 2, y: 2)
field u, v: f32 on g boundary(antisymmetric(1))
field w: f32[2] on g boundary(reflect)
run {
  u = (7*x + 13*y) % 16 / 16
  w[0] = u
  repeat 3 {
    u = 0.2 * (u[x-1] + u[x+1, y+1] + u[y-2] + u[y+3] + v)
    u = 0.9 * u + 0.01
    v += u[y-1] - w[1, x+1]
    w[1] = w[0, y+1] + v[y+1]
    w[0] += 0.5 * w[1, y-1]
  }
}";

fn validated(program: &str) -> (TempDir, Command) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("program.stn"), program).unwrap();
    let options = ["--strict-fp", "--validate", "--schedule", "plain"];
    let command = Command::run("program.stn").folder(folder.path()).args(options);
    (folder, command)
}

#[test]
fn a_long_loop_runs_as_graphs_with_the_same_bits() {
    let (_folder, command) = validated(LONG_LOOP);
    command.clone().on_gpu().succeed();
    let error = command.on_simulator().env("STENCILC_SIM_FAIL", "cuGraphLaunch:10").fail(1);
    assert!(error.contains("cuGraphLaunch"), "{error}");
}

#[test]
fn a_graph_that_cannot_be_made_leaves_single_launches_and_one_note() {
    let (_folder, command) = validated(LONG_LOOP);
    let faults =
        ["cuStreamBeginCapture:1", "cuStreamEndCapture:1", "cuGraphInstantiateWithFlags:2"];
    for fault in faults {
        let said = command.clone().on_simulator().env("STENCILC_SIM_FAIL", fault).succeed().stderr;
        let notes: Vec<_> = said.lines().filter(|line| line.starts_with("note")).collect();
        let call = fault.split(':').next().unwrap();
        assert!(matches!(notes[..], [note] if note.contains(call)), "{said}");
    }
}

#[test]
fn boundary_regions_beside_the_interior_give_the_same_bits() {
    let (_folder, command) = validated(BOUNDARY_REGIONS);
    for ranks in [2, 4] {
        command.clone().on_gpu().ranks(ranks).succeed();
    }
}
