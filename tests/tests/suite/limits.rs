//! Past a limit, the command ends with status 1 and a few lines. The frontend's other limits are in
//! `tests/errors`.

use itertools::Itertools;
use stencilc_tests::{Command, Program, check_all};

const GRID: &str = "const N = 2**20; grid g [x: 2, y: 2, z: 2] periodic(x, y, z);";

#[test]
fn oversized_programs_get_a_short_refusal() {
    let procs = (0..40).map(|i| format!("proc p{} {{ p{i}(); p{i}() }}", i + 1)).join("\n");
    let constants = (0..12_000).map(|i| format!("const c{i} = c{} + 1", i + 1)).join("\n");
    let cases = [
        (format!("const c = {}1", "(".repeat(100_000)), "the limit is 256 levels"),
        (format!("run {}", "{ if true ".repeat(100_000)), "the limit is 256 levels"),
        (format!("{constants}\nconst c12000 = 0\nrun {{ }}"), "the limit is 10000 levels"),
        (format!("proc p0 {{ }}\n{procs}\nrun {{ p40() }}"), "too large once its loops and calls"),
        (format!("const c = [{}1, nothing]\nrun {{ }}", "1, ".repeat(20_000)), "`nothing`"),
        (format!("{GRID} field u: u8 on g; run {{ u = u[x+N, y+99] }}"), "more than 2**24 times"),
        (
            format!("{GRID} field u: f64 on g; run {{ u = u[x+N] + u[y+N] + u[z+N] }}"),
            "with its ghost cells",
        ),
        (
            format!(
                "{GRID} layout big = tile(N // 8, N // 8, N // 8); field u: u8 on g layout(big) manual_halo(1); run {{ u = 1 }}"
            ),
            "with its ghost cells",
        ),
    ];
    check_all(cases, |(text, cause)| {
        let error = Program::new(&text).run().on_cpu().fail(1);
        if error.contains(cause) && error.len() < 2000 { Ok(()) } else { Err(error) }
    });
}

#[test]
fn trying_an_unrolled_variable_as_a_scalar_does_not_count_against_the_limit() {
    let program = Program::new(
        "grid g [x: 4] periodic(x); field u, v: f32 on g
         run { for i in 0..40_000 { u = u[x + i % 2]; v += i } }",
    );
    Command::new(["check", "test.stn"]).folder(program.folder()).succeed();
}

#[test]
fn a_file_larger_than_memory_is_refused_unread() {
    let program = Program::new("");
    let file = std::fs::File::create(program.file("test.stn")).unwrap();
    // A hole takes no room on the disk.
    file.set_len(1 << 40).unwrap();
    let error = program.run().on_cpu().fail(1);
    assert!(error.contains("larger than 4 MiB"), "{error}");
}
