//! Sources and receivers in a loop of steps.

use itertools::Itertools;

use crate::dice::Dice;
use crate::expression::bracketed;
use crate::setting::{Axis, Field, Setting};

pub const DECLARATIONS: &str = "grid survey [moment: 5, probe: 8]
field heard: f64 on survey
field spot: f32[4] on survey[probe]";

/// The statement that places the points, and some for the loop's body. The variable `i` counts iterations.
pub fn survey(dice: &Dice, setting: &Setting) -> (String, Vec<String>) {
    let is_between = !setting.exact && dice.percent(60);
    let spot = |number: usize| {
        let extent = setting.axes.get(number).map_or(1, |axis| axis.extent);
        let part = if is_between { " + 0.3" } else { "" };
        format!("min({}, (probe * {} + i) % {extent}{part})", extent - 1, dice.within(0..=9))
    };
    let placing = format!("spot = [{}]", (0..4).map(spot).join(", "));
    let cells = || {
        let is_whole = |field: &&Field| field.is_real() && field.axes.len() == setting.axes.len();
        let field = dice.among(setting.fields.iter().filter(is_whole))?;
        let place = |(number, axis): (usize, &Axis)| match is_between {
            true => format!("{} ~ spot[{number}]", axis.name),
            false => format!("{} = i32(spot[{number}])", axis.name),
        };
        let component = field.components.map(|count| dice.below(count).to_string());
        Some(bracketed(
            &field.name,
            component.into_iter().chain(setting.axes.iter().enumerate().map(place)).collect(),
        ))
    };
    let line = |_| {
        Some(match dice.below(9) {
            0..=2 => format!("{} += (probe + i) % 3", cells()?),
            3 => format!("{} -= floor(heard[moment = 1] / 4) % 2", cells()?),
            4 => format!("if i == 4 {{ {placing} }}"),
            5 => format!("if i % 2 == 0 {{ heard[moment = 0] += {} }}", cells()?),
            _ => format!("heard[moment = i % 5] = {} - 2 * {}", cells()?, cells()?),
        })
    };
    let lines = (0..dice.within(1..=3)).filter_map(line).collect();
    (placing, lines)
}
