//! Random histories of writes, swaps and shifted reads, against the interpreter. They look for a
//! ghost cell that is taken for fresh when it is not, or that was filled by another field's rule.

use fastrand::Rng;
use itertools::Itertools;
use stencilc_tests::{Backend, Job, check_all};

const FIELDS: [&str; 3] = ["a", "b", "c"];
const RULES: [&str; 6] =
    ["constant(7)", "constant(x - 2*y)", "edge", "symmetric", "reflect", "antisymmetric(3 + x)"];

struct Writer {
    random: Rng,
    extents: [i64; 2],
}

impl Writer {
    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.random.usize(..N)]
    }

    fn declarations(&mut self) -> String {
        let periodic = self.pick([None, None, Some("x"), Some("y")]);
        let clause = periodic.map(|axis| format!("periodic({axis})")).unwrap_or_default();
        let mut text =
            format!("grid g [x: {}, y: {}] {clause}\n", self.extents[0], self.extents[1]);
        let sides = ["x.lo", "x.hi", "y.lo", "y.hi"].into_iter();
        let sides = sides.filter(|side| periodic != Some(&side[..1])).collect_vec();
        for name in FIELDS {
            let rules = sides.iter().map(|side| format!("{side}: {}", self.pick(RULES))).join(", ");
            text += &format!("field {name}: f64[2] on g boundary({rules})\n");
        }
        text
    }

    fn read(&mut self, field: &str) -> String {
        let [x, y] = [(); 2].map(|()| self.pick([-3, -1, 0, 0, 1, 2]));
        format!("{field}[{}, x{x:+}, y{y:+}]", self.pick([0, 1]))
    }

    fn selection(&mut self) -> String {
        let [x, y] = self.extents.map(|extent| {
            let lo = self.random.i64(0..extent);
            format!("{lo}..{}", self.random.i64(lo..=extent))
        });
        match self.random.u8(..5) {
            0 => format!(", x in {x}, y in {y}"),
            1 => format!(", y in {y}"),
            2 => format!(", x = turn * 5 % {}, y = turn % {}", self.extents[0], self.extents[1]),
            _ => String::new(),
        }
    }

    /// A statement, and the stencil that it calls, if any.
    fn statement(&mut self, number: usize) -> (String, String) {
        let mut names = FIELDS;
        self.random.shuffle(&mut names);
        let [first, second, _] = names;
        let target = format!("{first}[{}{}]", self.pick([0, 1]), self.selection());
        let sources = [(); 2].map(|()| self.pick(FIELDS));
        let value = format!("{} - {} / 2", self.read(sources[0]), self.read(sources[1]));
        let statement = match self.random.u8(..7) {
            0 => format!("swap {first}, {second}"),
            1 => format!("{target} += 1"),
            2 => format!("print \"{{sum({value})}}\""),
            3 => {
                let body = format!("{target} = {value}; {second} = old({first})");
                return (
                    format!("s{number}(turn)"),
                    format!("stencil s{number}(turn) {{ {body} }}\n"),
                );
            }
            _ => format!("{target} = {value}"),
        };
        (statement, String::new())
    }
}

fn program(seed: u64) -> String {
    let mut random = Rng::with_seed(seed);
    let extents = [random.i64(6..20), random.i64(2..12)];
    let mut writer = Writer { random, extents };
    let declarations = writer.declarations();
    let (statements, stencils): (Vec<_>, String) = (0..6).map(|n| writer.statement(n)).unzip();
    let start = (1..).zip(FIELDS).map(|(n, name)| format!("{name} = [random({n}), random({n}0)]"));
    format!(
        "{declarations}{stencils}run {{\n{}\nfor turn in 0..5 {{\n{}\n}}\n}}",
        start.format("\n"),
        statements.join("\n")
    )
}

/// `SEEDS=500` tries more.
#[test]
fn random_histories_agree_with_the_interpreter() {
    let seeds = std::env::var("SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    check_all(0..seeds, |seed| {
        let (text, ranks) = (program(seed), [1, 2, 4, 6][seed as usize % 4]);
        let job = Job::text(&text).strict_fp();
        let expected = job.run(Backend::Interpreter);
        let actual = job.ranks(ranks).try_run(Backend::Cpu { threads: 1 });
        if (&actual.output, &actual.fields) == (&expected.output, &expected.fields) {
            return Ok(());
        }
        Err(format!("seed {seed} on {ranks} ranks: {}\n{text}", actual.error.unwrap_or_default()))
    });
}
