//! Per-cell expressions.
//!
//! Invariant: each is valid in its scope, and no constant, so it cannot fail while being folded.
//! Reals mostly stay moderate, since a field full of NaNs would hide every fault.

use itertools::Itertools;

use crate::dice::Dice;
use crate::setting::{Field, Setting};

pub const FUNCTIONS: &str = "\
const table = [0.5, -1.25, 2.0, 3.0, -0.75]
fn squash(a) = a / (1 + abs(a))
fn minus(a, b) = a - b
fn outflow(flux, axis) = flux - flux[axis-1]
fn side(a, b, c) = b + dear((a - 2*b + c)**2 + abs(a - c)) * (c - b) / 6
fn dear(a) = sum(squash(a + j / 8) for j in -16..16) / 32
fn blend(a, b) { let gap = b - a; a + 0.5 * gap }";

#[derive(Clone)]
pub struct Let {
    pub name: String,
    /// How far it may be shifted.
    pub reach: i64,
}

/// What an expression may use. The scalars `k`, an integer, and `h`, a real, are always there.
#[derive(Clone)]
pub struct Scope<'a> {
    pub dice: &'a Dice,
    pub setting: &'a Setting,
    /// Those along which it may vary.
    pub axes: Vec<usize>,
    pub readable: Vec<&'a Field>,
    /// Those that earlier lines assign.
    pub assigned: Vec<&'a str>,
    /// In a sweep, those that it assigns.
    pub swept: Vec<&'a str>,
    pub lets: Vec<Let>,
    /// How far the expressions around it shift it, at most.
    pub shifted: i64,
    pub may_shift: bool,
    /// Whether `q` runs through many components.
    pub has_component: bool,
    /// How many more reads at a place or reductions may stand in one another.
    pub nesting: u32,
    /// Whether it stands in one of those.
    pub is_nested: bool,
}

impl<'a> Scope<'a> {
    pub fn new(dice: &'a Dice, setting: &'a Setting) -> Self {
        Self {
            dice,
            setting,
            axes: setting.all_axes(),
            readable: setting.fields.iter().collect(),
            assigned: Vec::new(),
            swept: Vec::new(),
            lets: Vec::new(),
            shifted: 0,
            may_shift: true,
            has_component: false,
            nesting: if setting.placed { 2 } else { 0 },
            is_nested: false,
        }
    }

    /// The scope of what is assigned to the target.
    pub fn narrowed_to(&self, target: &Field) -> Self {
        let mut scope = self.clone();
        if target.axes != self.axes {
            scope.axes = target.axes.clone();
            scope.readable.retain(|field| field.axes.iter().all(|axis| target.axes.contains(axis)));
            scope.lets.clear();
        }
        scope
    }

    /// A value for one component of the target.
    pub fn value(&self, target: &Field, depth: u32) -> String {
        match (target.is_real(), self.setting.exact) {
            (true, true) => format!("floor({}) % 16 - 8", self.real(depth)),
            (true, false) if self.may_be_heavy() && self.dice.percent(6) => self.heavy(),
            (true, false) if self.dice.percent(30) => format!("squash({})", self.real(depth)),
            (true, false) => self.real(depth),
            (false, true) => format!("{} % 16", self.integer(depth)),
            (false, false) => self.integer(depth),
        }
    }

    fn may_be_heavy(&self) -> bool {
        let has_reads = self.readable.iter().any(|it| it.is_real() && it.reach > self.shifted + 3);
        has_reads
            && self.may_shift
            && self.swept.is_empty()
            && !self.setting.large
            && !self.is_nested
            && !self.has_component
    }

    /// A divergence of costly fluxes, which a kernel computes once each, in stages.
    fn heavy(&self) -> String {
        let outflow = |_| {
            let axis = self.setting.axes[self.dice.pick(&self.axes)].name;
            let scope = Self { shifted: self.shifted + 3, nesting: 0, ..self.clone() };
            // The state on a face, from one side.
            let side = |(a, cells): (&String, [i64; 3])| {
                format!("side({})", cells.map(|by| format!("({a})[{axis}{by:+}]")).join(", "))
            };
            let [a, b] = [(); 2].map(|()| scope.real_leaf());
            let flux = match self.dice.below(4) {
                0 => format!("dear({a})"),
                // A value that follows from one state, and goes into another.
                2 => {
                    let [left, right] = [[-1, 0, 1], [2, 1, 0]].map(|cells| side((&a, cells)));
                    let (speed, other) = (format!("dear({left})"), side((&b, [-1, 0, 1])));
                    format!(
                        "max({left} * {right}, {speed} * {other} * {right}) + {speed}[{axis}+1]"
                    )
                }
                1 => format!("max({}, {})", side((&a, [-1, 0, 1])), side((&b, [2, 1, 0]))),
                _ => format!("max({}, {})", side((&a, [-1, 0, 1])), side((&a, [2, 1, 0]))),
            };
            format!("outflow({flux}, {axis})")
        };
        format!("squash({})", (0..self.dice.within(1..=2)).map(outflow).join(" + "))
    }

    pub fn real(&self, depth: u32) -> String {
        let dice = self.dice;
        if depth == 0 {
            return self.real_leaf();
        }
        let part = || self.real(dice.within(i64::from(depth / 2)..=depth.into()).max(1) as u32 - 1);
        let exact = self.setting.exact;
        let factor =
            || dice.word(if exact { "0.5 2 -1 3 0 1 h" } else { "0.1 0.25 -0.3 0.5 -1 0 h" });
        match dice.below(if exact { 16 } else { 21 }) {
            0 | 1 => format!("({} {} {})", part(), dice.word("+ -"), part()),
            2 => self.grouped_sum(depth),
            3..=5 => {
                let term = |_| format!("{} * {}", factor(), part());
                format!("({})", (0..dice.within(2..=4)).map(term).join(dice.pick(&[" + ", " - "])))
            }
            6 => {
                let terms = (0..dice.within(3..=7)).map(|_| self.real_leaf()).join(" + ");
                format!("(0.125 * ({terms}))")
            }
            7 | 8 => self.shifted_whole(|scope| scope.real(depth - 1)),
            9 => format!("(if {} then {} else {})", self.truth(depth - 1), part(), part()),
            10 => format!("{}({}, {})", dice.word("min max"), part(), part()),
            11 => format!("({} {})", part(), dice.pick(&["/ 4", "+ 1.5", "- h", "% 4", "// 2"])),
            12 => format!("{}({})", dice.word("abs - - sign floor ceil round f64"), part()),
            13 => format!("({} * {})", self.real_leaf(), self.real_leaf()),
            14 => format!("fma({}, {}, {})", part(), factor(), part()),
            15 => format!("({})", self.difference(depth)),
            19 => format!("(squash({}) * {})", part(), part()),
            16 => format!("({} {} (1.5 + abs({})))", part(), dice.word("/ / / % //"), part()),
            17 => format!(
                "{}({} / {})",
                self.setting.widened(dice.word("f32 f32 f64 f64 f16 bf16 + + + floor floor")),
                part(),
                dice.word("3 0.7 (1+h)")
            ),
            18 => format!("(squash({}) ** {})", part(), dice.word("2 3 4")),
            _ => self.function_of(part()),
        }
    }

    /// A sum in which brackets, functions or a list keep some terms apart.
    fn grouped_sum(&self, depth: u32) -> String {
        let (a, b, c) = (self.real_leaf(), self.real(depth - 1), self.real_leaf());
        match self.dice.below(7) {
            0 => format!("(({a} - {c}) + ({b} - {c}))"),
            1 => format!("({a} - ({b} + {c}) + {b} + {c})"),
            2 => format!("(minus({a}, {c}) - minus({c}, {b}))"),
            3 => format!("(blend({a} + {c}, {b}) - {c})"),
            4 => format!("(sum([{a} - {c}, {b}, -{c}]) + {a})"),
            5 => format!("sum(0.5 * term - {c} for term in [{a}, {b}])"),
            _ => format!("({a} + {} - {})", self.difference(depth), self.difference(depth)),
        }
    }

    fn difference(&self, depth: u32) -> String {
        let dice = self.dice;
        let axis = self.setting.sweep.filter(|_| !self.swept.is_empty());
        let axis = axis.filter(|axis| self.axes.contains(axis));
        if !self.may_shift || axis.is_none() != self.swept.is_empty() {
            return self.real(depth - 1);
        }
        let axis = self.setting.axes[axis.unwrap_or_else(|| dice.pick(&self.axes))].name;
        let reach = if self.setting.exact { 1 } else { dice.pick(&[1, 1, 2]) };
        let inner = Self { shifted: self.shifted + reach, ..self.clone() }.real(depth / 2);
        let half = if self.setting.placed { dice.pick(&["", " + 1/2", " - 1/2"]) } else { "" };
        if !half.is_empty() {
            return format!("0.125 * diff({inner}, {axis}{half}, 1, {})", 2 * reach);
        }
        format!("0.125 * diff({inner}, {axis}, {}, {})", dice.word("1 2"), 2 * reach)
    }

    fn function_of(&self, argument: String) -> String {
        let dice = self.dice;
        match dice.below(8) {
            0 | 1 => format!("{}({argument})", dice.word("sin cos tanh atan erf")),
            2 => format!("{}(squash({argument}))", dice.word("exp asin acos sinh cosh tan")),
            3 | 4 => format!("{}(0.5 + abs({argument}))", dice.word("sqrt sqrt log log10")),
            5 => format!("atan2({argument}, {})", self.real_leaf()),
            6 => format!("((1 + abs({argument})) ** {})", dice.word("0.3 -1 -2 h")),
            // NaNs and infinities, which a comparison then takes out again.
            _ => format!("max(min({}({argument}), 2), -2)", dice.word("sqrt log 1/ asin")),
        }
    }

    pub fn integer(&self, depth: u32) -> String {
        let dice = self.dice;
        if depth == 0 {
            return self.integer_leaf();
        }
        let part = || self.integer(dice.below(depth as usize) as u32);
        match dice.below(if self.setting.exact { 11 } else { 14 }) {
            0..=3 => format!("({} {} {})", part(), dice.word("+ -"), self.integer(depth - 1)),
            4 => format!("({} {} {})", part(), dice.word("+ * // %"), dice.word("2 3 -1 -4 7 8")),
            5 => format!("({} {} {})", part(), dice.word("// %"), part()),
            6 => self.shifted_whole(|scope| scope.integer(depth - 1)),
            7 => format!("(if {} then {} else {})", self.truth(depth - 1), part(), part()),
            8 => format!("{}({}, {} + k)", dice.word("min max"), part(), part()),
            9 => format!("{}({})", dice.word("abs sign - i32 i64 u8"), part()),
            10 => format!("i32({})", self.truth(depth - 1)),
            11 => format!("({} * {})", part(), part()),
            12 => format!(
                "({} ** {})",
                part(),
                dice.pick(&["2", "3", &format!("({} % 5 - 1)", part())])
            ),
            _ => {
                let scale = dice.word("10 300 1e10 1e20");
                format!("{}({scale} * {})", dice.word("i32 i64 u8"), self.real(depth - 1))
            }
        }
    }

    pub fn truth(&self, depth: u32) -> String {
        let (dice, less) = (self.dice, depth.saturating_sub(1));
        let relation = dice.word("< <= > >= == !=");
        match dice.below(if depth == 0 { 4 } else { 7 }) {
            0 | 1 => format!("{} {relation} {}", self.real(less), self.real_leaf()),
            2 => format!("{} % 3 {relation} {}", self.integer(less), dice.word("1 k")),
            3 => {
                let axis = &self.setting.axes[dice.pick(&self.axes)];
                format!("{} {relation} {}", axis.name, dice.within(0..=axis.extent))
            }
            4 => format!("(not {})", self.truth(less)),
            5 => format!("isfinite({})", self.real(less)),
            _ => format!("({} {} {})", self.truth(less), dice.word("and or"), self.truth(less)),
        }
    }

    fn real_leaf(&self) -> String {
        let (dice, setting) = (self.dice, self.setting);
        let usable = self.lets.iter().filter(|named| named.reach >= self.shifted);
        if let Some(named) = dice.among(usable).filter(|_| dice.percent(40)) {
            let shifts = self.shifts((named.reach - self.shifted).min(3), !self.swept.is_empty());
            return bracketed(&named.name, shifts);
        }
        if let Some(placed) = self.placed_leaf() {
            return placed;
        }
        let read = self.read(true).filter(|_| dice.percent(88));
        read.unwrap_or_else(|| match dice.below(if setting.regular { 3 } else { 6 }) {
            0 if !setting.exact && self.is_whole() && !self.is_nested => {
                format!("random({})", dice.word("7 k"))
            }
            3 => format!("table[{} % 5]", self.integer_leaf()),
            4 if self.may_see_ranks() => format!("b[{} % 3]", self.integer_leaf()),
            _ => format!("({} % 11 {})", self.integer_leaf(), dice.pick(&["/ 4", "* 0.5 - 2"])),
        })
    }

    fn integer_leaf(&self) -> String {
        let dice = self.dice;
        let axis = self.setting.axes[dice.pick(&self.axes)].name;
        let cast = || Some(format!("i32(4 * {})", self.read(true)?));
        let read = self.read(false).or_else(cast).filter(|_| dice.percent(80));
        read.unwrap_or_else(|| match dice.below(4) {
            0 if self.may_see_ranks() => format!("local({axis})"),
            1 if self.may_see_ranks() => format!("({axis} + rank)"),
            2 => format!("(len({axis}) - {axis})"),
            _ => axis.into(),
        })
    }

    fn may_see_ranks(&self) -> bool {
        self.setting.per_rank && self.is_whole() && !self.is_nested
    }

    fn is_whole(&self) -> bool {
        self.axes.len() == self.setting.axes.len()
    }

    fn read(&self, real: bool) -> Option<String> {
        let fits = |field: &&&Field| field.is_real() == real && field.reach >= self.shifted;
        let field = self.dice.among(self.readable.iter().filter(fits))?;
        let component =
            field.components.map(|count| match self.has_component && self.dice.percent(85) {
                true => format!("{} % {count}", self.dice.pick(&["q", "q", "q", "(q + 1)"])),
                false => self.dice.below(count).to_string(),
            });
        let shifts = self.shifts(field.reach - self.shifted, self.swept.contains(&&*field.name));
        let read = bracketed(&field.name, component.into_iter().chain(shifts).collect());
        Some(self.aged(field, read))
    }

    /// A read of the field, in `old` if an earlier line may have assigned what it reads.
    pub fn aged(&self, field: &Field, read: String) -> String {
        let is_assigned = self.assigned.contains(&&*field.name)
            || field.has_live_rule && !self.assigned.is_empty();
        if is_assigned { format!("old({read})") } else { read }
    }

    fn shifted_whole(&self, inner: impl Fn(&Self) -> String) -> String {
        let reach = self.dice.pick(&[1, 1, 2]);
        let text = inner(&Self { shifted: self.shifted + reach, ..self.clone() });
        bracketed(&format!("({text})"), self.shifts(reach, !self.swept.is_empty()))
    }

    fn shifts(&self, reach: i64, along_sweep_only: bool) -> Vec<String> {
        let (dice, setting) = (self.dice, self.setting);
        let favoured = dice.pick(&self.axes);
        let shift = |&index: &usize| {
            let axis = &setting.axes[index];
            let distance = match dice.below(if setting.regular { 150 } else { 30 }) {
                0 => dice.within(1..=2 * axis.extent.min(6) + 1),
                _ => dice.pick(&[1, 1, 1, 1, 1, 2, 2, 3]),
            };
            let allowed = self.may_shift && (!along_sweep_only || setting.sweep == Some(index));
            (allowed && reach > 0 && dice.percent(if index == favoured { 75 } else { 15 }))
                .then(|| format!("{}{}{}", axis.name, dice.word("+ -"), distance.min(reach)))
        };
        self.axes.iter().filter_map(shift).collect()
    }
}

pub fn bracketed(base: &str, items: Vec<String>) -> String {
    if items.is_empty() { base.into() } else { format!("{base}[{}]", items.join(", ")) }
}
