//! The CPU's inner loops give the interpreter's bits: windows, jammed rows and unrolled bricks.
//! The grids are large enough for them, and leave rows and cells over.

use itertools::iproduct;
use stencilc_tests::{Command, Program, check_all};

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
