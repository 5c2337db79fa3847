//! The axes of grids, by their names.

use std::cell::Cell;

use stencilc_grammar::Span;
use stencilc_grammar::syntax::{self, GridClause, Name};
use stencilc_plan::{Diagnostic, GridId, MAX_AXES, Result, Space};

use super::{AxisName, Global, Meaning, Site, Symbols};
use crate::frontend::{At, sources};
use crate::ir::Offset;
use crate::wording::{counted, quoted};

pub struct Outline<'a> {
    pub syntax: &'a syntax::Grid,
    name: &'a str,
    pub site: Site,
    axes: Vec<AxisName>,
    periodic: [bool; MAX_AXES],
    /// Once they are evaluated.
    pub extents: [Cell<Option<i64>>; MAX_AXES],
}

impl Outline<'_> {
    /// That of a part of its declaration.
    pub fn site_of(&self, span: Span) -> Site {
        Site { span: sources::locate(self.site.span.file, span), ..self.site }
    }
}

impl<'a> Symbols<'a> {
    pub fn collect_grid(&mut self, syntax: &'a syntax::Grid) -> Result<()> {
        let grid = GridId(self.grid_symbols.len());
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
                    let axis = AxisName(self.axis_names.len());
                    self.axis_names.push(&name.text);
                    self.declare(name, Meaning::Axis(axis))?;
                    axis
                }
            });
        }
        self.grid_symbols.push(Outline {
            syntax,
            name: self.shown_name(&syntax.name),
            site: self.site_of(syntax.name.span),
            axes,
            periodic: [false; MAX_AXES],
            extents: Default::default(),
        });
        for clause in &syntax.clauses {
            match &clause.kind {
                GridClause::Periodic(names) => {
                    for axis in self.positions(grid, names)? {
                        self.grid_symbols[grid.0].periodic[axis] = true;
                    }
                }
                GridClause::Spacing(numbers) | GridClause::Origin(numbers)
                    if numbers.len() != syntax.axes.len() =>
                {
                    let (axes, word) =
                        (counted(syntax.axes.len(), "axis", "axes"), &clause.keyword.text);
                    let given = counted(numbers.len(), word, &format!("{word}s"));
                    return Err(self
                        .error(clause.span, format!("the grid has {axes}, but {given}"))
                        .help(format!("give one {word} for each axis")));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn grid_name(&self, grid: GridId) -> &'a str {
        self.grid_symbols[grid.0].name
    }

    pub fn axis_name(&self, axis: AxisName) -> &'a str {
        self.axis_names[axis.0]
    }

    /// The names of all grids' axes.
    pub fn axis_list(&self) -> String {
        quoted(self.axis_names.iter().copied().take(2 * MAX_AXES))
    }

    pub fn grid_ids(&self) -> impl Iterator<Item = GridId> + use<> {
        (0..self.grid_symbols.len()).map(GridId)
    }

    pub fn axes_of(&self, grid: GridId) -> &[AxisName] {
        &self.grid_symbols[grid.0].axes
    }

    pub fn name_at(&self, grid: GridId, axis: usize) -> &'a str {
        self.axis_name(self.axes_of(grid)[axis])
    }

    pub fn names_in(&self, space: Space) -> impl Iterator<Item = AxisName> {
        space.axes().map(move |axis| self.axes_of(space.grid)[axis])
    }

    pub fn whole_space(&self, grid: GridId) -> Space {
        Space { grid, mask: u8::MAX >> (MAX_AXES - self.axes_of(grid).len()) }
    }

    pub fn is_periodic(&self, grid: GridId, axis: usize) -> bool {
        self.grid_symbols[grid.0].periodic[axis]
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
    pub fn positions(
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

    pub fn offset(&self, by: &[(AxisName, i32)], grid: GridId) -> Result<Offset> {
        let mut offset = [0; MAX_AXES];
        for &(axis, distance) in by {
            offset[self.position(grid, axis)?] = distance;
        }
        Ok(offset)
    }
}
