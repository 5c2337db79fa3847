//! Steps that stream in place give the interpreter's bits, and need no second copy.

use itertools::iproduct;
use stencilc_tests::{Command, check_all};

const WALLS: &str = "boundary(constant([q + x/8 - y/16 + z/32 for q in 0..len(c)]))";

/// Runs of even and odd length, and one between other steps. Walls reflect on their own cells.
fn lattice(directions: &str, clauses: &str, rules: &str) -> String {
    format!(
        "grid g [x: 33, y: 17, z: 5] {clauses}
        const c = {directions}
        field f: f32[len(c)] on g {rules}
        field wall, density: f32 on g boundary(edge)
        stencil step {{
          let pulled = [f[q, x - c[q][0], y - c[q][1], z - c[q][2]] for q in 0..len(c)]
          density = density / 2 + sum(pulled) / len(c)
          for q in 0..len(c) {{
            f[q] = if wall[y+1] > 0.9 then pulled[len(c) - 1 - q]
                   else (pulled[q] + sum(pulled) / len(c)) / 2 + q / 64
          }}
        }}
        run {{
          f = [random(q) for q in 0..len(c)]
          wall = random(99)
          for turns in 2..8 {{
            repeat turns {{ step() }}
            f[0, x = turns] += 1
            if turns == 3 {{ print \"{{sum(f[1, x+1, z-1])}}\" }}
          }}
        }}"
    )
}

fn schedules(text: &str, ranks: usize, schedule: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("lattice.stn");
    std::fs::write(&file, text).unwrap();
    let threads = if ranks == 1 { "3" } else { "1" };
    let flags = ["--schedule", schedule, "--strict-fp", "--validate", "--threads", threads];
    let exit = Command::run(&file).args(flags).on_cpu().ranks(ranks).exit();
    match exit.status {
        Some(0) => Ok(exit.stderr),
        _ => Err(format!("{schedule} on {ranks} rank(s):\n{text}\n{}", exit.stderr)),
    }
}

fn validates(text: &str, ranks: usize, schedule: &str) -> Result<(), String> {
    let summary = schedules(text, ranks, schedule)?;
    let is_used =
        summary.contains("in place") && summary.contains("untiled") == schedule.contains("untiled");
    if is_used { Ok(()) } else { Err(format!("{text}\n{summary}")) }
}

/// Corners, a reach of two, and two components that share a direction.
const SCATTERED: &str = "[[0, 0, 0], [1, 1, 1], [-1, -1, -1], [2, 0, -1], [-2, 0, 1], [0, 1, 0], [0, -1, 0], [0, 1, 0], [0, -1, 0]]";

#[test]
fn periodic_and_constant_sides_on_any_ranks() {
    let sides =
        [("periodic(x, y, z)", ""), ("periodic(y)", WALLS), ("periodic(z) split(z)", WALLS)];
    let runs = [(1, "inplace"), (4, "inplace")];
    check_all(iproduct!(sides, runs), |((clauses, rules), (ranks, schedule))| {
        validates(&lattice(SCATTERED, clauses, rules), ranks, schedule)
    });
}

#[test]
fn without_tiles() {
    let text = lattice("D3Q7", "periodic(x)", WALLS);
    check_all([1, 2], |ranks| validates(&text, ranks, "inplace-untiled"));
}

#[test]
fn two_fields_in_rows_that_are_cut() {
    let text = "grid g [x: 400, y: 17] periodic(x, y)
        layout columns = order(left)
        field a: f64[2] on g layout(columns)
        field b: i32[3] on g layout(columns)
        run {
          a = [random(1), random(2)]; b = [x, y, x * y]
          repeat 11 { mix() }
        }
        stencil mix {
          let p = [a[0, x-3, y+1], a[1, x+3, y-1]]
          let q = [b[0, x+1], b[1], b[2, x-1]]
          a = [p[1] + q[0] / 99, (p[0] + p[1]) / 2]
          b = [q[2], (q[0] + q[1]) % 1000, q[1]]
        }";
    check_all([1, 3], |ranks| validates(text, ranks, "inplace"));
}

#[test]
fn mirrors_on_any_ranks() {
    let rules = ["boundary(edge)", "boundary(reflect, y: antireflect(1), x.lo: constant(2))"];
    check_all(iproduct!(rules, [1, 4]), |(rules, ranks)| {
        validates(&lattice(SCATTERED, "", rules), ranks, "inplace")
    });
}

/// An obstacle in a duct with an inflow and an outflow. The obstacle moves between two loops.
fn duct(condition: &str) -> String {
    format!(
        "grid g [x: 41, y: 19, z: 37]
        const c = D3Q19
        const opposite = [sum(if all(c[p, i] == -d[i] for i in 0..3) then p else 0 for p in 0..19) for d in c]
        field f: f64[19] on g boundary(edge, x.lo: constant([q / 19 for q in 0..19]))
        field solid: u8 on g boundary(constant(1), x: constant(0))
        fn upstream(a, q) = a[x - c[q, 0], y - c[q, 1], z - c[q, 2]]
        stencil step(t) {{
          let pulled = [if {condition} then upstream(f[q], q) else f[opposite[q]] for q in 0..19]
          f = [0.75 * pulled[q] + sum(pulled) / 76 for q in 0..19]
        }}
        run {{
          f = [random(q) for q in 0..19]
          for turns in 4..8 {{
            solid = i32((x - 3 * turns)**2 + (y - 9)**2 + (z - 20)**2 < 30)
            for t in 0..turns {{ step(t) }}
            print \"{{sum(f[1])}}\"
          }}
        }}"
    )
}

#[test]
fn half_way_bounce_back_in_a_duct() {
    let runs = [(1, "inplace"), (1, "inplace-untiled"), (2, "inplace"), (6, "inplace")];
    check_all(runs, |(ranks, schedule)| {
        validates(&duct("upstream(solid, q) == 0"), ranks, schedule)
    });
}

#[test]
fn unpaired_directions_and_walls_that_change_are_not_offered() {
    let unpaired = lattice("[[0, 0, 1], [0, 1, 0], [0, -1, 0]]", "periodic(x, y, z)", "");
    for text in [unpaired, duct("upstream(solid, q) <= t % 2"), duct("f[0] < 0.5")] {
        let refusal = schedules(&text, 1, "inplace").unwrap_err();
        assert!(refusal.contains("has no schedule `inplace`"), "{refusal}");
    }
}

/// A channel in a ring of solid cells, if `cells` leaves one out. Solid cells keep their values.
fn channel(cells: &str, between: &str) -> String {
    format!(
        "grid g [x: 70, y: 90]
        const c = D2Q9
        const opposite = [sum(if c[p, 0] == -d[0] and c[p, 1] == -d[1] then p else 0 for p in 0..9) for d in c]
        field f: f32[9] on g boundary(edge)
        field solid: u8 on g boundary(y: constant(1), x: constant(0))
        field mean: f32 on g
        fn upwind(a, q) = a[x - c[q, 0], y - c[q, 1]]
        stencil step(lid) {{
          let p = [if upwind(solid, q) == 1 then f[opposite[q]] + lid * c[q, 0] * upwind(y, q) / 99
                   else if upwind(solid, q) == 2 then q / 9 else upwind(f[q], q) for q in 0..9]
          f{cells} = [if solid == 1 then f[q] else 0.75 * p[q] + sum(p) / 36 for q in 0..9]
        }}
        stencil open_ends {{
          f[x = 0] = [old(f)[q, x+1] / 2 + y / 99 for q in 0..9]
          f[x = 69] = [old(f)[opposite[q], x-2] for q in 0..9]
        }}
        run {{
          f = [random(q) for q in 0..9]
          solid = if (x - 30)**2 + (y - 40)**2 < 200 or random(9) < 0.02 then 1 else 2 * i32(x == 50)
          for turns in 2..8 {{
            for t in 0..3 * turns {{ step(t / 64); {between} }}
            print \"{{sum(f[1])}}\"
          }}
        }}"
    )
}

#[test]
fn a_rim_stays_as_it_is() {
    check_all([1, 2, 4], |ranks| {
        validates(&channel("[x in 1..69, y in 2..90]", ""), ranks, "inplace")
    });
}

#[test]
fn other_steps_run_between_the_calls() {
    let steps = ["open_ends()", "mean += f[3]; f[2] *= 0.5; open_ends()"];
    check_all(iproduct!(steps, [1, 4]), |(between, ranks)| {
        validates(&channel("", between), ranks, "inplace")
    });
}

#[test]
fn steps_that_move_walls_or_read_ghost_cells_end_a_chain() {
    let steps = ["if t % 5 == 4 { solid[x = t] = 1 }", "if t % 5 == 4 { mean = f[1, x+1, y-1] }"];
    check_all(iproduct!(steps, [1, 4]), |(between, ranks)| {
        validates(&channel("", between), ranks, "inplace")
    });
}

#[test]
fn walls_along_rows_whose_cells_are_not_consecutive() {
    let flat = duct("upstream(solid, q) == 0")
        .replace("y: 19, z: 37]", "y: 70, z: 1] periodic(z)")
        .replace("(z - 20)", "z");
    let text = "grid g [x: 40, y: 48]
        layout columns = order(left)
        field a: f64[2] on g boundary(edge)
        field b: f64[2] on g layout(columns) boundary(edge)
        field solid: u8 on g boundary(constant(1))
        fn pulled(f) = [if solid[x-1] == 1 then f[1] else f[0, x-1], if solid[x+1] == 1 then f[0] else f[1, x+1]]
        stencil mix {
          let p = pulled(a)
          let q = pulled(b)
          a = [(p[0] + q[1]) / 2, p[1]]
          b = [q[0], (q[1] + p[0]) / 2]
        }
        run {
          a = [random(1), random(2)]; b = [random(3), random(4)]
          solid = i32(abs(x - 20) < 9 and abs(y - 20) < 12)
          repeat 7 { mix() }
        }";
    check_all([&flat, text], |text| validates(text, 1, "inplace-untiled"));
}

#[test]
fn further_passes_of_a_long_chain_spare_the_cells_that_walls_mirror() {
    check_all([("reflect", 1), ("symmetric", 2), ("antireflect(1)", 3)], |(rule, reach)| {
        let text = format!(
            "grid g [x: 400, y: 64] split(x)
            field f: f64[2] on g boundary({rule})
            stencil stream {{ f = [f[0, x-{reach}] / 2 + 1, f[1, x+{reach}]] }}
            run {{ f = [random(1), random(2)]; repeat 16 {{ stream() }} }}"
        );
        validates(&text, 2, "inplace")
    });
}
