//! The outline of a program, which proptest shrinks, and the text that it stands for.
//!
//! Invariant: every sketch gives a valid program, which prints all its fields after each loop.

use itertools::Itertools;
use proptest::collection::vec;
use proptest::prelude::{Strategy, any, prop_oneof};

use crate::columns::columns;
use crate::dice::Dice;
use crate::expression::{FUNCTIONS, Scope};
use crate::flows::{advection, channel};
use crate::fronts::front;
use crate::gradient::differentiate;
use crate::iterations::iteration;
use crate::levels::levels;
use crate::relay::relay;
use crate::setting::Focus;
use crate::setting::{Field, Setting};
use crate::special::special_values;
use crate::statements::{collective, copy, feedback, prints, reduction, steering};
use crate::stencil::{assignment, block, exchange, stencil, with_ghosts};
use crate::survey::{DECLARATIONS, survey};
use crate::waves::waves;

#[derive(Clone, Debug)]
pub struct Sketch {
    pub seed: u64,
    field_count: usize,
    loops: Vec<Loop>,
    /// Expressions on special values.
    special: Vec<Line>,
}

#[derive(Clone, Debug)]
struct Loop {
    seed: u64,
    iterations: u32,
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

/// Most are small: a fault shows in a small program too, and compiling is what takes the time.
pub fn sketches() -> impl Strategy<Value = Sketch> {
    prop_oneof![
        11 => at_most(Size { fields: 2, loops: 1, statements: 1, lines: 1, depth: 2 }),
        8 => at_most(Size { fields: 3, loops: 1, statements: 2, lines: 2, depth: 2 }),
        1 => at_most(Size { fields: 5, loops: 2, statements: 3, lines: 3, depth: 3 }),
    ]
}

struct Size {
    fields: usize,
    loops: usize,
    statements: usize,
    lines: usize,
    depth: u32,
}

fn at_most(size: Size) -> impl Strategy<Value = Sketch> {
    let seed = || any::<u64>().no_shrink();
    let line = || (seed(), 0..=size.depth).prop_map(|(seed, depth)| Line { seed, depth });
    let statement = (seed(), vec(line(), 0..=2), vec(line(), 1..=size.lines))
        .prop_map(|(seed, lets, lines)| Statement { seed, lets, lines });
    let one_loop = (seed(), vec(statement, 1..=size.statements), 1..=11u32)
        .prop_map(|(seed, statements, iterations)| Loop { seed, iterations, statements });
    (seed(), vec(one_loop, 1..=size.loops), 1..=size.fields, vec(line(), 1..=4)).prop_map(
        |(seed, loops, field_count, special)| Sketch { seed, field_count, loops, special },
    )
}

impl Sketch {
    /// One for each grid.
    pub fn settings(&self, focus: Focus) -> Vec<Setting> {
        let placed = Dice::new(self.seed.wrapping_add(3)).percent(50);
        let first = Setting::draw(&Dice::new(self.seed), self.field_count, placed, focus);
        let dice = Dice::new(self.seed.wrapping_add(1));
        if placed {
            let others = ["m", "n"]
                .into_iter()
                .take(dice.pick(&[0, 1, 1, 2]))
                .map(|name| first.relative(&dice, name));
            let all = [first.clone()].into_iter().chain(others).collect_vec();
            return all.iter().map(|setting| setting.among(&all)).collect();
        }
        let second = (self.field_count > 2 && !first.large && dice.percent(25))
            .then(|| first.companion(&dice));
        [first].into_iter().chain(second).collect()
    }

    pub fn text(&self, settings: &[Setting]) -> String {
        let declarations = settings.iter().flat_map(Setting::declarations).collect();
        let mut writer = Writer { settings, declarations };
        writer.declarations.push(FUNCTIONS.into());
        if settings[0].differentiated {
            return self.text_of_gradient(writer);
        }
        let mut run = vec!["var k = 1; var h = 0.5; var i = 0; var tally = 0.0".to_string()];
        writer.declarations.extend(settings[0].placed.then(|| "var wall = 1".into()));
        if settings[0].per_rank {
            writer.declarations.push("buffer b, sent: f64[3]".into());
            run.push("b = [rank, 0.5, -2]".into());
        }
        let is_tiny = Dice::new(self.seed.wrapping_add(5)).percent(15);
        run.extend(settings.iter().map(|setting| writer.start(setting, is_tiny)));
        let loops = if settings[0].large { &vec![self.loops[0].lightened()] } else { &self.loops };
        for one_loop in loops {
            run.push(writer.one_loop(one_loop));
            for setting in settings {
                run.extend(setting.fields.iter().flat_map(|field| prints(setting, field)));
            }
        }
        run.push("print \"tally {tally} {h}\"".into());
        run.extend(settings[0].per_rank.then(|| "print each \"b {b}\"".into()));
        let dice = Dice::new(self.seed.wrapping_add(20));
        if !settings[0].exact && dice.percent(14) {
            let (declarations, statements) = dice.pick(&[channel, advection])(&dice);
            writer.declarations.push(declarations);
            run.extend(statements);
        }
        let dice = Dice::new(self.seed.wrapping_add(21));
        if !settings[0].exact && dice.percent(16) {
            let (declarations, statements) = iteration(&dice);
            writer.declarations.push(declarations);
            run.extend(statements);
        }
        let dice = Dice::new(self.seed.wrapping_add(22));
        if !settings[0].exact && dice.percent(10) {
            let (declarations, statements) = front(&dice);
            writer.declarations.push(declarations);
            run.extend(statements);
        }
        let dice = Dice::new(self.seed.wrapping_add(4));
        if settings[0].placed && dice.percent(15) {
            let (declarations, statements) = levels(&dice, &settings[0]);
            writer.declarations.push(declarations);
            run.extend(statements);
        }
        let dice = Dice::new(self.seed.wrapping_add(6));
        if !settings[0].large && !settings[0].per_rank && dice.percent(20) {
            let (declarations, statements) = relay(&dice);
            writer.declarations.push(declarations);
            run.extend(statements);
        }
        // An exact program's reference is not simplified, and keeps the NaN of `0 * inf`.
        if !settings[0].exact {
            let (declarations, statements) =
                special_values(&Dice::new(self.seed.wrapping_add(2)), &self.special);
            writer.declarations.extend(declarations);
            run.extend(statements);
        }
        format!("{}\n{}\n", writer.declarations.join("\n"), block("run", run))
    }

    fn text_of_gradient(&self, mut writer: Writer) -> String {
        let (settings, dice) = (writer.settings, &Dice::new(self.seed.wrapping_add(7)));
        writer
            .declarations
            .push("var k = 1; var h = 0.5; var i = 0; var tally = 0.0; var wall = 1".into());
        let mut run = settings.iter().map(|setting| writer.start(setting, false)).collect_vec();
        let mut body = self.loops.iter().map(|it| writer.one_loop(it)).collect_vec();
        if settings[0].placed && dice.percent(15) {
            let (declarations, statements) = levels(dice, &settings[0]);
            writer.declarations.push(declarations);
            body.extend(statements);
        }
        if dice.percent(12) {
            let (declarations, statements) = columns(dice);
            writer.declarations.push(declarations);
            body.extend(statements);
        }
        let medium = &Dice::new(self.seed.wrapping_add(8));
        if medium.percent(25) {
            let (declarations, statements) = waves(medium, settings[0].wide);
            writer.declarations.push(declarations);
            body.extend(statements);
        }
        let (declarations, statements) = differentiate(dice, settings, body);
        run.extend(statements);
        for setting in settings {
            run.extend(setting.fields.iter().flat_map(|field| prints(setting, field)));
        }
        run.push("print \"tally {tally} {h} {k}\"".into());
        format!(
            "{}\n{}\n{}\n",
            writer.declarations.join("\n"),
            declarations.join("\n"),
            block("run", run)
        )
    }
}

impl Loop {
    /// For a large grid: enough iterations for a deep pass, but little work for the interpreter in each.
    fn lightened(&self) -> Self {
        let shallow = |lines: &[Line], count| {
            lines
                .iter()
                .take(count)
                .map(|&line| Line { depth: line.depth.min(1), ..line })
                .collect()
        };
        let statements = self.statements.iter().take(2).map(|Statement { seed, lets, lines }| {
            Statement { seed: *seed, lets: shallow(lets, 1), lines: shallow(lines, 1) }
        });
        Self {
            seed: self.seed,
            iterations: self.iterations.clamp(4, 9),
            statements: statements.collect(),
        }
    }
}

struct Writer<'a> {
    settings: &'a [Setting],
    declarations: Vec<String>,
}

impl Writer<'_> {
    fn start(&mut self, setting: &Setting, is_tiny: bool) -> String {
        let line = |(number, field): (usize, &Field)| {
            let term =
                |&axis: &usize| format!("{} * {}", [3, 7, 11, 5][axis], setting.axes[axis].name);
            let sum = field.axes.iter().map(term).join(" + ");
            let scale = match (field.is_real(), setting.exact) {
                (true, false) if is_tiny && field.element == "f32" => " * 3e-39 - 2e-38",
                (true, false) => " * 0.13 - 1",
                _ => "",
            };
            let value = |component| format!("({sum} + {}) % 17{scale}", number + 5 * component);
            match field.components {
                Some(count) => format!("{} = [{}]", field.name, (0..count).map(value).join(", ")),
                None => format!("{} = {}", field.name, value(0)),
            }
        };
        let lines = setting.fields.iter().enumerate().map(line).collect();
        self.declarations.push(block(&format!("stencil start_{}", setting.grid), lines));
        format!("start_{}()", setting.grid)
    }

    /// The variable `i` counts the iterations.
    fn one_loop(&mut self, Loop { seed, iterations, statements }: &Loop) -> String {
        let (dice, setting) = (&Dice::new(*seed), &self.settings[0]);
        let mut body = statements.iter().flat_map(|one| self.statement(one)).collect_vec();
        // Only calls in a row stream in place.
        if setting.lattice && Dice::new(seed.wrapping_add(2)).percent(50) {
            return block(
                &format!("repeat {}", iterations + 1),
                body.into_iter().take(1).collect(),
            );
        }
        let (extra, mut around) =
            (&Dice::new(seed.wrapping_add(1)), [String::new(), String::new()]);
        if setting.regular && extra.percent(25) {
            let (placing, lines) = survey(extra, setting);
            lines.into_iter().for_each(|line| body.insert(extra.below(body.len() + 1), line));
            around = [placing + "\n", "\nprint \"heard {heard}\"".into()];
            if setting.differentiated {
                around[1] += "\ntally += sum(squash(heard))";
            }
            let declarations = setting.widened(DECLARATIONS);
            if !self.declarations.contains(&declarations) {
                self.declarations.push(declarations);
            }
        }
        let added = [
            if extra.percent(if setting.ranks() == 1 || setting.differentiated { 45 } else { 10 }) {
                steering(extra, setting)
            } else {
                Vec::new()
            },
            extra.percent(50).then(|| copy(extra, setting)).flatten().into_iter().collect(),
        ];
        added.concat().into_iter().for_each(|line| body.insert(extra.below(body.len() + 1), line));
        let restless = if setting.regular { 12 } else { 50 };
        if dice.percent(restless) {
            body.push(dice.pick(&["k += 1", "k += 3", "h = 0.75 - h", "k = (k + 1) % 2"]).into());
        }
        if dice.percent(restless / 2) {
            body.push(block("if i % 5 == 3", vec![reduction(dice, setting), "k += 1".into()]));
        }
        if setting.placed && dice.percent(50) {
            body.push("wall = (wall + 1) % 3".into());
        }
        if dice.percent(8) {
            let at = dice.below(body.len() + 1);
            body.insert(at, format!("if i == {} {{ break }}", dice.below(9)));
        }
        let head = match dice.below(4) {
            0 => format!("while i < {iterations}"),
            1 => format!("repeat {iterations}"),
            2 if setting.placed => {
                format!("for iteration in {iterations}..-1 by -{}", dice.word("1 2"))
            }
            _ => format!("for iteration in 0..{iterations}"),
        };
        body.push(if head.starts_with("for") { "i = iteration + 1" } else { "i += 1" }.into());
        let inner = format!("i = 0\n{}{}{}", around[0], block(&head, body), around[1]);
        match dice.percent(10) {
            true => block("repeat 2", vec![inner, reduction(dice, setting)]),
            false => inner,
        }
    }

    fn statement(&mut self, statement: &Statement) -> Vec<String> {
        let dice = &Dice::new(statement.seed);
        let setting = &self.settings[dice.below(self.settings.len())];
        let name = format!("s{}", self.declarations.len());
        let mut run = Vec::new();
        let scatters = setting.placed && dice.percent(20);
        if let Some((line, _)) =
            scatters.then(|| Scope::new(dice, setting).scatter(statement.lines[0].depth)).flatten()
        {
            run.push(line);
        } else if dice.percent(15) {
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
        if dice.percent(if setting.regular { 12 } else { 25 }) {
            run.push(reduction(dice, setting));
        }
        if setting.per_rank && dice.percent(30) {
            run.extend(collective(dice));
        }
        if !setting.regular && dice.percent(12) {
            run.push(feedback(dice, setting));
        }
        run
    }
}
