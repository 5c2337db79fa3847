//! Two kinds of flow solver, each on a grid of its own that fits eight ranks.

use itertools::Itertools;

use crate::dice::Dice;

type Axes = Vec<(&'static str, i64, bool)>;

/// Each axis with its extent and whether it is periodic, and the grid's declaration.
pub fn grid(dice: &Dice, name: &str) -> (Axes, String) {
    let count = dice.pick(&[1, 2, 2, 2, 3]);
    let longest = [300, 80, 22][count - 1];
    // A tall grid has room for a stretch of tiles for each thread.
    let is_tall = count < 3 && dice.percent(35);
    let longest = |axis| {
        if !is_tall {
            longest
        } else if axis == "x" {
            8 * longest
        } else {
            12
        }
    };
    let draw = |&axis| (axis, dice.within(8..=longest(axis)), dice.percent(35));
    let axes = ["x", "y", "z"][..count].iter().map(draw).collect_vec();
    (axes.clone(), declaration(name, &axes))
}

fn declaration(name: &str, axes: &Axes) -> String {
    let extents = axes.iter().map(|(axis, extent, _)| format!("{axis}: {extent}")).join(", ");
    let periodic = axes.iter().filter(|it| it.2).map(|it| it.0).join(", ");
    let periodic = if periodic.is_empty() { periodic } else { format!(" periodic({periodic})") };
    format!("grid {name} [{extents}]{periodic}")
}

pub fn boundary(dice: &Dice, axes: &Axes, rules: &'static str) -> String {
    let walled = axes.iter().filter(|it| !it.2);
    let rules = walled.map(|it| format!("{}: {}", it.0, dice.word(rules))).join(", ");
    if rules.is_empty() { rules } else { format!(" boundary({rules})") }
}

/// Populations that bounce back, with other steps between their calls. Gives declarations and statements.
pub fn channel(dice: &Dice) -> (String, Vec<String>) {
    let ((axes, _), pairs) = (grid(dice, "duct"), dice.within(1..=3));
    // The ghost cells of a flat last axis lie between the cells of a row.
    let flat = dice.percent(15).then_some(("w", 1, true));
    let shifted: Axes = axes.iter().copied().chain(flat).collect();
    let grid = declaration("duct", &shifted);
    let count = 2 * pairs + 1;
    let pair = |_| {
        let direction = shifted.iter().map(|_| dice.pick(&[-1, 0, 1, 1, 2])).collect_vec();
        [1, -1].map(|sign| {
            shifted
                .iter()
                .zip(&direction)
                .map(|(it, by)| format!("{}{:+}", it.0, sign * by))
                .join(", ")
        })
    };
    let (any, first) = (|| dice.within(0..=count - 1), axes[0].0);
    let pulled = (1..).zip((0..pairs).flat_map(pair)).map(|(q, at)| {
        let (own, other) = (format!("pop[{}]", any()), format!("pop[{q}, {at}]"));
        match dice.below(6) {
            0 => other,
            1 => format!("if rock[{at}] != 1 then {other} else {own} + h * heat"),
            2 => format!("if rock[{at}] == 1 then {own} else if rock == 2 then 0.5 else {other}"),
            3 => format!(
                "if rock[{at}] == 2 then h else if {first} % 9 == 4 then {own} else {other}"
            ),
            _ => format!("if rock[{at}] == 1 then {own} else {other}"),
        }
    });
    let pulled = pulled.collect_vec().join(", ");
    let has_rim = dice.percent(35);
    let inner = |&(axis, extent, _): &(_, i64, _)| {
        format!("{axis} in {}..{}", dice.within(0..=2), extent - dice.within(0..=2))
    };
    let cells =
        if has_rim { format!("[{}]", axes.iter().map(inner).join(", ")) } else { String::new() };
    let solid = dice.pick(&[
        "",
        "",
        "if rock == 1 then pop[q] else ",
        "if rock == 2 then pop[0] / 2 else ",
    ]);
    let between = |_| {
        let (axis, extent, _) = dice.pick(&axes);
        let (plane, by) = (dice.within(1..=extent - 2), dice.word("-1 +1"));
        match dice.below(8) {
            0 => format!("pop[{axis} = 0] = [pop[q, {axis}+1] + h for q in 0..{count}]"),
            1 => format!("pop[{}, {axis} = {plane}] = pop[{}, {axis}{by}] / 2", any(), any()),
            2 => format!("pop[{}] *= 0.75", any()),
            3 => format!("pop = [pop[q] + sum(pop) / 64 for q in 0..{count}]"),
            4 => format!("tally_of = tally_of / 2 + pop[{}]", any()),
            5 => format!("if turn % 3 == 1 {{ tally_of = pop[{}, {axis}{by}] }}", any()),
            6 => format!("if turn % 4 == 2 {{ rock[{axis} = {plane}] = turn % 3 }}"),
            _ => format!("pop[{axis} = {}] = [pop[q, {axis}-2] for q in 0..{count}]", extent - 1),
        }
    };
    let between = (0..dice.pick(&[0, 1, 1, 2, 3])).map(between).join("; ");
    let (element, rules, walls) = (
        dice.word("f64 f32 f32 f16"),
        boundary(dice, &axes, "edge edge constant(0.25) reflect antisymmetric(1)"),
        boundary(dice, &axes, "constant(1) constant(1) constant(0) edge"),
    );
    let declarations = format!(
        "{grid}
field pop: {element}[{count}] on duct{rules}
field rock: {} on duct{walls}
field heat, tally_of: f32 on duct
stencil collide(h) {{
  let p = [pop[0], {pulled}]  # bounce
  pop{cells} = [{solid}0.75 * p[q] + sum(p) / (8 + abs(p[0])) for q in 0..{count}]{}
}}",
        dice.word("u8 u8 i32 f32"),
        if has_rim { "  # rim" } else { "" },
    );
    let statements = [
        format!("pop = [random(q) for q in 0..{count}]; heat = random(8)"),
        format!(
            "rock = if random(9) < {} then 1 + i32(random(7) < 0.3) else 0",
            dice.word("0.02 0.4")
        ),
        format!("for turn in 0..{} {{ collide(turn / 8); {between} }}", dice.within(2..=21)),
        "print \"duct {pop} {tally_of}\"".into(),
    ];
    (declarations, statements.into())
}

/// A tracer at places that drift with a wind and with time. Gives declarations and statements.
pub fn advection(dice: &Dice) -> (String, Vec<String>) {
    let (axes, grid) = grid(dice, "sky");
    let rules = boundary(dice, &axes, "edge constant(2) reflect symmetric antisymmetric(1)");
    let places = || {
        let place = |&(axis, ..): &(&str, _, _)| {
            let drift = dice.pick(&[
                "t*wind",
                "t*gust",
                "(wind + t*gust) / 2",
                "-t * wind * gust",
                "wind",
                "t * sin(t*wind)",
            ]);
            format!("{axis} ~ {axis} - {drift}")
        };
        axes.iter()
            .enumerate()
            .filter(|it| it.0 == 0 || dice.percent(75))
            .map(|it| place(it.1))
            .join(", ")
    };
    let line = match dice.below(5) {
        0 => format!("tracer[1] = tracer[1, {}] + tracer[0, {}] / 4", places(), places()),
        1 => format!("tracer = tracer[{0} ~ {0} - t * wind[{1}]]", axes[0].0, places()),
        2 => format!("tracer = tracer[{}]; gust = gust[{}]", places(), places()),
        _ => format!("tracer = tracer[{}]", places()),
    };
    let (element, real) = (dice.word("f32 f64 f16"), dice.word("f32 f64"));
    let declarations = format!(
        "{grid}
field tracer: {element}[2] on sky{rules}
field wind, gust: {real} on sky{rules}
stencil carry(t) {{ {line} }}  # drift"
    );
    let statements = [
        format!(
            "tracer = [random(1), random(2)]; wind = sin({} / 5) * {}",
            dice.pick(&axes).0,
            dice.word("0.3 1 3")
        ),
        format!("gust = if random(3) < 0.5 then 0 else {} * random(4)", dice.word("0 1 -2")),
        format!(
            "for turn in 0..{} {{ carry({} * (turn - 2)); if turn == 3 {{ wind = -2 * wind }} }}",
            dice.within(2..=7),
            dice.word("0.1 0.5 0.5 4"),
        ),
        "print \"sky {tracer} {gust}\"".into(),
    ];
    (declarations, statements.into())
}
