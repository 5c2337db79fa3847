//! Chains of steps on skewed tiles give the interpreter's bits.

use itertools::iproduct;
use stencilc_tests::{Command, Program, check_all};

const RULES: [(&str, &str); 6] = [
    ("", "boundary(constant(1 + x/8 - y/16))"),
    ("periodic(x, y, z)", ""),
    ("periodic(z)", "boundary(x: reflect, y.lo: constant(2), y.hi: edge)"),
    ("periodic(x)", "boundary(symmetric, z: antisymmetric(y / 4))"),
    ("", "boundary(edge, z.hi: constant(1))"),
    ("split(z)", "boundary(antisymmetric(1), y: reflect)"),
];

/// Corners, unequal reaches, a rotation, a moving source, a selection, a swap and a coefficient.
fn program(clauses: &str, rules: &str) -> String {
    format!(
        "grid g [x: 37, y: 29, z: 21] {clauses}
        field u, prev, v, w, k: f64 on g {rules}
        stencil wave {{
          u = u - prev / 2 + k[z+1] * (u[x-2] + u[x+1, y-1] + u[y+1, z-1] + u[z+2] - v[x+1])
          prev = old(u)
        }}
        stencil smooth {{ v[x in 1..35, y in 2..29] = (v[y-1] + v[z+1] + u[x-1]) / 3 }}
        run {{
          u = random(1); v = random(2); w = random(3); k = random(4) / 5
          for t in 0..23 {{
            wave()
            u[x = t, y = 14, z = 20] += t
            smooth()
            w = w / 2 + v[y+1]
            swap v, w
            if t == 17 {{ print \"{{sum(u)}}\" }}
          }}
        }}"
    )
}

fn validates(text: &str, ranks: usize, threads: &str) -> Result<(), String> {
    validates_as("skew", text, ranks, threads)
}

fn validates_as(schedule: &str, text: &str, ranks: usize, threads: &str) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("chain.stn");
    std::fs::write(&file, text).unwrap();
    let flags = ["--schedule", schedule, "--strict-fp", "--validate", "--threads", threads];
    let exit = Command::run(&file).args(flags).on_cpu().ranks(ranks).exit();
    if exit.status == Some(0) && exit.stderr.contains(schedule) {
        return Ok(());
    }
    Err(format!("on {ranks} rank(s) and {threads} thread(s):\n{text}\n{}", exit.stderr))
}

#[test]
fn every_boundary_rule_on_any_ranks_and_threads() {
    check_all(iproduct!(RULES, [(1, "3"), (4, "1")]), |((clauses, rules), (ranks, threads))| {
        validates(&program(clauses, rules), ranks, threads)
    });
}

#[test]
fn rows_that_are_cut() {
    let text = "grid g [x: 40, y: 700] periodic(y)
        field u: f32[2] on g boundary(x: edge)
        run { u = [random(1), random(2)]; repeat 25 { u = [u[1, y-3, x+1], (u[0, y+1] + u[1, x-1]) / 2] } }";
    check_all([(1, "2"), (3, "2")], |(ranks, threads)| validates(text, ranks, threads));
}

#[test]
fn fields_that_share_back_buffers_but_not_rules() {
    let text = "grid g [x: 30, y: 64]
        field u: f64 on g boundary(constant(1))
        field v: f64 on g boundary(constant(2))
        run { repeat 9 { u = (u[x-1] + u[y+1] + v) / 3; v = (v[x-1] + v[y+1] + u) / 3 } }";
    check_all([1, 2], |ranks| validates(text, ranks, "2"));
}

/// The first schedule in a program's report whose tiles have whole rows.
fn uncut(text: &str, ranks: usize, threads: &str) -> String {
    let (program, ranks) = (Program::new(text), ranks.to_string());
    let command = Command::new(["explain", "test.stn", "--threads", threads, "--ranks", &ranks]);
    let report = command.folder(program.folder()).succeed().stdout;
    let mut words = report.split([' ', ',', ';', '\n']);
    let is_uncut = |it: &&str| it.starts_with("skew") && it.contains('-') && !it.contains('x');
    words.find(is_uncut).unwrap_or_else(|| panic!("{report}")).into()
}

#[test]
fn threads_take_stretches_of_whole_rows_or_of_one_axis() {
    let grids = [
        ("[x: 9000, y: 150] periodic(y)", "y", "x: reflect"),
        ("[x: 1400000]", "x", "constant(1)"),
    ];
    check_all(iproduct!(grids, [(1, "3"), (2, "2")]), |((grid, axis, rules), (ranks, threads))| {
        let text = format!(
            "grid g {grid}
            field u, v: f64 on g boundary({rules})
            run {{
              u = random(1)
              for t in 0..5 {{
                v += (u[x-2] + u[{axis}+1]) / 4
                u = u[x+1] / 2 - v[x-1]
                u[x ~ 2999.5 + t] += 1
              }}
            }}"
        );
        validates_as(&uncut(&text, ranks, threads), &text, ranks, threads)
    });
}
