//! Programs that are allowed, but likely mistaken.

use stencilc_tests::{Command, Program, check_all};

/// Each case is a program's second line, and the whole message of its warning, if it has one.
fn check(cases: &[(&str, &str)]) {
    let head = "grid g [x: 8] spacing(1e-30); field u: f32 on g boundary(edge); field v: f64 on g";
    check_all(cases, |&(line, message)| {
        let program = Program::new(&format!("{head}\n{line}"));
        let exit = Command::new(["check", "test.stn"]).folder(program.folder()).succeed();
        let found: Vec<_> =
            exit.stderr.lines().filter_map(|line| line.strip_prefix("warning: ")).collect();
        let is_expected = match message {
            "" => found.is_empty(),
            _ => found == [message] && exit.stderr.contains("test.stn:2:"),
        };
        if is_expected { Ok(()) } else { Err(format!("{line}\n{}", exit.stderr)) }
    });
}

#[test]
fn a_constant_that_leaves_its_types_range() {
    let (lost, too_large) =
        ("the constant 1e-50 becomes 0.0 in f32", "the constant -1e39 becomes -inf in f32");
    check(&[
        ("run { u = u + u[x+1] + 1e-50 }", lost),
        ("run { u = -1e39 }", too_large),
        ("run { u *= 1e-50 }", lost),
        ("run { assert all(max(u, 1e-50) >= 0) }", lost),
        ("run { u = if x > 0 then 1e-50 else 1 }", lost),
        ("run { for t in 0..2 { u = if t > 0 then 1e-50 else 1 } }", lost),
        ("run { for t in 0..2 { u *= [1, -1e39][t] } }", too_large),
        ("run { u = [1, 1e-50][x % 2] }", lost),
        ("stencil s(a) { u += a }; run { s(1e-50) }", lost),
        ("buffer b: f32[2]; run { b = [1, 1e-50] }", lost),
        ("field w: f32 on g boundary(constant(-1e39)); run { }", too_large),
        ("run { u = u / spacing(x)**2 }", "the constant 1.0000000000000001e-60 becomes 0.0 in f32"),
        ("const h = f32(1e-30); run { u *= h * h }", "this constant becomes 0.0 in f32"),
        ("run { v = 1e-400 }", "this constant becomes 0.0 in f64"),
        ("run { u = diff(u, x, 2, 2) + 1e-40 + 0.0e5 + 1/0; v = v + 1e-50 }", ""),
        ("run { u *= f32(1) - 1; let a = u[x = 0] * 1e-50 }", ""),
    ]);
}

#[test]
fn a_range_that_runs_backwards() {
    let empty = "the range 9..0 is empty";
    check(&[
        ("run { for i in 9..0 { u += i } }", empty),
        ("param n = 8; run { for i in n-1..-1 { u += i } }", "the range 7..-1 is empty"),
        ("stencil s { for i in 9..0 { u += i } }; run { s() }", empty),
        ("run { u = sum(i for i in 9..0) }", empty),
        ("run { u[x in 6..2] = 1 }", "the range 6..2 is empty"),
        ("run { for i in 0..0 { u += i } }", ""),
        ("run { u = sum(i * j for i in 0..4 for j in i+2..4) }", ""),
    ]);
}

#[test]
fn a_plain_product_that_cannot_be_in_f32s_range() {
    let (lost, too_large) =
        ("a constant factor makes this 0 in f32", "a constant factor makes this infinite in f32");
    check(&[
        ("run { u = u * (1e-50 * (x+1)) }", lost),
        ("run { u = 1e-50 * random(1) }", lost),
        ("run { u += -sin(x) / 1e50 * (x - 0.5) }", lost),
        ("run { u = 1e40 * x }", too_large),
        ("run { for t in 0..2 { u *= t * 1e-60 } }", lost),
        ("run { u = 1e-50 * x**8; u = 1e-50 * exp(10 * x); u = 1e40 * random(1) }", ""),
        ("run { var s = 1e50; u = 1e-50 * s * x; u = 1e-50 * x * 1e50 }", ""),
        ("run { u = 1e-50 * x + 1; u = 0.0 * x; u = x / 0; v = 1e-50 * x }", ""),
    ]);
}

#[test]
fn an_operation_on_constants_that_leaves_f64s_range() {
    let (lost, too_large) =
        ("this constant becomes 0.0 in f64", "this constant becomes inf in f64");
    check(&[
        ("const G = 1e-200; run { v = G*G*v }", lost),
        ("run { v = 1e-120**3 }", lost),
        ("run { v = v / (1e200 * 1e200) }", too_large),
        ("run { v = 1e200 / 1e-200 }", too_large),
        ("run { v = 1e308 + 1e308 }", too_large),
        ("run { v = 1/0.0 + exp(-1000) + 0 * 1e-300 + (1e300 - 1e300) }", ""),
        ("run { v = sum(0.5**k + exp(-k) * exp(-k) for k in 0..1200) }", ""),
        ("run { u = diff(u, x, 12, 2) }", ""),
    ]);
}
