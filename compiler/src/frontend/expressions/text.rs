//! Strings, and the things that they and the data files show.
//!
//! Invariant: a string that is made of constants is one literal.

use stencilc_grammar::syntax::StringPart;
use stencilc_plan::format::Spec;
use stencilc_plan::{Diagnostic, Result, SourceSpan};

use crate::frontend::Checker;
use crate::frontend::demands::At;
use crate::frontend::value::{Kind, Op, Stage, Value, flag};
use crate::limits;

impl<'a> Checker<'a> {
    pub fn eval_string(&mut self, parts: &'a [StringPart]) -> Result<Value> {
        let mut pieces = Vec::new();
        for part in parts {
            pieces.push(match part {
                StringPart::Text { text, .. } => self.literal(text)?,
                StringPart::Value { value, spec, span } => {
                    let inner = self.locate(value.span);
                    let item = self.eval_as(value, |this, value| this.showable(value, inner))?;
                    self.format(item, spec.as_ref().map_or("", |spec| &spec.text))
                        .at(self.locate(*span))?
                }
            });
        }
        self.concat(&pieces)
    }

    pub fn concat(&mut self, pieces: &[Value]) -> Result<Value> {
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

    /// The value as an output takes it: what is per cell in it becomes `Cells`.
    pub fn showable(&mut self, value: Value, span: SourceSpan) -> Result<Value> {
        let (inner, region) = match self[value].op.clone() {
            Op::Type(ty) => return self.literal(&ty.to_string()),
            Op::Selected => (self.operand(value, 0), Some(self.operand(value, 1))),
            Op::List if !self.is_one_view(value)? => {
                return self.rebuild(value, |this, item| this.showable(item, span));
            }
            _ if matches!(self.kind(value), Kind::Region | Kind::Collective) => {
                return Err(self.mismatch("something to show", value));
            }
            _ if self.stage(value) < Stage::Cell => return Ok(value),
            _ => (value, None),
        };
        let (_, leaves) = self.flatten(inner)?.filter(|it| !it.1.is_empty()).ok_or_else(|| {
            Diagnostic::error("the lists in a cell must be of one length, and not empty")
        })?;
        let mut kind = self.kind(leaves[0]);
        if kind.machine().is_none() {
            return Err(self.mismatch("a per-cell value", leaves[0]));
        }
        if leaves.iter().any(|&leaf| self.kind(leaf) != kind) {
            let unified = self.unify(&leaves)?;
            kind = self.kind(unified[0]);
        }
        let inner = self.map_leaves(inner, &mut |this, leaf| this.cast(leaf, kind))?;
        let space = self.space_of(inner, region)?;
        self.cells_on(space, inner, region, span)
    }

    /// Whether a list is shown cell by cell, with its items as the components.
    fn is_one_view(&mut self, list: Value) -> Result<bool> {
        if self.stage(list) < Stage::Cell || self.has(list, flag::MIXED) {
            return Ok(false);
        }
        let leaves = self.flatten(list)?.map(|it| it.1);
        Ok(leaves.is_some_and(|it| it.iter().all(|&leaf| self.kind(leaf).machine().is_some())))
    }

    pub fn format(&mut self, item: Value, spec: &str) -> Result<Value> {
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
}
