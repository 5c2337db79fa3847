//! Grids: their axes, extents and spacings. Each number is evaluated by itself, so that one may
//! be made of another, as in `spacing(1 / len(x))`.

use itertools::Itertools;
use stencilc_grammar::syntax::{self, GridClause, Name};
use stencilc_plan::{Axis, Diagnostic, Grid, GridId, MAX_AXES, Result, Scalar, SourceSpan, Space};

use super::{Global, Meaning};
use crate::frontend::demands::{At, counted, quoted};
use crate::frontend::value::{AxisName, INTEGER, Op, REAL, Value};
use crate::frontend::{Checker, sources};
use crate::ir::Split;
use crate::limits;

pub struct Outline<'a> {
    pub(super) syntax: &'a syntax::Grid,
    pub(super) span: SourceSpan,
    axes: Vec<AxisName>,
    periodic: [bool; MAX_AXES],
    extents: [Option<i64>; MAX_AXES],
    spacings: [Option<f64>; MAX_AXES],
}

impl<'a> Checker<'a> {
    pub(super) fn collect_grid(&mut self, syntax: &'a syntax::Grid) -> Result<()> {
        let grid = GridId(self.declared.grids.len());
        self.declare(&syntax.name, Meaning::Grid(grid))?;
        self.refuse_repeated_clauses(&syntax.clauses)?;
        if let Some(extra) = syntax.axes.get(MAX_AXES) {
            return Err(self.error(extra.name.span, format!("a grid has at most {MAX_AXES} axes")));
        }
        let mut axes = Vec::new();
        for syntax::Axis { name, .. } in &syntax.axes {
            axes.push(match self.global(&name.text) {
                Some(Global { meaning: Meaning::Axis(axis), .. }) if !axes.contains(&axis) => axis,
                _ => {
                    let axis = AxisName(self.declared.axis_names.len());
                    self.declared.axis_names.push(&name.text);
                    self.declare(name, Meaning::Axis(axis))?;
                    axis
                }
            });
        }
        self.declared.grids.push(Outline {
            syntax,
            span: self.locate(syntax.name.span),
            axes,
            periodic: [false; MAX_AXES],
            extents: [None; MAX_AXES],
            spacings: [None; MAX_AXES],
        });
        for clause in &syntax.clauses {
            match &clause.kind {
                GridClause::Periodic(names) => {
                    for axis in self.positions(grid, names)? {
                        self.declared.grids[grid.0].periodic[axis] = true;
                    }
                }
                GridClause::Spacing(spacings) if spacings.len() != syntax.axes.len() => {
                    let axes = counted(syntax.axes.len(), "axis", "axes");
                    let given = counted(spacings.len(), "spacing", "spacings");
                    return Err(self
                        .error(clause.span, format!("the grid has {axes}, but {given}"))
                        .help("give one spacing for each axis"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn grid_name(&self, grid: GridId) -> &'a str {
        &self.declared.grids[grid.0].syntax.name.text
    }

    pub fn axis_name(&self, axis: AxisName) -> &'a str {
        self.declared.axis_names[axis.0]
    }

    /// The names of all grids' axes.
    pub fn axis_list(&self) -> String {
        quoted(self.declared.axis_names.iter().copied().take(2 * MAX_AXES))
    }

    pub fn grid_ids(&self) -> impl Iterator<Item = GridId> + use<> {
        (0..self.declared.grids.len()).map(GridId)
    }

    pub fn axes_of(&self, grid: GridId) -> &[AxisName] {
        &self.declared.grids[grid.0].axes
    }

    pub fn name_at(&self, grid: GridId, axis: usize) -> &'a str {
        self.axis_name(self.axes_of(grid)[axis])
    }

    pub fn whole_space(&self, grid: GridId) -> Space {
        Space { grid, mask: u8::MAX >> (MAX_AXES - self.axes_of(grid).len()) }
    }

    pub fn is_periodic(&self, grid: GridId, axis: usize) -> bool {
        self.declared.grids[grid.0].periodic[axis]
    }

    pub fn position(&self, grid: GridId, axis: AxisName) -> Result<usize> {
        self.position_of(grid, self.axis_name(axis))
    }

    fn position_of(&self, grid: GridId, name: &str) -> Result<usize> {
        let names = || self.axes_of(grid).iter().map(|&axis| self.axis_name(axis));
        names().position(|axis| axis == name).ok_or_else(|| {
            Diagnostic::error(format!("the grid `{}` has no axis `{name}`", self.grid_name(grid)))
                .help(format!("its axes are {}", quoted(names())))
        })
    }

    /// The positions of axes that a declaration lists, each once.
    pub(super) fn positions(
        &self,
        grid: GridId,
        names: impl IntoIterator<Item = &'a Name>,
    ) -> Result<Vec<usize>> {
        let mut positions = Vec::new();
        for name in names {
            let position = self.position_of(grid, &name.text).at(self.locate(name.span))?;
            if positions.contains(&position) {
                return Err(
                    self.error(name.span, format!("the axis `{}` is listed twice", name.text))
                );
            }
            positions.push(position);
        }
        Ok(positions)
    }

    pub fn extent(&mut self, grid: GridId, axis: usize) -> Result<i64> {
        let outline = &self.declared.grids[grid.0];
        if let Some(known) = outline.extents[axis] {
            return Ok(known);
        }
        let syntax::Axis { name, extent } = &outline.syntax.axes[axis];
        let extent =
            self.in_declaration(sources::locate(outline.span.file, name.span), |this| {
                this.eval_count(
                    &format!("the extent of `{}`", name.text),
                    extent,
                    1..=limits::BYTES,
                )
            })?;
        self.declared.grids[grid.0].extents[axis] = Some(extent);
        Ok(extent)
    }

    pub(super) fn eval_count(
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
        let outline = &self.declared.grids[grid.0];
        let expr = outline.syntax.clauses.iter().find_map(|clause| match &clause.kind {
            GridClause::Spacing(spacings) => Some(&spacings[axis]),
            _ => None,
        });
        let (None, Some(expr)) = (outline.spacings[axis], expr) else {
            return Ok(outline.spacings[axis].unwrap_or(1.0));
        };
        let spacing =
            self.in_declaration(sources::locate(outline.span.file, expr.span), |this| {
                let spacing = this
                    .eval_as(expr, |this, value| this.demand_constant_number("a spacing", value))?;
                match spacing.as_f64() {
                    spacing if spacing > 0.0 && spacing.is_finite() => Ok(spacing),
                    _ => Err(Diagnostic::error(format!(
                        "a spacing is positive and finite, not {spacing:?}"
                    ))),
                }
            })?;
        self.declared.grids[grid.0].spacings[axis] = Some(spacing);
        Ok(spacing)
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
        self.budget.spend(self.declared.grids.len())?;
        let mut measures = Vec::new();
        for grid in self.grid_ids() {
            if let Some(at) = self.axes_of(grid).iter().position(|&other| other == axis) {
                measures.push(measure(self, grid, at)?);
            }
        }
        Ok(measures.into_iter().all_equal_value().ok())
    }

    pub(super) fn check_grid(&mut self, grid: GridId) -> Result<()> {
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
            .at(self.declared.grids[grid.0].span));
        }
        Ok(())
    }

    /// Adds the grids to the program, and gives what their division must respect.
    pub fn finish_grids(&mut self) -> Result<Vec<Split>> {
        let mut splits = Vec::new();
        for id in self.grid_ids() {
            let mut grid = self.whole_grid(id)?;
            for (index, axis) in grid.axes.iter_mut().enumerate() {
                axis.spacing = self.spacing(id, index)?;
            }
            self.program.grids.push(grid);
            splits.push(self.split(id)?);
        }
        Ok(splits)
    }

    /// In one block, and with a spacing of 1.
    pub(super) fn whole_grid(&mut self, grid: GridId) -> Result<Grid> {
        let mut axes = Vec::new();
        for axis in self.whole_space(grid).axes() {
            let (name, periodic) = (self.name_at(grid, axis).into(), self.is_periodic(grid, axis));
            axes.push(Axis {
                name,
                extent: self.extent(grid, axis)?,
                periodic,
                spacing: 1.0,
                blocks: 1,
            });
        }
        Ok(Grid { name: self.grid_name(grid).into(), axes })
    }
}
