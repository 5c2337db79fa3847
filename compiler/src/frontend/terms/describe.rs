//! The words for a value that is not what a place asks for.

use stencilc_plan::{Diagnostic, Scalar, Type};

use super::{Flags, Kind, Op, Stage, Store, Terms, Value};

impl<'a> Terms<'a> {
    pub fn describe(&self, value: Value) -> String {
        let per_cell = if self.stage(value) == Stage::Cell { "per-cell " } else { "" };
        match (&self[value].op, self.kind(value)) {
            (&Op::Coordinate(axis), _) => format!("the axis `{}`", self.axis_name(axis)),
            (&Op::Read(field, _), Kind::Typed(ty)) => {
                format!("the {ty} field `{}`", self.field_name(field))
            }
            (&Op::Array(Store::Buffer(buffer), _), _) => {
                format!("the buffer `{}`", self.buffer_name(buffer))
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
                "a range stands on an assignment's target, or outermost in a reduction's \
                 argument or an output, as in `sum((a * b)[x in 0..4])`"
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
    pub fn blame_loops(&self, value: Value) {
        self.wanted_loop.set(self.facts(value).level);
    }

    /// The operand deep inside `value` that is the source of a property.
    pub fn culprit(&self, mut value: Value, guilty: impl Fn(Value) -> bool) -> Value {
        while let Some(&operand) = self[value].operands.iter().find(|&&operand| guilty(operand)) {
            value = operand;
        }
        value
    }

    pub fn not_constant(&self, what: &str, value: Value) -> Box<Diagnostic> {
        let help = "constants are made of literals, params, consts and unrolled loops' variables";
        self.not_constant_with(what, value, help)
    }

    pub fn not_constant_with(&self, what: &str, value: Value, help: &str) -> Box<Diagnostic> {
        self.blame_loops(value);
        let culprit = self.culprit(value, |operand| self.stage(operand) > Stage::Constant);
        let cause = match self[culprit].op {
            Op::Checked(check, span) => {
                let operand = self.as_constant(self.operand(culprit, 0));
                return check.failure(self, operand.map_or(0, Scalar::as_i64)).at(span);
            }
            Op::Extent(_) | Op::Spacing(_) => return self.needs_grid(culprit),
            _ if self.stage(value) == Stage::Cell => "differs from cell to cell",
            _ => "is known only at run time",
        };
        Diagnostic::error(format!("{what} must be a constant, but this {cause}")).help(help)
    }

    pub fn needs_grid(&self, value: Value) -> Box<Diagnostic> {
        let culprit = self.culprit(value, |operand| self.has(operand, Flags::NEEDS_GRID));
        let (function, axis) = match self[culprit].op {
            Op::Extent(axis) => ("len", self.axis_name(axis)),
            Op::Spacing(axis) => ("spacing", self.axis_name(axis)),
            _ => return self.mismatch("a scalar", value),
        };
        Diagnostic::error(format!("`{function}({axis})` differs between the grids with that axis"))
            .help("use it in a cell's expression, a boundary rule or a selection")
    }

    pub fn per_rank_cause(&self, value: Value) -> String {
        match self[self.culprit(value, |operand| self.has(operand, Flags::PER_RANK))].op {
            Op::Rank => "`rank`".into(),
            Op::Array(store, _) | Op::Element(store) | Op::Fold(_, store, _) => match store {
                Store::Buffer(id) => format!("the buffer `{}`", self.buffer_name(id)),
                _ => "`storage`".into(),
            },
            Op::Slot(held) if held.changes => "a variable that is given a per-rank value".into(),
            Op::Slot(_) => "a `let` or an argument that is per rank".into(),
            _ => "`own`".into(),
        }
    }
}
