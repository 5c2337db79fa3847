//! The texts, items and views that a statement shows.

use itertools::Itertools;
use stencilc_plan::{Diagnostic, Item, Piece, Result, Selection, Text, View, ViewId};

use super::Builder;
use crate::frontend::terms::{Kind, Op, Term, Value};

impl<'a> Builder<'a> {
    pub fn text(&mut self, value: Value) -> Result<Text> {
        let Term { op, operands, .. } = self[value].clone();
        self.budget.spend(8)?;
        Ok(match op {
            Op::Literal(text) if text.is_empty() => Vec::new(),
            Op::Literal(text) => vec![Piece::Literal(text.to_string())],
            Op::Concat => {
                operands.iter().map(|&piece| self.text(piece)).flatten_ok().try_collect()?
            }
            Op::Format(spec) => {
                vec![Piece::Value { item: self.item(operands[0])?, spec: spec.to_string() }]
            }
            Op::Slot(held) => {
                vec![Piece::Value { item: Item::TextSlot(held.slot), spec: String::new() }]
            }
            _ => self.settle(value).and_then(|settled| self.text(settled))?,
        })
    }

    pub fn item(&mut self, value: Value) -> Result<Item> {
        let Term { op, operands, kind } = self[value].clone();
        self.budget.spend(2)?;
        Ok(match op {
            Op::List => Item::List(operands.iter().map(|&item| self.item(item)).try_collect()?),
            Op::Array(store, shape) => Item::Array {
                array: self.array_of(store),
                start: self.atom(operands[0])?,
                shape: shape.to_vec(),
            },
            Op::Cells(_) => {
                self.view(value).map(|(view, selection)| Item::Cells { view, selection })?
            }
            _ if kind == Kind::Text => Item::Text(self.text(value)?),
            _ => Item::Scalar(self.atom(value)?),
        })
    }

    pub fn view(&mut self, cells: Value) -> Result<(ViewId, Selection)> {
        let (value, space, selection) = self.settle_cells(cells)?;
        let malformed = || Diagnostic::bug("the frontend", "a view is no array of numbers");
        let (shape, leaves) = self.flatten(value)?.ok_or_else(malformed)?;
        let element =
            leaves.first().and_then(|&leaf| self.kind(leaf).machine()).ok_or_else(malformed)?;
        let mut nodes = Vec::new();
        for leaf in leaves {
            nodes.push(self.settle(leaf).and_then(|leaf| self.lower(leaf, space.grid))?);
        }
        self.limit_instances(nodes.iter().copied())?;
        self.ir.views.push(nodes);
        self.ir.program.views.push(View { space, element, shape });
        Ok((ViewId(self.ir.program.views.len() - 1), selection))
    }
}
