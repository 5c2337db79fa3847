//! Statements of the run block that look at fields and buffers.

use itertools::Itertools;

use crate::dice::Dice;
use crate::expression::{Scope, bracketed};
use crate::setting::{Axis, Field, Setting, UNLIMITED};

/// Prints the field, and what shows of its memory if its ghost layers are the program's own.
pub fn prints(setting: &Setting, field: &Field) -> Vec<String> {
    let corner = |(halo, sign)| {
        let shifts = setting.axes.iter().map(|axis| format!("{}{sign}{halo}", axis.name));
        bracketed(&field.name, shifts.collect())
    };
    let halo = field.manual_halo.filter(|&halo| halo > 0);
    let corners = halo.into_iter().cartesian_product(["-", "+"]).map(corner);
    let items = [field.name.clone()].into_iter().chain(corners);
    let shown = items.map(|item| format!("print \"{item} {{{item}}}\""));
    let stored = format!("print each \"storage {{storage({})}}\"", field.name);
    shown.chain(setting.has_storage(field).then_some(stored)).collect()
}

/// Changes the buffer `b`. Its values stay small multiples of a half, whose sums are exact.
pub fn collective(dice: &Dice) -> Vec<String> {
    let (operator, root) = (dice.word("sum min max"), dice.word("0 ranks-1 k%ranks"));
    let call = match dice.below(5) {
        0 => format!("reduce(sent, {operator}, root = {root})"),
        1 => format!("broadcast(sent, root = {root})"),
        _ => format!("{}(sent, {operator})", dice.word("allreduce scan exscan")),
    };
    vec!["sent = [b[1] % 4, b[2] % 4 + rank, k % 3 - 0.5]".into(), format!("b = {call}")]
}

/// Lets a field's values steer the steps that follow.
pub fn feedback(dice: &Dice, setting: &Setting) -> String {
    let first = &setting.fields[0];
    let component = first.components.map(|_| "0".to_string());
    let value = if dice.percent(60) {
        let at = |axis: &Axis| format!("{} = {}", axis.name, dice.within(0..=axis.extent - 1));
        bracketed(&first.name, component.into_iter().chain(setting.axes.iter().map(at)).collect())
    } else {
        let cells = bracketed(&first.name, Vec::from_iter(component));
        format!("{}({cells})", dice.word("sum min max"))
    };
    format!("k = i64({value}) % 4")
}

/// Lets a reduction set the scalar `h`, and adds to `tally`. A GPU need wait for neither.
pub fn steering(dice: &Dice, setting: &Setting) -> Vec<String> {
    let first = &setting.fields[0];
    let cells = bracketed(&first.name, Vec::from_iter(first.components.map(|_| "0".into())));
    let (real, truth) = (
        format!("f64({}({cells}))", dice.word("sum sum min max")),
        format!("i32({}({cells} > {}))", dice.word("any all"), dice.word("0 -1 3")),
    );
    if setting.exact {
        return vec![format!("h = 0.25 + 0.25 * {truth}"), format!("tally += {real}")];
    }
    let value = match dice.below(6) {
        0 => format!(
            "{}({real})",
            setting.widened(dice.word("sin tanh atan floor round abs sign f32 f16 bf16"))
        ),
        1 => format!("sqrt(abs({real})) {} (1 + h)", dice.word("+ * / **")),
        2 => format!("fma({real}, h, tally)"),
        3 => format!("({truth} + i) {} 3", dice.word("* // %")),
        4 => format!("{}({real}, tally)", dice.word("min max atan2")),
        _ => real.clone(),
    };
    let step = format!("h = min(0.5 / (1 + abs({})), 0.75)", dice.pick(&[&*real, "tally"]));
    [format!("tally = 0.5 * tally + {value}"), step]
        .into_iter()
        .filter(|_| dice.percent(80))
        .collect()
}

/// Copies one field to another like it, at times just after replacing it.
pub fn copy(dice: &Dice, setting: &Setting) -> Option<String> {
    let pairs = setting.fields.iter().cartesian_product(&setting.fields);
    let (to, from) = dice.among(pairs.filter(|(to, from)| to.can_swap_with(from)))?;
    let negated =
        to.components.map_or(format!("-{}", to.name), |_| format!("[-v for v in {}]", to.name));
    let (to, from) = (&to.name, &from.name);
    Some(match dice.below(3) {
        0 => format!("{from} = {negated}\n{to} = {from}  # copy"),
        _ => format!("{to} = {from}  # copy"),
    })
}

/// Prints a reduction, or at times the cells that it would reduce.
pub fn reduction(dice: &Dice, setting: &Setting) -> String {
    // Only one without shifts can be fused with the step before it.
    let mut scope = Scope { may_shift: dice.percent(40), ..Scope::new(dice, setting) };
    // Another field with a place in it might decide the grid.
    scope.nesting *= u32::from(setting.all.len() == 1);
    // Its cells go up to the walls.
    scope.readable.retain(|field| field.reach == UNLIMITED || field.manual_halo.is_some());
    let first = &setting.fields[0];
    let on_all_axes = bracketed(&first.name, Vec::from_iter(first.components.map(|_| "0".into())));
    let reducer = dice.word("sum sum sum min max any all");
    let term = match reducer {
        "any" | "all" => format!("{on_all_axes} > 0 or {}", scope.truth(1)),
        _ if dice.percent(25) => format!("i64({on_all_axes}) + {}", scope.integer(1)),
        _ => format!("{on_all_axes} + {}", scope.real(dice.below(3) as u32)),
    };
    if setting.per_rank && dice.percent(40) {
        return format!("print each \"{{rank}} {{{reducer}(({term})[own])}}\"");
    }
    let range = |axis: &Axis| {
        let lo = dice.within(0..=axis.extent - 1);
        let (name, hi) = (axis.name, dice.within(lo + 1..=axis.extent));
        format!("{name} in {}..{hi}", dice.pick(&[lo.to_string(), format!("k % {hi}")]))
    };
    let ranges = setting.axes.iter().filter(|_| dice.percent(15)).map(range).collect();
    let cells = bracketed(&format!("({term})"), ranges);
    let shown =
        if !setting.per_rank && dice.percent(15) { cells } else { format!("{reducer}({cells})") };
    format!("print \"{reducer} {{{shown}}}\"")
}
