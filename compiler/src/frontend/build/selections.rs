//! Keeps selections inside the grid, and computes their ranges.

use stencilc_plan::{Binary, Diagnostic, Range, Result, Selection, SourceSpan, Space};

use super::{Builder, Nested};
use crate::frontend::At;
use crate::frontend::evaluate::Bounds;
use crate::frontend::terms::{Cells, Op, Value};

impl<'a> Builder<'a> {
    /// Checks what `Cells` select and read, and gives their value, ready to lower, and selection.
    pub fn settle_cells(&mut self, cells: Value) -> Result<(Value, Space, Selection)> {
        let (bounds, operands, span) =
            (self.bounds_of(cells)?, self.operands(cells), self.span_of_cells(cells));
        let space = bounds.space;
        self.at_span(span, |this| {
            let selection = this.settle_bounds(&bounds)?;
            let survey = this.survey(&operands[..1], space.grid)?;
            this.check_reads(&survey, &bounds)?;
            this.prepare_rules(&operands[..1], &bounds)?;
            Ok((this.settle(operands[0])?, space, selection))
        })
        .at(span)
    }

    pub fn bounds_of(&self, cells: Value) -> Result<Bounds> {
        let Op::Cells(Cells { space, fixed, own, .. }) = self[cells].op else {
            return Err(Diagnostic::bug("the frontend", "an output has no cells"));
        };
        let ranges =
            self[cells].operands[1..].chunks(2).map(|range| [range[0], range[1]]).collect();
        Ok(Bounds { space, fixed, own, ranges })
    }

    pub fn span_of_cells(&self, cells: Value) -> SourceSpan {
        if let Op::Cells(cells) = self[cells].op { cells.span } else { self.statement }
    }

    /// Makes sure that the selected cells are inside the grid, and computes their ranges.
    pub fn settle_bounds(&mut self, bounds: &Bounds) -> Result<Selection> {
        let (grid, zero) = (bounds.space.grid, self.constant(0)?);
        let mut ranges = Vec::new();
        for axis in self.whole_space(grid).axes() {
            let (extent, fixed) = (self.extent(grid, axis)?, bounds.is_fixed(axis));
            let ([first, last], limit) = (bounds.ranges[axis], self.constant(extent)?);
            let low = self.binary(Binary::GreaterEqual, first, zero)?;
            let high =
                self.binary(if fixed { Binary::Less } else { Binary::LessEqual }, last, limit)?;
            let inside = self.connect(Binary::And, low, high)?;
            let inside = self.empty_or(bounds, inside)?;
            let name = self.name_at(grid, axis);
            let help = "coordinates start at 0, and a range `a..b` leaves out `b`";
            self.require(inside, help, |this| {
                let shown = this.show_range(bounds, axis)?;
                let grid = this.grid_name(grid);
                let after =
                    format!(" is outside the grid `{grid}`, where `{name}` is in 0..{extent}");
                this.sentence("the selection ", shown, &after)
            })?;
            // An empty selection may lie anywhere, but nobody else should have to expect that.
            let mut span = self.span(bounds, axis)?;
            if !fixed || self.as_constant(first).is_some() {
                let width = i64::from(fixed);
                span =
                    [self.clamp(span[0], 0, extent - width)?, self.clamp(span[1], width, extent)?];
            }
            ranges.push(Range { lo: self.atom(span[0])?, hi: self.atom(span[1])?, fixed });
        }
        Ok(Selection { ranges, own: bounds.own })
    }
}
