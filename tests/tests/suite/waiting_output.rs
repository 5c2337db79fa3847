//! Output in every iteration waits for the end of a time block, and nobody can tell.

use std::fs;

use itertools::iproduct;
use stencilc_tests::{Backend, Job, Program, check_all};

const CPU: Backend = Backend::Cpu { threads: 2 };
const ITERATIONS: u64 = 90;

fn program(output: &str) -> String {
    format!(
        "grid g [x: 96, y: 80] periodic(y)
        field u, prev: f64 on g boundary(edge)
        grid log [t: 100]
        field trace: f64 on log
        stencil wave {{ u = 2*u - prev + (u[x-1] + u[x+1] + u[y-1] + u[y+1] - 4*u) / 4; prev = old(u) }}
        run {{
          var total = 0.0
          u = random(1); prev = u
          for i in 0..{ITERATIONS} {{
            wave()
            {output}
          }}
          print \"end {{total}} {{trace}}\"
        }}"
    )
}

fn in_tiles(text: &str) -> Job {
    Job::text(text).strict_fp().schedule("skew")
}

#[test]
fn time_blocks_go_on_and_the_output_is_the_interpreters() {
    let outputs = [
        r#"print "{i} {sum((u - prev)**2)} {max(u[x+1] - u)}""#,
        r#"print "{u[x = 50, y = i % 80]} {u[x = 3, y in 38..43]}""#,
        r#"total += sum(u * i); print "before {i}"; print "{total / (1 + i)}""#,
        r#"trace[t = i] = u[x = 7, y = 8] + i; trace[t = i + 1] = sum(u); if i == 50 { print "{trace}" }"#,
        r#"total = max(total, max(u)); if i % 30 == 7 { print "at {i}" }"#,
        r#"print "{sum(u)}"; if i == 77 { break }; u[x = 9, y = 9] += i; print "{min(u)}""#,
    ];
    check_all(iproduct!(outputs, [1, 4]), |(output, ranks)| {
        let text = program(output);
        let expected = Job::text(&text).strict_fp().run(Backend::Interpreter).output;
        let found = in_tiles(&text).ranks(ranks).run(CPU);
        let blocks = found.statistics[0].scheduled_blocks;
        // On so small a grid a block has two iterations.
        (found.output == expected && (1..ITERATIONS * 2 / 3).contains(&blocks))
            .then_some(())
            .ok_or(format!("{blocks} blocks on {ranks} ranks for {output}:\n{}", found.output))
    });
}

/// The last reduction of the outer loop has kernels that it shares with the step. The others must not take them.
#[test]
fn a_waiting_reduction_at_the_end_of_a_chain_keeps_its_own_kernel() {
    let text = r#"grid g [x: 40, y: 48]
        field u, v: f64 on g
        run {
          u = random(1); v = random(2)
          repeat 2 {
            for i in 0..11 { u[y in 6..40] = u / 2 + v; print "{sum(u)}" }
            print "{sum(u * v)}"
          }
        }"#;
    assert!(in_tiles(text).host_ir().contains("assign_u overlaps its reduction"));
    let expected = Job::text(text).strict_fp().run(Backend::Interpreter).output;
    assert_eq!(in_tiles(text).run(CPU).output, expected);
}

#[test]
fn a_result_that_steers_the_loop_does_not_wait() {
    let outputs = [
        r#"total = sum(u); u += 1 / total"#,
        r#"trace[t = i] = sum(u); u += trace[t = 3] / 1e4"#,
        r#"trace[t = i] = sum(u); u += trace[t = x] / 1e4"#,
        r#"total += max(u); if total > 30 { break }"#,
        r#"let peak = i64(50 * abs(max(u))) % 96; print "{u[x = peak, y = 2]}""#,
    ];
    check_all(outputs, |output| {
        let text = program(output);
        let [expected, found] =
            [Job::text(&text).strict_fp().run(Backend::Interpreter), in_tiles(&text).run(CPU)];
        (found.output == expected.output && found.fields == expected.fields)
            .then_some(())
            .ok_or(text)
    });
}

#[test]
fn all_that_came_before_a_failure_is_printed_and_nothing_after_it() {
    let outputs = [
        r#"print "{sum(u)}"; assert i < 13; print "passed {i}""#,
        r#"print "{sum(u)}"; print "{u[x = 8 * i, y = 0]}"; print "passed {i}""#,
        r#"print "{sum(u)}"; total += 100 // (13 - i); print "passed {i}""#,
    ];
    check_all(iproduct!(outputs, [1, 3]), |(output, ranks)| {
        let text = program(output);
        let expected = Job::text(&text).strict_fp().try_run(Backend::Interpreter);
        let found = in_tiles(&text).ranks(ranks).try_run(CPU);
        assert!(expected.error.is_some() && expected.output.contains("passed 11"), "{output}");
        (found.output == expected.output && found.error == expected.error)
            .then_some(())
            .ok_or(format!("{output} on {ranks} ranks:\n{}{:?}", found.output, found.error))
    });
}

#[test]
fn files_and_checkpoints_hold_the_values_of_their_time() {
    let program = Program::new(&program(
        r#"total += sum(u**2)
        append i, total, u[x = 5, y = 6] to "log.csv"
        append u[x = 40] to "row.npy"
        if i == 52 { checkpoint "state" }"#,
    ));
    let run = |flags: &[&str]| {
        let output = program.run().on_cpu().args(flags).succeed().stdout;
        (output, ["log.csv", "row.npy"].map(|name| fs::read(program.file(name)).unwrap()))
    };
    let expected = run(&["--schedule", "plain"]);
    assert!(run(&["--schedule", "skew"]) == expected);
    assert!(run(&["--schedule", "skew", "--resume", "state"]) == expected);
}
