//! Fused and time-blocked passes on the simulator: the same bits as plain steps and as the
//! interpreter, and no such pass where it would be wrong.

use std::fs;

use stencilc::Recipe;
use stencilc_compiler::{Compiled, Options, Pipeline, Target};
use stencilc_plan::{Drawback, FieldId, Group, Hazard, KernelSource, Obstacle, Plan, Source};
use stencilc_tests::{Backend, Command, Counts, Job, Program};

/// Values without symmetry, which hides mistakes at the walls.
const SEED: &str = "let seed = random(7) + x / 8\n";

fn compiled(text: &str, ranks: usize, target: Target) -> Compiled {
    let source = Source { name: "test.stn".into(), text: text.into() };
    let (_, ir) = Recipe::of_source(source, &[], ranks).expect("the program is valid");
    Pipeline::default().compile(&ir, &Options { target, strict_fp: false }).expect("it compiles")
}

fn plan(text: &str, ranks: usize) -> Plan {
    compiled(text, ranks, Target::RECENT_GPU).plan().clone()
}

fn group(plan: &Plan) -> &Group {
    &plan.loops[0].groups[0]
}

fn names(group: &Group) -> Vec<&str> {
    group.candidates.iter().map(|candidate| candidate.name.as_str()).collect()
}

fn simulate(text: &str, schedule: &str, ranks: usize, flags: &[&str]) -> Counts {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("test.stn"), text).unwrap();
    let command = Command::run("test.stn").folder(folder.path()).ranks(ranks);
    Counts::of(command.args(["--schedule", schedule]).args(flags))
}

/// The program prints its fields. Without simplification one rank must print what the interpreter
/// does; with it, `ranks` ranks must print what plain steps do. `kernel` shows that the pass ran.
fn agrees(text: &str, schedule: &str, kernel: &str, ranks: usize) {
    let text = format!("{SEED}{text}");
    let strict = simulate(&text, schedule, 1, &["--strict-fp"]);
    assert_eq!(strict.exit.stdout, Job::text(&text).run(Backend::Interpreter).output, "{schedule}");
    let simplified = simulate(&text, schedule, ranks, &[]);
    let plain = Job::text(&text).run(Backend::Cpu { threads: 1 });
    assert_eq!(simplified.exit.stdout, plain.output, "{schedule} on {ranks} ranks");
    assert!(
        strict.total(kernel, "launches") > 0 && simplified.total(kernel, "launches") > 0,
        "{schedule}"
    );
}

const JACOBI: &str = r#"
    grid g [x: 21, y: 37]
    field u: f32 on g boundary(constant(0))
    stencil step { u = 0.3*u[x-1] + 0.2*(u[x+1] + u[y-1]) + 0.1*u[y+1] }
    run { u = seed; repeat 11 { step() }; print "{u}" }"#;

#[test]
fn every_candidate_gives_the_bits_of_the_plain_one() {
    let text = format!("{SEED}{JACOBI}");
    let (plan, plain) = (plan(&text, 1), simulate(&text, "plain", 1, &[]));
    assert_eq!(plain.total("step", "launches"), 11 + plain.total("_copy", "launches"));
    assert!(group(&plan).candidates.iter().any(|candidate| candidate.iterations == 4));
    for candidate in group(&plan).candidates.iter().skip(1) {
        let forced = simulate(&text, &candidate.name, 1, &[]);
        assert_eq!(forced.exit.stdout, plain.exit.stdout, "{}", candidate.name);
        let (passes, left_over) = (11 / candidate.iterations, 11 % candidate.iterations);
        assert_eq!(forced.total("step", "launches"), passes + left_over, "{}", candidate.name);
    }
}

#[test]
fn constant_walls_in_three_dimensions() {
    let text = r#"
        grid g [x: 7, y: 6, z: 9]
        field u: f64 on g boundary(constant(1), x.lo: constant(x*y - z), z: constant(x + 2*y + 3*z))
        stencil step { u += 0.1 * (u[x-1] + u[y+1] + u[z-1] + u[x-1, z+1] - 4*u) }
        run { u = seed; repeat 7 { step() }; print "{u}" }"#;
    agrees(text, "time3", "time3", 4);
}

#[test]
fn every_mirroring_rule_and_their_corners() {
    let rules = [
        ("x.lo: edge, x.hi: symmetric, y.lo: reflect, y.hi: antisymmetric(x)", 3),
        ("x.lo: antisymmetric(y/2), x.hi: reflect, y.lo: symmetric, y.hi: constant(x - y)", 4),
        ("x.lo: constant(x*y), x.hi: antisymmetric(1), y.lo: antisymmetric(x), y.hi: edge", 1),
    ];
    for (rules, ranks) in rules {
        let text = format!(
            r#"grid g [x: 7, y: 9]
            field u: f64 on g boundary({rules})
            stencil step {{ u = 0.4*u[x-2, y+1] + 0.3*(u*(y + 1))[x+1, y-1] / 9 }}
            run {{ u = seed; repeat 5 {{ step() }}; print "{{u}}" }}"#
        );
        agrees(&text, "time2", "time2", ranks);
    }
}

#[test]
fn periodic_axes_components_and_bytes() {
    let text = r#"
        grid g [x: 5, y: 12] periodic(x)
        field f: u8[2] on g boundary(y.lo: antisymmetric(100), y.hi: constant(x))
        stencil step {
          let turned = f[0, x+1, y-1]
          f[0] = f[1, x-2] + u8(x) + u8(9 * random(3))
          f[1] = turned + old(f[1, y+1])
        }
        run { f = [u8(50*seed), u8(y)]; repeat 7 { step() }; print "{f}" }"#;
    agrees(text, "time3", "time3", 3);
}

#[test]
fn selections_by_constants_and_run_scalars() {
    let text = r#"
        grid g [x: 12, y: 14]
        field u: f64 on g
        stencil step(row, rate) {
          let mean = (u[x-1] + u[x+1] + u[y-1] + u[y+1]) / 4
          u[x in 1..11, y in 1..13] = mean
          u[x = row] += rate
        }
        run {
          u = seed
          for row in 3..5 { repeat 5 { step(row, row / 7); u[y = 0] = 1 } }
          print "{u}"
        }"#;
    agrees(text, "time2", "time2", 4);
}

#[test]
fn several_stencils_with_old_values_and_rotations() {
    let text = r#"
        grid g [x: 10, y: 13] periodic(y)
        field u, prev, v: f32 on g boundary(constant(0))
        field speed: f32 on g[x]
        stencil advance { u = 2*u - prev + speed * (v[x+1] - v[y-1]); prev = old(u) }
        stencil follow { v += 0.1 * (u[x-1] - u[y+1]) }
        run {
          u = seed; speed = 0.1 + x/50
          repeat 7 { advance(); follow() }
          print "{u} {prev} {v}"
        }"#;
    agrees(text, "time2", "time2", 3);
    agrees(text, "fused", "fused", 4);
}

#[test]
fn swaps_leave_rules_with_the_names_and_temporaries_end_up_right() {
    let text = r#"
        grid g [x: 9, y: 11]
        field a: f64 on g boundary(edge)
        field b, flux: f64 on g boundary(constant(2))
        run {
          a = seed
          repeat 6 { flux = a[x+1] - a; b = a + 0.2*(flux - flux[x-1]); swap a, b }
          print "{a} {b} {flux}"
          repeat 7 { swap a, b; a = a[y-1] + b[y+1] / 3 }
          print "{a} {b}"
        }"#;
    agrees(text, "time3", "time3", 3);
}

#[test]
fn time_blocks_end_at_outputs_and_at_a_break() {
    let text = r#"
        grid g [x: 9, y: 11]
        field u: f64 on g boundary(constant(0))
        run {
          u = seed
          var t = 0.0
          for i in 0..100 {
            u = (u[x-1] + u[y+1]) / 2 + 0.01
            t += 0.5
            if i % 5 == 4 { print "{i} {t} {sum(u)}" }
            if t >= 6.5 { break }
          }
          print "{t} {u}"
        }"#;
    agrees(text, "time2", "time2", 3);
    // Stretches of 5, 5 and 3 iterations.
    assert_eq!(simulate(&format!("{SEED}{text}"), "time2", 1, &[]).total("time2", "launches"), 5);
}

#[test]
fn a_reduction_shares_the_pass_of_the_step_before_it() {
    let text = r#"
        grid g [x: 18, y: 21]
        field u, r, p: f64 on g boundary(constant(0))
        region inner = [x in 1..17, y in 2..20]
        stencil advance(alpha) { u += alpha*p; r -= alpha * (4*p - p[x-1] - p[y+1]) }
        run {
          r = seed; p = r
          repeat 3 {
            advance(0.1)
            let next = sum(r**2 + p[x+1])
            p[inner] = r + p[y-1] / next
            print "{next} {max(abs(p)[inner])}"
          }
          print "{u} {r} {p}"
        }"#;
    agrees(text, "fused", "advance_reduce", 4);
    let fused = simulate(&format!("{SEED}{text}"), "fused", 1, &[]);
    assert_eq!((fused.total("_reduce", "launches"), fused.total("reduce", "launches")), (6, 6));
}

#[test]
fn ranks_exchange_once_for_each_time_block() {
    let text = format!("{SEED}{}", JACOBI.replace("repeat 11", "repeat 12"));
    let [plain, blocked] = ["plain", "time4"].map(|schedule| simulate(&text, schedule, 3, &[]));
    assert_eq!(blocked.exit.stdout, plain.exit.stdout);
    let unpacked = |outcome: &Counts| outcome.total("step_unpack", "launches");
    assert_eq!((unpacked(&plain), unpacked(&blocked)), (3 * 12, 3 * 3));
}

#[test]
fn a_time_block_counts_the_updates_of_all_its_iterations() {
    let text = "grid g [x: 10, y: 4]; field u: f64 on g; run { repeat 2500 { u[x in 2..6] += 1 }; print \"{sum(u)}\" }";
    let program = Program::new(text);
    let exit = program.run().args(["--schedule", "time3", "--profile"]).on_simulator().succeed();
    assert_eq!(exit.stdout, "40000.0\n");
    // More than may wait at once, and yet only the last is left over.
    let calls =
        |row: &str| exit.stderr.lines().find(|it| it.ends_with(row))?.split_whitespace().next();
    assert_eq!(
        (calls("assign_u, as time3"), calls("assign_u")),
        (Some("2499"), Some("1")),
        "{}",
        exit.stderr
    );
}

#[test]
fn what_cannot_be_computed_twice_stays_one_iteration_at_a_time() {
    let cases = [
        ("u = u[x-1] + rank", Obstacle::Hazard(Hazard::PerRank)),
        ("u = u[x-1] + local(x)", Obstacle::Hazard(Hazard::Local)),
        ("u = u[x-1] + table[y]", Obstacle::Hazard(Hazard::Buffer)),
        ("u = u[x-1] + [1.0, 2.5][i64(u)]", Obstacle::Hazard(Hazard::CheckedIndex)),
        ("u = u[x-1] + manual", Obstacle::Hazard(Hazard::ManualHalo)),
        ("solve()", Obstacle::Hazard(Hazard::Sweep)),
        ("u = u[x-1] + i", Obstacle::ChangingScalar),
        ("u[x = i] = u[y-1]", Obstacle::ChangingScalar),
        ("u = u[y+4]", Obstacle::Hazard(Hazard::MirroredTwice)),
        ("if i > 2 { u = u[x-1] }", Obstacle::Conditional),
    ];
    for (body, reason) in cases {
        let text = format!(
            "grid g [x: 12, y: 4]
            field u: f64 on g boundary(symmetric)
            field manual: f64 on g manual_halo(1)
            buffer table: f64[4]
            stencil solve sweep y {{ u = u[y-1] + 1 }}
            run {{ for i in 0..9 {{ {body} }} }}"
        );
        let plan = plan(&text, 2);
        assert_eq!(
            (
                names(group(&plan)).iter().find(|it| !it.starts_with("stream") && **it != "plain"),
                group(&plan).obstacle
            ),
            (None, Some(reason)),
            "`{body}`"
        );
    }
}

#[test]
fn a_time_block_that_would_need_much_more_memory_is_dropped() {
    let text = |n: u32| {
        format!(
            "grid g [x: {n}, y: {n}]
            field u, prev: f32 on g boundary(constant(0))
            stencil step {{ u = u[x-1] + u[y+1] - prev; prev = old(u) }}
            run {{ repeat 100 {{ step() }} }}"
        )
    };
    let (small, large) = (plan(&text(40), 1), plan(&text(4000), 1));
    assert!(group(&small).candidates.iter().any(|candidate| candidate.iterations > 1));
    assert!(group(&large).candidates.iter().all(|candidate| candidate.iterations == 1));
    assert!(matches!(group(&large).obstacle, Some(Obstacle::Depth(_, Drawback::Memory))));
    assert_eq!(large.back_buffers.iter().sum::<usize>(), 0);
}

#[test]
fn only_the_first_choice_is_compiled_beforehand() {
    let text = format!("{SEED}{}", JACOBI.replace("21, y: 37", "4096, y: 4096"));
    let plan = plan(&text.replace("repeat 11", "repeat 1200"), 1);
    let candidates = &group(&plan).candidates;
    assert!(candidates[0].iterations > 1, "{:?}", names(group(&plan)));
    for (place, candidate) in candidates.iter().enumerate() {
        let expected = candidate.launches(&plan).all(|at| plan.kernels[at.kernel.0].expected);
        assert_eq!(expected, place == 0 || candidate.name == "plain", "{}", candidate.name);
    }
}

/// The last step of each iteration is followed by the first reduction of the next.
fn carried(grid: &str, cells: &str, between: &str) -> String {
    format!(
        "grid g [x: 14, y: 37] {grid}
        field r: f64 on g
        run {{
          p = seed; r = 1 - seed
          var b = 0.5
          for i in 0..6 {{
            let a = 1 / (9 + abs(sum((p * (p[x-1] + p[x+1, y-2] - p[y+1])){cells})))
            r -= a * p[y+1]
            let c = b * max(r)
            p{cells} = r + c * p
            {between}
          }}
          print \"{{p}} {{r}}\"
        }}"
    )
}

#[test]
fn a_step_shares_the_kernel_of_the_next_iterations_reduction_which_shifts_it() {
    let cases = [
        ("periodic(x, y); field p: f64 on g", "", 2),
        ("; field p: f64 on g boundary(constant(x - y))", "", 4),
        ("; field p: f64 on g boundary(x: reflect, y: antisymmetric(1))", "", 3),
        ("; field p: f64 on g boundary(edge)", "[x in 1..13, y in 3..30]", 2),
    ];
    for (grid, cells, ranks) in cases {
        agrees(&carried(grid, cells, "b = a"), "fused", "assign_p_reduce", ranks);
    }
}

#[test]
fn a_step_that_waits_for_a_reduction_runs_alone_if_anything_comes_between() {
    let cases = [
        ("", 5),
        ("if i == 2 { print \"{p}\" }", 4),
        ("if i == 3 { break }", 3),
        ("if i == 1 { r[x = 2] = 0 }", 4),
    ];
    for (between, shared) in cases {
        let text = SEED.to_owned() + &carried("periodic(x, y); field p: f64 on g", "", between);
        let outcome = simulate(&text, "fused", 1, &["--strict-fp"]);
        assert_eq!(
            outcome.exit.stdout,
            Job::text(&text).run(Backend::Interpreter).output,
            "{between}"
        );
        assert_eq!(outcome.total("assign_p_reduce_0", "launches"), shared, "{between}");
    }
}

#[test]
fn a_step_that_waits_for_a_reduction_keeps_the_scalars_of_its_time() {
    let text = r#"
        grid g [x: 9, y: 11] periodic(x, y)
        field p: f64 on g
        run {
          p = seed
          var b = 0.5
          for i in 0..6 {
            print "{sum(b * p * p[x+1])}"
            p = 1 - b * p
            if i % 2 == 0 { b += 1 }
          }
        }"#;
    agrees(text, "fused", "assign_p_reduce", 2);
}

#[test]
fn a_reduction_that_reaches_far_gives_the_steps_fields_no_ghost_layers() {
    let text = |shift: u32| {
        format!(
            "grid g [x: 200, y: 9000] periodic(x, y)
            field p, a, b: f64 on g
            run {{ repeat 9 {{ p += a * b; print \"{{sum(p * p[x + {shift}])}}\" }} }}"
        )
    };
    for (shift, layers) in [(1, 1), (60, 0), (100, 0)] {
        assert_eq!(plan(&text(shift), 1).storage(FieldId(1)).axes[0].ghosts, [0, layers]);
    }
}
