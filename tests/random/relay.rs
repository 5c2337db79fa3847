//! Loops in which three like fields are copied to each other, between all that may read or change them.

use itertools::Itertools;

use crate::dice::Dice;
use crate::stencil::block;

const NAMES: [&str; 3] = ["ra", "rb", "rc"];

/// The declarations and the statements. All values stay small whole numbers.
pub fn relay(dice: &Dice) -> (String, Vec<String>) {
    let rule = || dice.word("edge edge edge symmetric constant(3)");
    let fields = NAMES.map(|name| format!("field {name}: f32 on relay boundary({})", rule()));
    let starts = (3..)
        .zip(NAMES)
        .map(|(factor, name)| format!("{name} = ({factor} * relay_x + relay_y) % 8"));
    let body = (0..dice.within(2..=5)).map(|_| statement(dice)).collect();
    let mut repeated = block(&format!("for turn in 0..{}", dice.word("1 2 5 6 k%3")), body);
    if dice.percent(25) {
        repeated = block("repeat 2", vec![repeated, assignment(dice)]);
    }
    let prints = NAMES.map(|name| format!("print \"{name} {{{name}}}\""));
    let declarations = format!("grid relay [relay_x: 24, relay_y: 9]\n{}", fields.join("\n"));
    (declarations, starts.chain([repeated]).chain(prints).collect())
}

fn statement(dice: &Dice) -> String {
    let [a, b] = pair(dice);
    match dice.below(14) {
        0..=4 => format!("{a} = {b}"),
        5 => format!("if turn == {} {{ break }}", dice.below(3)),
        6 => format!("if turn % 2 == 1 {{ {} }}", assignment(dice)),
        7 => {
            if dice.percent(50) {
                format!("swap {a}, {b}")
            } else {
                format!("print \"relay {{sum({a})}}\"")
            }
        }
        _ => assignment(dice),
    }
}

fn assignment(dice: &Dice) -> String {
    let read = |_| {
        format!(
            "{}{}",
            dice.pick(&NAMES),
            dice.pick(&["", "", "[relay_x-1]", "[relay_y+1]", "[relay_x = 23 - relay_x]"])
        )
    };
    let cells = dice.pick(&["", "", "", "", "[relay_x in 1..23]", "[relay_y = 0]"]);
    format!(
        "{}{cells} = ({} + 1) % 8",
        dice.pick(&NAMES),
        (0..dice.within(1..=2)).map(read).join(" + ")
    )
}

fn pair(dice: &Dice) -> [&'static str; 2] {
    let first = dice.below(3);
    [NAMES[first], NAMES[(first + 1 + dice.below(2)) % 3]]
}
