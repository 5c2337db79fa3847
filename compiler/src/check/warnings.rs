//! What is allowed, but likely a mistake.

use indexmap::IndexMap;
use stencilc_plan::{Binary, Diagnostic, Function, Result, Scalar, Site, Type, Unary};

use super::Checker;
use super::value::{Op, Store, Value};

/// For each range with constant bounds, the first of them, if it has run backwards each time.
pub type BackwardRanges = IndexMap<Site, Option<[i64; 2]>>;

impl Checker<'_> {
    /// Only the first few places get a warning, each once.
    pub fn warn(&mut self, warning: Diagnostic) {
        const MOST: usize = 20;
        let warnings = &mut self.cells.warnings;
        if warnings.len() < MOST && warnings.iter().all(|it| it.labels[0] != warning.labels[0]) {
            warnings.push(warning);
        }
    }

    /// Looks at an operation on constants, and its result.
    pub fn warn_of_lost_constant(&mut self, op: &Op, a: Scalar, b: Option<Scalar>, result: Scalar) {
        let is_ordinary = |scalar: Scalar| scalar.as_f64() != 0.0 && scalar.as_f64().is_finite();
        let is_lost = result.ty == Type::F32 && !is_ordinary(result) && !result.as_f64().is_nan();
        if !is_lost || !is_ordinary(a) || !b.is_none_or(is_ordinary) {
            return;
        }
        let constant = match op {
            Op::Cast => format!("the constant {a:?}"),
            Op::Binary(Binary::Add | Binary::Sub) if result.as_f64() == 0.0 => return,
            Op::Binary(
                Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Call(Function::Pow),
            )
            | Op::Unary(Unary::Call(Function::Exp)) => "this constant".into(),
            _ => return,
        };
        let warning = Diagnostic::error(format!("{constant} becomes {result:?} in f32"))
            .at(self.scope.site)
            .help("f32 holds sizes from 1e-45 to 3e38: choose other units, or work in f64");
        self.warn(*warning);
    }

    /// Looks at the constants among which a run scalar picks, as it is cast to f32.
    pub fn warn_of_lost_picks(&mut self, value: Value) -> Result<()> {
        let picks = |this: &Self, part: Value| matches!(this[part].op, Op::Select | Op::Choose);
        for part in self.parts(value, picks)? {
            let items = match self[part].op {
                Op::Element(Store::Table(table)) => self.operands(table),
                _ => [part].into(),
            };
            self.budget.spend(items.len() / 16)?;
            for &item in items.iter() {
                if let Some(constant) = self.as_constant(item) {
                    self.warn_of_lost_constant(&Op::Cast, constant, None, constant.cast(Type::F32));
                }
            }
        }
        Ok(())
    }

    /// Looks at a literal whose value is 0.
    pub fn warn_of_lost_literal(&mut self, text: &str) {
        let mut digits = text.chars().take_while(|character| !matches!(character, 'e' | 'E' | '#'));
        if digits.any(|digit| matches!(digit, '1'..='9')) {
            let warning = Diagnostic::error("this constant becomes 0.0 in f64").at(self.scope.site);
            self.warn(*warning.help("the least f64 above 0 is about 5e-324"));
        }
    }

    /// A range such as `i+2..n` may well be backward in some turns of an outer loop.
    pub fn note_range(&mut self, site: Site, start: i64, end: i64) {
        let first = self.backward_ranges.entry(site).or_insert(Some([start, end]));
        *first = first.filter(|_| start > end);
    }

    pub fn warn_of_backward_ranges(&mut self) {
        for (site, bounds) in std::mem::take(&mut self.backward_ranges) {
            let Some([start, end]) = bounds else { continue };
            let warning = Diagnostic::error(format!("the range {start}..{end} is empty")).at(site);
            self.warn(
                *warning.help(
                    "a range counts upward; to count down, go over `0..n` and use `n - 1 - i`",
                ),
            );
        }
    }
}
