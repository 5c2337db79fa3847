//! What is allowed, but likely a mistake.

use indexmap::IndexMap;
use stencilc_grammar::syntax::BinaryOperator;
use stencilc_plan::{Binary, Diagnostic, Function, Result, Scalar, SourceSpan, Type, Unary};

use super::{Kind, Op, REAL, Store, Term, Terms, Value};

#[derive(Default)]
pub struct Warnings {
    given: Vec<Diagnostic>,
    /// For each range with constant bounds, the first of them, if it has run backwards each time.
    backward_ranges: IndexMap<SourceSpan, Option<[i64; 2]>>,
    /// For each operation on f64 constants, its first result, if it has left the range each time.
    lost_results: IndexMap<SourceSpan, Option<Scalar>>,
}

const F32_RANGE: &str = "f32 holds sizes from 1e-45 to 3e38: choose other units, or work in f64";

fn is_ordinary(scalar: Scalar) -> bool {
    scalar.as_f64() != 0.0 && scalar.as_f64().is_finite()
}

impl<'a> Terms<'a> {
    /// Only the first few places get a warning, each once.
    pub fn warn(&self, warning: Diagnostic) {
        const MOST: usize = 20;
        let warnings = &mut self.warnings.borrow_mut().given;
        if warnings.len() < MOST && warnings.iter().all(|it| it.labels[0] != warning.labels[0]) {
            warnings.push(warning);
        }
    }

    /// Looks at an operation on constants, and its result.
    pub fn warn_of_lost_constant(&self, op: &Op, a: Scalar, b: Option<Scalar>, result: Scalar) {
        let is_lost =
            result.ty.computed() == Type::F32 && !is_ordinary(result) && !result.as_f64().is_nan();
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
        let warning = Diagnostic::error(format!("{constant} becomes {result:?} in {}", result.ty))
            .at(self.site.get())
            .help(match result.ty {
Type::F16 => "f16 holds sizes from 6e-8 to 65504: choose other units, or store it in bf16 or f32",
Type::BF16 => "bf16 holds sizes from 9e-41 to 3e38: choose other units, or work in f64",
_ => F32_RANGE,
});
        self.warn(*warning);
    }

    /// Looks at the constants among which a run scalar picks, as it is cast to f32.
    pub fn warn_of_lost_picks(&self, value: Value) -> Result<()> {
        let picks = |part: Value| matches!(self[part].op, Op::Select | Op::Choose);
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

    /// Looks at a plain product, as it is cast to f32.
    pub fn warn_of_lost_product(&self, value: Value) {
        const DEPTH: usize = 5;
        if self.kind(value) != REAL {
            return;
        }
        let Some([least, most]) = self.plausible_sizes(value, DEPTH) else { return };
        let result = match (least as f32, most as f32) {
            (_, 0.0) if most > 0.0 => "0",
            (f32::INFINITY, _) if least.is_finite() => "infinite",
            _ => return,
        };
        let warning = Diagnostic::error(format!("a constant factor makes this {result} in f32"));
        self.warn(*warning.at(self.site.get()).help(F32_RANGE));
    }

    /// The least and greatest size that a value is likely to have where it is not 0, if that can be
    /// told from so many levels of it.
    fn plausible_sizes(&self, value: Value, depth: usize) -> Option<[f64; 2]> {
        /// How far from 1 a counter, a random number or a sine is taken to get.
        const SPREAD: f64 = 1e9;
        let Term { op, operands, kind } = self[value].clone();
        Some(match op {
            Op::Constant(scalar) => [scalar.as_f64().abs(); 2],
            Op::Coordinate(axis) | Op::Local(axis) => {
                let mut longest = 1;
                for grid in self.grid_ids() {
                    if let Some(at) = self.axes_of(grid).iter().position(|&it| it == axis) {
                        longest = longest.max(self.grid_symbols[grid.0].extents[at].get()?);
                    }
                }
                [1.0, longest as f64]
            }
            Op::Random | Op::Unary(Unary::Call(Function::Sin | Function::Cos | Function::Tanh)) => {
                [1.0 / SPREAD, 1.0]
            }
            Op::Cast if self.kind(operands[0]) == Kind::Truth => [1.0; 2],
            Op::Cast if kind == REAL => self.plausible_sizes(operands[0], depth)?,
            Op::Shift(_) | Op::Unary(Unary::Neg | Unary::Abs) => {
                self.plausible_sizes(operands[0], depth.checked_sub(1)?)?
            }
            Op::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul | Binary::Div)) => {
                let operand = |at: usize| self.plausible_sizes(operands[at], depth.checked_sub(1)?);
                let (a, b) = (operand(0)?, operand(1)?);
                match op {
                    Binary::Mul => [a[0] * b[0], a[1] * b[1]],
                    Binary::Div => [a[0] / b[1], a[1] / b[0]],
                    _ if kind.is_integer() => [1.0, a[1] + b[1]],
                    _ => [a[0].min(b[0]) / SPREAD, a[1] + b[1]],
                }
            }
            Op::Slot(_) if kind.is_integer() => [1.0, SPREAD],
            _ => return None,
        })
    }

    /// Looks at an operator of the program. In `0.5**k for k in 0..2000` it may well leave the range
    /// of f64 for some items.
    pub fn note_result(&self, operator: BinaryOperator, operands: [Value; 2], result: Value) {
        use BinaryOperator::{Add, Divide, Multiply, Power, Subtract};
        let [Some(a), Some(b), Some(result)] =
            [operands[0], operands[1], result].map(|it| self.as_constant(it))
        else {
            return;
        };
        if result.ty != Type::F64 {
            return;
        }
        let is_lost = match operator {
            Add | Subtract => result.as_f64().is_infinite(),
            Multiply | Divide | Power => result.as_f64().is_infinite() || result.as_f64() == 0.0,
            _ => false,
        };
        let mut warnings = self.warnings.borrow_mut();
        let first = warnings.lost_results.entry(self.site.get()).or_insert(Some(result));
        *first = first.filter(|_| is_lost && is_ordinary(a) && is_ordinary(b));
    }

    /// Looks at a literal whose value is 0.
    pub fn warn_of_lost_literal(&self, text: &str) {
        let mut digits = text.chars().take_while(|character| !matches!(character, 'e' | 'E' | '#'));
        if digits.any(|digit| matches!(digit, '1'..='9')) {
            let warning = Diagnostic::error("this constant becomes 0.0 in f64").at(self.site.get());
            self.warn(*warning.help("the least f64 above 0 is about 5e-324"));
        }
    }

    /// A range such as `i+2..n` may well be backward in some iterations of an outer loop.
    pub fn note_range(&self, span: SourceSpan, start: i64, end: i64) {
        let mut warnings = self.warnings.borrow_mut();
        let first = warnings.backward_ranges.entry(span).or_insert(Some([start, end]));
        *first = first.filter(|_| start > end);
    }

    /// With those that only the whole program can tell.
    pub fn take_warnings(&self) -> Vec<Diagnostic> {
        let Warnings { given, backward_ranges, lost_results } = self.warnings.take();
        self.warnings.borrow_mut().given = given;
        for (span, [start, end]) in backward_ranges.into_iter().filter_map(|it| Some((it.0, it.1?)))
        {
            let warning = Diagnostic::error(format!("the range {start}..{end} is empty"));
            let help = "a range counts upward; to count down, write `for i in n-1..-1 by -1`";
            self.warn(*warning.at(span).help(help));
        }
        for (span, result) in lost_results.into_iter().filter_map(|it| Some((it.0, it.1?))) {
            let warning = Diagnostic::error(format!("this constant becomes {result:?} in f64"));
            let help = "f64 holds sizes from 5e-324 to 1e308: choose other units, or another order";
            self.warn(*warning.at(span).help(help));
        }
        self.warnings.take().given
    }
}
