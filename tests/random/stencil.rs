//! Stencils and exchanges. Each takes the scalars `k` and `h`, or none.

use itertools::Itertools;

use crate::dice::Dice;
use crate::expression::{Let, Scope, bracketed};
use crate::setting::{Axis, Field, MANY_COMPONENTS, MASK, Setting, UNLIMITED};
use crate::sketch::{Line, Statement};

pub fn stencil(name: &str, dice: &Dice, setting: &Setting, statement: &Statement) -> String {
    if setting.lattice && dice.percent(80) {
        return lattice(name, dice, setting, statement);
    }
    let sweep = setting.sweep.filter(|_| dice.percent(50));
    let is_assignable = |field: &&Field| match sweep {
        Some(axis) => field.axes.contains(&axis),
        None => !setting.regular || field.axes.len() == setting.axes.len(),
    };
    // Large steps are not fused.
    let deepest = if setting.regular { dice.pick(&[1, 1, 2, 3]) } else { u32::MAX };
    let lines = statement.lines.iter().map(|line| {
        let dice = Dice::new(line.seed);
        let target = dice.among(setting.fields.iter().filter(is_assignable));
        (dice, target.expect("the first field has all axes"), line.depth.min(deepest))
    });
    let lines = lines.collect_vec();
    let mut scope = Scope::new(dice, setting);
    let mut head = format!("stencil {name}(k, h)");
    if let Some(axis) = sweep {
        head += &format!(" sweep {}{}", dice.pick(&["", "-"]), setting.axes[axis].name);
        scope.swept = lines.iter().map(|(_, target, _)| &*target.name).collect();
    }
    let mut body = Vec::new();
    for &Line { seed, depth } in &statement.lets {
        let (name, depth) = (format!("t{}", body.len()), depth.min(deepest));
        // Each may be shifted less than the one before, which it can then shift in turn.
        let reach = if setting.margin > 0 { 1 } else { UNLIMITED / 2 - 100 * body.len() as i64 };
        let value = Scope { dice: &Dice::new(seed), shifted: reach, ..scope.clone() }.real(depth);
        body.push(format!("let {name} = {value}"));
        scope.lets.push(Let { name, reach });
    }
    for (dice, target, depth) in &lines {
        let line = assignment(&Scope { dice, ..scope.narrowed_to(target) }, target, *depth);
        let is_conditional = setting.placed && dice.percent(10);
        body.push(if is_conditional {
            format!("if len(table) < 5 {{ {} = 0 }} else {{ {line} }}", target.name)
        } else {
            line
        });
        scope.assigned.push(&target.name);
        let scatters = setting.placed && sweep.is_none() && dice.percent(15);
        if let Some((line, target)) =
            scatters.then(|| Scope { dice, ..scope.clone() }.scatter(*depth)).flatten()
        {
            body.push(line);
            scope.assigned.push(&target.name);
        }
        if sweep.is_none() && dice.percent(30) {
            body.extend(rotation(&mut scope, dice, target));
        }
    }
    block(&head, body)
}

/// Pulls the first field's components from opposite sides, in pairs, and mixes them.
fn lattice(name: &str, dice: &Dice, setting: &Setting, statement: &Statement) -> String {
    let (field, mut scope) = (&setting.fields[0], Scope::new(dice, setting));
    let count = field.components.expect("a lattice has components");
    scope.readable.remove(0);
    let (mut body, mut direction) = (Vec::new(), Vec::new());
    for component in 0..count {
        let fresh = |_| if component + 1 < count { dice.pick(&[-1, 0, 0, 1, 1, 2]) } else { 0 };
        direction = match component % 2 {
            0 => setting.axes.iter().map(fresh).collect(),
            _ => direction.iter().map(|by: &i64| -by).collect(),
        };
        let shifts = setting.axes.iter().zip(&direction);
        let shifts = shifts.map(|(axis, by)| format!("{}{by:+}", axis.name)).join(", ");
        let (pulled, mask) = (
            format!("{}[{component}, {shifts}]", field.name),
            setting.fields.iter().find(|it| it.name.ends_with(MASK)),
        );
        let value = mask.filter(|_| dice.percent(85)).map_or(pulled.clone(), |mask| {
            let (mask, bounced) = (
                format!("{}[{shifts}]", mask.name),
                format!("{}[{}]", field.name, dice.below(count)),
            );
            let pulled = match dice.percent(15) {
                true => format!("if {mask} % 5 == 2 then k else {pulled}"),
                false => pulled.clone(),
            };
            match dice.percent(50) {
                true => format!("if {mask} % 17 == 1 then {bounced} else {pulled}  # bounce"),
                false => format!("if {mask} != 1 then ({pulled}) else {bounced}  # bounce"),
            }
        });
        body.push(format!("let p{component} = {value}"));
        scope.lets.push(Let { name: format!("p{component}"), reach: 0 });
    }
    let (depth, turned) = (statement.lines[0].depth.min(1), dice.below(count));
    let solid =
        setting.fields.iter().find(|it| it.name.ends_with(MASK)).filter(|_| dice.percent(30));
    let value = |to| {
        let own = |solid: &Field| {
            format!("if {} % 7 == 1 then {}[{}] else ", solid.name, field.name, dice.below(count))
        };
        let (own, pulled) = (solid.map(own).unwrap_or_default(), (to + turned) % count);
        format!("{own}p{pulled} - {}", scope.value(field, depth))
    };
    let inner = |&Axis { name, extent, .. }: &Axis| {
        format!("{name} in {}..{}", dice.within(0..=2), extent - dice.within(0..=2))
    };
    let has_rim = dice.percent(25);
    let inner = setting.axes.iter().filter(|axis| has_rim && axis.extent > 4).map(inner).collect();
    let (values, mark) = ((0..count).map(value).join(", "), if has_rim { "  # rim" } else { "" });
    body.push(format!("{} = [{values}]{mark}", bracketed(&field.name, inner)));
    scope.assigned.push(&field.name);
    if let Some(other) = setting
        .fields
        .iter()
        .skip(1)
        .find(|it| !it.name.ends_with(MASK))
        .filter(|_| statement.lines.len() > 1)
    {
        body.push(assignment(&scope.narrowed_to(other), other, depth));
    }
    block(&format!("stencil {name}(k, h)"), body)
}

/// Passes the target's old values down a line of fields like it.
fn rotation<'a>(scope: &mut Scope<'a>, dice: &Dice, target: &'a Field) -> Vec<String> {
    let rotated = scope.setting.fields.iter().filter(|field| field.can_swap_with(target));
    let line = [target].into_iter().chain(rotated.filter(|_| dice.percent(70))).collect_vec();
    scope.assigned.extend(line.iter().map(|field| &*field.name));
    let passed = |(from, to): (&&Field, &&Field)| format!("{} = old({})", to.name, from.name);
    line.iter().tuple_windows().map(passed).collect()
}

pub fn assignment(scope: &Scope, target: &Field, depth: u32) -> String {
    let dice = scope.dice;
    let mut items = selection(dice, scope.setting, &target.axes);
    let value = match target.components {
        Some(MANY_COMPONENTS) if dice.percent(70) => {
            let value = Scope { has_component: true, ..scope.clone() }.value(target, depth.min(1));
            format!("[({value}){} for q in 0..{MANY_COMPONENTS}]", dice.pick(&["", " + q % 3"]))
        }
        Some(count) if count < MANY_COMPONENTS && dice.percent(60) => {
            format!("[{}]", (0..count).map(|_| scope.value(target, depth.min(2))).join(", "))
        }
        Some(count) => {
            items.insert(0, dice.below(count).to_string());
            scope.value(target, depth)
        }
        None => scope.value(target, depth),
    };
    if target.is_real() && !scope.setting.exact && dice.percent(5) && !value.starts_with('[') {
        return format!("{} /= 1 + abs({value})", bracketed(&target.name, items));
    }
    let operator =
        dice.word(if scope.setting.exact { "= = = += -=" } else { "= = = = = += += -= *=" });
    format!("{} {operator} {value}", bracketed(&target.name, items))
}

fn selection(dice: &Dice, setting: &Setting, axes: &[usize]) -> Vec<String> {
    let is_partial = dice.percent(if setting.regular { 30 } else { 45 });
    let item = |&axis: &usize| {
        let (name, (lo, hi)) = (setting.axes[axis].name, setting.span(axis));
        if !is_partial || lo == hi || dice.percent(35) {
            return (lo > 0).then(|| format!("{name} in {lo}..{hi}"));
        }
        let (count, inside) = (hi - lo, dice.within(lo..=hi - 1));
        Some(match dice.below(9) {
            0 => format!("{name} = {}", dice.pick(&[lo, hi - 1])),
            1 => format!("{name} = {inside}"),
            2 => format!("{name} = {lo} + k % {count}"),
            3 => format!("{name} in {lo} + k % {count}..{}", dice.pick(&[hi, inside])),
            4 | 5 => format!("{name} in {inside}..{}", dice.within(inside..=hi)),
            _ => format!("{name} in {}..{}", lo + 1, hi - 1),
        })
    };
    axes.iter().filter_map(item).collect()
}

/// A stencil `with ghosts`, for the fields whose halo is the target's.
pub fn with_ghosts(name: &str, dice: &Dice, setting: &Setting, target: &Field) -> String {
    let mut scope = Scope { may_shift: false, ..Scope::new(dice, setting) };
    scope.readable.retain(|field| field.manual_halo == target.manual_halo);
    let line = format!("{} = {}", target.name, scope.value(target, 2));
    block(&format!("stencil {name}(k, h) with ghosts"), vec![line])
}

pub fn exchange(name: &str, dice: &Dice, setting: &Setting, fields: &[&Field]) -> String {
    let direction =
        |_| format!("[{}]", setting.axes.iter().map(|_| dice.word("-1 0 1")).join(", "));
    let directions = (0..dice.within(1..=6)).map(direction).unique().join(", ");
    let via = if dice.percent(50) { format!(" via [{directions}]") } else { String::new() };
    let operators = if setting.exact { "copy min max" } else { "copy copy add add min max" };
    let line = |_| format!("{} {}", dice.word(operators), dice.pick(fields).name);
    block(&format!("exchange {name}{via}"), (0..dice.within(1..=2)).map(line).collect())
}

pub fn block(head: &str, body: Vec<String>) -> String {
    let lines = body.iter().flat_map(|statement| statement.lines());
    format!("{head} {{\n{}}}", lines.map(|line| format!("  {line}\n")).join(""))
}
