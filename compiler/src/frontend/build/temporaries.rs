//! Fields of the compiler's own, which hold values for the length of one statement.

use stencilc_plan::{Action, Binary, Field, FieldId, Reducer, Result, Space, Type};

use super::{Builder, Nested};
use crate::frontend::terms::{Kind, Op, Value};

impl<'a> Builder<'a> {
    /// One that the current statement does not use yet, and the value that reads it.
    pub fn temporary(&mut self, space: Space, kind: Kind) -> Result<(FieldId, Value)> {
        let element = kind.machine().unwrap_or(Type::U8).stored();
        let declared = self.field_symbols.len();
        self.budget.spend((self.fields.len() - declared) * (1 + self.temporaries.len()) / 16)?;
        let is_free = |id: &FieldId| {
            let field = &self.fields[id.0];
            (field.space, field.element) == (space, element) && !self.temporaries.contains(id)
        };
        let field = (declared..self.fields.len()).map(FieldId).find(is_free).unwrap_or_else(|| {
            let field =
                Field::nameless(self.statement, space, element, self.axes_of(space.grid).len());
            self.fields.push(field);
            FieldId(self.fields.len() - 1)
        });
        self.temporaries.push(field);
        let stored = if kind == Kind::Truth { Kind::Typed(element) } else { kind };
        let mut value = self.make(Op::Temporary(field, space), &[], stored)?;
        if kind == Kind::Truth {
            value = self.binary(Binary::NotEqual, value, self.constant(0)?)?;
        }
        Ok((field, value))
    }

    pub fn reduce_along_axes(
        &mut self,
        value: Value,
        reducer: Reducer,
        kept: Space,
    ) -> Result<Value> {
        let cells = self.operand(value, 0);
        let (reduction, selection) = self.reduction(cells, reducer)?;
        let (target, result) = self.temporary(kept, self.kind(value))?;
        let span = self.span_of_cells(cells);
        self.at_span(span, |this| this.emit(Action::ReduceAlong { target, reduction, selection }))?;
        Ok(result)
    }
}
