//! `stencilc explain` tells the truth about a run.

use stencilc_tests::{Backend, Command, Job, Program, programs_in};

/// With single spaces.
fn explain(text: &str, options: &[&str]) -> String {
    let program = Program::new(text);
    let exit =
        Command::new(["explain", "test.stn"]).args(options).folder(program.folder()).succeed();
    let lines =
        exit.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.map(|line| line + "\n").collect()
}

#[track_caller]
fn assert_has(report: &str, parts: &[&str]) {
    for part in parts {
        assert!(report.contains(part), "no {part:?} in:\n{report}");
    }
}

#[test]
fn it_counts_what_a_stencil_reads_computes_and_sends() {
    let text = "grid g [x: 100, y: 125] periodic(x, y) split(x)
        field u: f64 on g
        field k: f32 on g
        field a: i32[2] on g manual_halo(2)
        buffer b: f64[1000]
        exchange sync via D2Q5 { copy a }
        stencil step { u = k * (u[x-1] + u[x+2]) + exp(u[y+1]) }
        run { step(); sync() }";
    assert_has(
        &explain(text, &["--ranks", "3", "--strict-fp"]),
        &[
            "blocks x: 3, y: 1\ncells in a block x: 33 or 34, y: 125\n",
            "line 7: stencil step\nwrites u, into a second allocation\n",
            "reads u[x-1], u[y+1], u[x+2]\nreads k\nper cell 3 flops, 1 function call, 20 bytes\n",
            // Three rows of 125 and a column of 33, of 8 bytes; and twice two of each.
            "exchange u: 3.0 kB with 2 other ranks, 264 B within the rank\n",
            "moves a: 4.0 kB with 2 other ranks, 1.1 kB within the rank\n",
            "8.0 kB 8.0 kB buffers\n",
        ],
    );
    let run = Job::text(text).ranks(3).run(Backend::Cpu { threads: 1 });
    assert_eq!(run.statistics[1].bytes_sent, 3000 + 4000);
}

#[test]
fn it_says_why_no_faster_schedule_is_legal() {
    let grid = "grid g [x: 2048, y: 2048] periodic(x); field u, v: f64 on g boundary(edge)";
    let cases: [(&str, &[&str]); 4] = [
        (
            "stencil s sweep y { u = u[y-1] + v }; run { repeat 9 { s() } }",
            &["no skewed tiles, as it is a sweep", "no time blocking, as `s` is a sweep"],
        ),
        (
            "run { for t in 0..9 { u = u[x-1] + t } }",
            &["CPU skew", "no time blocking, as it reads a scalar that changes from turn to turn"],
        ),
        (
            "run { repeat 9 { u += v; assert sum(u) == 0 } }",
            &["`sum(u)` (line 2) cannot wait", "no stream, as it shifts nothing"],
        ),
        (
            "run { repeat 9 { u[x = 0] = u[y+1] } }",
            &["on 1 x 2048 cells", "only a small part", "along one axis"],
        ),
    ];
    for (text, reasons) in cases {
        assert_has(&explain(&format!("{grid}\n{text}"), &["--threads", "1"]), reasons);
    }
}

#[test]
fn it_says_what_rules_out_streaming_in_place() {
    let report = |clause: &str, turn: &str| {
        let text = format!(
            "grid g [x: 2048, y: 2048] periodic(x); layout packed = order(right) components(aos)
            field f: f64[2] on g {clause}
            run {{ repeat 9 {{ {turn} }} }}"
        );
        explain(&text, &["--threads", "1"])
    };
    let streams = "f = [f[0, x-1], f[1, x+1]]";
    let legal = report("", streams);
    assert!(legal.contains("CPU inplace") && !legal.contains("no streaming"), "{legal}");
    for (clause, turn, reason) in [
        ("", "f = [f[0, x-1], f[1, x+1] + f[1]]", "`f[1]` is read at more than one offset"),
        ("", "f = [f[0, x-1], f[1, x+2]]", "`f[0]` has no partner"),
        ("boundary(edge)", "f = [f[0, y-1], f[1, y+1]]", "`f` is shifted along `y`, which is"),
        ("layout(packed)", streams, "the layout of `f` is tiled or `aos`"),
        ("", "f[y in 1..2048] = [f[0, x-1], f[1, x+1]]", "it does not assign exactly"),
        ("", &format!("{streams}; assert max(f[0]) == 0"), "other work comes between its calls"),
    ] {
        assert_has(&report(clause, turn), &[&format!("no streaming in place, as {reason}")]);
    }
}

#[test]
fn the_first_schedule_is_the_one_that_a_run_takes() {
    let text = "param n = 2048; grid g [x: n, y: n] periodic(x, y); field u: f64 on g
        run { repeat 4 { u = u[x-1] + u[y+1] } }";
    let program = Program::new(text);
    let run =
        Command::run("test.stn").folder(program.folder()).args(["--no-tune", "--threads", "1"]);
    for (device, n, run) in [("CPU", 2048, run.clone().on_cpu()), ("GPU", 512, run.on_simulator())]
    {
        let summary = run.define("n", n).succeed().stderr;
        let taken = summary.split("schedules: ").nth(1).and_then(|rest| rest.split(' ').next());
        let report = explain(text, &["--threads", "1", "-D", &format!("n={n}")]);
        assert_has(&report, &[&format!("\n{device} {};", taken.expect(&summary))]);
    }
}

#[test]
fn every_example_can_be_explained_on_many_ranks() {
    for path in programs_in("examples") {
        let report = Command::new(["explain".as_ref(), path.as_os_str()]).args(["--ranks", "4"]);
        assert_has(&report.succeed().stdout, &["on 4 ranks", "per cell", "in all"]);
    }
}

#[test]
fn no_stream_keeps_half_a_grid_in_registers() {
    let text = "grid g [x: 2**20, y: 64] periodic(x, y)
        field u: f64 on g
        run { repeat 4 { u = u[x + 2**19] - u[y+1] } }";
    assert_has(&explain(text, &[]), &["too large for a block of threads"]);
}
