//! The results of reductions that stay on a GPU: what waits for them, and that their bits are the host's.

use std::fs;

use stencilc_tests::{Command, Program, repository};

const ADAPTIVE: &str = "
param steps = 9
param every = 1000
grid g [x: 19, y: 11] periodic(x, y)
field u: f32 on g
var t = 0.0
stencil step(dt) { u += dt * (u[x-1] + u[x+1] + u[y-1] + u[y+1] - 4*u - u * (u - u[x-1])) }
run {
  u = (7*x + 13*y) % 16 / 16
  for i in 0..steps {
    let dt = min(0.2, 0.1 / max(abs(u)))
    step(dt)
    t += dt
    if i % every == 3 { print \"{i} {t}\"; checkpoint \"state\" }
  }
  print \"{t} {sum(u)}\"
}";

/// How often the host waits for the simulator, and how many graphs it launches.
fn waits_and_graphs(command: Command) -> (usize, usize) {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("calls");
    command.on_simulator().env("STENCILC_SIM_CALLS", &log).succeed();
    let calls = fs::read_to_string(log).unwrap();
    (calls.matches("Synchronize").count(), calls.matches("cuGraphLaunch").count())
}

#[test]
fn conjugate_gradients_wait_for_nothing_and_replay_as_graphs() {
    let command = Command::run(repository("bench/applications/cg.stn")).define("n", 9);
    let command = command.args(["--strict-fp", "--validate"]);
    let [few, many] =
        [2, 60].map(|count| waits_and_graphs(command.clone().define("iterations", count)));
    assert_eq!(few.0, many.0);
    assert!(many.1 > 5, "{many:?}");
}

#[test]
fn only_the_output_that_needs_an_adaptive_step_waits_for_it() {
    let program = Program::new(ADAPTIVE);
    let waits = |steps, every| {
        waits_and_graphs(program.run().define("steps", steps).define("every", every)).0
    };
    assert_eq!(waits(9, 1000), waits(90, 1000));
    assert!(waits(90, 30) > waits(90, 1000));
}

#[test]
fn a_checkpoint_holds_them_and_a_resumed_run_starts_from_them() {
    let program = Program::new(ADAPTIVE);
    let expected = program.run().on_cpu().succeed().stdout;
    assert_eq!(program.run().on_gpu().succeed().stdout, expected);
    let rest = program.run().on_gpu().args(["--resume", "state"]).succeed().stdout;
    assert_eq!(rest, expected.split_once('\n').unwrap().1);
}

#[test]
fn iterations_that_wait_keep_the_value_of_their_time() {
    let program = Program::new(
        "grid g [x: 40, y: 9] periodic(x, y)
         field u: f64 on g
         run {
           u = (7*x + 13*y) % 16
           var c = 0.1
           repeat 3 {
             let spread = max(u) - min(u)
             repeat 4 { u += c * (u[x-1] + u[y+1] - 2*u) }
             c = 1 / (4 + spread)
           }
         }",
    );
    program.run().on_gpu().args(["--strict-fp", "--validate", "--schedule", "time"]).succeed();
}

/// The first grid's top digits outgrow a real's mantissa.
#[test]
fn the_device_rounds_a_sum_as_the_host_does() {
    let program = Program::new(
        "grid large [x: 1100, y: 1024]
         field big: f64 on large
         grid g [x: 9000]
         field u: f64 on g
         grid results [r: 16]
         field found: f64 on results
         proc keep(at, value) { found[r = at] = value }
         run {
           big = 16383 + random(1)
           for i in 0..2 { keep(i, sum(big * (1 - 2*i))) }
           for i in 2..8 {
             u = (random(i) - 0.5) * 2.0**(x // 300 * (i - 5) * 11) * 2.0**(40 * i - 300)
             keep(i, sum(u))
           }
           for i in 8..12 {
             u = if x == 5 and i > 8 then 1e308 * (i - 8) else if x == 8000 and i > 10 then -1e308 * i else 5e-324 * x
             keep(i, sum(u))
           }
           for i in 12..14 { keep(i, sum(u[x in 9..9 + i - 12])) }
           for i in 14..16 { keep(i, min((-u)[x in 0..7000]) + sum(i64(u > 0) * x * i) + i32(any(u > 5e-324 * 600 * i))) }
           print \"{found}\"
         }",
    );
    let explained = Command::new(["explain", "test.stn"]).folder(program.folder()).succeed().stdout;
    assert!(explained.matches("stays on the device").count() >= 7, "{explained}");
    assert_eq!(program.run().on_gpu().succeed().stdout, program.run().on_cpu().succeed().stdout);
}
