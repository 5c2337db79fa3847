//! Chains of steps on skewed tiles give the interpreter's bits.

use itertools::iproduct;
use stencilc_tests::{Backend, Command, Job, Program, check_all, repository};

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

/// Whether the job had sections, if it has the interpreter's bits.
fn has_sections(job: &Job, ranks: usize, threads: usize) -> bool {
    let finished = job.clone().strict_fp().validate().ranks(ranks).run(Backend::Cpu { threads });
    finished.statistics.iter().all(|it| it.sectioned_blocks > 0)
}

#[test]
fn boundary_regions_in_sections_under_every_rule() {
    let ways = [(1, 2, 1 << 10), (2, 1, 1 << 12), (6, 1, 1 << 9)];
    check_all(iproduct!(RULES, ways), |((clauses, rules), (ranks, threads, cache))| {
        let job = Job::text(&program(clauses, rules)).schedule("skew").private_cache(cache);
        // Constant walls leave one rank no boundary regions.
        let is_expected = ranks > 1 || (clauses, rules) != RULES[0];
        (has_sections(&job, ranks, threads) == is_expected)
            .then_some(())
            .ok_or(format!("`{clauses}` `{rules}` on {ranks} rank(s)"))
    });
}

#[test]
fn sections_take_sources_receivers_and_lattices() {
    let job = |name| {
        let text = std::fs::read_to_string(repository(&format!("bench/applications/{name}.stn")));
        // Only sparse receivers go through the tiles.
        Job::text(&text.unwrap().replace("side = 32", "side = 5"))
    };
    let shot = job("shot").define("n", 48).define("steps", 12).schedule("skew");
    let sphere = job("sphere").define("n", 16).define("samples", 1).schedule("inplace");
    check_all(iproduct!([("shot", shot), ("sphere", sphere)], [2, 4]), |((name, job), ranks)| {
        let job = job.private_cache(1 << 11);
        has_sections(&job, ranks, 1).then_some(()).ok_or(format!("{name} on {ranks} ranks"))
    });
}

#[test]
fn regions_that_fit_the_caches_stay_whole() {
    let (clauses, rules) = RULES[1];
    assert!(!has_sections(&Job::text(&program(clauses, rules)).schedule("skew"), 2, 1));
}

/// Their ghost cells change with each swap, while the cells beside them do not.
#[test]
fn swapped_fields_with_other_rules_have_no_sections() {
    let job = |rule| {
        let text = format!(
            "grid g [x: 24, y: 30, z: 20]
            field a: f64 on g boundary(edge)
            field b: f64 on g boundary({rule})
            field u: f64 on g boundary(edge)
            run {{
              a = random(1); b = random(2)
              repeat 12 {{ u = (u[y+1] + a[x-1, y-1] + b[x-1, y+1]) / 3; swap a, b }}
            }}"
        );
        Job::text(&text).schedule("skew").private_cache(1 << 9)
    };
    assert!(has_sections(&job("edge"), 2, 1));
    assert!(!has_sections(&job("reflect"), 2, 1));
}

/// Only ghost cells lie at its shifts, so it needs no back buffer.
#[test]
fn a_step_that_overwrites_the_sources_of_its_ghost_cells_has_no_sections() {
    let text = "grid g [x: 1, y: 400] periodic(x, y)
        field u: f64 on g
        run { u = random(1); repeat 8 { u[y in 1..400] = (u[x+1, y+2] + u[x-1, y-2]) / 2 } }";
    assert!(!has_sections(&Job::text(text).schedule("skew").private_cache(1 << 7), 1, 1));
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
