//! Reads and writes at places, and reductions in expressions.
//!
//! Invariant: no place stops the run. They derive from integers, which are always finite.

use itertools::Itertools;

use crate::expression::{Scope, bracketed};
use crate::setting::{Axis, Field, Setting, UNLIMITED};

/// Words that a long run counts.
pub fn traits(text: &str) -> String {
    let marks = [
        (" ~ ", "between"),
        ("over = ", "over"),
        ("# scatter", "scatter"),
        ("wall)", "live-rule"),
        ("antireflect", "antireflect"),
        (": [", "rule-list"),
        ("proc cycle", "levels"),
        (" by ", "by"),
        ("# bounce", "bounce-back"),
        ("# rim", "rim"),
        ("# drift", "drift"),
        ("grid survey", "survey"),
        ("3e-39", "subnormal-start"),
        ("1/2", "half-diff"),
        (" + 0.12 + ", "moving-place"),
        (" sweep ", "sweep"),
        ("while ", "while"),
        ("break", "break"),
        ("if i ", "branch"),
        ("constant(", "constant"),
        ("antisymmetric", "antisymmetric"),
        ("edge", "edge"),
        (": f16", "f16"),
        (": bf16", "bf16"),
    ];
    let mirrors = ["symmetric", "reflect"]
        .into_iter()
        .filter(|it| text.matches(it).count() > text.matches(&format!("anti{it}")).count());
    marks
        .into_iter()
        .filter(|mark| text.contains(mark.0))
        .chain(mirrors.map(|it| (it, it)))
        .map(|mark| format!(" {}", mark.1))
        .join("")
}

impl<'a> Scope<'a> {
    /// A real that reads at a place or reduces, now and then.
    pub fn placed_leaf(&self) -> Option<String> {
        let dice = self.dice;
        if self.nesting == 0
            || !self.may_shift
            || !dice.percent(if self.is_nested { 8 } else { 25 })
        {
            return None;
        }
        if self.shifted == 0 && !self.is_nested && dice.percent(30) {
            self.reduction()
        } else {
            self.read_at_places()
        }
    }

    /// The scope of a place, or of what is read or reduced on a grid.
    fn nested(&self, setting: &'a Setting) -> Self {
        let mut scope = Self {
            assigned: self.assigned.clone(),
            nesting: self.nesting.saturating_sub(1),
            is_nested: true,
            ..Scope::new(self.dice, setting)
        };
        scope
            .readable
            .retain(|field| field.reach == UNLIMITED && !self.swept.contains(&&*field.name));
        // What a sweep assigns is in no place, however deep.
        scope.nesting *= u32::from(self.swept.is_empty());
        scope
    }

    fn of_places(&self) -> Self {
        let mut scope = Self { axes: self.axes.clone(), ..self.nested(self.setting) };
        scope.readable.retain(|field| field.axes.iter().all(|axis| self.axes.contains(axis)));
        scope
    }

    fn component_of(&self, field: &Field) -> String {
        self.aged(
            field,
            bracketed(
                &field.name,
                Vec::from_iter(field.components.map(|count| self.dice.below(count).to_string())),
            ),
        )
    }

    /// Whether the cells have this axis too.
    fn matches(&self, axis: &Axis) -> bool {
        self.axes
            .iter()
            .map(|&own| &self.setting.axes[own])
            .any(|own| (own.name, own.extent) == (axis.name, axis.extent))
    }

    fn read_at_places(&self) -> Option<String> {
        let (dice, source) = (self.dice, self.dice.among(&self.setting.all)?);
        let field = dice.among(
            source
                .fields
                .iter()
                .filter(|it| it.manual_halo.is_none() && !self.swept.contains(&&*it.name)),
        )?;
        let (has_rules, mut value) = (field.reach == UNLIMITED, self.component_of(field));
        if has_rules && dice.percent(25) {
            // Another field with a place in it might decide the grid.
            let inner = Self { nesting: 0, ..self.nested(source).narrowed_to(field) };
            value = format!("({value} + {})", inner.real(dice.below(2) as u32));
        }
        let (favoured, is_affine, scope) =
            (dice.pick(&field.axes), dice.percent(45), self.of_places());
        let drifts = !is_affine && dice.percent(40);
        let item = |&index: &usize| {
            let axis @ &Axis { name, extent, .. } = &source.axes[index];
            let is_open = has_rules || axis.periodic;
            match dice.below(10) {
                _ if drifts && self.matches(axis) && is_open => {
                    let (real, wind) = (
                        self.setting.widened(dice.word("f32 f64")),
                        scope.integer(dice.below(2) as u32),
                    );
                    let time = dice.word("k%3 k%3 k%9-4 1");
                    Some(format!("{name} ~ {name} - 0.25 * ({time}) * {real}({wind} % 7 - 3)"))
                }
                0..=4 if index != favoured && self.matches(axis) && is_open => {
                    dice.percent(30).then(|| format!("{name}{}", dice.word("+1 -1 +2")))
                }
                0 => Some(format!(
                    "{name} = {}",
                    dice.pick(&[dice.within(0..=extent - 1).to_string(), format!("k % {extent}")])
                )),
                _ if !is_open => {
                    Some(format!("{name} = ({}) % {extent}", scope.place(axis, is_affine)))
                }
                1..=3 => Some(format!(
                    "{name} ~ ({}) / {}{}",
                    scope.place(axis, is_affine),
                    dice.word("2 2 4"),
                    scope.wobble()
                )),
                _ => Some(format!("{name} = {}", scope.place(axis, is_affine))),
            }
        };
        Some(format!("(1.0 * {})", bracketed(&value, field.axes.iter().filter_map(item).collect())))
    }

    /// Gives a place in quarters of a cell a derivative, and keeps it between two of those.
    fn wobble(&self) -> String {
        match self.setting.differentiated && self.dice.percent(60) {
            true => format!(
                " + 0.12 + 0.05 * max(min({}, 2), -2)",
                if self.dice.percent(25) { "h".into() } else { self.real(0) }
            ),
            false => String::new(),
        }
    }

    /// An integer that varies from cell to cell, and lies less than a thousand cells from the grid.
    fn place(&self, along: &Axis, is_affine: bool) -> String {
        let (dice, axes) = (self.dice, self.axes.iter().map(|&own| &self.setting.axes[own]));
        let namesake = axes.clone().find(|own| own.name == along.name && dice.percent(85));
        let &Axis { name, extent, .. } =
            namesake.or_else(|| dice.among(axes)).expect("a scope has an axis");
        let offset = dice.within(-2..=2);
        match dice.below(if is_affine { 6 } else { 10 }) {
            0 | 1 if extent <= 200 => format!("{} * {name} + {offset}", dice.word("2 2 2 3 4")),
            0..=3 => format!("({name} + {offset}) // {}", dice.word("2 2 2 3 4 5")),
            4 => format!("{} - {name}", along.extent.min(extent) + offset),
            5 => format!("{name} + {}", dice.pick(&[offset, 4 * offset, 20 * offset])),
            6 | 7 => format!("{name} + {} % 5 - 2", self.integer(dice.below(2) as u32)),
            8 => format!("{name} + k % 7"),
            _ => format!(
                "({name} + 7 * {}) % {} - {}",
                self.integer(dice.below(2) as u32),
                3 * along.extent.min(300) + 20,
                along.extent.min(300) + 10
            ),
        }
    }

    fn reduction(&self) -> Option<String> {
        let (dice, setting, first) = (self.dice, self.setting, &self.setting.fields[0]);
        if self.swept.contains(&&*first.name) {
            return None;
        }
        let over = setting
            .all_axes()
            .into_iter()
            .filter(|axis| !self.axes.contains(axis) || dice.percent(45));
        let over = over.map(|axis| &setting.axes[axis]).collect_vec();
        let (inner, anchor, reducer) = (
            Self { nesting: 0, ..self.nested(setting) },
            self.component_of(first),
            dice.word("sum sum sum min max any all"),
        );
        let term = match reducer {
            "any" | "all" => format!("({anchor} > 0 or {})", inner.truth(0)),
            _ if dice.percent(25) => format!("(i64({anchor}) + {})", inner.integer(1)),
            _ => format!("({anchor} + {})", inner.real(dice.below(2) as u32)),
        };
        let range =
            |axis: &&Axis| format!("{} in k % {1}..{1}", axis.name, dice.within(1..=axis.extent));
        let term = bracketed(&term, over.iter().filter(|_| dice.percent(20)).map(range).collect());
        let over = if over.is_empty() {
            String::new()
        } else {
            format!(", over = [{}]", over.iter().map(|axis| axis.name).join(", "))
        };
        let result = format!("{reducer}({term}{over})");
        Some(match reducer {
            "any" | "all" => format!("f64({result})"),
            _ => format!("({result} {})", if setting.exact { "% 16 * 1.0" } else { "/ 16" }),
        })
    }

    /// A line that scatters from this scope's cells, and its target.
    pub fn scatter(&self, depth: u32) -> Option<(String, &'a Field)> {
        let (dice, setting) = (self.dice, self.dice.among(&self.setting.all)?);
        let target =
            dice.among(setting.fields.iter().filter(|field| field.manual_halo.is_none()))?;
        // Another field with a place in it might decide the grid.
        let scope = Self { nesting: 0, ..self.of_places() };
        let (favoured, is_affine, is_between) =
            (dice.pick(&target.axes), dice.percent(40), target.is_real() && dice.percent(40));
        let item = |&index: &usize| {
            let axis @ &Axis { name, extent, periodic, .. } = &setting.axes[index];
            match dice.below(if index == favoured { 4 } else { 10 }) {
                4 => Some(format!("{name} = k % {extent}")),
                5 if self.matches(axis) => {
                    Some(format!("{name} in {}..{extent}", dice.within(0..=extent)))
                }
                6.. if self.matches(axis) => None,
                0 | 1 if is_between && periodic => Some(format!(
                    "{name} ~ ({}) / 4{}",
                    scope.place(axis, is_affine),
                    scope.wobble()
                )),
                0 | 1 if is_between && self.setting.differentiated && extent > 1 => Some(format!(
                    "{name} ~ ({}) % {} / 4{}",
                    scope.place(axis, is_affine),
                    4 * extent - 4,
                    scope.wobble()
                )),
                0 | 1 if is_between => Some(format!(
                    "{name} ~ ({}) % {} / 4",
                    scope.place(axis, is_affine),
                    4 * extent - 3
                )),
                _ if periodic => Some(format!("{name} = {}", scope.place(axis, is_affine))),
                _ => Some(format!("{name} = ({}) % {extent}", scope.place(axis, is_affine))),
            }
        };
        let mut items = target.axes.iter().filter_map(item).collect_vec();
        let one = || {
            format!(
                "i32({}) % 3 + {}",
                self.component_of(&self.setting.fields[0]),
                scope.value(target, depth.min(2))
            )
        };
        let value = match target.components {
            Some(count) if count <= 3 && dice.percent(60) => {
                format!("[{}]", (0..count).map(|_| one()).join(", "))
            }
            Some(count) => {
                items.insert(0, dice.below(count).to_string());
                one()
            }
            None => one(),
        };
        let operator = dice.word(if is_between {
            "+= -="
        } else if setting.exact {
            "= += -="
        } else {
            "= = += += -= *="
        });
        Some((format!("{} {operator} {value}  # scatter", bracketed(&target.name, items)), target))
    }
}
