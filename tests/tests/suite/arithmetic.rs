//! What the simplifier and LLVM must leave alone. The programs in `tests/arithmetic` check
//! themselves and print `ok`; the other expected values are those of `--strict-fp`.

use itertools::Itertools;
use stencilc_tests::{Backend, Command, Job, Program, check_all, programs_in};

const CPU: Backend = Backend::Cpu { threads: 1 };

fn all_print_ok(on_device: fn(Command) -> Command) {
    check_all(programs_in("tests/arithmetic"), |path| {
        let run = on_device(Command::run(&path).args(["--quiet"]));
        let has_type = std::fs::read_to_string(&path).unwrap().contains("param real");
        let wider = has_type.then(|| run.clone().define("real", "f64"));
        [run].into_iter().chain(wider).try_for_each(|run| match run.exit() {
            exit if exit.stdout == "ok\n" && exit.stderr.is_empty() => Ok(()),
            exit => Err(format!("{}: {exit:?}", path.display())),
        })
    });
}

#[test]
fn programs_print_ok_on_the_cpu() {
    all_print_ok(Command::on_cpu);
}

#[test]
fn programs_print_ok_on_the_gpu() {
    all_print_ok(Command::on_gpu);
}

/// No sum here has more than two terms or an inexact product, so nothing is left to simplify. With
/// a mean far above the signal, mixing the terms of two sums would show at once.
#[test]
fn sums_in_brackets_names_and_lists_stay_apart() {
    let statements = [
        "r = (e - t) + (w - t)",
        "r = e + (w - t)",
        "r = (e + w) - t",
        "r = -(t - e) - (t - w)",
        "r = 1 * (e - t) + (w - t) / 1",
        "r = 4 * (e - t) + 4 * (w - t)",
        "r = 2 * (0.5 * (e - t)) + -1 * (t - w)",
        "r = (e - t) + (w - t); q = e - t + w",
        "r = east + (w - t)",
        "r = minus(e, t) + minus(w, t)",
        "r = plus(e - t, w - t)",
        "r = through_lets(t)",
        "r = sum([e - t, w - t])",
        "r = sum(t[x + i] - t for i in [1, -1])",
        "r = sum([e, -t]) + sum([w, -t])",
        "r = sum([e - t]) + sum([w - t])",
        "r = [e - t, 0][0] + [w - t, 0][0]",
        "r = (if true then e - t else 0) + f32(w - t)",
        "r = (e - t)**1 + old(w - t)",
        "r = +(e - t) + (t - e)[x-1]",
        "r = t; r -= e - w",
        "add(e - t, w - t)",
        "call(e - t, w - t)",
        "r = t + (diff(t, x, 1, 2))",
        "r = t + slope",
        "r = t + -(2 * diff(t, y, 1, 2))",
        "r = t + sum([diff(t, x, 1, 2)])",
    ];
    let mut text = "grid g [x: 16, y: 16] periodic(x, y)
        field t, r, q: f32 on g
        let e = t[x+1]; let w = t[x-1]; let east = e - t; let slope = 2 * diff(t, x, 1, 2)
        fn minus(a, b) = a - b
        fn plus(a, b) = a + b
        fn through_lets(a) { let b = a[x+1] - a; let c = a[x-1] - a; b + c }
        stencil add(a, b) { let c = a; r = c + b }
        proc call(a, b) { r = a + b }
        run { t = 340 + 0.001 * random(5)\n"
        .to_string();
    text += &statements.map(|statement| format!("{statement}; print \"{{r}}\"\n")).concat();
    let job = Job::text(&(text + "}"));
    let [expected, actual] = [job.clone().strict_fp().run(Backend::Interpreter), job.run(CPU)];
    let values = |line: &str| line.replace("-0.0,", "0.0,").replace("-0.0]", "0.0]");
    let lines = expected.output.lines().zip_eq(actual.output.lines()).zip_eq(statements);
    check_all(lines, |((expected, actual), statement)| {
        if values(expected) == values(actual) { Ok(()) } else { Err(statement.into()) }
    });
}

#[test]
fn one_chain_is_still_regrouped_and_a_term_still_multiplies() {
    let flops = |expression: &str| {
        let program = Program::new(&format!(
            "grid g [x: 8, y: 8] periodic(x, y); field u, v: f32 on g; run {{ v = {expression} }}"
        ));
        let explain = Command::new(["explain", "test.stn"]).folder(program.folder());
        let report = explain.succeed().stdout;
        let count = report.split(" flop").next().and_then(|text| text.rsplit(' ').next());
        count.and_then(|count| count.parse::<u32>().ok()).expect(&report)
    };
    assert_eq!(flops("3*u[x-1] + 3*u + 3*u[x+1]"), 3);
    assert_eq!(flops("sum(3 * u[x + i] for i in -1..2)"), 3);
    assert_eq!(flops("u[x-1] / 3 + u / 3 + u[x+1] / 3"), 3);
    // The neighbours along both axes share their coefficients, and the cell itself has one.
    assert_eq!(flops("diff(u, x, 2, 4) + diff(u, y, 2, 4)"), 11);
    assert_eq!(flops("sum(diff(u, a, 2, 4) for a in [x, y])"), 11);
    assert_eq!(flops("(diff(u, x, 2, 4)) + (diff(u, y, 2, 4))"), 15);
}

/// Each expression reads components of its own, as LLVM rewrites only comparisons with one use.
#[test]
fn zeros_keep_their_signs_and_nans_their_places() {
    let forms = [
        "min(A, C)",
        "min(C, A)",
        "max(A, C)",
        "max(C, A)",
        "min(min(C, A), C)",
        "max(max(C, A), C)",
        "max(min(A, C), -C)",
        "min(min(B, A), B) + C",
        "if A < C then A else C",
        "if A >= C then C else A",
        "if not C < A then A else -C",
        "if (if C > A then C else A) > C then (if C > A then C else A) else C",
        "if -A < C then A else -C",
        "if f64(A) > C then A else C",
        "if A < C then -A else A",
        "if A <= C then C - A else A",
        "if A == C then C else A",
        "if A != C then A + B else B",
        "-(A - B) * C",
        "-fma(A, B, C)",
        "abs(A + C) * sign(B * C)",
        "(C - A) / -B",
    ];
    let constants = ["0", "(-0.0)", "1", "(0 * x)"];
    let cases = forms.iter().cartesian_product(constants).collect_vec();
    let lines = cases.iter().enumerate().map(|(q, (form, constant))| {
        let form = form.replace('A', &format!("a[{q}]")).replace('B', &format!("b[{q}]"));
        format!("r[{q}] = {}\n", form.replace('C', constant))
    });
    let (count, lines) = (cases.len(), lines.collect::<String>());
    for real in ["f32", "f64"] {
        let text = format!(
            "grid g [x: 64]
            field a, b, r: {real}[{count}] on g
            const values = [0.0, -0.0, 1, -1, 1/0, -1/0, 0/0, 1e-40]
            stencil all {{ {lines} }}
            run {{ a = values[x % 8]; b = values[x // 8]; all(); print \"{{r}}\" }}"
        );
        let expected = Job::text(&text).run(Backend::Interpreter).output;
        let program = Program::new(&text);
        let run = program.run().args(["--strict-fp"]);
        for (device, run) in [("CPU", run.clone().on_cpu()), ("GPU", run.on_gpu())] {
            let actual = run.succeed().stdout;
            let values = expected.split(", ").zip_eq(actual.split(", "));
            let wrong = values.positions(|(a, b)| a != b).map(|at| cases[at % count]);
            let wrong = wrong.unique().collect_vec();
            assert!(wrong.is_empty(), "{real} on the {device}: {wrong:?}");
        }
    }
}

#[test]
fn a_stencils_bits_do_not_depend_on_the_rest_of_the_program() {
    let state = |before: &str, after: &str| {
        let text = format!(
            "grid g [x: 40] periodic(x)
            field u, v: f64 on g
            let advection = (u[x+1] - u[x-2]) * u[x-1]
            let third = u / 3
            stencil step {{ u += 0.002 * (advection - 3 * third + 0.1 * u[x+1] + 8) }}
            run {{ u = 8 + random(1); {before}; repeat 2000 {{ step() }}; {after} }}"
        );
        Job::text(&text).run(CPU).fields.remove("u")
    };
    let alone = state("v = 0", "v = 0");
    for other in [
        "print \"{max(abs(advection[x+1] - advection))}\"",
        "v = floor(third) + advection * advection",
        "v = (advection - 3 * third)[x-1] + (0.1 * u[x+1])[x+1]",
    ] {
        assert!(state(other, "v = 0") == alone && state("v = 0", other) == alone, "{other}");
    }
}

#[test]
fn a_stencils_bits_do_not_depend_on_whether_its_loop_is_unrolled() {
    let statements = [
        "s(1 / (i + 1))",
        "u = u*i + u[x+1] + 0.1 * u[x-1] / (i + 2)",
        "u = (1 + u / 9)**i + 0.9**(i + 2)",
        "let c = 0.7**(i + 3); let d = [c, w[i]]; s(d[0] * d[1])",
        "let a = i / 7; let b = i / 7; v = a*u + v; u = b*u + 0.3 * v",
        "u = 0.3 * u[x+1] + (if i == 2 then 0.7 * u else u[x-1] / 3)",
        "s(if i > 1 then 0.3 else 0.1)",
        "repeat 3 { s(w[i]) }",
        "through(w[i] / 3, u[x+1] * w[i])",
        "for c in [1 / (i + 1), 0.2] { s(c) }",
        "for j in 0..i { s(w[j] + i / 9) }",
        "let m = sum(u * w[i] + u[x+1] * w[i]); v = m - floor(m); u += v",
        "var m = 0.9**(i + 4); m += sum(u / (i + 2) + u[x+1] / (i + 2)); u += m - floor(m)",
        "b[0] = 0.7**(i + 4); s(b[0])",
        "u[x in i..30] = u * w[i] + w[i] * v",
        r#"print "{u * w[i] + w[i] * u[x+1]}""#,
    ];
    check_all(statements, |statement| {
        let state = |other: &str| {
            let text = format!(
                "grid g [x: 40] periodic(x)
                field u, v: f64 on g
                buffer b: f64[1]
                const w = [0.1, 0.3, 0.7, 0.9]
                stencil s(c) {{ u = u*c + u[x+1]/3 + 0.1*u[x-1]*c }}
                proc through(c, a) {{ v = a + u * c; s(c) }}
                run {{ u = random(1); v = random(2); for i in 1..4 {{ {statement}; {other} }} }}"
            );
            let mut result = Job::text(&text).run(CPU);
            (result.fields.remove("u"), result.output)
        };
        let is_same = state("let m0 = max(u[x+1])") == state("let m0 = max(u[x+i])");
        if is_same { Ok(()) } else { Err(statement.into()) }
    });
}

#[test]
fn a_loop_within_an_unrolled_one_is_still_blocked_in_time() {
    let explained = |call: &str| {
        let program = Program::new(&format!(
            "grid g [x: 2048, y: 2048] periodic(x, y); field u, v: f32 on g
            const w = [0.1, 0.2]
            stencil s(c) {{ v = u + c * (u[x+1] + u[x-1] + u[y+1] + u[y-1]) }}
            run {{ var t = 0.5; for i in 0..2 {{ repeat 100 {{ {call}; swap u, v }}; print \"{{max(u[x+i])}}\" }} }}"
        ));
        Command::new(["explain", "test.stn"]).folder(program.folder()).succeed().stdout
    };
    let obstacles = ["changes in each iteration", "is other work"];
    let is_blocked = |call| {
        let report = explained(call);
        !obstacles.iter().any(|obstacle| report.contains(obstacle))
    };
    assert!(!is_blocked("t += 1; s(t * w[i])"));
    for call in ["s(w[i])", "s(t * w[i])", "s(if i > 0 then t * w[i-1] else 1 / (i + 1))"] {
        assert!(is_blocked(call), "{call}");
    }
}
