//! Waves in a medium: light steps that put a term on a gradient's tape, in place of a field.

use itertools::Itertools;

use crate::dice::Dice;
use crate::stencil::block;

/// The declarations and the statements. They begin with `h`, and end in `tally`. With `wide`, all reals are `f64`.
pub fn waves(dice: &Dice, wide: bool) -> (String, Vec<String>) {
    let axes = &["north", "east", "down"][..dice.within(1..=3) as usize];
    let longest = [150, 45, 20][axes.len() - 1];
    let extents =
        axes.iter().map(|axis| format!("{axis}: {}", dice.within(9..=longest))).join(", ");
    let element = if wide { "f64" } else { dice.word("f32 f32 f64") };
    let layout = dice.pick(&["", "", "", "", " layout(turned)"]);
    let rule = dice.word("constant(0) constant(0) edge symmetric antireflect(0)");
    let (periodic, rule) = match dice.percent(25) {
        true => (format!(" periodic({})", axes.join(", ")), String::new()),
        false => (String::new(), format!(" boundary({rule})")),
    };
    let order = dice.pick(&[4, 6, 8, 8]);
    let curvature = axes.iter().map(|axis| format!("diff(wa, {axis}, 2, {order})")).join(" + ");
    let cells = dice.pick(&["", "", "", "[north in 2..len(north) - 1]"]);
    let lines = match dice.below(3) {
        0 => vec![format!("wa{cells} = 2*wa - wb + wc * ({curvature})"), "wb = old(wa)".into()],
        1 => vec![format!("wa{cells} += wc * ({curvature})")],
        _ => vec![format!("wa{cells} = wc * ({curvature})")],
    };
    let declarations = [
        format!("grid medium [{extents}]{periodic}\nlayout turned = order(left)"),
        format!("field wa, wb, wc: {element} on medium{layout}{rule}"),
        block("stencil travel", lines),
    ];
    let phase =
        axes.iter().zip([1.3, 2.9, 0.7]).map(|(axis, by)| format!("{by} * {axis}")).join(" + ");
    let source = format!("; wa[{}] += h", axes.iter().map(|it| format!("{it} ~ 4.3")).join(", "));
    let steps = |most| {
        format!("repeat {} {{ travel(){} }}", dice.within(0..=most), dice.pick(&["", &source]))
    };
    // In a fixed medium the steps are linear, and need no tape.
    let medium = dice.word("h h h 1");
    let heard = dice.pick(&["tally += sum(wa**2)", "wa = squash(wa)", "swap wa, wb; wb *= wa"]);
    let statements = vec![
        format!("wa = sin({phase}); wb = h * wa; wc = 0.05 + 0.02 * sin({medium} + {phase})"),
        if dice.percent(60) { steps(9) } else { format!("repeat 3 {{ {}; {heard} }}", steps(4)) },
        format!("tally += sum(cos({phase}) * wa + wb**2)"),
    ];
    (declarations.join("\n"), statements)
}
