//! A cycle through levels, in a proc that calls itself and returns a value.

use itertools::Itertools;

use crate::dice::Dice;
use crate::setting::Setting;

/// The declarations, and the statements that run and show it. The first level fits eight ranks.
pub fn levels(dice: &Dice, setting: &Setting) -> (String, Vec<String>) {
    let is_exact = setting.exact;
    let (depth, axes) = (dice.within(2..=5), &["x", "y", "z"][..dice.pick(&[1, 2, 2, 3])]);
    let each = |item: &dyn Fn(&str) -> String| axes.iter().map(|&axis| item(axis)).join(", ");
    let longest = [90, 40, 18][axes.len() - 1];
    let extents = each(&|axis| format!("{axis}: ({} - 1) // 2**l + 1", dice.within(8..=longest)));
    let periodic =
        dice.among(axes).filter(|_| dice.percent(50)).map(|axis| format!(" periodic({axis})"));
    let rule = dice.word("edge symmetric reflect constant(l) antisymmetric(0) antireflect(1)");
    let rule = if periodic.is_some() && axes.len() == 1 {
        String::new()
    } else {
        format!(" boundary({rule})")
    };
    let (periodic, element) = (
        periodic.unwrap_or_default(),
        if is_exact { "f64".into() } else { setting.widened(dice.word("f32 f64")) },
    );
    let finer = each(&|axis| format!("{axis} = 2*{axis} + {}", dice.word("0 1 j")));
    let coarser = each(&|axis| {
        format!(
            "{axis} {}",
            dice.pick(&[
                format!("= {axis}//2"),
                format!("~ ({axis} - 1) / 2"),
                format!("~ {axis}/2 - 0.25")
            ])
        )
    });
    let (last, start) = (
        axes[axes.len() - 1],
        axes.iter().map(|axis| format!("{} * {axis}", dice.word("3 5 7"))).join(" + "),
    );
    let bounded = if is_exact { "floor(a) % 16" } else { "a / (1 + abs(a))" };
    let declarations = format!(
        "for l in 0..{depth} {{
  grid level [{extents}]{periodic}
  field lu, lf: {element} on level{rule}
}}
fn bounded(a) = {bounded}
stencil relax(u, f, is_last) {{
  if is_last {{ u = bounded(u + f) }} else {{ u = bounded(0.25 * (u[x-1] + u[{last}+1]) + f) }}
}}
proc cycle(l) {{
  relax(lu[l], lf[l], l + 1 == {depth})
  var total = sum(lu[l])
  if l + 1 < {depth} {{
    lf[l+1] = bounded(sum((lf[l] - lu[l][x+1])[{finer}] for j in 1..-1 by -1))
    swap lu[l+1], lf[l+1]
    total += cycle(l + 1)
    lu[l] += lu[l+1][{coarser}]
  }}
  return total
}}"
    );
    let (scale, kept) =
        if setting.differentiated { (" * h", "tally += total; ") } else { ("", "") };
    let statements = [
        format!("lf[0] = ({start}) % 17 - 8{scale}"),
        format!(
            "repeat {} {{ let total = cycle(0); {kept}print \"cycle {{total}}\" }}",
            dice.within(1..=3)
        ),
        format!("for l in 0..{depth} {{ print \"level {{lu[l]}}\" }}"),
    ];
    (declarations, statements.into())
}
