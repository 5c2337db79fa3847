//! Reductions that share a pass with each other, or a kernel with the steps before them.

use itertools::iproduct;
use stencilc_tests::{Backend, Command, Job, Program, check_all};

/// BiCGSTAB for convection and diffusion. It must also solve its problem.
const KRYLOV: &str = "
grid g [x: 26, y: 37]
field u, r, shadow, v, t, rhs: f64 on g
field p, s, solution: f64 on g boundary(constant(0))
fn A(a) = 5*a - 1.5*a[x-1] - 0.5*a[x+1] - a[y-1] - a[y+1]
run {
  rhs = random(1); r = rhs; shadow = r; p = r
  var rho = sum(shadow * r)
  repeat 24 {
    v = A(p)
    let alpha = rho / sum(shadow * v)
    s = r - alpha * v
    t = A(s)
    let omega = sum(t * s) / sum(t * t)
    u += alpha * p + omega * s
    r = s - omega * t
    let next = sum(shadow * r)
    print \"{max(abs(r))} {any(r > 0.001)}\"
    p = r + next / rho * alpha / omega * (p - omega * v)
    rho = next
  }
  solution = u
  assert max(abs(A(solution) - rhs)) < 1e-7
}";

fn equals_the_interpreter(text: &str, ranks: usize) -> Result<(), String> {
    let job = Job::text(text).strict_fp();
    let expected = job.run(Backend::Interpreter);
    let found = job.ranks(ranks).schedule("skew").run(Backend::Cpu { threads: 2 });
    let agree = found.output == expected.output && found.fields == expected.fields;
    let is_tiled = found.statistics[0].scheduled_blocks > 0;
    (agree && is_tiled).then_some(()).ok_or(format!("on {ranks} ranks, tiled {is_tiled}:\n{text}"))
}

#[test]
fn a_krylov_solver_has_the_interpreters_bits_everywhere() {
    let ir = Job::text(KRYLOV).host_ir();
    assert_eq!(ir.matches("shares a kernel with").count(), 3, "{ir}");
    check_all([1, 3], |ranks| equals_the_interpreter(KRYLOV, ranks));
    let expected = Job::text(KRYLOV).strict_fp().run(Backend::Interpreter).output;
    let program = Program::new(KRYLOV);
    for ranks in [1, 2] {
        assert_eq!(
            program.run().args(["--strict-fp"]).on_gpu().ranks(ranks).succeed().stdout,
            expected
        );
    }
}

#[test]
fn explain_names_the_pass() {
    let program = Program::new(KRYLOV);
    let text = Command::new(["explain", "test.stn"]).folder(program.folder()).succeed().stdout;
    assert!(text.contains("that of `sum(t * s)` (line 14)"), "{text}");
    assert_eq!(text.matches("that of `").count(), 3, "{text}");
}

#[test]
fn a_fused_reduction_sees_what_the_steps_have_stored() {
    let bodies = [
        // Rounded to 16 bits.
        "h = a / 3 + k; k = 1 / (2 + sum(h * a))",
        // In a back buffer, beside a component that is only carried over.
        "a += k; w[0] = w[0, x-1] + a; k = 1 / sum(w[0] + w[1])",
        // An earlier step reads what a later one assigns, and one field is assigned twice.
        "b = a / 2; a = w[1, y+1] * k; a += b; k = 1 / (1 + max(a - b))",
        // The steps keep the scalars of their time.
        "a += k; k *= 0.5; b -= k * a; k += 1 / sum(a * a + b * b)",
        // The cells are the same in every second iteration only.
        "a[x in i % 2..30] += k; k = 1 / sum(a)",
    ];
    check_all(iproduct!(bodies, [1, 4]), |(body, ranks)| {
        let text = format!(
            "grid g [x: 30, y: 45] periodic(y)
            field a, b: f64 on g
            field h: f16 on g
            field w: f32[2] on g boundary(edge)
            run {{
              var k = 0.3
              a = random(1); w = [random(2), random(3)]
              for i in 0..5 {{ {body} }}
              print \"{{k}}\"
            }}"
        );
        let ir = Job::text(&text).host_ir();
        assert!(ir.contains("shares a kernel with"), "{text}\n{ir}");
        equals_the_interpreter(&text, ranks)
    });
}

/// Each kernel counts so many components from the first that it uses.
#[test]
fn a_step_and_a_reduction_keep_their_own_of_many_components() {
    check_all([("a[0]", 0), ("a[41]", 1), ("a[7] + a[41]", 0)], |(term, fusions)| {
        let text = format!(
            "grid g [x: 40, y: 70]; field a: f32[65] on g
            run {{
              a = [q + x for q in 0..65]
              repeat 2 {{ a[41] += y; print \"{{sum({term})}}\" }}
            }}"
        );
        assert_eq!(Job::text(&text).host_ir().matches("shares a kernel with").count(), fusions);
        equals_the_interpreter(&text, 1)
    });
}
