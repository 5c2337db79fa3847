//! Expressions on both zeros, infinities, NaN, subnormals and the integer limits.
//!
//! Invariant: each has inputs of its own, and meets every pair of those values. LLVM rewrites many
//! a comparison only if nothing else uses it.

use itertools::Itertools;

use crate::dice::Dice;
use crate::sketch::Line;
use crate::stencil::block;

/// How many values each input takes.
const VALUES: usize = 14;

/// The declarations, and the statements for the run block.
pub fn special_values(dice: &Dice, lines: &[Line]) -> (Vec<String>, Vec<String>) {
    let (real, integer) = (dice.word("f32 f64"), dice.word("i32 i32 i64 i64 u8"));
    let reals = match real {
        "f32" => "1e-45, -1e-40, 3.4028234e38, -2147483648, 2147483648",
        _ => "5e-324, -1e-310, 1.7976931348623157e308, -2.0**63, 2.0**63",
    };
    let integers = match integer {
        "u8" => "4, 5, 64, 127, 128, 129, 200, 253, 254",
        "i32" => "-1, -2, -7, 256, 2**24 + 1, 2**31 - 2, 2**31 - 1, 1 - 2**31, -2**31",
        _ => {
            "-1, -2, -7, 2**31, -2**31, 2**53 + 1, 9223372036854775807, -9223372036854775807, -9223372036854775808"
        }
    };
    let count = lines.len();
    let fill = |name: &str| {
        let pair = format!("[some_{name}[p % {VALUES}], some_{name}[p // {VALUES}]]");
        format!("{name} = [{pair}[q % 2] for q in 0..{}]", 2 * count)
    };
    let (mut fields, mut assignments, mut shown) = (Vec::new(), Vec::new(), Vec::new());
    for (number, &Line { seed, depth }) in lines.iter().enumerate() {
        let inputs = Inputs { dice: &Dice::new(seed), first: 2 * number, real };
        let (element, value) = match inputs.dice.percent(75) {
            true => (real, inputs.real(depth + 1)),
            false => ("i64", inputs.integer(depth + 1)),
        };
        fields.push(format!("field special{number}: {element} on pairs"));
        assignments.push(format!("special{number} = {value}"));
        shown.push(format!("{{special{number}}}"));
    }
    let mut declarations = vec![
        format!("grid pairs [p: {}]", VALUES * VALUES),
        format!("const some_reals = [0.0, -0.0, 1/0, -1/0, 0/0, 1, -1, 0.5, -2.5, {reals}]"),
        format!("const some_integers = [0, 1, 2, 3, 255, {integers}]"),
        format!("field reals: {real}[{}] on pairs", 2 * count),
        format!("field integers: {integer}[{}] on pairs", 2 * count),
        block("stencil pair_up", vec![fill("reals"), fill("integers")]),
        block("stencil special", assignments),
    ];
    declarations.extend(fields);
    let print = format!("print \"special {}\"", shown.iter().join(" "));
    (declarations, vec!["pair_up(); special()".into(), print])
}

/// Those of one expression: two components each of `reals` and `integers`.
struct Inputs<'a> {
    dice: &'a Dice,
    first: usize,
    real: &'a str,
}

impl Inputs<'_> {
    fn input(&self, field: &str) -> String {
        format!("{field}[{}]", self.first + self.dice.below(2))
    }

    /// Only LLVM finds out that the last is constant.
    fn real_constant(&self) -> String {
        self.dice.word("0 0 0 (-0.0) (-0.0) 1 (-1) 2 (1/0) (-1/0) (0/0) 1e-40 (0*p)").into()
    }

    /// In either order: a value that is no constant, and another or a constant.
    fn pair(&self, value: impl Fn() -> String, constant: String) -> [String; 2] {
        let (a, b) = (value(), if self.dice.percent(60) { constant } else { value() });
        if self.dice.percent(50) { [a, b] } else { [b, a] }
    }

    fn real(&self, depth: u32) -> String {
        let dice = self.dice;
        if depth == 0 {
            return self.input("reals");
        }
        let part = || self.real(dice.below(depth as usize) as u32);
        let [a, b] = self.pair(part, self.real_constant());
        match dice.below(12) {
            0 | 1 => format!("{}({a}, {b})", dice.word("min max")),
            2 => {
                let (extreme, again) = (dice.word("min max"), dice.pick(&[&a, &b]));
                let inner = format!("{extreme}({a}, {b})");
                format!("{}({inner}, {again})", dice.pick(&[extreme, extreme, "min", "max"]))
            }
            3..=5 => {
                let sign = || dice.pick(&["", "", "", "-", "0 - "]);
                let (then, otherwise) = if dice.percent(50) { (&a, &b) } else { (&b, &a) };
                let condition = self.compared(&a, &b);
                format!("(if {condition} then {}{then} else {}{otherwise})", sign(), sign())
            }
            6 | 7 => format!("({a} {} {b})", dice.word("+ + - - * * / / // %")),
            8 => format!(
                "{}({})",
                dice.word("- - abs abs sign floor ceil round sqrt f32 f64 f16 bf16"),
                part()
            ),
            9 => format!("fma({a}, {b}, {})", dice.pick(&[part(), self.real_constant()])),
            10 => format!("{}({})", self.real, self.integer(depth - 1)),
            _ => format!("(if {} then {a} else {b})", self.truth(depth - 1)),
        }
    }

    fn integer(&self, depth: u32) -> String {
        let dice = self.dice;
        if depth == 0 {
            return self.input("integers");
        }
        let part = || self.integer(dice.below(depth as usize) as u32);
        let [a, b] = self.pair(part, dice.word("0 1 (-1) 2 7 2147483647 (-2147483648)").into());
        match dice.below(8) {
            0..=2 => format!("({a} {} {b})", dice.word("+ - * // // % %")),
            3 => format!("{}({a}, {b})", dice.word("min max")),
            4 => format!("{}({})", dice.word("- abs sign i32 i64 u8"), part()),
            5 | 6 => format!("{}({})", dice.word("i32 i64 u8"), self.real(depth - 1)),
            _ => format!("(if {} then {a} else {b})", self.truth(depth - 1)),
        }
    }

    fn truth(&self, depth: u32) -> String {
        let [a, b] = match self.dice.below(4) {
            0 => return format!("isfinite({})", self.real(depth)),
            1 => self.pair(|| self.integer(depth), "0".into()),
            _ => self.pair(|| self.real(depth), self.real_constant()),
        };
        self.compared(&a, &b)
    }

    fn compared(&self, a: &str, b: &str) -> String {
        let not = if self.dice.percent(20) { "not " } else { "" };
        format!("{not}{a} {} {b}", self.dice.word("< < > > <= >= == !="))
    }
}
