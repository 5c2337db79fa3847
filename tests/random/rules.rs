//! Boundary rules.

use itertools::Itertools;

use crate::dice::Dice;
use crate::expression::bracketed;
use crate::setting::{Field, Setting, UNLIMITED};

impl Setting {
    pub fn draw_boundary(&self, dice: &Dice, field: &Field) -> Option<String> {
        let walled =
            field.axes.iter().copied().filter(|&axis| !self.axes[axis].periodic).collect_vec();
        let mut rules = vec![self.rules(dice, field, None)];
        for &axis in &walled {
            if dice.percent(if self.placed { 50 } else { 30 }) {
                rules.push(format!(
                    "{}{}: {}",
                    self.axes[axis].name,
                    dice.pick(&["", ".lo", ".hi"]),
                    self.rules(dice, field, Some(axis))
                ));
            }
        }
        (!walled.is_empty()).then(|| rules.join(", "))
    }

    /// For the sides of one axis, or for all.
    fn rules(&self, dice: &Dice, field: &Field, axis: Option<usize>) -> String {
        let few = field.components.filter(|&count| self.placed && count <= 3);
        let list = |count, item: &dyn Fn() -> String| {
            format!("[{}]", (0..count).map(|_| item()).join(", "))
        };
        let rule = |values: Option<usize>| {
            let value = |on_wall| {
                let one = || self.rule_value(dice, field, axis, on_wall);
                values.filter(|_| dice.percent(50)).map_or_else(one, |count| list(count, &one))
            };
            match dice.below(if self.placed { 7 } else { 6 }) {
                0 | 1 => format!("constant({})", value(false)),
                2 => format!("antisymmetric({})", value(true)),
                6 => format!("antireflect({})", value(field.element == "u8")),
                _ => dice.word("edge symmetric reflect").into(),
            }
        };
        few.filter(|_| dice.percent(50))
            .map_or_else(|| rule(few), |count| list(count, &|| rule(None)))
    }

    /// A wall's coordinate is no integer, and the last cell's may not fit a byte.
    fn rule_value(&self, dice: &Dice, field: &Field, axis: Option<usize>, on_wall: bool) -> String {
        if self.placed && dice.percent(40) {
            // A sweep may not assign what a rule reads.
            let read = axis
                .filter(|_| self.sweep.is_none() && dice.percent(70))
                .and_then(|axis| self.plane(dice, field, axis));
            return match read {
                Some(read) if field.is_real() && !self.exact => format!("0.5 * {read} + wall"),
                Some(read) => format!("i32({read}) % 4 + wall"),
                None if self.differentiated && field.is_real() && dice.percent(60) => {
                    "wall * h".into()
                }
                None => dice.pick(&["wall", "wall % 2 + 1"]).into(),
            };
        }
        let coordinate = || self.axes[dice.pick(&field.axes)].name;
        match (dice.below(3), field.is_real()) {
            (0, _) => "0".into(),
            (1, true) => format!("0.5 * {} - 1", coordinate()),
            (1, false) if !on_wall => format!("{} + 3", coordinate()),
            _ => dice.word("1 2 3").to_string(),
        }
    }

    /// Cells of the field itself or of an earlier one, which vary only along its other axes.
    fn plane(&self, dice: &Dice, field: &Field, across: usize) -> Option<String> {
        let source =
            dice.among(self.fields.iter().filter(|it| it.reach == UNLIMITED).chain([field]))?;
        let fixed =
            source.axes.iter().filter(|axis| **axis == across || !field.axes.contains(axis));
        let fixed = fixed.map(|&axis| {
            format!("{} = {}", self.axes[axis].name, dice.within(0..=self.axes[axis].extent - 1))
        });
        Some(bracketed(
            &source.name,
            source
                .components
                .map(|count| dice.below(count).to_string())
                .into_iter()
                .chain(fixed)
                .collect(),
        ))
    }
}
