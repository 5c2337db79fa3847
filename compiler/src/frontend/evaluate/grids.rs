//! Grids: their axes, extents and spacings. Each number is evaluated by itself, so that one may
//! be made of another, as in `spacing(1 / len(x))`.

use itertools::Itertools;
use stencilc_grammar::syntax::{self, GridClause};
use stencilc_plan::{Axis, Diagnostic, Grid, GridId, Result, Scalar};

use super::Evaluator;
use crate::frontend::symbols::AxisName;
use crate::frontend::terms::{INTEGER, Op, REAL, Value};
use crate::ir::Split;
use crate::limits;

impl<'a> Evaluator<'a> {
    pub fn extent(&mut self, grid: GridId, axis: usize) -> Result<i64> {
        let outline = &self.algebra.grid_symbols[grid.0];
        if let Some(known) = outline.extents[axis].get() {
            return Ok(known);
        }
        let syntax::Axis { name, extent } = &outline.syntax.axes[axis];
        let extent = self.in_declaration(outline.site_of(name.span), |this| {
            this.eval_count(&format!("the extent of `{}`", name.text), extent, 1..=limits::BYTES)
        })?;
        self.grid_symbols[grid.0].extents[axis].set(Some(extent));
        Ok(extent)
    }

    pub fn eval_count(
        &mut self,
        what: &str,
        expr: &'a syntax::Expr,
        range: std::ops::RangeInclusive<i64>,
    ) -> Result<i64> {
        let count = self.eval_constant_integer(what, expr)?;
        let bound = match count {
            _ if range.contains(&count) => return Ok(count),
            _ if count < *range.start() => format!("at least {}", range.start()),
            _ => format!("at most {}", range.end()),
        };
        Err(self.error(expr.span, format!("{what} is {count}, but must be {bound}")))
    }

    pub fn spacing(&mut self, grid: GridId, axis: usize) -> Result<f64> {
        let outline = &self.algebra.grid_symbols[grid.0];
        let expr = outline.syntax.clauses.iter().find_map(|clause| match &clause.kind {
            GridClause::Spacing(spacings) => Some(&spacings[axis]),
            _ => None,
        });
        let (None, Some(expr)) = (self.spacings.get(&(grid, axis)), expr) else {
            return Ok(self.spacings.get(&(grid, axis)).copied().unwrap_or(1.0));
        };
        let spacing = self.in_declaration(outline.site_of(expr.span), |this| {
            let spacing = this.eval_as(expr, |this, value| {
                let value = this.bind_measures(value, grid)?;
                this.demand_constant_number("a spacing", value)
            })?;
            match spacing.as_f64() {
                spacing if spacing > 0.0 && spacing.is_finite() => Ok(spacing),
                _ => Err(Diagnostic::error(format!(
                    "a spacing is positive and finite, not {spacing:?}"
                ))),
            }
        })?;
        self.spacings.insert((grid, axis), spacing);
        Ok(spacing)
    }

    fn origin(&mut self, grid: GridId, axis: usize) -> Result<f64> {
        let outline = &self.algebra.grid_symbols[grid.0];
        let expr = outline.syntax.clauses.iter().find_map(|clause| match &clause.kind {
            GridClause::Origin(origins) => Some(&origins[axis]),
            _ => None,
        });
        let Some(expr) = expr else { return Ok(0.0) };
        self.in_declaration(outline.site_of(expr.span), |this| {
            this.eval_as(expr, |this, value| {
                let value = this.bind_measures(value, grid)?;
                let origin = this.demand_constant_number("an origin", value)?.as_f64();
                let refusal = || Diagnostic::error(format!("an origin is finite, not {origin:?}"));
                origin.is_finite().then_some(origin).ok_or_else(refusal)
            })
        })
    }

    pub fn extent_value(&mut self, axis: AxisName) -> Result<Value> {
        match self.agreed(axis, |this, grid, at| this.extent(grid, at).map(Scalar::from))? {
            Some(extent) => self.constant(extent),
            None => self.make(Op::Extent(axis), &[], INTEGER),
        }
    }

    pub fn spacing_value(&mut self, axis: AxisName) -> Result<Value> {
        match self.agreed(axis, |this, grid, at| this.spacing(grid, at).map(Scalar::from))? {
            Some(spacing) => self.constant(spacing),
            None => self.make(Op::Spacing(axis), &[], REAL),
        }
    }

    /// What all grids with an axis say of it, if they say the same.
    fn agreed(
        &mut self,
        axis: AxisName,
        measure: impl Fn(&mut Self, GridId, usize) -> Result<Scalar>,
    ) -> Result<Option<Scalar>> {
        self.budget.spend(self.grid_symbols.len())?;
        let mut measures = Vec::new();
        for grid in self.grid_ids() {
            if let Some(at) = self.axes_of(grid).iter().position(|&other| other == axis) {
                measures.push(measure(self, grid, at)?);
            }
        }
        Ok(measures.into_iter().all_equal_value().ok())
    }

    pub fn check_grid(&mut self, grid: GridId) -> Result<()> {
        let mut cells: i64 = 1;
        for axis in self.whole_space(grid).axes() {
            cells = cells.saturating_mul(self.extent(grid, axis)?);
            self.spacing(grid, axis)?;
        }
        if cells > limits::BYTES {
            let (name, limit) = (self.grid_name(grid), limits::BYTES.ilog2());
            return Err(Diagnostic::error(format!(
                "the grid `{name}` is too large: it has more than 2**{limit} cells"
            ))
            .at(self.grid_symbols[grid.0].site.span));
        }
        Ok(())
    }

    /// The grids, and what their division must respect.
    pub fn finish_grids(&mut self) -> Result<(Vec<Grid>, Vec<Split>)> {
        let (mut grids, mut splits) = (Vec::new(), Vec::new());
        for id in self.grid_ids() {
            let mut grid = self.whole_grid(id)?;
            for (index, axis) in grid.axes.iter_mut().enumerate() {
                (axis.spacing, axis.origin) = (self.spacing(id, index)?, self.origin(id, index)?);
            }
            grids.push(grid);
            splits.push(self.split(id)?);
        }
        Ok((grids, splits))
    }

    /// In one block, and with a spacing of 1.
    pub fn whole_grid(&mut self, grid: GridId) -> Result<Grid> {
        let mut axes = Vec::new();
        for axis in self.whole_space(grid).axes() {
            let (name, periodic) = (self.name_at(grid, axis).into(), self.is_periodic(grid, axis));
            axes.push(Axis {
                name,
                extent: self.extent(grid, axis)?,
                periodic,
                spacing: 1.0,
                origin: 0.0,
                blocks: 1,
                pitch: 1,
            });
        }
        Ok(Grid { name: self.grid_name(grid).into(), axes })
    }
}
