//! `stencilc explain` tells the truth about a run.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use itertools::iproduct;
use serde_json::Value;
use stencilc_tests::{
    Backend, Command, Job, Program, check_all, compare_verdicts, programs_in, repository,
};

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
            "line 7: stencil step\nwrites u, into a back buffer\n",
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
            &["no skewed tiles, as it is a sweep", "no time blocking, as it is a sweep"],
        ),
        (
            "run { for t in 0..9 { u = u[x-1] + t } }",
            &["CPU skew", "no time blocking, as it reads a scalar that changes in each iteration"],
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
    let report = |clause: &str, body: &str| {
        let text = format!(
            "grid g [x: 2048, y: 2048] periodic(x); layout packed = order(right) components(aos)
            field f: f64[2] on g {clause}
            run {{ repeat 9 {{ {body} }} }}"
        );
        explain(&text, &["--threads", "1"])
    };
    let streams = "f = [f[0, x-1], f[1, x+1]]";
    let legal = report("", streams);
    assert!(legal.contains("CPU inplace") && !legal.contains("no streaming"), "{legal}");
    for (clause, body, reason) in [
        ("", "f = [f[0, x-1], f[1, x+1] + f[1]]", "`f[1]` is read at more than one offset"),
        ("", "f = [f[0, x-1], f[1, x+2]]", "`f[0]` has no partner"),
        ("layout(packed)", streams, "the layout of `f` is tiled or `aos`"),
        ("", "f[y in 99..2048] = [f[0, x-1], f[1, x+1]]", "it does not assign the grid's cells"),
        ("", &format!("{streams}; assert max(f[0]) == 0"), "other work comes between its calls"),
    ] {
        assert_has(&report(clause, body), &[&format!("no streaming in place, as {reason}")]);
    }
}

/// How many stencils took another schedule than `plain`, as `explain` said that they would.
fn confirmed(program: &Path, params: &[(&str, &str)], device: &str) -> Result<usize, String> {
    let folder = tempfile::tempdir().unwrap();
    let with_options = |command: Command| {
        let command = command.args(["--threads", "1"]).folder(folder.path());
        params.iter().fold(command, |command, (name, value)| command.define(name, value))
    };
    let report = with_options(Command::new(["explain".as_ref(), program.as_os_str()])).succeed();
    let run = with_options(Command::run(program)).args(["--no-tune", "--trace", "trace.json"]);
    if device == "CPU" { run.on_cpu() } else { run.on_simulator() }.succeed();
    let trace: Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("trace.json")).unwrap()).unwrap();
    let slices = trace["traceEvents"].as_array().unwrap().iter();
    let names: Vec<_> = slices.map(|slice| slice["name"].as_str().unwrap().into()).collect();
    compare_verdicts(&report.stdout, device, &names, true)
        .map_err(|fault| format!("{program:?}: {fault}"))
}

#[test]
fn a_loop_runs_as_it_says_whatever_else_is_in_it() {
    let (waits, goes_on) = (0, 1);
    let cases = [
        ("", goes_on),
        ("print \"{i}\"; assert i < 9", goes_on),
        ("if i == 3 { print \"{sum(u)}\" }", goes_on),
        ("t += clock()", waits),
        ("print \"{u[x = 0, y in 0..2]}\"", waits),
        ("t += u[x = 3, y = 4]", waits),
        ("edge += 1", waits),
        ("repeat 2 { t += max(u) }", waits),
    ];
    check_all(
        iproduct!(cases, [("CPU", "1200"), ("GPU", "512")]),
        |((other, expected), (device, n))| {
            let program = Program::new(&format!(
            "param n = 8; grid g [x: n, y: n]; field u: f64 on g boundary(constant(1)); field edge: f64 on g[x]
            stencil jacobi {{ u = (u[x-1] + u[x+1] + u[y-1] + u[y+1]) / 4 }}
            run {{ var t = 0.0; for i in 0..4 {{ jacobi(); {other} }} }}"
        ));
            // A GPU has streams for single steps too.
            match confirmed(&program.file("test.stn"), &[("n", n)], device)? {
                count if count == expected || device == "GPU" && count == 1 => Ok(()),
                count => {
                    Err(format!("{count} stencils are scheduled beside `{other}` on the {device}"))
                }
            }
        },
    );
    let text = "grid g [x: 1200, y: 1200] periodic(x); field u: f64 on g
        run { repeat 4 { u = u[x-1] + 1; let t = clock() } }";
    let reason = "as `let t = clock()` (line 2) cannot wait\n";
    let verdicts =
        [format!("CPU plain\nno skewed tiles, {reason}"), format!("no time blocking, {reason}")];
    assert_has(&explain(text, &["--threads", "1"]), &[&verdicts[0], &verdicts[1]]);
}

#[test]
fn the_examples_run_as_it_says() {
    let scheduled = AtomicUsize::new(0);
    check_all(programs_in("examples"), |program| {
        let name = program.file_stem().unwrap().to_str().unwrap();
        let (small, suits_simulator) = super::gallery::small(name);
        // These are then too large for the caches.
        let params = match name {
            "heat3d" => &[("n", "128"), ("steps", "12")],
            "elastic_waves" => &[("n", "64")][..],
            _ => small,
        };
        scheduled.fetch_add(confirmed(&program, params, "CPU")?, Relaxed);
        suits_simulator.then(|| confirmed(&program, small, "GPU")).transpose().map(drop)
    });
    assert!(scheduled.into_inner() >= 2);
}

#[test]
fn polar_rows_move_one_row_more_on_the_polar_ranks() {
    let text = std::fs::read_to_string(repository("tests/bounds/polar_rows.stn")).unwrap();
    // A block has 90 x 180 columns of 480 bytes. At a pole, the far row stands for the missing one.
    let bytes = (2 * 90 + 2 * 180) * 480;
    assert_has(
        &explain(&text, &["--ranks", "64"]),
        &["blocks lon: 16, lat: 4", "exchange T: 259.2 kB with 4 other ranks"],
    );
    let run = Job::text(&text.replace("z: 60", "z: 1").replace("(lon, lat)", "(lon: 16, lat: 4)"))
        .ranks(64)
        .run(Backend::Cpu { threads: 1 });
    assert!(run.statistics.iter().all(|rank| rank.bytes_sent == 2 * bytes / 60));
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

#[test]
fn it_tells_the_kinds_of_places_apart() {
    let text = "grid g [x: 64, y: 64] periodic(x, y) split(x); field u, w: f32 on g; field mean: f64 on g[y]
        grid coarse [x: 32, y: 32] periodic(x, y); field c: f32 on coarse
        grid list [i: 2]; field at, found: f32 on list
        run { repeat 9 {
          c = u[x = 2*x + 2, y = 2*y]
          found += u[x ~ at, y ~ at]
          u[x ~ at, y = 3] += found
          w = u[y ~ y - w]
          u = u[x ~ x - w]
          mean = sum(u, over = x)
        } }";
    assert_has(
        &explain(text, &["--ranks", "4"]),
        &[
            "reads u at affine places, through its ghost cells\n",
            "reads u at places that stay the same, from their owners, who are found once for the loop\n",
            "scatters u at places that stay the same, whose owners and order are found once for the loop\n",
            "reads u at places that change, within the block\n",
            "reads u at places that change, from their owners, who are found each time\n",
            "reduces along x, in one pass and one collective among 4 ranks\n",
            "ranks hold each block\n",
        ],
    );
}

#[test]
fn a_copy_that_became_a_swap_says_so() {
    let program = stencilc_tests::Program::new(
        "grid g [x: 8] periodic(x); field u, new: f64 on g
         run { repeat 5 { new = u[x-1] + u[x+1]; u = new } }",
    );
    let report = Command::new(["explain", "test.stn"]).folder(program.folder()).succeed().stdout;
    assert!(report.contains(": u = new\n  rotation  the two trade allocations"), "{report}");
}
