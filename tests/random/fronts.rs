//! The front of a wave: wide differences of `f32`s that fall off through the subnormals to zero.

use itertools::Itertools;

use crate::dice::Dice;
use crate::stencil::block;

/// The declarations, and the statements for the run block.
pub fn front(dice: &Dice) -> (String, Vec<String>) {
    let axes = &["ahead", "aside", "above"][..dice.within(1..=3) as usize];
    let extent = |axis: &&str| {
        let is_row = axes.last() == Some(axis);
        format!("{axis}: {}", if is_row { dice.within(33..=70) } else { dice.within(8..=11) })
    };
    let order = dice.pick(&[6, 8, 8]);
    let curvature = axes.iter().map(|axis| format!("diff(fa, {axis}, 2, {order})")).join(" + ");
    let lines = match dice.below(5) {
        0 => vec![format!("fa = 2*fa - fb + fc * ({curvature})"), "fb = old(fa)".into()],
        1 => vec![
            format!("fa = (2*fa - (1 - fc) * fb + fc**2 * ({curvature})) / (1 + fc)"),
            "fb = old(fa)".into(),
        ],
        2 => vec![format!("fb = fc * fb - 0.3 * ({curvature})"), "fa = 0.75 * fa + old(fb)".into()],
        3 => vec![format!("fa = max(0.1 * ({curvature}), -abs(fb)) * fc + fa * fb")],
        _ => vec![format!("fa = if fb > 0 then fc * ({curvature}) - 3 * fb else -(fa / fc)")],
    };
    let declarations = [
        format!("grid shore [{}]", axes.iter().map(extent).join(", ")),
        format!("field fa, fb, fc: f32 on shore boundary({})", dice.word("constant(0) edge")),
        block("stencil break_on", lines),
    ];
    // Values with few digits make ties. The steepest fall begins too high to be scaled.
    let (digits, fall) = (dice.pick(&[4, 64, 1 << 23]), dice.pick(&[1, 1, 3, 20]));
    let power = format!("min(100, {fall} * (({}) % 40) - 152)", axes.join(" + "));
    let wave = |seed| format!("(floor({digits} * random({seed})) / {digits} - 0.5) * 2.0**{power}");
    let statements = vec![
        format!("fa = {}; fb = {}", wave(1), wave(2)),
        format!("fc = (1 + floor({digits} * random(3))) / {digits} / 4"),
        format!("repeat {} {{ break_on() }}", dice.within(2..=5)),
        "print \"front {fa} {fb}\"".into(),
    ];
    (declarations.join("\n"), statements)
}
