//! Selections: from regions to ranges on a space, kept inside the grid.

use stencilc_plan::{Binary, Diagnostic, Range, Result, Selection, SourceSpan, Space};

use crate::frontend::Checker;
use crate::frontend::demands::At;
use crate::frontend::value::{Cells, Kind, Op, Value, flag};

/// A region on a space.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Bounds {
    pub space: Space,
    /// Bit `a` is set if axis `a` is fixed by `=`, or absent.
    pub fixed: u8,
    pub own: bool,
    /// For each axis of the grid, its first cell and its end. A fixed axis has its cell twice.
    pub ranges: Vec<[Value; 2]>,
}

impl Bounds {
    fn is_fixed(&self, axis: usize) -> bool {
        self.fixed >> axis & 1 == 1
    }
}

impl Checker<'_> {
    pub fn bounds(&mut self, space: Space, region: Option<Value>) -> Result<Bounds> {
        let (grid, zero) = (space.grid, self.constant(0)?);
        let mut bounds = Bounds { space, fixed: !space.mask, own: false, ranges: Vec::new() };
        for axis in self.whole_space(grid).axes() {
            let end = if space.has(axis) { self.extent(grid, axis)? } else { 0 };
            bounds.ranges.push([zero, self.constant(end)?]);
        }
        let Some(region) = region else { return Ok(bounds) };
        let region = self.bind(region, grid)?;
        let Op::Region { axes, own } = &self[region].op else { return Ok(bounds) };
        bounds.own = *own;
        for (&(name, is_fixed), range) in axes.iter().zip(self[region].operands.chunks(2)) {
            let axis = self.position(grid, name)?;
            if !space.has(axis) {
                return Err(Diagnostic::error(format!(
                    "the field lacks the axis `{}`",
                    self.axis_name(name)
                ))
                .help("select along its own axes only"));
            }
            bounds.fixed |= u8::from(is_fixed) << axis;
            bounds.ranges[axis] = [range[0], range[1]];
        }
        Ok(bounds)
    }

    /// Some cells of a value, as a reduction, probe or output takes them.
    pub fn cells_on(
        &mut self,
        space: Space,
        value: Value,
        region: Option<Value>,
        span: SourceSpan,
    ) -> Result<Value> {
        if self.has(value, flag::OLD) {
            return Err(Diagnostic::error(
                "`old` has a meaning only in a stencil or an assignment to a field",
            ));
        }
        let Bounds { fixed, own, ranges, .. } = self.bounds(space, region)?;
        let operands = [vec![self.bind(value, space.grid)?], ranges.concat()].concat();
        self.make(Op::Cells(Cells { space, fixed, own, span }), &operands, Kind::Selection)
    }

    /// Checks what `Cells` select and read, and gives their value, ready to lower, and selection.
    pub fn settle_cells(&mut self, cells: Value) -> Result<(Value, Space, Selection)> {
        let Op::Cells(Cells { space, fixed, own, span }) = self[cells].op else {
            return Err(Diagnostic::bug("the checker", "an output has no cells"));
        };
        let operands = self.operands(cells);
        let ranges = operands[1..].chunks(2).map(|range| [range[0], range[1]]).collect();
        let bounds = Bounds { space, fixed, own, ranges };
        self.at_span(span, |this| {
            let selection = this.settle_bounds(&bounds)?;
            let survey = this.survey(&operands[..1], space.grid)?;
            this.check_reads(&survey, &bounds)?;
            Ok((this.settle(operands[0])?, space, selection))
        })
        .at(span)
    }

    /// The first cell and the end along an axis.
    pub fn span(&mut self, bounds: &Bounds, axis: usize) -> Result<[Value; 2]> {
        let [first, end] = bounds.ranges[axis];
        if !bounds.is_fixed(axis) {
            return Ok([first, end]);
        }
        // The sum wraps only for a cell that is refused as outside the grid.
        let one = self.constant(1)?;
        Ok([first, self.make(Op::Binary(Binary::Add), &[first, one], self.kind(first))?])
    }

    /// Whether no cell is selected, or else the condition holds.
    pub fn empty_or(&mut self, bounds: &Bounds, condition: Value) -> Result<Value> {
        let mut holds = condition;
        for axis in bounds.space.axes().filter(|&axis| !bounds.is_fixed(axis)) {
            let [first, end] = bounds.ranges[axis];
            let is_empty = self.binary(Binary::LessEqual, end, first)?;
            holds = self.connect(Binary::Or, holds, is_empty)?;
        }
        Ok(holds)
    }

    /// `and` or `or` of scalars that cannot fail, so that either may be the constant that decides.
    pub fn connect(&mut self, op: Binary, a: Value, b: Value) -> Result<Value> {
        match (self.as_constant(a), self.as_constant(b)) {
            (Some(_), _) => self.logical(op, a, |_| Ok(b)),
            (_, Some(_)) => self.logical(op, b, |_| Ok(a)),
            _ => self.make(Op::Binary(op), &[a, b], Kind::Truth),
        }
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

    fn clamp(&mut self, value: Value, least: i64, most: i64) -> Result<Value> {
        let (least, most) = (self.constant(least)?, self.constant(most)?);
        let raised = self.binary(Binary::Max, value, least)?;
        self.binary(Binary::Min, raised, most)
    }

    /// `x = 3` or `x in 1..4`.
    pub fn show_range(&mut self, bounds: &Bounds, axis: usize) -> Result<Value> {
        let (name, [first, end]) = (self.name_at(bounds.space.grid, axis), bounds.ranges[axis]);
        if bounds.is_fixed(axis) {
            return self.sentence(&format!("`{name} = "), first, "`");
        }
        let parts =
            [self.sentence(&format!("`{name} in "), first, "..")?, self.sentence("", end, "`")?];
        self.concat(&parts)
    }

    /// The cells that may be selected along an axis: all of them if that depends on the run.
    pub fn possible_span(&mut self, bounds: &Bounds, axis: usize) -> Result<std::ops::Range<i64>> {
        let extent = self.extent(bounds.space.grid, axis)?;
        Ok(match self.span(bounds, axis)?.map(|bound| self.as_constant(bound)) {
            [Some(first), Some(end)] => {
                first.as_i64().clamp(0, extent)..end.as_i64().clamp(0, extent)
            }
            _ => 0..extent,
        })
    }
}
