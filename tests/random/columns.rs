//! Recurrences along columns, such as a tridiagonal solver's, whose adjoints are sweeps too.

use itertools::Itertools;

use crate::dice::Dice;
use crate::stencil::block;

/// The declarations and the statements. They begin with `h`, and end in `tally`.
pub fn columns(dice: &Dice) -> (String, Vec<String>) {
    let (extent, axes) = (dice.within(1..=12), ["column: 11", "layer: depth"]);
    let axes = if dice.percent(50) { axes.join(", ") } else { axes.iter().rev().join(", ") };
    let rule = || dice.word("constant(0) constant(0) constant(0.4) constant(0.1*column)");
    let mut declarations = vec![
        format!("const depth = {extent}\ngrid columns [{axes}]"),
        format!("field ca: f64 on columns boundary({})", rule()),
        format!("field cb: f64[2] on columns boundary({})", rule()),
        format!(
            "field cc: f64 on columns boundary({})",
            dice.pick(&[rule(), "edge", "antireflect(1)"])
        ),
        "field cd: f64 on columns[layer] boundary(symmetric)".into(),
    ];
    let mut statements = [
        "ca = h * sin(column + 2 * layer)",
        "cb = [h, cos(h * layer)]",
        "cc = h**2 + 0.1 * column",
        "cd = h * layer",
    ]
    .map(String::from)
    .to_vec();
    for number in 0..dice.within(1..=2) {
        let cells = dice.pick(&[
            "",
            "",
            ", layer in 1..depth",
            ", column in 2..9, layer in k % depth..depth - 1",
        ]);
        let read = |_| {
            let (field, by) =
                (dice.word("ca[ ca[ cb[0, cb[1, cc[ cd["), dice.word("-2 -1 -1 +0 +1 +1 +3"));
            format!(
                "old({field}layer{by}{}])",
                if field == "cc[" { dice.pick(&["", ", column+1"]) } else { "" }
            )
        };
        let line = |target: &str| {
            let [a, b, c] = [0, 1, 2].map(read);
            let value = dice.pick(&[
                format!("0.5 * {a} - h * {b}"),
                format!("squash({a} * {b} + {c})"),
                format!("({a} / (2 + {b}**2) + 0.1 * layer)[layer-1]"),
            ]);
            format!(
                "{} {} {value}",
                format!("{target}{cells}]").replace("[, ", "[").replace("[]", ""),
                dice.word("= = +=")
            )
        };
        let lines = ["ca[", "cb[0", "cb[1"]
            .into_iter()
            .filter(|&it| it == "ca[" || dice.percent(50))
            .map(line)
            .collect();
        declarations.push(block(
            &format!("stencil recur{number} sweep {}layer", dice.pick(&["", "-"])),
            lines,
        ));
        statements.push(format!("repeat {} {{ recur{number}() }}", dice.within(1..=3)));
    }
    statements.push("tally += sum(sin(ca + layer) + cb[0] * cos(cb[1] + column))".into());
    (declarations.join("\n"), statements)
}
