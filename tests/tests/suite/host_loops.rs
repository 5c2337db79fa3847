//! The CPU's inner loops give the interpreter's bits: windows, jammed rows and unrolled bricks.
//! The grids are large enough for them, and leave rows and cells over.

use itertools::iproduct;
use stencilc_compiler::target::Cpu;
use stencilc_tests::{Backend, Command, Job, Program, check_all};

const LIMITED_DIFFUSION: &str = "let lap = 4*u - (u[x+1] + u[x-1] + u[y+1] + u[y-1])
    fn flux(a) { let f = lap[a+1] - lap; if f * (u[a+1] - u) > 0 then 0 else f }
    stencil step { u -= (flux(x) - flux(x)[x-1] + flux(y) - flux(y)[y-1]) / 40 }";
const BOX: &str = "stencil step { u = sum(u[x + d[0], y + d[1], z + d[2]] for d in D3Q27) / 27 }";
const STAR: &str = "stencil step { u[z in 1..69] = (u[z-1] + u[z+9] + u[x-1] + u[y+1]) / 4 }";

fn validates(grid: &str, field: &str, step: &str, flags: &[&str]) -> Result<(), String> {
    let text = format!(
        "grid g {grid}
        layout bricks = tile(4, 4, 32)
        field u: {field} boundary(edge)
        {step}
        run {{ u = random(1); repeat 3 {{ step() }} }}"
    );
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("loops.stn");
    std::fs::write(&file, &text).unwrap();
    let exit =
        Command::run(&file).args(flags).args(["--validate", "--threads", "2"]).on_cpu().exit();
    if exit.status == Some(0) {
        Ok(())
    } else {
        Err(format!("{flags:?}:\n{text}\n{}", exit.stderr))
    }
}

const SCHEDULES: [&str; 2] = ["plain", "skew"];

#[test]
fn windows_across_planes_and_across_rows_longer_than_their_buffers() {
    let grids = ["[x: 19, y: 17, z: 21]", "[x: 23, y: 1100]", "[y: 8, x: 8, z: 520]"];
    check_all(iproduct!(grids, SCHEDULES), |(grid, schedule)| {
        validates(grid, "f64 on g", LIMITED_DIFFUSION, &["--strict-fp", "--schedule", schedule])
    });
}

/// Only the simplifier's partial sums are shared, so this compares within the tolerance.
#[test]
fn rows_jammed_along_two_axes() {
    check_all(SCHEDULES, |schedule| {
        validates("[x: 19, y: 17, z: 21]", "f64 on g", BOX, &["--schedule", schedule])
    });
}

#[test]
fn whole_and_cut_rows_of_bricks() {
    let fields = ["f64 on g layout(bricks)", "f32 on g layout(bricks)"];
    check_all(iproduct!(fields, SCHEDULES), |(field, schedule)| {
        validates("[x: 18, y: 11, z: 107]", field, STAR, &["--strict-fp", "--schedule", schedule])
    });
}

/// Only fields beyond the shared cache prefetch for the next tile, and those are too slow to interpret.
#[test]
fn large_bricks_equal_the_default_layout() {
    let program = Program::new(
        "grid g [x: 130, y: 141, z: 128]
        layout bricks = tile(4, 4, 32)
        field u: f64 on g boundary(constant(1))
        field v: f64 on g layout(bricks) boundary(constant(1))
        fn smooth(w) = sum(w[a-1] + w[a+1] for a in [x, y, z]) / 6
        run {
          u = random(1); v = u
          repeat 9 { u = smooth(u) }
          assert any(u != v)
          repeat 9 { v = smooth(v) }
          assert all(u == v)
        }",
    );
    program.run().args(["--schedule", "skew", "--threads", "2"]).on_cpu().succeed();
}

/// Under `--strict-fp`, with the interpreter's bits, on one rank and on three.
fn validate_with(sign: &str, schedules: &[&str], text: &str) {
    let job = Job::text(text).strict_fp().validate();
    assert!(job.host_ir().contains(sign), "no `{sign}` in\n{}", job.host_ir());
    for (ranks, schedule) in iproduct!([1, 3], schedules) {
        job.clone().ranks(ranks).schedule(schedule).run(Backend::Cpu { threads: 2 });
    }
}

#[test]
fn a_long_chain_is_cut_into_loops_over_stretches_of_a_row() {
    validate_with(
        ", fission [",
        &SCHEDULES,
        "grid g [x: 31, y: 523]
        field u: f64 on g boundary(edge)
        fn series(a, n) = if n == 0 then 1 else 1 / n + a * series(a, n - 1)
        stencil step { u[y in 3..519] = 1 / series(1 / series((u[x-1] + u[y+3]) / 4, 20), 20) }
        run { u = random(1); repeat 3 { step() } }",
    );
}

#[test]
fn the_cells_that_read_one_coarse_cell_are_computed_together() {
    validate_with(
        " from even rows",
        &["plain"],
        "grid coarse [x: 11, y: 9, z: 12] periodic(x, y, z)
        grid fine [x: 22, y: 18, z: 24] periodic(x, y, z)
        field c: f64 on coarse
        field u: f64 on fine
        run {
          c = random(1)
          repeat 2 {
            u += c[x ~ (x - 1) / 2, y ~ (y - 1) / 2, z ~ (z - 1) / 2] + x[x+1] * y[y-1]
            u[x in 3..20, y in 1..16] += c[x = x // 2, y = y // 2, z = z // 2]
          }
        }",
    );
}

/// Columns whose terms differ little in size take a short cut. The others must not.
#[test]
fn column_sums_of_narrow_reals_are_exact() {
    let text = "grid g [x: 64, z: 250]
        field u: f32 on g
        field total: f64 on g[x]
        run {
          u = (random(1) - 0.5) * 2.0**(if z % 2 == 0 then x - 140 else z % 3 - 140)
          total = sum(u, over = z)
          u = (1 + random(2)) * 2.0**(if z == 7 then 0 else x)
          u[x = 3, z = 5] = 1e38 * 10
          u[x = 4] = -0.0
          total = if x % 2 == 0 then total else sum(u, over = z)
        }";
    for text in [text.to_owned(), text.replace("x % 2 == 0", "x % 2 == 1")] {
        Job::text(&text).strict_fp().validate().run(Backend::Cpu { threads: 2 });
    }
}

/// `speed` follows from one state on a face and goes into another, and rows further away need it too.
#[test]
fn a_value_between_two_states_of_a_face() {
    validate_with(
        "together: 4 values",
        &["plain"],
        "grid g [x: 96, y: 80] periodic(x, y)
        field u, v: f64 on g
        fn side(a, b, c) = b + sum(1 / (j + abs(a - c)) for j in 1..16) * (c - b)
        fn left(w) = side(w[x-1], w, w[x+1])
        fn right(w) = side(w[x+2], w[x+1], w)
        let speed = sqrt(1 + left(u)**2)
        let flux = max(left(u) * right(v), speed * left(v) * right(u))
        run {
          u = random(1); v = random(2)
          repeat 3 { u += (flux - flux[x-1] + speed[y+2] - speed[y-1]) / 64 }
        }",
    );
}

/// Next to 1, many quotients and roots all but tie. The other operands have any size, or are special.
#[test]
fn newtons_method_rounds_as_the_divider_does() {
    if !Cpu::detect(1).slow_divider {
        return eprintln!("skipped: only Intel's processors with AVX-512 use it");
    }
    validate_with(
        "without the divider",
        &["plain"],
        "grid g [x: 480, y: 256]
        field a, b, quotient, reciprocal, root: f64 on g
        fn power(seed) = 2.0**floor(2098 * random(seed) - 1074)
        fn operand(seed, near) = if x < 80 then 1 + near * 2.0**-52
          else if x < 160 then 2 - (1 + near) * 2.0**-52
          else if x < 240 then random(seed) - 0.5
          else if x < 320 then (random(seed) - 0.5) * 2.0**(if seed == 1 then 2 * x - 1550 else y - 200)
          else if x < 400 then (1 + random(seed)) * power(seed + 2)
          else [0.0, -0.0, 3.0, -3.0, 1e308 * 10, 5e-324, 1.7e308][(if seed == 1 then x else x // 7) % 7]
        run {
          a = operand(1, x % 80)
          b = operand(2, y + x % 2)
          repeat 2 { quotient = a / b; reciprocal = 1 / b; root = sqrt(if x % 2 == 0 then abs(b) else a) }
        }",
    );
}

#[test]
fn sums_on_the_multipliers_keep_the_signs_of_zeros() {
    if !Cpu::detect(1).converts_on_adders {
        return eprintln!("skipped: only AMD's processors from Zen 5 on use them");
    }
    validate_with(
        "without the adders",
        &["plain"],
        "grid g [x: 400, y: 256]
        field a, b: f16[2] on g
        field total, difference: f32 on g
        const values = [0.0, -0.0, 3.0, -3.0, 1e308 * 10, 6e-8, 65504.0]
        run {
          a = [values[x % 7], values[y % 7]]
          b = [values[y % 7], values[x % 7] * random(1)]
          repeat 2 { total = a[0] + b[0]; difference = a[1] - b[1] }
        }",
    );
}

/// Its graph is not the step's, so a choice among the step's nodes would hit others.
#[test]
fn a_loop_over_many_components_leaves_no_nodes_to_the_multipliers() {
    let job = Job::text(
        "grid g [x: 300, y: 256] periodic(x)
        field u: f16[65] on g
        fn squash(a) = a / (1 + abs(a))
        run { repeat 2 { u = [squash(u[(q + 1) % 65] + u[0, x-1]) + q % 3 + f64(u[q]) / 3 for q in 0..65] } }",
    );
    assert!(!job.host_ir().contains("without the"));
}

/// A subnormal quotient by an even number may tie.
#[test]
fn quotients_by_whole_numbers_round_as_the_divider_does() {
    validate_with(
        "6 without the divider",
        &["plain"],
        "grid g [x: 400, y: 256]
        field a: f64 on g
        field quotients: f64[9] on g
        run {
          a = if x < 80 then y * 5e-324
            else if x < 160 then (random(1) - 0.5) * 2.0**(x - 1100)
            else if x < 240 then random(2) - 0.5
            else if x < 320 then (1 + random(3)) * 2.0**(x * 26 - 7272)
            else [0.0, -0.0, 3.0, -1e308 * 10, 1e308 * 10, 1.7e308, 2 - 2.0**-52][x % 7]
          repeat 2 { quotients = [a / by for by in [3, 6, -12, 49, 60, 1023, 8, 0.4, 1025]] }
        }",
    );
}

/// Outside a loop the processor's own instructions do the work. Few digits make ties, and in half
/// the rows the term all but cancels the product.
#[test]
fn scaled_subnormals_round_as_the_multiplier_does() {
    if !Cpu::detect(1).slow_subnormals {
        return eprintln!("skipped: only Intel's processors scale them");
    }
    let job = Job::text(
        "grid g [x: 768, y: 512] periodic(x, y)
        field u, k, t: f32 on g
        field looped, once: f32[5] on g
        let results = [diff(u, x, 2, 8) + diff(u, y, 2, 8), k * u + t, 0.3 * u, t * k - 3 * u, u / k]
        fn digits(seed) = floor((2 * random(seed) - 1) * 2.0**(1 + (x // 2 + 7 * seed) % 24)) / 2.0**(1 + (x // 2 + 7 * seed) % 24)
        fn is_same(a, b) = a == b and sign(1 / a) == sign(1 / b) or a != a and b != b
        fn power(seed, span) = 2.0**floor(span * random(seed))
        run {
          for span in [8, 30, 60, 217, 270] {
            u = if y % 4 == 0 then 1e-44 else digits(1) * 2.0**-149 * power(4, span)
            k = digits(2) * (if x % 3 == 0 then 1 else power(5, 12) / 64) + (if x % 5 == 0 then 2.0**-23 else 0)
            t = digits(3) * 2.0**-149 * power(6, min(span, 30))
            t -= if x % 2 == 0 then k * u else 0
            repeat 2 { looped = results }
            once = results
            for q in 0..5 {
              assert all(is_same(looped[q], once[q]))
              assert any(once[q] != 0 and abs(once[q]) < 1e-38)
            }
          }
        }",
    );
    assert!(job.host_ir().contains("scales subnormals"), "{}", job.host_ir());
    job.run(Backend::Cpu { threads: 2 });
}

#[test]
fn neighbours_along_a_row_come_from_whole_cache_lines() {
    if !Cpu::detect(1).slow_split_loads {
        return eprintln!("skipped: only Intel's processors with AVX-512 shuffle them");
    }
    for element in ["f32", "f64"] {
        let text = format!(
            "grid g [x: 90, y: 301]
            field u: {element} on g boundary(edge)
            stencil step {{ u[y in 2..299] = (u[y-17] + u[y-1] + u[x+1, y+3] + u[y+8] + u[y+16]) / 5 }}
            run {{ u = random(1); repeat 3 {{ step() }} }}"
        );
        validate_with("1 realigned", &SCHEDULES, &text);
    }
}
