//! What a place asks of a value, and the words for a value that is something else.

use stencilc_plan::{Diagnostic, Result, Scalar, SourceSpan, Type};

use super::Checker;
use super::value::{AxisName, INTEGER, Kind, Op, Stage, Store, Value, flag};
pub use crate::wording::{counted, quoted};

impl Checker<'_> {
    pub fn describe(&self, value: Value) -> String {
        let per_cell = if self.stage(value) == Stage::Cell { "per-cell " } else { "" };
        match (&self[value].op, self.kind(value)) {
            (&Op::Coordinate(axis), _) => format!("the axis `{}`", self.axis_name(axis)),
            (&Op::Read(field, _), Kind::Typed(ty)) => {
                format!("the {ty} field `{}`", self.field_name(field))
            }
            (&Op::Array(Store::Buffer(buffer), _), _) => {
                format!("the buffer `{}`", self.program.buffers[buffer.0].name)
            }
            (Op::Constant(scalar), Kind::Plain(Type::I64)) => format!("the integer {scalar:?}"),
            (Op::Constant(scalar), Kind::Plain(_)) => format!("the real {scalar:?}"),
            (_, Kind::Plain(Type::I64)) if per_cell.is_empty() => "an integer".into(),
            (_, Kind::Plain(Type::I64)) => "a per-cell integer".into(),
            (_, Kind::Plain(_)) => format!("a {per_cell}real"),
            (_, Kind::Typed(ty)) => format!("a {per_cell}value of type {ty}"),
            (_, Kind::Truth) => format!("a {per_cell}truth value"),
            (_, Kind::Text) => "a string".into(),
            (_, Kind::List) => format!("a list of length {}", self.length(value).unwrap_or(0)),
            (_, Kind::Type) => "a type".into(),
            (_, Kind::Region) => "a region".into(),
            (_, Kind::Selection) => "a selection".into(),
            (_, Kind::Collective) => "a collective's result".into(),
        }
    }

    pub fn mismatch(&self, expected: &str, value: Value) -> Box<Diagnostic> {
        let error =
            Diagnostic::error(format!("expected {expected}, found {}", self.describe(value)));
        let wants_number = expected.contains("number") || expected.contains("integer");
        let help = match self.kind(value) {
            Kind::Truth if wants_number => "a truth value is no number: write `i32(c)`",
            Kind::List if wants_number => {
                "pick an item with `[i]`, or go over the items with `[... for a in list]`"
            }
            Kind::Selection => {
                "a selection stands on an assignment's target, or outermost in a reduction's \
                 argument or an output, as in `sum((a * b)[x = 0])`"
            }
            Kind::Region => "a region selects cells, as in `u[inner]`",
            Kind::Collective => "assign it to a buffer, as in `recv = gather(send)`",
            kind if kind.is_number() && expected.contains("truth") => "compare it, as in `a != 0`",
            kind if kind.is_real() && expected.contains("integer") => {
                "`1e3` and `a / b` are reals: write `1000`, divide with `//`, which rounds down, or cast with `i64(...)`"
            }
            _ => return error,
        };
        error.help(help)
    }

    /// Notes that the error under way might go if a loop were unrolled.
    pub fn blame_loops(&mut self, value: Value) {
        self.run.wanted_turn = self.facts(value).turn;
    }

    /// The operand deep inside `value` that is the source of a property.
    pub fn culprit(&self, mut value: Value, guilty: impl Fn(Value) -> bool) -> Value {
        while let Some(&operand) = self[value].operands.iter().find(|&&operand| guilty(operand)) {
            value = operand;
        }
        value
    }

    pub fn not_constant(&mut self, what: &str, value: Value) -> Box<Diagnostic> {
        self.blame_loops(value);
        let culprit = self.culprit(value, |operand| self.stage(operand) > Stage::Constant);
        let cause = match self[culprit].op {
            Op::Checked(check, span) => {
                let operand = self.as_constant(self.operand(culprit, 0));
                return check.failure(operand.map_or(0, Scalar::as_i64)).at(span);
            }
            Op::Extent(_) | Op::Spacing(_) => return self.needs_grid(culprit),
            _ if self.stage(value) == Stage::Cell => "differs from cell to cell",
            _ => "is known only at run time",
        };
        Diagnostic::error(format!("{what} must be a constant, but this {cause}"))
            .help("constants are made of literals, params, consts and unrolled loops' variables")
    }

    pub fn needs_grid(&self, value: Value) -> Box<Diagnostic> {
        let culprit = self.culprit(value, |operand| self.has(operand, flag::NEEDS_GRID));
        let (function, axis) = match self[culprit].op {
            Op::Extent(axis) => ("len", self.axis_name(axis)),
            Op::Spacing(axis) => ("spacing", self.axis_name(axis)),
            _ => return self.mismatch("a scalar", value),
        };
        Diagnostic::error(format!("`{function}({axis})` differs between the grids with that axis"))
            .help("use it in a cell's expression, a boundary rule or a selection")
    }

    pub fn demand_number(&self, value: Value) -> Result<Value> {
        if self.kind(value).is_number() { Ok(value) } else { Err(self.mismatch("a number", value)) }
    }

    pub fn demand_truth(&self, value: Value) -> Result<Value> {
        match self.kind(value) {
            Kind::Truth => Ok(value),
            _ => Err(self.mismatch("a truth value", value)),
        }
    }

    /// The value as a plain integer.
    pub fn demand_integer(&mut self, what: &str, value: Value) -> Result<Value> {
        if !self.kind(value).is_integer() {
            return Err(self.mismatch(&format!("an integer as {what}"), value));
        }
        self.cast(value, INTEGER)
    }

    pub fn demand_constant_integer(&mut self, what: &str, value: Value) -> Result<i64> {
        let value = self.demand_integer(what, value)?;
        self.as_constant(value).map(Scalar::as_i64).ok_or_else(|| self.not_constant(what, value))
    }

    pub fn demand_constant_number(&mut self, what: &str, value: Value) -> Result<Scalar> {
        self.demand_number(value)?;
        self.as_constant(value).ok_or_else(|| self.not_constant(what, value))
    }

    pub fn demand_scalar(&self, what: &str, value: Value) -> Result<Value> {
        if self.stage(value) < Stage::Cell {
            return Ok(value);
        }
        let found = self.describe(value);
        let help = match self.kind(value) {
            Kind::Truth => "reduce it with `any(...)` or `all(...)`",
            _ => "reduce it, as in `max(u)`, or fix every axis, as in `u[x = 0, y = 0]`",
        };
        Err(Diagnostic::error(format!("{what} must be a scalar, but this is {found}")).help(help))
    }

    /// A scalar that is the same on all ranks.
    pub fn demand_uniform(&self, what: &str, value: Value) -> Result<Value> {
        self.demand_scalar(what, value)?;
        if !self.has(value, flag::PER_RANK) {
            return Ok(value);
        }
        let cause = self.per_rank_cause(value);
        Err(Diagnostic::error(format!(
            "{what} must be the same on all ranks, but this depends on {cause}"
        ))
        .help("make it so with `allreduce(a, max)` or `broadcast(a)`"))
    }

    pub fn per_rank_cause(&self, value: Value) -> String {
        match self[self.culprit(value, |operand| self.has(operand, flag::PER_RANK))].op {
            Op::Rank => "`rank`".into(),
            Op::Array(store, _) | Op::Element(store) | Op::Fold(_, store, _) => match store {
                Store::Buffer(id) => format!("the buffer `{}`", self.program.buffers[id.0].name),
                _ => "`storage`".into(),
            },
            Op::Slot(held) if held.changes => "a variable that is given a per-rank value".into(),
            Op::Slot(_) => "a `let` or an argument that is per rank".into(),
            _ => "`own`".into(),
        }
    }

    pub fn as_axis(&self, value: Value) -> Option<AxisName> {
        match self[value].op {
            Op::Coordinate(axis) | Op::Wall(axis, _) => Some(axis),
            _ => None,
        }
    }

    pub fn demand_axis(&mut self, value: Value) -> Result<AxisName> {
        self.as_axis(value).ok_or_else(|| {
            self.blame_loops(value);
            self.mismatch("an axis", value)
        })
    }
}

/// Gives the error of a result a place, unless it has one.
pub trait At {
    fn at(self, span: SourceSpan) -> Self;
}

impl<T> At for Result<T> {
    fn at(self, span: SourceSpan) -> Self {
        self.map_err(|error| error.at(span))
    }
}

/// The candidate that `name` is most likely a slip for.
pub fn nearest<'n>(name: &str, candidates: impl IntoIterator<Item = &'n str>) -> Option<&'n str> {
    let (length, lower) = (name.chars().count(), name.to_lowercase());
    let close = candidates.into_iter().filter(|other| other.chars().count().abs_diff(length) <= 2);
    let distances = close.map(|other| (strsim::osa_distance(&lower, &other.to_lowercase()), other));
    let allowed = if length > 100 { return None } else { (length + 1) / 3 };
    distances.filter(|&(distance, _)| distance <= allowed).min().map(|(_, other)| other)
}

/// The meaning of one of a few words.
pub fn one_of<T: Copy>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    choices.iter().find(|choice| choice.0 == word).map(|choice| choice.1).ok_or_else(|| {
        let names = quoted(choices.iter().map(|choice| choice.0));
        Diagnostic::error(format!("`{word}` is no {what}")).help(format!("write one of {names}"))
    })
}
