//! The outline of a program, which proptest shrinks, and the text that it stands for.
//!
//! Invariant: every sketch gives a valid program, which prints all its fields after each loop.

use itertools::Itertools;
use proptest::collection::vec;
use proptest::prelude::{Strategy, any};

use super::dice::Dice;
use super::expression::{FUNCTIONS, Scope, bracketed};
use super::setting::{Axis, Field, Setting, UNLIMITED};
use super::stencil::{assignment, block, exchange, stencil, with_ghosts};

#[derive(Clone, Debug)]
pub struct Sketch {
    pub seed: u64,
    pub field_count: usize,
    loops: Vec<Loop>,
}

#[derive(Clone, Debug)]
struct Loop {
    seed: u64,
    turns: u32,
    statements: Vec<Statement>,
}

#[derive(Clone, Debug)]
pub struct Statement {
    seed: u64,
    pub lets: Vec<Line>,
    pub lines: Vec<Line>,
}

#[derive(Clone, Copy, Debug)]
pub struct Line {
    pub seed: u64,
    pub depth: u32,
}

pub fn sketches() -> impl Strategy<Value = Sketch> {
    let seed = || any::<u64>().no_shrink();
    let line = || (seed(), 0..=3u32).prop_map(|(seed, depth)| Line { seed, depth });
    let statement = (seed(), vec(line(), 0..=2), vec(line(), 1..=3))
        .prop_map(|(seed, lets, lines)| Statement { seed, lets, lines });
    let one_loop = (seed(), vec(statement, 1..=3), 1..=13u32)
        .prop_map(|(seed, statements, turns)| Loop { seed, turns, statements });
    (seed(), vec(one_loop, 1..=2), 1..=5usize).prop_map(|(seed, loops, field_count)| Sketch {
        seed,
        field_count,
        loops,
    })
}

impl Sketch {
    pub fn text(&self, setting: &Setting) -> String {
        let mut writer = Writer { setting, declarations: setting.declarations() };
        writer.declarations.push(FUNCTIONS.into());
        let mut run = vec!["var k = 1; var h = 0.5".to_string()];
        if setting.per_rank {
            writer.declarations.push("buffer b: f64[3]".into());
            run.push("b = [rank, 0.5, -2]".into());
        }
        run.push(writer.start());
        for one_loop in &self.loops {
            run.push(writer.one_loop(one_loop));
            run.extend(setting.fields.iter().flat_map(|field| writer.prints(field)));
        }
        format!("{}\n{}\n", writer.declarations.join("\n"), block("run", run))
    }
}

struct Writer<'a> {
    setting: &'a Setting,
    declarations: Vec<String>,
}

impl Writer<'_> {
    fn start(&mut self) -> String {
        let line = |(number, field): (usize, &Field)| {
            let term = |&axis: &usize| {
                format!("{} * {}", [3, 7, 11, 5][axis], self.setting.axes[axis].name)
            };
            let sum = field.axes.iter().map(term).join(" + ");
            let scale = match (field.is_real(), self.setting.exact) {
                (true, false) => " * 0.13 - 1",
                _ => "",
            };
            let value = |component| format!("({sum} + {}) % 17{scale}", number + 5 * component);
            match field.components {
                Some(count) => format!("{} = [{}]", field.name, (0..count).map(value).join(", ")),
                None => format!("{} = {}", field.name, value(0)),
            }
        };
        let lines = self.setting.fields.iter().enumerate().map(line).collect();
        self.declarations.push(block("stencil start", lines));
        "start()".into()
    }

    /// The field, and the corners of its ghost layers if they are the program's own.
    fn prints(&self, field: &Field) -> Vec<String> {
        let corner = |(halo, sign)| {
            let shifts = self.setting.axes.iter().map(|axis| format!("{}{sign}{halo}", axis.name));
            bracketed(&field.name, shifts.collect())
        };
        let corners = field.manual_halo.into_iter().cartesian_product(["-", "+"]).map(corner);
        let items = [field.name.clone()].into_iter().chain(corners);
        items.map(|item| format!("print \"{item} {{{item}}}\"")).collect()
    }

    fn one_loop(&mut self, Loop { seed, turns, statements }: &Loop) -> String {
        let dice = Dice::new(*seed);
        let mut body = statements.iter().flat_map(|one| self.statement(one)).collect_vec();
        let calm = if self.setting.regular { 15 } else { 50 };
        if dice.percent(calm) {
            body.push(dice.pick(&["k += 1", "k += 3", "h = 0.75 - h", "k = (k + 1) % 2"]).into());
        }
        if dice.percent(calm / 2) {
            body.push(block("if i % 5 == 3", vec![self.reduction(&dice), "k += 1".into()]));
        }
        let inner = block(&format!("for i in 0..{turns}"), body);
        if dice.percent(12) { block("repeat 2", vec![inner, self.reduction(&dice)]) } else { inner }
    }

    fn statement(&mut self, statement: &Statement) -> Vec<String> {
        let (dice, setting) = (&Dice::new(statement.seed), self.setting);
        let name = format!("s{}", self.declarations.len());
        let mut run = Vec::new();
        if dice.percent(15) {
            let Line { seed, depth } = statement.lines[0];
            let dice = &Dice::new(seed);
            let target = &setting.fields[dice.below(setting.fields.len())];
            run.push(assignment(&Scope::new(dice, setting).narrowed_to(target), target, depth));
        } else {
            let arguments = dice.pick(&["k, h", "k, h", "2, 0.25"]);
            let call = format!("{name}({arguments})");
            let is_rare = !setting.regular && dice.percent(15);
            run.push(if is_rare { block("if i % 2 == 0", vec![call]) } else { call });
            let inner = Dice::new(dice.below(usize::MAX) as u64);
            self.declarations.push(stencil(&name, &inner, setting, statement));
        }
        let pairs = setting.fields.iter().tuple_combinations();
        let pair = dice.among(pairs.filter(|(a, b): &(&Field, &Field)| a.can_swap_with(b)));
        if let Some((a, b)) = pair.filter(|_| dice.percent(30)) {
            run.push(format!("swap {}, {}", a.name, b.name));
        }
        let manual = setting.fields.iter().filter(|f| f.manual_halo.is_some()).collect_vec();
        if let Some(target) = dice.among(&manual).filter(|_| dice.percent(40)) {
            self.declarations.push(with_ghosts(&format!("{name}_all"), dice, setting, target));
            run.push(format!("{name}_all(k, h)"));
        }
        if !manual.is_empty() && dice.percent(70) {
            self.declarations.push(exchange(&format!("{name}_send"), dice, setting, &manual));
            run.push(format!("{name}_send()"));
        }
        if dice.percent(if setting.regular { 15 } else { 25 }) {
            run.push(self.reduction(dice));
        }
        run
    }

    /// Prints a reduction, or at times the cells that it would reduce.
    fn reduction(&self, dice: &Dice) -> String {
        let setting = self.setting;
        // Only one without shifts can be fused with the step before it.
        let mut scope = Scope { may_shift: dice.percent(40), ..Scope::new(dice, setting) };
        // Its cells go up to the walls.
        scope.readable.retain(|field| field.reach == UNLIMITED || field.manual_halo.is_some());
        let first = &setting.fields[0];
        let on_all_axes =
            bracketed(&first.name, Vec::from_iter(first.components.map(|_| "0".into())));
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
        let shown = if !setting.per_rank && dice.percent(15) {
            cells
        } else {
            format!("{reducer}({cells})")
        };
        format!("print \"{reducer} {{{shown}}}\"")
    }
}
