//! Long loops of light steps and reductions, whose results steer the steps or only go to the output.

use itertools::Itertools;

use crate::dice::Dice;
use crate::flows::{boundary, grid};
use crate::stencil::block;

const FIELDS: [&str; 3] = ["va", "vb", "vc"];

/// Gives declarations and statements.
pub fn iteration(dice: &Dice) -> (String, Vec<String>) {
    let (axes, grid) = grid(dice, "plate");
    let rules = boundary(dice, &axes, "edge constant(0) constant(0.5) reflect antisymmetric(1)");
    let own = || dice.pick(&FIELDS);
    let shifted = || format!("{}[{}{}]", own(), dice.pick(&axes).0, dice.word("-1 +1 +2"));
    let read = || if dice.percent(25) { shifted() } else { own().into() };
    let inner = format!("[{} in 1..{}]", axes[0].0, axes[0].1 - 1);
    let usual = dice.pick(&["", "", "", &inner]);
    let cells = || if dice.percent(92) { usual } else { dice.pick(&["", &inner]) };
    let step = || match dice.below(12) {
        0 => "swap va, vb".into(),
        1 => format!("{}{} = random(turn) - {} / 64", own(), cells(), axes[0].0),
        2 => "gain = 0.5 - gain".into(),
        3 => format!("{} = {} / (1 + sqrt(abs({})))", own(), read(), read()),
        4..=6 => format!("{}{} -= gain * {}", own(), cells(), read()),
        _ => format!("{}{} = ({} + gain * {}) / 2", own(), cells(), read(), read()),
    };
    let reduction = || match dice.below(6) {
        0 => format!("f64({}(({} - {}){}))", dice.word("min max"), own(), read(), cells()),
        1 => format!("f64({}(({} > 0.25){}))", dice.word("any all"), read(), cells()),
        _ => format!("sum(({} * {}){})", own(), read(), cells()),
    };
    let reductions = || (0..dice.pick(&[1, 1, 2, 2, 3, 5])).map(|_| reduction()).join(" - ");
    let cell = |first: usize| {
        let at = |&(axis, extent, _): &(_, i64, _)| {
            format!("{axis} = (turn + {}) % {extent}", dice.below(99))
        };
        format!("{}[{}]", own(), axes[first..].iter().map(at).join(", "))
    };
    let steers = dice.percent(45);
    let look = || match dice.below(11) {
        _ if steers && dice.percent(80) => format!("gain = 0.5 / (1 + abs({}))", reductions()),
        0 | 1 => format!("ledger = ledger / 2 + {}", reductions()),
        2 => format!("ledger += {}", cell(0)),
        3 => format!("print \"cells {{{}}} {{ledger}}\"", cell(dice.below(axes.len().min(2)))),
        4 => format!(
            "if turn % 7 == 3 {{ print \"now {{{}}}\" }}",
            dice.pick(&["ledger", "turn", "sum(va)", "history"])
        ),
        9 => format!("history[entry = turn] += {} * gain", cell(0)),
        10 => format!("history = history[entry-1] + {}", reductions()),
        5 => format!("if turn == {} {{ break }}", dice.below(30)),
        _ => format!("print \"{{turn}} {{{}}}\"", reductions()),
    };
    let stretch = |_| (0..dice.within(1..=3)).map(|_| step()).chain([look()]).collect_vec();
    let mut body = (0..dice.within(1..=3)).flat_map(stretch).collect_vec();
    // As in conjugate gradients, whose first reduction follows the last step of the iteration before.
    body.rotate_right(usize::from(dice.percent(40)));
    let element = dice.word("f64 f64 f32 f16");
    let statements = [
        "va = random(1); vb = random(2); vc = random(3); var gain = 0.125; var ledger = 0.0".into(),
        block(
            &format!("for turn in 0..{}", dice.word(if steers { "2 3 9" } else { "9 12 17 45" })),
            body,
        ),
        "print \"plate {va} {vb} {vc} {history} {gain} {ledger}\"".into(),
    ];
    (
        format!(
            "{grid}\nfield va, vb, vc: {element} on plate{rules}\ngrid book [entry: 45]\nfield history: f64 on book boundary(edge)"
        ),
        statements.into(),
    )
}
