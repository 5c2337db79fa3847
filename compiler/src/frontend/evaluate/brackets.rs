//! What brackets after an expression do: index, shift, place and select, in that order.

use stencilc_grammar::Span;
use stencilc_grammar::syntax::{Expr, Item, ItemKind, Name};
use stencilc_plan::{Binary, Diagnostic, GridId, Result, SourceSpan};

use super::Evaluator;
use crate::frontend::At;
use crate::frontend::algebra::Spot;
use crate::frontend::symbols::{AxisName, Meaning};
use crate::frontend::terms::{Flags, INTEGER, Kind, Op, Place, Stage, Value, too_far};
use crate::limits;

/// What the items of brackets say about the axes.
#[derive(Default)]
struct Along {
    named: Vec<AxisName>,
    shifts: Vec<(AxisName, i32)>,
    /// Each selected axis, and whether it is fixed by `=`.
    selected: Vec<(AxisName, bool)>,
    bounds: Vec<Value>,
    own: bool,
    /// The places that are per cell, or between cells.
    spots: Vec<Spot>,
}

/// What stands on the left of an assignment.
pub struct Target {
    /// A field, a component or a part of a buffer, if all is well.
    pub value: Value,
    along: Along,
}

impl Target {
    pub fn new(value: Value) -> Self {
        Self { value, along: Along::default() }
    }

    pub fn spots(&self) -> &[Spot] {
        &self.along.spots
    }

    pub fn is_whole(&self) -> bool {
        self.along.named.is_empty() && !self.along.own
    }
}

impl<'a> Evaluator<'a> {
    pub fn eval_brackets(
        &mut self,
        base: &'a Expr,
        items: &'a [Item],
        span: Span,
    ) -> Result<Value> {
        let (mut value, mut along) = (self.eval(base)?, Along::default());
        // An item of a list may be a selection, and stay one.
        if self[value].op != Op::List {
            value = self.per_cell(value)?;
        }
        if !matches!(self.kind(value), Kind::Plain(_) | Kind::Typed(_) | Kind::Truth | Kind::List) {
            return Err(self.mismatch("a list or a per-cell value before `[`", value));
        }
        for item in items {
            value = self.apply_item(value, item, &mut along).at(self.locate(item.span))?;
        }
        if along.named.is_empty() && !along.own {
            return Ok(value);
        }
        value = self.shift(self.per_cell(value)?, &along.shifts)?;
        let (mut region, span) = (self.region(&along)?, self.locate(span));
        if !along.spots.is_empty() {
            let fixed;
            (fixed, region) =
                region.map_or(Ok((Vec::new(), None)), |it| self.fixed_spots(it, |_| true))?;
            value = self.read_at(value, &[along.spots, fixed].concat(), span)?;
        }
        region.map_or(Ok(value), |region| self.selection(value, region, span))
    }

    /// Applies the brackets of an assignment's target, which never shift or probe.
    pub fn target_brackets(&mut self, target: Target, items: &'a [Item]) -> Result<Target> {
        let Target { mut value, mut along } = target;
        for item in items {
            value = self.apply_item(value, item, &mut along).at(self.locate(item.span))?;
            if !along.shifts.is_empty() {
                return Err(self.error(item.span, "an assignment's target cannot be shifted").help(
                    "shift the reads instead, select cells, as in `u[x in 1..n] = ...`, or give a place: `u[x = x + 1] = ...`",
                ));
            }
        }
        Ok(Target { value, along })
    }

    /// The target that a name stands for. An argument may be a selection of a field.
    pub fn target_of(&self, value: Value) -> Result<Target> {
        if self[value].op != Op::Selected {
            return Ok(Target::new(value));
        }
        let mut target = Target::new(self.operand(value, 0));
        self.add_region(self.operand(value, 1), &mut target.along).map(|()| target)
    }

    pub fn region_of(&mut self, target: &Target) -> Result<Option<Value>> {
        self.region(&target.along)
    }

    pub fn eval_region(&mut self, items: &'a [Item]) -> Result<Value> {
        let mut along = Along::default();
        for item in items {
            match &item.kind {
                ItemKind::Plain(expr) => self.eval_as(expr, |this, value| match this.kind(value) {
                    Kind::Region => this.add_region(value, &mut along),
                    _ => Err(this.mismatch("a selection such as `x = 3` or `x in 1..n`", value)),
                }),
                _ => self.select_along(item, None, &mut along).at(self.locate(item.span)),
            }?;
            if !along.spots.is_empty() {
                return Err(self
                    .error(item.span, "a region selects whole cells by scalars")
                    .help("write a place in the brackets of what is read or assigned there"));
            }
        }
        self.region(&along)?.ok_or_else(|| Diagnostic::error("a region selects along some axis"))
    }

    fn region(&mut self, along: &Along) -> Result<Option<Value>> {
        if along.selected.is_empty() && !along.own {
            return Ok(None);
        }
        let op = Op::Region { axes: along.selected.as_slice().into(), own: along.own };
        self.make(op, &along.bounds, Kind::Region).map(Some)
    }

    fn apply_item(&mut self, base: Value, item: &'a Item, along: &mut Along) -> Result<Value> {
        let grid = self.sole_grid(base);
        let ItemKind::Plain(expr) = &item.kind else {
            return self.select_along(item, grid, along).map(|()| base);
        };
        let value = self.eval_operand(expr, Place::Alone)?;
        if self.kind(value) == Kind::Region {
            return self.add_region(value, along).map(|()| base);
        }
        if !self.takes_any_index(base)
            && let Some((axis, steps)) = self.as_shift(value)
        {
            self.name_axis(axis, grid, along)?;
            along.shifts.push((axis, self.distance(&steps, grid)?));
            return Ok(base);
        }
        let is_per_cell = self.stage(value) == Stage::Cell;
        if self.kind(base) == Kind::List && (!is_per_cell || self.takes_any_index(base)) {
            return self.index(base, value, self.locate(item.span));
        }
        self.blame_loops(value);
        if !is_per_cell && self.stage(base) < Stage::Cell {
            return Err(self.mismatch("a list before `[`", base));
        }
        let axis = grid.map_or("x", |grid| self.axis_name(self.axes_of(grid)[0]));
        let or_pick = match self.kind(base) {
            Kind::List => "; a cell picks among per-cell values with `if`",
            _ => "",
        };
        let (text, base) = (self.source_text(expr.span), self.describe(base));
        Err(if is_per_cell {
            Diagnostic::error(format!("`{text}` is no shift, and {base} takes no per-cell index"))
                .help(format!(
                    "a shift is an axis followed by `+` or `-` constants, as in `{axis} + 1`; any other place follows `=`, as in `[{axis} = {text}]`{or_pick}"
                ))
        } else {
            Diagnostic::error(format!(
                "`{text}` names no axis, and {base} has no components to index"
            ))
            .help(format!("shift it, as in `[{axis}+1]`, or select cells, as in `[{axis} = 1]`"))
        })
    }

    fn distance(&mut self, steps: &[(Binary, Value)], grid: Option<GridId>) -> Result<i32> {
        let mut bound = Vec::new();
        for &(op, step) in steps {
            let step = grid.map_or(Ok(step), |grid| self.bind(step, grid))?;
            if let Some(part) = self.as_constant(step).filter(|it| it.as_f64().fract() != 0.0) {
                return Err(Diagnostic::error(format!(
                    "a shift is a whole number of cells, but this is {part:?}"
                ))
                .help("for a value between cells, interpolate, as in `u[x ~ x + 1/2]`; `diff(u, x + 1/2, 1, 2)` is the derivative there"));
            }
            bound.push((op, step));
        }
        let mut total = 0;
        for (op, mut step) in bound {
            // On a wall the axis is a real, and has made reals of the integers added to it.
            if self.context.get().wall.is_some() && self.as_constant(step).is_some() {
                step = self.cast(step, INTEGER)?;
            }
            let step =
                self.demand_constant_integer("a shift's distance", step).map_err(
                    |error| match self.stage(step) > Stage::Constant
                        && !self.has(step, Flags::NEEDS_GRID)
                    {
                        true => error.help(
                            "for a distance that changes, read at a place, as in `u[x = x + d]`",
                        ),
                        false => error,
                    },
                );
            let step = i128::from(step?);
            total += if op == Binary::Add { step } else { -step };
        }
        if total.abs() > limits::SHIFT.into() {
            return Err(too_far());
        }
        Ok(total as i32)
    }

    /// The axis that a name means where only an axis can stand.
    pub fn axis_named(&mut self, name: &'a Name) -> Result<AxisName> {
        let local = self.local(&name.text).and_then(|local| self.as_axis(local.value));
        match (local, self.global(&name.text).map(|global| global.meaning)) {
            (Some(axis), _) | (None, Some(Meaning::Axis(axis))) => Ok(axis),
            _ => self
                .eval_name(name)
                .and_then(|value| self.demand_axis(value))
                .at(self.locate(name.span)),
        }
    }

    fn name_axis(&self, axis: AxisName, grid: Option<GridId>, along: &mut Along) -> Result<()> {
        grid.map(|grid| self.position(grid, axis)).transpose()?;
        if along.named.contains(&axis) {
            return Err(Diagnostic::error(format!(
                "the axis `{}` has two items in these brackets",
                self.axis_name(axis)
            ))
            .help("to shift and then select, write `u[x+1][x = 0]`"));
        }
        along.named.push(axis);
        Ok(())
    }

    fn select_along(
        &mut self,
        item: &'a Item,
        grid: Option<GridId>,
        along: &mut Along,
    ) -> Result<()> {
        let (name, start, end) = match &item.kind {
            ItemKind::At { axis, value } | ItemKind::Between { axis, value } => (axis, value, None),
            ItemKind::In { axis, start, end } => (axis, start, Some(end)),
            ItemKind::Plain(_) => return Ok(()),
        };
        let axis = self.axis_named(name)?;
        self.name_axis(axis, grid, along)?;
        let (is_between, span) =
            (matches!(item.kind, ItemKind::Between { .. }), self.locate(item.span));
        let mut bound = |expr| {
            self.eval_as(expr, |this, value| {
                let value = this.per_cell(value)?;
                if is_between {
                    return this.demand_number(value);
                }
                let value = this.constant_if_known(this.demand_cell(value)?)?;
                let is_place = end.is_none() && this.stage(value) == Stage::Cell;
                if is_place { Ok(value) } else { this.demand_uniform("a selection", value) }
            })
        };
        let start = bound(start)?;
        let bounds = [start, end.map_or(Ok(start), bound)?];
        if is_between || self.stage(start) == Stage::Cell {
            along.spots.push(Spot { axis, place: start, is_between, span });
            return Ok(());
        }
        if let [Some(from), Some(to)] = bounds.map(|bound| self.as_constant(bound)) {
            self.note_range(self.locate(item.span), from.as_i64(), to.as_i64());
        }
        along.bounds.extend(bounds);
        along.selected.push((axis, end.is_none()));
        Ok(())
    }

    fn add_region(&self, region: Value, along: &mut Along) -> Result<()> {
        if let Op::Region { axes, own } = &self[region].op {
            axes.iter().try_for_each(|&(axis, _)| self.name_axis(axis, None, along))?;
            along.selected.extend(axes.iter());
            along.bounds.extend(self[region].operands.iter());
            along.own |= own;
        }
        Ok(())
    }

    /// Some cells of a value, or with every axis fixed its value in one.
    fn selection(&mut self, value: Value, region: Value, span: SourceSpan) -> Result<Value> {
        let selected = self.make(Op::Selected, &[value, region], Kind::Selection)?;
        let Op::Region { axes, own: false } = self[region].op.clone() else { return Ok(selected) };
        let Ok(space) = self.space_of(value, Some(region)) else { return Ok(selected) };
        let fixed = axes.iter().filter(|axis| axis.1).count();
        if fixed < space.axes().count() {
            return Ok(selected);
        }
        self.algebra.map_leaves(value, &mut |leaf| {
            if self.kind(leaf).machine().is_none() {
                return Err(self.mismatch("a per-cell value to select from", leaf));
            }
            let leaf = self.fetched(leaf)?;
            let cells = self.cells_on(space, leaf, Some(region), span)?;
            self.make(Op::Probe, &[cells], self.kind(leaf))
        })
    }
}
