//! Strings.
//!
//! Invariant: a string that is made of constants is one literal.

use stencilc_plan::format::Spec;
use stencilc_plan::{Diagnostic, Result};

use super::Algebra;
use crate::frontend::terms::{Kind, Op, Stage, Value};
use crate::limits;

impl<'a> Algebra<'a> {
    pub fn concat(&self, pieces: &[Value]) -> Result<Value> {
        let mut text = String::new();
        for &piece in pieces {
            let Op::Literal(literal) = &self[piece].op else {
                return self.make(Op::Concat, pieces, Kind::Text);
            };
            text.push_str(literal);
            limits::check_items(text.len())?;
        }
        self.literal(&text)
    }

    pub fn format(&self, item: Value, spec: &str) -> Result<Value> {
        let refuse = |why: String| {
            Diagnostic::error(why)
                .help("formats are Python's, such as `8.3f`, `.2e`, `04d` or `>6`")
        };
        let parsed = Spec::parse(spec).map_err(refuse)?;
        let mut pending = vec![item];
        while let Some(value) = pending.pop() {
            self.budget.spend(limits::FORMAT_WORK)?;
            match self[value].op {
                Op::List => pending.extend(self[value].operands.iter()),
                Op::Cells(_) => pending.push(self.operand(value, 0)),
                Op::Array(store, _) => {
                    parsed.suits(self.element_kind(store).machine()).map_err(refuse)?
                }
                _ => parsed.suits(self.kind(value).machine()).map_err(refuse)?,
            }
        }
        if self.stage(item) > Stage::Constant {
            return self.make(Op::Format(spec.into()), &[item], Kind::Text);
        }
        let mut text = String::new();
        self.write_constant(item, &parsed, &mut text)?;
        self.literal(&text)
    }

    fn write_constant(&self, value: Value, spec: &Spec, text: &mut String) -> Result<()> {
        match &self[value].op {
            &Op::Constant(scalar) => text.push_str(&spec.scalar(scalar)),
            Op::Literal(literal) => text.push_str(&spec.text(literal)),
            _ => {
                text.push('[');
                for (index, &item) in self[value].operands.iter().enumerate() {
                    text.push_str(if index == 0 { "" } else { ", " });
                    self.write_constant(item, spec, text)?;
                }
                text.push(']');
            }
        }
        limits::check_items(text.len())
    }

    /// A value between two literals.
    pub fn sentence(&self, before: &str, value: Value, after: &str) -> Result<Value> {
        let value = if self.kind(value) == Kind::Text { value } else { self.format(value, "")? };
        let pieces = [self.literal(before)?, value, self.literal(after)?];
        self.concat(&pieces)
    }
}
