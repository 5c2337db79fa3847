//! Puts values and regions on a grid.

use itertools::Itertools;
use stencilc_plan::{Binary, Diagnostic, Result, SourceSpan, Space};

use super::Evaluator;
use crate::frontend::terms::{Cells, Flags, Kind, Op, Stage, Value};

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
    pub fn is_fixed(&self, axis: usize) -> bool {
        self.fixed >> axis & 1 == 1
    }
}

impl<'a> Evaluator<'a> {
    pub fn bounds(&mut self, space: Space, region: Option<Value>) -> Result<Bounds> {
        let (grid, zero) = (space.grid, self.constant(0)?);
        let mut bounds = Bounds { space, fixed: !space.mask, own: false, ranges: Vec::new() };
        for axis in self.whole_space(grid).axes() {
            let end = if space.has(axis) { self.extent(grid, axis)? } else { 0 };
            bounds.ranges.push([zero, self.constant(end)?]);
        }
        let Some(region) = region else { return Ok(bounds) };
        let region = self.bind(region, grid)?;
        let Op::Region { axes, own } = &self.algebra[region].op else { return Ok(bounds) };
        bounds.own = *own;
        self.seen.extend(own.then_some(grid));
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
        if self.has(value, Flags::OLD) && !self.context.get().in_stencil {
            return Err(Diagnostic::error(
                "`old` has a meaning only in a stencil or an assignment to a field",
            ));
        }
        let (bounds, value) = (self.bounds(space, region)?, self.bind(value, space.grid)?);
        self.cells_in(&bounds, value, span)
    }

    /// The same, of a value that is bound.
    pub fn cells_in(&self, bounds: &Bounds, value: Value, span: SourceSpan) -> Result<Value> {
        let &Bounds { space, fixed, own, ref ranges } = bounds;
        let operands = [vec![value], ranges.concat()].concat();
        self.make(Op::Cells(Cells { space, fixed, own, span }), &operands, Kind::Selection)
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

    /// The value as an output takes it: what is per cell in it becomes `Cells`.
    pub fn showable(&mut self, value: Value, span: SourceSpan) -> Result<Value> {
        let (inner, region) = match self[value].op.clone() {
            Op::Type(ty) => return self.literal(&ty.to_string()),
            Op::Selected => (self.operand(value, 0), Some(self.operand(value, 1))),
            Op::List if !self.is_one_view(value)? => {
                return self.algebra.rebuild(value, |item| self.showable(item, span));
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
        let inner = self.algebra.map_leaves(inner, &mut |leaf| self.cast(leaf, kind))?;
        let space = self.space_of(inner, region)?;
        self.cells_on(space, inner, region, span)
    }

    /// Whether a list is shown cell by cell, with its items as the components.
    fn is_one_view(&mut self, list: Value) -> Result<bool> {
        if self.stage(list) < Stage::Cell {
            return Ok(false);
        }
        if self.has(list, Flags::MIXED | Flags::PLACED) && !self.has(list, Flags::SELECTS) {
            let mut grids = Vec::new();
            for item in self.operands(list).iter().filter(|&&it| self.algebra.has(it, Flags::READS))
            {
                grids.push(self.space_of(*item, None).ok().map(|space| space.grid));
            }
            if !grids.into_iter().all_equal_value().is_ok_and(|grid| grid.is_some())
                && self.has(list, Flags::READS)
            {
                return Ok(false);
            }
        }
        let leaves = self.flatten(list)?.map(|it| it.1);
        Ok(leaves.is_some_and(|it| it.iter().all(|&leaf| self.kind(leaf).machine().is_some())))
    }
}
